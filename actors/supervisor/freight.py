"""Large values, which go to a replica once rather than with each task that is told them."""

import hashlib

from pydantic_core import to_json

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.queries import GetValue
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Envelope
from shoal.actors.supervisor.state import Job

LARGE_BYTES = 16 * 1024


class Freight:
    def __init__(self) -> None:
        self._large: dict[Job, dict[int, tuple[Json, GetValue]]] = {}
        """By the value's identity, which stays its own for as long as it is held here."""

    def lighten(self, job: Job, envelope: Envelope) -> None:
        """Puts, in the place of each large value, the query that fetches it."""
        envelope.text = self._light(job, envelope.text)
        envelope.input = self._light(job, envelope.input)
        for name, output in envelope.needs.items():
            envelope.needs[name] = self._light(job, output)

    def value(self, job: Job, query: GetValue) -> Json:
        for value, known in self._large.get(job, {}).values():
            if known == query:
                return value
        for task in job.tasks:  # it was asked of the supervisor before this one
            for value in (task.order.text, task.order.input, task.output):
                if self._light(job, value) == query:
                    return value
        raise ShoalError(f"Job {job.id} holds no such value.", Cause.NOT_FOUND)

    def forget(self, job: Job) -> None:
        self._large.pop(job, None)

    def _light(self, job: Job, value: Json) -> Json:
        if value is None or (isinstance(value, str) and len(value) < LARGE_BYTES):
            return value
        if job in self._large and (known := self._large[job].get(id(value))):
            return known[1]
        if len(encoded := to_json(value)) < LARGE_BYTES:
            return value
        query = GetValue(job.id, hashlib.sha256(encoded).hexdigest())
        self._large.setdefault(job, {})[id(value)] = value, query
        return query
