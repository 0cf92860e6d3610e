"""The plugins that a person could install, for a tool with the need `catalog`."""

import json

from ._host import ask


def installable() -> list[dict[str, str]]:
    """Each has an `id` and a `description`."""
    return list(json.loads(ask("catalog", "installable")))
