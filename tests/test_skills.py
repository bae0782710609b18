"""Skills and `execute` on a served team."""

import json
import zipfile

import httpx
import pytest

from shoal.testing import call
from tests.harness import Served, copy_team, outcome, until
from tests.test_skill_authoring import commit, write_skill

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def atelier(tmp_path_factory, model_urls):
    root = tmp_path_factory.mktemp("skills")
    folder = copy_team("atelier", root)
    for number in range(1000):
        write_skill(folder / "skills/bulk", f"topic{number}")
    (root / "wheels").mkdir()
    env = {"SHOAL_CACHE": str(root / "cache")}
    for installer in ("PIP", "UV"):
        env |= {f"{installer}_NO_INDEX": "1", f"{installer}_FIND_LINKS": str(root / "wheels")}
    with Served(folder, env=model_urls | env) as served:
        yield served


@pytest.fixture
async def team(atelier):
    async with atelier.connect() as client:
        yield client


def tool(name, /, **arguments):
    return {"tool": name, "with": arguments}


def execute(command):
    return tool("execute", command=command)


def load(name):
    return tool("load_skill", name=name)


async def results(team, *calls, files=None):
    return await (await team.submit("", to="hand", input=list(calls), files=files)).result()


def skills(atelier, *arguments):
    ran = atelier.cli("skills", *arguments, "--json")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return json.loads(ran.stdout)


def api(atelier, path, **parameters):
    url = f"{atelier.url}/api/skills{path}"
    return httpx.get(url, params=parameters, headers=atelier.headers, timeout=60).json()


async def test_a_command_works_in_the_jobs_files(team):
    ran, listed, text = await results(
        team,
        execute("mkdir out; tr a-z A-Z < in.txt > out/up.txt; rm notes.txt; echo done"),
        tool("files.list"),
        tool("files.read", path="out/up.txt"),
        files={"in.txt": b"abc", "notes.txt": b"old"},
    )
    assert ran == {
        "exit_code": 0,
        "stdout": "done\n",
        "saved": ["out/up.txt"],
        "deleted": ["notes.txt"],
    }
    assert (listed, text) == (["in.txt", "out/up.txt"], "ABC")


async def test_a_command_sees_neither_the_team_nor_its_token(team, atelier):
    [ran] = await results(team, execute(f"env; ls -a {atelier.folder} {atelier.folder}/.shoal"))
    assert ran["exit_code"] != 0
    assert atelier.token not in ran["stdout"] and "team.yaml" not in ran["stdout"]


async def test_a_change_outside_writes_saves_nothing(team):
    refusal, listed = await results(team, execute("touch notes.txt other"), tool("files.list"))
    assert "may write only under: out, notes.txt" in refusal and listed == []


async def test_of_two_commands_that_change_one_file_the_later_is_a_conflict(team):
    both = [execute(f"sleep 2; echo {word} > notes.txt") for word in ("one", "two")]
    ran, text = await results(team, both, tool("files.read", path="notes.txt"))
    assert ["Conflict" in str(it) for it in ran] == [text == "two\n", text == "one\n"]


async def test_a_crash_after_saving_applies_nothing_twice(team, atelier):
    ran, text = await results(
        team,
        execute("echo line >> notes.txt; echo then die"),
        tool("files.read", path="notes.txt"),
    )
    assert (atelier.folder / "died").exists()
    assert (ran["stdout"], text) == ("then die\n", "line\n")


async def test_without_a_sandbox_a_command_needs_approval_and_is_a_side_effect(team):
    job = await team.submit("", to="bare", input=[execute("echo hello")])
    assert [it.kind for it in (await job.wait()).questions] == ["approval"]
    await job.approve()
    assert await job.result() == [{"exit_code": 0, "stdout": "hello\n"}]
    assert [it.name for it in (await job.detail()).effects] == ["execute"]


async def test_one_plain_skill_adds_exactly_this(team, model):
    model.script = [call("load_skill", name="pricing"), "ok"]
    job = await team.submit("Quote", to="plain")
    await job.result()
    first, second = model.requests
    assert first.system == (
        "Quote prices.\n\nSkills. Before a task that one of them fits, call load_skill and"
        " follow it:\n- pricing: How to quote a price."
    )
    assert first.tools == ["load_skill"] and second.results == ["Always quote in euros."]


async def test_among_a_thousand_skills_one_is_found_and_disclosed_in_stages(team, model):
    model.script = [
        call("find_skills", task="topic737"),
        call("load_skill", name="bulk/topic737"),
        call("load_skill", name="ledger"),
        call("read_skill_file", name="ledger", path="references/format.md"),
        call("find_skills", task="bake the house bread"),
        call("load_skill", name="secret-recipe"),
        "done",
    ]
    await outcome(team, "Go", to="finder")
    assert model.requests[0].size < 4000
    found, body, ledger, file, hidden, refused = model.requests[-1].results
    assert (found, body) == ("- bulk/topic737: Handles topic737.", "Steps.")
    assert "references/format.md" in ledger and "- total: Sums a file." in ledger
    assert (file, hidden) == ("One amount a line.\n", "No skill fits.")
    assert "finder has no skill 'secret-recipe'" in refused


