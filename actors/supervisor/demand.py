"""What the jobs in hand ask of the cluster."""

import math
from collections.abc import Iterable, Iterator

from shoal.actors.spec.team import Team
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.actors.supervisor.state import Job


def replicas_wanted(scheduler: Scheduler, warm: set[str]) -> dict[str, int]:
    """For each agent, enough for the tasks that run or could start; at least one if `warm`."""
    team, now = scheduler.team, scheduler.ledger.now
    services = (*scheduler.calls.models.values(), *scheduler.calls.servers.values())
    held_up = {service.queue.peek().task.post for service in services if service.queue}
    wanted = {}
    for name, load in scheduler.dispatcher.load().items():
        agent = team.staff[name]
        # More replicas would only lengthen the queue before a model or a server.
        useful: float = 0 if name in held_up else load.backlog
        if agent.has_model_loop and name in team.agents:
            model = scheduler.calls.models[agent.model]
            useful = 0 if model.queue else min(useful, model.throttle.room(now))
        least = int(load.backlog > 0 or name in warm)
        wanted[name] = max(least, math.ceil((load.running + useful) / agent.replicas.slots))
    return wanted


def soon_needed(scheduler: Scheduler) -> set[str]:
    """The agents that running jobs have yet to hear from. Waiting jobs have time."""
    moving = (job for job in scheduler.jobs.values() if job.running and not job.questions)
    return still_needed(scheduler.team, moving)


def still_needed(team: Team, jobs: Iterable[Job]) -> set[str]:
    """The agents and workflows of unfinished tasks, and of the steps that are planned."""
    found: set[str] = set()
    frontier = {name for job in jobs for name in _names_in(job)}
    while frontier:
        found |= frontier
        plans = [team.workflows[name] for name in frontier if name in team.workflows]
        frontier = {step.agent for plan in plans for step in plan.steps.values()} - found
    return found


def _names_in(job: Job) -> Iterator[str]:
    for task in job.tasks:
        if task.done:
            continue
        if task.plan:
            steps = task.plan.steps.items()
            yield from (step.agent for name, step in steps if name not in task.children)
        elif not task.expanded:
            yield task.post
