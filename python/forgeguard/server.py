"""Starts a model server, and sizes the context for it."""

from __future__ import annotations

import os
from collections.abc import Callable
from enum import Enum
from typing import Any
from urllib.parse import urlsplit

from forgeguard import _jobs, _threads
from forgeguard._arguments import as_list, check_choice, check_type, without_none
from forgeguard._runtime import Runtime
from forgeguard.clients import LLMClient, OllamaClient
from forgeguard.context import CompactEvent, ContextManager, TieredCompact
from forgeguard.errors import BudgetResolutionError, ConfigError

OLLAMA_PORT = 11434


class BudgetMode(str, Enum):
    """How the size of the context is chosen."""

    BACKEND = "backend"
    MANUAL = "manual"
    FORGE_FULL = "forge-full"
    FORGE_FAST = "forge-fast"


class ServerManager:
    """A server that `setup_backend` has started. It is restarted if it ends, until you stop it."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._runtime = Runtime(settings)
        self._settings = settings

    @property
    def client_base_url(self) -> str:
        """The `base_url` for its client."""
        root = f"http://127.0.0.1:{self._settings['backend_port']}"
        return root if self._settings["backend"] == "ollama" else f"{root}/v1"

    async def get_server_context(self) -> int:
        """The tokens that one request may hold."""
        if self not in _running:
            raise RuntimeError("the server has been stopped")
        tokens: int | None = await _jobs.finish(self._runtime.get().context_tokens)
        if tokens is None:
            raise BudgetResolutionError(
                "the backend does not tell the size of its context; use BudgetMode.MANUAL"
            )
        return tokens

    async def restart(self) -> None:
        """Stops the server if it runs, and returns once a new one answers."""
        await self.stop()
        await self._runtime.load()
        _running.add(self)

    async def stop(self) -> None:
        """Returns once the server has ended, or Ollama has freed the model."""
        _running.discard(self)
        await _threads.call(self._runtime.close)


# A server must not end because its manager was not kept.
_running: set[ServerManager] = set()


async def setup_backend(
    backend: str,
    model: str | None = None,
    budget_mode: BudgetMode = BudgetMode.BACKEND,
    manual_tokens: int | None = None,
    client: LLMClient | None = None,
    gguf_path: str | os.PathLike[str] | None = None,
    model_path: str | os.PathLike[str] | None = None,
    mode: str = "native",
    port: int = 8080,
    extra_flags: list[str] | None = None,
    on_compact: Callable[[CompactEvent], None] | None = None,
    compact_threshold: float = 0.75,
    phase_thresholds: tuple[float, float, float] | None = None,
    cache_type_k: str | None = None,
    cache_type_v: str | None = None,
    n_slots: int | None = None,
    kv_unified: bool = False,
    context_thresholds: list[float] | None = None,
    on_context_threshold: Callable[[int, int, float], str | None] | None = None,
) -> tuple[ServerManager, ContextManager]:
    """Starts a server, and returns it with a `ContextManager` that has its budget.

    `backend` is `llamaserver` or `llamafile` with a `gguf_path`, `vllm` with a `model_path`, or
    `ollama` with a `model`. Ollama must be running already, and its `client` is told the budget.
    The server ends with this process at the latest.
    """
    check_choice("backend", backend, ["llamaserver", "llamafile", "vllm", "ollama"])
    check_choice("budget_mode", budget_mode, [known.value for known in BudgetMode])
    check_choice("mode", mode, ["native", "prompt"])
    check_type("client", client, LLMClient, None)
    if (budget_mode == BudgetMode.MANUAL) != (manual_tokens is not None):
        raise ConfigError("`manual_tokens` and BudgetMode.MANUAL go together")
    strategy = TieredCompact(compact_threshold=compact_threshold, phase_thresholds=phase_thresholds)
    context = ContextManager(strategy, None, on_compact, context_thresholds, on_context_threshold)
    valued = {"--cache-type-k": cache_type_k, "--cache-type-v": cache_type_v, "--parallel": n_slots}
    flags = [str(word) for pair in without_none(**valued).items() for word in pair]
    flags += ["--kv-unified"] * kv_unified + as_list("extra_flags", extra_flags or [], str)
    if backend == "ollama":
        port = (urlsplit(client.base_url).port if client else None) or OLLAMA_PORT
    server = ServerManager(
        without_none(
            backend=backend,
            model=model,
            gguf=gguf_path,
            model_path=model_path,
            backend_port=port,
            backend_capability=mode,
            budget_mode=budget_mode,
            budget_tokens=manual_tokens,
            extra_flags=flags,
        )
    )
    try:
        await server.restart()
        context.budget_tokens = await server.get_server_context()
    except BaseException:
        await server.stop()
        raise
    if isinstance(client, OllamaClient):
        client.set_num_ctx(context.budget_tokens)
    return server, context
