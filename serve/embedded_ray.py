"""A private Ray on this machine, which contacts nothing outside it.

Ray reads its settings when it is imported, so this module imports it late.
"""

import logging
import os
import re
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partialmethod
from pathlib import Path

import psutil

from shoal.actors.spec.failure import Cause, ShoalError

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # "disabled" is itself reported
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would upload the folder, .env and all
    "RAY_worker_niceness": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it prints a stack at SIGTERM
    "RAY_SERVE_LOG_TO_STDERR": "0",
    "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false",
}
ONE_MACHINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, and no look-up of a route outwards
    "RAY_AUTH_MODE": "token",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
}
OBJECT_STORE_BYTES = 2**30
START_TRIES = 3
NODE_AGENT = re.compile(r"^ray::\w+Agent|/ray/(dashboard|_private/runtime_env)/agent")


def settle_ray(settings: dict[str, str]) -> None:
    assert "ray" not in sys.modules, "Ray was imported before its settings were made"
    os.environ.update(settings)
    from ray._private import worker

    # Whatever `log_to_driver` says, Ray prints its nodes' troubles on stdout, among the results.
    worker._worker_logs_enabled = False


@contextmanager
def embedded_ray() -> Iterator[None]:
    settle_ray(QUIET | ONE_MACHINE)
    import ray
    from ray._private.parameter import RayParams

    # Where another team has the usual port, Ray tries it for three seconds before it goes on.
    RayParams.__init__ = partialmethod(RayParams.__init__, dashboard_agent_listen_port=0)  # type: ignore[assignment, method-assign]
    # Short, since the paths of Ray's sockets have a limit.
    scratch = Path(tempfile.mkdtemp(prefix="shoal-", dir="/tmp" if os.name == "posix" else None))
    try:
        with _private_home(scratch):
            _start(scratch)
        with _sweeper(scratch):
            yield
    finally:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)


def _start(scratch: Path) -> None:
    """On a busy machine, Ray gives up on its own helpers after a time that cannot be set."""
    import ray

    others = set(psutil.Process().children(recursive=True))
    for tries_left in reversed(range(START_TRIES)):
        try:
            ray.init(
                address="local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                object_store_memory=OBJECT_STORE_BYTES,
                _temp_dir=str(scratch),
            )
            return
        except Exception as error:  # a bare one
            if not (tries_left and "timed out" in str(error)):
                raise ShoalError(f"Ray did not start: {error}", Cause.UNAVAILABLE) from None
        for stray in set(psutil.Process().children(recursive=True)) - others:
            with suppress(psutil.Error):
                stray.kill()


@contextmanager
def _sweeper(scratch: Path) -> Iterator[None]:
    """If this process is killed, Ray's two node agents outlive it by minutes, and its files."""
    agents = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.ppid() != os.getpid() and NODE_AGENT.search(" ".join(process.cmdline()[:3])):
                agents.append(str(process.pid))
    script = 'read -r _; kill -9 "$@"; sleep 1; rm -rf "$0"'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, scratch, *agents],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as sweeper:
        try:
            yield
        finally:
            sweeper.kill()


@contextmanager
def _private_home(home: Path) -> Iterator[None]:
    """Ray probes cloud metadata addresses unless it finds this file in its home."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    token = home / ".ray" / "auth_token"  # Ray would make it too, but not quietly
    token.parent.mkdir(mode=0o700)
    token.touch(mode=0o600)
    token.write_text(secrets.token_hex(32))
    real = str(Path.home())
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ["HOME"] = str(home)
    try:
        yield
    finally:
        os.environ["HOME"] = real
