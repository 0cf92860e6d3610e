"""A tool for answering, so that a model which must always call something can still talk."""

from forgeguard.core.workflow import ToolDef, ToolSpec

RESPOND_TOOL_NAME = "respond"


def respond_spec() -> ToolSpec:
    """The spec of the tool `respond`, whose one argument is `message`."""
    message = {"type": "string", "description": "What the user will read."}
    return ToolSpec.from_json_schema(
        RESPOND_TOOL_NAME,
        "Say something to the user: an answer, a question, or a report when the work is done.",
        {"type": "object", "properties": {"message": message}, "required": ["message"]},
    )


def respond_tool() -> ToolDef:
    """The tool `respond`, which returns its message. Make it a terminal tool."""
    return ToolDef(respond_spec(), lambda message: message)
