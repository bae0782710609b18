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
    programs = _programs(python)
    # Left to itself, bwrap would make the parents with a mode that shuts others out.
    view = [word for path in programs for word in ("--dir", str(path.parent))]
    view += [word for path in programs for word in ("--ro-bind", str(path), str(path))]
    for secret in {path.resolve() for path in hidden if path.is_dir()}:
        for path in programs:
            if path.resolve() in secret.parents:
                cover = str(path / secret.relative_to(path.resolve()))
                view += ["--tmpfs", cover, "--remount-ro", cover]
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


def _programs(python: Path) -> list[Path]:
    interpreter = Path(sys.executable)
    prefixes = [Path("/"), Path("/usr"), Path("/usr/local"), Path(sys.base_prefix), python]
    while True:  # a venv's interpreter is a chain of links
        prefixes.append(interpreter.parent.parent)
        if not interpreter.is_symlink():
            break
        interpreter = Path(os.path.normpath(interpreter.parent / interpreter.readlink()))
    parts = [prefix / part for prefix in prefixes for part in PROGRAM_PARTS]
    return [path for path in dict.fromkeys([*parts, *map(Path, SETTINGS)]) if path.exists()]
