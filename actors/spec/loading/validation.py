"""Validates the values against the models, and says in plain words what does not fit."""

import re
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from shoal.actors.spec.checks import KeyPath, Problem, unknown
from shoal.actors.spec.loading.shapes import team_shape
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import Json

MAX_PROBLEMS = 100
_NAME_RULE = "a name has at most 64 letters, digits, _ and -, and does not start with -"


def validate(data: dict[str, Json], folder: Path) -> tuple[Team | None, list[Problem]]:
    """The team and its problems. With problems, the team is what remains without those keys."""
    problems = []
    if "folder" in data:
        problems.append(_unknown_key(("folder",)))
    data["folder"] = folder
    try:
        return Team.model_validate(data, by_name=False), problems
    except ValidationError as error:
        found = [_problem(it, data) for it in error.errors(include_url=False)[:MAX_PROBLEMS]]
    for problem in found:
        _drop_field(data, problem.path)
    try:
        return Team.model_validate(data, by_name=False), problems + found
    except ValidationError:
        return None, problems + found


def _problem(error: ErrorDetails, data: Json) -> Problem:
    path, kind = _written_part(error["loc"], data), error["type"]
    if kind == "extra_forbidden":
        return _unknown_key(path)
    if kind == "missing":
        return Problem((*path, error["loc"][-1]), "this key is required")
    if error["loc"][-1:] == ("[key]",) or path == ("name",):
        return Problem(path, _NAME_RULE)
    if kind in ("too_short", "string_too_short") and not error["input"]:
        return Problem(path, "it cannot be empty")
    if kind.endswith(("_type", "_parsing")) and (expected := str(team_shape().at(path))):
        return Problem(path, f"expected {expected}")
    return Problem(path, re.sub("^Input", "it", error["msg"].removeprefix("Value error, ")))


def _unknown_key(path: KeyPath) -> Problem:
    return Problem(path, unknown("key", str(path[-1]), team_shape().at(path[:-1]).keys))


def _written_part(location: KeyPath, data: Json) -> KeyPath:
    """Pydantic's location, less what it adds for missing keys and the members of unions."""
    path = []
    for key in location:
        if key in (range(len(data)) if isinstance(data, list) else _keys(data)):
            path.append(key)
            data = data[key]
    return tuple(path)


def _drop_field(data: Json, path: KeyPath) -> None:
    """Removes the innermost field on the path, so that the rest can still be checked."""
    shape, field = team_shape(), None
    for depth, key in enumerate(path):
        if key not in _keys(data):
            break
        # Without a whole section, every name that it declares would seem unknown.
        if shape.keys and (depth > 0 or not shape[key].kinds & {"object"}):
            field = data, key
        data, shape = data[key], shape[key]
    if field:
        del field[0][field[1]]


def _keys(data: Json) -> dict[str, Json]:
    return data if isinstance(data, dict) else {}
