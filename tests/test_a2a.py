"""The A2A server of the shared team, called by the official client and by hand."""

import asyncio
import base64
import json
import subprocess
from contextlib import aclosing

import pytest
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from a2a.utils.errors import TaskNotCancelableError
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal.serve.a2a.parts import part_of, value_of, with_integers
from tests.doors import Visitor, envelope, message, output_of, said_in, state_of
from tests.harness import reaches, task_states, unique, until


@pytest.fixture
async def visitor(shop):
    async with Visitor(shop.url) as operator:
        yield operator


@pytest.fixture
async def guest(shop, visitor):
    async with Visitor(shop.url, await visitor.new_token()) as caller:
        yield caller


def request_for(text):
    return ParseDict({"message": message(text)}, a2a.SendMessageRequest())


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_the_official_client_sends_streams_gets_lists_and_cancels(shop, guest, binding):
    async def client_for(streaming):
        config = ClientConfig(
            streaming=streaming, httpx_client=guest, supported_protocol_bindings=[binding]
        )
        return await create_client(f"{shop.url}/agents/script", config)

    client = await client_for(streaming=False)
    [reply] = [it async for it in client.send_message(request_for("say hello"))]
    assert reply.task.artifacts[0].parts[0].text == "hello"
    assert await client.get_task(a2a.GetTaskRequest(id=reply.task.id)) == reply.task
    with pytest.raises(TaskNotCancelableError):
        await client.cancel_task(a2a.CancelTaskRequest(id=reply.task.id))

    client, kinds = await client_for(streaming=True), []
    async for event in client.send_message(request_for("hang")):
        kinds.append(event.WhichOneof("payload"))
        if event.HasField("task"):
            await client.cancel_task(a2a.CancelTaskRequest(id=event.task.id))
    assert kinds == ["task", "status_update"]
    assert event.status_update.status.state == a2a.TaskState.TASK_STATE_CANCELED
    assert (await client.list_tasks(a2a.ListTasksRequest())).total_size == 2


def test_curl_runs_a_job(shop):
    headers = (*map(": ".join, shop.headers.items()), "A2A-Version: 1.0")
    command = ["curl", "-sS", "--noproxy", "*", *(f"-H{it}" for it in headers)]
    command += ["--json", json.dumps({"message": message("say hello")})]
    reply = subprocess.check_output([*command, f"{shop.url}/agents/script/message:send"])
    assert output_of(json.loads(reply)["task"]) == "hello"


async def test_a_client_of_version_0_3_is_served(visitor):
    del visitor.headers["A2A-Version"]
    card = (await visitor.get("/agents/script/.well-known/agent.json")).json()
    sent = {"messageId": unique(), "role": "user", "parts": [{"kind": "text", "text": "say old"}]}
    reply = await visitor.post(card["url"], json=envelope("message/send", {"message": sent}))
    task = reply.json()["result"]
    assert (task["kind"], task["status"]["state"]) == ("task", "completed")
    assert task["artifacts"][0]["parts"] == [{"kind": "text", "text": "old"}]


async def test_the_version_can_be_a_query_parameter(visitor):
    del visitor.headers["A2A-Version"]
    assert (await visitor.get("/tasks")).status_code == 400
    assert (await visitor.get("/tasks?A2A-Version=1.0")).status_code == 200


async def test_cards_are_public_and_cached(shop):
    async with Visitor(shop.url, token=None) as anyone:
        response = await anyone.get("/.well-known/agent-card.json")
        card = response.json()
        assert {"script", "diamond"} <= {skill["id"] for skill in card["skills"]}
        assert card["supportedInterfaces"][0]["url"] == shop.url
        schemas = card["capabilities"]["extensions"][0]["params"]
        assert schemas["blocking"] == {"input": {"type": "object", "required": ["gate"]}}
        again = await anyone.get(response.url, headers={"If-None-Match": response.headers["ETag"]})
        assert again.status_code == 304
        assert (await anyone.get("/agents/nobody/.well-known/agent-card.json")).status_code == 404


async def test_the_extended_card_lists_what_the_caller_may_use(shop, visitor):
    async with Visitor(shop.url, await visitor.new_token(agents=["diamond"]), None) as caller:
        [skill] = (await caller.call("GetExtendedAgentCard"))["skills"]
    assert skill["tags"] == ["workflow", "top", "left", "right", "bottom"]


