"""The `http:` block of team.yaml."""

import ssl
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    IPvAnyNetwork,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from shoal.actors.spec.base import Section
from shoal.actors.spec.failure import Cause, ShoalError

WebUrl = Annotated[str, StringConstraints(pattern=r"^https?://[^/\s]+(/\S*)?$")]
Count = Annotated[int, Field(gt=0, le=10**12)]


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_secure(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or is_loopback(parts.hostname)


def _must_be_secure(url: str) -> str:
    if not is_secure(url):
        raise ValueError("keys that sign callers in must come over https")
    return url


SecureUrl = Annotated[WebUrl, AfterValidator(_must_be_secure)]


class CallerQuota(Section):
    jobs: Count | None = None
    """Unfinished jobs at once."""
    requests_per_minute: Count | None = None
    """On each ingress replica."""
    tokens_per_job: Count | None = None
    cost_per_job: PositiveFloat | None = Field(default=None, allow_inf_nan=False)


class Grant(Section):
    agents: list[str] | None = None
    """The agents and workflows that the caller may use. Without it, all of them."""
    quota: CallerQuota = CallerQuota()


class Jwt(Grant):
    issuer: SecureUrl
    audience: str = Field(min_length=1)
    jwks_url: SecureUrl | None = None
    """Without it, the issuer's OpenID configuration names the keys."""
    operators: list[str] = []
    """The subjects that are operators."""


class Tls(Section):
    cert: str
    key: str
    client_ca: str | None = Field(default=None, min_length=1)
    """Callers must also show a certificate that this authority signed."""

    def context(self, folder: Path) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(folder / self.cert, folder / self.key, password="")
            if self.client_ca:
                context.load_verify_locations(folder / self.client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            files = ", ".join(filter(None, (self.cert, self.key, self.client_ca)))
            raise ShoalError(f"http.tls: cannot use {files}: {error}", Cause.INVALID) from None
        return context


class Http(Section):
    public_url: WebUrl | None = None
    """Where callers reach the team, if that is not the address that it listens on."""
    tls: Tls | None = None
    jwt: Jwt | None = None
    signing_key: str | None = None
    """A PEM file with the P-256 private key that signs the cards."""
    allow_private: list[IPvAnyNetwork] = []
    """Private networks that callers' webhooks and file URLs may lead to."""
    deduplicate: bool = True
    """An A2A message that is sent twice counts once."""
    max_body: ByteSize = Field(default=ByteSize(64 * 2**20), ge=2**16)
    """Bytes, or a size such as 64MiB."""
    max_nesting: int = Field(default=100, ge=8, le=190)
    requests_per_minute: PositiveInt = 600_000
    """For each caller, on each ingress replica."""

    @model_validator(mode="after")
    def _signs_only_its_own_url(self) -> Self:
        if self.signing_key and not self.public_url:
            raise ValueError("`signing_key` needs `public_url`, the address that it vouches for")
        return self
