"""Tools that ship with Shoal. Each module here has a `tools(kit)` with those that it offers."""

import pkgutil
from importlib import import_module

from shoal.actors.agent.run import Kit
from shoal.actors.agent.tools import Tool, matches
from shoal.actors.spec.team import BUILT_IN_TOOLS


def built_in_tools(kit: Kit) -> list[Tool]:
    """Some are granted by name in `tools`; others follow from `skills` or `delegates`."""
    modules = (import_module(f"{__name__}.{it.name}") for it in pkgutil.iter_modules(__path__))
    return [
        tool
        for module in modules
        for tool in module.tools(kit)
        if tool.name not in BUILT_IN_TOOLS or matches(tool.name, kit.agent.tools)
    ]