async def test_a_workflow_is_an_agent(shop):
    async with Visitor(shop.url, agent="diamond") as visitor:
        task = await visitor.say({"data": {"word": "here"}})
    assert output_of(task)["needs"] == {"left": "left of here", "right": "right"}


async def test_integers_stay_integers(visitor, team):
    sent = {"n": 42, "half": 0.5, "huge": 6.02e23, "text": "1.0,", "none": None, "empty": [{}]}
    response = await visitor.rpc("SendMessage", message=message("echo", {"data": sent}))
    task = response.json()["result"]["task"]
    for value in (output_of(task), (await team.job(task["id"]).detail()).input):
        assert json.dumps(value, sort_keys=True) == json.dumps(sent, sort_keys=True)


async def test_an_integer_that_a_double_would_round_is_refused_or_goes_as_text(visitor):
    big = {"id": 2**53 + 1}
    error = await visitor.error("SendMessage", message=message("echo", {"data": big}))
    assert error["code"] == -32602
    assert "9007199254740993 is too large" in error["message"]
    task = await visitor.say("echo", {"text": json.dumps(big), "mediaType": "application/json"})
    [part] = task["artifacts"][0]["parts"]
    assert (part["mediaType"], json.loads(part["text"])) == ("application/json", big)


@pytest.mark.parametrize("depth", [23, 24, 25, 60])
async def test_deep_outputs_arrive(visitor, team, depth):
    value = 1
    for _ in range(depth):
        value = {"in": value}
    job = await team.submit("echo", to="script", input=value)
    await job.wait()
    listed = await visitor.call("ListTasks", contextId=job.id, includeArtifacts=True)
    output = output_of(listed["tasks"][0])
    assert (json.loads(output) if isinstance(output, str) else output) == value


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | st.text(r'a.0,]}"\\'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('k.0}"'), inner),
    max_leaves=10,
)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(VALUES)
def test_a_value_survives_a_data_part(value):
    part, exact = part_of([value]), json.dumps([value], sort_keys=True)
    assert json.dumps(value_of(part.data, b""), sort_keys=True) == exact
    wire = with_integers(json.dumps(MessageToDict(part)).encode())
    assert json.dumps(json.loads(wire)["data"], sort_keys=True) == exact


async def test_file_parts_become_job_files(visitor, team):
    raw = {"raw": base64.b64encode(b"\xff\x00").decode(), "filename": "in/a.bin"}
    task = await visitor.say("say ok", raw, {"text": "notes", "filename": "b.txt"})
    assert len(task["artifacts"]) == 1
    files = (await visitor.get(f"/api/jobs/{task['id']}/files")).json()
    assert files["b.txt"]["text"] == "notes"
    download = await visitor.get(f"/api/jobs/{task['id']}/files/in/a.bin")
    assert (download.content, download.headers["content-disposition"]) == (b"\xff\0", "attachment")


@pytest.mark.parametrize(
    ("sent", "problem"),
    [
        (message(), "needs a messageId, a role and parts"),
        (message("x", messageId=""), "needs a messageId"),
        (message({}), "needs one of"),
        (message({"data": 1}, {"data": 2}), "at most one data part"),
        (message({"raw": "", "filename": "../up"}), "not a path inside the job"),
        (message(*[{"raw": "", "filename": "a"}] * 2), "Two parts"),
        (message({"url": "file:///tmp/x"}), "must start with http"),
        (message({"text": "{", "mediaType": "application/json"}), "not JSON"),
        (message("x", metadata={"shoal/hops": "many"}), "hops"),
    ],
)
async def test_a_bad_message_is_refused_with_its_cause(visitor, sent, problem):
    error = await visitor.error("SendMessage", message=sent)
    assert error["code"] == -32602
    assert problem in error["message"]


async def test_an_output_can_spell_out_its_parts_or_be_a_message(visitor):
    parts = [{"url": "http://127.0.0.1/a.pdf", "filename": "a.pdf"}, {"data": {"pages": 3}}]
    task = await visitor.say("echo", {"data": {"shoal/parts": parts}})
    assert task["artifacts"][0]["parts"] == parts
    sent = message("echo", {"data": {"shoal/message": [{"text": "hi"}]}})
    assert (await visitor.call("SendMessage", message=sent))["message"]["parts"] == [{"text": "hi"}]
    not_parts = {"shoal/parts": [{"colour": "red"}]}
    assert output_of(await visitor.say("echo", {"data": not_parts})) == not_parts


