"""The A2A methods, over the gateway. Nothing is kept here, so any replica serves any task."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from a2a import types as a2a
from a2a.server.context import ServerCallContext as Context
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.utils.errors import TaskNotCancelableError, UnsupportedOperationError
from a2a.utils.task import validate_history_length
from starlette.requests import Request

from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.work import JobState, JobStatus
from shoal.serve.a2a import listing, messages, tasks
from shoal.serve.a2a.cards import Cards
from shoal.serve.a2a.errors import translated
from shoal.serve.a2a.parts import is_message, parts_of
from shoal.serve.a2a.push import Webhooks
from shoal.serve.a2a.sending import Sending, is_turned_down
from shoal.serve.callers import Caller
from shoal.serve.gateway import Gateway
from shoal.serve.outside import Outside


class Handler(RequestHandler):
    def __init__(self, gateway: Gateway, token: str, *, no_auth: bool) -> None:
        self.team = gateway.team
        self._gateway = gateway
        self._outside = Outside(self.team.http)
        self._sending = Sending(gateway)
        self.cards = Cards(self.team, no_auth=no_auth)
        self.webhooks = Webhooks(gateway, self._outside, token)

    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: Context
    ) -> a2a.Task | a2a.Message:
        with translated(context):
            waits = not params.configuration.return_immediately
            job, _ = await self._deliver(params, context, waits=waits)
            if waits and not job.state.finished and not job.questions:
                job = await self._gateway.settled(job.id)
            if is_message(job.output) and not params.message.task_id:
                reply = tasks.said(job, "output", parts_of(job.output))
                reply.ClearField("task_id")
                return reply
            return await tasks.task_of(self._gateway, job, params.configuration.history_length)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: Context
    ) -> AsyncGenerator[Event]:
        with translated(context):
            job, content = await self._deliver(params, context, waits=False)
            yield await tasks.task_of(self._gateway, job, params.configuration.history_length)
            if job.state.finished or job.questions:
                return
            live = content.metadata.get("shoal/live") is True
            changes = tasks.changes(self._gateway, job, live=live, ends_at_question=True)
            async with aclosing(changes):
                async for change in changes:
                    yield change

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: Context
    ) -> AsyncGenerator[Event]:
        with translated(context):
            job = await self._find(params.id, context)
            if job.state.finished:
                raise UnsupportedOperationError(f"Task {job.id} is over. Get it instead.")
            yield await tasks.task_of(self._gateway, job)
            async with aclosing(tasks.changes(self._gateway, job)) as changes:
                async for change in changes:
                    yield change

    async def on_get_task(self, params: a2a.GetTaskRequest, context: Context) -> a2a.Task:
        with translated(context):
            validate_history_length(params)
            job = await self._find(params.id, context)
            return await tasks.task_of(self._gateway, job, params.history_length)

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: Context
    ) -> a2a.ListTasksResponse:
        with translated(context):
            agent = _request(context).path_params.get("agent")
            return await listing.page_of(self._gateway, _caller(context), agent, params)

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: Context) -> a2a.Task:
        with translated(context):
            job = await self._find(params.id, context)
            if not job.state.finished:
                job = await self._gateway.ask(q.Cancel(job.id, None))
            if job.state.finished and job.state is not JobState.CANCELED:
                raise TaskNotCancelableError(f"Task {job.id} has {job.state} already.")
            return await tasks.task_of(self._gateway, job)

    async def on_create_task_push_notification_config(
        self, params: a2a.TaskPushNotificationConfig, context: Context
    ) -> a2a.TaskPushNotificationConfig:
        with translated(context):
            job = await self._find(params.task_id, context)
            if is_turned_down(job):
                raise UnsupportedOperationError(f"Task {job.id} was rejected, and never began.")
            await self.webhooks.check(params)
            return await self.webhooks.add(job, params, legacy=_is_legacy(context))

    async def on_get_task_push_notification_config(
        self, params: a2a.GetTaskPushNotificationConfigRequest, context: Context
    ) -> a2a.TaskPushNotificationConfig:
        with translated(context):
            job = await self._find(params.task_id, context)
            for config in await self.webhooks.of(job.id):
                if config.id == params.id:
                    return config
            raise ShoalError("The task has no such webhook.", Cause.NOT_FOUND)

    async def on_list_task_push_notification_configs(
        self, params: a2a.ListTaskPushNotificationConfigsRequest, context: Context
    ) -> a2a.ListTaskPushNotificationConfigsResponse:
        with translated(context):
            job = await self._find(params.task_id, context)
            configs = await self.webhooks.of(job.id)
            return a2a.ListTaskPushNotificationConfigsResponse(configs=configs)

    async def on_delete_task_push_notification_config(
        self, params: a2a.DeleteTaskPushNotificationConfigRequest, context: Context
    ) -> None:
        with translated(context):
            job = await self._find(params.task_id, context)
            await self.webhooks.remove(job.id, params.id)

    async def on_get_extended_agent_card(
        self, params: a2a.GetExtendedAgentCardRequest, context: Context
    ) -> a2a.AgentCard:
        with translated(context):
            return self.cards.extended(_request(context), _caller(context))

    async def _find(self, id: str, context: Context) -> JobStatus:
        if not id:
            raise ShoalError("Give the task's id.", Cause.INVALID)
        return await self._sending.find(_caller(context), id)

    async def _deliver(
        self, params: a2a.SendMessageRequest, context: Context, *, waits: bool
    ) -> tuple[JobStatus, messages.Content]:
        request, message, settings = _request(context), params.message, params.configuration
        validate_history_length(settings)
        webhook = settings.task_push_notification_config
        if pushes := settings.HasField("task_push_notification_config"):
            await self.webhooks.check(webhook)
        content = await messages.read(params, request.scope["body"], self._outside)
        if message.task_id:
            job = await self._sending.follow_up(_caller(context), message, content)
        else:
            job = await self._sending.begin(request, message, content, waits=waits and not pushes)
        if pushes and not is_turned_down(job):
            await self.webhooks.add(job, webhook, legacy=_is_legacy(context))
        return job, content


def _request(context: Context) -> Request:
    request: Request = context.state["request"]
    return request


def _caller(context: Context) -> Caller:
    caller: Caller = _request(context).scope["caller"]
    return caller


def _is_legacy(context: Context) -> bool:
    return not (context.state["headers"]["a2a-version"] or "").startswith("1")
