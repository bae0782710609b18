"""Named tokens and sign-in codes. The store holds only their hashes."""

import contextlib
import hashlib
import secrets
import time

from shoal.actors.spec import queries as q
from shoal.actors.spec.access import NewToken, Secret, Token
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.serve.auth.fresh import Fresh
from shoal.serve.callers import OPERATOR, Caller
from shoal.serve.gateway import Gateway
from shoal.serve.refusals import Unauthenticated

TOKENS = "tokens"
CODES = "sign-in-codes"
TOKEN_PREFIX = "shoal_"
CODE_PREFIX = "code_"
CACHE_S = 2
"""How long a revoked token may still work on another replica."""
RECHECK_S = 0.05
CODE_S = 300
SESSION_S = 12 * 3600


class Tokens:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._callers = Fresh(self._load_callers, CACHE_S, RECHECK_S)
        self._codes = Fresh(self._load_codes, CACHE_S, RECHECK_S)

    async def caller_for(self, secret: str) -> Caller | None:
        caller, expires = await self._callers.find(_hash(secret)) or (None, None)
        return caller if expires is None or expires > time.time() else None

    async def issue(self, wanted: NewToken, by: Caller) -> Secret:
        if wanted.name == OPERATOR.name:
            raise ShoalError(f"'{OPERATOR.name}' is the name of the team's token.", Cause.INVALID)
        offered = self._gateway.team.offerings
        for name in wanted.agents or ():
            # The agents of peers and of the registry come and go, and have a slash in their names.
            if name not in offered and "/" not in name:
                message = (
                    f"The team has no agent or workflow '{name}'. It has: {', '.join(offered)}."
                )
                raise ShoalError(message, Cause.INVALID)
        await self._drop_expired(TOKENS)
        now, secret = time.time(), TOKEN_PREFIX + secrets.token_urlsafe(32)
        expires = now + wanted.lifetime if wanted.lifetime else None
        facts = wanted.model_dump(exclude={"lifetime"})
        token = Token(**facts, created=now, created_by=by.name, expires=expires)
        value = token.model_dump(mode="json") | {"hash": _hash(secret)}
        try:
            await self._gateway.ask(q.PutRecord(TOKENS, wanted.name, value, expected=0))
        except ShoalError as error:
            if error.cause is not Cause.REFUSED:
                raise
            message = f"There is a token named '{wanted.name}'. Revoke it first."
            raise ShoalError(message, Cause.INVALID) from None
        return Secret(name=wanted.name, token=secret, expires=expires)

    async def listed(self) -> list[Token]:
        return [_token(it) for it in await self._gateway.ask(q.GetRecords(TOKENS))]

    async def revoke(self, name: str) -> Token:
        if not (found := await self._gateway.ask(q.GetRecords(TOKENS, name))):
            raise ShoalError(f"There is no token named '{name}'.", Cause.NOT_FOUND)
        await self._gateway.ask(q.PutRecord(TOKENS, name, None))
        self._callers.forget()
        return _token(found[0])

    async def issue_code(self, by: Caller) -> tuple[str, float]:
        await self._drop_expired(CODES)
        code, expires = CODE_PREFIX + secrets.token_urlsafe(24), time.time() + CODE_S
        await self._gateway.ask(
            q.PutRecord(CODES, _hash(code), {"by": by.name, "expires": expires})
        )
        return code, expires

    async def sign_in(self, code: str) -> Secret:
        refused = Unauthenticated("The sign-in code is wrong, used or too old. Get a new one.")
        record = await self._codes.find(_hash(code))
        if record is None or record.value["expires"] < time.time():
            raise refused
        try:
            await self._gateway.ask(q.PutRecord(CODES, record.key, None, record.version))
        except ShoalError as error:
            raise (refused if error.cause is Cause.REFUSED else error) from None
        name = f"sign-in-{secrets.token_hex(4)}"
        wanted = NewToken(name=name, operator=True, lifetime=SESSION_S)
        return await self.issue(wanted, Caller(record.value["by"]))

    async def _load_callers(self) -> dict[str, tuple[Caller, float | None]]:
        callers = {}
        for record in await self._gateway.ask(q.GetRecords(TOKENS)):
            token = _token(record)
            caller = Caller.granted(token.name, token, is_operator=token.operator)
            callers[record.value["hash"]] = caller, token.expires
        return callers

    async def _load_codes(self) -> dict[str, q.Record]:
        return {it.key: it for it in await self._gateway.ask(q.GetRecords(CODES))}

    async def _drop_expired(self, scope: str) -> None:
        for record in await self._gateway.ask(q.GetRecords(scope)):
            if (expires := record.value["expires"]) and expires < time.time():
                with contextlib.suppress(ShoalError):  # someone else got there first
                    await self._gateway.ask(q.PutRecord(scope, record.key, None, record.version))


def _token(record: q.Record) -> Token:
    return Token(**{key: value for key, value in record.value.items() if key != "hash"})


def _hash(secret: str) -> str:
    """Secrets are long and random, so a fast hash is as good as a slow one."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
