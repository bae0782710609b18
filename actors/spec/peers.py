"""Agents outside the team: `url:` agents, and those of peers and of the registry."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr

from shoal.actors.spec.base import Section

REMOTE = "shoal.remote"
"""The built-in agent that stands in for every name of the form `peer/agent`."""
REGISTRY = "registry"
"""Takes the peer's place in the name of an agent that registered at run time."""
SCHEMAS = "urn:shoal:schemas:1"
"""A card's extension: each skill's input and output schemas."""
DEDUPLICATES = "urn:shoal:deduplicates:1"
"""A card's extension: the same message sent twice makes one task."""
LOOPBACK = {"127.0.0.1", "localhost", "::1"}


def post_of(name: str) -> str:
    """The member of the staff who runs the tasks that go to this name."""
    return REMOTE if "/" in name else name


def is_outside_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w-]{0,63}/\w[\w-]{0,63}", name) is not None


def url_mistake(url: str) -> str | None:
    """It never quotes the URL, which may hold a secret."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        return "write a URL such as https://agent.example.com/"
    if "@" in parts.netloc or parts.query or parts.fragment:
        return "the URL may hold no password, query or fragment; a secret belongs in a token"
    return None


def _checked_url(url: str) -> str:
    if mistake := url_mistake(url):
        raise ValueError(mistake)
    return url


AgentUrl = Annotated[str, AfterValidator(_checked_url)]


class Peer(Section):
    url: AgentUrl
    """Where the other cluster is served."""
    token: SecretStr | None = None
    """A token of that cluster's."""
