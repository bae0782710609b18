"""The built-in agent that takes a request which names nobody: it routes, plans, or asks."""

import itertools
from contextlib import suppress

from shoal.actors.agent.builtins.ask import ask
from shoal.actors.agent.lead.planner import Planner
from shoal.actors.agent.lead.project import Project
from shoal.actors.agent.lead.roster import Roster
from shoal.actors.agent.run import Draft, Run
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.values import Json, as_text
from shoal.actors.spec.work import Call

NOBODY_FITS = "No agent seems to fit this request. Name one, or say more."
MAX_INPUT_CHARS = 2000
"""A request with no text is routed and planned by this much of its input."""


class Lead:
    strict = False

    def begin(self, run: Run) -> Draft:
        return lambda _: _lead(run)


class _NotTaken(Exception):
    """A remote agent rejected the work, or its card changed before it was sent any."""


async def _lead(run: Run) -> Json:
    roster, text, history = Roster(run), run.envelope.text, await run.history()
    given = run.envelope.input
    await roster.refresh("")
    keys = (f"#{round}" for round in itertools.count(1))
    while True:
        key = next(keys)
        with suppress(_NotTaken):
            # A follow-up such as "and for May?" cannot be matched without what came before.
            wish = text if text.strip() or given is None else as_text(given)[:MAX_INPUT_CHARS]
            route = roster.router(text, None if history else wish)
            if chosen := await run.look_up(f"route{key}", route):
                return await _hand_over(run, roster, key, chosen, text)
            planner = Planner(run, roster, key, wish, history)
            outline = await planner.outline()
            if len(outline.steps) == 1 and not run.kit.team.planning.approve:
                [ablest] = await run.look_up(f"staff{key}", roster.ablest([outline.steps[0].agent]))
                output = await _hand_over(run, roster, key, ablest, text)
                await planner.keep(outline)
                return output
            if outline.steps:
                return await Project(run, roster, planner, text).carry_out(outline)
            answer = as_text(await ask(run, f"ask{key}", f"{NOBODY_FITS}\n{roster.listing()}"))
            if answer.strip() in roster.offerings:
                return await _hand_over(run, roster, key, answer.strip(), text)
            text = f"{text}\n{answer}"


async def _hand_over(run: Run, roster: Roster, key: str, to: str, text: str) -> Json:
    order = {"text": text, "input": run.envelope.input}
    try:
        return await run.journal.call(Call(f"work{key}", "agent", to), order)
    except ShoalError:
        if await roster.was_not_taken(key, to):
            raise _NotTaken from None
        raise
