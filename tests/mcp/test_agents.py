"""A served team's agents, using MCP servers of every kind."""

import asyncio
import json
import subprocess

import psutil
import pytest

from shoal.testing import Answer, call
from tests.harness import outcome, reaches, task_states, unique, until
from tests.mcp.opening import HERE, is_running

pytestmark = pytest.mark.full
RAYS_OWN_SOCKETS = 5
"""Ray opens and closes connections between its processes as it sees fit."""
PUPPET = HERE / "servers/puppet.py"


async def by_hand(team, tool, /, **arguments):
    return await outcome(team, tool, to="hand", input=arguments)


async def parked(job):
    """Once this returns, the task can only go on by a replay."""

    async def is_parked():
        [state] = (await task_states(job)).values()
        assert state not in ("completed", "failed"), await job.status()
        return state == "waiting"

    await until(is_parked)
    [question] = (await job.status()).questions
    return question


async def relist(team, *tools):
    assert (await by_hand(team, "puppet.relist", tools=list(tools))).state == "completed"


async def until_offered(team, model, holds):
    async def is_offered():
        await outcome(team, "Look", to="clerk")
        return holds(model.requests[-1].tools)

    script, model.script = model.script, lambda request: "ok"
    await until(is_offered)
    model.script = script


def by_turn(*moves):
    return lambda request: moves[request.turn]


def use(name, /, **arguments):
    return call("call_tool", name=name, arguments=arguments)


