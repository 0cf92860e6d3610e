"""Python functions as tools."""

from forgeguard.tools.function import Tool, tool
from forgeguard.tools.respond import RESPOND_TOOL_NAME, respond_spec, respond_tool

__all__ = ["RESPOND_TOOL_NAME", "Tool", "respond_spec", "respond_tool", "tool"]
