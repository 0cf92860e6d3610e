"""Collects a plugin's description and its functions."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from . import _schema
from ._edits import Edit
from ._host import Turn
from ._values import Call, Input, Output, Parsed, Problem, Rewrite, Span

Prepare = TypeVar("Prepare", bound=Callable[[dict[str, Any], Turn], Iterable[Edit]])
Parse = TypeVar(
    "Parse", bound=Callable[[str, Turn], Iterable[Span]] | Callable[[Input, Turn], Parsed]
)
Validate = TypeVar("Validate", bound=Callable[[str, list[Call], Turn], Iterable[Problem] | Rewrite])
Render = TypeVar("Render", bound=Callable[[str, dict[str, Any], Turn], str | None])
Apply = TypeVar("Apply", bound=Callable[[Call, Output, Turn], Output])
Run = TypeVar("Run", bound=Callable[..., object])
Load = TypeVar("Load", bound=Callable[[], object])
Function = TypeVar("Function", bound=Callable[..., object])
Need = Literal["read", "write", "net", "run", "session", "catalog", "mcp", "tools", "conversation"]


@dataclass
class Tool:
    function: Callable[..., object]
    schema: _schema.Schema
    meta: Callable[[], dict[str, Any]]
    turn_parameters: list[str]


def _require_plain(function: Callable[..., object]) -> None:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"`{function.__name__}` cannot be async: a plugin has no event loop")


def _tagged(by_tag: dict[str, str | list[str] | None]) -> list[dict[str, str]]:
    return [
        {tag: text}
        for tag, texts in by_tag.items()
        for text in ([texts] if isinstance(texts, str) else texts or [])
    ]


class Plugin:
    """A plugin. `plugin.wit` documents the arguments here and on the decorators, under `about`."""

    def __init__(
        self,
        name: str,
        *,
        version: str = "",
        description: str = "",
        order: int = 100,
        needs: Iterable[Need] = (),
    ) -> None:
        self._about: dict[str, Any] = {
            "name": name,
            "version": version,
            "description": description,
            "order": order,
            "needs": list(needs),
        }
        self._functions: dict[str, Callable[..., Any]] = {}
        self._tools: dict[str, Tool] = {}
        self._streams = False
        self._mentions: Callable[[], Iterable[Mapping[str, Any]]] | None = None

    def on_load(self, function: Load) -> Load:
        """Checks the settings. A `ValueError` refuses the plugin, with its message."""
        return self._register("on_load", function)

    def preparer(
        self,
        *,
        always: bool = False,
        tools: bool = False,
        tool: str | list[str] | None = None,
        parameter: str | list[str] | None = None,
        text: str | list[str] | None = None,
        triggers: Iterable[str | Mapping[str, Any]] = (),
        refusals: Iterable[str] = (),
    ) -> Callable[[Prepare], Prepare]:
        """Changes a request that meets one of these triggers, before the backend gets it.

        `triggers` takes any others, as `plugin.wit` writes them.
        """
        words = [word for word, is_set in {"always": always, "tools": tools}.items() if is_set]
        self._about["triggers"] = [
            *words,
            *_tagged({"tool": tool, "parameter": parameter, "text": text}),
            *triggers,
        ]
        self._about["refusals"] = list(refusals)
        return lambda function: self._register("preparer", function)

    def parser(
        self,
        *,
        anywhere: str | list[str] | None = None,
        line_start: str | list[str] | None = None,
        reply_start: str | list[str] | None = None,
        after_tool_name: str | list[str] | None = None,
        shield: bool = False,
        reads_prompted: bool = False,
        last_resort: bool = False,
        streaming: bool = False,
    ) -> Callable[[Parse], Parse]:
        """Finds calls in a finished reply that holds one of these markers.

        With `streaming`, the function takes an `Input` as the reply arrives, and returns `Parsed`.
        """
        places = {
            "anywhere": anywhere,
            "line-start": line_start,
            "reply-start": reply_start,
            "after-tool-name": after_tool_name,
        }
        self._streams = streaming
        self._about |= {
            "shield": shield,
            "reads-prompted": reads_prompted,
            "last-resort": last_resort,
        }
        self._about["markers"] = _tagged(places)
        return lambda function: self._register("parser", function)

    def validator(
        self,
        *,
        phase: Literal["repair", "check"] = "check",
        runs_on: Literal[
            "internal-calls", "invalid-calls", "calls", "replies", "held-replies", "partial-replies"
        ] = "calls",
        only_if: Iterable[str | Mapping[str, Any]] = (),
        json_replies: bool = False,
        mentions: Callable[[], Iterable[Mapping[str, Any]]] | None = None,
    ) -> Callable[[Validate], Validate]:
        """Judges a reply, and accepts it by finding no problem.

        `mentions` is a function, since the rules that it lists are in the settings.
        """
        self._about |= {"phase": phase, "runs-on": runs_on, "json-replies": json_replies}
        self._about["only-if"] = list(only_if)
        self._mentions = mentions
        return lambda function: self._register("validator", function)

    def nudge(self) -> Callable[[Render], Render]:
        """Writes what the model reads. None leaves it to the next nudge."""
        return lambda function: self._register("nudge", function)

    def filter(self) -> Callable[[Apply], Apply]:
        """Changes a tool's result before the model reads it."""
        return lambda function: self._register("filter", function)

    def tool(
        self,
        *,
        name: str | None = None,
        idempotent: bool = False,
        parallel_safe: bool = False,
        read_only: bool = False,
        parameters: _schema.Schema | None = None,
        meta: Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None = None,
    ) -> Callable[[Run], Run]:
        """Offers a function as a tool, described by its docstring and its type hints.

        `Annotated` adds a description or schema keywords, and a `Turn` parameter gets the turn.
        It returns text, an `Output`, or a value that the model reads as JSON.

        `parameters` is a schema in place of the hints'. `meta` takes the other keys of a `tool-spec`
        in `plugin.wit`. As a function it can read the settings, to say that the tool is `unavailable`.
        """

        def offer(function: Run) -> Run:
            _require_plain(function)
            hints = typing.get_type_hints(function)
            turns = [
                key for key in inspect.signature(function).parameters if hints.get(key) is Turn
            ]
            flags = {
                "idempotent": idempotent,
                "parallel-safe": parallel_safe,
                "read-only": read_only,
            }
            schema = parameters or _schema.of_function(function, turns)
            more = meta if callable(meta) else lambda: meta or {}
            tool = Tool(function, schema, lambda: {**flags, **more()}, turns)
            if self._tools.setdefault(name or function.__name__, tool) is not tool:
                raise ValueError(f"two tools are named `{name or function.__name__}`")
            return function

        return offer

    def _register(self, role: str, function: Function) -> Function:
        _require_plain(function)
        if self._functions.setdefault(role, function) is not function:
            raise ValueError(f"a plugin has one {role} function")
        return function
