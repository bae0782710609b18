"""`warden.py OWNER_PID COMMAND...` runs a stdio server, and ends all that it started with it.

A killed owner cannot clean up, and a server need not notice that its stdin has closed. Two wardens
stand in line between them, so that one is left when the owner's direct children are killed too.
This file is run by path, as the leader of a new session, and uses only the standard library.
"""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

CHECK_SECONDS = 0.25
GRACE_SECONDS = 1.0
PR_SET_CHILD_SUBREAPER = 36
WAKING = {signal.SIGCHLD, signal.SIGALRM, signal.SIGTERM}


def main(parent: int, command: list[str]) -> None:
    group = os.getpid()
    signal.pthread_sigmask(signal.SIG_BLOCK, WAKING)
    for is_inner in (False, True):
        warden = os.getpid()
        if sys.platform == "linux":  # descendants that detach themselves become its children
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        if child := os.fork():
            try:
                code = watch(parent, child)
                if is_inner and code:
                    how = f"status {code}" if code > 0 else f"signal {-code}"
                    print(f"[ended with {how}]", file=sys.stderr, flush=True)
            finally:
                end_everything(group)
        parent = warden
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]} cannot be run: {error.strerror}")


def watch(parent: int, child: int) -> int | None:
    """Waits for either to end, or for SIGTERM. Gives the child's exit code if it has one."""
    os.closerange(0, 2)  # or the owner would not see the server's pipes close
    signal.setitimer(signal.ITIMER_REAL, CHECK_SECONDS, CHECK_SECONDS)
    while os.getppid() == parent and signal.sigwait(WAKING) != signal.SIGTERM:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    return None


def end_everything(group: int) -> None:
    os.killpg(group, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while has_children() and time.monotonic() < deadline:
        time.sleep(0.01)
    while has_children() and (survivors := children()):
        for pid in survivors:
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    os.killpg(group, signal.SIGKILL)


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def children() -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # it ended meanwhile
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(process.name))
    return found


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
