"""The manual's examples work, its commands exist, and its links lead somewhere."""

import ast
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import click
import pytest
import yaml

from shoal.actors.spec.loading import load_team
from shoal.cli import shoal as root_command
from shoal.evals.cases import read_cases
from shoal.skills.manifest import Manifest
from shoal.testing import call
from tests import manual
from tests.harness import PATIENCE_S, Served, cli, copy_team, outcome
from tests.manual import PAGES, ROOT, block, blocks, command_lines

DEFAULT_URL = "http://127.0.0.1:8000"
CLIENT = "shoal.connect("
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_links_and_anchors_resolve(page):
    for link in map(urlsplit, manual.links(page)):
        if not link.scheme:
            target = page.parent / unquote(link.path) if link.path else page
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in manual.anchors(target), link.geturl()


def test_the_readme_lists_every_page_and_example():
    linked = {ROOT / urlsplit(link).path for link in manual.links(ROOT / "README.md")}
    examples = {file.parent for file in ROOT.glob("examples/*/team.yaml")}
    assert {*ROOT.glob("docs/*.md"), *examples} - linked == set()


def command_named_by(words):
    command, words = root_command, list(words)
    while isinstance(command, click.Group) and words and words[0].isalpha() and words[0].islower():
        command = command.commands[words.pop(0)]
    return command, words


@pytest.mark.parametrize("example", blocks("sh"), ids=str)
def test_shell_examples_parse(example):
    subprocess.run(["bash", "-n"], input=example.text, text=True, check=True)
    for words in command_lines(example.text):
        command, arguments = command_named_by(words)
        with mock.patch.object(click.Path, "convert", return_value=Path(__file__)):
            command.make_context("shoal", arguments)


@each_page
def test_commands_in_prose_have_the_options_that_it_gives_them(page):
    for span in manual.code_spans(page):
        if span.startswith("shoal "):
            command, words = command_named_by(span.split()[1:])
            known = {"--help", *(name for it in command.params for name in it.opts)}
            assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= known, span


def test_the_manual_names_every_command():
    spans = [span for page in PAGES for span in manual.code_spans(page)]
    named = {span.split()[1] for span in spans if span.startswith("shoal ")}
    named |= {words[0] for example in blocks("sh") for words in command_lines(example.text)}
    assert set(root_command.commands) - named == set()


@pytest.mark.parametrize("example", blocks("json"), ids=str)
def test_json_examples_parse(example):
    assert json.loads(example.text)


@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")
@pytest.mark.parametrize("example", blocks("yaml"), ids=str)
def test_yaml_examples_load(example, tmp_path):
    data = yaml.safe_load(example.text)
    if isinstance(data, list):
        (tmp_path / "cases.yaml").write_text(example.text)
        assert len(read_cases(tmp_path / "cases.yaml")) == len(data)
    elif data.keys() & {"scripts", "cases", "dependencies"}:
        Manifest.model_validate(data)
    elif "applications" in data:
        from ray.serve.schema import ServeDeploySchema

        ServeDeploySchema.model_validate(data)
    elif "scrape_configs" not in data:
        variables = re.findall(r"\$\{(\w+)}", example.text)
        with mock.patch.dict(os.environ, dict.fromkeys(variables, "http://127.0.0.1:9/")):
            load_team(team_around(example.text, tmp_path))


@pytest.mark.full
def test_prometheus_takes_its_example(tmp_path):
    (tmp_path / "config").write_text(block("docs/telemetry.md", "scrape_configs"))
    check = ["promtool", "check", "config", "--syntax-only", tmp_path / "config"]
    subprocess.run(check, check=True)


def team_around(fragment, folder):
    """Adds what a fragment takes for granted: an agent, servers, functions and files."""
    team = yaml.safe_load(fragment)
    for agent in team.setdefault("agents", {"analyst": {}}).values():
        if "url" not in agent:
            agent.setdefault("description", "Answers.")
    team.setdefault("mcpServers", {name: {"command": "python"} for name in ("orders", "docs")})
    for module, function in re.findall(r"(?<![\w.\"/:-])(\w+):(\w+)(?=[\],}\s])", fragment):
        with (folder / f"{module}.py").open("a") as code:
            code.write(f"def {function}(task: str): ...\n")
    for name in re.findall(r"\w+\.(?:pem|key)\b", fragment):
        (folder / name).touch()
    (folder / "skills").mkdir()
    team["skills"] = [it for it in team.get("skills", []) if "://" not in it]  # nothing is fetched
    (folder / "team.yaml").write_text(yaml.safe_dump(team))
    return folder


