"""What the host offers to a plugin."""

import json
from importlib import import_module
from typing import Any

from ._values import Call, Message, Output, Problem, ToolError, require_text


def bindings(module: str) -> Any:
    """Found on use, since they exist only in a component and unit tests run outside one."""
    return import_module(f"wit_world.{module}")


def ask(interface: str, function: str, *arguments: object) -> Any:
    """Calls the host, whose refusal becomes a `ToolError`."""
    try:
        return getattr(bindings(f"imports.{interface}"), function)(*arguments)
    except import_module("componentize_py_types").Err as error:
        raise ToolError(error.value) from None


def lift_output(given: Any) -> Output:
    structured, meta = json.loads(given.structured or "null"), json.loads(given.meta or "{}")
    return Output(given.content, given.is_error, structured, meta)


def lower_call(call: Call) -> Any:
    require_text(call, "name", "arguments")
    return bindings("imports.types").Call(call.id, call.name, call.arguments, call.meta)


class Turn:
    """The request being served. `plugin.wit` documents each method, and the keys of its answer."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def tool_names(self) -> list[str]:
        return list(self._handle.tool_names())

    def tool(self, name: str) -> dict[str, Any] | None:
        """The offered tool's `name`, `description`, `parameters` and `meta`."""
        spec = self._handle.tool(name)
        if spec is None:
            return None
        return {
            "name": spec.name,
            "description": spec.description,
            "parameters": json.loads(spec.parameters or "{}"),
            "meta": json.loads(spec.meta or "{}"),
        }

    def check(self, call: Call) -> list[Problem]:
        problems = self._handle.check(lower_call(call))
        return [Problem(each.code, each.message, call, json.loads(each.meta)) for each in problems]

    def messages(self, last: int | None = None) -> list[Message]:
        """Raises `PermissionError` unless the plugin has the need `conversation`."""
        try:
            messages = json.loads(self._handle.messages(last))
        except import_module("componentize_py_types").Err as error:
            raise PermissionError(error.value) from None
        return [
            Message(
                each["index"],
                each["source"],
                each["text"],
                each["reasoning"],
                [Call(call["name"], call["arguments"], call["id"]) for call in each["calls"]],
                each["call-id"],
                each["is-error"],
                each["attachments"],
                each["role"],
            )
            for each in messages
        ]

    def history(self, last: int | None = None) -> list[dict[str, Any]]:
        return list(json.loads(self._handle.history(last)))

    def has_succeeded(self, tool: str, argument: tuple[str, Any] | None = None) -> bool:
        encoded = argument and (argument[0], json.dumps(argument[1]))
        return bool(self._handle.has_succeeded(tool, encoded))

    def facts(self) -> dict[str, Any]:
        return dict(json.loads(self._handle.facts()))


def settings() -> dict[str, Any]:
    """The table `[plugins.NAME.settings]`. Call it in a function, and not on import."""
    return dict(json.loads(bindings("imports.host").settings()))


def note(code: str, message: str) -> None:
    """Records what the plugin repaired."""
    bindings("imports.host").note(code, message)


def find_secrets(text: str) -> list[str]:
    """The parts of `text` that hold one of the operator's secrets."""
    encoded = text.encode()
    return [encoded[a:b].decode() for a, b in bindings("imports.host").find_secrets(text)]
