"""The other offered tools, for a tool with the need `tools`."""

import json
from typing import Any

from ._host import ask, lift_output
from ._values import Output


def names() -> list[str]:
    """All but those that end a run, and those that themselves call tools."""
    return list(ask("tools", "names"))


def call(name: str, arguments: dict[str, Any]) -> Output:
    """Calls one, through the validators, the approval and the filters."""
    return lift_output(ask("tools", "call", name, json.dumps(arguments)))
