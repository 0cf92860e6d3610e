"""Translates between `Message` objects and the runtime's own form of a conversation."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from forgeguard.core.messages import Message, MessageMeta, MessageRole, MessageType, ToolCallInfo
from forgeguard.core.workflow import LLMResponse, TextResponse, ToolCall
from forgeguard.errors import ConfigError

NUDGE_TYPES = {
    "step-missing": MessageType.STEP_NUDGE,
    "prerequisite-missing": MessageType.PREREQUISITE_NUDGE,
}
_NUDGES = {MessageType.RETRY_NUDGE, *NUDGE_TYPES.values()}
_NOTICES = {MessageType.CONTEXT_WARNING, MessageType.SUMMARY, *_NUDGES}
_NO_RESULT = "The run was interrupted, and it is not known whether this call had its effect."


def read_arguments(text: str) -> Any:
    try:
        return json.loads(text or "{}")
    except ValueError:
        return text


def read_response(reply: dict[str, Any]) -> LLMResponse:
    calls = [ToolCall(call["name"], read_arguments(call["arguments"])) for call in reply["calls"]]
    if not calls:
        return TextResponse(reply.get("text", ""))
    calls[0].reasoning = reply["reasoning"] or None
    return calls


def lacks_only_a_call(problems: list[dict[str, Any]]) -> bool:
    """Whether a reply was refused for being plain text, which is what `retry_nudge` answers."""
    codes = {problem["code"] for problem in problems}
    return bool(codes) and codes <= {"call-required", "call-announced", "empty-reply"}


def write_call(name: str, arguments: Any, call_id: str = "") -> dict[str, str]:
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    return {"id": call_id, "name": name, "arguments": arguments}


def split_history(messages: Sequence[Message]) -> tuple[str, list[dict[str, Any]]]:
    """The system prompt and the rest, in which each call is followed by one result."""
    system = [message.content for message in messages if message.role == MessageRole.SYSTEM]
    history: list[dict[str, Any]] = []
    unanswered: list[tuple[str, dict[str, Any]]] = []
    for index, message in enumerate(messages):
        kind = message.metadata.type
        if message.role == MessageRole.SYSTEM or kind == MessageType.REASONING:
            continue
        if message.role == MessageRole.TOOL:
            own = (pair for pair in unanswered if message.tool_call_id in (None, pair[0]))
            if (pair := next(own, None)) is None:
                raise ConfigError(
                    f"message {index} of the history is the result of no earlier call"
                )
            unanswered.remove(pair)
            is_error = message.metadata.is_error or kind in _NUDGES
            pair[1].update(text=message.content, is_error=is_error)
        elif message.role == MessageRole.USER:
            history.append(
                {"source": "guard" if kind in _NOTICES else "user", "text": message.content}
            )
        else:
            calls = [
                write_call(call.name, call.args, call.call_id) for call in message.tool_calls or []
            ]
            missing = {"source": "tool", "text": _NO_RESULT, "is_error": True}
            unanswered = [(call["id"], {**missing, "call_id": call["id"]}) for call in calls]
            history.append({"source": "model", "text": message.content, "calls": calls})
            history.extend(result for _, result in unanswered)
    return "\n\n".join(system), history


class Transcript:
    """The messages of a run, with nothing compacted."""

    def __init__(
        self, messages: Iterable[Message], on_message: Callable[[Message], object] | None
    ) -> None:
        self.messages = list(messages)
        self.step_index: int | None = None
        self._on_message = on_message

    def add(
        self,
        role: MessageRole,
        text: str,
        kind: MessageType,
        *,
        calls: list[ToolCallInfo] | None = None,
        answers: ToolCallInfo | None = None,
        is_error: bool = False,
    ) -> None:
        name, call_id = (answers.name, answers.call_id) if answers else (None, None)
        metadata = MessageMeta(kind, self.step_index, is_error=is_error)
        message = Message(role, text, metadata, name, call_id, calls)
        if kind != MessageType.CONTEXT_WARNING:
            self.messages.append(message)
        if self._on_message is not None:
            self._on_message(message)

    def add_reply(self, text: str, calls: list[dict[str, str]]) -> list[ToolCallInfo]:
        made = [
            ToolCallInfo(call["name"], read_arguments(call["arguments"]), call["id"])
            for call in calls
        ]
        kind = MessageType.TOOL_CALL if made else MessageType.TEXT_RESPONSE
        self.add(MessageRole.ASSISTANT, text, kind, calls=made or None)
        return made

    def add_refusal(self, refusal: dict[str, Any]) -> None:
        """A reply that was not accepted, and a nudge for it or for each of its calls."""
        calls = self.add_reply(refusal["text"], refusal["calls"])
        kinds = (NUDGE_TYPES.get(problem["code"]) for problem in refusal["problems"])
        kind = next(filter(None, kinds), MessageType.RETRY_NUDGE)
        for index, nudge in enumerate(refusal["nudges"]):
            call = calls[index] if calls else None
            self.add(MessageRole.TOOL if call else MessageRole.USER, nudge, kind, answers=call)
