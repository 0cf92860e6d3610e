"""The resources of the operator's MCP servers, for a tool with the need `mcp`.

Results are MCP's own, and a failure raises `ToolError`.
"""

import json
from typing import Any

from ._host import ask


def servers() -> list[str]:
    return list(ask("mcp", "servers"))


def list_resources(server: str, cursor: str | None = None) -> Any:
    return json.loads(ask("mcp", "list_resources", server, cursor))


def list_templates(server: str, cursor: str | None = None) -> Any:
    return json.loads(ask("mcp", "list_templates", server, cursor))


def read_resource(server: str, uri: str) -> Any:
    return json.loads(ask("mcp", "read_resource", server, uri))
