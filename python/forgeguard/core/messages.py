"""The messages of a conversation."""

from __future__ import annotations

import json
from dataclasses import dataclass
from enum import Enum
from typing import Any

from forgeguard._arguments import check_choice


class MessageRole(str, Enum):
    """The role in which a message is sent."""

    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class MessageType(str, Enum):
    """What a message is for."""

    SYSTEM_PROMPT = "system_prompt"
    USER_INPUT = "user_input"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    REASONING = "reasoning"
    TEXT_RESPONSE = "text_response"
    STEP_NUDGE = "step_nudge"
    PREREQUISITE_NUDGE = "prerequisite_nudge"
    RETRY_NUDGE = "retry_nudge"
    CONTEXT_WARNING = "context_warning"
    SUMMARY = "summary"


@dataclass(frozen=True)
class MessageMeta:
    """What is known about a message, and is not sent as text. `is_error` marks a failed call."""

    type: MessageType
    step_index: int | None = None
    original_type: MessageType | None = None
    token_estimate: int | None = None
    is_error: bool = False


@dataclass(frozen=True)
class ToolCallInfo:
    """A call in a message. `call_id` pairs it with its result."""

    name: str
    args: dict[str, Any]
    call_id: str


@dataclass
class Message:
    """One message. A model's may have `tool_calls`, and a result names its tool and its call."""

    role: MessageRole
    content: str
    metadata: MessageMeta
    tool_name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[ToolCallInfo] | None = None

    def to_api_dict(self, format: str = "ollama") -> dict[str, Any]:
        """The message as the API named by `format` takes it, which is `ollama` or `openai`."""
        check_choice("format", format, ["ollama", "openai"])
        is_openai = format == "openai"
        message: dict[str, Any] = {"role": MessageRole(self.role).value, "content": self.content}
        for call in self.tool_calls or []:
            arguments = json.dumps(call.args) if is_openai else call.args
            extra = {"id": call.call_id, "type": "function"} if is_openai else {}
            written = {**extra, "function": {"name": call.name, "arguments": arguments}}
            message.setdefault("tool_calls", []).append(written)
        if self.tool_name is not None:
            message["name" if is_openai else "tool_name"] = self.tool_name
        if self.tool_call_id is not None and is_openai:
            message["tool_call_id"] = self.tool_call_id
        return message
