"""Who goes first, and when a job's clock runs: the scheduler alone, on a pretend clock."""

from shoal.actors.spec import messages as m
from shoal.actors.spec.team import Team
from shoal.actors.spec.work import Order, Outcome, Request
from shoal.actors.supervisor.admission import STARTUP_GRACE_S
from shoal.actors.supervisor.scheduler import Scheduler

WIDE = {"items": {"agent": "ant", "each": list(range(10_000))}}
TEAM = Team.model_validate(
    {
        "name": "pretend",
        "agents": {"ant": {"description": "Works."}},
        "workflows": {"wide": {"description": "Much work.", "steps": WIDE}},
    }
)


def submit(scheduler, id, to="ant", caller="ann", **options):
    return scheduler.submit(Request(id, Order(to), caller, id, id, **options))


def jobs_served(scheduler, tasks):
    """Whose tasks a replica with one slot is given, in order."""
    scheduler.report("worker", m.Hello("ant", 1, []))
    served = []
    for _ in range(tasks):
        [(_, assign)] = scheduler.decide().instructions
        served.append(assign.lease[0])
        scheduler.report("worker", m.Finish(assign.lease, Outcome()))
    return served


def pass_time(scheduler, now):
    scheduler.advance(now)
    scheduler.tick()
    scheduler.decide()


def test_a_job_of_ten_thousand_steps_does_not_starve_a_small_one():
    scheduler = Scheduler(TEAM, now=0)
    submit(scheduler, "large", to="wide")
    scheduler.decide()
    submit(scheduler, "small")
    assert jobs_served(scheduler, 3) == ["large", "small", "large"]


def test_priority_comes_first_and_then_callers_take_turns():
    scheduler = Scheduler(TEAM, now=0)
    for id in ("a1", "a2", "a3"):
        submit(scheduler, id)
    submit(scheduler, "b1", caller="bob")
    submit(scheduler, "urgent", priority=1)
    assert jobs_served(scheduler, 5) == ["urgent", "a1", "b1", "a2", "a3"]


def test_the_clock_starts_with_the_first_replica():
    scheduler = Scheduler(TEAM, now=0)
    job = submit(scheduler, "job", timeout=5)
    scheduler.decide()
    pass_time(scheduler, 60)
    scheduler.report("worker", m.Hello("ant", 1, []))
    scheduler.decide()
    pass_time(scheduler, 64)
    assert job.state == "working"
    pass_time(scheduler, 65)
    assert job.root.error.cause == "timeout"


def test_a_job_whose_agent_never_starts_fails_in_the_end():
    scheduler = Scheduler(TEAM, now=0)
    job = submit(scheduler, "job", timeout=5)
    scheduler.decide()
    pass_time(scheduler, 5 + STARTUP_GRACE_S)
    assert job.root.error.cause == "timeout"
