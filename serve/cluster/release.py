"""All that a cluster needs to serve a team, gathered where the team's files and variables are."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import SecretStr

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.loading import load_team, team_variables
from shoal.actors.spec.servers import ServerSpec
from shoal.actors.spec.team import Team
from shoal.serve.cluster.bundle import pack
from shoal.skills.git import is_url

OF_THE_MACHINE = {"HOME", "PATH", "PWD", "TMPDIR", "USER"}
UPLOADED = "_ray_pkg_"
"""How the name of a folder begins that Ray has uploaded, and will delete."""
OUTSIDE_SKILLS = ".skills"


@dataclass(frozen=True)
class Release:
    team: Team = field(repr=False)
    variables: dict[str, str] = field(repr=False)
    bundle: bytes = field(repr=False)
    state: Path | None = None
    """On the head node."""
    store: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls,
        path: Path,
        *,
        model: str | None = None,
        state: Path | None = None,
        store: str | None = None,
        variables: Iterable[str] = (),
    ) -> "Release":
        team = load_team(path, model=model)
        check_name(team.name)
        if team.http.tls:
            message = "`http.tls` is for one machine. On a cluster, end TLS at a load balancer."
            raise ShoalError(message, Cause.INVALID)
        if unset := [name for name in variables if name not in os.environ]:
            raise ShoalError(f"The variable {unset[0]} is not set.", Cause.INVALID)
        for spec in team.needed_models():
            if spec.provider != "local":
                spec.find_key()
        folders, skills = {"": team.folder}, []
        for number, entry in enumerate(team.skills):
            found = (team.folder / entry).resolve()
            if is_url(entry):  # each node clones it
                skills.append(entry)
            elif found.is_relative_to(team.folder):
                skills.append(str(found.relative_to(team.folder)))
            else:  # its last two names make its skills' namespace
                skills.append(str(Path(OUTSIDE_SKILLS, str(number), found.parent.name, found.name)))
                folders[skills[-1]] = found
        try:
            bundle = pack(folders)
        except OSError as error:
            message = f"Cannot read {error.filename}: {error.strerror}."
            raise ShoalError(message, Cause.INVALID) from None
        return cls(
            team.model_copy(update={"skills": skills}),
            _variables(path, team) | {name: os.environ[name] for name in variables},
            bundle,
            state,
            store or os.environ.get("SHOAL_STORE"),
            os.environ.get("SHOAL_TOKEN"),
        )

    def team_at(self, folder: Path) -> Team:
        """The team as it is once its files lie in another folder."""
        servers = {
            name: _moved(server, str(self.team.folder), str(folder))
            for name, server in self.team.servers.items()
        }
        return self.team.model_copy(update={"folder": folder, "servers": servers})


def is_uploaded(path: Path) -> bool:
    return any(part.startswith(UPLOADED) for part in path.resolve().parts)


def check_name(name: str) -> None:
    if name.startswith(UPLOADED):
        message = "Give the team a `name`: its folder's name changes with each upload."
        raise ShoalError(message, Cause.INVALID)


def _variables(path: Path, team: Team) -> dict[str, str]:
    """Those that the team names, those of its models' providers, and OpenTelemetry's."""
    names = {*team_variables(path), *(name for name in os.environ if name.startswith("OTEL_"))}
    for provider in {model.vendor.upper() for model in team.models.values()}:
        names |= {f"{provider}_API_KEY", f"{provider}_BASE_URL"}
    return {name: os.environ[name] for name in names - OF_THE_MACHINE if name in os.environ}


def _moved(server: ServerSpec, old: str, new: str) -> ServerSpec:
    """`${workspaceFolder}` has been filled in by now, with the old folder."""

    def move(text: str) -> str:
        return new if text == old else text.replace(old + os.sep, new + os.sep)

    env = {name: SecretStr(move(it.get_secret_value())) for name, it in server.env.items()}
    places = {key: move(text) for key in ("command", "cwd") if (text := getattr(server, key))}
    return server.model_copy(update={"args": list(map(move, server.args)), "env": env, **places})
