"""Carrying out a plan: confirm it, run it, replan what failed, and combine the results."""

from pydantic import ValidationError

from shoal.actors.agent.context import Conversation
from shoal.actors.agent.journal import Performance
from shoal.actors.agent.lead.planner import Planner
from shoal.actors.agent.lead.roster import Roster
from shoal.actors.agent.loop import parse_answer
from shoal.actors.agent.run import Run
from shoal.actors.agent.tools import Toolset
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.outline import Outline
from shoal.actors.spec.queries import GetDetail
from shoal.actors.spec.team import PLAN
from shoal.actors.spec.values import Json, as_text, plain
from shoal.actors.spec.work import Call, TaskState

COMBINE = (
    "Answer the request from the results of its steps. Keep their facts and figures exact."
    " Write only the answer."
)


class Project:
    def __init__(self, run: Run, roster: Roster, planner: Planner, request: str) -> None:
        self._run = run
        self._roster = roster
        self._planner = planner
        self._request = request
        self._done: dict[str, Json] = {}
        """The outputs of completed steps, by name."""
        self._effects: dict[str, list[Json]] = {}

    async def carry_out(self, outline: Outline) -> Json:
        replans = self._run.kit.team.planning.replans
        for number in range(replans + 1):
            outline = await self._confirmed(number, outline)
            failure = await self._run_plan(number, outline)
            if failure is None:
                break
            if number == replans:
                raise failure
            if await self._roster.can_restaff(f"#plan#{number}"):
                continue
            revised = await self._planner.replan(number, self._setback(outline, failure))
            if not revised.steps:
                raise failure
            self._forget_changed(outline, revised)
            outline = revised
        output = await self._combine(outline)
        await self._planner.keep(outline)
        return output

    async def _confirmed(self, number: int, outline: Outline) -> Outline:
        if not self._run.kit.team.planning.approve:
            return outline

        async def accept(performance: Performance) -> Json:
            return performance.arguments

        call = Call(f"confirm#{number}", "step", "plan", approve=True)
        try:
            outline = Outline.model_validate(
                await self._run.journal.call(call, plain(outline), accept)
            )
            problem = self._planner.problem(outline) if outline.steps else "it has no steps"
        except ValidationError as error:
            problem = str(error)
        if problem:
            raise ShoalError(f"The edited plan is wrong: {problem}", Cause.INVALID)
        return outline

    async def _run_plan(self, number: int, outline: Outline) -> ShoalError | None:
        run, staffed = self._run, outline.model_copy(deep=True)
        agents = [step.agent for step in outline.steps]
        ablest = await run.look_up(f"staff#plan#{number}", self._roster.ablest(agents))
        for step, agent in zip(staffed.steps, ablest, strict=True):
            step.agent = agent
        order = {
            "text": self._request,
            "input": run.envelope.input,
            "plan": staffed.as_plan(self._request),
            "reuse": self._done,
            "redo": [
                it
                for name, some in self._effects.items()
                if name not in self._done
                for it in some
                if not self._roster.was_rejected(it["task"])
            ],
        }
        failure = None
        try:
            await run.journal.call(Call(f"plan#run#{number}", "agent", PLAN), plain(order))
        except ShoalError as error:
            failure = error
        report = await run.look_up(f"results#{number}", self._report)
        if report["stopped"] and failure:
            raise failure
        self._done |= report["done"]
        for name, effects in report["effects"].items():
            self._effects.setdefault(name, []).extend(effects)
        return failure

    async def _report(self) -> Json:
        """What came of the latest plan's steps."""
        job = await self._run.kit.link.ask(GetDetail(self._run.job, None))
        plans = [task for task in job.tasks if task.agent == PLAN]
        step_of: dict[int | None, str] = {}
        done = {}
        for task in job.tasks:  # parents come first
            if plans and task.parent == plans[-1].number:
                step_of[task.number] = task.name
                if task.state is TaskState.COMPLETED:
                    done[task.name] = task.output
            elif task.parent in step_of:
                step_of[task.number] = step_of[task.parent]
        effects: dict[str, list[Json]] = {}
        for effect in job.effects:
            if effect.task in step_of:
                effects.setdefault(step_of[effect.task], []).append(effect)
        # A plan that never started, or was canceled, was stopped by a person or a guard.
        stopped = not step_of or plans[-1].state is TaskState.CANCELED
        return {"done": done, "effects": effects, "stopped": stopped}

    def _setback(self, outline: Outline, failure: ShoalError) -> str:
        return (
            f"This plan was tried: {as_text(outline)}\nIt failed: {failure}\n"
            f"These steps are done: {', '.join(self._done) or 'none'}. Send the whole plan again,"
            " with those steps unchanged and another way to do the rest."
        )

    def _forget_changed(self, old: Outline, new: Outline) -> None:
        """A result stands only while its step, and all that the step needs, stay the same."""
        changed = [step.name for step in new.steps if step not in old.steps]
        stale = new.as_plan(self._request).downstream(*changed)
        kept = {step.name for step in new.steps} - stale
        self._done = {name: output for name, output in self._done.items() if name in kept}

    async def _combine(self, outline: Outline) -> Json:
        if len(outline.steps) == 1:
            return self._done[outline.steps[0].name]
        results = [
            f"Step: {step.task}\nResult: {as_text(self._done[step.name])}" for step in outline.steps
        ]
        parts = [*results, f"Request: {self._request}", *self._run.envelope.amendments]
        talk = Conversation(self._run, COMBINE, "\n\n".join(parts))
        return parse_answer(await talk.reply("combine", Toolset([]), None), as_json=False)
