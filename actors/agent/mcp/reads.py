"""The resources and prompts that an agent's `reads` grant."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Iterator
from urllib.parse import unquote

from shoal.actors.agent.mcp.calls import call_server, meta_of
from shoal.actors.agent.mcp.types import Answers, McpResource, McpResult
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, check_arguments, tool_call
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json

PROMPT = "prompt:"
"""Prompts have no URI, so they are granted as if this were their scheme."""
MAX_ENCODINGS = 4

Act = Callable[[Run, str, Arguments], Awaitable[McpResult]]


def read_tools(kit: Kit) -> Iterator[Tool]:
    servers = [name for name in kit.team.servers if _prefixes(kit, name)]
    if not servers:
        return
    text = {"type": "string"}
    about = "List the resources, URI templates and prompts that you may use."
    yield _tool("list_resources", about, _list, servers, {})
    about = "Read a resource. For a template, fill in its {variables}."
    yield _tool("read_resource", about, _read, servers, {"uri": text})
    prefixes = [prefix.rstrip("*") for server in servers for prefix in _prefixes(kit, server)]
    if any(not it or it.startswith(PROMPT) for it in prefixes):
        about, arguments = "Get a listed prompt.", {"arguments": {"type": "object"}}
        yield _tool("get_prompt", about, _prompt, servers, {"name": text}, arguments)


def is_within(uri: str, grant: str) -> bool:
    """The URI is sent as it is, so no way that a server could read it may leave the prefix."""
    prefix = grant.removesuffix("*")
    if not prefix or uri == prefix:
        return True
    if not uri.startswith(prefix):
        return False
    rest = uri[len(prefix) :]
    if grant[-1].isalnum() and rest[0] not in "/?#":  # `pub` does not grant `public`
        return False
    if (path := _decoded(rest)) is None or not path.isprintable():
        return False
    path = prefix.rpartition("/")[2] + path.replace("\\", "/")
    is_whole_scheme = re.fullmatch(r"[\w+.-]+:/*", prefix)
    if "//" in f"/{path}" and not is_whole_scheme:  # joined to a folder, it starts from the root
        return False
    return not any(re.fullmatch(r" *\.\.[. ]*", step) for step in re.split(r"[/?#;&=:]", path))


def _decoded(text: str) -> str | None:
    for _ in range(MAX_ENCODINGS):
        try:
            plainer = unicodedata.normalize("NFKC", unquote(text, errors="strict"))
        except UnicodeDecodeError:
            return None
        if plainer == text:
            return None if re.search(r"%u[0-9a-f]{4}", text, re.IGNORECASE) else text
        text = plainer
    return None


def _prefixes(kit: Kit, server: str) -> list[str]:
    grants = (grant.partition(".") for grant in kit.agent.reads)
    return [prefix for name, _, prefix in grants if name == server]


def _is_granted(run: Run, server: str, uri: str) -> bool:
    return any(is_within(uri, prefix) for prefix in _prefixes(run.kit, server))


def _check_grant(run: Run, server: str, uri: str) -> None:
    if not _is_granted(run, server, uri):
        granted = ", ".join(_prefixes(run.kit, server))
        message = f"{run.kit.name} may not read {uri}. On {server} it may read under: {granted}"
        raise ShoalError(message, Cause.REFUSED)


def _is_offered(run: Run, server: str, resource: McpResource) -> bool:
    fixed = resource.uri.partition("{")[0]
    is_partly_granted = any(prefix.startswith(fixed) for prefix in _prefixes(run.kit, server))
    return _is_granted(run, server, resource.uri) or (resource.is_template and is_partly_granted)


async def _list(run: Run, key: str, arguments: Arguments) -> McpResult:
    server = arguments["server"]
    access = run.kit.servers(server)
    resources = [
        {"template" if it.is_template else "uri": it.uri, "about": it.description or it.name}
        for it in await access.list_resources(server)
        if _is_offered(run, server, it)
    ]
    prompts: list[Json] = [
        {"prompt": it.name, "about": it.description, "arguments": it.parameters}
        for it in await access.list_prompts(server)
        if _is_granted(run, server, PROMPT + it.name)
    ]
    return McpResult(resources + prompts)


async def _read(run: Run, key: str, arguments: Arguments) -> McpResult:
    server, uri = arguments["server"], arguments["uri"]
    _check_grant(run, server, uri)
    return await run.kit.servers(server).read_resource(server, uri, meta_of(run, key))


async def _prompt(run: Run, key: str, arguments: Arguments) -> McpResult:
    server, name = arguments["server"], arguments["name"]
    _check_grant(run, server, PROMPT + name)
    access = run.kit.servers(server)
    return await access.get_prompt(server, name, arguments.get("arguments"), meta_of(run, key))


def _tool(
    name: str,
    description: str,
    act: Act,
    servers: list[str],
    required: dict[str, Json],
    optional: dict[str, Json] | None = None,
) -> Tool:
    required = {"server": {"type": "string", "enum": servers}, **required}
    properties = required | (optional or {})
    parameters = {"type": "object", "properties": properties, "required": list(required)}

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        check_arguments(name, parameters, arguments)

        async def send(given: Arguments, _: Answers | None) -> McpResult:
            check_arguments(name, parameters, given)  # a person or a hook may have changed them
            return await act(run, key, given)

        call = tool_call(run, key, name, repeatable=True, server=arguments["server"])
        return await call_server(run, call, arguments, send)

    return Tool(name, description, parameters, use, read_only=True)
