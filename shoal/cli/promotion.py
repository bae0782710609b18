"""Writing a kept plan into team.yaml, leaving the rest of the file as it is."""

import re
import textwrap
from pathlib import Path

import yaml

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.loading import load_team
from shoal.actors.spec.loading.variables import escaped
from shoal.actors.spec.outline import KeptPlan

_SECTION = re.compile(r"^workflows:[ \t]*(?:#.*)?\n(?=(?:[ \t]*(?:#.*)?\n)*( *))", re.MULTILINE)


def add_workflow(team: Path, name: str, plan: KeptPlan) -> Path:
    file = min(team.glob("team.y*ml"), default=team / "team.yaml") if team.is_dir() else team
    steps = plan.outline.as_plan(plan.request).model_dump(exclude_defaults=True)
    workflow = {name: {"description": plan.request, **steps}}
    block = yaml.safe_dump(workflow, sort_keys=False, allow_unicode=True, width=1000)
    block = escaped(block)  # the request's words are not variables
    with file.open(encoding="utf-8-sig") as source:
        text = source.read().rstrip("\n") + "\n"
        newline = "\r\n" if source.newlines == "\r\n" else "\n"
    if section := _SECTION.search(text):
        block = textwrap.indent(block, section[1] or "  ")
        text = text[: section.end()] + block + text[section.end() :]
    else:
        text += "\nworkflows:\n" + textwrap.indent(block, "  ")
    draft = file.with_name(f".{file.name}")
    draft.write_text(text, encoding="utf-8")
    try:
        load_team(draft)
        file.write_text(text, encoding="utf-8", newline=newline)
    except ShoalError as error:
        raise ShoalError(
            f"{file} is unchanged, as it would be wrong: {error}", Cause.INVALID
        ) from None
    finally:
        draft.unlink()
    return file
