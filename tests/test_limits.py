"""Each limit holds under a cap on memory and CPU time, and the manual gives its true value."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import cache, reduce
from pathlib import Path
from unittest import mock

import pytest
from jinja2.sandbox import MAX_RANGE

from shoal.actors.agent.builtins.notes import write as notes
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.queries import Record
from shoal.actors.spec.team import Team
from tests import overloads

ROOT = Path(__file__).parents[1]
UNITS = {"KB": 2**10, "MB": 2**20, "GB": 2**30}
PAGE = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (.*?) \| (\d.*?) \| .* \|(?: `(.*)`)? \|$", PAGE, re.MULTILINE)
# The constants behind each row that has no key, by the row's first words.
CONSTANTS = {
    "Rows of": "MAX_ROWS_IN_FLIGHT",
    "Kept plans": "MAX_KEPT_PLANS MAX_KEPT_REQUEST_CHARS",
    "Deaths of": "MAX_DEATHS",
    "One value": "MAX_VALUE_BYTES",
    "A job file's path": "MAX_PATH_CHARS",
    "A job file": "MAX_FILE_BYTES",
    "Files sent": "MAX_FILES",
    "A note": "MAX_NOTE_CHARS",
    "Notes of": "MAX_NOTES",
    "An error's": "MAX_MESSAGE_CHARS",
    "A template or": "MAX_TEMPLATE_CHARS",
    "CPU time for": "MAX_RENDER_CPU_S",
    "Text of": "MAX_RENDERED_CHARS",
    "A value that": "MAX_VALUE_BYTES",
    "A product": "MAX_NUMBER_BITS",
    "A `range`": "MAX_RANGE",
    "CPU time to": "CHECK_CPU_S",
    "One search": "MAX_PATTERN_S",
    "team.yaml": "MAX_CONFIG_CHARS",
    "Their nesting": "MAX_CONFIG_DEPTH",
    "Keys and values": "MAX_CONFIG_VALUES",
    "A `.env`": "MAX_VARIABLE_CHARS MAX_ENV_CHARS",
    "A line": "MAX_VALUE_BYTES",
    "Such a file": "MAX_LINES MAX_LINES_CHARS",
    "Cells": "MAX_CELLS",
    "A skill": "MAX_SKILL_FILES MAX_BUNDLE_BYTES",
    "SKILL.md": "MAX_SKILL_TEXT_BYTES",
    "Its frontmatter": "MAX_FRONTMATTER_CHARS MAX_SKILL_NAME_CHARS",
    "shoal.yaml": "MAX_MANIFEST_CHARS",
    "YAML in": "MAX_YAML_NESTING MAX_YAML_ALIASES",
    "The search": "MAX_FOLDER_DEPTH MAX_FOLDERS",
    "A git command": "MAX_GIT_S",
    "Installing": "MAX_INSTALL_S",
    "A team's folder": "MAX_BYTES",
    "The loaded team": "MAX_ARGUMENT_BYTES",
    "A body that": "MAX_PUBLIC_BODY_BYTES",
    "Jobs in one": "MAX_BATCH_JOBS",
    "File URLs": "MAX_FILE_URLS",
    "Redirects": "MAX_REDIRECTS",
    "Webhooks": "MAX_WEBHOOKS MAX_CONFIG_BYTES",
    "Agents in": "MAX_REGISTERED",
    "A JWT's": "MAX_SUBJECT_CHARS",
    "The wait": "MAX_WAIT_S",
    "Pages of": "MAX_PAGES",
    "Rounds of": "MAX_ROUNDS",
    "Tools described": "MAX_CARRIED",
    "Excerpts": "MAX_EXCERPTS",
    "A remote agent's": "MAX_CARD_BYTES MAX_REPLY_BYTES",
}


def under_caps(name, folder):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([overloads.__name__])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(overloads.capped, name, folder).result()


@pytest.mark.parametrize("name", overloads.REFUSED)
def test_past_a_limit_the_refusal_names_it(name, tmp_path):
    said = under_caps(name, tmp_path)
    assert re.search(overloads.REFUSED[name][1], said), said[:500]


@pytest.mark.parametrize("name", overloads.ACCEPTED)
def test_what_users_really_bring_is_within_the_limits(name, tmp_path):
    assert under_caps(name, tmp_path) == overloads.ACCEPTED[name][1]


async def test_a_full_set_of_notes_can_be_changed_and_not_added_to():
    run = mock.AsyncMock()
    run.kit.link.ask.return_value = [Record(str(n), None, 1) for n in range(notes.MAX_NOTES)]
    assert await notes._write(run, "", {"name": "7", "text": "tea"}) == "Saved."
    with pytest.raises(ShoalError, match="1,000 notes"):
        await notes._write(run, "", {"name": "new", "text": "tea"})


@cache
def source():
    files = [
        it
        for top in ("actors", "serve", "skills", "shoal/cli")
        for it in (ROOT / top).rglob("*.py")
    ]
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def constant(name):
    """Found by name, so that moving it to another module changes nothing here."""
    if name == "MAX_RANGE":
        return MAX_RANGE
    [written] = set(re.findall(rf"^{name} = (.*)", source(), re.MULTILINE))
    return eval(written, {it: constant(it) for it in re.findall(r"[A-Z]\w+", written)})


def default(key):
    named = {"agents": {"description": "x"}, "models": "local", "mcpServers": {"command": "x"}}
    team = Team.model_validate({"name": "t"} | {part: {"NAME": it} for part, it in named.items()})
    return reduce(dict.__getitem__, key.split("."), team.model_dump())


def test_the_manual_gives_each_limit_as_it_is():
    assert len(ROWS) == len(re.findall(r"^\| (?!Limit )", PAGE, re.MULTILINE))
    stated, true = {}, {}
    for label, value, key in ROWS:
        numbers = re.findall(r"(\d(?:,?\d)*) ?([KMG]B)?", value)
        stated[label] = [int(it.replace(",", "")) * UNITS.get(unit, 1) for it, unit in numbers]
        names = next((it for start, it in CONSTANTS.items() if label.startswith(start)), "")
        true[label] = [default(key)] if key else list(map(constant, names.split()))
    assert stated == true
