"""Has the runtime's plugins judge a reply, and gives their verdict in Forge's terms."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from forgeguard import _jobs
from forgeguard._arguments import MAX_COUNT, as_list, check_type
from forgeguard._runtime import shared_runtime
from forgeguard._transcript import lacks_only_a_call, read_response, write_call
from forgeguard.core.workflow import LLMResponse, TextResponse, ToolCall, ToolSpec
from forgeguard.errors import ForgeError
from forgeguard.guardrails.nudge import Nudge

FIRMEST_TIER = 3
UNLIMITED = (MAX_COUNT, MAX_COUNT, MAX_COUNT)

# A reply's text and calls, as the runtime takes them.
Attempt = tuple[str, list[dict[str, str]]]

_KINDS = {
    "unknown-tool": ("tool", "unknown_tool"),
    "malformed-arguments": ("tool", "tool_arg_validation"),
    "invalid-arguments": ("tool", "tool_arg_validation"),
    "step-missing": ("user", "step"),
    "prerequisite-missing": ("user", "prerequisite"),
}


@dataclass(frozen=True)
class Verdict:
    """It has `calls` to run, or a `nudge` for a retry, or neither if the retries are spent."""

    calls: list[ToolCall] | None
    nudge: Nudge | None
    problems: list[dict[str, Any]]

    @property
    def is_doubt(self) -> bool:
        """Whether the model may insist on the reply."""
        return bool(self.nudge) and all(
            problem["meta"].get("advisory") for problem in self.problems
        )


def as_attempt(response: LLMResponse) -> Attempt:
    check_type("response", response, TextResponse, list)
    if isinstance(response, TextResponse):
        return response.content or "", []
    return "", [
        write_call(call.tool, call.args) for call in as_list("response", response, ToolCall)
    ]


def read_tools(tool_names: Iterable[str | ToolSpec]) -> list[tuple[str, dict[str, Any]]]:
    """A bare name takes any object of arguments."""
    return [
        (tool, {"type": "object"}) if isinstance(tool, str) else (tool.name, tool.get_json_schema())
        for tool in as_list("tool_names", tool_names, str, ToolSpec)
    ]


class Judge:
    def __init__(
        self, rescue_enabled: bool = True, retry_nudge: Callable[[str], str] | None = None
    ) -> None:
        settings = {"text_replies": "retry", "no_rescue": not rescue_enabled}
        self._runtime = shared_runtime(settings, "replay")
        self._retry_nudge = retry_nudge

    def judge(
        self,
        attempts: Sequence[Attempt],
        tools: Sequence[tuple[str, dict[str, Any]]],
        rules: dict[str, Any] | None = None,
        succeeded: Sequence[dict[str, str]] = (),
        budgets: tuple[int, int, int] = UNLIMITED,
        tier: int = 1,
    ) -> Verdict:
        """Judges the last of `attempts`, which are all at one turn."""
        turn = {
            "replies": attempts,
            "tools": tools,
            "rules": rules or {},
            "succeeded": succeeded,
            "budgets": budgets,
        }
        answer = json.loads(self._runtime.load_sync().check(_jobs.encode(turn)))
        problems = answer["problems"]
        if "fault" in answer:
            raise ForgeError(answer["fault"])
        if "calls" in answer and isinstance(calls := read_response(answer), list):
            return Verdict(calls, None, problems)
        if "nudges" not in answer:
            return Verdict(None, None, problems)
        codes, text = (
            [problem["code"] for problem in problems],
            "\n".join(dict.fromkeys(answer["nudges"])),
        )
        role, kind = next((_KINDS[code] for code in _KINDS if code in codes), ("user", "retry"))
        if self._retry_nudge is not None and lacks_only_a_call(problems):
            text = self._retry_nudge(attempts[-1][0])
        nudge = Nudge(role, text, kind, min(tier, FIRMEST_TIER) if kind == "step" else 0)
        return Verdict(None, nudge, problems)


def with_reasoning(calls: list[ToolCall], response: LLMResponse) -> list[ToolCall]:
    """The plugins do not see the reasoning that a client has set apart."""
    if isinstance(response, list) and response:
        calls[0].reasoning = calls[0].reasoning or response[0].reasoning
    return calls