async def test_failures_and_rejections_give_their_reasons(shop, visitor, guest):
    failed = await visitor.say("fail on purpose")
    assert (state_of(failed), said_in(failed)) == ("FAILED", "ValueError: on purpose")
    refused = await visitor.say("tool files.list", {"data": {}})
    assert state_of(refused) == "REJECTED"
    far = await visitor.say("say hi", metadata={"shoal/hops": 3})
    assert (state_of(far), "limits.hops is 2" in said_in(far)) == ("REJECTED", True)
    async with Visitor(shop.url, agent="blocking") as caller:
        unfit = await caller.say("no input")
    assert (state_of(unfit), "does not fit" in said_in(unfit)) == ("REJECTED", True)
    assert await visitor.call("GetTask", id=unfit["id"]) == unfit
    assert (await guest.error("GetTask", id=unfit["id"]))["code"] == -32001


async def test_timeout_hops_and_trace_reach_the_job(visitor, team):
    trace = visitor.headers["traceparent"] = f"00-{unique()}-{unique()[:16]}-01"
    task = await visitor.say("hang", metadata={"shoal/timeout": 0.1, "shoal/hops": 2})
    assert task["status"]["message"]["metadata"] == {"shoal/cause": "timeout"}
    by_rest = (await visitor.post("/api/jobs", json={"to": "script", "text": "say a"})).json()
    for id, hops in ((task["id"], 2), (by_rest["id"], 0)):
        [submitted, *_] = [event async for event in team.job(id).events()]
        assert (submitted.request.hops, submitted.request.traceparent) == (hops, trace)


async def test_questions_are_answered_by_messages_and_a_repeat_counts_once(guest):
    task = await guest.say("interview")
    assert (state_of(task), said_in(task)) == ("INPUT_REQUIRED", "Which week?")
    [question] = task["status"]["message"]["parts"][1]["data"]["questions"]
    assert (question["id"], question["kind"]) == ("q1", "question")
    first = {"taskId": task["id"], "messageId": unique()}
    copies = await asyncio.gather(*(guest.say("W1", **first) for _ in range(5)))
    assert {said_in(it) for it in [*copies, await guest.say("W1", **first)]} == {"Which shop?"}
    last = {"taskId": task["id"], "messageId": unique()}
    for _ in range(2):
        assert output_of(await guest.say({"data": {"shop": 7}}, **last)) == ["W1", {"shop": 7}]
    late = await guest.error("SendMessage", message=message("more", taskId=task["id"]))
    assert late["code"] == -32004
    history = (await guest.call("GetTask", id=task["id"], historyLength=4))["history"]
    texts = [it["parts"][0].get("text") for it in history]
    assert texts == ["Which week?", "W1", "Which shop?", None]


async def test_only_an_operator_approves_and_each_answer_lands_on_its_call(shop, visitor, guest):
    id = (await guest.say("refunds", {"data": [1, 2, 3]}))["id"]

    async def all_three():
        task = await guest.call("GetTask", id=id)
        questions = task["status"]["message"]["parts"][1]["data"]["questions"]
        return len(questions) == 3 and {it["detail"]["arguments"]["amount"]: it for it in questions}

    asked = await until(all_three)

    def answer(amount, **reply):
        return message({"data": reply}, taskId=id, metadata={"question": asked[amount]["id"]})

    assert (await guest.rpc("SendMessage", message=answer(1, action="approve"))).status_code == 403
    unaddressed = message({"data": {"action": "approve"}}, taskId=id)
    assert "Say in" in (await visitor.error("SendMessage", message=unaddressed))["message"]
    await visitor.call("SendMessage", message=answer(3, action="reject", value="no"))
    edited = answer(2, action="approve", value={"tag": id, "amount": 20})
    await visitor.call("SendMessage", message=edited)
    done = await visitor.call("SendMessage", message=answer(1, action="approve"))
    assert output_of(done["task"]) == ["refunded 1", "refunded 20", "A person rejected this: no"]
    assert sorted(shop.lines(id)) == ["1", "20"]


async def test_a_message_to_a_working_task_amends_it(visitor):
    id = (await visitor.say("hang", waits=False))["id"]
    await visitor.say("in euros", taskId=id, waits=False)
    history = (await visitor.call("GetTask", id=id, historyLength=9))["history"]
    assert [it["parts"] for it in history] == [[{"text": "hang"}], [{"text": "in euros"}]]
    elsewhere = message("x", taskId=id, contextId="another")
    assert "another context" in (await visitor.error("SendMessage", message=elsewhere))["message"]
    for _ in range(2):
        assert state_of(await visitor.call("CancelTask", id=id)) == "CANCELED"


