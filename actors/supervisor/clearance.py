"""The calls that need a person: questions, approvals, and side effects that were cut off."""

from shoal.actors.spec.work import Outcome, QuestionKind
from shoal.actors.supervisor import questions
from shoal.actors.supervisor.desks import Desks, Wish
from shoal.actors.supervisor.ledger import Ledger


def is_cleared(ledger: Ledger, desks: Desks, wish: Wish) -> bool:
    """If not, the call has been held for an answer, or settled by one."""
    if (kind := _question_about(wish)) is None:
        return True
    task, call = wish.task, wish.call
    approval = task.answers.get(("approval", call.key))
    if call.approve and approval and approval.action == "approve":
        # What the person saw or wrote, whatever a replay asks for.
        shown = task.approvals[call.key].detail["arguments"]
        wish.arguments = shown if approval.value is None else approval.value
    if (answer := task.answers.get((kind, call.key))) is None:
        _ask(ledger, wish, kind)
        desks.hold(wish)
    elif call.relays:
        desks.decide(wish, Outcome({"action": answer.action, "value": answer.value}))
    elif answer.action == "reply":
        desks.decide(wish, Outcome(answer.value))
    elif answer.action == "reject":
        desks.decide(wish, Outcome(error=questions.rejection(answer)))
    else:
        return True
    return False


def _question_about(wish: Wish) -> QuestionKind | None:
    call = wish.call
    if call.relays or call.kind == "ask":
        return call.relays or "question"
    entry = wish.task.journal.get(call.key)
    if entry and entry.unknown and not call.deduplicated:
        return "unknown-outcome"
    return "approval" if call.approve else None


def _ask(ledger: Ledger, wish: Wish, kind: QuestionKind) -> None:
    task, call = wish.task, wish.call
    if call.relays or kind == "question":
        ledger.ask(task, kind, call.key, **wish.arguments)
    elif kind == "approval":
        questions.ask_approval(ledger, task, call, wish.arguments)
    else:
        questions.ask_outcome(ledger, task, call, task.journal[call.key].arguments)
