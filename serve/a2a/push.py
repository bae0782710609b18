"""Webhooks: kept in the store, and told of each change at least once by some replica."""

import asyncio
import base64
import hashlib
import logging
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from a2a.compat.v0_3.conversions import to_compat_task
from a2a.types import StreamResponse, TaskPushNotificationConfig
from cryptography.fernet import Fernet, InvalidToken
from google.protobuf.json_format import MessageToDict
from pydantic_core import to_json

from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import digest
from shoal.actors.spec.work import JobStatus
from shoal.serve.a2a.parts import JSON_TYPE, with_integers
from shoal.serve.a2a.sending import scope_of
from shoal.serve.a2a.tasks import gist_of, task_of
from shoal.serve.gateway import Gateway
from shoal.serve.outside import TIMEOUT_S, Outside

OUTBOX = "webhooks"
"""One record for each webhook that has more to hear."""
MAX_WEBHOOKS = 10
MAX_CONFIG_BYTES = 16_384
MAX_POSTS = 100
MAX_TRIES = 36
LONGEST_DELAY_S = 3600
"""Delays double from a second up to this, so the tries span a day."""
CLAIM_S = TIMEOUT_S + 5
SWEEP_S = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    cursor: int = -1
    gist: str = ""
    """With `cursor`, the last status that the webhook took."""
    tries: int = 0
    not_before: float = 0
    claim: str = ""
    """Makes each replica's write differ from any other's, so that only one succeeds."""


