"""The application builder for Serve's config file, which is also what KubeRay takes."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict
from ray import serve

from shoal.serve.cluster import head
from shoal.serve.cluster.proxied import proxied_application
from shoal.serve.cluster.release import Release
from shoal.serve.site import on_head


class Arguments(BaseModel):
    """Serve logs and shows these, so the store and the token come from the environment."""

    model_config = ConfigDict(extra="forbid")

    team: Path = Path()
    model: str | None = None
    state: Path | None = None
    route_prefix: str = "/"
    """The application's own, which Serve does not tell its builder."""


def app(arguments: Arguments) -> serve.Application:
    release = Release.of(arguments.team, model=arguments.model, state=arguments.state)
    deployed = on_head(head.install, release, arguments.route_prefix)
    return proxied_application(deployed.site, deployed.token)
