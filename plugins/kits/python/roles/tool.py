from typing import Annotated

from forgeguard_plugin import Plugin, ToolError

plugin = Plugin("my-plugin", version="0.1.0", description="Counts words")


@plugin.tool(idempotent=True)
def count_words(text: Annotated[str, "The text to count in"]) -> str:
    """Count the words of a text."""
    if not text.split():
        raise ToolError("The text has no words.")
    return str(len(text.split()))
