"""Makes a tool of a function, from its type hints and its docstring."""

from __future__ import annotations

import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast, overload

from forgeguard._arguments import as_list, check_type, without_none
from forgeguard._threads import is_async
from forgeguard.core.workflow import Prerequisite, ToolDef, ToolSpec
from forgeguard.errors import ConfigError

if TYPE_CHECKING:
    from pydantic import BaseModel

P = ParamSpec("P")
R = TypeVar("R")

# What every model API takes.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool(ToolDef, Generic[P, R]):
    """A function that a model can call. Your own code can still call it as before."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        prerequisites: Iterable[Prerequisite] = (),
        timeout: float | None = None,
        read_only: bool = False,
    ) -> None:
        import docstring_parser

        if not callable(function):
            raise TypeError(f"`function` must be callable, not {type(function).__name__}")
        check_type("name", name, str, None)
        check_type("timeout", timeout, float, int, None)
        if timeout is not None and not 0 < timeout < float("inf"):
            raise ConfigError(f"`timeout` must be a number of seconds above 0, not {timeout}")
        plain = function.func if isinstance(function, functools.partial) else function
        name = name or getattr(plain, "__name__", "")
        if not _NAME.fullmatch(name or ""):
            raise ConfigError(
                f"{name!r} cannot be a tool's name; give a `name` of letters and digits"
            )
        docstring = docstring_parser.parse(inspect.getdoc(plain) or "")
        notes = {parameter.arg_name: parameter.description for parameter in docstring.params}
        model = _model(function, plain, str(name), notes)
        if description is None:
            description = (docstring.description or "").strip()
        functools.update_wrapper(self, plain, updated=())
        super().__init__(
            ToolSpec.from_json_schema(str(name), description, _schema(model)),
            _converting(function, model),
            as_list("prerequisites", prerequisites),
        )
        self.function = function
        self.timeout = timeout
        self.read_only = bool(read_only)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __hash__(self) -> int:
        return hash(self.function)

    def __reduce__(self) -> str:
        # By name, like the function whose place it has taken in its module.
        return getattr(self, "__qualname__", self.name)


def _model(
    function: Callable[..., Any], plain: Callable[..., Any], name: str, notes: dict[str, str | None]
) -> type[BaseModel]:
    from pydantic import Field, PydanticUserError, create_model
    from pydantic.fields import FieldInfo

    hinted = inspect.unwrap(plain)
    if not isinstance(hinted, types.FunctionType | types.MethodType):
        hinted = type(hinted).__call__
    try:
        hints = typing.get_type_hints(hinted, include_extras=True)
    except NameError as error:
        raise TypeError(f"a type hint of `{name}` cannot be read: {error}") from None
    # What `partial` has fixed is not the model's to change.
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    fields: dict[str, Any] = {}
    for index, (key, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if key in ("self", "cls") and index == 0:
            raise TypeError(f"`{name}` is a method; give the agent the method of an object")
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"the parameter `{key}` of `{name}` cannot be given by name")
        if key not in fixed:
            # An alias, since a parameter may have a name that Pydantic keeps for itself.
            own = Field(alias=key, **without_none(description=notes.get(key)))
            default = ... if parameter.default is parameter.empty else parameter.default
            parts = [hints.get(key, Any), own]
            if isinstance(default, FieldInfo):
                parts.insert(1, default)
            hint = cast(Any, typing.Annotated)[tuple(parts)]
            has_default = default is not ... and not isinstance(default, FieldInfo)
            fields[f"field_{index}"] = (hint, default) if has_default else hint
    try:
        model: type[BaseModel] = create_model(name, **fields)
        model.model_json_schema()
    except PydanticUserError as error:
        raise TypeError(f"a parameter of `{name}` has a type that JSON cannot carry") from error
    return model


def _schema(model: type[BaseModel]) -> dict[str, Any]:
    """With no titles, which would only repeat the names and fill a small context."""
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    schema = model.model_json_schema(schema_generator=Untitled)
    del schema["title"]
    return schema


def _converting(function: Callable[..., Any], model: type[BaseModel]) -> Callable[..., Any]:
    """Gives `function` the types that its hints ask for, such as dates, enums and models."""

    def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        fields, values = model.model_fields, model.model_validate(arguments)
        return {str(field.alias): getattr(values, key) for key, field in fields.items()}

    async def call_async(**arguments: Any) -> Any:
        return await function(**convert(arguments))

    return call_async if is_async(function) else lambda **arguments: function(**convert(arguments))


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    prerequisites: Iterable[Prerequisite] = (),
    timeout: float | None = None,
    read_only: bool = False,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes a tool of a sync or async function, as `@tool` or `@tool(timeout=5)`.

    The type hints give the schema, and the docstring describes the tool and its arguments. The
    function runs in your process, outside any sandbox.

    Args:
        name: In place of the function's own.
        description: In place of the docstring's.
        prerequisites: Tools that must have succeeded first.
        timeout: The seconds after which a call fails. By default there is no limit.
        read_only: Says that it changes nothing, so calls may run at once and be retried.
    """
    return functools.partial(Tool, **options) if function is None else Tool(function, **options)
