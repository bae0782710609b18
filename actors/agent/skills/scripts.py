"""A skill's scripts as commands for the sandbox."""

import asyncio
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

from pydantic_core import from_json, to_json

from shoal.actors.agent.sandbox import Command, Limits, Result
from shoal.actors.agent.workbench import OUTPUT_IN_ERRORS, Errand, summary
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.values import Json
from shoal.skills.bundle import Bundle
from shoal.skills.environments import environment
from shoal.skills.errors import SkillError
from shoal.skills.manifest import Script

INTERPRETERS = {".py": "python", ".sh": "bash", ".js": "node", ".mjs": "node", ".cjs": "node"}


def is_runnable(bundle: Bundle, path: str) -> bool:
    return PurePosixPath(path).suffix in INTERPRETERS or bundle.contents[path].startswith(b"#!")


def has_scripts(bundle: Bundle) -> bool:
    return bool(bundle.manifest.scripts) or any(is_runnable(bundle, it) for it in bundle.files)


async def errand_for(bundle: Bundle, name: str, input: Json, arguments: Sequence[str]) -> Errand:
    """`name` is a declared script's, or the path of any script that the skill carries."""
    scripts = bundle.manifest.scripts
    script = scripts.get(name) or next((it for it in scripts.values() if it.run == name), None)
    if script:
        input = {} if input is None else input
        if miss := schema_errors(script.input, input) or (arguments and "it takes no `args`"):
            raise ShoalError(f"The input does not fit {name}: {miss}", Cause.INVALID)
    elif name not in bundle.files or not is_runnable(bundle, name):
        raise SkillError(f"it has no script {name!r}")
    path = script.run if script else name
    interpreter = INTERPRETERS.get(PurePosixPath(path).suffix, "")
    command = Command(
        f'exec {interpreter} "$SKILL_DIR"/{shlex.join([path, *arguments])}',
        stdin="" if input is None else to_json(input).decode(),
        skill=bundle.contents,
        python=await asyncio.to_thread(environment, bundle.manifest.dependencies),
        limits=Limits(seconds=script.seconds) if script else Limits(),
    )
    return Errand(command, partial(_typed_output, name, script) if script else summary)


def _typed_output(name: str, script: Script, result: Result) -> Json:
    if result.exit_code:
        said = (result.stderr or result.stdout)[-OUTPUT_IN_ERRORS:]
        raise ShoalError(f"Script {name} exited with {result.exit_code}: {said}")
    try:
        output = from_json(result.stdout, allow_inf_nan=False)
    except ValueError as error:
        raise ShoalError(f"Script {name} did not print JSON of at most 1 MB: {error}") from None
    if miss := schema_errors(script.output, output):
        raise ShoalError(f"The output of script {name} does not fit its schema: {miss}")
    return output
