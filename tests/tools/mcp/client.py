"""Drives `forgeguard mcp` with the official client: `URL TOKEN`, or the command that starts it."""

import os
import sys
from pathlib import Path

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

forms = []
answers = []


async def fill_in(context, form):
    forms.append(form.message)
    return ElicitResult(action="accept", content=answers.pop(0))


def target():
    if not sys.argv[1].startswith("http"):
        return StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    http = httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {sys.argv[2]}"}, trust_env=False, timeout=600
    )
    return streamable_http_client(sys.argv[1], http_client=http)


async def main():
    async with Client(target(), elicitation_callback=fill_in) as client:

        async def call(name, is_error=False, **arguments):
            result = await client.call_tool(name, arguments)
            assert result.is_error == is_error, result
            return result

        tools = (await client.list_tools()).tools
        names = {tool.name for tool in tools}
        assert {"Read", "exec", "memories_list"} <= names, names
        assert not {"Write", "web_run", "list_mcp_resources"} & names, names
        assert (
            "--allow-write"
            in (await call("Write", True, file_path="a", content="")).content[0].text
        )
        closed = {tool.name for tool in tools if not tool.annotations.open_world_hint}
        assert "Read" in closed and not {"Bash", "web_search"} & closed, closed
        read_only = {tool.name for tool in tools if tool.annotations.read_only_hint}
        harmless = {tool.name for tool in tools if not tool.annotations.destructive_hint}
        assert read_only | {"update_plan"} <= harmless and not {"Bash", "exec"} & harmless, harmless
        assert {"Read", "Grep"} <= read_only and not {"Bash", "exec"} & read_only, read_only
        try:
            raise AssertionError(await call("Reed"))
        except MCPError as error:
            assert error.code == -32602, error

        assert (await call("Read", file_path="a", limit="1")).content[0].text == "[redacted]\n"
        assert (
            "may not read" in (await call("Read", True, file_path="../config.toml")).content[0].text
        )
        assert "required" in (await call("Read", True)).content[0].text
        for name in ["memories_list", "memories.list"]:
            assert (await call(name)).structured_content["entries"] == []
        assert (await call("view_image", path="wide.png")).content[1].mime_type == "image/png"

        answers.extend([{}, {"allow": True}, {"allow": True}, {"answer": "Tea"}])
        await call("request_permissions", True, permissions={"file_system": {"write": ["."]}})
        await call("request_permissions", permissions={"file_system": {"write": ["."]}})
        assert "Write" in {tool.name for tool in (await client.list_tools()).tools}
        session = (await call("exec_command", cmd="head -n 1 > typed")).structured_content[
            "session_id"
        ]
        await call("write_stdin", session_id=session, chars="hello\n", yield_time_ms=30000)
        assert Path("w/typed").read_text() == "hello\n" and "| head -n 1 > typed" in forms[2], forms
        asked = await call(
            "request_user_input", questions=[{"id": "q", "header": "Drink", "question": "Which?"}]
        )
        assert asked.structured_content == {"answers": {"q": {"answers": ["Tea"]}}}

        answers.append({"allow": True, "always": True})
        for _ in range(2):
            await call("Bash", command="true")
        assert len(forms) == 5, forms

    async with Client(target()) as client:
        assert (
            "nobody to ask" in (await client.call_tool("Bash", {"command": "true"})).content[0].text
        )


anyio.run(main)
