"""A scripted model server, for testing a team without a real model."""

from shoal.testing.script import Answer, Call, Cut, Drop, Fault, Request, Script, call
from shoal.testing.server import ScriptedModel

__all__ = ["Answer", "Call", "Cut", "Drop", "Fault", "Request", "Script", "ScriptedModel", "call"]
