"""Turns type hints into JSON Schema."""

import inspect
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, Required

Schema = dict[str, Any]

_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}


def of_function(function: Callable[..., object], skipping: list[str]) -> Schema:
    hints = typing.get_type_hints(function, include_extras=True)
    properties, required = {}, []
    for name, parameter in inspect.signature(function).parameters.items():
        if name in skipping:
            continue
        is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if name not in hints or not is_named:
            raise TypeError(f"`{name}` of `{function.__name__}` must be a named, typed parameter")
        properties[name] = of_hint(hints[name])
        if parameter.default is parameter.empty:
            required.append(name)
        elif parameter.default is not None:
            properties[name]["default"] = parameter.default
    return _object(properties, required)


def of_hint(hint: Any) -> Schema:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return {}
    if origin is Annotated:
        schema = of_hint(arguments[0])
        for extra in arguments[1:]:
            schema |= {"description": extra} if isinstance(extra, str) else extra
        return schema
    if origin in (Required, NotRequired):
        return of_hint(arguments[0])
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [of_hint(each) for each in arguments]}
    if origin is list:
        return {"type": "array", "items": of_hint(arguments[0])}
    if origin is dict and arguments[0] is str:
        return {"type": "object", "additionalProperties": of_hint(arguments[1])}
    if typing.is_typeddict(hint):
        fields = typing.get_type_hints(hint, include_extras=True)
        # `__required_keys__` does not see the marks in annotations that are kept as text.
        marks = {name: typing.get_origin(each) for name, each in fields.items()}
        required = [
            name
            for name, mark in marks.items()
            if mark is Required or (mark is not NotRequired and name in hint.__required_keys__)
        ]
        return _object({name: of_hint(each) for name, each in fields.items()}, required)
    if hint in _NAMES:
        return {"type": _NAMES[hint]}
    raise TypeError(
        f"{hint} has no JSON form; use str, int, float, bool, None, list, dict, Literal, "
        "a TypedDict or a union of these"
    )


def _object(properties: Schema, required: list[str]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
