"""The bubblewrap command line: what of this machine a command can see."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

NOBODY = "65534"
# Not whole prefixes: applications and their secrets live in /usr/src, or beside a venv's bin.
PROGRAM_PARTS = (
    "bin",
    "sbin",
    "lib",
    "lib32",
    "lib64",
    "libexec",
    "include",
    "share",
    "pyvenv.cfg",
)
SETTINGS = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts")


def walls(python: Path, hidden: Iterable[Path], disk_bytes: int) -> list[str]:
    """The start of a command line. `python` is the prefix of the environment to use."""
    bwrap = shutil.which("bwrap") or "bwrap"
    view = _view(_programs(python), hidden)
    scratch = [
        word
        for folder in ("/tmp", "/dev/shm", "/job", "/skill")
        for word in ("--size", str(disk_bytes), "--tmpfs", folder)
    ]
    inner = [
        *(bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
        *("--as-pid-1", "--die-with-parent", "--new-session", "--hostname", "sandbox"),
        *("--proc", "/proc", "--dev", "/dev", *scratch, *view),
        *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/job", "--"),
    ]
    if os.geteuid() != 0:
        return inner
    # The kernel exempts root from the process limit, so root first becomes nobody. The outer
    # layer lets nobody reach a Python that lies under root's home.
    return [
        *(bwrap, "--dev", "/dev", "--bind", "/proc", "/proc", "--dir", "/tmp", *view),
        *("--ro-bind", bwrap, "/bwrap", "--cap-add", "ALL", "--chdir", "/", "--"),
        *("setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups", "--inh-caps=-all"),
        *("/bwrap", *inner[1:]),
    ]


def _view(programs: list[Path], hidden: Iterable[Path]) -> list[str]:
    mounts = {path: ["--ro-bind", str(path), str(path)] for path in programs}
    covers = {
        path / secret.relative_to(path.resolve())
        for secret in (it.resolve() for it in hidden if it.is_dir())
        for path in programs
        if path.resolve() in secret.parents
    }
    mounts |= {cover: ["--tmpfs", str(cover)] for cover in covers}
    for link in _interpreter_chain()[:-1]:
        if not any(map(link.is_relative_to, programs)):
            mounts[link] = ["--symlink", str(link.readlink()), str(link)]
    view = []
    for path in sorted(mounts):  # outermost first, so that a venv shows through its team's cover
        # Left to itself, bwrap would make the parents with a mode that shuts others out.
        view += ["--dir", str(path.parent), *mounts[path]]
    return view + [word for cover in covers for word in ("--remount-ro", str(cover))]


def _programs(python: Path) -> list[Path]:
    prefixes = [Path(it) for it in ("/", "/usr", "/usr/local", sys.base_prefix, sys.prefix, python)]
    prefixes.append(_interpreter_chain()[-1].parent.parent)
    parts = [prefix / part for prefix in prefixes for part in PROGRAM_PARTS]
    personal = Path.home() / ".local/share"  # keyrings, if Python was installed in ~/.local
    wanted = dict.fromkeys([*parts, *map(Path, SETTINGS)])
    return [path for path in wanted if path.exists() and path != personal]


def _interpreter_chain() -> list[Path]:
    """A venv's interpreter is a link, often to another link."""
    chain = [Path(sys.executable)]
    while chain[-1].is_symlink():
        chain.append(Path(os.path.normpath(chain[-1].parent / chain[-1].readlink())))
    return chain
