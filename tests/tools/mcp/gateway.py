"""Uses `forgeguard mcp` in front of server.py, and drops in a plugin: `PLUGIN COMMAND...`."""

import os
import shutil
import sys
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from mcp.types import ToolListChangedNotification


def started(*words):
    return StdioServerParameters(command=words[0], args=list(words[1:]), env=dict(os.environ))


async def tools(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


async def main():
    async with Client(
        started(sys.executable, str(Path(__file__).with_name("server.py")))
    ) as direct:
        theirs = (await tools(direct))["add"]
    told, heard = anyio.create_memory_object_stream(10)

    async def listen(message):
        if isinstance(message, ToolListChangedNotification):
            await told.send(message)

    async with Client(started(*sys.argv[2:]), message_handler=listen) as client:
        ours = (await tools(client))["mcp__notes__add"]
        assert theirs.annotations.open_world_hint is False and theirs.output_schema and theirs.title
        for key in ["title", "annotations", "output_schema"]:
            assert getattr(ours, key) == getattr(theirs, key), key
        total = await client.call_tool(ours.name, {"a": 1, "b": 2})
        assert total.structured_content == {"result": 3.0}
        flood = await client.call_tool("mcp__notes__flood", {})
        assert flood.is_error and "The call has run" in flood.content[0].text

        shutil.copy(sys.argv[1], "plugins/new.wasm")
        with anyio.fail_after(600):
            await heard.receive()
            assert {"count_words", ours.name} <= (await tools(client)).keys()
            assert (await client.call_tool("count_words", {"text": "a b"})).content[0].text == "2"
            os.remove("plugins/new.wasm")
            await heard.receive()
            assert "count_words" not in await tools(client)


anyio.run(main)
