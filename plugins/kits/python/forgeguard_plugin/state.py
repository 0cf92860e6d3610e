"""Bytes that a tool keeps for a later call in the same conversation."""

import json
from typing import Any

from ._host import ask


def put(key: str, value: bytes) -> None:
    ask("state", "put", key, value)


def take(key: str) -> bytes | None:
    """Removes the value, so that two calls at once cannot both act on it."""
    value: bytes | None = ask("state", "take", key)
    return value


def recall(key: str) -> Any:
    """What the latest result of any tool had under this key of `remember` in its `meta`, or None."""
    return json.loads(ask("state", "recall", key) or "null")
