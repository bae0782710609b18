"""The `mcpServers:` block of team.yaml, whose entries may come from other tools' config files."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from shoal.actors.spec.base import Seconds, Section

Transport = Literal["stdio", "http", "sse"]

_TRANSPORTS = {
    "local": "stdio",
    "remote": "http",
    "streamable-http": "http",
    "streamable_http": "http",
    "streamablehttp": "http",
}


def _spelled(value: object) -> object:
    """YAML and JSON turn `8080` and `true` into values, but a process takes only text."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


_Text = Annotated[str, BeforeValidator(_spelled)]
_Secret = Annotated[SecretStr, BeforeValidator(_spelled)]


class ClientCredentials(Section):
    """OAuth's grant for machines."""

    issuer: str
    """The authorization server's URL. The secret goes nowhere else, whatever the server says."""
    client_id: _Text
    client_secret: _Secret
    scopes: list[str] = []


class Tls(Section):
    """PEM files, relative to the team's folder."""

    cert: str | None = None
    """The client's certificate."""
    key: str | None = None
    """Its private key, unless `cert` holds that too."""
    ca: str | None = None
    """The authorities to trust, instead of the system's."""

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key and not self.cert:
            raise ValueError("`key` needs `cert`")
        return self


class ServerTimeouts(Section):
    connect: Seconds = 60
    """For starting or connecting, which may include a download by npx or uvx."""
    silence: Seconds = 120
    """During a call. Each report of progress starts it anew."""
    total: Seconds = 3600
    """The longest call, whatever progress it reports."""


class ServerSpec(Section):
    model_config = ConfigDict(extra="ignore")

    type: Transport = "stdio"
    """By default `stdio` with a `command`, and `http` with a `url`."""
    command: str | None = None
    args: list[_Text] = []
    env: dict[str, _Secret] = {}
    cwd: str | None = None
    """Where the command starts, relative to the team's folder."""
    url: str | None = Field(default=None, repr=False)
    headers: dict[str, _Secret] = {}
    client_credentials: ClientCredentials | None = None
    tls: Tls | None = None
    timeouts: ServerTimeouts = ServerTimeouts()
    replicate: bool = False
    """Start a stdio server on each replica, instead of once for the team."""
    disabled: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_any_dialect(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        entry = {key: item for key, item in value.items() if item is not None}
        if url := entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl"):
            entry["url"] = url
        named = str(entry.get("type") or entry.get("transport") or ("http" if url else "stdio"))
        entry["type"] = _TRANSPORTS.get(named.lower(), named.lower())
        if isinstance(command := entry.get("command"), list) and command:
            entry["command"], entry["args"] = command[0], [*command[1:], *entry.get("args", [])]
        if isinstance(env := entry.get("env"), dict):
            entry["env"] = {name: item for name, item in env.items() if item is not None}
        return entry

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if self.disabled:
            return self
        if self.command and self.url:
            raise ValueError("give either `command` or `url`, not both")
        if self.type == "stdio" and not (self.command or "").strip():
            raise ValueError("give the `command` that starts the server, or its `url` over http")
        if self.type != "stdio" and urlsplit(self.url or "").scheme not in ("http", "https"):
            raise ValueError(f"type {self.type} needs a `url` that starts with http:// or https://")
        return self

    @property
    def shared(self) -> bool:
        """Whether it runs once for the whole team, rather than being opened by each replica."""
        return self.type == "stdio" and not self.replicate
