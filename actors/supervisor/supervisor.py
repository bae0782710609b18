"""Handle, commit, then act: the scheduler, its store and its peers in one batch at a time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from shoal.actors.spec import events as ev
from shoal.actors.spec import messages as m
from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.stats import GetStats
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.commands import Commands
from shoal.actors.supervisor.ledger import Decisions
from shoal.actors.supervisor.quotas import WINDOW_S
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.telemetry import Telemetry
from shoal.actors.supervisor.views import status_of

Mail = dict[str, list[Any]]
"""Messages by the peer that they are for."""


class Supervisor:
    """If `process` raises, memory may be ahead of the disk: drop this object and make another."""

    def __init__(self, team: Team, store: Store, now: float, seed: int = 0) -> None:
        self.scheduler = Scheduler(team, now, seed)
        self._store = store
        self._commands = Commands(self.scheduler, store)
        self._watches: dict[str, dict[tuple[str, int], q.Watch]] = {}
        if any(model.limits.metered for model in team.models.values()):
            self.scheduler.calls.recall(store.calls_since(now - WINDOW_S))
        self.scheduler.restore(store.load_live())
        self.telemetry = Telemetry(self.scheduler, store)

    def process(self, now: float, inbox: Sequence[tuple[str, Any]]) -> Mail:
        mail: Mail = defaultdict(list)
        self.scheduler.advance(now)
        stored = self._stored_submissions(inbox)
        puts: list[tuple[str, int, q.PutRecord]] = []
        afterwards: list[tuple[str, q.Ask | q.Watch | q.Unwatch, Failure | None]] = []
        for peer, message in inbox:
            match message:
                case q.Ask(id, q.PutRecord() as put):
                    puts.append((peer, id, put))
                case q.Ask():
                    afterwards.append((peer, message, self._carry_out(message.query, stored)))
                case q.Watch() | q.Unwatch():
                    afterwards.append((peer, message, None))
                case m.Note():
                    self._pass_on(message, now, mail)
                case _:
                    self.scheduler.report(peer, message)
        decisions = self.scheduler.decide()
        files, self._commands.files = self._commands.files, []
        notes, self.telemetry.records = self.telemetry.records, []
        if decisions.events or puts or notes:
            records = [*(it[2] for it in puts), *files, *notes]
            versions = self._store.commit(decisions.events, records, now)
            for (peer, id, put), version in zip(puts, versions, strict=False):
                conflict = Failure(Cause.REFUSED, f"{put.key} was changed by someone else.")
                mail[peer].append(q.Tell(id, version, conflict if version is None else None))
        self.telemetry.see(decisions.events)
        self._announce(decisions, mail)
        for job in decisions.events:
            if job.state.finished:
                job.dismantle()
        for peer, message, refusal in afterwards:
            if isinstance(message, q.Ask):
                mail[peer].append(self._tell(message, refusal))
            elif isinstance(message, q.Watch):
                mail[peer].append(self._watch(peer, message))
            else:
                self._unwatch(message.job, (peer, message.id))
        return mail

    def forget_watches(self, peer: str) -> None:
        for job, watches in list(self._watches.items()):
            for watcher in [watcher for watcher in watches if watcher[0] == peer]:
                self._unwatch(job, watcher)

    def _stored_submissions(self, inbox: Sequence[tuple[str, Any]]) -> set[str]:
        ids = [
            message.query.request.id
            for _, message in inbox
            if isinstance(message, q.Ask) and isinstance(message.query, q.Submit)
        ]
        return self._store.known(ids) if ids else set()

    def _carry_out(self, query: q.Query[Any], stored: set[str]) -> Failure | None:
        try:
            self._commands.carry_out(query, stored)
        except ShoalError as error:
            return error.failure
        return None

    def _announce(self, decisions: Decisions, mail: Mail) -> None:
        for worker, instruction in decisions.instructions:
            if isinstance(instruction, m.Proceed) and instruction.lease[0] in self._watches:
                following = self._watches[instruction.lease[0]].values()
                instruction.watched = any(watch.after is not None for watch in following)
            mail[worker].append(instruction)
        for job, events in decisions.events.items():
            if not (watches := self._watches.get(job.id)):
                continue
            moved = any(event.kind in ("moved", "asked", "answered") for event in events)
            for (peer, id), watch in watches.items():
                if watch.after is not None:
                    mail[peer].append(q.Update(id, status_of(job), events))
                elif moved:
                    mail[peer].append(q.Update(id, status_of(job), []))
            if job.state.finished:
                del self._watches[job.id]

    def _pass_on(self, note: m.Note, now: float, mail: Mail) -> None:
        job_id, task, _ = note.lease
        noted = ev.Noted(at=now, task=task, topic=note.topic, value=note.text)
        for (peer, id), watch in self._watches.get(job_id, {}).items():
            if watch.after is not None:
                mail[peer].append(q.Update(id, None, [noted]))

    def _tell(self, ask: q.Ask, refusal: Failure | None) -> q.Tell:
        if refusal:
            return q.Tell(ask.id, error=refusal)
        try:
            if isinstance(ask.query, GetStats):
                return q.Tell(ask.id, self.telemetry.stats())
            return q.Tell(ask.id, self._commands.result(ask.query))
        except ShoalError as error:
            return q.Tell(ask.id, error=error.failure)

    def _watch(self, peer: str, watch: q.Watch) -> q.Update:
        status = self._commands.status(watch.job, watch.owner)
        if status and not status.state.finished:
            self._watches.setdefault(watch.job, {})[peer, watch.id] = watch
        if status and watch.after is not None and watch.after < status.cursor:
            return q.Update(watch.id, status, self._store.events(watch.job, watch.after))
        return q.Update(watch.id, status, [])

    def _unwatch(self, job: str, watcher: tuple[str, int]) -> None:
        if (watches := self._watches.get(job)) and watches.pop(watcher, None) and not watches:
            del self._watches[job]
