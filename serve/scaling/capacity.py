"""Whether a team's replicas fit on some nodes. Ray itself would wait for room for ever."""

from collections.abc import Sequence

from pydantic import ByteSize

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.team import Team

Amounts = dict[str, float]
ROUNDING = 1e-6


def check_fit(team: Team, nodes: Sequence[Amounts], launchable: Sequence[Amounts] = ()) -> None:
    """`launchable` are the kinds of node that Ray's autoscaler can add."""
    free = [dict(node) for node in nodes]
    # Those with no minimum go last: one replica must fit beside all that never leave.
    for name, agent in sorted(team.agents.items(), key=lambda it: _order(team, it[0])):
        wanted = agent.resources.amounts
        if not wanted or any(_fits(wanted, kind) for kind in launchable):
            continue
        if not any(_fits(wanted, node) for node in nodes):
            most = {key: max(node.get(key, 0) for node in nodes) for key in wanted}
            raise _refusal(name, wanted, f"no node has that. The most on a node: {_show(most)}")
        for placed in range(agent.replicas.min or 1):
            if not (roomy := [node for node in free if _fits(wanted, node)]):
                reason = f"beside the team's other replicas there is room for {placed} of them"
                raise _refusal(name, wanted, reason)
            if agent.replicas.min:
                tightest = min(roomy, key=lambda node: [node[key] for key in wanted])
                tightest.update({key: tightest[key] - amount for key, amount in wanted.items()})


def _order(team: Team, name: str) -> tuple[bool, int, list[float]]:
    """The choosiest and the largest are placed first."""
    agent = team.agents[name]
    amounts = agent.resources.amounts
    return not agent.replicas.min, -len(amounts), [-amount for amount in amounts.values()]


def _fits(wanted: Amounts, node: Amounts) -> bool:
    return all(node.get(key, 0) + ROUNDING >= amount for key, amount in wanted.items())


def _show(amounts: Amounts) -> str:
    return ", ".join(
        f"{ByteSize(amount).human_readable() if key == 'memory' else f'{amount:g}'} {key}"
        for key, amount in amounts.items()
    )


def _refusal(agent: str, wanted: Amounts, reason: str) -> ShoalError:
    return ShoalError(
        f"Each replica of {agent} needs {_show(wanted)}, and {reason}."
        " Lower its `resources` or `replicas.min`, or add a node.",
        Cause.INVALID,
    )
