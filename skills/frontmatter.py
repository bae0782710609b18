"""Reads the YAML at the top of a SKILL.md as its author meant it, valid or not."""

import re
from typing import Any

import yaml

from shoal.skills.errors import SkillError
from shoal.skills.plain_yaml import check_bounds

MAX_FRONTMATTER_CHARS = 64_000

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_FIELD = re.compile(r"^([A-Za-z][\w-]*):", re.MULTILINE)
# In "Use for bug #12", YAML sees a comment.
_CUT_BY_A_COMMENT = re.compile(r"^description: +(\w.* #\w.*(?:\n +.*)*)", re.MULTILINE)


def split(text: str) -> tuple[str, str]:
    """Gives the frontmatter and the Markdown after it."""
    opening = _OPENING.match(text)
    if not opening:
        raise SkillError("no frontmatter: start the file with ---, a name, a description and ---")
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise SkillError("the frontmatter has no closing --- line")
    return text[opening.end() : closing.start()], text[closing.end() :].strip()


def parse(frontmatter: str) -> dict[str, Any]:
    """Gives the fields. Every scalar stays text, so `name: no` and `version: 1.10` survive."""
    if len(frontmatter) > MAX_FRONTMATTER_CHARS:
        raise SkillError(f"the frontmatter is longer than {MAX_FRONTMATTER_CHARS:,} characters")
    for key in ("name", "description"):
        if _FIELD.findall(frontmatter).count(key) > 1:
            raise SkillError(f"the frontmatter has `{key}` twice; keep one of them")
    fields = _mapping(frontmatter)
    if fields is None or not isinstance(fields.get("description"), str):
        fields = _field_by_field(frontmatter)
    if cut := _CUT_BY_A_COMMENT.search(frontmatter):
        fields["description"] = _plain(cut[1])
    return fields


def description(fields: dict[str, Any]) -> str:
    if not (text := one_line(fields.get("description"))):
        raise SkillError("no description: add one that says when to use the skill")
    return text


def one_line(value: object) -> str:
    return " ".join(value.split()) if isinstance(value, str) else ""


def _field_by_field(frontmatter: str) -> dict[str, Any]:
    """Takes as plain text each value that YAML misreads, most often for a colon in it."""
    _, *parts = _FIELD.split(frontmatter)
    fields = {}
    for key, written in zip(parts[::2], parts[1::2], strict=True):
        value = (_mapping(f"{key}:{written}") or {}).get(key)
        misread = value is None or (key == "description" and not isinstance(value, str))
        fields[key] = _plain(written) if misread else value
    return fields


def _plain(written: str) -> str:
    text = " ".join(re.sub(r"\A *[|>][+-]? *\n", "", written).split())
    return text[1:-1] if text.startswith(("'", '"')) and text[0] == text[-1] else text


def _mapping(source: str) -> dict[str, Any] | None:
    try:
        check_bounds(source, "the frontmatter")
        value = yaml.load(source, yaml.CBaseLoader)
    except yaml.YAMLError:
        return None
    return value if isinstance(value, dict) else None
