"""The A2A methods, over the gateway. Nothing is kept here, so any replica serves any task."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import ExitStack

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
from shoal.serve.a2a.sending import Sending, SubmitBy, is_turned_down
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
            submit_by = self._gateway.settle if waits and not _pushes(params) else self._gateway.ask
            job = await self._deliver(params, context, await self._read(params, context), submit_by)
            if waits and not (job.state.finished or job.questions):
                job = await self._gateway.settled(job.id)
            if is_message(job.output) and not params.message.task_id:
                reply = tasks.said(job, "output", parts_of(job.output))
                reply.ClearField("task_id")
                return reply
            return await tasks.task_of(self._gateway, job, params.configuration.history_length)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: Context
    ) -> AsyncGenerator[Event]:
        gateway = self._gateway
        with translated(context), ExitStack() as stack:
            content = await self._read(params, context)
            is_live = content.metadata.get("shoal/live") is True
            updates: AsyncIterator[q.Update] | None = None

            def follow(job: str, after: int) -> AsyncIterator[q.Update]:
                return stack.enter_context(gateway.following(job, None, after if is_live else None))

            def submit_and_follow(submit: q.Submit) -> Awaitable[JobStatus]:
                """In one batch, or the first model call could begin with nobody listening."""
                nonlocal updates
                accepted, updates = gateway.ask(submit), follow(submit.request.id, 0)
                return accepted

            job = await self._deliver(params, context, content, submit_and_follow)
            yield await tasks.task_of(gateway, job, params.configuration.history_length)
            if job.state.finished or job.questions:
                return
            async for change in tasks.changes(gateway, job, updates or follow(job.id, job.cursor)):
                yield change
                if _asks(change):
                    return

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: Context
    ) -> AsyncGenerator[Event]:
        with translated(context):
            job = await self._find(params.id, context)
            if job.state.finished:
                raise UnsupportedOperationError(f"Task {job.id} is over. Get it instead.")
            yield await tasks.task_of(self._gateway, job)
            with self._gateway.following(job.id, None) as updates:
                async for change in tasks.changes(self._gateway, job, updates):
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

    async def _read(self, params: a2a.SendMessageRequest, context: Context) -> messages.Content:
        validate_history_length(params.configuration)
        if _pushes(params):
            await self.webhooks.check(params.configuration.task_push_notification_config)
        return await messages.read(params, _request(context).scope["body"], self._outside)

    async def _deliver(
        self,
        params: a2a.SendMessageRequest,
        context: Context,
        content: messages.Content,
        submit_by: SubmitBy,
    ) -> JobStatus:
        if params.message.task_id:
            job = await self._sending.follow_up(_caller(context), params.message, content)
        else:
            job = await self._sending.begin(_request(context), params.message, content, submit_by)
        if _pushes(params) and not is_turned_down(job):
            webhook = params.configuration.task_push_notification_config
            await self.webhooks.add(job, webhook, legacy=_is_legacy(context))
        return job


def _request(context: Context) -> Request:
    request: Request = context.state["request"]
    return request


def _caller(context: Context) -> Caller:
    caller: Caller = _request(context).scope["caller"]
    return caller


def _pushes(params: a2a.SendMessageRequest) -> bool:
    return params.configuration.HasField("task_push_notification_config")


def _asks(change: Event) -> bool:
    waiting = a2a.TaskState.TASK_STATE_INPUT_REQUIRED
    return isinstance(change, a2a.TaskStatusUpdateEvent) and change.status.state == waiting


def _is_legacy(context: Context) -> bool:
    return not (context.state["headers"]["a2a-version"] or "").startswith("1")
