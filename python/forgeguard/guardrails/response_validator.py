"""Checks one reply by itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from forgeguard._arguments import check_callback
from forgeguard.core.workflow import LLMResponse, ToolCall, ToolSpec
from forgeguard.guardrails._judge import Judge, as_attempt, read_tools, with_reasoning
from forgeguard.guardrails.nudge import Nudge


@dataclass
class ValidationResult:
    """The calls to run, or else the nudge with which to ask again."""

    tool_calls: list[ToolCall] | None
    nudge: Nudge | None
    needs_retry: bool


class ResponseValidator:
    """Rescues, repairs and checks the calls of a reply. It keeps no state.

    Args:
        tool_names: The tools. Give a `ToolSpec` in place of a name to have arguments checked too.
        rescue_enabled: Whether calls are looked for in text.
        retry_nudge_fn: Words the nudge for a reply with no call, from that reply.
    """

    def __init__(
        self,
        tool_names: Sequence[str | ToolSpec],
        rescue_enabled: bool = True,
        retry_nudge_fn: Callable[[str], str] | None = None,
    ) -> None:
        check_callback("retry_nudge_fn", retry_nudge_fn)
        self._tools = read_tools(tool_names)
        self._judge = Judge(rescue_enabled, retry_nudge_fn)

    def validate(self, response: LLMResponse) -> ValidationResult:
        """Says whether the reply's calls can be run."""
        attempt = as_attempt(response)
        verdict = self._judge.judge([attempt], self._tools)
        # With no state, a model could never get past a doubt by insisting.
        if verdict.is_doubt:
            insisted = self._judge.judge([attempt, attempt], self._tools)
            verdict = insisted if insisted.calls else verdict
        if verdict.calls:
            return ValidationResult(with_reasoning(verdict.calls, response), None, False)
        return ValidationResult(None, verdict.nudge, True)
