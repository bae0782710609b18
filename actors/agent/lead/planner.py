"""Getting a valid plan: one that was kept, or a new one from the model."""

from collections import Counter

from pydantic import ValidationError

from shoal.actors.agent.consult import consult
from shoal.actors.agent.lead.roster import Roster
from shoal.actors.agent.loop import parse_answer
from shoal.actors.agent.matching import match
from shoal.actors.agent.run import Run
from shoal.actors.spec.chat import Message, Prompt, UserMessage
from shoal.actors.spec.checks import plan_problems, unknown
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.outline import KeptPlan, Outline, OutlineStep, plans_scope
from shoal.actors.spec.queries import GetRecords, PutRecord
from shoal.actors.spec.values import Json, as_text, digest

TRIES = 3
WORKFLOW_EXAMPLES = 2
EXAMPLE_STEPS = 6
NOBODY = "nobody"
LOCAL_SHORTLIST = 5
"""A small model that is shown many more agents than this tends to pick the first."""
INSTRUCTIONS = f"""\
You divide a request among agents. Reply with JSON only:
{{"about": "...", "steps": [{{"agent": "...", "name": "...", "task": "...", "needs": []}}]}}
- "about" says in a few English words what the request is about.
- Use as few steps as you can: one, if one agent can do it all.
- "agent" is the agent whose job that is, or "{NOBODY}" if it is the job of none of them.
- "task" is a short instruction. Put no answers, dates or numbers in it unless the request has them.
- "needs" lists the names of the steps whose results this step uses."""


class Planner:
    def __init__(
        self, run: Run, roster: Roster, key: str, request: str, history: list[dict[str, Json]]
    ) -> None:
        self.key = key
        self._run = run
        self._roster = roster
        self._request = request
        self._history = history
        self._team = run.kit.team
        self._scope = plans_scope(run.envelope.caller, self._team.version)
        self._id = digest(" ".join(request.split()))[:12]
        self._known: Json = None

    async def outline(self) -> Outline:
        self._known = await self._run.look_up(f"plans{self.key}", self._recall)
        same = self._known["same"]
        if same and not self._history and not self.problem(outline := Outline(**same)):
            return outline
        return await self._ask(f"plan{self.key}", "")

    async def replan(self, number: int, setback: str) -> Outline:
        return await self._ask(f"replan{self.key}#{number}", setback)

    async def keep(self, outline: Outline) -> None:
        standalone = not (self._history or self._run.envelope.amendments)
        if standalone and outline.holds_only_values_of(self._request):
            kept = KeptPlan(id=self._id, request=self._request, outline=outline)
            await self._run.kit.link.ask(PutRecord(self._scope, self._id, kept.model_dump()))

    def problem(self, outline: Outline) -> str | None:
        if not (steps := outline.steps):
            return None
        if len(steps) > (most := self._team.planning.max_steps):
            return f"it has {len(steps)} steps, and at most {most} are allowed"
        name, count = Counter(step.name for step in steps).most_common(1)[0]
        if count > 1:
            return f"{count} steps are named {name}"
        if stranger := next(
            (it.agent for it in steps if it.agent not in self._roster.offerings), None
        ):
            return unknown("agent", stranger, self._roster.offerings)
        if problem := next(
            plan_problems(outline.as_plan(self._request), self._roster.offerings), None
        ):
            return str(problem)
        agents = [self._team.agents.get(step.agent) for step in steps]
        wanted = sum(
            self._team.models[it.model].reply_tokens for it in agents if it and it.has_model_loop
        )
        if len(steps) > 1 and wanted > (left := self._run.envelope.tokens_left):
            return f"its steps may need {wanted} tokens and the budget has {left}; use fewer"
        return None

    async def _recall(self) -> Json:
        records = await self._run.kit.link.ask(GetRecords(self._scope))
        kept = {record.key: record.value for record in records}
        same = kept.pop(self._id, None)
        usable = {
            id: plan["request"]
            for id, plan in kept.items()
            if len(plan["outline"]["steps"]) > 1 and not self.problem(Outline(**plan["outline"]))
        }
        ranked = await match(self._team, usable, lambda it: it.rank(self._request, 1))
        return {
            "same": same and same["outline"],
            "similar": [kept[it.name] for it in ranked],
            "agents": await self._shortlist(),
        }

    async def _shortlist(self) -> list[str]:
        everyone = self._roster.descriptions
        is_small = self._team.models[self._team.planning.model].provider == "local"
        if not is_small or len(everyone) <= LOCAL_SHORTLIST:
            return await self._roster.shortlist(self._request)
        ranked = await match(self._team, everyone, lambda it: it.rank(self._request))
        return list(dict.fromkeys([*(it.name for it in ranked), *everyone]))[:LOCAL_SHORTLIST]

    async def _ask(self, key: str, setback: str) -> Outline:
        agents = [name for name in self._known["agents"] if name in self._roster.descriptions]
        if not agents:
            return Outline(steps=[])
        system = "\n\n".join(
            [INSTRUCTIONS, *self._examples(), f"Agents:\n{self._roster.listing(agents)}"]
        )
        parts = [_example(it["request"], it["outline"]) for it in self._known["similar"]]
        parts += [
            f"Earlier request: {it['text']}\nIts answer: {as_text(it['output'])}"
            for it in self._history
        ]
        parts += [f"Request: {self._request}", *self._run.envelope.amendments, setback]
        messages: list[Message] = [UserMessage("\n\n".join(filter(None, parts)))]
        for attempt in range(TRIES):
            reply = await consult(
                self._run, f"{key}#{attempt}", Prompt(system, messages, (), _schema(agents))
            )
            try:
                outline = Outline.model_validate(parse_answer(reply, as_json=True))
                if any(step.agent == NOBODY for step in outline.steps[:1]):
                    return Outline(steps=[])
                if (problem := self.problem(outline)) is None:
                    return outline
            except ValidationError as error:
                first = error.errors()[0]
                problem = f"{'.'.join(map(str, first['loc'])) or 'it'}: {first['msg']}"
            except ShoalError as error:
                problem = str(error)
            messages += [reply, UserMessage(f"That plan is wrong: {problem}. Send it again.")]
        raise ShoalError(f"The planner gave no valid plan in {TRIES} tries: {problem}")

    def _examples(self) -> list[str]:
        examples = []
        for workflow in self._team.workflows.values():
            steps = [
                OutlineStep(name=name, agent=step.agent, task=step.task or "", needs=step.needs)
                for name, step in workflow.steps.items()
            ]
            if len(steps) <= EXAMPLE_STEPS and all(
                it.agent in self._roster.offerings for it in steps
            ):
                for step in steps:  # a template would teach the model to write templates
                    step.task = step.task.partition("{")[0].strip() or f"Do the {step.name} part."
                examples.append(_example(workflow.description, Outline(steps=steps)))
        return examples[:WORKFLOW_EXAMPLES]


def _example(request: str, outline: Json) -> str:
    return f"Example request: {request}\nIts plan: {as_text(outline)}"


def _schema(agents: list[str]) -> Json:
    text = {"type": "string"}
    fields = {"agent": {"enum": [*agents, NOBODY]}, "name": text, "task": text}
    step = _closed({**fields, "needs": {"type": "array", "items": text}})
    return _closed({"about": text, "steps": {"type": "array", "items": step}})


def _closed(properties: dict[str, Json]) -> Json:
    required = list(properties)
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
