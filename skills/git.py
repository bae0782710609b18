"""Skills from a git repository, written as URL or URL#REF."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from shoal.skills.cache import cache_folder
from shoal.skills.errors import SkillError

MAX_GIT_S = 300

_URL = re.compile(r"(https?|ssh|file)://|[\w.-]+@[\w.-]+:")
_CREDENTIALS = re.compile(r"(https?://)[^/\s]*@")


@dataclass(frozen=True)
class Checkout:
    folder: Path
    commit: str


def is_url(source: str) -> bool:
    return bool(_URL.match(source))


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub(r"\1", text)


def checkout(source: str, *, refresh: bool = False) -> Checkout:
    """The commit that this machine fetched last, or with `refresh` the ref's present one."""
    url, _, ref = source.partition("#")
    key = hashlib.sha256(without_credentials(source).encode()).hexdigest()[:16]
    home = cache_folder() / "git" / key
    # The repository's owner and name end the path, so that namespaces come out as in a folder.
    named = re.findall(r"\w[\w.-]*", without_credentials(url).rstrip("/").removesuffix(".git"))[-2:]
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            if refresh or not (home / "commit").exists():
                (home / "fetched").write_text(_fetch(url, ref or "HEAD", home, named))
                (home / "fetched").replace(home / "commit")
            commit = (home / "commit").read_text()
    except OSError as error:
        raise SkillError(f"cannot keep skills in {home}: {error.strerror}") from error
    return Checkout(home.joinpath(commit, *named), commit)


def _fetch(url: str, ref: str, home: Path, named: list[str]) -> str:
    with tempfile.TemporaryDirectory(dir=home) as scratch:
        tree = Path(scratch, "tree")
        tree.mkdir()
        _git(tree, "init", "--quiet")
        _git(tree, "fetch", "--quiet", "--depth=1", "--", url, ref)
        # As links, a repository's entries could lead to this machine's own files.
        plain = ("-c", "core.symlinks=false", "-c", "core.autocrlf=false")
        _git(tree, *plain, "checkout", "--quiet", "FETCH_HEAD")
        commit = _git(tree, "rev-parse", "HEAD")
        shutil.rmtree(tree / ".git")
        if not (folder := home.joinpath(commit, *named)).exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            tree.rename(folder)
    return commit


def _git(folder: Path, *arguments: str) -> str:
    # Inside a git hook, these would point every command at the user's own repository.
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in elsewhere}
    try:
        ran = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=environment | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=MAX_GIT_S,
        )
    except FileNotFoundError:
        raise SkillError("git is not installed") from None
    except subprocess.TimeoutExpired:
        raise SkillError(f"git did not finish within {MAX_GIT_S} s") from None
    if ran.returncode:
        raise SkillError(f"git failed: {without_credentials(' '.join(ran.stderr.split()))[:500]}")
    return ran.stdout.strip()
