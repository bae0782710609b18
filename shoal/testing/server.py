"""The scripted model server."""

import asyncio
import inspect
import itertools
import math
import resource
import socket
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self, cast

import uvloop
from aiohttp import web
from pydantic_core import from_json, to_json

from shoal.actors.spec.chat import Usage
from shoal.testing import anthropic, meter, openai, openai_responses
from shoal.testing.script import Answer, Call, Cut, Drop, Fault, Request, Script
from shoal.testing.wire import Completion, Dialect, Rejected, require

_MAX_BODY_BYTES = 32 * 2**20
_BACKLOG = 8192
_JSON = "application/json"


class ScriptedModel:
    """Answers as OpenAI and Anthropic do, from a script, on loopback in a thread of its own."""

    def __init__(
        self,
        script: Script = (),
        *,
        port: int = 0,
        latency: float = 0,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        context: int | None = None,
        api_key: str | None = None,
        record: bool = True,
    ) -> None:
        self.script = script
        self.port = port
        self.latency = latency
        self.context = context
        self.api_key = api_key
        self.record = record
        self.requests: list[Request] = []
        """Those that reached the script; none if `record` is off."""
        self.request_count = 0
        self.rejected: list[str] = []
        """Why each request that a real service would not take was turned away."""
        self.tokens = 0
        self.rate_limited = 0
        self.concurrency = 0
        self.peak_concurrency = 0
        self._request_window = meter.Window(requests_per_minute)
        self._token_window = meter.Window(tokens_per_minute)
        self._mistake: BaseException | None = None
        self._ids = itertools.count(time.time_ns())  # Distinct across restarts of the server.

    @property
    def url(self) -> str:
        """The `base_url` for an `openai:` or `openai_responses:` model."""
        return f"{self.anthropic_url}/v1"

    @property
    def anthropic_url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def script(self) -> Script:
        return self._script

    @script.setter
    def script(self, script: Script) -> None:
        if isinstance(script, str) or not (callable(script) or isinstance(script, Sequence)):
            raise TypeError("A script is a list of replies, or a function of the request.")
        self._unused = deque(() if callable(script) else script)
        self._script = script

    def verify(self) -> None:
        """Raises if the script failed, ran out or has replies left. Leaving `with` does this."""
        mistake, self._mistake = self._mistake, None
        if mistake:
            raise mistake
        if self._unused:
            why = f" The last request rejected: {self.rejected[-1]}" if self.rejected else ""
            raise AssertionError(f"The script has unused replies: {list(self._unused)}.{why}")

    def __enter__(self) -> Self:
        _allow_many_connections()
        listener = socket.create_server(("127.0.0.1", self.port), backlog=_BACKLOG)
        self.port = listener.getsockname()[1]
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(
            target=lambda: uvloop.run(self._serve(listener)), name="scripted-model", daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stop.set_result(None)
        self._thread.join()
        if error is None:
            self.verify()
        elif self._mistake:
            error.add_note(f"The model's script had failed: {self._mistake!r}")

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.router.add_post("/v1/chat/completions", partial(self._handle, openai))
        app.router.add_post("/v1/responses", partial(self._handle, openai_responses))
        app.router.add_post("/v1/messages", partial(self._handle, anthropic))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        await asyncio.wrap_future(self._stop)
        await runner.cleanup()

    async def _handle(self, dialect: Dialect, http: web.Request) -> web.StreamResponse:
        try:
            body = await http.read()
        except ConnectionError:
            return web.Response(status=400)
        tokens = meter.input_tokens(body)
        try:
            request = self._check(dialect, http, body, tokens)
        except Rejected as rejected:
            if self.record:
                self.rejected.append(str(rejected))
            return _error(dialect, rejected.fault)
        if fault := self._admit(tokens):
            self.rate_limited += 1
            return _error(dialect, fault)
        self.request_count += 1
        if self.record:
            self.requests.append(request)
        self.concurrency += 1
        self.peak_concurrency = max(self.peak_concurrency, self.concurrency)
        try:
            return await self._respond(dialect, http, request, tokens)
        finally:
            self.concurrency -= 1

    def _check(self, dialect: Dialect, http: web.Request, body: bytes, tokens: int) -> Request:
        headers = http.headers
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.api_key is not None and key != self.api_key:
            raise Rejected("The API key is missing or wrong.", 401)
        try:
            request = dialect.parse(from_json(body, allow_inf_nan=False), len(body), headers)
        except KeyError as error:
            raise Rejected(f"The field {error} is required.") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise Rejected(f"The request is malformed: {error}") from None
        require(request.model and isinstance(request.model, str), "model must be a name.")
        cap = request.max_tokens or 0
        if self.context is not None and tokens + cap > self.context:
            raise dialect.overflow(tokens, cap, self.context)
        return request

    def _admit(self, tokens: int) -> Fault | None:
        now, limit = time.monotonic(), self._token_window.limit
        if limit is not None and tokens > limit:
            return Fault(429, message=f"Request too large: {tokens} tokens, {limit} a minute.")
        wait = max(self._request_window.wait_for(1, now), self._token_window.wait_for(tokens, now))
        if wait > 0:
            return Fault(429, wait, "Rate limit reached.")
        self._request_window.spend(1, now)
        self._token_window.spend(tokens, now)
        return None

    async def _respond(
        self, dialect: Dialect, http: web.Request, request: Request, tokens: int
    ) -> web.StreamResponse:
        move = await self._next_move(request)
        if isinstance(move, Fault):
            return _error(dialect, move)
        if isinstance(move, Drop):
            self.tokens += tokens
            return _hang_up(http, web.Response())
        answer = Answer(move.text) if isinstance(move, Cut) else move
        completion = self._complete(answer, request, tokens)
        if latency := self.latency if answer.latency is None else answer.latency:
            await asyncio.sleep(latency)
        if request.body.get("stream"):
            kind, (start, ending) = "text/event-stream", dialect.stream(completion)
        else:
            whole = to_json(dialect.whole(completion))
            kind, start, ending = _JSON, whole[: len(whole) // 2], whole[len(whole) // 2 :]
        if not isinstance(move, Cut):
            return web.Response(body=start + ending, content_type=kind)
        response = web.StreamResponse(headers={"Content-Type": kind})
        with suppress(ConnectionError):
            await response.prepare(http)
            await response.write(start)
        return _hang_up(http, response)

    async def _next_move(self, request: Request) -> Answer | Fault | Drop | Cut:
        try:
            if callable(script := self._script):
                made = script(request)
                return _in_full(await made if inspect.isawaitable(made) else made)
            if not self._unused:
                raise AssertionError(f"The script has no reply left for {request.messages[-1:]}.")
            return _in_full(self._unused.popleft())
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # pytest.fail raises no Exception.
            self._mistake = self._mistake or error
            return Fault(400, message=f"The script failed: {error!r}")  # No client retries a 400.

    def _complete(self, answer: Answer, request: Request, input_tokens: int) -> Completion:
        """Tokens count from here, as they do at a real service, even if the caller has gone."""
        answer, output_tokens = meter.within_cap(answer, request.max_tokens)
        self.tokens += input_tokens + output_tokens
        self._token_window.spend(output_tokens, time.monotonic())
        if answer.calls:
            calls = [
                Call(c.name, c.arguments, f"call_{next(self._ids):x}" if c.id is None else c.id)
                for c in answer.calls
            ]
            answer = replace(answer, calls=calls)
        usage = Usage(input_tokens, output_tokens)
        return Completion(f"{next(self._ids):x}", request, answer, usage)


def _in_full(move: object) -> Answer | Fault | Drop | Cut:
    match move:
        case Answer() | Fault() | Drop() | Cut():
            return move
        case str():
            return Answer(move)
        case Call():
            return Answer(calls=[move])
        case [*calls] if all(isinstance(each, Call) for each in calls):
            return Answer(calls=cast(list[Call], calls))
    raise TypeError(f"A script replies with text, calls, Answer, Fault, Drop or Cut, not {move!r}.")


def _error(dialect: Dialect, fault: Fault) -> web.Response:
    headers = {}
    if fault.retry_after is not None:
        headers["retry-after"] = str(math.ceil(fault.retry_after))
        headers["retry-after-ms"] = str(math.ceil(fault.retry_after * 1000))
    body = to_json(dialect.error(fault))
    return web.Response(status=fault.status, body=body, headers=headers, content_type=_JSON)


def _hang_up(http: web.Request, response: web.StreamResponse) -> web.StreamResponse:
    if http.transport:
        http.transport.close()
    return response


def _allow_many_connections() -> None:
    """Each request in flight holds a descriptor, and the usual allowance is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
