"""The HTTP application behind Serve's proxy, where it grows with its open requests."""

from typing import Any

from ray import serve

from shoal.serve.application import INGRESS, agents_of
from shoal.serve.ingress import app_for
from shoal.serve.site import ON_HEAD, RaySite

MAX_REPLICAS = 8
OPEN_REQUESTS = 200
"""More than this for each replica adds one. Streams and long polls count."""
MAX_OPEN_REQUESTS = 10_000
STREAMS_END_S = 5
"""A replica that is removed cuts its streams after this long, and clients reconnect."""


class ProxiedIngress:
    def __init__(self, site: RaySite, token: str, agents: object) -> None:
        """`agents` only makes Serve deploy them: they pull their work from the supervisor."""
        self._site = site
        self._token = token

    def __serve_build_asgi_app__(self) -> Any:
        return app_for(self._site, self._token)


def proxied_application(site: RaySite, token: str) -> serve.Application:
    ingress: Any = serve.deployment(
        serve.ingress()(ProxiedIngress),
        name=INGRESS,
        max_ongoing_requests=MAX_OPEN_REQUESTS,
        autoscaling_config={
            "min_replicas": 1,
            "max_replicas": MAX_REPLICAS,
            "target_ongoing_requests": OPEN_REQUESTS,
            "upscale_delay_s": 5,
            "downscale_delay_s": 60,
        },
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=STREAMS_END_S,
        # Beside the supervisor, so that losing a worker node never costs the team its door.
        ray_actor_options={"num_cpus": 0, "resources": ON_HEAD},
        logging_config={"enable_access_log": False},
    )
    application: serve.Application = ingress.bind(site, token, agents_of(site))
    return application
