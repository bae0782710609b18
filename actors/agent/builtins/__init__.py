"""Tools that ship with Shoal. Each module's `tools(kit)` gives those that the agent is granted."""

from shoal.actors.agent.builtins import delegation, skills
from shoal.actors.agent.run import Kit
from shoal.actors.agent.tools import Tool


def built_in_tools(kit: Kit) -> list[Tool]:
    return [tool for module in (skills, delegation) for tool in module.tools(kit)]
