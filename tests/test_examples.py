"""The example teams on the scripted model, by the commands that their READMEs give."""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from shoal.testing import call
from tests.harness import SHOAL, cli, until

CHECKOUT = Path(__file__).parents[1]


class Example:
    def __init__(self, name, parent, model):
        self.folder = parent / name
        self.env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "test"}
        made = cli("init", name, "--example", name, "--model", "openai:test", cwd=parent)
        block = re.search(r"```sh\n(.*?)```", self.read("README.md"), re.DOTALL)[1]
        self.commands = [shlex.split(line, comments=True)[1:] for line in block.splitlines()]
        hint = shlex.split(made.stdout.splitlines()[-1])
        assert hint == ["cd", name, "&&", "shoal", *self.commands[0]]

    def run(self, command, *more, job=None):
        words = [job if word == "JOB" else word for word in command]
        return cli(*words, *more, cwd=self.folder, env=self.env)

    def read(self, path):
        return (self.folder / path).read_text()


def asked_of(model, role):
    return [request for request in model.requests if role in request.system]


REQUIREMENTS = "median(numbers) gives the middle value. For an empty list: "
RIGHT = "from statistics import median\n"
WRONG = "def median(numbers):\n    return sorted(numbers)[len(numbers) // 2]\n"
TESTS = """\
import os
import unittest
from solution import median

class Median(unittest.TestCase):
    def test_even(self):
        self.assertEqual(median([1, 2, 3, 4]), 2.5)

    def test_it_runs_in_the_sandbox(self):
        self.assertEqual(os.uname().nodename, "sandbox")
"""


def software_team(fix, tests=TESTS):
    """Its coder first misunderstands, then leaves a note that review removes, and has a bug."""
    restating = set()

    async def script(request):
        text, is_first_try = request.text, request.turn == 0
        if text.startswith("Review"):
            fault = next((it for it in ("the mean", "TODO") if it in text), None)
            return json.dumps({"approved": not fault, "feedback": f"Drop {fault}."})
        if "You write requirements" in request.system:
            return text.rpartition("Result of interview:")[2]
        if text.startswith("Request"):
            moves = [
                call("load_skill", name="requirement-analysis"),
                call("ask", question="And []?"),
            ]
            return moves[request.turn] if request.turn < 2 else REQUIREMENTS + request.results[1]
        if "Say in two sentences" in text:
            restating.add(request.system)
            await until(lambda: len(restating) == 2)  # so the two branches must overlap
            is_mistaken = is_first_try and "programmer" in request.system
            return "It gives the mean." if is_mistaken else "It gives the median."
        if "Write solution.py" in text:
            return f"Here:\n```python\n{WRONG}{'# TODO' * is_first_try}\n```"
        if "Write test_solution.py" in text:
            return f"```python\n{tests}```"
        if "Fix solution.py" in text:
            return f"```python\n{fix}```"
        return "Go" if is_first_try else "No-go"

    return script


async def build(example):
    """Answers the interviewer on a terminal, and gives the report."""
    main, terminal = os.openpty()
    os.set_blocking(main, False)
    screen = bytearray()
    with (
        os.fdopen(main, "r+b", buffering=0) as keyboard,
        os.fdopen(terminal, "r+b", buffering=0) as tty,
        subprocess.Popen(
            [*SHOAL, *example.commands[0]],
            cwd=example.folder,
            env=os.environ | example.env,
            stdin=tty,
            stderr=tty,
            stdout=subprocess.PIPE,
            text=True,
        ) as run,
    ):

        def is_over():
            while shown := keyboard.read():
                screen.extend(shown)
            return run.poll() is not None

        keyboard.write(b"raise an error\n")
        try:
            await until(is_over)
        finally:
            run.terminate()
        assert run.returncode == 0 and b"And []?" in screen, screen[-3000:].decode(errors="replace")
        return run.stdout.read().strip()


@pytest.mark.full  # bubblewrap
async def test_software_is_clarified_reviewed_tested_and_fixed(tmp_path, model):
    model.script, example = software_team(fix=RIGHT), Example("software", tmp_path, model)
    assert await build(example) == "Go"
    assert example.read("out/solution.py") == RIGHT
    assert example.read("out/test_solution.py") == TESTS

    def reviewed_by(role):
        reviews = (it.text for it in asked_of(model, role) if it.text.startswith("Review"))
        return [json.loads(re.search("Input: (.*)", it)[1])["work"] for it in reviews]

    assert "# Requirement analysis" in model.requests[1].results[0]
    assert sorted(reviewed_by("You write requirements")) == [
        "It gives the mean.",
        *["It gives the median."] * 2,
    ]
    assert ["TODO" in it for it in reviewed_by("Python tester")] == [True, False]
    assert reviewed_by("Python programmer") == [f"```python\n{TESTS}```"]
    [fix] = [it.text for it in model.requests if "Fix solution.py" in it.text]
    assert REQUIREMENTS + "raise an error" in fix and "AssertionError: 3 != 2.5" in fix
    [report] = asked_of(model, "release reports")
    assert "Ran 2 tests" in report.text