async def test_scripts_are_typed_and_their_arguments_stay_text(team):
    def script(script, **given):
        return tool("run_skill_script", name="ledger", script=script, **given)

    bad_input, bad_output, listed, total, count, echoed = await results(
        team,
        script("total", input={"path": 1}),
        script("total", input={"path": "empty"}),
        tool("files.list"),
        script("total", input={"path": "sums"}),
        tool("files.read", path="out/count.txt"),
        script("scripts/echo.sh", args=["a b", "$(id); x"]),
        files={"sums": b"1 2 4", "empty": b""},
    )
    assert "input does not fit" in bad_input and "does not fit its schema" in bad_output
    assert (listed, total, count) == (["empty", "sums"], {"total": 7}, "3")
    assert echoed["stdout"] == "a b|$(id); x|"


async def test_each_skill_has_its_own_dependencies(team, atelier, tmp_path):
    for version in ("1", "2"):
        file = atelier.folder.parent / f"wheels/gauge-{version}-py3-none-any.whl"
        with zipfile.ZipFile(file, "w") as wheel:
            wheel.writestr("gauge.py", f"VERSION = {version}")
            for name, text in {
                "METADATA": f"Metadata-Version: 2.1\nName: gauge\nVersion: {version}\n",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                "RECORD": "",
            }.items():
                wheel.writestr(f"gauge-{version}.dist-info/{name}", text)
        manifest = f"dependencies: [gauge=={version}]\nscripts: {{go: {{run: go.py}}}}"
        write_skill(tmp_path / "acme", f"gauge{version}", manifest)
        (tmp_path / f"acme/gauge{version}/go.py").write_text("import gauge; print(gauge.VERSION)")
    skills(atelier, "add", tmp_path / "acme")
    runs = [tool("run_skill_script", name=f"gauge{it}", script="go") for it in "12"]
    assert await results(team, *runs) == [1, 2]


async def test_a_job_keeps_its_version_through_an_update_and_a_rollback(team, atelier, tmp_path):
    repository = tmp_path / "acme/skills"
    write_skill(repository, "tax", body="Old.")
    commit(repository)
    [old] = skills(atelier, "add", repository.as_uri())
    calls = [load("tax"), "Go on?", {"delegate": [load("acme/tax")]}]
    waiting = await team.submit("", to="hand", input=calls)
    await waiting.wait()
    write_skill(repository, "tax", body="New.")
    commit(repository)
    assert await results(team, load("tax")) == ["Old."]
    skills(atelier, "update", "tax")
    assert await results(team, load("tax")) == ["New."]
    await waiting.answer("yes")
    assert await waiting.result() == ["Old.", "yes", ["Old."]]
    called = {it.call.name async for it in waiting.events() if it.kind == "began"}
    assert f"skill:acme/tax@{old['version']}" in called
    skills(atelier, "rollback", "tax")
    assert await results(team, load("tax")) == ["Old."]


async def test_an_edit_reaches_the_prompt_and_the_tools_with_no_restart(team, atelier, model):
    folder = atelier.folder / "skills/pricing"
    before = (folder / "SKILL.md").read_text()

    async def tools_with(description):
        await outcome(team, "Quote", to="plain")
        return description in model.requests[-1].system and model.requests[-1].tools

    (folder / "rates.txt").write_text("1.1")
    (folder / "SKILL.md").write_text(before.replace("a price", "in dollars"))
    assert await until(lambda: tools_with("dollars")) == ["load_skill", "read_skill_file"]
    (folder / "rates.txt").unlink()
    (folder / "SKILL.md").write_text(before)
    assert await until(lambda: tools_with("a price")) == ["load_skill"]


async def test_a_lesson_applies_only_once_a_person_accepts_it(team, atelier):
    def propose(new):
        return tool("lesson", name="topic1", old="Steps.", new=new, reason="It was vague.")

    *_, body = await results(team, propose("Good."), propose("Bad."), load("topic1"))
    assert body == "Steps."
    proposed = {it["new"]: it for it in skills(atelier, "lessons")}
    assert proposed["Good."]["diff"].endswith("-Steps.\n+Good.")
    assert await results(team, load("topic1")) == ["Steps."]
    skills(atelier, "lessons", "--accept", proposed["Good."]["id"])
    assert await results(team, load("topic1")) == ["Good."]
    stale = atelier.cli("skills", "lessons", "--accept", proposed["Bad."]["id"])
    assert "occurs 0 times" in stale.stderr
    skills(atelier, "lessons", "--reject", proposed["Bad."]["id"])
    assert api(atelier, "/lessons") == []


async def test_search_prefers_the_equal_that_has_served_well(team, atelier):
    def ranked():
        return [(it["name"], it["completed"]) for it in api(atelier, "/search", query=query)]

    query = "topic501 topic502"
    assert ranked() == [("bulk/topic501", 0), ("bulk/topic502", 0)]
    await results(team, load("topic502"))
    assert ranked() == [("bulk/topic502", 1), ("bulk/topic501", 0)]


def test_a_broken_skill_is_listed_as_a_problem(atelier):
    [problem] = api(atelier, "")["problems"]
    assert "broken/SKILL.md: no frontmatter" in problem


def test_a_skills_script_cases_run_in_the_sandbox(atelier):
    assert [it["fault"] for it in skills(atelier, "test", "ledger")] == [None] * 3
