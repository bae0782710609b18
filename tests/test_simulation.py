from collections import Counter

import pytest

from shoal.actors.spec import events as ev
from shoal.actors.supervisor import clearance
from shoal.actors.supervisor.budgets import Budgets
from shoal.actors.supervisor.calls import Calls
from shoal.actors.supervisor.ledger import Ledger
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.actors.supervisor.workflows import Workflows
from tests.simulation.auditor import Broken
from tests.simulation.world import simulate

SEEDS = 600
MUST_HAPPEN = {
    *("restart", "worker-died", "lease-lost", "handed-over", "parked", "reassigned", "reopened"),
    *("question", "approval", "unknown-outcome", "budget", "redo", "paused", "amended"),
    *("completed", "canceled", "timeout", "crashed", "unavailable", "submit rate-limited"),
}


def test_every_promise_is_kept_through_every_kind_of_fault():
    seen = Counter()
    for seed in range(SEEDS):
        simulate(seed, seen)
    assert MUST_HAPPEN - seen.keys() == set()


def nothing(*_):
    return None


def only_approvals(wish):
    return "question" if wish.call.kind == "ask" else "approval" if wish.call.approve else None


def forgetful_reassign(ledger, task, agent):
    ledger.move(task.job, ev.Reassigned(task=task.number, agent=agent, was=task.agent))
    task.order.redo = None


@pytest.mark.parametrize(
    ("owner", "name", "bug", "finding"),
    [
        (clearance, "_question_about", only_approvals, "repeated unasked"),
        (Budgets, "_add", nothing, "overspent|token quota"),
        (Calls, "recall", nothing, "Too fast|Too wordy"),
        (Calls, "reconsider", nothing, "never finished"),
        (Ledger, "recall_mail", nothing, "repeated unasked|overspent|Too |no intent|token quota"),
        (Ledger, "reassign", forgetful_reassign, "started over unasked|disagree"),
        (Scheduler, "_cancel_descendants", nothing, "orphan|still held|never given back|Too many"),
        (Workflows, "forget", nothing, "still held"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, owner, name, bug, finding):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(Broken, match=finding):
        for seed in range(10 * SEEDS):
            simulate(seed)
