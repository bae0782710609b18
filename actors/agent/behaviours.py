"""The kinds of agent."""

from shoal.actors.agent.loop import ModelAgent
from shoal.actors.agent.run import Behaviour, Kit
from shoal.actors.agent.task import PythonAgent
from shoal.actors.spec.peers import REMOTE
from shoal.actors.spec.team import LEAD


def behaviour_of(kit: Kit) -> Behaviour:
    if kit.name == LEAD:
        from shoal.actors.agent.lead import Lead

        return Lead()
    if kit.name == REMOTE or kit.agent.url:
        from shoal.actors.agent.remote.agent import RemoteAgent

        return RemoteAgent()
    if kit.agent.run:
        return PythonAgent(kit, kit.agent.run)
    kit.model(kit.agent.model)  # its client's slow import belongs to start-up
    return ModelAgent(kit)
