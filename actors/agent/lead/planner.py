"""Getting a valid plan: one that was kept, or a new one from the model."""

from collections import Counter
from dataclasses import replace

from pydantic import ValidationError

from shoal.actors.agent.consult import consult
from shoal.actors.agent.lead import coaching
from shoal.actors.agent.lead.memory import Memory
from shoal.actors.agent.lead.roster import Roster
from shoal.actors.agent.loop import parse_answer
from shoal.actors.agent.run import Run
from shoal.actors.spec.chat import Prompt, UserMessage
from shoal.actors.spec.checks import plan_problems, unknown
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.outline import NOBODY, NOBODY_LINE, Outline, OutlineStep
from shoal.actors.spec.values import Json, as_text

TRIES = 3
WORKFLOW_EXAMPLES = 2
EXAMPLE_STEPS = range(2, 7)
INSTRUCTIONS = """\
You divide a request among agents. Reply with JSON only:
{"need": "...", "steps": [{"agent": "...", "task": "...", "name": "...", "needs": []}]}
- "need" says in a few English words what the sender needs.
- Use as few steps as you can. Most requests need only one.
- "agent" is the agent whose job that is.
- "task" is a short instruction. Put no answers, dates or numbers in it unless the request has them.
- "needs" lists the names of the steps whose results this step uses."""


class Planner:
    def __init__(
        self, run: Run, roster: Roster, key: str, request: str, history: list[dict[str, Json]]
    ) -> None:
        self._key = key
        self._run = run
        self._roster = roster
        self._request = request
        self._history = history
        self._team = run.kit.team
        planning = self._team.planning
        is_local = self._team.models[planning.model].provider == "local"
        self._is_small = is_local if planning.coach is None else planning.coach
        self._memory = Memory(run, request)

    async def outline(self) -> Outline:
        same = (
            None
            if self._history
            else await self._run.look_up(f"kept{self._key}", self._memory.same)
        )
        if same and not self.problem(outline := Outline(**same)):
            return outline
        return await self._ask(f"plan{self._key}", "")

    async def replan(self, number: int, setback: str) -> Outline:
        return await self._ask(f"replan{self._key}#{number}", setback)

    async def keep(self, outline: Outline) -> None:
        if not (self._history or self._run.envelope.amendments):
            await self._memory.keep(outline)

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

    async def _choices(self, key: str) -> tuple[list[str], bool]:
        """The agents to choose from, and whether the plan has only one step."""
        run, roster = self._run, self._roster
        request = "\n".join([self._request, *(it["text"] for it in self._history[-1:])])
        if self._is_small:
            return await coaching.narrow(run, f"#{key}", roster.descriptions, request)
        shortlist = await run.look_up(f"shortlist#{key}", lambda: roster.shortlist(request))
        return [*shortlist, NOBODY], False

    async def _prompt(self, key: str, choices: list[str], is_single: bool, setback: str) -> Prompt:
        similar = not is_single and await self._run.look_up(
            f"similar#{key}", lambda: self._memory.similar(lambda it: not self.problem(it))
        )
        parts = [_example(similar["request"], similar["outline"])] if similar else []
        parts += [
            f"Earlier request: {it['text']}\nIts answer: {as_text(it['output'])}"
            for it in self._history
        ]
        parts += [f"Request: {self._request}", *self._run.envelope.amendments, setback]
        lines = [NOBODY_LINE if it == NOBODY else self._roster.listing([it]) for it in choices]
        system, agents = [INSTRUCTIONS, *self._examples()], "\n".join(["Agents:", *lines])
        # What is the same for every request comes first, for the sake of the model's cache.
        if self._is_small:
            messages = [*coaching.PLAN_LESSONS, UserMessage(_paragraphs(agents, *parts))]
        else:
            system, messages = [*system, agents], [UserMessage(_paragraphs(*parts))]
        return Prompt(_paragraphs(*system), messages, (), _schema(choices, is_single))

    async def _ask(self, key: str, setback: str) -> Outline:
        known = (*self._roster.descriptions, NOBODY)
        offered, is_single = await self._choices(key)
        choices = [name for name in offered if name in known]
        if set(choices) <= {NOBODY}:
            return Outline(steps=[])
        if len(choices) == 1 and not setback:
            return Outline(steps=[OutlineStep(agent=choices[0], name="only", task=self._request)])
        prompt = await self._prompt(key, choices, is_single and not setback, setback)
        return await self._valid_outline(key, prompt)

    async def _valid_outline(self, key: str, prompt: Prompt) -> Outline:
        for attempt in range(TRIES):
            reply = await consult(self._run, f"{key}#{attempt}", prompt)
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
            correction = UserMessage(f"That plan is wrong: {problem}. Send it again.")
            prompt = replace(prompt, messages=[*prompt.messages, reply, correction])
        raise ShoalError(f"The planner gave no valid plan in {TRIES} tries: {problem}")

    def _examples(self) -> list[str]:
        examples = []
        for workflow in self._team.workflows.values():
            steps = [
                OutlineStep(name=name, agent=step.agent, task=step.task or "", needs=step.needs)
                for name, step in workflow.steps.items()
            ]
            if len(steps) in EXAMPLE_STEPS and all(
                it.agent in self._roster.offerings for it in steps
            ):
                for step in steps:  # a template would teach the model to write templates
                    step.task = step.task.partition("{")[0].strip() or f"Do the {step.name} part."
                examples.append(_example(workflow.description, Outline(steps=steps)))
        return examples[:WORKFLOW_EXAMPLES]


def _example(request: str, outline: Json) -> str:
    return f"Example request: {request}\nIts plan: {as_text(outline)}"


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _schema(choices: list[str], is_single: bool) -> Json:
    text = {"type": "string"}
    fields = {"agent": {"enum": choices}, "task": text, "name": text}
    needs, steps = ({"maxItems": 0}, {"maxItems": 1}) if is_single else ({}, {})
    step = _closed({**fields, "needs": {"type": "array", "items": text, **needs}})
    return _closed({"need": text, "steps": {"type": "array", "items": step, **steps}})


def _closed(properties: dict[str, Json]) -> Json:
    required = list(properties)
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
