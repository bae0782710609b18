"""Reaching a Ray cluster, from one of its nodes or through Ray Client."""

import contextlib
import json
import logging
import os
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.serve.embedded_ray import QUIET, settle_ray

if TYPE_CHECKING:
    from shoal.serve.cluster.remote import Cluster

JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
KNOCK_S = 10


def address_of_job() -> str | None:
    """The cluster's address, if `ray job submit` started this process."""
    return os.environ.get("RAY_ADDRESS") if JOB_CONFIG in os.environ else None


@contextlib.contextmanager
def connected(address: str) -> Iterator["Cluster"]:
    if address == "local" or urlsplit(address).scheme in ("http", "https"):
        raise ShoalError(
            f"{address} is not a cluster's address. Give `auto` or HEAD:6379 on one of its nodes,"
            " or ray://HEAD:10001 elsewhere.",
            Cause.INVALID,
        )
    settle_ray(QUIET)
    _keep_upload_here()
    import ray

    try:
        if address != "auto":
            _knock(address)
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        reason = str(error).strip().rpartition("\n")[2]
        raise ShoalError(f"Cannot reach Ray at {address}: {reason}", Cause.UNAVAILABLE) from None
    try:
        from shoal.serve.cluster.remote import Cluster

        yield Cluster()
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray tries a closed port for minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("expected HOST:PORT")
    socket.create_connection((parts.hostname, parts.port), KNOCK_S).close()


def _keep_upload_here() -> None:
    """Actors would inherit the job's `working_dir`, with any .env and state in it."""
    if JOB_CONFIG in os.environ:
        config = json.loads(os.environ[JOB_CONFIG])
        config["runtime_env"].pop("working_dir", None)
        os.environ[JOB_CONFIG] = json.dumps(config)
