"""The guards on one task calling another agent."""

from shoal.actors.spec.failure import Cause, Failure
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.state import Task


def refusal(team: Team, caller: Task, callee: str) -> Failure | None:
    """Why this call may not be made, if there is a reason."""
    limits = team.limits
    chain = [task.agent for task in caller.lineage() if task.items is None][::-1]
    # Calling oneself starts a fresh copy, which only the depth limit bounds.
    if callee in chain and callee != caller.agent:
        cycle = " -> ".join([*chain[chain.index(callee) :], callee])
        reason = f"That would be a wait cycle: {cycle}."
    elif sum(not task.expanded for task in caller.lineage()) > limits.depth:
        reason = f"Delegation is past limits.depth ({limits.depth}): {' -> '.join(chain)}."
    elif len(caller.children) >= limits.fan_out:
        reason = f"{caller.agent} is past limits.fan_out ({limits.fan_out} calls from one task)."
    elif len(caller.job.tasks) >= limits.tasks_per_job:
        reason = f"The job is past limits.tasks_per_job ({limits.tasks_per_job})."
    else:
        return None
    return Failure(Cause.REFUSED, reason)
