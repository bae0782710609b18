"""Streamable HTTP with no sessions, so that any ingress replica can take any request."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext
from dataclasses import dataclass

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from shoal.actors.spec import queries as q
from shoal.actors.spec.events import Event
from shoal.actors.spec.submission import Reply, Submission
from shoal.actors.spec.work import Answer, JobStatus
from shoal.serve.callers import Caller
from shoal.serve.gateway import Gateway
from shoal.serve.mcp.server import team_server


@dataclass
class _CallersJobs:
    gateway: Gateway
    caller: Caller

    async def submit(self, submission: Submission) -> str:
        return (await self.gateway.submit(self.caller, submission)).id

    async def status(self, job: str) -> JobStatus:
        return await self.gateway.ask(q.GetStatus(job, self.caller.owner))

    async def reply(self, job: str, reply: Reply) -> JobStatus:
        answer = Answer(reply.action, reply.value, self.caller.name)
        return await self.gateway.ask(q.GiveAnswer(job, self.caller.owner, reply.question, answer))

    async def cancel(self, job: str) -> JobStatus:
        return await self.gateway.ask(q.Cancel(job, self.caller.owner))

    async def events(self, job: str, after: int) -> AsyncGenerator[Event]:
        async with aclosing(self.gateway.updates(job, self.caller.owner, after)) as updates:
            async for update in updates:
                for event in update.events:
                    yield event


async def answer_request(
    gateway: Gateway, caller: Caller, scope: Scope, receive: Receive, send: Send
) -> None:
    """The server lives for one request, and knows only what this caller may use."""
    jobs = _CallersJobs(gateway, caller)
    server = team_server(gateway.team, lambda: nullcontext(jobs), caller.may_use)
    manager = StreamableHTTPSessionManager(
        server, stateless=True, max_request_body_size=gateway.team.http.max_body
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)
