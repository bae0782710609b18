"""The one-time link that signs a browser in to the dashboard."""

import asyncio

from shoal.actors.spec.access import SignInCode
from shoal.actors.spec.failure import ShoalError
from shoal.cli.output import say
from shoal.client import connect

PATIENCE_S = 5


def new_link(url: str, token: str | None) -> str:
    """In the fragment, the code stays out of servers' and proxies' logs."""

    async def issue() -> bytes:
        async with connect(url, token, patience=PATIENCE_S) as client:
            return await client.wire.send_patiently("/api/sign-in-codes", b"")

    code = SignInCode.model_validate_json(asyncio.run(issue())).code
    return f"{url.rstrip('/')}/ui/#code={code}"


def announce_dashboard(url: str, token: str | None) -> None:
    try:
        say(f"Dashboard: {new_link(url, token)} (good once; `shoal ui` prints another)")
    except ShoalError:  # over TLS, this process may lack the authority or a client certificate
        say(f"Dashboard: {url}/ui/ (`shoal ui` prints a link that signs in)")
