"""The sandbox's first process: lays out the files, watches the command, and reports back.

It is run from its source and imports nothing of Shoal's. The request is one line of JSON on stdin.
Stdin then stays open as a lifeline: when it closes, however its owner died, the command ends.
"""

import base64
import contextlib
import ctypes
import json
import os
import resource
import select
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

LOOK_EVERY_S = 0.02
PR_SET_DUMPABLE = 4
LITTER = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
IS_CONFINED = os.getpid() == 1
"""As a namespace's first process it cannot be signalled from inside, and takes all with it."""

Fields = dict[str, Any]


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    if IS_CONFINED:
        Path("/proc/self/oom_score_adj").write_text("1000")
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # the command cannot trace it
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            report = serve(request, Path(scratch))
    except OSError as error:
        report = {"error": str(error)}
    json.dump(report, sys.stdout)


def serve(request: Fields, scratch: Path) -> Fields:
    limits = request["limits"]
    job, skill, home = (scratch / name for name in ("job", "skill", "home"))
    if IS_CONFINED:
        job, skill = Path("/job"), Path("/skill")
    for folder, files in ((job, request["files"]), (skill, request["skill"]), (home, {})):
        lay_out(folder, files)
    (scratch / "stdin").write_text(request["stdin"], encoding="utf-8")
    with (
        (scratch / "stdin").open("rb") as stdin,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        command = subprocess.Popen(
            ["/bin/sh", "-c", request["command"]],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=job,
            env={**os.environ, "HOME": str(home), "SKILL_DIR": str(skill)},
            start_new_session=True,
            preexec_fn=lambda: restrict(limits),
        )
        try:
            stopped = watch(command, limits)
        finally:
            end_all(command)
        report = {
            "exit_code": command.returncode,
            "stopped": stopped,
            "stdout": both_ends(stdout, limits["output_bytes"]),
            "stderr": both_ends(stderr, limits["output_bytes"]),
        }
    # A command that was stopped may have been half way through a file.
    return report if stopped else report | changes(job, request["files"], limits)


def lay_out(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir(exist_ok=True)
    for path, content in files.items():
        file = folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(base64.b64decode(content))
        file.chmod(0o755)  # stored files have no mode, and some are scripts


def restrict(limits: Fields) -> None:
    os.nice(5)  # so that the keeper always gets its turn
    ceilings = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: limits["disk_bytes"]}
    if sys.platform == "linux":
        ceilings[resource.RLIMIT_DATA] = limits["memory_bytes"]
    if IS_CONFINED:  # outside, all of the user's other processes would count
        ceilings[resource.RLIMIT_NPROC] = limits["processes"]
    for kind, most in ceilings.items():
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)


def watch(command: subprocess.Popen[bytes], limits: Fields) -> str | None:
    """Waits for the command to end, or gives the reason to stop it."""
    deadline = time.monotonic() + limits["seconds"]
    while command.poll() is None:
        if select.select([sys.stdin], [], [], LOOK_EVERY_S)[0]:
            sys.exit()
        if time.monotonic() > deadline:
            return f"it ran for more than {limits['seconds']:g} s"
        if IS_CONFINED and memory_in_use() > limits["memory_bytes"]:
            return f"it used more than {limits['memory_bytes'] // 2**20} MB of memory"
    return None


def memory_in_use() -> int:
    pages = 0
    for process in Path("/proc").iterdir():
        if process.name.isdigit() and process.name != "1":
            with contextlib.suppress(OSError, IndexError):  # it has just ended
                pages += int((process / "statm").read_text().split()[1])
    return pages * resource.getpagesize()


def end_all(command: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(-1 if IS_CONFINED else -command.pid, signal.SIGKILL)
    command.wait()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


def both_ends(output: IO[bytes], most: int) -> str:
    size = output.seek(0, os.SEEK_END)
    output.seek(0)
    if size <= most:
        return output.read().decode(errors="replace")
    start = output.read(most // 2)
    output.seek(size - most // 2)
    return (start + b"\n[%d bytes left out]\n" % (size - most) + output.read()).decode(
        errors="replace"
    )


def changes(job: Path, before: dict[str, str], limits: Fields) -> Fields:
    changed: dict[str, str | None] = dict.fromkeys(before)
    skipped, written, room = [], 0, limits["changed_bytes"]
    for file in walk(job):
        path, facts = file.relative_to(job).as_posix(), file.lstat()
        if path not in before and LITTER.intersection(path.split("/")):
            continue
        if not stat.S_ISREG(facts.st_mode):
            skipped.append(ascii(path))
            # What the job had in its place stays as it was.
            changed = {it: new for it, new in changed.items() if not is_within(it, path)}
            continue
        content = base64.b64encode(file.read_bytes()).decode()
        if content == before.get(path):
            del changed[path]
            continue
        changed[os.fsencode(path).decode(errors="backslashreplace")] = content
        written, room = written + 1, room - facts.st_size
        if room < 0 or written > limits["changed_files"]:
            most = f"{limits['changed_files']} files or {limits['changed_bytes'] // 2**20} MB"
            return {"stopped": f"it changed more than {most}"}
    return {"changed": changed, "skipped": skipped[:20]}


def is_within(path: str, other: str) -> bool:
    return path == other or path.startswith(f"{other}/")


def walk(folder: Path) -> Iterator[Path]:
    """All but the folders. It follows no link, and an unreadable folder is an error."""
    waiting = [folder]
    while waiting:
        for entry in waiting.pop().iterdir():
            if stat.S_ISDIR(entry.lstat().st_mode):
                waiting.append(entry)
            else:
                yield entry


if __name__ == "__main__":
    main()
