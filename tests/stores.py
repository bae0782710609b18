"""A supervisor on a real store, driven by hand."""

import itertools

from shoal.actors.spec import messages as m
from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.team import Team
from shoal.actors.spec.work import Call, Order, Outcome, Request
from shoal.actors.supervisor.database import open_database
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.supervisor import Supervisor

AGENTS = {name: {"description": "Works.", "run": "steps:work"} for name in ("clerk", "porter")}
TEAM = Team.model_validate({"name": "depot", "agents": AGENTS, "limits": {"queue": 1_000_000}})


def submission(id, to="clerk", caller="ann", context=None, text=""):
    return q.Submit(Request(id, Order(to, text), caller, id, context or id))


class Desk:
    def __init__(self, location, tenure=None):
        self.database = open_database(location)
        self.store = Store(self.database)
        self.store.claim(TEAM.name, tenure)
        self.clock = itertools.count(1000)
        self.now = 0
        self.leases = {}
        self.load()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()

    def load(self):
        self.supervisor = Supervisor(TEAM, self.store, next(self.clock))
        for agent in AGENTS:
            self.send(agent, m.Hello(agent, 100, []))

    def send(self, peer, *messages):
        self.now = next(self.clock)
        mail = self.supervisor.process(self.now, [(peer, it) for it in messages])
        for agent in AGENTS:
            assigned = (it.lease for it in mail[agent] if isinstance(it, m.Assign))
            self.leases |= {lease[0]: (agent, lease) for lease in assigned}
        return mail[peer]

    def ask(self, query):
        [tell] = self.send("door", q.Ask(0, query))
        if tell.error:
            raise ShoalError.of(tell.error)
        return tell.result

    def start(self, id, **request):
        return self.ask(submission(id, **request))

    def call(self, id, name, arguments=None, outcome=None, kind="tool"):
        agent, lease = self.leases[id]
        key = f"call-{self.now}"
        self.send(agent, m.Begin(lease, Call(key, kind, name), arguments))
        if outcome:
            self.send(agent, m.End(lease, key, outcome))

    def finish(self, id, value=None, error=None):
        agent, lease = self.leases[id]
        self.send(agent, m.Finish(lease, Outcome(value, error)))

    def run(self, id, value=None, error=None, **request):
        self.start(id, **request)
        self.finish(id, value, error)

    def ids(self, **filters):
        return [job.id for job in self.ask(q.ListJobs(**filters)).jobs]