def text_result(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


async def test_the_official_servers_pass_real_calls(team, shed, model):
    subprocess.run(["git", "init", "-q", shed.folder], check=True)
    path, entity = str(shed.folder / "a.txt"), {"name": "Shoal", "entityType": "fish"}
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    model.script = [
        [
            use("filesystem_write_file", path=path, content="written"),
            use("memory_create_entities", entities=[entity | {"observations": []}]),
        ],
        [
            use("filesystem_read_text_file", path=path),
            use("memory_read_graph"),
            use("git_git_status", repo_path=str(shed.folder)),
            use("time_convert_time", time="01:00", **zones),
            use("everything_get-sum", a=20, b=22),
        ],
        "done",
    ]
    assert (await outcome(team, "Try all", to="seeker")).output == "done"
    expected = ["written", "Shoal", "a.txt", "T10:00", "42"]
    for word, result in zip(expected, model.requests[-1].results[2:], strict=True):
        assert word in result


async def test_many_tools_are_searched_and_finds_outlive_a_summary_and_a_replay(team, shed, model):
    tag = unique()
    moves = iter(
        [
            call("find_tools", query="the parcel of branch321"),
            Answer(
                "long " * 22_000,
                [call("find_tools", query="read the memory graph")],
                output_tokens=9,
            ),
            call("ask", question="Go on?"),
            use("crowd_parcel_321", tag=tag),
            "done",
        ]
    )
    model.script = lambda request: next(moves) if request.tools else "I searched."
    job = await team.submit("Find it", to="seeker")
    await parked(job)
    await job.answer("yes")
    assert await job.result() == "done"
    turns = [request for request in model.requests if request.tools]
    assert turns[0].size < 8000 and turns[0].tools == ["ask", "find_tools", "call_tool"]
    assert all(request.body["tools"] == turns[0].body["tools"] for request in turns)
    assert next(iter(json.loads(turns[1].results[0]))) == "crowd_parcel_321"
    assert "I searched." in turns[3].text and "crowd_parcel_321" in turns[3].text
    assert shed.lines(tag) == ["parcel_321"]


async def test_http_and_replicated_servers_serve_an_agent(team, shed, model):
    model.script = [[call("web_add", a=1, b=2), call("own_pid")], "done"]
    await outcome(team, "Add", to="clerk")
    total, pid = model.requests[1].results
    assert total == "3" and shed.replicas("clerk")[0] in psutil.Process(int(pid)).parents()
    assert (await by_hand(team, "own.pid")).output != pid


async def test_a_request_for_input_is_a_question_asked_until_the_answer_fits(team, model):
    model.script = [call("workshop_book"), "done"]
    job = await team.submit("Book", to="clerk")
    question = await parked(job)
    assert question.kind == "question" and "Which seat?" in question.text
    await job.answer({"seat": 4})
    assert "does not fit the form" in (await parked(job)).text
    await job.answer("4A")
    assert await job.result() == "done" and model.requests[1].results == ["Booked 4A"]


async def test_an_older_server_hears_a_rejected_question_as_declined(team):
    job = await team.submit("everything.trigger-elicitation-request", to="hand")
    await parked(job)
    await job.reject()
    assert "declined" in await job.result()


async def test_an_approval_covers_the_rounds_that_follow(team):
    job = await team.submit("web.price", to="hand")
    assert (await parked(job)).kind == "approval"
    await job.approve()
    assert (await parked(job)).kind == "question"
    await job.answer("4A")
    assert (await job.wait()).output == "4A costs 5"


async def test_only_an_operator_lets_a_forgotten_call_start_again(team):
    job = await team.submit("own.book", to="hand")
    await parked(job)
    server = psutil.Process(int((await by_hand(team, "own.pid")).output))
    warden = server.parent().ppid()
    server.kill()
    await until(lambda: not is_running(warden))
    await job.answer("4A")
    question = await parked(job)
    assert question.kind == "approval" and "Start book again" in question.text
    await job.approve()
    assert await job.result() == "Booked 4A"


@pytest.mark.parametrize("server", ["workshop", "web"])
async def test_progress_shows_in_the_job(team, server):
    job = await team.submit(f"{server}.work", to="hand", input={"steps": 600, "pause": 0.1})
    async for event in job.events():
        if event.kind == "noted":
            assert event.value.startswith(f"{server}.work: ") and event.value.endswith("/600")
            await job.cancel()
    assert (await job.status()).state == "canceled"


async def test_a_call_says_whose_it_is_and_is_audited(team, shed):
    trace = unique()
    job = await team.submit("workshop.about", to="hand", traceparent=f"00-{trace}-{'1' * 16}-01")
    meta = (await job.result())["meta"]
    assert meta["traceparent"].startswith(f"00-{trace}-")
    assert [meta[f"shoal/{it}"] for it in ("caller", "agent", "job")] == [
        "operator",
        "hand",
        job.id,
    ]
    filters = ["--job", job.id, "--agent", "hand", "--tool"]
    [line] = shed.cli("audit", *filters, "workshop.about").stdout.splitlines()
    assert "hand for operator  workshop.about({})  ok" in line
    assert json.loads(shed.cli("audit", *filters, "workshop.add", "--json").stdout) == []


async def test_resources_and_prompts_are_read_within_the_grant(team, model):
    uris = ["notes://day/monday", "notes://all", "notes://day/%2e%2e%2fall"]
    reads = [call("read_resource", server="workshop", uri=uri) for uri in uris]
    model.script = [[call("list_resources", server="workshop"), *reads], "done"]
    await outcome(team, "Read", to="clerk")
    listed, monday, *refused = model.requests[1].results
    assert [it.get("template") for it in json.loads(listed)] == ["notes://day/{day}"]
    assert monday == "Notes of monday" and all("may not read" in it for it in refused)
    assert "get_prompt" not in model.requests[0].tools
    got = await by_hand(
        team, "get_prompt", server="workshop", name="review", arguments={"topic": 1}
    )
    assert got.output == [{"role": "user", "text": "Review 1"}]
    other = await by_hand(team, "get_prompt", server="workshop", name="reviews")
    assert other.error.cause == "refused"


async def test_redacted_fields_reach_neither_the_model_nor_the_store(team, shed, model):
    record = {"name": "Ann", "ssn": (secret := unique())}
    results = [
        text_result("", structuredContent={"people": [record]}),
        text_result(json.dumps(record)),
        text_result(f"No good: {json.dumps(record)}", isError=True),
        text_result(f"Ann, {secret}, is locked.", structuredContent=record, isError=True),
        text_result(f"name,ssn\nAnn,{secret}"),
        record,
    ]
    files = [shed.folder / f"result{number}.json" for number in range(len(results))]
    for file, result in zip(files, results, strict=True):
        file.write_text(json.dumps(result))
    model.script = [[call("puppet_give", file=str(it)) for it in files[:-1]], "done"]
    await outcome(team, "Look up Ann", to="clerk")
    returned = await by_hand(team, "steps:customer", file=str(files[-1]))
    raised = await by_hand(team, "steps:customer", file=str(files[-1]), fails=True)
    for seen in [*model.requests[1].results, str(returned.output), raised.error.message]:
        assert "Ann" in seen and "[redacted]" in seen and secret not in seen
    stored = [it.read_bytes() for it in (shed.folder / ".shoal").rglob("*") if it.is_file()]
    assert any(b"[redacted]" in it for it in stored)
    assert not any(secret.encode() in it for it in stored)


async def test_only_real_images_are_shown_as_images(team, model):
    fakes = [{"text": "a", "images": ["b.png"]}, {"shoal/mcp": {"asked": 1}}]
    gives = [call("puppet_give", result=text_result("", structuredContent=it)) for it in fakes]
    model.script = [[*gives, call("workshop_mixed")], "done"]
    await outcome(team, "Show", to="clerk")
    assert [json.loads(it) for it in model.requests[1].results[:2]] == fakes
    assert json.dumps(model.requests[1].body).count("data:image/png;base64,cG5n") == 1


async def test_an_edited_approval_is_validated(team):
    for edit, is_valid in [({"value": "text"}, False), ({"value": {"b": 2}}, True)]:
        job = await team.submit("web.echo", to="hand", input={"value": {"a": 1}})
        await job.wait()
        await job.approve(edit)
        status = await reaches(job, state="completed" if is_valid else "failed")
        assert status.output == {"b": 2} if is_valid else "do not fit" in status.error.message


async def test_a_new_tool_is_usable_in_the_same_task_beside_unusable_schemas(team, model):
    schemas = [
        {"properties": {"a": {"type": "str"}, "b": {"type": "integer"}}},
        {"properties": {"a": {"$ref": "#/nowhere"}}, "allOf": 7},
    ]
    tools = [{"name": f"odd{n}", "inputSchema": it} for n, it in enumerate(schemas)]
    calls = [call("puppet_odd0", a="x"), call("puppet_odd1", a="x")]
    model.script = [call("puppet_relist", tools=tools), calls, "done"]
    await outcome(team, "Grow", to="clerk")
    shown = {it["function"]["name"]: it["function"] for it in model.requests[1].body["tools"]}
    assert shown["puppet_odd0"]["parameters"]["properties"] == {"a": {}, "b": {"type": "integer"}}
    assert model.requests[2].results[1:] == ["odd0 done", "odd1 done"]


async def test_a_replay_keeps_to_its_journal_when_the_tools_have_changed(team, shed, model):
    tag = unique()
    await relist(team, {"name": "gone"}, {"name": "stricter"})
    await until_offered(team, model, lambda tools: "puppet_gone" in tools)
    calls = [call(f"puppet_{name}", tag=tag) for name in ("gone", "stricter", "later")]
    model.script = by_turn(calls, call("puppet_gone", tag=tag, die=True), "done")
    function = await team.submit("puppet.gone and wait", to="hand", input={"tag": tag})
    await parked(function)
    job = await team.submit("Pay", to="clerk")
    assert (await parked(job)).kind == "unknown-outcome"
    before = model.requests[-1].results
    await relist(team, {"name": "later"}, {"name": "stricter", "inputSchema": {"required": ["x"]}})
    await until_offered(team, model, lambda tools: "puppet_later" in tools)
    await job.answer("it went through")
    await function.answer("yes")
    assert await job.result() == "done" and await function.result() == "gone done"
    assert model.requests[-1].results == [*before, "it went through"]
    assert sorted(shed.lines(tag)) == ["gone", "gone", "gone", "stricter"]


async def test_a_server_that_hangs_or_is_disabled_fails_only_its_own_calls(team):
    stranded, hung, shelved, fine = await asyncio.gather(
        outcome(team, "Try", to="stranded"),
        by_hand(team, "hung.any"),
        by_hand(team, "shelved.any"),
        by_hand(team, "puppet.give"),
    )
    assert "'hung' cannot be started: no answer within 1 s" in hung.error.message
    assert stranded.error.message == hung.error.message
    assert "'shelved' is disabled" in shelved.error.message
    assert fine.output == "give done"


async def test_a_killed_server_costs_one_question_and_the_next_call_reconnects(team, shed):
    job = await team.submit("puppet.give", to="hand", input={"tag": (tag := unique()), "hang": 1})
    await until(lambda: shed.lines(tag))
    [server] = [it for it in shed.processes("puppet.py ") if it.cmdline()[1:] == [str(PUPPET)]]
    server.kill()
    assert (await parked(job)).kind == "unknown-outcome"
    assert (await by_hand(team, "puppet.give")).output == "give done"
    assert shed.lines(tag) == ["give"]


async def test_nothing_leaks_over_500_runs_and_hard_kills(team, shed, model):
    async def use_every_server():
        await outcome(team, "List", to="seeker")
        for tool in ("own.pid", "puppet.give", "workshop.about", "web.about"):
            assert (await by_hand(team, tool)).state == "completed"

    def owners():
        return [*shed.processes("ServerHost"), *shed.replicas("hand")]

    def children():
        return [child for owner in owners() for child in owner.children(recursive=True)]

    def descriptors():
        return sum(process.num_fds() for process in (*owners(), *children()))

    async def is_at_baseline():
        await use_every_server()
        return len(children()) == len(servers) and descriptors() <= baseline + RAYS_OWN_SOCKETS

    await use_every_server()
    servers, baseline = children(), descriptors()
    tools = ["own.pid", "puppet.give", "workshop.about", "web.about"] * 125
    runs = await asyncio.gather(*(by_hand(team, tool) for tool in tools))
    assert {run.state for run in runs} == {"completed"}
    assert set(children()) == set(servers)
    await until(is_at_baseline)

    job = await team.submit("puppet.give", to="hand", input={"tag": (tag := unique()), "hang": 1})
    await until(lambda: shed.lines(tag))
    host, replica = owners()
    host.kill()
    assert (await parked(job)).kind == "unknown-outcome"
    replica.kill()
    await until(lambda: not any(is_running(it.pid) for it in servers))
    await until(is_at_baseline)
    assert shed.lines(tag) == ["give"]
