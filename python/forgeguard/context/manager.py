"""A run's token budget, and the callbacks about it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from forgeguard._arguments import as_list, check_callback, check_count, check_share, check_type
from forgeguard.context.strategies import (
    CompactStrategy,
    NoCompact,
    SlidingWindowCompact,
    TieredCompact,
)


@dataclass(frozen=True)
class CompactEvent:
    """A compaction. `phase_reached` is 3 if `TieredCompact` has removed steps, and otherwise 1."""

    step_index: int
    tokens_before: int
    tokens_after: int
    budget_tokens: int
    messages_before: int
    messages_after: int
    phase_reached: int


def default_context_warning(tokens: int, budget: int, pct: float) -> str | None:
    """Pass this as `on_context_threshold` to warn the model in the words of the `nudges` plugin."""
    return f"The context is {pct:.0%} full, with {tokens} of {budget} tokens."


class ContextManager:
    """Says how a run's conversation is kept within its budget.

    Args:
        strategy: How to shorten it.
        budget_tokens: The most that a request may hold. With `None`, the backend's first refusal
            sets the budget.
        on_compact: Gets a `CompactEvent` after each compaction.
        context_thresholds: Shares of the budget at which to call `on_context_threshold`.
        on_context_threshold: Gets the tokens, the budget and their ratio. Any text that it returns
            is added to the next request.
    """

    def __init__(
        self,
        strategy: CompactStrategy,
        budget_tokens: int | None,
        on_compact: Callable[[CompactEvent], None] | None = None,
        context_thresholds: list[float] | None = None,
        on_context_threshold: Callable[[int, int, float], str | None] | None = None,
    ) -> None:
        check_type("strategy", strategy, TieredCompact, SlidingWindowCompact, NoCompact)
        if hasattr(strategy, "compact"):
            raise TypeError("`strategy` has a `compact` method, which the runtime cannot call")
        if budget_tokens is not None:
            check_count("budget_tokens", budget_tokens, least=1)
        check_callback("on_compact", on_compact)
        check_callback("on_context_threshold", on_context_threshold)
        thresholds = as_list("context_thresholds", context_thresholds or [])
        self.strategy = strategy
        self.budget_tokens = budget_tokens
        self.on_compact = on_compact
        self.context_thresholds = [check_share("context_thresholds", share) for share in thresholds]
        self.on_context_threshold = on_context_threshold

    def _settings(self) -> dict[str, Any]:
        warn_at = self.context_thresholds if self.on_context_threshold else []
        return {**self.strategy._settings, "budget_tokens": self.budget_tokens, "warn_at": warn_at}
