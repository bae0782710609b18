import json

import pytest

from shoal.actors.spec.chat import Usage
from shoal.actors.spec.failure import ShoalError
from shoal.evals.cases import Case, read_cases
from shoal.evals.checks import Result, misses_of
from shoal.evals.evaluation import Evaluation
from shoal.evals.hosting import Target
from tests.harness import cli, copy_team

YAML = """\
- name: 1
  text: Is ${HOME} set?
  contains: no

- {name: b, input: {week: 7, zip: 007}, equals: 42, excludes: [1.10]}
"""
LINES = """\
{"name": 1, "text": "Is ${HOME} set?", "contains": "no", "matches": null}

{"name": "b", "input": {"week": 7, "zip": "007"}, "equals": 42, "excludes": ["1.10"]}
"""


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", YAML),
        ("a.yml", f"cases:\n{YAML}"),
        ("a.jsonl", LINES),
        ("a.JSONL", LINES.strip()),
    ],
)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_cases_read_the_same_however_saved(tmp_path, name, text, start, newline):
    assert read_cases(saved(tmp_path, name, start + text.replace("\n", newline))) == [
        Case(name="1", text="Is ${HOME} set?", contains=["no"]),
        Case(name="b", input={"week": 7, "zip": "007"}, equals=42, excludes=["1.10"]),
    ]


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("a.yaml", "- text: a\n- text: b\n  contain: c", "2: unknown key 'contain'; did you mean"),
        ("a.yaml", "- text: a\n  contains:", "2: contains: the value is missing"),
        ("a.yaml", "- text: a\n  contains: ''", "at least 1 character"),
        ("a.yaml", "- contains: a", "1: a case needs `text`"),
        ("a.yaml", "- just words", "1: a case is a mapping"),
        ("a.yaml", "text: a", "1: expected a list"),
        ("a.yaml", "- {text: a, matches: '('}", "no regular expression"),
        ("a.yaml", "- {text: a, check: outptu > 1}", "did you mean 'output'"),
        ("a.yaml", "- {text: a, check: 'gone:f'}", "there is no gone.py"),
        ("a.yaml", "- {text: a, output: {type: strin}}", "output: "),
        ("a.yaml", "", "a.yaml"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": ', "3: the line is not one JSON value"),
        ("a.jsonl", "\n", "has no cases"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, name, text, complaint):
    with pytest.raises(ShoalError) as caught:
        read_cases(saved(tmp_path, name, text))
    assert complaint in str(caught.value)


@pytest.mark.parametrize(
    ("checks", "good", "bad"),
    [
        ({"equals": 42}, " 42\n", "421"),
        ({"equals": {"a": [1]}}, {"a": [1.0]}, {"a": [True]}),
        ({"equals": None}, None, ""),
        ({"contains": ['"Straße"']}, {"a": 'The "STRASSE"'}, "Straße"),
        ({"excludes": "sorry"}, "Done", "Sorry!"),
        ({"matches": r"^\d+$"}, "12", "12a"),
        ({"output": {"type": "array"}}, [], "[]"),
        ({"check": "output.total > 3"}, {"total": 4}, "four"),
        ({"check": "own_rules:is_short"}, "ab", "abc"),
    ],
)
async def test_each_check_tells_good_from_bad(tmp_path, checks, good, bad):
    saved(tmp_path, "own_rules.py", "def is_short(output):\n    return len(output) < 3")
    case = Case(text="a", **checks)
    assert await misses_of(case, Result("completed", good), tmp_path) == []
    assert len(await misses_of(case, Result("completed", bad), tmp_path)) == 1


async def test_a_limit_is_missed_if_passed_or_unknown(tmp_path):
    case = Case(text="a", max_tokens=10, max_cost=0.1, max_time="1s")
    for usage, seconds, misses in [
        (Usage(5, 5, 0.1), 1, 0),
        (Usage(5, 6, 0.2), 2, 3),
        (None, 0, 1),
    ]:
        result = Result("completed", usage=usage, seconds=seconds)
        assert len(await misses_of(case, result, tmp_path)) == misses


async def evaluated(shop, cases, timeout=180, **trial):
    targets = {"team": Target(shop.url, shop.folder, token=shop.token)}
    if trial:
        targets["trial"] = Target(**{"state": shop.folder, "token": shop.token} | trial)
    cases = [Case(to="script", **case) for case in cases]
    return await Evaluation(cases, shop.folder, 4, timeout, print).run(targets)


async def test_the_command_reports_passes_cost_and_latency(shop, team, model, tmp_path):
    cases = """
    - {name: asks the model, to: assistant, text: Hello, equals: ok}
    - {name: wrong, to: script, text: say left, contains: right}
    - {name: asks a person, to: script, text: interview, state: input-required, contains: week}
    - {name: nobody, to: nobody}
    """
    done = shop.cli("eval", shop.url, saved(tmp_path, "cases.yaml", cases))
    assert done.returncode == 1
    assert (
        "pass  asks the model\nFAIL  wrong\n      lacks 'right'\n      output: left" in done.stdout
    )
    jobs = (await team.jobs(limit=3)).jobs
    tokens = sum(job.usage.tokens for job in jobs)
    assert f"team: 2 of 4 passed (50%), {tokens:,} tokens, $0.0000, p50 " in done.stdout
    assert all(job.state.finished for job in jobs)


async def test_a_case_that_overruns_is_canceled(shop, team):
    [row] = (await evaluated(shop, [{"text": "hang"}], timeout=0.2)).cases
    result = row.results["team"]
    assert (result.state, result.passed) == ("timeout", False)
    assert (await team.job(result.job).status()).state == "canceled"


async def test_a_served_trial_side_has_no_side_effects(shop):
    cases = [{"text": "say same"}, {"text": "call deputy charge card"}]
    same, charge = (await evaluated(shop, cases, where=shop.url, read_only=True)).cases
    assert (same.differs, charge.differs) == (False, True)
    assert [shop.lines(it.job) for it in charge.results.values()] == [["card"], []]
    assert charge.results["trial"].refused == ["charge"]


async def test_an_a2a_agent_can_be_the_trial_side(shop, team):
    cases = [{"text": "echo", "input": {"n": 1}}, {"text": "fail now"}, {"text": "interview"}]
    report = await evaluated(shop, cases, where=f"{shop.url}/agents/script/")
    assert [row.differs for row in report.cases] == [False] * 3
    assert (report.sides["trial"].passed, report.sides["trial"].usage) == (1, None)
    assert (await team.job(report.cases[2].results["trial"].job).status()).state == "canceled"


async def test_a_trial_side_may_call_what_only_reads_and_not_what_is_only_repeatable(shop):
    texts = "unsteady", "tool cases:convert", "tool cases:glance"
    cases = [{"text": text, "input": {"amount": 1}} for text in texts]
    report = await evaluated(shop, cases, where=shop.url, read_only=True)
    assert all(row.results["team"].passed for row in report.cases)
    step, function, reader = (row.results["trial"] for row in report.cases)
    assert (step.refused, shop.lines(step.job)) == (["look"], [])
    assert "may only read" in function.reason
    assert reader.output == "glanced at 1"


async def test_what_cannot_be_held_back_is_refused_before_anything_runs(shop, team):
    newest = (await team.jobs(limit=1)).jobs
    agent = f"{shop.url}/agents/script/"
    with pytest.raises(ShoalError, match="--allow-effects"):
        await evaluated(shop, [{"text": "charge card"}], where=agent, read_only=True)
    assert [it.id for it in (await team.jobs(limit=1)).jobs] == [it.id for it in newest]


@pytest.mark.full
def test_a_team_file_is_tried_in_a_state_of_its_own(shop, tmp_path):
    rival = copy_team("rival", tmp_path)
    saved(rival, ".env", f"SHOAL_STORE={tmp_path / 'real.db'}\nSHOAL_TOKEN=theirs")
    lines = [{"to": "script", "text": it} for it in ("say same", "say colour", "charge card")]
    cases = saved(tmp_path, "cases.jsonl", "\n".join(map(json.dumps, lines)))
    done = cli("eval", shop.url, cases, "--against", rival, "--json", env=shop.env)
    report = json.loads(done.stdout or pytest.fail(done.stderr))
    assert [row["differs"] for row in report["cases"]] == [False, True, True]
    assert [side["passed"] for side in report["sides"].values()] == [3, 2]
    assert report["cases"][2]["results"]["trial"]["refused"] == ["charge"]
    left = [rival / "charged.log", rival / ".shoal", tmp_path / "real.db"]
    assert (done.returncode, [it for it in left if it.exists()]) == (1, [])
