"""The exceptions that forgeguard raises, and the one that tools may raise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forgeguard.core.messages import Message


class ForgeError(Exception):
    """The base of all errors that forgeguard raises."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would call `__init__` with the message, and break a process pool.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class ConfigError(ForgeError, ValueError):
    """A setting, a workflow or an argument is wrong."""


class BackendError(ForgeError):
    """The model server gave no reply. `status_code` is `None` unless it has refused."""

    def __init__(self, status_code: int | None, detail: str = "") -> None:
        super().__init__(detail or f"the backend answered {status_code}")
        self.status_code = status_code
        self.body = detail


class ThinkingNotSupportedError(BackendError):
    """Thinking was asked of a model that has none."""


class StreamError(BackendError):
    """The backend's reply broke off, or could not be read."""


class ContextDiscoveryError(ForgeError):
    """The backend could not be asked for the size of its context."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"cannot learn the size of the context: {cause}")
        self.cause = cause


class BudgetResolutionError(ForgeError):
    """A backend that was started does not tell the size of its context."""


class ToolCallError(ForgeError):
    """The model's replies stayed invalid. `raw_response` is the text of the last one."""

    def __init__(self, message: str, raw_response: str | None = None) -> None:
        super().__init__(message)
        self.raw_response = raw_response


class ToolExecutionError(ForgeError):
    """Too many steps in a row had a failed call. `cause` is what the tool raised."""

    def __init__(self, tool_name: str, cause: Exception) -> None:
        super().__init__(f"`{tool_name}` failed: {type(cause).__name__}: {cause}")
        self.tool_name = tool_name
        self.cause = self.__cause__ = cause


class ToolResolutionError(Exception):
    """Raise this in a tool when a valid call finds nothing. It does not count as a failure."""

    def __init__(self, message: str, tool_name: str | None = None) -> None:
        super().__init__(message)
        self.tool_name = tool_name


class StepEnforcementError(ForgeError):
    """The model kept calling a terminal tool before the required steps."""

    def __init__(self, terminal_tool: str, attempts: int, pending_steps: list[str]) -> None:
        super().__init__(
            f"after {attempts} attempts, the model still called `{terminal_tool}` "
            f"before {pending_steps}"
        )
        self.terminal_tool = terminal_tool
        self.attempts = attempts
        self.pending_steps = pending_steps


class PrerequisiteError(ForgeError):
    """The model kept calling a tool before its prerequisites."""

    def __init__(self, tool_name: str, violations: int, missing_prereqs: list[str]) -> None:
        super().__init__(
            f"after {violations} attempts, the model still called `{tool_name}` "
            f"before {missing_prereqs}"
        )
        self.tool_name = tool_name
        self.violations = violations
        self.missing_prereqs = missing_prereqs


class MaxIterationsError(ForgeError):
    """The model was asked `max_iterations` times, and the task is not done."""

    def __init__(
        self, iterations: int, completed_steps: dict[str, None], pending_steps: list[str]
    ) -> None:
        pending = f"; the required steps {pending_steps} are not done" if pending_steps else ""
        super().__init__(
            f"the model was asked {iterations} times, which is `max_iterations`{pending}"
        )
        self.iterations = iterations
        self.completed_steps = completed_steps
        self.pending_steps = pending_steps


class ContextBudgetExceeded(ForgeError):
    """The conversation cannot be made to fit its budget."""

    def __init__(self, estimated_tokens: int, budget_tokens: int) -> None:
        super().__init__(
            f"the conversation has about {estimated_tokens} tokens, and cannot be made to fit "
            f"a budget of {budget_tokens}"
        )
        self.estimated_tokens = estimated_tokens
        self.budget_tokens = budget_tokens


class WorkflowCancelledError(ForgeError):
    """The run's `cancel_event` was set. Another run can start from `messages`."""

    def __init__(
        self, messages: list[Message], completed_steps: dict[str, None], iteration: int
    ) -> None:
        super().__init__(f"the run was cancelled after {iteration} requests to the model")
        self.messages = messages
        self.completed_steps = completed_steps
        self.iteration = iteration
