"""A Python environment for each set of dependencies, built once on each machine."""

import hashlib
import shutil
import subprocess
import sys
import venv
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from shoal.skills.cache import cache_folder
from shoal.skills.errors import SkillError
from shoal.skills.git import without_credentials

MAX_INSTALL_S = 600


def environment(dependencies: Sequence[str]) -> Path:
    """Its prefix. A skill that declares none gets Shoal's own."""
    if not dependencies:
        return Path(sys.prefix)
    key = hashlib.sha256(repr([sys.base_prefix, sys.version, sorted(dependencies)]).encode())
    prefix = cache_folder() / "environments" / key.hexdigest()[:16]
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if not (prefix / "complete").exists():
                venv.create(prefix, clear=True, symlinks=True)
                _install(prefix, dependencies)
                (prefix / "complete").touch()
    except OSError as error:
        raise SkillError(f"cannot build an environment in {prefix}: {error.strerror}") from error
    return prefix


def _install(prefix: Path, dependencies: Sequence[str]) -> None:
    python = str(prefix / "bin" / "python")
    if find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "--python", python, "install", "--no-input"]
    elif uv := shutil.which("uv"):
        installer = [uv, "pip", "install", "--python", python]
    else:
        raise SkillError("installing a skill's dependencies needs pip or uv")
    try:
        # Only wheels: building a package would run its code outside the sandbox.
        ran = subprocess.run(
            [*installer, "--quiet", "--only-binary", ":all:", "--", *dependencies],
            cwd=prefix,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=MAX_INSTALL_S,
        )
    except subprocess.TimeoutExpired:
        raise SkillError(f"the dependencies did not install within {MAX_INSTALL_S} s") from None
    if ran.returncode:
        said = without_credentials(ran.stderr.strip())[-500:]
        raise SkillError(f"cannot install {', '.join(dependencies)} from wheels: {said}")
