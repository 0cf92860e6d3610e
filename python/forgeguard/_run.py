"""The Python side of one run: it calls the functions, keeps the messages and explains a failure."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from forgeguard import _jobs, _threads
from forgeguard._logs import logger
from forgeguard._runtime import Runtime
from forgeguard._transcript import Transcript, read_arguments, split_history
from forgeguard.core.messages import Message, MessageRole, MessageType, ToolCallInfo
from forgeguard.core.workflow import ToolDef
from forgeguard.errors import (
    ConfigError,
    ContextBudgetExceeded,
    ForgeError,
    MaxIterationsError,
    PrerequisiteError,
    StepEnforcementError,
    ToolCallError,
    ToolExecutionError,
    ToolResolutionError,
    WorkflowCancelledError,
)
from forgeguard.session import ToolSession, session_handlers
from forgeguard.tools.function import Tool


@dataclass
class Task:
    """What a run is to do. `workflow` has the keys of a workflow file."""

    workflow: dict[str, Any]
    functions: Mapping[str, ToolDef]
    system: str
    text: str
    history: Sequence[Message] | None = None
    session: str | None = None
    priority: int | None = None
    interests: dict[str, Any] = field(default_factory=dict)

    def encode(self) -> bytes:
        system, history = self.system, None
        if self.history is not None:
            system, history = split_history(self.history)
            if not history:
                raise ConfigError("the messages to start from hold no task")
        functions = [_describe(tool) for tool in self.functions.values()]
        own = {"system": system, "history": history, "functions": functions}
        return _jobs.encode({**vars(self), **own})


def _describe(tool: ToolDef) -> dict[str, Any]:
    return {
        "name": tool.name,
        "description": tool.spec.description,
        "parameters": tool.spec.get_json_schema(),
        "timeout": tool.timeout if isinstance(tool, Tool) else None,
        "read_only": isinstance(tool, Tool) and tool.read_only,
    }


def _as_text(value: object) -> str:
    from pydantic_core import PydanticSerializationError, to_json

    try:
        return value if isinstance(value, str) else to_json(value, serialize_unknown=True).decode()
    except PydanticSerializationError:
        # The call has had its effect, so it must not be reported as a failure.
        return repr(value)


def _key(name: str, arguments: object) -> str:
    return json.dumps([name, arguments], sort_keys=True)


class Run:
    """Each method whose name starts with `on_` takes the runtime's message of that name."""

    def __init__(
        self,
        task: Task,
        *,
        on_message: Callable[[Message], object] | None = None,
        on_event: Callable[[dict[str, Any]], object] | None = None,
        tool_session: ToolSession | None = None,
        cancel_event: asyncio.Event | None = None,
    ) -> None:
        self.task = task
        self.transcript = Transcript(task.history or [], on_message)
        self.iterations = 0
        self.completed: dict[str, None] = {}
        self.reply: dict[str, Any] = {"text": None, "reasoning": "", "calls": []}
        self._show_event = on_event
        self._tool_session = tool_session
        self._cancel_event = cancel_event
        # Unless this is set, only the model or an async tool is at work, and can be interrupted.
        self._must_reach_next_step = False
        self._calls: list[ToolCallInfo] = []
        # What the functions of the current step have returned or raised.
        self._values: dict[str, Any] = {}
        self._errors: dict[str, Exception] = {}
        self._terminal_values: dict[int, Any] = {}

    async def finish(self, runtime: Runtime) -> tuple[str, Any]:
        """The result as the model would read it, and as the terminal function has returned it."""
        written = self.task.encode()
        if self.task.history is None:
            if self.task.system:
                self.transcript.add(MessageRole.SYSTEM, self.task.system, MessageType.SYSTEM_PROMPT)
            self.transcript.add(MessageRole.USER, self.task.text, MessageType.USER_INPUT)
        handlers = {name[3:]: getattr(self, name) for name in dir(self) if name.startswith("on_")}
        handlers.update(session_handlers(self._tool_session))
        self._stop_if_cancelled()
        work = _jobs.finish(lambda: runtime.get().run(written), handlers, self._explain)
        output = await (work if self._cancel_event is None else self._unless_cancelled(work))
        last = max(self._terminal_values, default=-1)
        return output["content"], self._terminal_values.get(last, output["content"])

    async def _unless_cancelled(self, work: Any) -> Any:
        async def wait_for_cancellation() -> None:
            await (self._cancel_event or asyncio.Event()).wait()

        running, cancelled = (
            asyncio.ensure_future(work),
            asyncio.create_task(wait_for_cancellation()),
        )
        try:
            await asyncio.wait([running, cancelled], return_when=asyncio.FIRST_COMPLETED)
            # A thread cannot be stopped, and a finished call must get its place in the messages.
            if not running.done() and not self._must_reach_next_step:
                running.cancel()
                await asyncio.wait([running])
                if running.cancelled():
                    self._stop_if_cancelled()
            return await running
        finally:
            cancelled.cancel()
            if running.cancel():
                await asyncio.wait([running])

    def _stop_if_cancelled(self) -> None:
        if self._cancel_event is not None and self._cancel_event.is_set():
            raise WorkflowCancelledError(self.transcript.messages, self.completed, self.iterations)

    async def on_event(self, event: dict[str, Any]) -> None:
        if event["event"] == "asking":
            self._must_reach_next_step = False
            self._stop_if_cancelled()
            self.iterations = event["iteration"]
            self.transcript.step_index = self.iterations - 1
        if self._show_event is not None:
            await _threads.call(self._show_event, event)

    async def on_reply(self, reply: dict[str, Any]) -> None:
        self.reply = reply

    async def on_warning(self, warning: dict[str, Any]) -> str | None:
        return str(warning["text"])

    async def on_record(self, record: dict[str, Any]) -> None:
        ((kind, data),) = record.items()
        if kind == "step":
            if reasoning := self.reply["reasoning"]:
                self.transcript.add(MessageRole.ASSISTANT, reasoning, MessageType.REASONING)
            self._calls = self.transcript.add_reply(data["text"], data["calls"])
            self._values, self._errors = {}, {}
        elif kind == "said":
            self.transcript.add_reply(data["text"], [])
        elif kind in ("notice", "rolled_back"):
            self.transcript.add(MessageRole.USER, data["text"], MessageType.RETRY_NUDGE)
        elif kind == "result" and data["call"] < len(self._calls):
            self._add_result(data["call"], data["output"])

    def _add_result(self, index: int, output: dict[str, Any]) -> None:
        call, text, is_error = self._calls[index], output["content"], output["is_error"]
        kind = MessageType.TOOL_RESULT
        self.transcript.add(MessageRole.TOOL, text, kind, answers=call, is_error=is_error)
        if not is_error:
            self.completed[call.name] = None
            if call.name in self.task.workflow["terminal_tool"]:
                self._terminal_values[index] = self._values.get(_key(call.name, call.args), text)

    async def on_call(self, call: dict[str, Any]) -> dict[str, Any]:
        self._stop_if_cancelled()
        tool, key = self.task.functions[call["name"]], _key(**call)
        self._must_reach_next_step = not _threads.is_async(tool.callable)
        if isinstance(tool, Tool) and (tool.timeout or tool.read_only):
            _threads.leave_caller()
        try:
            self._values[key] = await _threads.call(tool.callable, **call["arguments"])
        except ToolResolutionError as error:
            return {"content": str(error), "is_error": True, "meta": {"error": "not-found"}}
        except Exception as error:  # noqa: BLE001 (the model reads it)
            logger.info("the tool `%s` has raised", call["name"], exc_info=True)
            self._errors[key] = error
            return {"content": f"{type(error).__name__}: {error}", "is_error": True}
        finally:
            self._must_reach_next_step = True
        return {"content": _as_text(self._values[key]), "is_error": False}

    def _explain(self, failure: dict[str, Any]) -> Exception:
        kind, message, details = failure["kind"], failure["message"], failure.get("details") or {}
        if kind == "tool_failed":
            call = details["call"]
            cause = self._errors.get(_key(call["name"], read_arguments(call["arguments"])))
            return ToolExecutionError(call["name"], cause or ForgeError(message))
        if kind == "max_iterations":
            steps = self.task.workflow["required_steps"]
            pending = [step for step in steps if step not in self.completed]
            return MaxIterationsError(self.iterations, self.completed, pending)
        if kind == "context_full":
            return ContextBudgetExceeded(details["tokens"], details["budget"] or details["tokens"])
        if kind != "invalid_replies":
            return _jobs.general_error(failure)
        for problem in details.get("problems", []):
            if error := _ORDER_ERRORS.get(problem["code"]):
                meta = problem["meta"]
                return error(meta.get("tool", ""), details["attempts"], meta.get("missing", []))
        return ToolCallError(message, self.reply["text"])


_ORDER_ERRORS: dict[str, Callable[[str, int, list[str]], Exception]] = {
    "step-missing": StepEnforcementError,
    "prerequisite-missing": PrerequisiteError,
}
