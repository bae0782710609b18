"""The Python client."""

import asyncio
import os
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
from pydantic import TypeAdapter, ValidationError

from shoal.actors.spec.events import Event
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.files import File, JobPath
from shoal.actors.spec.outline import KeptPlan
from shoal.actors.spec.peers import LOOPBACK, url_mistake
from shoal.actors.spec.queries import JobPage
from shoal.actors.spec.submission import Reply, Submission
from shoal.actors.spec.values import Json, plain
from shoal.actors.spec.work import JobDetail, JobStatus
from shoal.batching import Submitter, Watcher, run_rows
from shoal.serve.state_folder import StateFolder
from shoal.wire import Wire, tls_settings

PATIENCE_S = 30
SILENCE_S = 90
"""A wait this silent is asked for again, since its connection may be lost without a sign."""

_STATUS = TypeAdapter(JobStatus)
_DETAIL = TypeAdapter(JobDetail)
_PAGE = TypeAdapter(JobPage)
_PLANS = TypeAdapter(list[KeptPlan])
_FILES = TypeAdapter(dict[JobPath, File])


@asynccontextmanager
async def connect(
    url: str | None = None,
    token: str | None = None,
    *,
    patience: float = PATIENCE_S,
    transport: httpx2.AsyncBaseTransport | None = None,
) -> AsyncIterator["Client"]:
    """By default SHOAL_URL and SHOAL_TOKEN, or else the team served from the current folder.

    A team that cannot be reached is tried again for `patience` seconds.
    """
    state = StateFolder.of(Path.cwd())
    server = state.server()
    if not (url := url or os.environ.get("SHOAL_URL") or (server.url if server else None)):
        raise ShoalError("No team is served from this folder; give a URL.", Cause.INVALID)
    if url_mistake(url):
        raise ShoalError(f"'{url}' is not a URL such as http://127.0.0.1:8000.", Cause.INVALID)
    token = token or state.token_for(url)
    headers = {"Content-Type": "application/json"}
    async with httpx2.AsyncClient(
        base_url=url,
        headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
        timeout=httpx2.Timeout(SILENCE_S, connect=10),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=4),
        trust_env=urlsplit(url).hostname not in LOOPBACK,
        transport=transport,
        verify=tls_settings(),
    ) as http:
        client = Client(Wire(http, patience))
        try:
            yield client
        finally:
            await client.close()


class Client:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.watcher = Watcher(wire)
        self._submitter = Submitter(wire)

    async def submit(
        self,
        text: str = "",
        *,
        to: str | None = None,
        input: object = None,
        files: Mapping[str, bytes] | None = None,
        **options: Any,
    ) -> "Job":
        """Returns once the job is on disk. `options` are the other fields of `Submission`."""
        options["message_id"] = options.get("message_id") or uuid.uuid4().hex
        try:
            if files:
                options["files"] = {path: File.of(content) for path, content in files.items()}
            submission = Submission(text=plain(text), to=to, input=plain(input), **options)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ShoalError(
                ": ".join([*map(str, problem["loc"][:1]), problem["msg"]]), Cause.INVALID
            ) from None
        return Job(self, (await self._submitter.submit(submission)).id)

    async def enqueue(self, text: str = "", **request: Any) -> "Job":
        """As `submit`, but a full queue is waited out."""
        while True:
            try:
                return await self.submit(text, **request)
            except ShoalError as error:
                if error.cause is not Cause.RATE_LIMITED:
                    raise
                await asyncio.sleep(error.failure.retry_after or 1)

    async def map(
        self, inputs: Iterable[object], *, to: str | None = None, text: str = "", **options: Any
    ) -> list[Json]:
        """One job for each input; a string is the job's text. Gives the outputs in order.

        A job that fails leaves its `ShoalError` in its place.
        """
        outputs: dict[int, Json] = {}

        async def run(row: tuple[int, object]) -> None:
            index, item = row
            words, given = (item, None) if isinstance(item, str) else (text, item)
            try:
                job = await self.enqueue(words, to=to, input=given, **options)
                outputs[index] = await job.result()
            except ShoalError as error:
                outputs[index] = error

        await run_rows(run, enumerate(inputs))
        return [outputs[index] for index in range(len(outputs))]

    def job(self, id: str) -> "Job":
        return Job(self, id)

    async def jobs(self, **filters: object) -> JobPage:
        """Filters: `state`, `context_id`, `confidence_below`; and `limit` and `before` to page."""
        return _PAGE.validate_json(await self.wire.get("/api/jobs", **filters))

    async def plans(self) -> list[KeptPlan]:
        return _PLANS.validate_json(await self.wire.get("/api/plans"))

    async def prune(self, older_than: float | str) -> int:
        return int(await self.wire.request("POST", "/api/prune", {"older_than": older_than}))

    async def close(self) -> None:
        await self._submitter.close()
        await self.watcher.close()