def steps():
    parts, _ = block("docs/http.md", "shoal/parts").split("\n", 1)
    return "\n".join(
        [
            "from typing import Literal",
            "def archive(orders): return len(orders)",
            block("docs/agents.md", "async def clean"),
            block("docs/mcp.md", "def convert"),
            f"def publish(task):\n    {parts}",
        ]
    )


@pytest.fixture(scope="module")
def served(tmp_path_factory, model_urls):
    folder = copy_team("manual", tmp_path_factory.mktemp("docs"))
    (folder / "steps.py").write_text(steps())
    (folder / "tickets.csv").write_text("id,text\n1,Lost\n2,Late\n")
    with Served(folder, env=model_urls) as served:
        yield served


@pytest.fixture
def analyst(model):
    def script(request):
        if request.results:
            return request.results[-1]
        return call("orders_refund", order=7) if "Refund" in request.text else "There were 42."

    model.script = script


def run(served, *command):
    """In the team's folder, as someone who has activated the virtual environment."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [part.replace(DEFAULT_URL, served.url) for part in command],
        cwd=served.folder,
        env=os.environ | served.env | {"PATH": path, "no_proxy": "127.0.0.1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_S,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("example", blocks("python"), ids=str)
def test_python_examples_run(example, served, analyst):
    if example.text.startswith("return "):
        ast.parse(example.text)  # a function's last line, which `publisher` runs
        return
    body = textwrap.indent(example.text, "    ")
    prelude = "import asyncio, shoal\nfrom typing import Literal"
    printed = run(served, "python", "-c", f"{prelude}\nasync def f():\n{body}\nasyncio.run(f())")
    assert CLIENT not in example.text or "There were 42." in printed


async def test_the_python_agent_and_tool_work_in_a_team(served, model):
    model.script = ["Two orders."]
    async with served.connect() as team:
        asking = await outcome(team, to="cleaner", input={})
        await team.job(asking.id).answer("2027-W01")
        assert await team.job(asking.id).result() == "Two orders."
        assert "shoal/parts" in (await outcome(team, to="publisher")).output
    tools = {it["function"]["name"]: it["function"] for it in model.requests[0].body["tools"]}
    assert set(tools["convert"]["parameters"]["properties"]) == {"amount", "currency"}


@pytest.mark.full
def test_the_example_of_a_test_passes(served):
    (served.folder / "test_team.py").write_text(block("docs/testing.md", "def test_"))
    assert "1 passed" in run(served, "pytest", "-q", "-p", "no:schemathesis", "test_team.py")


@pytest.mark.parametrize(
    ("page", "holding", "printed"),
    [
        ("docs/jobs.md", "shoal answer", "Refunded 7."),
        ("docs/jobs.md", "--batch", "2 completed"),
        ("docs/security.md", "shoal tokens", "operator"),
    ],
)
def test_shell_sessions_run(page, holding, printed, served, analyst):
    assert printed in run(served, "bash", "-ec", block(page, holding))


def test_the_example_cases_pass(served, analyst):
    cases = yaml.safe_load(block("docs/eval.md", "# cases.yaml"))
    routed = [{"to": "analyst"} | case for case in cases]  # the script is no planner
    (served.folder / "cases.yaml").write_text(yaml.safe_dump(routed))
    assert "(100%)" in run(served, "shoal", "eval", served.url, "cases.yaml")


@pytest.mark.full
@pytest.mark.parametrize("holding", ["a2a()", "api()"])
async def test_curl_sessions_run(holding, served, analyst):
    async with served.connect() as team:
        request = "Refund order 7." if holding == "a2a()" else "How many?"
        job = await outcome(team, request, to="analyst")
        session = re.sub(r"\bID\b", job.id, block("docs/http.md", holding))
        printed = run(served, "bash", "-ec", session.replace("curl ", "curl --fail-with-body "))
        assert "There were 42." in printed and (await team.job(job.id).wait()).state == "completed"


@pytest.mark.full
def test_the_readmes_first_team_runs(model, tmp_path):
    init, first_job, *_ = command_lines(block("README.md", "shoal init"))
    env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "test"}
    cli(*init, "--model", "openai:test", cwd=tmp_path).check_returncode()
    assert cli(*first_job, cwd=tmp_path, env=env).stdout == "ok\n"
