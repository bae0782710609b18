"""Who could do a request: the agents and workflows that its caller may use."""

from collections.abc import Awaitable, Callable

from shoal.actors.agent.matching import match
from shoal.actors.agent.run import Run
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.queries import AgentLoad, GetLoad
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.templates import evaluate

MAX_SHOWN = 40
"""A planner sees everyone up to this number, which keeps its prompt the same for caching."""
LEAST_SECONDS = 0.1
LEAST_SUCCESS = 0.01


class Roster:
    def __init__(self, run: Run) -> None:
        allowed = run.envelope.allowed
        self._run = run
        self.offerings = {
            name: offering
            for name, offering in run.kit.team.offerings.items()
            if (allowed is None or name in allowed)
            and not (offering.input and schema_errors(offering.input, run.envelope.input))
        }
        self._equals: dict[str, list[str]] = {}
        """Those with the same description are equally able, and the first stands for them all."""
        for name, offering in self.offerings.items():
            self._equals.setdefault(offering.description.strip().casefold(), []).append(name)
        self.descriptions = {
            names[0]: self.offerings[names[0]].description for names in self._equals.values()
        }

    def listing(self, names: list[str] | None = None) -> str:
        shown = list(self.descriptions)[:MAX_SHOWN] if names is None else names
        return "\n".join(f"- {name}: {self.descriptions[name]}" for name in shown)

    async def shortlist(self, text: str) -> list[str]:
        if len(self.descriptions) <= MAX_SHOWN:
            return list(self.descriptions)
        ranked = await match(
            self._run.kit.team, self.descriptions, lambda it: it.rank(text, MAX_SHOWN)
        )
        return list(dict.fromkeys([*(it.name for it in ranked), *self.descriptions]))[:MAX_SHOWN]

    def router(self, text: str, *, by_meaning: bool) -> Callable[[], Awaitable[str | None]]:
        """Finds the one that a rule names, or else a clear match."""

        async def route() -> str | None:
            if ruled := next((name for name in self.offerings if self._claims(name, text)), None):
                return ruled
            team = self._run.kit.team
            if by_meaning and (
                clear := await match(team, self.descriptions, lambda it: it.clear_match(text))
            ):
                return (await self.ablest([clear])())[0]
            return None

        return route

    def ablest(self, names: list[str]) -> Callable[[], Awaitable[list[str]]]:
        """Finds, for each name, the one among its equals that should be done soonest."""

        async def choose() -> list[str]:
            loads = await self._run.kit.link.ask(GetLoad())
            return [
                min(self._equals_of(name), key=lambda it: _expected_seconds(loads.get(it)))
                for name in names
            ]

        return choose

    def _equals_of(self, name: str) -> list[str]:
        return self._equals[self.offerings[name].description.strip().casefold()]

    def _claims(self, name: str, text: str) -> bool:
        if (rule := self.offerings[name].when) is None:
            return False
        try:
            return bool(evaluate(rule, {"text": text, "input": self._run.envelope.input}))
        except ShoalError:  # it asks about input that this request does not have
            return False


def _expected_seconds(load: AgentLoad | None) -> float:
    if load is None:  # a workflow
        return LEAST_SECONDS
    if load.breaker_open:
        return float("inf")
    turns = 1 + (load.running + load.backlog) / max(load.slots, 1)
    return turns * max(load.seconds, LEAST_SECONDS) / max(load.success_rate, LEAST_SUCCESS)
