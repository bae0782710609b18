"""llama.cpp's server, on threads of this process."""

import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.models import ModelSpec

TEMPLATE = Path(__file__).with_name("smollm3.jinja")
PROMPT_CACHE_MIB = 2048
"""About 28,000 tokens of the default model's conversations."""
SILENT = -1


class LocalServer:
    """Serves `weights` at `url`, one request at a time, to callers that have `api_key`."""

    def __init__(self, weights: Path, spec: ModelSpec, host: str = "127.0.0.1") -> None:
        xllamacpp = _runtime()
        self.api_key = secrets.token_urlsafe(32)
        params = xllamacpp.CommonParams()
        params.model.path = str(weights)
        params.hostnames = [host]
        params.port = 0
        params.api_keys = [self.api_key]
        params.ui = params.endpoint_slots = False
        params.verbosity = SILENT
        _tune(params, spec)
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError:
            raise ShoalError(
                f"Cannot serve the model {weights} on {host}. The file may be damaged or of a kind"
                f" that llama.cpp does not know, or a context of {spec.context_tokens} tokens may"
                " not fit in memory.",
                Cause.INVALID,
            ) from None
        # A server that is closed before its loop has started never stops; an answer proves it has.
        self._server.handle_completions({"prompt": [0], "n_predict": 1})
        self.url = f"{self._server.listening_address}/v1"

    def close(self) -> None:
        """Stops serving, and breaks off any request that is still open."""
        if self._server is not None:
            # The server stops when its last reference goes, but waits for its callers to leave.
            _hang_up(int(self._server.listening_address.rpartition(":")[2]))
            self._server = None


def _runtime() -> Any:
    # Threads spin while they wait for each other. On cores shared with the rest of the team,
    # OpenMP's long default spin starves the very thread that they wait for.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        import xllamacpp  # type: ignore[import-untyped]
    except ImportError as error:
        raise ShoalError(
            f"Cannot load llama.cpp: {error}. On Linux it needs OpenMP (the package libgomp1)."
        ) from None
    return xllamacpp


def _hang_up(port: int) -> None:
    import psutil

    for connection in psutil.Process().net_connections("tcp"):
        if connection.laddr and connection.laddr.port == port:
            with suppress(OSError), socket.socket(fileno=os.dup(connection.fd)) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)


def _tune(params: Any, spec: ModelSpec) -> None:
    from shoal.actors.agent.models.local.cores import usable_cores

    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = usable_cores()
    params.sampling.temp = 0
    # More slots would split the context, and make a reply depend on what ran beside it.
    params.n_parallel = 1
    params.n_ctx = spec.context_tokens
    # With similarity off, every conversation is saved before another takes the slot.
    params.slot_prompt_similarity = 0
    params.cache_ram_mib = PROMPT_CACHE_MIB
    if not spec.name:
        params.chat_template = TEMPLATE.read_text(encoding="utf-8")
