"""Listening on a port, or saying why not."""

import errno
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from shoal.actors.spec.failure import Cause, ShoalError

BACKLOG = 4096


def listen(host: str, port: int, patience_s: float = 10) -> socket.socket:
    """The patience is for the replica that this one replaces to let go of the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    give_up = time.monotonic() + patience_s
    while True:
        try:
            return socket.create_server((host, port), family=family, backlog=BACKLOG)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() >= give_up:
                reason = str(error.strerror).partition(" (while attempting")[0]
                message = f"Cannot listen on {host}:{port}: {reason}. Try another --port or --host."
                raise ShoalError(message, Cause.INVALID) from None
        time.sleep(0.1)


@contextmanager
def reserved(host: str, port: int) -> Iterator[int]:
    """Keeps a port for `listen`. Ray opens many as it starts, and could be given this one."""
    with listen(host, port, patience_s=0) as probe:
        family, address = probe.family, probe.getsockname()
    with socket.socket(family) as holder:
        if sys.platform == "linux":  # elsewhere, it would keep `listen` out too
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(address)
        yield address[1]


def url_of(host: str, port: int, tls: bool = False) -> str:
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
