"""Tools, and the workflows that offer them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from forgeguard._arguments import as_list, as_names, check_known, check_type
from forgeguard.errors import ConfigError

if TYPE_CHECKING:
    from pydantic import BaseModel

Prerequisite = str | dict[str, str]


@dataclass
class ToolSpec:
    """What the model is told about a tool. `parameters` is a Pydantic model of its arguments."""

    name: str
    description: str
    parameters: type[BaseModel]

    def __post_init__(self) -> None:
        from pydantic import BaseModel

        check_type("name", self.name, str)
        check_type("description", self.description, str)
        if not (isinstance(self.parameters, type) and issubclass(self.parameters, BaseModel)):
            raise TypeError(
                "`parameters` must be a subclass of pydantic.BaseModel; "
                "for a JSON Schema, use ToolSpec.from_json_schema"
            )

    @classmethod
    def from_json_schema(cls, name: str, description: str, schema: dict[str, Any]) -> ToolSpec:
        """A spec with this schema, of which every constraint is kept."""
        from pydantic import BaseModel

        check_type("schema", schema, dict)
        kept = copy.deepcopy(schema)

        class Parameters(BaseModel, extra="allow"):
            @classmethod
            def model_json_schema(cls, *_args: Any, **_kwargs: Any) -> dict[str, Any]:
                return copy.deepcopy(kept)

        return cls(name, description, Parameters)

    def get_json_schema(self) -> dict[str, Any]:
        """The schema that the model sees, and that its calls are checked against."""
        return self.parameters.model_json_schema()


@dataclass
class ToolDef:
    """A tool with the sync or async function that runs it, which gets keyword arguments.

    A prerequisite is a tool that must have succeeded first. With `{"tool": …, "match_arg": …}`,
    both calls must also have the same value for that argument.
    """

    spec: ToolSpec
    callable: Callable[..., Any]
    prerequisites: list[Prerequisite] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_type("spec", self.spec, ToolSpec)
        if not callable(self.callable):
            raise TypeError(f"`callable` must be a function, not {type(self.callable).__name__}")
        needed_tools(self.prerequisites)

    @property
    def name(self) -> str:
        """The name by which the model calls it."""
        return self.spec.name


def needed_tools(prerequisites: Iterable[Prerequisite]) -> list[str]:
    """The tools that these prerequisites name."""
    needs = as_list("prerequisites", prerequisites, str, dict)
    for need in needs:
        if isinstance(need, dict) and not {"tool"} <= need.keys() <= {"tool", "match_arg"}:
            raise ConfigError(f"`prerequisites` takes the keys `tool` and `match_arg`, not {need}")
    return [need if isinstance(need, str) else need["tool"] for need in needs]


@dataclass
class ToolCall:
    """A call that the model has made. `args` is the raw text if that is not JSON."""

    tool: str
    args: Any
    reasoning: str | None = None


@dataclass
class TextResponse:
    """A reply with no call."""

    content: str


LLMResponse = list[ToolCall] | TextResponse


@dataclass
class Workflow:
    """A kind of task. It ends with a terminal tool, once all required steps have succeeded."""

    name: str
    description: str
    tools: dict[str, ToolDef]
    required_steps: list[str]
    terminal_tool: str | list[str]
    system_prompt_template: str
    terminal_tools: frozenset[str] = field(default_factory=frozenset, init=False)

    def __post_init__(self) -> None:
        check_type("tools", self.tools, dict)
        check_type("system_prompt_template", self.system_prompt_template, str)
        for key, tool in self.tools.items():
            check_type(f"tools[{key!r}]", tool, ToolDef)
            if key != tool.name:
                raise ConfigError(f"`tools` has the key {key!r} for the tool {tool.name!r}")
            check_known("prerequisites", needed_tools(tool.prerequisites), self.tools)
        self.terminal_tools = frozenset(as_names("terminal_tool", self.terminal_tool))
        steps = as_list("required_steps", self.required_steps, str)
        check_known("required_steps", steps, self.tools)
        check_known("terminal_tool", self.terminal_tools, self.tools)
        if both := self.terminal_tools.intersection(steps):
            raise ConfigError(f"`required_steps` has {min(both)!r}, which ends the run")

    def build_system_prompt(self, **kwargs: str) -> str:
        """The template, filled in with `str.format`."""
        return self.system_prompt_template.format(**kwargs)

    def get_tool_specs(self) -> list[ToolSpec]:
        """The specs of its tools, in order."""
        return [tool.spec for tool in self.tools.values()]

    def get_callable(self, tool_name: str) -> Callable[..., Any]:
        """The function that runs this tool."""
        return self.tools[tool_name].callable
