"""Tools that ship with Shoal. A module's path is the name that grants its `tool(kit)`."""

from importlib import import_module

from shoal.actors.agent import delegation
from shoal.actors.agent.run import Kit
from shoal.actors.agent.skills import tools as skills
from shoal.actors.agent.tools import Tool, matches
from shoal.actors.spec.team import BUILT_IN_TOOLS


def built_in_tools(kit: Kit) -> list[Tool]:
    """Those that `tools` grants, and those that follow from `delegates` and `skills`."""
    granted = (name for name in BUILT_IN_TOOLS if matches(name, kit.agent.tools))
    return [
        *(import_module(f"{__name__}.{name}").tool(kit) for name in granted),
        *delegation.tools(kit),
        *skills.tools(kit),
    ]
