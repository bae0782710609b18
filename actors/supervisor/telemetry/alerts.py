"""Calling the webhook about stuck jobs, open breakers and waiting questions.

An alert is a condition that holds now, so a restart finds the undelivered ones again.
The store keeps only the ids of those that have been delivered and still hold.
"""

import logging
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import httpx

from shoal.actors.spec.alerts import Alerts
from shoal.actors.spec.queries import GetRecords, PutRecord
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.telemetry.report import throttles_of

SCOPE = "alerts"
REVIEW_S = 1.0
TIMEOUT_S = 10
MAX_BACKOFF_S = 300
AT_ONCE = 32

Alert = dict[str, Any]

log = logging.getLogger(__name__)


@dataclass
class Delivery:
    tries: int = 0
    due: float = 0.0


class Alerter:
    def __init__(self, settings: Alerts, scheduler: Scheduler, store: Store) -> None:
        self._settings = settings
        self._scheduler = scheduler
        self._delivered = {record.key for record in store.records(GetRecords(SCOPE))}
        self._owed: dict[str, Delivery] = {}
        self._posts: dict[str, Future[str | None]] = {}
        self._threads = ThreadPoolExecutor(4, "shoal-alerts")
        self._http = httpx.Client(timeout=TIMEOUT_S)
        self._next_review = 0.0
        self._trips: dict[str, float] = {}
        """When each open breaker was first seen so, which tells one outage from the next."""

    def review(self, now: float) -> list[PutRecord]:
        """Starts the posts that are due, and waits for none. Gives records for the next commit."""
        puts = [PutRecord(SCOPE, id, True) for id in self._collect(now)]
        if now < self._next_review:
            return puts
        self._next_review = now + REVIEW_S
        holding = {
            it["id"]: it for it in (*self._breakers(now), *self._stuck(now), *self._questions())
        }
        puts += [PutRecord(SCOPE, id, None) for id in self._delivered - holding.keys()]
        self._delivered &= holding.keys()
        self._owed = {
            id: self._owed.get(id) or Delivery() for id in holding if id not in self._delivered
        }
        for id, delivery in self._owed.items():
            if len(self._posts) < AT_ONCE and id not in self._posts and delivery.due <= now:
                self._posts[id] = self._threads.submit(self._post, holding[id])
        return puts

    def _collect(self, now: float) -> Iterator[str]:
        """The alerts that have been delivered since the last review."""
        for id in [id for id, post in self._posts.items() if post.done()]:
            if (problem := self._posts.pop(id).result()) is None:
                self._delivered.add(id)
                yield id
            elif delivery := self._owed.get(id):
                delivery.due = now + min(2**delivery.tries - 1, MAX_BACKOFF_S)
                delivery.tries += 1
                log.warning("The webhook did not take alert %s (%s); trying again", id, problem)

    def _post(self, alert: Alert) -> str | None:
        """What went wrong, if anything. It never names the URL, which is often the secret."""
        team, url = self._scheduler.team.name, self._settings.webhook.get_secret_value()
        body = alert | {"team": team, "text": f"{team}: {alert['text']}"}
        try:
            with self._http.stream("POST", url, json=body) as response:
                return None if response.is_success else f"HTTP {response.status_code}"
        except Exception as error:
            return type(error).__name__

    # `text` holds nothing that a model or a caller wrote: chat services read markup in it.

    def _questions(self) -> Iterator[Alert]:
        for job in self._scheduler.jobs.values():
            for it in job.questions.values():
                yield {
                    "id": f"question:{job.id}:{it.id}",
                    "kind": "question",
                    "text": f"job {job.id} waits for a person ({it.kind} {it.id}).",
                    "job": job.id,
                    "question": {"id": it.id, "kind": it.kind, "text": it.text},
                }

    def _stuck(self, now: float) -> Iterator[Alert]:
        for job in self._scheduler.admission.running:
            if (idle := now - job.updated) >= self._settings.stuck_after:
                yield {
                    "id": f"stuck:{job.id}:{job.seq}",
                    "kind": "stuck",
                    "text": f"nothing has happened in job {job.id} for {idle:.0f} s.",
                    "job": job.id,
                }

    def _breakers(self, now: float) -> Iterator[Alert]:
        earlier, self._trips = self._trips, {}
        for kind, name, throttle in throttles_of(self._scheduler):
            if throttle.tripped:
                who = f"{kind}:{name}"
                since = self._trips[who] = earlier.get(who, now)
                yield {
                    "id": f"breaker:{who}:{since:.0f}",
                    "kind": "breaker",
                    "text": f"the breaker of {kind} {name} is open.",
                    kind: name,
                }
