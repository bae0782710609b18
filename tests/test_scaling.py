"""Replicas that come, go and are replaced on one machine."""

import asyncio
import re
import signal
from pathlib import Path

import grpc
import psutil
import pytest
import yaml

from shoal.actors.spec.http import is_loopback
from tests.harness import Served, cli, copy_team, outcome, send, unique, until

pytestmark = pytest.mark.full
ONCE = ["before", "after"]


@pytest.fixture(scope="module")
def tide(tmp_path_factory):
    with Served(copy_team("tide", tmp_path_factory.mktemp("scaling")), "--reload") as served:
        yield served


@pytest.fixture
async def client(tide):
    async with tide.connect() as client:
        yield client


def replicas(tide, agent):
    """A replica's title grows by a method's name while Serve checks its health."""
    return tide.processes(f"ServeReplica:tide:{agent}")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


async def reload(tide, change):
    """Makes a change, and gives what the server says of it."""

    def verdicts():
        return [it for it in tide.output.read_text().splitlines() if "reloaded" in it.lower()]

    before = len(verdicts())
    change()
    return (await until(lambda: verdicts()[before:]))[0]


async def test_a_burst_scales_up_and_shrinking_hands_tasks_over(tide, client):
    tags = [unique() for _ in range(6)]
    jobs = [await client.submit(tag, to="surge") for tag in tags]
    await until(lambda: all(map(tide.lines, tags)))
    assert len(replicas(tide, "surge")) == 3
    # One task stays on each replica, so the one that Serve removes is holding a task.
    workers = [(await job.detail()).tasks[0].worker for job in jobs]
    staying = dict(zip(workers, tags, strict=True)).values()
    for tag in set(tags) - set(staying):
        tide.open_gate(tag)
    await until(lambda: len(replicas(tide, "surge")) == 2)
    for tag in staying:
        tide.open_gate(tag)
    assert await asyncio.gather(*(job.result() for job in jobs)) == ["first"] * 6
    assert [tide.lines(tag) for tag in tags] == [ONCE] * 6
    assert max([(await job.detail()).tasks[0].attempts for job in jobs]) == 2
    await until(lambda: not replicas(tide, "surge"))


async def test_a_planned_step_warms_its_agent(tide, client):
    await until(lambda: not replicas(tide, "surge"))
    job = await client.submit(tag := unique(), to="crossing", input=tag)
    await until(lambda: replicas(tide, "surge"))
    assert not tide.lines(f"{tag}-back")
    tide.open_gate(tag)
    await job.result()


async def test_an_agent_that_cannot_start_on_demand_says_so(client):
    status = await outcome(client, to="wreck")
    assert "wreck could not start" in status.error.message and "sonar" in status.error.message


async def test_a_killed_replica_is_replaced(tide, client):
    job = await client.submit(tag := unique(), to="shore")

    async def recorded():
        return any(effect.known for effect in (await job.detail()).effects)

    await until(recorded)
    send(replicas(tide, "shore")[0], signal.SIGKILL)
    tide.open_gate(tag)
    assert await job.result() == "first"
    assert tide.lines(tag) == ONCE


async def test_whatever_listens_beyond_loopback_wants_a_token(tide):
    exposed = {
        (process, it.laddr.port)
        for process in tide.processes()
        if process.is_running()
        for it in process.net_connections("tcp")
        if it.status == psutil.CONN_LISTEN and not is_loopback(it.laddr.ip.removeprefix("::ffff:"))
    }
    assert {process for process, _ in exposed} <= set(tide.processes("ServeReplica:"))
    port = next(port for process, port in exposed if process in replicas(tide, "shore"))
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=60)
        assert refusal.value.code() is grpc.StatusCode.UNAUTHENTICATED


async def test_reloading_loses_no_job_and_survives_a_mistake(tide, client):
    team_file, rays = tide.folder / "team.yaml", tide.processes("gcs_server")
    original = team_file.read_text()
    job = await client.submit(tag := unique(), to="crossing", input=tag)
    await until(lambda: tide.lines(tag))

    assert "Not reloaded" in await reload(tide, lambda: edit(team_file, "agents:", "agnets:"))
    without_surge = yaml.safe_load(original)
    del without_surge["agents"]["surge"], without_surge["workflows"]["crossing"]["steps"]["back"]
    said = await reload(tide, lambda: team_file.write_text(yaml.safe_dump(without_surge)))
    assert f"Job {job.id} still needs surge" in said

    def change():
        team_file.write_text(original.replace("-back", "-home"))
        edit(tide.folder / "waves.py", '"first"', '"second"')
        (tide.folder / ".env").write_text("SUFFIX=!")

    assert await reload(tide, change) == "Reloaded."
    tide.open_gate(tag)
    assert await job.result() == "second!"
    assert (tide.lines(tag), tide.lines(f"{tag}-back")) == (ONCE, ONCE)  # the plan it began with
    assert tide.processes("gcs_server") == rays


async def test_sigkill_leaves_no_process(tide):
    family = tide.processes()
    [ray_store] = tide.processes("gcs/gcs_server")
    scratch = Path(re.search(r"/tmp/shoal-\w+", " ".join(ray_store.cmdline()))[0])
    tide.process.kill()
    tide.process.wait()
    await until(lambda: not any(map(is_alive, family)))
    assert not scratch.exists()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_twelve_agents_start_without_a_core_each(tmp_path):
    agents = {f"a{n}": {"description": "Echoes.", "run": "echo:echo"} for n in range(12)}
    steps = {name: {"agent": name} for name in agents}
    team = {"agents": agents, "workflows": {"all": {"description": "All.", "steps": steps}}}
    (tmp_path / "team.yaml").write_text(yaml.safe_dump(team))
    (tmp_path / "echo.py").write_text("async def echo(task): return task.text")
    done = cli("run", tmp_path, "hello", "--to", "all")
    assert done.stdout.count("hello") == 12, done.stderr


def test_an_agent_that_fits_nowhere_says_so(tmp_path):
    folder = copy_team("tide", tmp_path)
    edit(folder / "team.yaml", "idle: 2s}", "idle: 2s}\n    resources: {custom: {lidar: 1}}")
    done = cli("run", folder, "--to", "surge")
    assert done.returncode == 1 and "surge needs 1 lidar" in done.stderr
