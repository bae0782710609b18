"""The MCP config files of Claude Desktop, Claude Code and its plugins, Cursor and VS Code."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import jsonc  # type: ignore[import-untyped]

from shoal.actors.spec.checks import Problem, unknown
from shoal.actors.spec.loading.reading import SWITCHES
from shoal.actors.spec.loading.shapes import team_shape
from shoal.actors.spec.loading.source import MAX_CONFIG_DEPTH, TOO_DEEP, Node, read_text, refusal
from shoal.actors.spec.loading.variables import escaped
from shoal.actors.spec.values import Json

_STRING = re.compile(r'"(?:\\.|[^"\\])*"')


def read_servers(file: Path, team_folder: Path) -> tuple[Node, dict[str, str]]:
    """The file's servers, and what the variables of the editor that wrote it stand for."""
    root = _Reader(file).document()
    if not isinstance(root.value, dict):
        raise refusal(file, 1, 'expected an object such as {"mcpServers": {...}}')
    # VS Code's settings.json has the same layout under "mcp".
    settings = root.nearest(("mcp",))
    top = settings if "servers" in settings.entries else root
    # A plugin's file has the servers' names at the top.
    servers = top.entries.get("mcpServers") or top.entries.get("servers") or top
    home = file.resolve().parent
    project = home.parent if home.name in (".vscode", ".cursor") else team_folder
    plugin = home.parent if home.name == ".claude-plugin" else home
    return servers, editor_builtins(project, plugin) | _inputs(top)


def misspelt_keys(servers: Node) -> Iterator[Problem]:
    """A server may have keys for other tools, so only near misses of ours are mistakes."""
    for name, server in servers.entries.items():
        known = team_shape()["mcpServers"][name].keys
        for key in server.entries.keys() - known:
            if get_close_matches(key, known, cutoff=0.75):
                yield Problem(("mcpServers", name, key), unknown("key", key, known))


def without_disabled_settings(servers: Node) -> Node:
    """A server that is switched off needs none of its variables."""
    kept = {
        name: replace(server, value={"disabled": replace(server, value="true", bare=True)})
        for name, server in servers.entries.items()
        if _says(server, "disabled", True) or _says(server, "enabled", False)
    }
    return replace(servers, value=servers.entries | kept) if kept else servers


def _says(server: Node, key: str, wanted: bool) -> bool:
    return key in server.entries and SWITCHES.get(str(server.entries[key].value).lower()) is wanted


def editor_builtins(project: Path, plugin: Path) -> dict[str, str]:
    places = {
        "workspaceFolder": project,
        "workspaceFolderBasename": project.name,
        "userHome": Path("~").expanduser(),
        "pathSeparator": os.sep,
        "/": os.sep,
        "CLAUDE_PROJECT_DIR": project,
        "CLAUDE_PLUGIN_ROOT": plugin,
    }
    return {name: escaped(str(place)) for name, place in places.items()}


def _inputs(top: Node) -> dict[str, str]:
    """VS Code prompts for `${input:api-key}`. Here it is read from API_KEY."""
    found = {}
    inputs = top.entries.get("inputs")
    for prompt in inputs.value if inputs and isinstance(inputs.value, list) else []:
        fields = {key: it.value for key, it in prompt.entries.items() if isinstance(it.value, str)}
        if "id" in fields:
            name = re.sub(r"\W|^(?=\d)", "_", fields["id"], flags=re.ASCII).upper()
            default = f":-{fields['default']}" if "default" in fields else ""
            found[f"input:{fields['id']}"] = f"${{{name}{default}}}"
    return found


class _Reader:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._text = read_text(file)
        self._offset = 0
        self._line = 1

    def document(self) -> Node:
        try:
            # Objects come as tuples of pairs, to show repeated keys; numbers, as they were written.
            data = jsonc.loads(
                self._text, object_pairs_hook=tuple, parse_int=_Bare, parse_float=_Bare
            )
        except json.JSONDecodeError as error:
            raise refusal(self._file, self._line_of(error), f"invalid JSON: {error.msg}") from None
        except RecursionError:
            raise refusal(self._file, 1, TOO_DEEP) from None
        return self._node(data, 0)

    def _node(self, data: Json, depth: int) -> Node:
        line = self._line
        if depth > MAX_CONFIG_DEPTH:
            raise refusal(self._file, line, TOO_DEEP)
        if isinstance(data, tuple):
            return Node(self._entries(data, depth), self._file, line)
        if isinstance(data, list):
            return Node([self._node(item, depth + 1) for item in data], self._file, line)
        if isinstance(data, str):
            return Node(str(data), self._file, line, bare=isinstance(data, _Bare))
        return Node(json.dumps(data), self._file, line, bare=True)

    def _entries(self, pairs: tuple[tuple[str, Json], ...], depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for key, value in pairs:
            self._advance_to(json.dumps(key, ensure_ascii=False))
            if key in entries:
                message = f"{key}: the key is already on line {entries[key].line}; keep one of them"
                raise refusal(self._file, self._line, message)
            if value is not None:
                entries[key] = self._node(value, depth + 1)
        return entries

    def _line_of(self, error: json.JSONDecodeError) -> int:
        """The error's own line number is that of the text with its comments taken out."""
        end = 0
        for string in _STRING.finditer(error.doc, 0, error.pos):
            self._advance_to(string[0])
            end = string.end()
        return self._line + error.doc.count("\n", end, error.pos)

    def _advance_to(self, written: str) -> None:
        """The parser reports no positions, but it gives the keys in the order of the text."""
        if (found := self._text.find(written, self._offset)) >= 0:
            self._line += self._text.count("\n", self._offset, found)
            self._offset = found + len(written)


class _Bare(str):
    """A number's own digits."""
