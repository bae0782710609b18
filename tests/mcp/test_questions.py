import asyncio

import pytest

from shoal.actors.agent.mcp.forms import response_to, wording
from shoal.actors.spec.failure import Cause, ShoalError
from tests.mcp.opening import (
    BEARER,
    VETERAN,
    WORKSHOP,
    accepting,
    calls,
    failure,
    opened,
    question,
    until,
    value,
)


async def test_held_calls_get_their_own_answers(tmp_path):
    async with opened(tmp_path, **VETERAN) as servers:
        asked = {seat: await servers.call_tool("s", "book", {}) for seat in ("1A", "2B")}
        for seat in ("2B", "1A"):
            answers = accepting(asked[seat], seat=seat)
            assert (await servers.call_tool("s", "book", {}, None, answers)).value.endswith(seat)
    assert calls(tmp_path) == ["book", "book"]


async def test_a_question_that_could_belong_to_another_call_is_not_guessed(tmp_path):
    async with opened(tmp_path, **VETERAN) as servers:
        other = asyncio.create_task(value(servers, "wait"))
        await until(lambda: calls(tmp_path))
        assert "cannot tell" in await failure(value(servers, "book"), Cause.FAILED)
    await failure(other, Cause.INTERRUPTED)


@pytest.mark.parametrize("entry", [WORKSHOP, VETERAN], ids=["current", "older"])
async def test_an_answer_outlives_a_restart_but_nothing_is_repeated_unasked(tmp_path, entry):
    async with opened(tmp_path, **entry) as servers:
        asked = await servers.call_tool("s", "book", {})
    before = calls(tmp_path)
    async with opened(tmp_path, **entry) as servers:
        again = await servers.call_tool("s", "book", {}, answers=accepting(asked, seat="4A"))
        assert "Start book again" in question(again)["message"]
        refusal = accepting(again) | {"responses": {"again": {"action": "decline"}}}
        await failure(servers.call_tool("s", "book", {}, answers=refusal), Cause.REFUSED)
        assert calls(tmp_path) == before
        booked = await servers.call_tool("s", "book", {}, answers=accepting(again))
    assert booked.value == "Booked 4A"
    assert calls(tmp_path) == [*before, "book"]


async def test_a_read_only_tool_starts_again_by_itself(tmp_path, web):
    async with opened(tmp_path, url=f"{web[1]}/mcp", headers=BEARER) as servers:
        asked = await servers.call_tool("s", "price", {})
    async with opened(tmp_path, **WORKSHOP) as servers:
        priced = await servers.call_tool("s", "price", {}, answers=accepting(asked, seat="4A"))
    assert priced.value == "4A costs 5"


async def test_a_question_that_could_belong_to_a_canceled_call_is_not_guessed(tmp_path):
    async with opened(tmp_path, **VETERAN) as servers:
        other = asyncio.create_task(value(servers, "wait"))
        await until(lambda: calls(tmp_path))
        other.cancel()
        await asyncio.wait([other])
        await value(servers, "pid")
        assert "cannot tell" in await failure(value(servers, "book"), Cause.FAILED)


def form(**fields):
    properties = {name: {"type": kind} for name, kind in fields.items()}
    return {"message": "?", "schema": {"properties": properties, "required": list(fields)}}


@pytest.mark.parametrize(
    ("request_", "answer", "content"),
    [
        (form(seat="string"), "12", {"seat": "12"}),
        (form(seats="integer"), "12", {"seats": 12}),
        (form(sure="boolean"), "No", {"sure": False}),
        (form(a="string", b="number"), '{"a": "x", "b": 1}', {"a": "x", "b": 1}),
        (form(), "yes", {}),
    ],
)
def test_answers_fill_a_form_as_people_type_them(request_, answer, content):
    assert response_to(request_, answer) == {"action": "accept", "content": content}


@pytest.mark.parametrize(
    ("request_", "answer"),
    [(form(n="integer"), "many"), (form(a="string"), {"a": "x", "b": 1}), (form(), "never")],
)
def test_an_answer_that_does_not_fit_is_refused(request_, answer):
    with pytest.raises(ShoalError):
        response_to(request_, answer)


def test_no_declines_a_confirmation():
    assert response_to(form(), "no") == {"action": "decline"}


def test_a_choice_of_several_lists_its_options():
    field = {"type": "array", "items": {"anyOf": [{"const": "red"}, {"const": "blue"}]}}
    request = {"message": "?", "schema": {"properties": {"colours": field}}}
    assert "a JSON list of red | blue" in wording(request)
