from collections.abc import Iterator
from typing import Any

from forgeguard_plugin import Edit, Plugin, Turn

plugin = Plugin(
    "my-plugin",
    version="0.1.0",
    description="Keeps lines that start with PRIVATE: from the model",
    needs=["conversation"],
)
MARK = "PRIVATE:"


@plugin.preparer(text=MARK)
def prepare(request: dict[str, Any], turn: Turn) -> Iterator[Edit]:
    for message in turn.messages():
        if MARK in message.text:
            lines = [line for line in message.text.split("\n") if not line.startswith(MARK)]
            yield Edit.replace_message(message.index, text="\n".join(lines))
