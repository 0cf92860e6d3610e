"""Connects the sandboxed tools to your user interface."""

from __future__ import annotations

import shlex
from typing import Any

from forgeguard._jobs import Handler
from forgeguard._threads import call

_YES = (
    "approved",
    "approved_for_session",
    "approved_with_amendment",
    "allow",
    "allow_always",
    "allow_session",
    "once",
)


class ToolSession:
    """Whoever the tools work for. Override the methods that you need, as sync or async ones.

    By default nobody is there, so whatever needs a yes is denied. The arguments hold text that a
    model wrote, so show them as text.
    """

    def approve_call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Return `True` to allow a call to a tool whose `approval` is `ask`."""

    def request_exec_approval(self, request: dict[str, Any]) -> Any:
        """Return `True` or `"approved"` to run a command once.

        `request` has its `script`, the same as words in `command`, and `cwd` and `reason`.
        """

    def request_permissions(self, args: dict[str, Any]) -> Any:
        """Return `True` to grant all of `args["permissions"]`. Always ask a person."""

    def request_plugin_install(self, args: dict[str, Any]) -> Any:
        """Return `True` to install the plugin with this `name`, `source`, `sha256` and `reason`."""

    def request_user_input(self, args: dict[str, Any]) -> Any:
        """Return the answer to the one entry of `args["questions"]`, or `None` if there is none."""

    def update_plan(self, args: dict[str, Any]) -> Any:
        """Takes the model's whole `plan`, with an `explanation`, each time that it changes."""

    def request_new_context(self) -> Any:
        """Drop the conversation before you next ask the model, or return `False` to decline."""
        return False

    def tokens_remaining(self) -> Any:
        """Return the room that is left in the model's context, if you know it."""


def check_session(name: str, session: object) -> None:
    methods = [method for method in vars(ToolSession) if not method.startswith("_")]
    has_method = any(hasattr(session, method) for method in methods)
    if session is not None and (isinstance(session, type) or not has_method):
        raise TypeError(f"`{name}` must be a ToolSession object, not {session!r}")


def session_handlers(session: ToolSession | None, auto_approve: bool = False) -> dict[str, Handler]:
    """Answers the runtime's questions from `session`, which may lack any of the methods."""

    async def ask(name: str, *arguments: Any) -> Any:
        method = getattr(session, name, None)
        return (
            await call(method, *arguments) if method else getattr(ToolSession(), name)(*arguments)
        )

    async def proposal(data: dict[str, Any]) -> bool | None:
        ((kind, details),) = data.items()
        if auto_approve and kind in ("call", "command"):
            return True
        if kind == "call":
            answer = await ask(
                "approve_call", details["call"]["name"], details["call"]["arguments"]
            )
        elif kind == "command":
            answer = await ask("request_exec_approval", _command(details))
            answer = True if answer in _YES else answer
        elif kind == "permissions":
            answer = await ask("request_permissions", _permissions(details))
            # A grant of a part must not pass for a grant of all.
            if isinstance(answer, dict):
                answer = answer.get("permissions") == _permissions(details)["permissions"]
        else:
            answer = await ask("request_plugin_install", details)
        return None if answer is None else answer is True

    async def question(data: dict[str, Any]) -> str | None:
        answer = await ask("request_user_input", {"questions": [{"id": "question", **data}]})
        if isinstance(answer, dict):
            given = (own.get("answers", []) for own in answer.get("answers", {}).values())
            return ", ".join(next(given, [])) or None
        return None if answer is None else str(answer)

    async def plan(data: dict[str, Any]) -> None:
        await ask("update_plan", data)

    async def new_context(_: None) -> bool:
        return await ask("request_new_context") is not False

    return {"proposal": proposal, "question": question, "plan": plan, "new_context": new_context}


def _command(details: dict[str, Any]) -> dict[str, Any]:
    script = details["script"]
    try:
        words = shlex.split(script)
    except ValueError:
        words = script.split()
    return {"script": script, "command": words, "cwd": details["folder"], "reason": details["why"]}


def _permissions(details: dict[str, Any]) -> dict[str, Any]:
    files = {"read": list(details["read"]), "write": list(details["write"])}
    permissions = {"file_system": files, "network": {"enabled": details["network"]}}
    return {"permissions": permissions, "reason": details["reason"]}
