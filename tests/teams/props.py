"""What several teams' functions share. Each of those teams has a symlink to this file."""

import time
from pathlib import Path

HERE = Path(__file__).parent


def record(tag, line):
    with (HERE / f"{tag}.log").open("a") as log:
        print(line, file=log)
    return line


def wait_for(gate):
    while not (HERE / f"{gate}.open").exists():
        time.sleep(0.02)


def _held(job, line, gate, idempotency_key):
    record(job, f"{line} {idempotency_key}")
    wait_for(gate)
    return line


async def errand(task, step, gate):
    """A step and a model call, then a step that lasts until the gate opens, then one more."""
    await task.step("first", record, task.job, "first")
    thought = await task.model(task.job)
    held = await task.step(step, _held, task.job, step, gate)
    await task.step("last", record, task.job, "last")
    return [thought, held]
