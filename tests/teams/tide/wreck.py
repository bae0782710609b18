import sys

if "shoal.actors.agent.actor" in sys.modules:
    raise ImportError("this node has no sonar")


async def sail(task):
    return task.text
