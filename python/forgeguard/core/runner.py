"""Runs Forge's workflows in the runtime's loop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from forgeguard import _threads
from forgeguard._arguments import (
    as_list,
    check_callback,
    check_choice,
    check_count,
    check_type,
    without_none,
)
from forgeguard._run import Run, Task
from forgeguard._runtime import Runtime, shared_runtime
from forgeguard._transcript import lacks_only_a_call, read_response
from forgeguard.clients.base import ChunkType, LLMClient, StreamChunk
from forgeguard.context import CompactEvent, ContextManager, TieredCompact, default_context_warning
from forgeguard.core.messages import Message, MessageRole, MessageType
from forgeguard.core.workflow import Workflow
from forgeguard.errors import ConfigError

ReasoningReplay = Literal["full", "keep-last", "none"]

_REPLIES_WITH_REASONING = {"full": None, "keep-last": 1, "none": 0}


class WorkflowRunner:
    """Runs workflows on one model.

    Args:
        client: The model and its server.
        context_manager: The token budget, and how to keep to it.
        max_iterations: How often a run may ask the model, retries included.
        max_retries_per_step: How often a refused reply is asked for again.
        max_tool_errors: How many steps in a row may have a failed call.
        stream: Whether `on_chunk` is called.
        on_chunk: Gets each piece of a reply as the model writes it.
        on_message: Gets each new message.
        rescue_enabled: Whether calls are looked for in text.
        retry_nudge: What the model is told after a reply with no call, or a function of that reply.
        reasoning_replay: How much of its earlier reasoning the model gets back.
        **settings: Keys of the config file, such as `audit_log`, or `config` for such a file.
    """

    def __init__(
        self,
        client: LLMClient,
        context_manager: ContextManager,
        max_iterations: int = 10,
        max_retries_per_step: int = 3,
        max_tool_errors: int = 2,
        stream: bool = False,
        on_chunk: Callable[[StreamChunk], Awaitable[None]] | None = None,
        on_message: Callable[[Message], None] | None = None,
        rescue_enabled: bool = True,
        retry_nudge: Callable[[str], str] | str | None = None,
        reasoning_replay: ReasoningReplay = "none",
        **settings: Any,
    ) -> None:
        check_type("client", client, LLMClient)
        if (type(client).send, type(client).send_stream) != (LLMClient.send, LLMClient.send_stream):
            raise TypeError("`client` has a `send` of its own, which the runtime cannot call")
        check_type("context_manager", context_manager, ContextManager)
        check_callback("on_chunk", on_chunk)
        check_callback("on_message", on_message)
        check_callback("retry_nudge", None if isinstance(retry_nudge, str) else retry_nudge)
        check_choice("reasoning_replay", reasoning_replay, _REPLIES_WITH_REASONING)
        self.client = client
        self.context_manager = context_manager
        self.max_iterations = check_count("max_iterations", max_iterations, least=1)
        self.max_retries_per_step = check_count("max_retries_per_step", max_retries_per_step)
        self.max_tool_errors = check_count("max_tool_errors", max_tool_errors)
        self.stream = stream
        self.on_chunk = on_chunk
        self.on_message = on_message
        self.rescue_enabled = rescue_enabled
        self.retry_nudge = retry_nudge
        self.reasoning_replay = reasoning_replay
        self._extra_settings = settings
        shared_runtime(self._settings())

    async def run(
        self,
        workflow: Workflow,
        user_message: str,
        prompt_vars: dict[str, str] | None = None,
        initial_messages: list[Message] | None = None,
        cancel_event: asyncio.Event | None = None,
    ) -> Any:
        """Carries out a task, and returns what the terminal tool returned.

        Args:
            workflow: The tools, the rules and the system prompt.
            user_message: The task.
            prompt_vars: The values for the system prompt's template.
            initial_messages: A conversation to go on from. It replaces the system prompt and the
                task, and none of its calls counts as a step that is done.
            cancel_event: Ends the run with `WorkflowCancelledError` when it is set.

        Raises:
            ForgeError: The task could not be done. Its subclasses tell why.
        """
        check_type("cancel_event", cancel_event, asyncio.Event, None)
        task = self._task(workflow, user_message, prompt_vars, initial_messages)
        return await self._finish(task, cancel_event, shared_runtime(self._settings()))

    async def _finish(
        self, task: Task, cancel_event: asyncio.Event | None, runtime: Runtime
    ) -> Any:
        _, value = await _WorkflowRun(self, task, cancel_event).finish(runtime)
        return value

    def _settings(self) -> dict[str, Any]:
        return {
            **self.client._settings,
            "max_retries": self.max_retries_per_step,
            "max_tool_errors": self.max_tool_errors,
            "no_rescue": not self.rescue_enabled,
            **self._extra_settings,
        }

    def _task(
        self,
        workflow: Workflow,
        user_message: str,
        prompt_vars: dict[str, str] | None,
        initial_messages: list[Message] | None,
    ) -> Task:
        check_type("workflow", workflow, Workflow)
        check_type("user_message", user_message, str)
        check_type("prompt_vars", prompt_vars, dict, None)
        system, history = "", None
        if initial_messages is None:
            try:
                system = workflow.build_system_prompt(**prompt_vars or {})
            except KeyError as missing:
                raise ConfigError(f"`prompt_vars` has no value for {missing}") from None
        else:
            history = as_list("initial_messages", initial_messages, Message)
        tools = workflow.tools
        needs = {name: tool.prerequisites for name, tool in tools.items() if tool.prerequisites}
        keys = {
            "tools": list(tools),
            "required_steps": list(workflow.required_steps),
            "terminal_tool": sorted(workflow.terminal_tools),
            "prerequisites": needs,
            "max_iterations": self.max_iterations,
            "max_tool_errors": self.max_tool_errors,
            "sampling": self.client._sampling,
            "context": self.context_manager._settings(),
        }
        kept = _REPLIES_WITH_REASONING[self.reasoning_replay] if self.client._keeps_reasoning else 0
        interests = without_none(chunks=bool(self.stream), replies_with_reasoning=kept)
        return Task(keys, tools, system, user_message, history, interests=interests)


class _WorkflowRun(Run):
    """A run with the callbacks of a `WorkflowRunner` and its `ContextManager`."""

    def __init__(
        self, runner: WorkflowRunner, task: Task, cancel_event: asyncio.Event | None
    ) -> None:
        super().__init__(task, on_message=runner.on_message, cancel_event=cancel_event)
        self._runner, self._context = runner, runner.context_manager

    async def _show(self, chunk: StreamChunk) -> None:
        if self._runner.stream and self._runner.on_chunk is not None:
            await _threads.call(self._runner.on_chunk, chunk)

    async def on_chunk(self, chunk: list[str]) -> None:
        await self._show(StreamChunk(ChunkType(chunk[0]), chunk[1]))

    async def on_reply(self, reply: dict[str, Any]) -> None:
        self.reply = self._runner.client._visible(reply)
        await self._show(StreamChunk(ChunkType.FINAL, response=read_response(self.reply)))

    async def on_refused(self, refusal: dict[str, Any]) -> str | None:
        nudge, text = self._runner.retry_nudge, None
        if nudge is not None and lacks_only_a_call(refusal["problems"]):
            text = nudge if isinstance(nudge, str) else nudge(refusal["text"])
            check_type("retry_nudge", text, str)
            refusal["nudges"] = [text]
        self.transcript.add_refusal(refusal)
        return text

    async def on_warning(self, warning: dict[str, Any]) -> str | None:
        word, text = self._context.on_context_threshold, warning["text"]
        if word is not None and word is not default_context_warning:
            text = word(warning["tokens"], warning["budget"], warning["tokens"] / warning["budget"])
            check_type("on_context_threshold", text, str, None)
        if not text:
            return None
        self.transcript.add(MessageRole.USER, text, MessageType.CONTEXT_WARNING)
        return str(text)

    async def on_compacted(self, sizes: dict[str, Any]) -> None:
        if self._context.on_compact is not None:
            # Forge counts the system prompt as a message.
            before, after = (count + 1 for count in sizes["messages"])
            phase = 3 if after < before and isinstance(self._context.strategy, TieredCompact) else 1
            (tokens_before, tokens_after), budget = sizes["tokens"], sizes["budget"]
            self._context.on_compact(
                CompactEvent(
                    self.iterations, tokens_before, tokens_after, budget, before, after, phase
                )
            )
