"""Checks on arguments, so that a wrong one raises at once and under its own name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from forgeguard.errors import ConfigError

T = TypeVar("T")

MAX_COUNT = 2**31 - 1


def check_type(name: str, value: object, *kinds: type | None) -> None:
    if not any(value is None if kind is None else isinstance(value, kind) for kind in kinds):
        wanted = " or ".join("None" if kind is None else kind.__name__ for kind in kinds)
        raise TypeError(f"`{name}` must be {wanted}, not {type(value).__name__}")


def check_count(name: str, value: int, least: int = 0) -> int:
    check_type(name, value, int)
    if isinstance(value, bool) or not least <= value <= MAX_COUNT:
        raise ConfigError(f"`{name}` must be from {least} to {MAX_COUNT}, not {value}")
    return value


def check_share(name: str, value: float) -> float:
    check_type(name, value, float, int)
    if not 0 < value <= 1:
        raise ConfigError(f"`{name}` must be above 0 and at most 1, not {value}")
    return float(value)


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if value not in (known := list(choices)):
        raise ConfigError(f"`{name}` must be one of {known}, not {value!r}")


def check_callback(name: str, value: object) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"`{name}` must be callable, not {type(value).__name__}")


def as_list(name: str, values: Iterable[T], *kinds: type) -> list[T]:
    """A string is refused, since it would pass for a list of its letters."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"`{name}` must be a list, not {type(values).__name__}")
    items = list(values)
    for index, item in enumerate(items if kinds else ()):
        check_type(f"{name}[{index}]", item, *kinds)
    return items


def as_names(name: str, value: str | Iterable[str]) -> list[str]:
    return [value] if isinstance(value, str) else as_list(name, value, str)


def check_known(name: str, used: Iterable[str], tools: Iterable[str]) -> None:
    known = list(tools)
    for tool in used:
        if tool not in known:
            raise ConfigError(f"`{name}` has {tool!r}, which is not among the tools {known}")


def without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
