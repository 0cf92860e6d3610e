"""The ways to shorten a conversation. Each only names what the runtime is to do."""

from __future__ import annotations

from typing import Any

from forgeguard._arguments import as_list, check_count, check_share
from forgeguard.errors import ConfigError


class CompactStrategy:
    """The base of the three strategies. It is not for subclasses of your own."""

    _settings: dict[str, Any]


class NoCompact(CompactStrategy):
    """Never shortens the conversation."""

    def __init__(self) -> None:
        self._settings = {"compaction": "none"}


class SlidingWindowCompact(CompactStrategy):
    """Removes all but the last `keep_recent` steps, once that share of the budget is used."""

    def __init__(self, keep_recent: int, compact_threshold: float = 0.75) -> None:
        self._settings = _settings("sliding", keep_recent, compact_threshold)


class TieredCompact(CompactStrategy):
    """Cuts old results, then the model's words, and last whole steps, until there is room.

    The first of `phase_thresholds` replaces `compact_threshold`. The later phases follow only if
    the earlier ones leave too much, whatever their thresholds are.
    """

    def __init__(
        self,
        keep_recent: int = 2,
        compact_threshold: float = 0.75,
        phase_thresholds: tuple[float, float, float] | None = None,
    ) -> None:
        if phase_thresholds is not None:
            given = as_list("phase_thresholds", phase_thresholds)
            if len(given) != 3:
                raise ConfigError(f"`phase_thresholds` must be three shares, not {given}")
            compact_threshold, _, _ = (check_share("phase_thresholds", share) for share in given)
        self._settings = _settings("tiered", keep_recent, compact_threshold)


def _settings(compaction: str, keep_recent: int, threshold: float) -> dict[str, Any]:
    return {
        "compaction": compaction,
        "keep_recent": check_count("keep_recent", keep_recent),
        "threshold": check_share("compact_threshold", threshold),
    }
