import inspect
import socket
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from shoal.actors.agent.function_tools import FunctionTool
from shoal.actors.spec.failure import Cause, ShoalError


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclass
class Line:
    title: str
    count: int


def ship(day: date, lines: list[Line], idempotency_key: str, speed: Speed = Speed.SLOW):
    """Ships an order.

    It cannot be undone.

    Args:
        day: When it leaves.
        idempotency_key: Tells a repeat from a new order.
    """
    return day, lines, speed, idempotency_key


def test_the_signature_and_docstring_describe_the_tool():
    tool = FunctionTool(ship)
    assert (tool.name, tool.description) == ("ship", "Ships an order.\n\nIt cannot be undone.")
    assert tool.parameters["required"] == ["day", "lines"]
    assert list(tool.parameters["properties"]) == ["day", "lines", "speed"]
    day = {"type": "string", "format": "date", "description": "When it leaves."}
    assert tool.parameters["properties"]["day"] == day
    assert tool.parameters["$defs"]["Line"]["properties"]["title"] == {"type": "string"}
    assert "'title': '" not in repr(tool.parameters)


def test_arguments_are_converted_and_the_key_is_filled_in():
    arguments = {"day": "2027-01-04", "lines": [{"title": "Net", "count": "2"}]}
    call = FunctionTool(ship).bind(arguments, "key-1")
    assert call() == (date(2027, 1, 4), [Line("Net", 2)], Speed.SLOW, "key-1")


def test_every_mistake_is_named():
    with pytest.raises(ShoalError) as raised:
        FunctionTool(ship).bind({"lines": [{"title": "Net", "count": "two"}], "when": 1}, "key")
    assert raised.value.cause is Cause.INVALID
    for words in ("ship(day, lines, speed)", "day: required", "lines.0.count", "when: no such"):
        assert words in str(raised.value)


def test_a_model_cannot_choose_the_key():
    def charge(idempotency_key, **more):
        return idempotency_key, more

    call = FunctionTool(charge).bind({"idempotency_key": "mine", "sum": 3}, "key")
    assert call() == ("key", {"sum": 3})


async def test_an_async_function_stays_recognisable():
    async def double(number: "int") -> int:
        return 2 * number

    call = FunctionTool(double).bind({"number": 4}, "key")
    assert inspect.iscoroutinefunction(call)
    assert await call() == 8


def test_any_kind_and_name_of_parameter():
    def odd(json, /, model_config: int = 1, *rest, _size: Annotated[int, Field(gt=0)] = 2):
        return json, model_config, _size

    tool = FunctionTool(odd)
    assert tool.bind({"json": [1], "_size": 5}, "key")() == ([1], 1, 5)
    with pytest.raises(ShoalError, match="_size: Input should be greater than 0"):
        tool.bind({"json": 1, "_size": 0}, "key")


def test_a_parameter_that_json_cannot_hold_is_refused():
    def talk(peer: socket.socket): ...

    with pytest.raises(ShoalError, match=r"talk cannot be a tool.*socket"):
        FunctionTool(talk)


json_values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["title", "count"]), inner),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.fixed_dictionaries({"day": st.dates().map(str) | json_values, "lines": json_values}))
def test_any_arguments_are_converted_or_refused(arguments):
    try:
        day, lines, _, _ = FunctionTool(ship).bind(arguments, "key")()
    except ShoalError as error:
        assert error.cause is Cause.INVALID
    else:
        assert isinstance(day, date) and all(isinstance(line, Line) for line in lines)
