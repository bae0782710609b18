"""What travels to a cluster, what fits on it, and how many replicas it is asked for."""

import io
import json
import os
from pathlib import Path
from zipfile import ZipFile

import jsonschema
import pytest
import yaml

from shoal import ShoalError
from shoal.actors.spec import messages as m
from shoal.actors.spec.team import LEAD, Team
from shoal.actors.spec.work import Call, Order, Request
from shoal.actors.supervisor.demand import replicas_wanted, soon_needed
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.serve.cluster import bundle
from shoal.serve.cluster.release import Release
from shoal.serve.scaling.capacity import check_fit
from tests.harness import cli, copy_team, free_port

CHECKOUT = Path(__file__).parents[1]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def names_in(packed):
    return set(ZipFile(io.BytesIO(packed)).namelist())


def deliver(source, target):
    packed = bundle.pack({"": source})
    bundle.unpack(target, bundle.fingerprint(packed), lambda: packed)


def team_of(agents, **more):
    described = {name: {"description": name, **agent} for name, agent in agents.items()}
    return Team.model_validate({"name": "test", "agents": described, **more})


@pytest.fixture
def environment(monkeypatch):
    """Loading a team puts its .env into the environment."""
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"]})
    return os.environ


def test_secrets_state_and_ignored_files_stay_home(tmp_path):
    private = [".env", ".env.local", "sub/.env", "prod.env", ".git/config", ".shoal/shoal.db"]
    private += ["state/shoal.db", "state/token", "py/pyvenv.cfg", "py/lib/x.py", "a.log"]
    private += ["data/big.csv", "sub/local.txt"]
    lists = {".gitignore": "\ufeff*.log\r\n", ".rayignore": "data/\n"}
    lists["sub/.gitignore"] = "local.txt\n!kept.log\n"
    public = ["steps.py", "local.txt", "sub/kept.log"]
    write(tmp_path, dict.fromkeys(private + public, "x") | lists)
    assert names_in(bundle.pack({"": tmp_path})) == {*public, *lists}


