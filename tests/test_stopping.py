"""A supervisor that is winding down. Its actor's class runs in the test's process."""

import asyncio
import pickle
from unittest.mock import Mock

from shoal.actors.spec import messages as m
from shoal.actors.spec.link import Link
from shoal.actors.spec.work import Call, Outcome
from tests.harness import until
from tests.stores import TEAM, submission


async def test_a_stop_goes_on_when_the_supervisor_reloads_in_its_middle(tmp_path, monkeypatch):
    from shoal.actors.supervisor import actor

    monkeypatch.setattr(actor, "ray", Mock())
    monkeypatch.setattr(actor, "gc", Mock())
    site = Mock(team=TEAM, release="one", departed=lambda peers: [])
    supervisor = object.__new__(actor.SupervisorActor)
    await supervisor.__init__(site, str(tmp_path / "shoal.db"), "one")

    async def exchange(peer, session, messages, opening):
        parcel = pickle.dumps((peer, session, messages, "one" if opening else None))
        return pickle.loads(await supervisor.exchange(parcel))

    def heard(kind):
        return [it.lease for it in instructions if isinstance(it, kind)]

    def greet(unsent):
        reports = [it for it in unsent if not isinstance(it, m.Hello)]
        return [m.Hello("clerk", 10, heard(m.Assign)), *reports]

    instructions = []
    worker, caller = Link("worker", exchange), Link("caller", exchange)
    work = [worker.run(instructions.append, greet), caller.run(print, list)]
    work = [asyncio.create_task(it) for it in work]
    try:
        await caller.ask(submission("early"))
        [lease] = await until(lambda: heard(m.Assign))
        worker.send(m.Begin(lease, Call("pay", "step", "pay", effect=True)))
        await until(lambda: heard(m.Proceed))
        work.append(stop := asyncio.create_task(supervisor.wind_down()))
        # A message that cannot be stored makes the supervisor read its state again.
        await asyncio.gather(caller.ask(submission("odd", text="\ud800")), return_exceptions=True)
        assert (await caller.ask(submission("late"))).id == "late" and not stop.done()
        worker.send(m.End(lease, "pay", Outcome("paid")))
        await until(stop.done)
        assert stop.result() is None and heard(m.Assign) == [lease]
    finally:
        for task in (*work, *supervisor._chores):
            task.cancel()
