"""An MCP server made with the official SDK. Given a port and a token, it serves HTTP."""

import os
import sys
import time

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("notes")


@server.tool(title="Sum", annotations=ToolAnnotations(idempotent_hint=True, open_world_hint=False))
def add(a: int, b: float) -> float:
    """Adds two numbers."""
    return a + b


@server.tool()
def environment() -> str:
    return " ".join(f"{name}={value}" for name, value in os.environ.items())


@server.tool()
def flood() -> str:
    return "€" * 1_000_000


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
async def block() -> str:
    time.sleep(600)  # noqa: ASYNC251 - it is meant to block the whole server


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "grown", name="new.tool")
    await context.session.send_tool_list_changed()
    return "done"


@server.resource("notes://today")
def today() -> str:
    return "Buy tea."


@server.resource("notes://size/{count}")
def sized(count: int) -> str:
    return "x" * count


if len(sys.argv) == 1:
    server.run()
else:
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if (
            scope["type"] == "lifespan"
            or (b"authorization", f"Bearer {sys.argv[2]}".encode()) in scope["headers"]
        ):
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        await send({"type": "http.response.body"})

    uvicorn.run(guarded, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
