"""Who could do a request: the agents and workflows that its caller may use."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from shoal.actors.agent.matching import match
from shoal.actors.agent.remote.directory import Entry, directory_of
from shoal.actors.agent.remote.records import CHOICES, Choice, choice_key
from shoal.actors.agent.run import Run
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.peers import REGISTRY
from shoal.actors.spec.queries import AgentLoad, GetLoad, GetRecords, PutRecord
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.team import Agent, Offering
from shoal.actors.spec.templates import evaluate
from shoal.actors.spec.values import Json, plain

MAX_SHOWN = 40
"""A planner sees everyone up to this number, which keeps its prompt the same for caching."""
LEAST_SECONDS = 0.1
LEAST_SUCCESS = 0.01
OUTSIDE_SECONDS = 60.0
"""Assumed for a peer's or a registered agent, so that our own come first until they are swamped."""
MOST_CHANGES = 3
"""An agent whose card changes this often during one job is passed over."""


class Roster:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._remote: dict[str, Entry] = {}
        self._setbacks: dict[int, str] = {}
        """By the task that met it."""
        self._changes: Counter[str] = Counter()
        self._unwilling: set[str] = set()
        self._arrange()

    async def refresh(self, key: str) -> dict[str, str]:
        """Takes in the cards of remote agents.

        Gives those that it chose and that have since "rejected" the work, or "changed" before
        they were sent it.
        """
        found = await self._run.look_up(f"roster{key}", self._survey)
        self._remote = {it["name"]: Entry(**it) for it in found["entries"]}
        news = {}
        for name, task, setback in found["setbacks"]:
            if task not in self._setbacks:
                self._setbacks[task] = setback
                self._changes[name] += 1
                news[name] = setback
                if setback == "rejected" or self._changes[name] >= MOST_CHANGES:
                    self._unwilling.add(name)
        self._arrange()
        return news

    async def was_not_taken(self, key: str, name: str) -> bool:
        """After a hand-over failed: whether the work never began, and can be routed again."""
        return name in self._remote and name in await self.refresh(key)

    async def can_restaff(self, key: str) -> bool:
        """After a plan failed: whether it stands, as each agent that rejected it has an equal."""
        news = await self.refresh(key) if self._remote else {}
        return bool(news) and all(news[it] == "rejected" and it in self.offerings for it in news)

    def was_rejected(self, task: int) -> bool:
        """Then the message that the task sent changed nothing, and needs no leave to be redone."""
        return self._setbacks.get(task) == "rejected"

    async def _survey(self) -> Json:
        run, directory = self._run, directory_of(self._run.kit)
        asked = (GetRecords(CHOICES, choice_key(run.job, name)) for name in self._remote)
        records = await asyncio.gather(*map(run.kit.link.ask, asked))
        choices = {
            name: Choice(**found[0].value)
            for name, found in zip(self._remote, records, strict=True)
            if found
        }
        for name, choice in choices.items():
            if choice.setback == "changed":
                with suppress(ShoalError):  # the listing then says that it is down
                    await directory.fresh_entry(name)
        setbacks = [[name, it.task, it.setback] for name, it in choices.items() if it.setback]
        return {"entries": await directory.entries(), "setbacks": setbacks}

    def _arrange(self) -> None:
        envelope, everyone = self._run.envelope, self._run.kit.team.offerings
        too_far = envelope.hops >= self._run.kit.team.limits.hops
        for name, entry in self._remote.items():
            ours = everyone.get(name) or Agent(description=entry.description)
            told = {"description": entry.description, "input": ours.input or entry.input}
            everyone[name] = ours.model_copy(update=told)
            if too_far or (entry.problem and name.startswith(f"{REGISTRY}/")):
                del everyone[name]
        able = {
            name: offering
            for name, offering in everyone.items()
            if (envelope.allowed is None or name in envelope.allowed)
            and not (offering.input and schema_errors(offering.input, envelope.input))
        }
        self._equals: dict[str, list[str]] = {}
        """Those with the same description are equally able, and the first stands for them all."""
        for name, offering in able.items():
            self._equals.setdefault(_skill_of(offering), []).append(name)
        # One that rejected the work still stands for its equals, so that plans keep their names.
        willing = [names for names in self._equals.values() if set(names) - self._unwilling]
        listed = {name for names in willing for name in names}
        self.offerings = {name: it for name, it in able.items() if name in listed}
        self.descriptions = {names[0]: able[names[0]].description for names in willing}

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

    def router(self, text: str, wish: str | None) -> Callable[[], Awaitable[str | None]]:
        """Finds the one that a rule names, or else a clear match for `wish`."""

        async def route() -> str | None:
            if ruled := next((name for name in self.offerings if self._claims(name, text)), None):
                await self._note_choices([ruled])
                return ruled
            team = self._run.kit.team
            if wish and (
                clear := await match(team, self.descriptions, lambda it: it.clear_match(wish))
            ):
                return (await self.ablest([clear])())[0]
            return None

        return route

    def ablest(self, names: list[str]) -> Callable[[], Awaitable[list[str]]]:
        """Finds, for each name, the one among its equals that should be done soonest."""

        async def choose() -> list[str]:
            loads = await self._run.kit.link.ask(GetLoad())
            chosen = [
                min(self._equals_of(name), key=lambda it: self._seconds(it, loads.get(it)))
                for name in names
            ]
            await self._note_choices(chosen)
            return chosen

        return choose

    async def _note_choices(self, names: list[str]) -> None:
        """Lets a remote agent's stand-in see whether the card is still the one that was chosen."""
        job = self._run.job
        for name in self._remote.keys() & names:
            choice = Choice(job, self._remote[name].version)
            await self._run.kit.link.ask(PutRecord(CHOICES, choice_key(job, name), plain(choice)))

    def _seconds(self, name: str, load: AgentLoad | None) -> float:
        if (entry := self._remote.get(name)) and entry.problem:
            return float("inf")
        if entry and load is None:
            return OUTSIDE_SECONDS * (1 + (entry.reported_load or 0))
        return _expected_seconds(load)

    def _equals_of(self, name: str) -> list[str]:
        equals = self._equals[_skill_of(self.offerings[name])]
        return [it for it in equals if it not in self._unwilling]

    def _claims(self, name: str, text: str) -> bool:
        if (rule := self.offerings[name].when) is None or name in self._unwilling:
            return False
        try:
            return bool(evaluate(rule, {"text": text, "input": self._run.envelope.input}))
        except ShoalError:  # it asks about input that this request does not have
            return False


def _skill_of(offering: Offering) -> str:
    return offering.description.strip().casefold()


def _expected_seconds(load: AgentLoad | None) -> float:
    if load is None:  # a workflow
        return LEAST_SECONDS
    if load.breaker_open:
        return float("inf")
    turns = 1 + (load.running + load.backlog) / max(load.slots, 1)
    return turns * max(load.seconds, LEAST_SECONDS) / max(load.success_rate, LEAST_SUCCESS)
