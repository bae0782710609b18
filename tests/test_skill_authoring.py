"""Writing, checking and testing skills, with no cluster."""

import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from shoal.actors.agent.skills.checkup import check_skills
from shoal.actors.agent.skills.search import by_record
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.loading import load_team
from shoal.actors.spec.skills import Found, catalog_of
from shoal.cli import shoal
from shoal.skills.bundle import Bundle
from shoal.skills.errors import SkillError
from shoal.testing import ScriptedModel

BUNDLED = [
    *("code-review", "file-summary", "release-check"),
    *("requirement-analysis", "test-design", "trend-analysis"),
]


@pytest.fixture(autouse=True)
def in_a_team_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOAL_CACHE", str(tmp_path / "cache"))
    (tmp_path / "skills").mkdir()
    write_team(tmp_path)


def write_team(folder, agent="", rest="", sources="skills"):
    (folder / "team.yaml").write_text(
        f"name: t\nplanning: {{match: words}}\nskills: [{sources}]\n{rest}\n"
        f"agents:\n  a: {{description: Works., {agent}}}\n"
    )
    return folder


def write_skill(parent, name, manifest=None, body="Steps."):
    (parent / name).mkdir(parents=True, exist_ok=True)
    (parent / name / "SKILL.md").write_text(f"---\ndescription: Handles {name}.\n---\n{body}\n")
    if manifest:
        (parent / name / "shoal.yaml").write_text(manifest)


def commit(repository):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Change")):
        subprocess.run(["git", *command], cwd=repository, check=True)


def skills(*arguments):
    # By its full path, since one process remembers the team that it found at a path.
    team = () if arguments[0] == "init" else ("--team", Path.cwd())
    line = ["skills", *map(str, (*arguments, *team))]
    return CliRunner().invoke(shoal, line, catch_exceptions=False)


def said(*arguments):
    return json.loads(skills(*arguments, "--json").stdout)


def test_the_bundled_skills_pass_their_cases():
    verdicts = said("test", *BUNDLED)
    assert [it for it in verdicts if it["fault"]] == [] and len(verdicts) == 6 * 4


def test_a_new_skill_passes_until_its_description_stops_fitting(tmp_path):
    skills("init", "tax-forms")
    assert skills("test").exit_code == 0
    (tmp_path / "skills/tax-forms/shoal.yaml").write_text("cases: [{request: Review my code}]")
    failed = skills("test")
    assert failed.exit_code == 1 and "finds shoal/code-review first" in failed.output
    for name, cause in (("tax-forms", "exists"), ("../out", "lowercase")):
        with pytest.raises(ShoalError, match=cause):
            skills("init", name)


def test_answers_are_checked_against_a_model_that_has_the_skill(tmp_path):
    write_skill(tmp_path / "skills", "tax", "cases: [{request: My tax, says: [Rate, 19]}]")
    with ScriptedModel(["The rate is 20."]) as model:
        write_team(
            tmp_path, rest=f"models: {{default: {{use: 'openai:m', base_url: '{model.url}'}}}}"
        )
        assert said("test", "--answers")[-1]["fault"].startswith("['19'] not in")
        assert model.requests[0].system == "Steps."


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("tool: [a]", "tool: Extra inputs"),
        ("scripts: {go: {run: gone.py}}", "gone.py, which is missing"),
        ("dependencies: ['--pre']", "dependencies"),
        ("dependencies: ['a @ file:///a']", "not a URL"),
        ("cases: [{}]", "either `request` or `script`"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_core_skill_with_a_broken_manifest_is_refused_at_load(tmp_path, manifest, cause):
    write_skill(tmp_path / "skills", "tax", manifest)
    with pytest.raises(ShoalError, match=cause):
        load_team(write_team(tmp_path, "skills: [tax]"))


async def test_check_verifies_what_a_skill_declares(tmp_path):
    write_skill(tmp_path / "skills", "tax", "tools: [files.read]\nskills: [code-review]")
    with pytest.raises(ShoalError, match=r"(?s)tool files.read, which a is not.*skill code-review"):
        await check_skills(load_team(write_team(tmp_path, "skills: [tax]")))
    granted = write_team(tmp_path, "skills: [tax, 'shoal/*'], tools: [files.*]")
    assert await check_skills(load_team(granted)) == "7 available"


@pytest.mark.parametrize(("grant", "is_clear"), [("files.*", False), ("files.read_file", True)])
def test_a_server_is_not_confused_with_built_in_tools(tmp_path, grant, is_clear):
    write_team(tmp_path, f"tools: [{grant}]", "mcpServers: {files: {command: python}}")
    if is_clear:
        assert load_team(tmp_path).agents["a"].tools == [grant]
    else:
        with pytest.raises(ShoalError, match="MCP server 'files' or the built-in"):
            load_team(tmp_path)


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ("delegates: [east/legal]", "unknown peer 'east'"),
        ("fallback: registry/a/b", "write it as peer/agent"),
        ("reads: [docs.file]", "unknown MCP server 'docs'"),
        ("token: x", "for an agent with a `url`"),
        ("url: 'ftp://x'", "write a URL such as"),
        ("tools: [lesson]", "an agent that has `skills`"),
        ("skills: [shoal/code-reveiw]", "did you mean shoal/code-review"),
    ],
)
def test_the_loader_names_a_wrong_reference(tmp_path, agent, cause):
    with pytest.raises(ShoalError, match=cause):
        load_team(write_team(tmp_path, agent))


