"""a2a-sdk's own server around an agent that echoes. Its argument is `memory`, or a SQLite file."""

import logging
import os
import socket
import sys

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([Part(text=context.get_user_input())])
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def main(where):
    if where == "memory":
        store = InMemoryTaskStore()
    else:  # one connection, since SQLite's writers otherwise wait on each other's locks
        options = {"pool_size": 1, "max_overflow": 0, "pool_timeout": 600}
        store = DatabaseTaskStore(create_async_engine(f"sqlite+aiosqlite:///{where}", **options))
    logging.disable(logging.WARNING)  # about the card, which nobody reads
    handler = DefaultRequestHandler(Echo(), store, AgentCard(name="echo"))
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
    app = Starlette(routes=create_jsonrpc_routes(handler, "/"))
    uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False)).run([listener])


if __name__ == "__main__":
    main(sys.argv[1])
