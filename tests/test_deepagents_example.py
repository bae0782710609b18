import asyncio
import signal

import pytest

from shoal.testing import call
from tests.harness import Served, cli, send, until


@pytest.mark.full
async def test_a_deep_agent_resumes_after_a_kill_with_no_finished_call_repeated(tmp_path, model):
    assert cli("init", tmp_path, "--example", "deepagents").returncode == 0
    file = tmp_path / "team.yaml"
    scripted = f'  default: {{use: "openai:test", base_url: "{model.url}"}}'
    file.write_text(file.read_text().replace("  default: local", scripted))
    lead = [
        call("task", description="Count the lamps.", subagent_type="general-purpose"),
        [call("place_order", product="lamp", quantity=20), call("count_stock", product="sofa")],
        call("write_file", file_path="/note.txt", content="ordered"),
        "I ordered 20 lamps.",
    ]
    helper = [call("count_stock", product="lamps"), "4 lamps."]
    killed = []

    async def script(request):
        move = (helper if request.text == "Count the lamps." else lead)[request.turn]
        while move is lead[-1] and not killed:
            await asyncio.sleep(0.02)
        return move

    model.script = script
    with Served(tmp_path) as served:
        async with served.connect() as team:
            job = await team.submit("Keep lamps in stock.")

            async def is_at_the_last_turn():
                assert not (status := await job.status()).settled, status
                return len(model.requests) == 6

            await until(is_at_the_last_turn)
            for replica in served.replicas("buyer"):
                send(replica, signal.SIGKILL)
            killed.append(True)
            assert await job.result() == "I ordered 20 lamps."
    assert served.lines("orders") == ["20 lamp"]
    # Only the call that the kill cut off is made again, and word for word.
    assert [it.turn for it in model.requests] == [0, 0, 1, 1, 2, 3, 3]
    assert model.requests[-1].body == model.requests[-2].body
    assert model.requests[2].results == ["There are 4 lamps in stock."]
    assert "sells only" in model.requests[-1].results[2]