@pytest.mark.full  # bubblewrap
@pytest.mark.parametrize("tests", [TESTS, "from solution import median\n"], ids=["red", "empty"])
async def test_software_that_three_fixes_leave_unproven_is_not_released(tmp_path, model, tests):
    model.script = software_team(fix=WRONG, tests=tests)
    assert await build(Example("software", tmp_path, model)) == "No-go"
    assert sum("Fix solution.py" in it.text for it in model.requests) == 3


@pytest.mark.full  # Node
def test_research_reads_what_it_planned_and_cites_it(tmp_path, model):
    chosen = ["march-delays.md", "repair-quote.md"]
    plans = [["invented.md"], chosen * 2]
    reading = []

    async def script(request):
        if "You plan" in request.system:
            return json.dumps({"read": plans[request.turn]})
        if "numbers of the sentences" in request.system:
            reading.append(request)
            await until(lambda: len(reading) == 2)  # so the readers must overlap
            return json.dumps({"numbers": [2] if "Delays" in request.text else [3]})
        notes = re.findall(r"Notes on (.*):\n(.*)", request.text)
        cited = [("cafe-menu.md", "Nobody read this.")] if request.turn == 0 else notes
        return json.dumps({"answer": [{"source": name, "sentence": it} for name, it in cited]})

    model.script, example = script, Example("research", tmp_path, model)
    # npx takes a package from the folder's own node_modules before it asks a registry.
    (example.folder / "node_modules").symlink_to(CHECKOUT / "tests/node/node_modules")
    (example.folder / ".npmrc").write_text("offline=true\nupdate-notifier=false\n")
    done = example.run(example.commands[0], "--out", "out")
    quotes = {
        "march-delays.md": "Fog caused 9 of the delays.",
        "repair-quote.md": "This offer stands until 31 May.",
    }
    assert done.stdout.splitlines() == [f"{it} [{name}]" for name, it in quotes.items()], (
        done.stderr
    )
    assert all(it.name in model.requests[0].text for it in example.folder.glob("documents/*"))
    assert {it.name: it.read_text() for it in example.folder.glob("out/notes/*")} == quotes


def support_desks(request):
    order = (re.findall(r"A\d+", request.text) or [None])[0]
    if "Label" not in request.system:
        if not request.tools:
            return "From the help desk."
        return request.results[0] if request.results else call(request.tools[0], order=order)
    if "teapot" in request.text:  # it breaks each rule once
        desk, order = [("refunds", "A999"), ("refunds", None), ("help", None)][request.turn]
    elif "Where" in request.text:
        desk = ["post", "help", "tracking"][request.turn]
    else:
        desk = "refunds" if order else "help"
    return json.dumps({"desk": desk, "order": order})


@pytest.mark.full
def test_triage_answers_each_ticket_at_its_desk_and_pays_only_what_is_approved(tmp_path, model):
    model.script, example = support_desks, Example("triage", tmp_path, model)
    submit, waiting, approve, reject, collect = example.commands

    first = example.run(submit)
    assert first.returncode == 1 and "2 input-required" in first.stdout, first.stderr
    assert not (example.folder / "refunds.log").exists()
    kettle, grinder = sorted(
        example.run(waiting).stdout.splitlines(), key=lambda it: "grinder" in it
    )
    assert example.run(approve, job=kettle.split()[0]).returncode == 0
    assert example.run(reject, job=grinder.split()[0]).returncode == 0
    asked = len(model.requests)
    assert example.run(collect).returncode == 0 and len(model.requests) == asked

    assert example.read("refunds.log") == "A101 40\n"
    rows = [json.loads(it)["output"] for it in example.read("tickets.results.jsonl").splitlines()]
    assert [(it["ticket"], it["desk"], it["order"]) for it in rows] == [
        ("1", "refunds", "A101"),
        ("2", "tracking", "A102"),
        ("3", "help", None),
        ("4", "refunds", "A103"),
        ("5", "help", None),
    ]
    replies = ["40 euros", "Friday", "help desk", "past 30 days", "help desk"]
    assert all(words in row["reply"] for words, row in zip(replies, rows, strict=True))


@pytest.mark.full  # the build fetches setuptools
def test_the_wheel_carries_every_file_of_the_examples(tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run("git", "clone", "-q", CHECKOUT, "clone")  # so that nothing is built in the checkout
    run(sys.executable, "-m", "uv", "build", "-q", "--wheel", "-o", "dist", "clone")
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        carried = {it.removeprefix("shoal/") for it in wheel.namelist() if "/examples/" in it}
    assert carried == set(run("git", "-C", "clone", "ls-files", "examples").splitlines())
