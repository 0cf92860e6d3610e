"""Paths under the operator's grants. Each function raises `ToolError` if it is refused."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ._host import ask, bindings


@dataclass
class Change:
    """New `content` for a file, or None to delete it. A moved file takes the `mode_of` its old path."""

    path: str
    content: bytes | None
    mode_of: str | None = None


def locate(path: str, *, for_writing: bool = False) -> Path:
    """The real path, for `open`, of one that may be relative to the workspace."""
    return Path(ask("files", "locate", path, for_writing))


def lock(paths: Iterable[str]) -> None:
    """Keeps other calls from changing these files until this call ends. A call can lock only once."""
    ask("files", "lock", list(paths))


def read_many(folder: str, paths: Iterable[str]) -> list[bytes | None]:
    """The contents of many files in `folder`. None is for one that is large or cannot be read."""
    return list(ask("files", "read_files", folder, list(paths)))


def replace_file(path: str, content: bytes) -> None:
    """Makes `content` the whole file, all or nothing."""
    ask("files", "replace_file", path, content)


def change(changes: Iterable[Change]) -> None:
    """Makes all of the changes, or none."""
    lower = bindings("imports.files").Change
    ask("files", "change_files", [lower(each.path, each.content, each.mode_of) for each in changes])
