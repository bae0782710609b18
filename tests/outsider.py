"""An A2A agent made with the official SDK. A message's first word says what it does."""

import asyncio
import socket
import threading
import time

import uvicorn
from a2a import helpers
from a2a import types as a2a
from a2a.server import routes
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import RedirectResponse, Response


class Outsider(AgentExecutor):
    def __init__(
        self, description="Reads contracts.", *, binding="JSONRPC", version="1.0", streaming=True
    ):
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/"
        self.card = a2a.AgentCard(
            name="outsider",
            description=description,
            version="1",
            supported_interfaces=[
                a2a.AgentInterface(url=self.url, protocol_binding=binding, protocol_version=version)
            ],
            capabilities=a2a.AgentCapabilities(streaming=streaming),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[a2a.AgentSkill(id="read", name="read", description=description, tags=["law"])],
        )
        self.rejects = False
        self.redirect = None
        self.statuses = []
        """HTTP errors for the next POSTs, each alone or with its headers."""
        self.headers = {}
        self.gates = set()
        self.received = []
        self.canceled = []
        self.authorizations = []
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), self.card)
        self._routes = Starlette(
            routes=[
                *routes.create_agent_card_routes(self.card, self._present_card),
                *routes.create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True),
                *routes.create_rest_routes(handler),
            ]
        )
        config = uvicorn.Config(
            self._app, log_config=None, interface="asgi3", timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]], daemon=True)

    def __enter__(self):
        self._thread.start()
        while not self._server.started and self._thread.is_alive():
            time.sleep(0.01)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    def got(self, word):
        """The requests whose text holds this word."""
        return [it for it in self.received if word in it.get_user_input()]

    async def execute(self, context, event_queue):
        self.received.append(context)
        verb, _, rest = context.get_user_input().partition("\n")[0].partition(" ")
        if verb == "bare":
            return await event_queue.enqueue_event(helpers.new_text_message(rest))
        if verb == "late":  # the caller gets no task id until the gate opens
            await self._pass(rest)
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if context.current_task:
            await task.add_artifact([a2a.Part(text=f"you said {context.get_user_input()}")])
            return await task.complete()
        await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        said = task.new_agent_message([a2a.Part(text=rest or "no")])
        if self.rejects or verb == "reject":
            return await task.reject(said)
        if verb == "ask":
            return await task.requires_input(said)
        if verb == "flaky" and rest not in self.gates:
            return await task.failed(said)
        if verb == "remark":
            await task.start_work(said)
            return await task.complete()
        await task.start_work()
        if verb in ("wait", "late"):
            await self._pass(rest if verb == "wait" else "never")
        data = [part for part in context.message.parts if part.HasField("data")]
        huge = [helpers.new_data_part({"id": 2**53 + 1})] if verb == "huge" else []
        await task.add_artifact(huge or data or [a2a.Part(text=f"read {rest}")])
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.canceled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def _pass(self, gate):
        while gate not in self.gates:
            await asyncio.sleep(0.02)

    async def _present_card(self, _):
        return self.card

    async def _app(self, scope, receive, send):
        app = self._routes
        if scope["type"] == "http":
            self.headers = dict(scope["headers"])
            self.authorizations.append(self.headers.get(b"authorization"))
            if self.redirect:
                app = RedirectResponse(self.redirect + scope["path"].lstrip("/"))
            elif self.statuses and scope["method"] == "POST":
                status = self.statuses.pop(0)
                status, headers = status if isinstance(status, tuple) else (status, None)
                app = Response(self.authorizations[-1], status, headers)
        await app(scope, receive, send)
