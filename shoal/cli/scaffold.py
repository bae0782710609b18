"""Copying an example team out."""

import json
import shlex
import shutil
from pathlib import Path

from pydantic import ValidationError

import shoal
from shoal.actors.spec.checks import unknown
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.team_schema import team_schema

EXAMPLES = Path(shoal.__file__).with_name("examples")
SCHEMA_FILE = "team.schema.json"
HINT = "# Try it: "
_LITTER = shutil.ignore_patterns(
    "__pycache__", ".shoal", ".env", "*.db*", "*.log", "*.results.jsonl*", "out"
)
"""What running an example inside a checkout leaves there."""


def write_team(folder: Path, example: str, model: str) -> str:
    """Returns a command that tries the new team."""
    names = sorted(team.parent.name for team in EXAMPLES.glob("*/team.yaml"))
    if example not in names:
        raise ShoalError(unknown("example", example, names), Cause.INVALID)
    try:
        ModelSpec(use=model)
    except ValidationError as error:
        raise ShoalError(str(error.errors()[0]["ctx"]["error"]), Cause.INVALID) from None
    source = EXAMPLES / example
    for name in [SCHEMA_FILE, *(entry.name for entry in source.iterdir())]:
        if (folder / name).exists() and not _LITTER(source, [name]):
            raise ShoalError(
                f"{folder / name} exists already; choose another folder.", Cause.INVALID
            )
    text = (source / "team.yaml").read_text(encoding="utf-8")
    if model != "local":
        text = text.replace("  default: local", f"  default: {json.dumps(model)}", 1)
    try:
        shutil.copytree(
            source, folder, ignore=_LITTER, copy_function=shutil.copyfile, dirs_exist_ok=True
        )
        (folder / SCHEMA_FILE).write_text(json.dumps(team_schema(), indent=1), encoding="utf-8")
        with (folder / ".gitignore").open("a", encoding="utf-8") as ignored:
            ignored.write("\n.env\n")  # `ray job submit` uploads whatever is not listed
        header = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"
        (folder / "team.yaml").write_text(header + text, encoding="utf-8")
    except OSError as error:
        raise ShoalError(f"Cannot write to {folder}: {error}", Cause.INVALID) from None
    hint = next(line for line in text.splitlines() if line.startswith(HINT))
    return f"cd {shlex.quote(str(folder))} && {hint.removeprefix(HINT)}"
