"""Shares one slot of a model server between workflows, by priority."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import Any

from forgeguard._arguments import MAX_COUNT, check_count, check_type
from forgeguard._runtime import Runtime
from forgeguard.core.messages import Message
from forgeguard.core.runner import WorkflowRunner
from forgeguard.core.workflow import Workflow


@dataclass(eq=False)
class _Submission:
    priority: int
    turn: asyncio.Event = field(default_factory=asyncio.Event)
    cancel: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class SlotWorker:
    """Runs one workflow at a time. The lowest number goes first, and among equals the earliest.

    A more urgent workflow starts at once, and interrupts the other's request to the model. A tool
    of the other that is running is not waited for. The other goes on afterwards.
    """

    def __init__(self, runner: WorkflowRunner) -> None:
        check_type("runner", runner, WorkflowRunner)
        self.runner = runner
        # Its own, since a runtime has one slot.
        self._runtime = Runtime(runner._settings())
        self._queue: list[_Submission] = []
        self._is_running = self._is_stopped = False

    async def start(self) -> None:
        """Lets the submitted workflows run."""
        self._is_running, self._is_stopped = True, False
        self._admit()

    async def stop(self) -> None:
        """Ends each workflow that runs or waits with `WorkflowCancelledError`."""
        self._is_running, self._is_stopped = False, True
        for submission in self._queue:
            submission.cancel.set()
            submission.turn.set()
        for submission in list(self._queue):
            await submission.ended.wait()

    async def submit(
        self,
        workflow: Workflow,
        user_message: str,
        priority: int = 0,
        prompt_vars: dict[str, str] | None = None,
        initial_messages: list[Message] | None = None,
    ) -> Any:
        """Runs a workflow in its turn, and returns or raises as `WorkflowRunner.run` does."""
        if self._is_stopped:
            raise RuntimeError("the worker has been stopped")
        task = self.runner._task(workflow, user_message, prompt_vars, initial_messages)
        task.priority = check_count("priority", priority, least=-MAX_COUNT)
        submission = _Submission(priority)
        self._queue.append(submission)
        self._queue.sort(key=lambda waiting: waiting.priority)
        self._admit()
        try:
            await submission.turn.wait()
            return await self.runner._finish(task, submission.cancel, self._runtime)
        finally:
            self._queue.remove(submission)
            submission.ended.set()
            self._admit()

    def cancel_current(self) -> None:
        """Ends the running workflow, if any, with `WorkflowCancelledError`."""
        if current := self._current():
            current.cancel.set()

    @property
    def running_priority(self) -> int | None:
        """The priority of the running workflow, if any."""
        current = self._current()
        return current.priority if current else None

    @property
    def pending(self) -> int:
        """How many workflows wait for their turn."""
        return len(self._queue) - (self._current() is not None)

    def _current(self) -> _Submission | None:
        return self._queue[0] if self._is_running and self._queue else None

    def _admit(self) -> None:
        if current := self._current():
            current.turn.set()
