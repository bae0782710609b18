"""Listening on a port, or saying why not."""

import errno
import socket
import time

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


def url_of(host: str, port: int, tls: bool = False) -> str:
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
