import datetime
import enum
import functools
import pickle
from typing import Annotated, Literal

import pytest
from forgeguard import ConfigError, Tool, tool
from pydantic import BaseModel, Field


class Unit(enum.Enum):
    METRES = "m"


class Place(BaseModel):
    port: str


def test_the_schema_comes_from_the_hints_and_the_docstring():
    @tool
    def tide(port: str, days: Annotated[int, Field(ge=1)] = 1, unit: Literal["m", "ft"] = "m"):
        """Gives the next high tide.

        Args:
            port: A port in France.
        """
        return port * days

    assert (tide.name, tide.spec.description) == ("tide", "Gives the next high tide.")
    assert tide.spec.get_json_schema() == {
        "type": "object",
        "required": ["port"],
        "properties": {
            "port": {"type": "string", "description": "A port in France."},
            "days": {"type": "integer", "minimum": 1, "default": 1},
            "unit": {"type": "string", "enum": ["m", "ft"], "default": "m"},
        },
    }
    assert (tide("a", days=2), tide.__name__) == ("aa", "tide")


def test_arguments_arrive_as_their_hinted_types():
    @tool
    def plan(day: datetime.date, unit: Unit, place: Place, schema: int = Field(3, le=5), _n=0):
        return day, unit, place, schema, _n

    made = plan.callable(day="2026-03-01", unit="m", place={"port": "Brest"}, _n=4)
    assert made == (datetime.date(2026, 3, 1), Unit.METRES, Place(port="Brest"), 3, 4)
    assert plan.spec.get_json_schema()["required"] == ["day", "unit", "place"]


def test_what_a_partial_has_fixed_is_not_the_models_to_set():
    def orders(status: str, customer: str):
        return status, customer

    own = Tool(functools.partial(orders, customer="ann"))
    assert list(own.spec.get_json_schema()["properties"]) == ["status"]
    assert own.callable(status="open", customer="bob") == ("open", "ann")


class Socket:
    def method(self, text: str): ...


def spread(*words: str): ...
def opaque(socket: Socket): ...
def unknown(value: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "cause"),
    [(spread, "`words`"), (opaque, "`opaque`"), (unknown, "Missing"), (Socket.method, "a method")],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_the_cause(function, cause):
    with pytest.raises(TypeError, match=cause):
        tool(function)


def test_a_lambda_needs_a_name():
    with pytest.raises(ConfigError, match="`name`"):
        tool(lambda: 1)
    assert tool(name="one")(lambda: 1).name == "one"


@tool
@functools.lru_cache
def cached(day: datetime.date):
    return day


def test_a_wrapped_function_keeps_its_hints_and_a_tool_can_be_pickled():
    for made in (cached, tool(name="again")(cached)):
        assert made.callable(day="2026-03-01") == datetime.date(2026, 3, 1)
    assert pickle.loads(pickle.dumps(cached)) is cached