class Webhooks:
    def __init__(self, gateway: Gateway, outside: Outside, token: str) -> None:
        self._gateway = gateway
        self._outside = outside
        # URLs and credentials are secrets, so the store holds them encrypted.
        key = hashlib.sha256(b"shoal webhooks " + token.encode()).digest()
        self._cipher = Fernet(base64.urlsafe_b64encode(key))
        self._following: dict[str, asyncio.Task[None]] = {}
        self._posts = asyncio.Semaphore(MAX_POSTS)

    async def check(self, config: TaskPushNotificationConfig) -> None:
        if config.ByteSize() > MAX_CONFIG_BYTES:
            message = f"A webhook's settings take at most {MAX_CONFIG_BYTES} bytes."
            raise ShoalError(message, Cause.INVALID)
        if not all(value.isprintable() for value in _headers(config).values()):
            raise ShoalError("A webhook's token and credentials are one line each.", Cause.INVALID)
        await self._outside.check(config.url)

    async def add(
        self, job: JobStatus, config: TaskPushNotificationConfig, *, legacy: bool
    ) -> TaskPushNotificationConfig:
        config.task_id, config.id = job.id, config.id or digest(config.url)[:16]
        if sum(it.id != config.id for it in await self.of(job.id)) >= MAX_WEBHOOKS:
            raise ShoalError(f"A task has at most {MAX_WEBHOOKS} webhooks.", Cause.INVALID)
        sealed = self._cipher.encrypt(config.SerializeToString()).decode()
        await self._write(job.id, config.id, {"sealed": sealed, "legacy": legacy}, Progress())
        return config

    async def of(self, job: str) -> list[TaskPushNotificationConfig]:
        records = await self._gateway.ask(q.GetRecords(scope_of(job)))
        configs = (self._open(it) for it in records if it.key.startswith("webhook:"))
        return [config for config in configs if config]

    async def remove(self, job: str, id: str) -> None:
        await self._write(job, id, None, None)

    async def deliver_forever(self) -> None:
        """Takes up what other replicas, and earlier lives of this one, were given."""
        try:
            while True:
                with suppress(ShoalError):
                    for record in await self._gateway.ask(q.GetRecords(OUTBOX, values=False)):
                        if record.key not in self._following or self._following[record.key].done():
                            self._start(record.key)
                self._following = {k: it for k, it in self._following.items() if not it.done()}
                await asyncio.sleep(SWEEP_S)
        finally:
            for following in self._following.values():
                following.cancel()

    async def _write(self, job: str, id: str, stored: object, progress: Progress | None) -> None:
        name = f"webhook:{digest(id)}"
        await asyncio.gather(
            self._gateway.ask(q.PutRecord(scope_of(job), name, stored)),
            self._gateway.ask(q.PutRecord(OUTBOX, f"{job}/{name}", progress and asdict(progress))),
        )
        self._start(f"{job}/{name}")

    def _start(self, key: str) -> None:
        if earlier := self._following.get(key):
            earlier.cancel()
        self._following[key] = asyncio.create_task(self._follow(key))

    async def _follow(self, key: str) -> None:
        changed = asyncio.Event()
        try:
            with self._gateway.watching(key.partition("/")[0], None, lambda _: changed.set()):
                while found := await self._gateway.ask(q.GetRecords(OUTBOX, key)):
                    changed.clear()
                    progress = Progress(**found[0].value)
                    if (wait := progress.not_before - time.time()) > 0:
                        await asyncio.sleep(min(wait, CLAIM_S) if not progress.claim else 1)
                    elif not await self._advance(key, progress, found[0].version):
                        await changed.wait()
        except ShoalError as error:
            log.warning("A webhook waits for the next sweep: %s", error)

    async def _advance(self, key: str, progress: Progress, version: int) -> bool:
        """Tries to deliver the job's present status. False if the webhook has had it."""
        ask, (id, name) = self._gateway.ask, key.split("/")
        try:
            job = await ask(q.GetStatus(id, None))
        except ShoalError as error:
            if error.cause is not Cause.NOT_FOUND:
                raise
            await ask(q.PutRecord(OUTBOX, key, None))
            return True
        if job.cursor <= progress.cursor or gist_of(job) == progress.gist:
            return False
        try:
            async with self._posts:
                claim = replace(progress, not_before=time.time() + CLAIM_S, claim=uuid.uuid4().hex)
                version = await ask(q.PutRecord(OUTBOX, key, asdict(claim), version))
                is_done = await self._post(job, name, is_last=progress.tries + 1 == MAX_TRIES)
            if not is_done:
                delay = min(2**progress.tries, LONGEST_DELAY_S)
                after = replace(
                    progress, tries=progress.tries + 1, not_before=time.time() + delay, claim=""
                )
            else:
                after = Progress(job.cursor, gist_of(job))
            value = None if is_done and job.state.finished else asdict(after)
            await ask(q.PutRecord(OUTBOX, key, value, version))
        except ShoalError as error:
            if error.cause is not Cause.REFUSED:  # which means that another replica was first
                raise
        return True

    async def _post(self, job: JobStatus, name: str, *, is_last: bool) -> bool:
        """Whether this status needs no further try."""
        found = await self._gateway.ask(q.GetRecords(scope_of(job.id), name))
        if not (found and (config := self._open(found[0]))):
            return True
        task = await task_of(self._gateway, job)
        if found[0].value["legacy"]:
            body = to_compat_task(task).model_dump(mode="json", by_alias=True, exclude_none=True)
        else:
            body = MessageToDict(StreamResponse(task=task))
        try:
            await self._outside.post(config.url, with_integers(to_json(body)), _headers(config))
        except ShoalError as error:
            fate = "is given up" if is_last else "will be tried again"
            log.warning("A notification for job %s %s: %s", job.id, fate, error)
            return is_last
        return True

    def _open(self, record: q.Record) -> TaskPushNotificationConfig | None:
        try:
            opened = self._cipher.decrypt(record.value["sealed"])
        except InvalidToken:
            log.warning("A webhook was stored under another SHOAL_TOKEN, and cannot be read")
            return None
        return TaskPushNotificationConfig.FromString(opened)


def _headers(config: TaskPushNotificationConfig) -> dict[str, str]:
    headers = {"Content-Type": JSON_TYPE}
    if config.token:
        headers["X-A2A-Notification-Token"] = config.token
    if credentials := config.authentication.credentials:
        headers["Authorization"] = f"{config.authentication.scheme or 'Bearer'} {credentials}"
    return headers
