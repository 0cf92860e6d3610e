"""What a preparer returns. `plugin.wit` documents each edit, under `preparer`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._values import Call, Source


@dataclass
class Edit:
    """A change to the request. An index is that of a `Message`, whatever earlier edits have done."""

    kind: str
    members: dict[str, Any]

    @staticmethod
    def replace_message(
        index: int,
        *,
        text: str | None = None,
        calls: Sequence[Call] | None = None,
        call_id: str | None = None,
        source: Source | None = None,
        drop_reasoning: bool = False,
    ) -> "Edit":
        """The parts that are None stay as they are."""
        written = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in calls or []]
        members: dict[str, Any] = {
            "index": index,
            "text": text,
            "source": source,
            "call-id": call_id,
        }
        members |= {} if calls is None else {"calls": written}
        return Edit("replace-message", members | {"drop-reasoning": drop_reasoning})

    @staticmethod
    def drop_message(index: int) -> "Edit":
        return Edit("drop-message", {"index": index})

    @staticmethod
    def merge_message(index: int, *, into: int) -> "Edit":
        return Edit("merge-message", {"index": index, "into": into})

    @staticmethod
    def add_message(source: Source, text: str, *, before: int | None = None) -> "Edit":
        return Edit("add-message", {"source": source, "text": text, "before": before})

    @staticmethod
    def replace_tool(
        name: str, *, description: str | None = None, parameters: dict[str, Any] | None = None
    ) -> "Edit":
        return Edit(
            "replace-tool", {"name": name, "description": description, "parameters": parameters}
        )

    @staticmethod
    def hide_tool(name: str) -> "Edit":
        return Edit("hide-tool", {"name": name})

    @staticmethod
    def add_tool(
        name: str, description: str, parameters: dict[str, Any], meta: dict[str, Any] | None = None
    ) -> "Edit":
        members = {"name": name, "description": description, "parameters": parameters}
        return Edit("add-tool", members | {"meta": meta or {}})

    @staticmethod
    def set_parameter(name: str, value: object) -> "Edit":
        """None removes the parameter."""
        return Edit("set-parameter", {"name": name, "value": value})
