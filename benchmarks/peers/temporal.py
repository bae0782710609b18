"""Temporal's development server on a SQLite file. Needs the `temporal` command.

Local activities would be faster, but their results are not committed before the next one starts.
"""

import asyncio
import shutil
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.peers.layers import LayeredRunner

# With the server's defaults, its 20 polls a second for new tasks make a hop take 100 ms.
SERVER_OPTIONS = [
    "--sqlite-pragma=journal_mode=WAL",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
]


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
        dev_server_extra_args=SERVER_OPTIONS,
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
            Layered.run,
            args=args,
            id=uuid.uuid4().hex,
            task_queue="bench",
            request_eager_start=True,
        )

    async with server, worker:
        yield LayeredRunner(run_layers)
