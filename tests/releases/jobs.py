"""The jobs in every release's store, and the model that they talk to."""

import asyncio

from shoal.testing import call
from tests.studio import is_planner, plan

TOKEN = "shoal_of-the-caller-ann"
"""Every job is this caller's."""
GOAL = "Make everything shipshape"
CLERKS_CALLS = [call("weigh", parcel=1), call("files_write", path="kg.txt", text="3")]

JOBS = {
    "finished": {"text": "report", "to": "porter", "files": {"order.txt": b"One fish."}},
    "failed": {"text": "flaky", "to": "porter"},
    "planned": {"text": GOAL},
    "question": {"text": "interview", "to": "porter"},
    "approval": {"text": "repay", "to": "porter"},
    "unknown outcome": {"text": "pay once", "to": "porter"},
    "cut off": {"text": "pay twice", "to": "porter"},
    "model agent": {"text": "Weigh it.", "to": "clerk"},
    "python agent": {"text": "errand", "to": "porter"},
    "workflow": {"to": "route", "input": ["stamp one", "look two", "stamp three"]},
}


def submit(team, name):
    """A job that is there already is found by its message id."""
    return team.submit(**JOBS[name], message_id=name)


def script(gate):
    """The clerk's last turn lasts until the file `gate` exists."""

    async def reply(request):
        if is_planner(request):
            return plan(("deck", "porter", "stamp deck"), ("hold", "porter", "stamp hold", "deck"))
        if request.text != JOBS["model agent"]["text"]:
            return "ok"
        if request.turn < len(CLERKS_CALLS):
            return CLERKS_CALLS[request.turn]
        while not gate.exists():
            await asyncio.sleep(0.02)
        return " / ".join(request.results)

    return reply