class Job:
    def __init__(self, client: Client, id: str) -> None:
        self.id = id
        self._client = client
        self._wire = client.wire

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    async def result(self) -> Json:
        """The output, once the job is over, however long it waits for people on the way."""
        status = await self._client.watcher.arrival(self.id, "finished")
        if status.error:
            raise ShoalError.of(status.error)
        return status.output

    async def wait(self) -> JobStatus:
        """The status, once the job is over or wants a person."""
        return await self._client.watcher.arrival(self.id, "settled")

    async def status(self) -> JobStatus:
        return _STATUS.validate_json(await self._wire.get(self._path("/status")))

    async def detail(self) -> JobDetail:
        """The status, with every task and side effect."""
        return _DETAIL.validate_json(await self._wire.get(self._path("")))

    def events(self, after: int = 0) -> AsyncGenerator[Event]:
        """The job's log, then what happens live until it is over. Each event comes once."""
        return self._client.watcher.events(self.id, after)

    async def files(self) -> dict[str, bytes]:
        """The job's files that its agents wrote."""
        files = _FILES.validate_json(await self._wire.get(self._path("/files")))
        return {path: file.content for path, file in files.items() if file.written_by}

    async def amend(self, text: str) -> JobStatus:
        """Sends a changed requirement to the job's unfinished work."""
        return await self._post("/amendments", {"text": plain(text)})

    async def answer(self, value: object, *, question: str | None = None) -> JobStatus:
        """Answers a question, or gives the result of a call whose outcome is unknown."""
        return await self._post("/answers", Reply(question=question, value=plain(value)))

    async def approve(self, value: object = None, *, question: str | None = None) -> JobStatus:
        """`value` edits a call's arguments, or sets a top-up such as `{"tokens": 50_000}`."""
        reply = Reply(question=question, action="approve", value=plain(value))
        return await self._post("/answers", reply)

    async def reject(self, reason: str | None = None, *, question: str | None = None) -> JobStatus:
        return await self._post("/answers", Reply(question=question, action="reject", value=reason))

    async def cancel(self, task: int = 0) -> JobStatus:
        """Cancels the job, or only the task with this number."""
        return await self._post("/cancel", task=task)

    async def pause(self) -> JobStatus:
        return await self._post("/pause")

    async def resume(self) -> JobStatus:
        return await self._post("/resume")

    async def retry(self) -> JobStatus:
        """Runs again only what failed."""
        return await self._post("/retry")

    async def fork(self, step: str) -> "Job":
        """A new job that keeps what came before this step."""
        return Job(self._client, (await self._post("/forks", {"step": step})).id)

    def _path(self, rest: str) -> str:
        return f"/api/jobs/{quote(self.id, safe='')}{rest}"

    async def _post(self, rest: str, body: Json = None, **parameters: Any) -> JobStatus:
        reply = await self._wire.request("POST", self._path(rest), body, **parameters)
        return _STATUS.validate_json(reply)
