"""The component's exports, which convert between the generated bindings and the SDK's values."""

import functools
import inspect
import json
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, TypeVar

from ._edits import Edit
from ._host import Turn, bindings, lift_output, lower_call
from ._plugin import Plugin
from ._values import Call, Input, Output, Parsed, Problem, Rewrite, Span, ToolError, require_text

T = TypeVar("T")

_module = import_module("plugin")
_plugin: Plugin = _module.plugin
_types = bindings("imports.types")
_Err = import_module("componentize_py_types").Err
# No module can be read once the component is built, and these are imported on first use.
for _name in (
    "_strptime",
    "encodings.cp1252",
    "encodings.idna",
    "encodings.latin_1",
    "encodings.utf_16",
    "encodings.utf_8_sig",
    "encodings.unicode_escape",
    "encodings.ascii",
):
    import_module(_name)
bindings("imports.host")
bindings("imports.files")
bindings("imports.http")
bindings("exports")

# A traceback quotes the source, which is gone by then. An entry without a time is kept for good.
_lines = inspect.getsourcelines(_module)[0]
linecache.cache[inspect.getfile(_module)] = (0, None, _lines, "plugin.py")

_roles = {role for role in _plugin._functions if role != "on_load"}
_roles |= {"tool"} if _plugin._tools else set()
_listed = {name.lower() for name in vars(bindings("exports"))}
_listed &= {"preparer", "parser", "validator", "nudge", "tool", "filter"}
if _roles != _listed:
    raise ValueError(f"plugin.py has the roles {sorted(_roles)}, and plugin.toml {sorted(_listed)}")
if "tool" in _roles:
    for _name in ("catalog", "mcp", "process", "session", "state", "tools"):
        bindings(f"imports.{_name}")


def _export(method: Callable[..., Any]) -> Callable[..., Any]:
    """Ends the instance after a traceback, which the runtime's own panic would bury."""

    @functools.wraps(method)
    def exported(*arguments: Any) -> Any:
        try:
            return method(*arguments)
        except _Err:
            raise
        except Exception as error:  # noqa: BLE001
            frames = error.__traceback__
            while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)
        finally:
            sys.stdout.flush()

    return exported


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _expect(role: str, answer: object, wanted: type[T]) -> T:
    if not isinstance(answer, wanted):
        raise TypeError(f"the {role} gave {answer!r:.80} where a {wanted.__name__} belongs")
    return answer


def _expect_all(role: str, answer: object, wanted: type[T]) -> list[T]:
    items = answer if isinstance(answer, Iterable) else [] if answer is None else [answer]
    return [_expect(role, item, wanted) for item in items]


def _lift_call(call: Any) -> Call:
    return Call(call.name, call.arguments, call.id, call.meta)


def _lower_problem(problem: Problem) -> Any:
    blame = {"call": problem.call.id, "tool": problem.call.name} if problem.call else {}
    doubt = {"advisory": True} if problem.advisory else {}
    return _types.Problem(problem.code, problem.message, _json(blame | doubt | problem.meta))


def _lower_output(output: Output) -> Any:
    require_text(output, "content")
    structured = None if output.structured is None else _json(output.structured)
    return _types.Output(output.content, output.is_error, structured, _json(output.meta))


def _byte_offsets(text: str, indices: set[int]) -> dict[int, int]:
    offsets, index, offset = {}, 0, 0
    for wanted in sorted(indices):
        if not 0 <= wanted <= len(text):
            raise IndexError(f"a span reaches {wanted}, in a text of {len(text)} characters")
        index, offset = wanted, offset + len(text[index:wanted].encode())
        offsets[index] = offset
    return offsets


class About:
    @_export
    def describe(self) -> str:
        try:
            _plugin._functions.get("on_load", lambda: None)()
        except ValueError as error:
            raise _Err(str(error)) from None
        return _json(_plugin._about | {"mentions": list((_plugin._mentions or tuple)())})


class Preparer:
    @_export
    def prepare(self, given: str, turn: Any) -> str:
        answer = _plugin._functions["preparer"](json.loads(given), Turn(turn))
        return _json([{edit.kind: edit.members} for edit in _expect_all("preparer", answer, Edit)])


def _parse(given: Any, turn: Turn) -> tuple[int, str, Parsed]:
    """The answer, with the text that its indices count in and the bytes before that."""
    parse, whole = _plugin._functions["parser"], given.text.encode()
    if _plugin._streams:
        start = len(whole[: given.start].decode())
        answer = parse(Input(given.text, start, given.channel, given.complete, given.state), turn)
        return 0, given.text, _expect("parser", answer, Parsed)
    text = whole[given.start :].decode()
    return given.start, text, Parsed(parse(text, turn) if given.complete else [], 0)


def _indices(span: Span) -> list[int]:
    anchor = span.start if span.anchor is None else span.anchor
    return [span.start, span.end, anchor, *(span.body or (span.start, span.end))]


class Parser:
    @_export
    def parse(self, given: Any, turn: Any) -> Any:
        parser, spans = bindings("exports.parser"), []
        before, text, parsed = _parse(given, Turn(turn))
        found = _expect_all("parser", parsed.spans, Span)
        wanted = {parsed.hold_from, *(at for span in found for at in _indices(span))}
        offsets = _byte_offsets(text, wanted)
        for span in found:
            start, end, anchor, opened, closing = (before + offsets[at] for at in _indices(span))
            kind = span.kind or ("attempt" if span.problem else "call")
            calls = [lower_call(call) for call in span.calls]
            problem = span.problem and _lower_problem(span.problem)
            meta = _json({"opener": opened - start, "closer": end - closing}) if span.body else ""
            spans.append(parser.Span(start, end, anchor, kind, calls, problem, meta))
        return parser.Parsed(spans, before + offsets[parsed.hold_from], parsed.state)


class Validator:
    @_export
    def validate(self, text: str, calls: list[Any], turn: Any) -> Any:
        validator = bindings("exports.validator")
        answer = _plugin._functions["validator"](text, list(map(_lift_call, calls)), Turn(turn))
        if isinstance(answer, Rewrite):
            return validator.Verdict_Rewrite(list(map(lower_call, answer.calls)))
        problems = list(map(_lower_problem, _expect_all("validator", answer, Problem)))
        return validator.Verdict_Reject(problems) if problems else validator.Verdict_Accept()


class Nudge:
    @_export
    def render(self, kind: str, data: str, turn: Any) -> Any:
        text = _plugin._functions["nudge"](kind, json.loads(data), Turn(turn))
        return None if text is None else _expect("nudge", text, str)


class Tool:
    @_export
    def specs(self) -> list[Any]:
        return [
            _types.ToolSpec(
                name, inspect.getdoc(tool.function) or "", _json(tool.schema), _json(tool.meta())
            )
            for name, tool in _plugin._tools.items()
        ]

    @_export
    def run(self, call: Any, turn: Any) -> Any:
        tool = _plugin._tools[call.name]
        turns = dict.fromkeys(tool.turn_parameters, Turn(turn))
        try:
            result = tool.function(**json.loads(call.arguments), **turns)
        except ToolError as error:
            result = Output(str(error), is_error=True, meta={"error": error.kind})
        if not isinstance(result, Output):
            result = (
                Output(result) if isinstance(result, str) else Output(_json(result), False, result)
            )
        return _lower_output(result)


class Filter:
    @_export
    def apply(self, call: Any, given: Any, turn: Any) -> Any:
        answer = _plugin._functions["filter"](_lift_call(call), lift_output(given), Turn(turn))
        return _lower_output(_expect("filter", answer, Output))
