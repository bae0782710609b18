"""Callers who bring a JWT from the team's identity provider."""

import time
from contextlib import suppress

import httpx
import jwt

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.http import Jwt, is_secure
from shoal.serve.auth.fresh import Fresh
from shoal.serve.callers import Caller
from shoal.serve.refusals import Unauthenticated

PREFIX = "jwt:"
"""No token's name has a colon, so a subject never passes for one."""
ALGORITHMS = (
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "ES512", "EdDSA"),
)
KEYS_S = 300
RECHECK_S = 1
LEEWAY_S = 30
TIMEOUT_S = 10
VERIFIED_S = 60
MAX_VERIFIED = 10_000
MAX_SUBJECT_CHARS = 255


class Issuer:
    def __init__(self, settings: Jwt) -> None:
        self._settings = settings
        self._keys = Fresh(self._load_keys, KEYS_S, RECHECK_S)
        self._verified: dict[str, tuple[Caller, float]] = {}

    async def caller_for(self, token: str) -> Caller:
        caller, until = self._verified.get(token, (None, 0))
        if caller is None or until < time.time():
            try:
                caller, expires = await self._verify(token)
            except jwt.PyJWTError as error:
                raise Unauthenticated(f"The JWT is refused: {error}.") from None
            if len(self._verified) >= MAX_VERIFIED:
                self._verified.clear()
            self._verified[token] = caller, min(expires, time.time() + VERIFIED_S)
        return caller

    async def _verify(self, token: str) -> tuple[Caller, float]:
        settings, header = self._settings, jwt.get_unverified_header(token)
        if (algorithm := header.get("alg")) not in ALGORITHMS:
            raise jwt.InvalidAlgorithmError("it is not signed with a public-key algorithm")
        if (key := await self._keys.find(header.get("kid", ""))) is None:
            raise jwt.InvalidTokenError("the issuer has no such key")
        if key.get("alg", algorithm) != algorithm:
            raise jwt.InvalidAlgorithmError("its key is for another algorithm")
        claims = jwt.decode(
            token,
            jwt.PyJWK(key, algorithm),
            ALGORITHMS,
            {"require": ["exp", "sub"]},
            audience=settings.audience,
            issuer=settings.issuer,
            leeway=LEEWAY_S,
        )
        subject = claims["sub"]
        if not (0 < len(subject) <= MAX_SUBJECT_CHARS and subject.isprintable()):
            raise jwt.InvalidTokenError("its subject is empty, too long or not printable")
        if subject in settings.operators:
            return Caller(PREFIX + subject, is_operator=True), float(claims["exp"])
        return Caller.granted(PREFIX + subject, settings, is_operator=False), float(claims["exp"])

    async def _load_keys(self) -> dict[str, dict[str, str]]:
        issuer = self._settings.issuer
        with suppress(httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError):
            async with httpx.AsyncClient(timeout=TIMEOUT_S) as http:
                if (url := self._settings.jwks_url) is None:
                    about = await http.get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
                    url = about.raise_for_status().json()["jwks_uri"]
                if is_secure(url):
                    keys = (await http.get(url)).raise_for_status().json()["keys"]
                    return {it.get("kid", ""): it for it in keys if it.get("use", "sig") == "sig"}
        raise ShoalError(f"Cannot read the keys of {issuer}.", Cause.UNAVAILABLE, retry_after=5)