def test_a_git_url_in_the_team_stays_pinned_until_an_update(tmp_path):
    repository = tmp_path / "acme/skills"
    write_skill(repository, "tax")
    write_skill(tmp_path / "private", "diary")
    (repository / "link").symlink_to(tmp_path / "private")
    commit(repository)
    write_team(tmp_path, "skills: [tax]", sources=f"'{repository.as_uri()}'")
    first = said("list", "tax")["version"]
    write_skill(repository, "tax", body="New steps.")
    commit(repository)
    assert said("list", "acme/tax")["version"] == first
    [updated] = said("update")
    assert updated["version"] != first
    assert said("rollback", "tax")["version"] == said("update")[0]["version"] == first
    assert "diary" not in skills("list").output


def test_a_repository_that_cannot_be_fetched_is_reported_without_its_password(tmp_path):
    write_team(tmp_path, sources="'http://me:hunter2@127.0.0.1:0/skills.git'")
    catalog = catalog_of(load_team(tmp_path))
    assert len(catalog.skills) == 6
    assert "git failed" in str(catalog.problems) and "hunter2" not in str(catalog.problems)


def test_the_folder_counts_whenever_it_changes_and_only_then(tmp_path):
    versions = []
    for body in ("One.", "Two.", "One.", "Two."):
        write_skill(tmp_path / "skills", "tax", body=body)
        versions.append(said("list", "tax")["version"])
    assert versions[0] == versions[2] != versions[1] == versions[3]
    said("rollback", "tax")
    assert said("list", "tax")["version"] == versions[0]
    (tmp_path / "skills/tax/SKILL.md").unlink()
    assert "tax" not in skills("list").output


def test_an_added_skill_cannot_take_the_place_of_another(tmp_path):
    for owner in ("acme", "zeta", "skills"):
        write_skill(tmp_path / owner, "tax", body=owner)
    assert said("add", "acme")[0]["name"] == "acme/tax"
    for namespace in ("acme", "t"):
        with pytest.raises(ShoalError, match="choose another --namespace"):
            skills("add", "zeta", "--namespace", namespace)
    said("remove", "acme/tax")
    assert "acme/tax" not in skills("list").output


def test_a_record_reorders_only_near_equals():
    rows = [("fails", 1, 0, 3), ("new", 0.97, 0, 0), ("good", 0.95, 3, 0), ("far", 0.5, 99, 0)]
    found = [
        Found(name=name, description="", score=score, jobs=won + lost, completed=won, failed=lost)
        for name, score, won, lost in rows
    ]
    assert [it.name for it in by_record(found)] == ["good", "new", "fails", "far"]


def test_a_lesson_reaches_the_instructions_and_never_the_frontmatter():
    bundle = Bundle({"SKILL.md": b"\xef\xbb\xbf---\r\ndescription: Go.\r\n---\r\nGo.\r\n"})
    assert bundle.edited("Go.", "Stop.").read("SKILL.md") == "---\ndescription: Go.\n---\nStop.\n"
    assert bundle.edited("", "Then stop.").body == "Go.\n\nThen stop."
    with pytest.raises(SkillError, match="occurs 0 times"):
        bundle.edited("description", "name")
