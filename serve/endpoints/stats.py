"""The team's statistics, as JSON and for Prometheus."""

from fastapi import APIRouter, Response

from shoal.actors.spec.stats import GetStats, Stats
from shoal.serve.dependencies import Operator, Via
from shoal.serve.metrics import MEDIA_TYPE, exposition

router = APIRouter()


@router.get("/api/stats")
async def stats(gateway: Via, _: Operator) -> Stats:
    """Agents, workflows, models, MCP servers and jobs. `period` says what the figures cover."""
    return await gateway.ask(GetStats())


@router.get("/metrics", response_class=Response)
async def metrics(gateway: Via, _: Operator) -> Response:
    """The same figures in Prometheus's text format."""
    return Response(exposition(await gateway.ask(GetStats())), media_type=MEDIA_TYPE)
