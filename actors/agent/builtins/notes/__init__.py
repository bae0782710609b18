"""Notes that last across jobs, kept apart for each caller."""

from shoal.actors.agent.run import Run

NAME = {"type": "string", "pattern": r"^[^\x00-\x1f]+$", "maxLength": 200}


def scope_of(run: Run) -> str:
    return f"notes:{run.envelope.caller}"
