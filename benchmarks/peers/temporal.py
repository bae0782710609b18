"""Temporal's development server on a SQLite file. Needs the `temporal` command."""

import asyncio
import shutil
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.peers.layers import LayeredRunner


@activity.defn
async def step(text: str) -> str:
    return text


@workflow.defn
class Layered:
    @workflow.run
    async def run(self, text: str, widths: list[int]) -> list[str]:
        def start():
            return workflow.execute_activity(
                step, text, start_to_close_timeout=timedelta(minutes=1)
            )

        layers = [await asyncio.gather(*(start() for _ in range(width))) for width in widths]
        return max(layers, key=len)


@asynccontextmanager
async def runner(folder):
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=shutil.which("temporal"),
        dev_server_database_filename=str(folder / "temporal.db"),
        dev_server_log_level="never",
        dev_server_extra_args=["--sqlite-pragma", "journal_mode=WAL"],
    )
    worker = Worker(
        server.client,
        task_queue="bench",
        workflows=[Layered],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )

    def run_layers(*args):
        return server.client.execute_workflow(
            Layered.run, args=args, id=uuid.uuid4().hex, task_queue="bench"
        )

    async with server, worker:
        yield LayeredRunner(run_layers)
