"""Shell commands, for a tool with the need `run`. A refusal raises `ToolError`."""

import json
from dataclasses import dataclass
from typing import Any

from ._host import ask, bindings


@dataclass
class Report:
    """`exit_code` is None while the command runs, or if its time ran out."""

    stdout: str
    stderr: str
    exit_code: int | None


def _command(script: str, folder: str, options: dict[str, Any]) -> Any:
    return bindings("imports.process").Command(script, folder, json.dumps(options))


def _report(given: Any) -> Report:
    return Report(given.stdout, given.stderr, given.exit_code)


def run(script: str, *, timeout_ms: int = 20_000, folder: str = "", **options: Any) -> Report:
    """Runs it with no input, and waits. `capabilities.wit` lists the options."""
    return _report(ask("process", "run", _command(script, folder, options), timeout_ms))


def start(script: str, *, folder: str = "", **options: Any) -> int:
    """Starts a process that outlives this call, and returns its id."""
    return int(ask("process", "start", _command(script, folder, options)))


def write(process: int, text: str) -> None:
    ask("process", "write", process, text)


def read(process: int, wait_ms: int) -> Report:
    """Waits until it ends or the time is up, and returns what is new."""
    return _report(ask("process", "read", process, wait_ms))


def kill(process: int) -> None:
    ask("process", "kill", process)


def is_confined() -> bool:
    return bool(ask("process", "is_confined"))
