"""What people are asked, and which answers each kind of question takes."""

import math
from dataclasses import replace
from itertools import islice

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, ValidationError

from shoal.actors.spec.chat import Usage
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.values import Json, as_text, plain
from shoal.actors.spec.work import Answer, Call, Question, QuestionKind
from shoal.actors.supervisor.budgets import Budgets
from shoal.actors.supervisor.ledger import Ledger
from shoal.actors.supervisor.state import Job, Task

SHOWN_CHARS = 300
LISTED_IDS = 200
ACTIONS: dict[QuestionKind, tuple[str, ...]] = {
    "question": ("reply", "reject"),
    "approval": ("approve", "reject"),
    "unknown-outcome": ("approve", "reply", "reject"),
    "budget": ("approve", "reject"),
    "redo": ("approve", "reject"),
}


class TopUp(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    tokens: NonNegativeInt = 0
    cost: NonNegativeFloat = 0


def ask_approval(ledger: Ledger, task: Task, call: Call, arguments: Json) -> None:
    text = f"{task.agent} wants to call {_show(call.name, arguments)}. Approve, edit or reject it."
    text = f"{call.caution} {text}" if call.caution else text
    ledger.ask(task, "approval", call.key, text, {"tool": call.name, "arguments": arguments})


def ask_outcome(ledger: Ledger, task: Task, call: Call, arguments: Json) -> None:
    text = (
        f"Outcome unknown: the call {_show(call.name, arguments)} by {task.agent} was cut off."
        " It may have taken effect, and it may yet land. Approve to repeat it, reply with its"
        " result, or reject to count it as failed."
    )
    ledger.ask(task, "unknown-outcome", call.key, text, {"tool": call.name, "arguments": arguments})


def ask_redo(ledger: Ledger, task: Task) -> None:
    effects = task.order.redo or []
    listed = ", ".join(_show(effect.name, effect.arguments) for effect in effects[:5])
    text = (
        f"Starting over with {task.agent} may repeat {len(effects)} recorded side effect(s):"
        f" {listed}. Approve or reject."
    )
    try:
        detail = plain({"effects": effects})
    except ShoalError:
        detail = None  # too large; the job's own list of effects has them
    ledger.ask(task, "redo", "", text, detail)


def ask_budget(ledger: Ledger, budgets: Budgets, job: Job, wanted: Usage) -> None:
    tokens, cost = budgets.left(job)
    if wanted.tokens > tokens:
        short = f"{wanted.tokens} tokens, and {max(tokens, 0)} are left"
    else:
        short = f"${wanted.cost:.4f}, and ${max(cost, 0):.4f} is left"
    text = (
        f"The job's budget is used up: the next model call could take {short}."
        " Approve to top it up, or reject to end the job."
    )
    # The default top-up is the first allowance again, or what the call needs if that is more.
    more_tokens, more_cost = budgets.allowance(job)
    top_up = TopUp(
        tokens=max(more_tokens, wanted.tokens) if wanted.tokens > tokens else 0,
        cost=max(more_cost, wanted.cost) if wanted.cost > cost and more_cost < math.inf else 0,
    )
    ledger.ask(job.root, "budget", "", text, top_up.model_dump())


def pick(job: Job, id: str | None) -> Question:
    if id in job.questions:
        return job.questions[id]
    if id is None and len(job.questions) == 1:
        return next(iter(job.questions.values()))
    if not job.questions:
        raise ShoalError(f"Job {job.id} has no open question; it is {job.state}.", Cause.INVALID)
    listed = ", ".join(islice(job.questions, LISTED_IDS))
    problem = f"Question {id} is not open" if id else "Say which question you answer"
    raise ShoalError(f"{problem}. Open: {listed}.", Cause.INVALID)


def checked(question: Question, answer: Answer) -> Answer:
    if answer.action not in (actions := ACTIONS[question.kind]):
        message = f"{question.id} ({question.kind}) is answered by {' or '.join(actions)}."
        raise ShoalError(message, Cause.INVALID)
    if answer.action != "approve":
        return answer
    if question.kind == "budget":
        try:
            top_up = TopUp.model_validate(answer.value or question.detail)
        except ValidationError:
            message = 'A top-up is written as {"tokens": 50000} or {"cost": 2.5}.'
            raise ShoalError(message, Cause.INVALID) from None
        return replace(answer, value=top_up.model_dump())
    if answer.value is not None and not (
        question.kind == "approval" and isinstance(answer.value, dict)
    ):
        raise ShoalError("Only an approval can be edited, with a JSON object.", Cause.INVALID)
    return answer


def rejection(answer: Answer) -> Failure:
    reason = f": {as_text(answer.value)}" if answer.value else "."
    return ShoalError(f"A person rejected this{reason}", Cause.REFUSED).failure


def _show(name: str, arguments: Json) -> str:
    text = "" if arguments is None else as_text(arguments)
    return f"{name}({text[:SHOWN_CHARS]}{'...' if len(text) > SHOWN_CHARS else ''})"
