"""What the four clients share. The runtime makes their requests."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

from forgeguard import _jobs, _threads
from forgeguard._arguments import as_list, check_type, without_none
from forgeguard._logs import logger
from forgeguard._runtime import shared_runtime
from forgeguard._transcript import read_response
from forgeguard.core.workflow import LLMResponse, TextResponse, ToolSpec
from forgeguard.errors import BackendError, ContextDiscoveryError
from forgeguard.guardrails import ResponseValidator, ValidationResult


class ChunkType(str, Enum):
    """What a `StreamChunk` holds. After `RETRY`, the reply so far is void and starts again."""

    TEXT_DELTA = "text_delta"
    TOOL_CALL_DELTA = "tool_call_delta"
    FINAL = "final"
    RETRY = "retry"


@dataclass(frozen=True)
class StreamChunk:
    """A piece of a reply. The final one has the whole `response`, which is not yet checked."""

    type: ChunkType
    content: str = ""
    response: LLMResponse | None = None


class LLMClient:
    """The base of the four clients: a model, its server and its sampling.

    `model`, `base_url` and the sampling arguments are attributes, which you may change between runs.
    """

    api_format = "openai"

    def __init__(
        self,
        backend: str,
        model: str,
        base_url: str,
        *,
        api_key: str,
        extra_headers: dict[str, str] | None,
        timeout: float,
        recommended_sampling: bool,
        keeps_reasoning: bool = True,
        is_prompted: bool = False,
        **sampling: Any,
    ) -> None:
        check_type("model", model, str)
        check_type("base_url", base_url, str)
        check_type("api_key", api_key, str, None)
        check_type("extra_headers", extra_headers, dict, None)
        check_type("timeout", timeout, float, int)
        for name, value in sampling.items():
            check_type(
                name, value, *((dict,) if name == "chat_template_kwargs" else (float, int)), None
            )
        if recommended_sampling:
            logger.warning(
                "forgeguard has no table of recommended sampling, so the server's own defaults for "
                "%r apply to what the client does not set",
                model,
            )
        self.model = model
        self.base_url = base_url
        self._keeps_reasoning = keeps_reasoning
        self._sampling_names = list(sampling)
        vars(self).update(sampling)
        self._fixed_settings = without_none(
            backend=backend,
            backend_api_key=api_key,
            backend_headers=extra_headers,
            backend_timeout=timeout,
            backend_capability="prompt" if is_prompted else None,
        )
        try:
            shared_runtime(self._settings)
        except ValueError as error:
            own_words = str(error).replace("backend_url", "base_url")
            error.args = (own_words.replace("backend_timeout", "timeout"),)
            raise

    @property
    def _settings(self) -> dict[str, Any]:
        return {**self._fixed_settings, "backend_url": self.base_url, "model": self.model}

    @property
    def _sampling(self) -> dict[str, Any]:
        return without_none(**{name: getattr(self, name) for name in self._sampling_names})

    async def send(
        self,
        messages: list[dict[str, Any]],
        tools: list[ToolSpec] | None = None,
        sampling: dict[str, Any] | None = None,
        passthrough: dict[str, Any] | None = None,
    ) -> LLMResponse:
        """Asks the model once, for a loop of your own. Check the reply with `Guardrails`.

        `messages` are in the form of Chat Completions. The members of `sampling` and `passthrough`
        are added to the request.
        """
        chunks: asyncio.Queue[StreamChunk | None] = asyncio.Queue()
        return await self._infer(
            messages, tools, {**(passthrough or {}), **(sampling or {})}, chunks
        )

    async def send_stream(
        self,
        messages: list[dict[str, Any]],
        tools: list[ToolSpec] | None = None,
        sampling: dict[str, Any] | None = None,
        passthrough: dict[str, Any] | None = None,
    ) -> AsyncIterator[StreamChunk]:
        """The same as `send`, in pieces as the model writes them."""
        chunks: asyncio.Queue[StreamChunk | None] = asyncio.Queue()
        members = {**(passthrough or {}), **(sampling or {})}
        asking = asyncio.create_task(self._infer(messages, tools, members, chunks))
        asking.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while (chunk := await chunks.get()) is not None:
                yield chunk
            yield StreamChunk(ChunkType.FINAL, response=await asking)
        finally:
            asking.cancel()

    async def get_context_length(self) -> int | None:
        """The size of the model's context, if the server tells it."""
        runtime = shared_runtime(self._settings)
        try:
            tokens: int | None = await _jobs.finish(runtime.get().context_tokens)
        except BackendError as error:
            raise ContextDiscoveryError(error) from error
        return tokens

    async def aclose(self) -> None:
        """There is nothing to close: connections belong to the runtime, and end when they are idle."""

    def _visible(self, reply: dict[str, Any]) -> dict[str, Any]:
        return reply if self._keeps_reasoning else {**reply, "reasoning": ""}

    async def _infer(
        self,
        messages: list[dict[str, Any]],
        tools: list[ToolSpec] | None,
        members: dict[str, Any],
        chunks: asyncio.Queue[StreamChunk | None],
    ) -> LLMResponse:
        specs = as_list("tools", tools or [], ToolSpec)
        request = {
            "messages": as_list("messages", messages, dict),
            "tools": [{"type": "function", "function": _describe(spec)} for spec in specs],
            "sampling": {**self._sampling, **members},
            "interests": {"chunks": True},
        }
        written, replies = _jobs.encode_settings(request), []

        async def on_chunk(chunk: list[str]) -> None:
            chunks.put_nowait(StreamChunk(ChunkType(chunk[0]), chunk[1]))

        async def on_reply(reply: dict[str, Any]) -> None:
            replies.append(reply)

        runtime = shared_runtime(self._settings)
        handlers: dict[str, _jobs.Handler] = {"chunk": on_chunk, "reply": on_reply}
        await _jobs.finish(lambda: runtime.get().infer(written), handlers)
        response = read_response(self._visible(replies[-1]))
        # The model was asked to write its calls as text, so to read them is no rescue.
        if specs and isinstance(response, TextResponse) and "backend_capability" in self._settings:
            validator = ResponseValidator([spec.name for spec in specs])
            result: ValidationResult = await _threads.call(validator.validate, response)
            return result.tool_calls or response
        return response


def _describe(spec: ToolSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "description": spec.description,
        "parameters": spec.get_json_schema(),
    }
