"""From a path to a checked Team: read, fill in, validate, check, and report with lines."""

import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from shoal.actors.spec.base import Section
from shoal.actors.spec.checks import KeyPath, Problem, team_problems, unknown
from shoal.actors.spec.failure import MAX_MESSAGE_CHARS, Cause, ShoalError
from shoal.actors.spec.loading.env_file import load_env, read_env
from shoal.actors.spec.loading.mcp_file import (
    editor_builtins,
    misspelt_keys,
    read_servers,
    without_disabled_settings,
)
from shoal.actors.spec.loading.reading import Reading
from shoal.actors.spec.loading.shapes import team_shape
from shoal.actors.spec.loading.source import refusal
from shoal.actors.spec.loading.validation import MAX_PROBLEMS, validate
from shoal.actors.spec.loading.variables import conceal
from shoal.actors.spec.loading.yaml_file import read_yaml
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.team import Agent, Team
from shoal.actors.spec.values import Json

_MAX_LINE_CHARS = 1000


def load_team(path: Path, *, model: str | None = None) -> Team:
    """The team in this file or folder. `model` replaces its default model."""
    file = _TeamFile(path)
    if model == "default":
        model = None
    if model is not None:
        file.forget_default_model()
    data = file.values()
    file.add_env_files(data)
    problems = file.reading.problems
    team, misfits = validate(data, file.folder)
    if team is not None:
        team = team if model is None else _with_default(team, model)
        misfits += islice(team_problems(team), MAX_PROBLEMS)
    # A value that could not be read fails later rules too, which would only confuse.
    unread = {problem.path for problem in problems}
    problems += [it for it in misfits if it.path not in unread or "unknown key" in it.message]
    if team is None or problems or file.mistakes:
        raise ShoalError(file.report(problems), Cause.INVALID)
    return team


def team_variables(path: Path) -> list[str]:
    """The environment variables that the team names, whether or not they are set."""
    file = _TeamFile(path)
    file.values()
    return sorted(file.variables_under(()))


def team_name(path: Path) -> str:
    """The team's name, even if the variables that the team names are not set."""
    return str(_TeamFile(path).values()["name"])


class _TeamFile:
    def __init__(self, path: Path) -> None:
        self.path = _find(path)
        self.folder = self.path.parent.resolve()
        self.reading = Reading()
        load_env(self.path.with_name(".env"))
        self.root, self.mistakes = read_yaml(self.path)
        if not isinstance(self.root.value, dict):
            raise refusal(self.path, self.root.line, "expected a mapping with the key `agents`")

    def forget_default_model(self) -> None:
        """The variables of a model that is replaced need not be set."""
        if models := self.root.entries.get("models"):
            models.entries.pop("default", None)

    def values(self) -> dict[str, Json]:
        self._include_servers()
        data: dict[str, Json] = self.reading.value(self.root, team_shape())
        data.setdefault("name", "-".join(re.findall(r"\w+", self.folder.name))[:64] or "team")
        if isinstance(models := data.setdefault("models", {}), dict):
            models.setdefault("default", "local")
        return data

    def _include_servers(self) -> None:
        servers = self.root.entries.get("mcpServers")
        if servers is None:
            return
        self.reading.server_builtins = editor_builtins(self.folder, self.folder)
        if isinstance(servers.value, str) and servers.value:
            written = self.reading.value(servers, team_shape()["name"], ("mcpServers",))
            file = self.path.parent / Path(str(written)).expanduser()
            if not file.is_file():
                missing = Problem(("mcpServers",), f"there is no file {file}")
                raise ShoalError(self.report(self.reading.problems or [missing]), Cause.INVALID)
            servers, self.reading.server_builtins = read_servers(file, self.folder)
        else:
            self.reading.problems += misspelt_keys(servers)
        self.root.entries["mcpServers"] = without_disabled_settings(servers)

    def add_env_files(self, data: dict[str, Json]) -> None:
        """Cursor and VS Code let a server take its environment from `envFile`."""
        for name in self.root.nearest(("mcpServers",)).entries if "mcpServers" in data else ():
            match server := data["mcpServers"][name]:
                case {"envFile": str(written)} if isinstance(env := server.get("env", {}), dict):
                    server["env"] = read_env(self.path.parent / written) | env

    def variables_under(self, path: KeyPath) -> set[str]:
        uses = self.reading.variables.items()
        return {name for at, names in uses if at[: len(path)] == path for name in names}

    def report(self, problems: list[Problem]) -> str:
        placed = [(self.path, line, problem) for line, problem in self.mistakes]
        for problem in problems:
            node = self.root.nearest(problem.path)
            placed.append((node.file, node.line, problem))
        placed = sorted(dict.fromkeys(placed), key=lambda it: (it[0] != self.path, it[1]))
        more = "... and more problems, once these are fixed"
        lines, room = [], MAX_MESSAGE_CHARS - len(more)
        for file, line, problem in placed:
            message = conceal(problem.message, self.variables_under(problem.path))
            lines.append(f"{file}:{line}: {Problem(problem.path, message)}"[:_MAX_LINE_CHARS])
            if (room := room - len(lines[-1]) - 1) < 0:
                lines[-1] = more
                break
        return "\n".join(lines)


def _find(path: Path) -> Path:
    for file in (path / "team.yaml", path / "team.yml") if path.is_dir() else (path,):
        if file.is_file():
            return file
    raise ShoalError(f"There is no team file at {path}; `shoal init` writes one.", Cause.INVALID)


def _with_default(team: Team, choice: str) -> Team:
    if choice not in team.models:
        try:
            chosen = ModelSpec(use=choice)
        except ValidationError:
            message = f"--model: {unknown('model', choice, team.models)} (or write provider:NAME)"
            raise ShoalError(message, Cause.INVALID) from None
        return team.model_copy(update={"models": team.models | {"default": chosen}})
    chosen = team.models[choice]
    if "default" in team.models_of(Agent(description=choice, model=choice)):
        chosen = chosen.model_copy(update={"fallback": None})
    # Under two names, one model would get its rate limits twice.
    models = _repointed(team.models | {"default": chosen}, "fallback", choice)
    agents = _repointed(team.agents, "model", choice)
    planning = _repointed({"planning": team.planning}, "model", choice)
    return team.model_copy(update={"models": models, "agents": agents, **planning})


def _repointed(sections: Mapping[str, Section], key: str, old: str) -> dict[str, Section]:
    return {
        name: it.model_copy(update={key: "default"}) if getattr(it, key) == old else it
        for name, it in sections.items()
    }
