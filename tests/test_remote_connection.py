"""Our A2A client against the official SDK's server, with no cluster."""

import pytest
from a2a import types as a2a
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal import Cause, ShoalError
from shoal.actors.agent.remote import parts
from shoal.actors.agent.remote.checkup import remote_trials
from shoal.actors.agent.remote.connection import MAX_CARD_BYTES, Connection, open_http
from shoal.actors.spec.team import Team
from tests.harness import free_port, unique, until
from tests.outsider import Outsider

TOKEN = "outsider-secret"


@pytest.fixture
async def connect():
    async with open_http() as http:
        yield lambda url: Connection(http, "legal", url, TOKEN)


async def send(connection, *content):
    message = a2a.Message(message_id=unique(), role=a2a.Role.ROLE_USER, parts=content)
    return await connection.send(message, {}, "", 60)


async def ended(connection, *content):
    task = (await send(connection, *content)).remote_task

    async def over():
        seen = await connection.look(task)
        return seen if seen.state != "open" else None

    return await until(over)


@pytest.mark.parametrize(
    ("binding", "version"), [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")]
)
async def test_each_binding_carries_data_and_cancels(connect, binding, version):
    with Outsider(binding=binding, version=version) as outsider:
        connection = connect(outsider.url)
        seen = await ended(connection, parts.data_part({"count": 42, "share": 0.5}))
        assert repr(seen.output) == "{'count': 42, 'share': 0.5}"
        waiting = await send(connection, a2a.Part(text="wait forever"))
        await connection.cancel(waiting.remote_task)
        assert (await connection.look(waiting.remote_task)).state == "canceled"
        assert set(outsider.authorizations) == {f"Bearer {TOKEN}".encode()}


async def test_an_answer_that_is_only_in_the_history_is_found(connect):
    with Outsider() as outsider:
        seen = await ended(connect(outsider.url), a2a.Part(text="remark It is void."))
    assert seen.output == "It is void."


async def test_the_token_goes_in_the_header_that_the_card_names(connect):
    with Outsider() as outsider:
        scheme = outsider.card.security_schemes["key"].api_key_security_scheme
        scheme.location, scheme.name = "header", "X-API-Key"
        await send(connect(outsider.url), a2a.Part(text="hello"))
        assert outsider.headers[b"x-api-key"] == TOKEN.encode()


async def test_an_integer_that_a_double_would_round_is_refused_both_ways(connect):
    with pytest.raises(ShoalError, match="9007199254740993 is too large"):
        parts.data_part({"ids": [2**53 + 1]})
    with Outsider() as outsider:
        seen = await ended(connect(outsider.url), a2a.Part(text="huge"))
    assert seen.state == "failed" and "too large" in seen.reason


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(1 - 2**53, 2**53 - 1) | st.text("ab é"),
        lambda inner: st.lists(inner) | st.dictionaries(st.just("key"), inner),
        max_leaves=8,
    )
)
def test_a_value_comes_out_of_a_part_as_it_went_in(value):
    for part in (parts.data_part(value), parts.json_part(value)):
        assert repr(parts.completed("", "", [[part]]).output) == repr(value)


@pytest.mark.parametrize("how", ["card", "redirect"])
async def test_nothing_follows_a_card_or_a_redirect_to_another_origin(connect, how):
    with Outsider() as outsider, Outsider() as elsewhere:
        if how == "card":
            outsider.card.supported_interfaces[0].url = elsewhere.url
        else:
            outsider.redirect = elsewhere.url
        with pytest.raises(ShoalError, match="another origin"):
            await send(connect(outsider.url), a2a.Part(text="hello"))
        assert elsewhere.authorizations == []


async def test_a_failure_says_whether_the_message_may_have_landed(connect):
    causes = [(401, {}, "refused"), (429, {}, "rate-limited"), (500, {}, "interrupted")]
    causes += [(503, {"Retry-After": "1"}, "unavailable"), (503, {}, "interrupted")]
    with Outsider() as outsider:
        connection = connect(outsider.url)
        for status, headers, cause in causes:
            outsider.statuses.append((status, headers))
            with pytest.raises(ShoalError, match=f"legal: HTTP {status}") as caught:
                await send(connection, a2a.Part(text="hello"))
            assert caught.value.cause == cause and TOKEN not in str(caught.value)
    with pytest.raises(ShoalError, match="cannot be reached") as caught:
        await send(connect(f"http://127.0.0.1:{free_port()}"), a2a.Part(text="hello"))
    assert caught.value.cause is Cause.UNAVAILABLE and "127.0.0.1" not in str(caught.value)


async def test_an_oversized_card_is_refused(connect):
    with Outsider("x" * MAX_CARD_BYTES) as outsider, pytest.raises(ShoalError, match="4 MB"):
        await connect(outsider.url).card()


async def test_a_checkup_tries_the_card_the_token_and_a_peers_agents():
    with Outsider() as outsider:
        agents = {"legal": {"url": outsider.url, "delegates": ["north/write"]}}
        team = Team(name="t", agents=agents, peers={"north": {"url": outsider.url}})
        trials = remote_trials(team)
        assert await trials["remote agent legal"] == "outsider 1 answers, with 1 skill(s)"
        with pytest.raises(ShoalError, match="no agent write; it has read"):
            await trials["peer north"]
        outsider.statuses.append(401)
        [trial] = remote_trials(Team(name="t", agents=agents)).values()
        with pytest.raises(ShoalError, match="401"):
            await trial
