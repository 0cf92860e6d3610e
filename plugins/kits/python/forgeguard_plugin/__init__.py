"""Write forgeguard plugins in Python.

Make one `Plugin`, call it `plugin`, and decorate a function for each role. Import all that you
need at the top of a module: imports run when the plugin is built, and cannot run later.
"""

from . import catalog, files, http, mcp, process, session, state, tools
from ._edits import Edit
from ._host import Turn, find_secrets, note, settings
from ._plugin import Plugin
from ._values import Call, Input, Message, Output, Parsed, Problem, Rewrite, Span, ToolError
from .files import locate, replace_file

__all__ = [
    "Call",
    "Edit",
    "Input",
    "Message",
    "Output",
    "Parsed",
    "Plugin",
    "Problem",
    "Rewrite",
    "Span",
    "ToolError",
    "Turn",
    "catalog",
    "files",
    "find_secrets",
    "http",
    "locate",
    "mcp",
    "note",
    "process",
    "replace_file",
    "session",
    "settings",
    "state",
    "tools",
]
