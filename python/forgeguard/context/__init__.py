"""How a run keeps its conversation within the model's context."""

from forgeguard.context.manager import CompactEvent, ContextManager, default_context_warning
from forgeguard.context.strategies import (
    CompactStrategy,
    NoCompact,
    SlidingWindowCompact,
    TieredCompact,
)

__all__ = [
    "CompactEvent",
    "CompactStrategy",
    "ContextManager",
    "NoCompact",
    "SlidingWindowCompact",
    "TieredCompact",
    "default_context_warning",
]
