"""The team's statistics."""

from fastapi import APIRouter

from shoal.actors.spec.stats import GetStats, Stats
from shoal.serve.dependencies import Operator, Via

router = APIRouter()


@router.get("/api/stats")
async def stats(gateway: Via, _: Operator) -> Stats:
    """Agents, workflows, models, MCP servers and jobs. `period` says what the figures cover."""
    return await gateway.ask(GetStats())
