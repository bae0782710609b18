"""Listening on a port, or saying why not."""

import socket

from shoal.actors.spec.failure import Cause, ShoalError

BACKLOG = 4096


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        message = f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host."
        raise ShoalError(message, Cause.INVALID) from None
