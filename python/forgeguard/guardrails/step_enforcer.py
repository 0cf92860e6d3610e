"""Holds tools back until others have succeeded."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from forgeguard._arguments import as_list, as_names, check_count, check_type
from forgeguard._transcript import write_call
from forgeguard.core.workflow import Prerequisite, ToolCall, needed_tools
from forgeguard.guardrails._judge import FIRMEST_TIER, Judge, as_attempt, read_tools
from forgeguard.guardrails.nudge import Nudge


@dataclass
class StepCheck:
    """The nudge with which to ask again, if the calls come too early."""

    nudge: Nudge | None
    needs_nudge: bool


class StepEnforcer:
    """Keeps the steps that one task has done, and has the `policy` plugin judge calls by them."""

    def __init__(
        self,
        required_steps: Sequence[str],
        terminal_tools: Iterable[str],
        tool_prerequisites: Mapping[str, Sequence[Prerequisite]] | None = None,
        max_premature_attempts: int = 3,
        max_prereq_violations: int = 2,
    ) -> None:
        check_type("tool_prerequisites", tool_prerequisites, Mapping, None)
        self.required_steps = as_list("required_steps", required_steps, str)
        self.terminal_tools = frozenset(as_names("terminal_tools", terminal_tools))
        self.max_premature_attempts = check_count("max_premature_attempts", max_premature_attempts)
        self.max_prereq_violations = check_count("max_prereq_violations", max_prereq_violations)
        self.premature_attempts = 0
        self.prereq_violations = 0
        self.completed_steps: dict[str, None] = {}
        self._prerequisites = dict(tool_prerequisites or {})
        self._needed = [tool for own in self._prerequisites.values() for tool in needed_tools(own)]
        self._succeeded: list[dict[str, str]] = []
        self._judge = Judge()

    def check(self, tool_calls: list[ToolCall]) -> StepCheck:
        """Refuses a terminal tool while a required step is not done."""
        tier = min(self.premature_attempts + 1, FIRMEST_TIER)
        nudge = self._refusal(tool_calls, self._step_rules(), tier)
        self.premature_attempts += nudge is not None
        return StepCheck(nudge, nudge is not None)

    def check_prerequisites(self, tool_calls: list[ToolCall]) -> StepCheck:
        """Refuses a tool whose prerequisites have not succeeded."""
        rules = {"prerequisites": self._prerequisites}
        nudge = self._refusal(tool_calls, rules, 1)
        self.prereq_violations += nudge is not None
        return StepCheck(nudge, nudge is not None)

    def record(self, tool_name: str, args: dict[str, Any] | None = None) -> None:
        """Takes note of a call that has succeeded."""
        check_type("tool_name", tool_name, str)
        check_type("args", args, dict, None)
        self.completed_steps[tool_name] = None
        # Only a prerequisite can ask about arguments.
        call = write_call(tool_name, (args or {}) if tool_name in self._needed else {})
        if call not in self._succeeded:
            self._succeeded.append(call)

    def pending(self) -> list[str]:
        """The required steps that have not succeeded yet."""
        return [step for step in self.required_steps if step not in self.completed_steps]

    def is_satisfied(self) -> bool:
        """Whether all required steps have succeeded."""
        return not self.pending()

    def terminal_reached(self, tool_calls: list[ToolCall]) -> bool:
        """Whether these calls end the task."""
        return self.is_satisfied() and any(call.tool in self.terminal_tools for call in tool_calls)

    @property
    def premature_exhausted(self) -> bool:
        """Whether `check` has refused more often than is allowed."""
        return self.premature_attempts > self.max_premature_attempts

    @property
    def prereq_exhausted(self) -> bool:
        """Whether `check_prerequisites` has refused more often than is allowed."""
        return self.prereq_violations > self.max_prereq_violations

    def reset_premature(self) -> None:
        """Sets `premature_attempts` back to 0."""
        self.premature_attempts = 0

    def reset_prereq_violations(self) -> None:
        """Sets `prereq_violations` back to 0."""
        self.prereq_violations = 0

    def summary_hint(self) -> str:
        """A line for the model that names the steps which are done."""
        return f"[Done so far: {', '.join(self.completed_steps) or 'nothing'}]"

    def _step_rules(self) -> dict[str, Any]:
        return {
            "required_steps": self.required_steps,
            "terminal_tools": sorted(self.terminal_tools),
        }

    def _refusal(self, calls: list[ToolCall], rules: dict[str, Any], tier: int) -> Nudge | None:
        if not as_list("tool_calls", calls, ToolCall):
            return None
        # Whether the arguments are well formed is for a `ResponseValidator` to say.
        attempt = as_attempt(
            [
                ToolCall(call.tool, call.args if isinstance(call.args, dict) else {})
                for call in calls
            ]
        )
        names = [*self.required_steps, *self.terminal_tools, *self._needed]
        tools = read_tools(dict.fromkeys([*names, *(call.tool for call in calls)]))
        verdict = self._judge.judge([attempt] * tier, tools, rules, self._succeeded, tier=tier)
        return None if verdict.is_doubt else verdict.nudge
