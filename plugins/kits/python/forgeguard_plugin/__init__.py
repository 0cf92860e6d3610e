"""Write forgeguard plugins in Python.

Make one `Plugin`, call it `plugin`, and decorate a function for each role. Import all that you
need at the top of a module: imports run when the plugin is built, and cannot run later.
"""

from ._edits import Edit
from ._host import Turn, find_secrets, locate, note, replace_file, settings
from ._plugin import Plugin
from ._values import Call, Message, Output, Problem, Rewrite, Span, ToolError

__all__ = [
    "Call",
    "Edit",
    "Message",
    "Output",
    "Plugin",
    "Problem",
    "Rewrite",
    "Span",
    "ToolError",
    "Turn",
    "find_secrets",
    "locate",
    "note",
    "replace_file",
    "settings",
]
