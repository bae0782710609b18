"""The plans that succeeded, for one caller and version of the team."""

import time
from collections.abc import Callable

from shoal.actors.agent.matching import match
from shoal.actors.agent.run import Run
from shoal.actors.spec.outline import KeptPlan, Outline, plans_scope
from shoal.actors.spec.queries import GetRecords, PutRecord
from shoal.actors.spec.values import digest

MAX_KEPT_PLANS = 200
MAX_KEPT_REQUEST_CHARS = 4000


class Memory:
    def __init__(self, run: Run, request: str) -> None:
        self._kit = run.kit
        self._request = request
        self._scope = plans_scope(run.envelope.caller, run.kit.team.version)
        self._id = digest(" ".join(request.split()))[:12]

    async def same(self) -> Outline | None:
        found = await self._read(self._id)
        return found[0].outline if found else None

    async def similar(self, is_usable: Callable[[Outline], bool]) -> KeptPlan | None:
        """A plan of one step would teach nothing."""
        plans = {it.id: it for it in await self._read() if len(it.outline.steps) > 1}
        requests = {id: it.request for id, it in plans.items() if id != self._id}
        ranked = await match(self._kit.team, requests, lambda it: it.rank(self._request))
        return next((plans[it.name] for it in ranked if is_usable(plans[it.name].outline)), None)

    async def keep(self, outline: Outline) -> None:
        request = self._request
        if len(request) > MAX_KEPT_REQUEST_CHARS or not outline.holds_only_values_of(request):
            return
        kept = KeptPlan(id=self._id, request=request, outline=outline, kept=time.time())
        await self._kit.link.ask(PutRecord(self._scope, self._id, kept.model_dump()))
        # Hand-overs make way first, or routing would crowd out the real plans.
        plans = sorted(await self._read(), key=lambda it: (len(it.outline.steps) > 1, it.kept))
        for plan in plans[:-MAX_KEPT_PLANS]:
            await self._kit.link.ask(PutRecord(self._scope, plan.id, None))

    async def _read(self, id: str | None = None) -> list[KeptPlan]:
        records = await self._kit.link.ask(GetRecords(self._scope, id))
        return [KeptPlan(**record.value) for record in records]
