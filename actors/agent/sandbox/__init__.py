"""Runs a command on copies of some files, walled off from the machine by bubblewrap."""

import asyncio
import base64
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

from pydantic import Base64Bytes, BaseModel
from pydantic_core import to_json

from shoal.actors.agent.sandbox.walls import walls
from shoal.actors.spec.failure import Cause, ShoalError

MB = 2**20
GRACE_S = 60
"""For laying out and collecting the files, beyond the command's own time."""

_turns = asyncio.Semaphore(max(4, os.cpu_count() or 1))


@dataclass(frozen=True)
class Limits:
    seconds: float = 60
    memory_bytes: int = 2048 * MB
    processes: int = 256
    """Threads count too."""
    disk_bytes: int = 256 * MB
    output_bytes: int = MB
    changed_bytes: int = 64 * MB
    changed_files: int = 1000


@dataclass(frozen=True)
class Command:
    line: str
    """For /bin/sh."""
    stdin: str = ""
    skill: Mapping[str, bytes] = field(default_factory=dict)
    """Files to put in $SKILL_DIR."""
    python: Path = Path(sys.prefix)
    """The environment that `python` means."""
    limits: Limits = Limits()


class Result(BaseModel):
    exit_code: int = 0
    stdout: str = ""
    stderr: str = ""
    stopped: str | None = None
    """The limit that it passed. Its changes are then dropped."""
    changed: dict[str, Base64Bytes | None] = {}
    """None for a file that it deleted."""
    skipped: list[str] = []
    """Links and special files that it left."""
    error: str | None = None
    """Why its files could not be laid out or collected."""


@cache
def obstacle() -> str | None:
    """Why this machine has no sandbox, or None if it has one."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    python = Path(sys.prefix)
    trial = [*walls(python, (), MB), sys.executable, "-I", "-S", "-c", "import ctypes"]
    ran = subprocess.run(
        trial, env=_environment(python), stdin=subprocess.DEVNULL, capture_output=True
    )
    complaint = ran.stderr.decode(errors="replace").strip()[-300:]
    return f"bubblewrap does not work here: {complaint}" if ran.returncode else None


async def run_command(
    command: Command, files: Mapping[str, bytes], *, confined: bool, hidden: Sequence[Path] = ()
) -> Result:
    """`hidden` names folders that must stay out of sight even if they lie among the programs."""
    limits = command.limits
    if sum(map(len, files.values())) > limits.disk_bytes:
        message = f"A command can take at most {limits.disk_bytes // MB} MB of files."
        raise ShoalError(message, Cause.INVALID)
    if "\0" in command.line:
        raise ShoalError("A command cannot hold a NUL character.", Cause.INVALID)
    around = walls(command.python, [*hidden, Path.home()], limits.disk_bytes) if confined else []
    async with _turns:
        request = await asyncio.to_thread(_request, command, files)
        keeper = await asyncio.create_subprocess_exec(
            *(*around, sys.executable, "-I", "-S", "-c", _keeper_source()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=_environment(command.python),
            cwd="/",
            start_new_session=True,
        )
        report, complaint = await _converse(keeper, request, limits.seconds)
    if not report:
        raise ShoalError(f"The sandbox failed: {complaint.decode(errors='replace')[-500:]}")
    result = Result.model_validate_json(report)
    if result.error:
        raise ShoalError(f"The command's files could not be handled: {result.error}")
    return result


async def _converse(
    keeper: asyncio.subprocess.Process, request: bytes, seconds: float
) -> tuple[bytes, bytes]:
    assert keeper.stdin and keeper.stdout and keeper.stderr
    try:
        async with asyncio.timeout(seconds + GRACE_S):
            keeper.stdin.write(request)
            return await asyncio.gather(keeper.stdout.read(), keeper.stderr.read())
    except TimeoutError:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(keeper.pid, signal.SIGKILL)
        return b"", b"it stopped answering."
    finally:
        keeper.stdin.close()
        await keeper.wait()


def _request(command: Command, files: Mapping[str, bytes]) -> bytes:
    request = {"command": command.line, "stdin": command.stdin, "limits": asdict(command.limits)}
    for name, contents in (("files", files), ("skill", command.skill)):
        request[name] = {path: base64.b64encode(it).decode() for path, it in contents.items()}
    return to_json(request) + b"\n"


def _environment(python: Path) -> dict[str, str]:
    return {
        "PATH": f"{python}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        "LANG": "C.UTF-8",
        "USER": "sandbox",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
    }


@cache
def _keeper_source() -> str:
    return Path(__file__).with_name("keeper.py").read_text(encoding="utf-8")
