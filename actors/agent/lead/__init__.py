"""The built-in agent that takes a request which names nobody: it routes, plans, or asks."""

import itertools

from shoal.actors.agent.builtins.asking import ask
from shoal.actors.agent.lead.planner import Planner
from shoal.actors.agent.lead.project import Project
from shoal.actors.agent.lead.roster import Roster
from shoal.actors.agent.run import Draft, Run
from shoal.actors.spec.values import Json, as_text
from shoal.actors.spec.work import Call


class Lead:
    strict = False

    def begin(self, run: Run) -> Draft:
        return lambda _: _lead(run)


async def _lead(run: Run) -> Json:
    roster, text, history = Roster(run), run.envelope.text, await run.history()
    keys = (f"#{round}" for round in itertools.count(1))
    while True:
        key = next(keys)
        # A follow-up such as "and for May?" cannot be matched without what came before.
        if chosen := await run.look_up(f"route{key}", roster.router(text, by_meaning=not history)):
            return await _hand_over(run, chosen, text)
        planner = Planner(run, roster, key, text, history)
        outline = await planner.outline()
        if len(outline.steps) == 1 and not run.kit.team.planning.confirm:
            ablest = await run.look_up(f"staff{key}", roster.ablest([outline.steps[0].agent]))
            output = await _hand_over(run, ablest[0], text)
            await planner.keep(outline)
            return output
        if outline.steps:
            return await Project(run, roster, planner, text).carry_out(outline)
        question = f"No agent seems to fit this request. Name one, or say more.\n{roster.listing()}"
        answer = as_text(await ask(run, f"ask{key}", question)).strip()
        if answer in roster.offerings:
            return await _hand_over(run, answer, text)
        text = f"{text}\n{answer}"


async def _hand_over(run: Run, to: str, text: str) -> Json:
    order = {"text": text, "input": run.envelope.input}
    return await run.journal.call(Call("work", "agent", to), order)
