"""A team's MCP servers: each connected on first use, shared by callers, and replaced when lost."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from mcp_types import RequestParamsMeta

from shoal.actors.agent.mcp import content
from shoal.actors.agent.mcp.connection import Connection
from shoal.actors.agent.mcp.held import Outcome
from shoal.actors.agent.mcp.questions import Responses, converse, without_questions
from shoal.actors.agent.mcp.types import Answers, McpPrompt, McpResource, McpResult, McpTool
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.servers import ServerSpec
from shoal.actors.spec.values import Json, as_text, plain


class McpServers:
    """Every failure is a ShoalError: UNAVAILABLE only if the call surely had no effect, and
    INTERRUPTED if it may have had one."""

    def __init__(self, specs: Mapping[str, ServerSpec], folder: Path) -> None:
        self._specs = specs
        self._folder = folder
        self._connections: dict[str, Connection] = {}
        self._is_closed = False

    async def list_tools(self, server: str) -> list[McpTool]:
        connection = await self._connect(server)
        return list((await connection.tools()).values())

    async def call_tool(
        self,
        server: str,
        tool: str,
        arguments: dict[str, Json],
        meta: dict[str, Json] | None = None,
        answers: Answers | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> McpResult:
        arguments, meta = plain(arguments), plain(meta)
        connection = await self._connect(server)
        try:
            tools = await connection.tools(needing=tool)
        except ShoalError as error:
            if error.cause is Cause.INTERRUPTED:  # the listing was; the call is still unsent
                raise ShoalError(str(error), Cause.UNAVAILABLE) from None
            raise
        if tool not in tools:
            raise ShoalError(f"MCP server '{server}' has no tool '{tool}'.", Cause.NOT_FOUND)

        async def send(state: str | None, responses: Responses) -> Outcome:
            call = partial(connection.call, tool, arguments, meta, state, responses)
            return await connection.request(call, on_progress)

        outcome = await converse(send, tools[tool], answers)
        if isinstance(outcome, dict):
            return McpResult(input_required=outcome)
        if outcome.is_error:
            said = content.error_of(outcome) or f"{tool} failed."
            raise ShoalError(connection.diagnosis.scrub(said))
        try:
            result = content.result_of(outcome.content, outcome.structured_content)
        except ShoalError as error:
            raise ShoalError(f"{tool} ran, but its result is lost. {error}") from None
        value = connection.diagnosis.without_credentials(result.value)
        return replace(result, value=value, tools_changed=connection.tools_changed)

    async def list_resources(self, server: str) -> list[McpResource]:
        """Resources, then templates of resources."""
        connection = await self._connect(server)
        resources = [
            McpResource(item.uri, item.name, item.description or "", item.mime_type)
            for page in await connection.pages(connection.client.list_resources)
            for item in page.resources
        ]
        return resources + [
            McpResource(item.uri_template, item.name, item.description or "", item.mime_type, True)
            for page in await connection.pages(connection.client.list_resource_templates)
            for item in page.resource_templates
        ]

    async def read_resource(
        self, server: str, uri: str, meta: dict[str, Json] | None = None
    ) -> McpResult:
        connection = await self._connect(server)
        read = await connection.request(
            lambda _: connection.client.session.read_resource(
                uri, meta=cast(RequestParamsMeta | None, meta), allow_input_required=True
            )
        )
        result = content.result_of(without_questions(read).contents)
        return replace(result, value=connection.diagnosis.without_credentials(result.value))

    async def list_prompts(self, server: str) -> list[McpPrompt]:
        connection = await self._connect(server)
        pages = await connection.pages(connection.client.list_prompts)
        return [content.prompt_of(prompt) for page in pages for prompt in page.prompts]

    async def get_prompt(
        self,
        server: str,
        name: str,
        arguments: dict[str, Json] | None = None,
        meta: dict[str, Json] | None = None,
    ) -> McpResult:
        """Its value is a list of messages, each with a `role` and a `text`."""
        texts = {key: as_text(value) for key, value in plain(arguments or {}).items()}
        connection = await self._connect(server)
        prompt = await connection.request(
            lambda _: connection.client.session.get_prompt(
                name, texts, meta=cast(RequestParamsMeta | None, meta), allow_input_required=True
            )
        )
        messages = without_questions(prompt).messages
        parts = [(message.role, content.result_of([message.content])) for message in messages]
        return McpResult(
            [{"role": role, "text": part.value} for role, part in parts],
            [image for _, part in parts for image in part.images],
        )

    def stderr_of(self, server: str) -> str:
        """The end of a connected server's stderr, to follow a message."""
        return self._connections[server].diagnosis.last_words()

    async def close(self) -> None:
        self._is_closed = True
        for connection in self._connections.values():
            connection.end()
        if self._connections:
            await asyncio.wait([connection.owner for connection in self._connections.values()])

    async def _connect(self, server: str) -> Connection:
        spec = self._specs.get(server)
        if spec is None or spec.disabled:
            problem = "is disabled" if spec else "is not under mcpServers"
            raise ShoalError(f"MCP server '{server}' {problem}.", Cause.NOT_FOUND)
        known = self._connections.get(server)
        if known and not known.has_ended and await known.is_usable():
            return known
        if known:  # a new process must not meet the old one's locks and ports
            await asyncio.wait([known.owner])
        if self._is_closed:
            raise ShoalError(f"MCP server '{server}' has been shut down.", Cause.UNAVAILABLE)
        if self._connections.get(server) is known:
            self._connections[server] = Connection(server, spec, self._folder)
        connection = self._connections[server]
        if not await connection.is_usable():
            raise connection.diagnosis.error("ended as soon as it started.", Cause.UNAVAILABLE)
        return connection