async def test_twenty_sends_of_one_message_make_one_task_for_each_caller(shop, visitor, guest):
    id = unique()
    sends = [it.say("charge once", messageId=id) for it in (visitor, guest) for _ in range(20)]
    tasks = {task["id"] for task in await asyncio.gather(*sends)}
    assert [shop.lines(task) for task in tasks] == [["once"], ["once"]]


async def test_a_send_stream_ends_at_a_question_and_a_subscription_goes_on(visitor):
    sent = [it async for it in visitor.events("SendStreamingMessage", message=message("interview"))]
    assert said_in(sent[-1].get("statusUpdate") or sent[-1]["task"]) == "Which week?"
    id, artifacts = sent[0]["task"]["id"], []
    async for event in visitor.events("SubscribeToTask", id=id):
        [change] = event.values()
        if "artifact" in change:
            artifacts.append(change["artifact"])
        elif state_of(change) == "INPUT_REQUIRED":
            await visitor.say(said_in(change), taskId=id, waits=False)
    assert state_of(change) == "COMPLETED"
    assert [it["parts"] for it in artifacts] == [[{"data": ["Which week?", "Which shop?"]}]]


async def test_a_live_stream_carries_the_models_words(shop, model):
    model.script = ["The week went well."]
    async with Visitor(shop.url, agent="script") as visitor:
        sent = message("think about it", metadata={"shoal/live": True})
        events = [it async for it in visitor.events("SendStreamingMessage", message=sent)]
    updates = [it["statusUpdate"] for it in events if "statusUpdate" in it]
    assert "".join(map(said_in, updates[:-1])) == "The week went well."


async def test_a_reader_that_never_reads_holds_up_nobody(shop, visitor):
    gate = unique()
    id = (await visitor.say(f"linger {gate}", waits=False))["id"]
    async with aclosing(visitor.events("SubscribeToTask", id=id)) as stalled:
        await anext(stalled)
        shop.open_gate(gate)
        assert output_of(await visitor.say("say next")) == "next"
        assert [next(iter(it)) async for it in stalled] == ["artifactUpdate", "statusUpdate"]


async def test_cancelling_a_task_stops_its_descendants(shop, visitor, team):
    task = await visitor.say("fan script", {"data": ["hang", "hang"]}, waits=False)
    job = team.job(task["id"])

    async def children_run():
        return [it.state for it in (await job.detail()).tasks[1:]] == ["running"] * 2

    await until(children_run)
    await job.cancel(task=1)
    await visitor.call("CancelTask", id=job.id)
    await reaches(job, state="canceled")
    assert set((await task_states(job)).values()) == {"canceled"}
    await until(lambda: shop.lines(job.id) == ["stopped"] * 2)


async def test_tasks_are_listed_by_their_last_change_in_pages(shop, guest):
    waiting = await guest.say("interview")
    done = [await guest.say("say hi", contextId="talk") for _ in range(2)]
    failed, refused = await guest.say("fail"), await guest.say("tool files.list", {"data": {}})
    await guest.call("CancelTask", id=waiting["id"])

    async def ids(**filters):
        page = await guest.call("ListTasks", **filters)
        assert page["totalSize"] == len(page["tasks"])
        return [task["id"] for task in page["tasks"]]

    found, token = [], ""
    for _ in range(3):
        page = await guest.call("ListTasks", pageSize=2, pageToken=token)
        found, token = found + page["tasks"], page["nextPageToken"]
        assert page["totalSize"] == 5
    assert token == ""
    newest_first = [it["id"] for it in (waiting, refused, failed, *reversed(done))]
    assert [task["id"] for task in found] == newest_first
    assert await ids(contextId="talk") == newest_first[3:]
    assert await ids(status="TASK_STATE_FAILED") == [failed["id"]]
    assert await ids(status="TASK_STATE_REJECTED") == [refused["id"]]
    assert await ids(status="TASK_STATE_AUTH_REQUIRED") == []
    assert await ids(statusTimestampAfter=failed["status"]["timestamp"]) == newest_first[:3]
    assert (await guest.error("ListTasks", pageToken="next"))["code"] == -32602
    guest.path = "/agents/deputy"
    assert await ids() == []
