"""Whoever the tools work for, for a tool with the need `session`. A refusal raises `ToolError`."""

import json
from typing import Any

from . import _host


def update_plan(plan: list[dict[str, str]], explanation: str | None = None) -> None:
    """Each entry has a `step` and its `status`."""
    _host.ask("session", "update_plan", json.dumps({"plan": plan, "explanation": explanation}))


def ask(questions: list[dict[str, Any]], timeout_ms: int | None = None) -> list[str] | None:
    """An answer for each question, or None if the time ran out. `capabilities.wit` has their keys."""
    answers: list[str] | None = _host.ask("session", "ask", json.dumps(questions), timeout_ms)
    return answers


def tokens_remaining() -> int | None:
    """The room left in the model's context, if it is known."""
    tokens: int | None = _host.ask("session", "tokens_remaining")
    return tokens


def new_context() -> None:
    """Has the conversation start again from the task, after this step."""
    _host.ask("session", "new_context")
