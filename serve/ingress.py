"""The Serve deployment that faces HTTP. It holds no state."""

import gc
import threading
from typing import TYPE_CHECKING

import uvicorn
import uvloop

from shoal.serve.ports import listen
from shoal.serve.site import RaySite

if TYPE_CHECKING:
    from fastapi import FastAPI


def app_for(site: RaySite, token: str, no_auth: bool = False) -> "FastAPI":
    from shoal.serve.app import build_app
    from shoal.serve.gateway import Gateway

    app = build_app(Gateway(site.team, site.join("ingress")), token, no_auth=no_auth)
    gc.freeze()
    return app


class ListeningIngress:
    """On one machine the replica takes the port itself, since Serve's proxy is far slower."""

    def __init__(
        self, site: RaySite, token: str, host: str, port: int, agents: object, no_auth: bool = False
    ) -> None:
        """`agents` only makes Serve deploy them: they pull their work from the supervisor."""
        config = uvicorn.Config(
            app_for(site, token, no_auth),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        config.load()
        if tls := site.team.http.tls:
            config.ssl = tls.context(site.team.folder)
        serving = uvicorn.Server(config).serve([listen(host, port)])
        self._thread = threading.Thread(target=uvloop.run, args=[serving], daemon=True)
        self._thread.start()

    def check_health(self) -> None:
        if not self._thread.is_alive():
            raise RuntimeError("The HTTP server has stopped.")