def test_too_many_bytes_are_refused_by_the_largest_file(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(bundle.MAX_BYTES + 1)
    with pytest.raises(ShoalError, match=r"weights\.bin"):
        bundle.pack({"": tmp_path})


def test_an_update_leaves_what_the_team_wrote(tmp_path):
    source = write(tmp_path / "source", {"run.sh": "1", "seed.json": "{}", "old.py": ""})
    (source / "run.sh").chmod(0o755)
    deliver(source, target := tmp_path / "node" / "team")
    write(target, {"seed.json": "grown", "own.db": "rows"})
    (source / "old.py").unlink()
    deliver(write(source, {"run.sh": "2"}), target)
    found = {it.name: it.read_text() for it in target.iterdir()}
    assert found == {"run.sh": "2", "seed.json": "grown", "own.db": "rows"}
    assert os.access(target / "run.sh", os.X_OK)


def test_an_update_never_replaces_or_deletes_the_teams_own_data(tmp_path):
    source = write(tmp_path / "source", {"orders.db": "seed", "dropped.db": "seed"})
    deliver(source, target := tmp_path / "node" / "team")
    theirs = dict.fromkeys(("orders.db", "dropped.db", "made.db"), "real rows")
    write(target, theirs)
    (source / "dropped.db").unlink()
    deliver(write(source, {"orders.db": "a trial at home", "made.db": "another"}), target)
    assert {it.name: it.read_text() for it in target.iterdir()} == theirs


def test_a_link_to_a_folder_above_is_refused(tmp_path):
    write(tmp_path, {"team/steps.py": "", "private.txt": ""})
    (tmp_path / "team" / "up").symlink_to("..")
    with pytest.raises(ShoalError, match="up is a link"):
        bundle.pack({"": tmp_path / "team"})


def test_a_release_takes_only_the_variables_that_the_team_needs(tmp_path, environment):
    folder = copy_team("fleet", tmp_path)
    write(folder, {".env": "FLEET_SECRET=sesame\nLEDGER=here\nOTHER=private\nASKED=yes\n"})
    environment |= {"OTEL_SERVICE_NAME": "fleet", "OPENAI_API_KEY": "of no model here"}
    release = Release.of(folder, variables=["ASKED"])
    assert release.variables.keys() == {"FLEET_SECRET", "LEDGER", "OTEL_SERVICE_NAME", "ASKED"}
    assert "sesame" not in repr(release)
    assert release.team_at(Path("/node")).servers["vault"].args == ["/node/vault_server.py"]
    with pytest.raises(ShoalError, match="MISSING is not set"):
        Release.of(folder, variables=["MISSING"])


def test_skills_from_outside_the_folder_travel_too(tmp_path, environment):
    team = "models: {default: 'openai:x'}\nskills: [../common]\nagents: {a: {description: A.}}"
    skill = "---\nname: hello\ndescription: Greets.\n---\nHello."
    write(tmp_path, {"team/team.yaml": team, "common/hello/SKILL.md": skill})
    environment["OPENAI_API_KEY"] = "key"
    release = Release.of(tmp_path / "team")
    assert f"{release.team.skills[0]}/hello/SKILL.md" in names_in(release.bundle)
    assert release.variables == {"OPENAI_API_KEY": "key"}


@pytest.mark.parametrize(
    ("agents", "said"),
    [
        ({"a": {"resources": {"gpu": 1}}}, "a needs 1 GPU, and no node has that"),
        ({"a": {"resources": {"memory": "2GiB"}}}, "2.0GiB memory"),
        ({"a": {"resources": {"cpu": 2, "custom": {"scanner": 1}}}}, "no node has that"),
        ({"a": {"resources": {"cpu": 1}, "replicas": {"min": 4}}}, "room for 3"),
        (
            {
                "a": {"resources": {"cpu": 1}, "replicas": {"min": 0}},
                "b": {"resources": {"cpu": 1}, "replicas": {"min": 3}},
            },
            "replica of a .* room for 0",
        ),
    ],
)
def test_an_agent_that_fits_nowhere_is_named(agents, said):
    nodes = [{"CPU": 2, "memory": 2**30}, {"CPU": 1, "scanner": 1}]
    with pytest.raises(ShoalError, match=said):
        check_fit(team_of(agents), nodes)
    check_fit(team_of(agents), nodes, [{"CPU": 4, "GPU": 1, "memory": 2**32, "scanner": 1}])


def test_choosy_agents_get_their_nodes_first():
    plain = {"resources": {"cpu": 1}, "replicas": {"min": 2}}
    choosy = {"resources": {"cpu": 1, "gpu": 0.5}}
    check_fit(team_of({"a": plain, "b": choosy}), [{"CPU": 1, "GPU": 1}, {"CPU": 2}])


def loaded(team, to, jobs):
    scheduler = Scheduler(team, 0)
    for n in range(jobs):
        scheduler.submit(Request(f"j{n}", Order(to, "", None), "me", f"m{n}", f"c{n}"))
    scheduler.decide()
    return scheduler


@pytest.mark.parametrize(
    ("quota", "wanted"), [({}, 10), ({"concurrent": 25}, 3), ({"tasks_per_minute": 5}, 1)]
)
def test_replicas_follow_only_the_backlog_that_a_quota_lets_run(quota, wanted):
    agent = {"run": "a:b", "replicas": {"min": 0, "slots": 10}, "quota": quota}
    found = replicas_wanted(loaded(team_of({"a": agent}), "a", 100), set())
    assert (found["a"], found[LEAD]) == (wanted, 0)


@pytest.mark.parametrize("kind", [{}, {"run": "a:b"}])
@pytest.mark.parametrize(("concurrent", "wanted"), [(4, 1), (1000, 10)])
def test_replicas_do_not_grow_behind_a_busy_model(kind, concurrent, wanted):
    models = {"default": {"use": "openai:x", "limits": {"concurrent": concurrent}}}
    scheduler = loaded(team_of({"a": {"replicas": {"slots": 10}, **kind}}, models=models), "a", 100)
    scheduler.report("replica", m.Hello("a", 10, []))
    for _, assigned in scheduler.decide().instructions:
        scheduler.report("replica", m.Begin(assigned.lease, Call("1", "model", "default")))
    scheduler.decide()
    assert replicas_wanted(scheduler, set())["a"] == wanted


def test_planned_steps_warm_their_agents():
    agents = {name: {"run": "a:b", "replicas": {"min": 0}} for name in ("now", "later", "never")}
    outer = {"one": {"agent": "now"}, "two": {"agent": "inner", "needs": ["one"]}}
    workflows = {
        "outer": {"description": "x", "steps": outer},
        "inner": {"description": "x", "steps": {"only": {"agent": "later"}}},
    }
    scheduler = loaded(team_of(agents, workflows=workflows), "outer", 1)
    wanted = replicas_wanted(scheduler, soon_needed(scheduler))
    assert [wanted[name] for name in agents] == [1, 1, 0]


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-aws.yaml"])
def test_cluster_files_fit_rays_schema_and_report_nothing(name):
    from importlib.util import find_spec

    schema = Path(find_spec("ray").origin).parent / "autoscaler" / "ray-schema.json"
    config = yaml.safe_load((CHECKOUT / name).read_text())
    jsonschema.validate(config, json.loads(schema.read_text()))
    assert "RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1" in "".join(config["setup_commands"])
    assert {".env", ".shoal"} <= set(config["rsync_exclude"])


@pytest.mark.parametrize(
    ("address", "said"),
    [("http://127.0.0.1:8265", "ray://HEAD:10001"), (f"127.0.0.1:{free_port()}", "Cannot reach")],
    ids=["dashboard", "closed"],
)
def test_a_wrong_address_is_reported_at_once(address, said):
    done = cli("status", "--address", address)
    assert done.returncode == 1 and said in done.stderr and "Traceback" not in done.stderr
