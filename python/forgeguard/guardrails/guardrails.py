"""The whole guard, for a loop of your own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from forgeguard._arguments import as_list, as_names, check_callback, check_count, check_known
from forgeguard.core.workflow import LLMResponse, Prerequisite, ToolCall, ToolSpec
from forgeguard.guardrails._judge import (
    Attempt,
    Judge,
    Verdict,
    as_attempt,
    read_tools,
    with_reasoning,
)
from forgeguard.guardrails.nudge import Nudge
from forgeguard.guardrails.step_enforcer import StepEnforcer

Action = Literal["execute", "retry", "tool_error", "step_blocked", "fatal"]

_ACTIONS: dict[str, Action] = {
    "unknown_tool": "tool_error",
    "tool_arg_validation": "tool_error",
    "step": "step_blocked",
    "prerequisite": "step_blocked",
}


@dataclass(frozen=True)
class CheckResult:
    """What to do about a reply: run `tool_calls`, ask again with `nudge`, or give up for `reason`."""

    action: Action
    tool_calls: list[ToolCall] | None = None
    nudge: Nudge | None = None
    reason: str | None = None


class Guardrails:
    """The guardrails for one task. You ask the model and run the tools.

    Args:
        tool_names: The tools. Give a `ToolSpec` in place of a name to have arguments checked too.
        terminal_tool: The tool or tools that end the task.
        required_steps: Tools that must succeed before a terminal one.
        max_retries: How many refused replies may come in a row.
        max_tool_errors: How many of those may have faulty arguments.
        rescue_enabled: Whether calls are looked for in text.
        max_premature_attempts: How many more may call a terminal tool too early.
        retry_nudge: Words the nudge for a reply with no call, from that reply.
        prerequisites: For each tool that has to wait, what it waits for.
    """

    def __init__(
        self,
        tool_names: Sequence[str | ToolSpec],
        terminal_tool: str | Iterable[str],
        required_steps: Sequence[str] | None = None,
        max_retries: int = 3,
        max_tool_errors: int = 2,
        rescue_enabled: bool = True,
        max_premature_attempts: int = 3,
        retry_nudge: Callable[[str], str] | None = None,
        prerequisites: Mapping[str, Sequence[Prerequisite]] | None = None,
    ) -> None:
        check_callback("retry_nudge", retry_nudge)
        self._tools, terminal = read_tools(tool_names), as_names("terminal_tool", terminal_tool)
        self._steps = StepEnforcer(required_steps or [], terminal, prerequisites)
        names = [name for name, _ in self._tools]
        check_known("terminal_tool", terminal, names)
        check_known("required_steps", self._steps.required_steps, names)
        check_known("prerequisites", [*(prerequisites or {}), *self._steps._needed], names)
        self._rules = {**self._steps._step_rules(), "prerequisites": prerequisites or {}}
        self._budgets = (
            check_count("max_retries", max_retries),
            check_count("max_tool_errors", max_tool_errors),
            check_count("max_premature_attempts", max_premature_attempts),
        )
        self._judge = Judge(rescue_enabled, retry_nudge)
        # The refused replies of this turn.
        self._early: list[Attempt] = []
        self._faulty: list[Attempt] = []
        self._has_doubted = False

    def check(self, response: LLMResponse) -> CheckResult:
        """Judges the model's reply, which is text or a list of calls."""
        attempt = as_attempt(response)
        verdict = self._verdict([*self._early, *self._faulty, attempt])
        if verdict.is_doubt and self._has_doubted:
            verdict = self._verdict([attempt, attempt])
        if verdict.calls is not None:
            self._start_turn()
            return CheckResult("execute", with_reasoning(verdict.calls, response))
        if verdict.nudge is None:
            causes = " ".join(problem["message"] for problem in verdict.problems)
            return CheckResult("fatal", reason=f"the retries are spent: {causes}")
        # A doubted reply is not kept, or the guard could return its calls for a later reply.
        if verdict.is_doubt:
            self._has_doubted = True
        elif verdict.nudge.kind == "step":
            self._early.append(attempt)
            self._faulty.clear()
        else:
            self._faulty.append(attempt)
        return CheckResult(_ACTIONS.get(verdict.nudge.kind, "retry"), nudge=verdict.nudge)

    def record(self, executed: Sequence[str | tuple[str, dict[str, Any]]]) -> bool:
        """Takes the calls that have succeeded, and says whether they have ended the task.

        Each is a tool's name, or a pair of its name and its arguments.
        """
        given = as_list("executed", executed, str, tuple)
        calls = [
            ToolCall(call, None) if isinstance(call, str) else ToolCall(*call) for call in given
        ]
        for call in calls:
            self._steps.record(call.tool, call.args)
        self._start_turn()
        return self._steps.terminal_reached(calls)

    def _start_turn(self) -> None:
        self._early, self._faulty, self._has_doubted = [], [], False

    def _verdict(self, attempts: list[Attempt]) -> Verdict:
        succeeded, tier = self._steps._succeeded, len(self._early) + 1
        return self._judge.judge(attempts, self._tools, self._rules, succeeded, self._budgets, tier)
