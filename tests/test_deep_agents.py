import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal.actors.agent.context import cut_point
from shoal.actors.spec.chat import Reply, ToolCall, ToolResult, UserMessage
from shoal.testing import Fault, call
from tests.harness import outcome, unique
from tests.studio import is_summary


async def tools(studio, *calls, **request):
    return await outcome(studio, "tools", to="clerk", input=list(calls), **request)


async def test_files_go_in_are_shared_and_come_out(studio, small):
    write = ["files.write", {"path": "reports/sum.txt", "text": "total 3"}]
    small.script = [
        [call("files_list", glob="**/*.csv"), call("files_read", path="/in/a.csv")],
        call("delegate", to="clerk", task="tools", input=[write]),
        call("files_read", path="reports/sum.txt"),
        call("files_edit", path="reports/sum.txt", old="3", new="three"),
        call("files_grep", text="THREE"),
        "done",
    ]
    job = await studio.submit("Sum", to="deep", files={"in/a.csv": b"1,2", "b.bin": b"\xff\x00"})
    await job.result()
    results = small.requests[-1].results
    assert results[:2] == ['["in/a.csv"]', "1,2"]
    assert results[-1] == "reports/sum.txt@0: total three"
    assert await job.files() == {"reports/sum.txt": b"total three"}
    assert (await tools(studio, ["files.list", {}])).output == [[]]


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("reports/given.txt", "Conflict"),
        ("elsewhere.txt", "may write only under: reports"),
        ("reports-2/a.txt", "may write only under: reports"),
        ("reports/../../etc/passwd", "not a path inside the job"),
    ],
)
async def test_a_write_is_confined_and_never_blind(studio, path, said):
    write = ["files.write", {"path": path, "text": "new"}]
    assert said in (await tools(studio, write, files={"reports/given.txt": b"old"})).error.message


async def test_the_command_line_takes_files_and_gives_them_back(studio_server, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.txt").write_text("a")
    (tmp_path / "in" / ".env").write_text("KEY=secret")
    calls = json.dumps([["files.list", {}], ["files.write", {"path": "reports/r", "text": "r"}]])
    options = (
        "--to",
        "clerk",
        "--input",
        calls,
        "--file",
        tmp_path / "in",
        "--out",
        tmp_path / "out",
    )
    done = studio_server.cli("run", ".", "tools", *options)
    assert json.loads(done.stdout)[0] == ["in/a.txt"]
    assert (tmp_path / "out" / "reports" / "r").read_text() == "r"


async def test_notes_last_across_jobs(studio):
    await tools(studio, ["notes.write", {"name": (name := unique()), "text": "tea"}])
    assert (await tools(studio, ["notes.read", {"name": name}])).output == [{name: "tea"}]


async def test_hooks_observe_change_and_refuse(studio, small):
    small.script = [[call("page", number=n, size=0) for n in (666, -1, 999)], "darn it"]
    job = await studio.submit("Read", to="deep")
    assert await job.result() == "**** it"
    refused, changed, hidden = small.requests[1].results
    assert "not that page" in refused and changed.startswith("page 1 ") and hidden == "[private]"
    assert small.requests[0].system.endswith("[hooked]")
    assert "page 999" not in str([event async for event in job.events()])
    assert "not that topic" in (await outcome(studio, "forbidden", to="deep")).error.message


async def test_a_big_result_is_parked_and_can_be_read_in_parts(studio, small):
    small.script = [
        call("page", number=7, size=1_000_000),
        call("files_read", path="parked/t0.0.txt", offset=500_000, length=12),
        "done",
    ]
    await outcome(studio, "Read", to="deep")
    ends, part = small.requests[-1].results
    assert ends.startswith("page 7") and "end of 7" in ends and "parked/t0.0.txt" in ends
    assert len(ends) < 4000 and len(part) == 12


async def test_400_turns_stay_within_8000_tokens(studio, small):
    turns = iter(range(400))

    def script(request):
        if is_summary(request):
            return "I have read some pages."
        match next(turns):
            case 0:
                return [
                    call("load_skill", name="file-summary"),
                    call("todo", open=["find the key"]),
                ]
            case 200:
                return call("ask", question="Go on?")
            case 399:
                return "finished"
            case turn:
                return call("page", number=turn)

    small.script = script
    job = await studio.submit("Read it all", to="deep", tokens=1_000_000)
    while (status := await job.wait()).questions:
        await (job.approve() if status.questions[0].kind == "budget" else job.answer("yes"))
    assert status.output == "finished"
    assert small.rejected == []  # no overflow, and no result without its call
    assert max(request.size for request in small.requests) / 4 + 300 <= 8000
    skill = small.requests[1].results[0]
    assert skill in small.requests[-1].text and "[ ] find the key" in small.requests[-1].text
    assert small.requests[-1].system == small.requests[0].system


async def test_an_overflow_that_was_not_foreseen_is_survived(studio, small):
    overflow = Fault(400, message="maximum context length", code="context_length_exceeded")
    small.script = [call("page", number=1), overflow, "Read page 1.", "done"]
    assert (await outcome(studio, "Read", to="deep")).output == "done"
    assert "Read page 1." in small.requests[-1].text


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 400), max_size=3), max_size=8), st.integers(0, 3000))
def test_a_summary_never_splits_a_call_from_its_result(turns, room):
    messages = [UserMessage("task")]
    for turn, sizes in enumerate(turns):
        calls = [ToolCall(f"{turn}.{n}", "tool", "{}") for n in range(len(sizes))]
        results = [ToolResult(it.id, "x" * size) for it, size in zip(calls, sizes, strict=True)]
        messages += [Reply(calls=calls), *(results or [UserMessage("again")])]
    kept = messages[cut_point(messages, room) :]
    calls = [it.id for message in kept if isinstance(message, Reply) for it in message.calls]
    assert calls == [message.call_id for message in kept if isinstance(message, ToolResult)]


async def test_built_in_tools_are_small_and_cost_nothing_unless_granted(studio, model, small):
    await outcome(studio, "Hi", to="deep")
    await outcome(studio, "Hi", to="writer")
    offered = small.requests[0].body["tools"]
    ours = [it for it in offered if it["function"]["name"].startswith(("files_", "delegate"))]
    assert len(ours) == 6 and len(json.dumps(ours)) <= 4096
    assert "tools" not in model.requests[0].body
    assert model.requests[0].system == "You are the writer."
