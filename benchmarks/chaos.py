"""Random SIGKILLs during jobs that each take three model turns, a read and a payment."""

import asyncio
import contextlib
import shutil
import signal
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from random import Random

from benchmarks.measure import SHOAL, Row, verify
from benchmarks.stage import Stage
from shoal import ShoalError
from shoal.actors.spec.events import Event
from shoal.actors.spec.work import JobStatus
from shoal.client import Client, Job
from shoal.testing import Call, Request, ScriptedModel, call
from tests.harness import Served, send

ROWS: list[Row] = []
TEAM = Path(__file__).parent / "chaos_team"
TITLES = {
    "replica": ":clerk[ .]",
    "supervisor": "ray::SupervisorActor",
    "ingress": ":shoal.ingress[ .]",
    "mcp host": "ray::ServerHost",
}
WEIGHTS = {"replica": 5, "supervisor": 2, "ingress": 1.5, "mcp host": 1.5}
KILLS_PER_BLACKOUT = 33
GAP_S = (1.0, 4.0)
MODEL_LATENCY_S = 0.6
LAST_LANDING_S = 10
"""How long the operator lets a payment that was cut off arrive, before saying that it did not."""
FINISH_S = 180
"""A job that is not done this long after the last kill is lost."""


@dataclass
class Kill:
    victim: str
    at: float
    pid: int | None = None


class Chaos:
    def __init__(self, served: Served, team: Client, random: Random) -> None:
        self.served = served
        self.team = team
        self.random = random
        self.kills: list[Kill] = []
        self.answers: Counter[str] = Counter()

    async def run(self, kills: int, jobs: int) -> dict[str, JobStatus | None]:
        """Spreads the jobs over the kills. Gives each invoice's last status, if it has one."""
        victims = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=kills)
        for place in self.random.sample(range(kills), max(1, kills // KILLS_PER_BLACKOUT)):
            victims[place] = "cluster"
        running: dict[str, asyncio.Task[JobStatus]] = {}
        for number, victim in enumerate(victims):
            share = range(jobs * number // kills, jobs * (number + 1) // kills)
            gap = self.random.uniform(*GAP_S)
            for invoice in (f"invoice-{it}" for it in share):
                delay = self.random.uniform(0, gap)
                running[invoice] = asyncio.create_task(self._see_through(invoice, delay))
            await asyncio.sleep(gap)
            await asyncio.to_thread(self._kill, victim, self.random.random())
        await asyncio.wait(running.values(), timeout=FINISH_S)
        return {
            invoice: None if task.cancel() or task.exception() else task.result()
            for invoice, task in running.items()
        }

    def _kill(self, victim: str, which: float) -> None:
        if victim == "cluster":
            self.kills.append(Kill(victim, time.time()))
            self.served.kill_all()
            self.served.start()
            return
        give_up = time.monotonic() + FINISH_S
        while not (processes := self.served.processes(TITLES[victim])):
            if time.monotonic() > give_up:
                raise RuntimeError(f"The {victim} never came back.")
            time.sleep(0.1)
        process = processes[int(which * len(processes))]
        self.kills.append(Kill(victim, time.time(), process.pid))
        send(process, signal.SIGKILL)

    async def _see_through(self, invoice: str, delay: float) -> JobStatus:
        await asyncio.sleep(delay)
        job = await self.team.submit(invoice, to="clerk")
        while not (status := await job.wait()).state.finished:
            with contextlib.suppress(ShoalError):  # the next status shows whether it arrived
                await self._answer(job, status.questions[0].id, invoice)
        return status

    async def _answer(self, job: Job, question: str, invoice: str) -> None:
        if invoice not in calls_to(self.served, "pay"):
            await asyncio.sleep(LAST_LANDING_S)
        if invoice in calls_to(self.served, "pay"):
            await job.answer("paid", question=question)
            self.answers["had landed"] += 1
        else:
            await job.approve(question=question)
            self.answers["had not"] += 1


def calls_to(served: Served, tool: str) -> dict[str, list[float]]:
    """When the bank itself saw each invoice."""
    times = defaultdict(list)
    for invoice, at in map(str.split, served.lines(tool)):
        times[invoice].append(float(at))
    return times


def repeats(log: list[Event], arrivals: list[list[float]]) -> int:
    """Arrivals of each of a job's calls after its result was logged, or the next call made."""
    keys = dict.fromkeys(it.call.key for it in log if it.kind == "began" and it.call.key[0] == "t")
    recorded = {it.key: it.at for it in reversed(log) if it.kind == "ended" and it.final}
    count = 0
    for place, key in enumerate(list(keys)[: len(arrivals)]):
        later = [at for times in arrivals[place + 1 :] for at in times]
        settled = min([recorded.get(key, time.time()), *later])
        count += sum(at > settled for at in arrivals[place])
    return count


def resumptions(kills: list[Kill], logs: list[list[Event]]) -> dict[str, list[float]]:
    """For each replica that died with work, the seconds until the last of it ran again."""
    resumed: dict[str, float] = defaultdict(float)
    for log in logs:
        moves = [it for it in log if it.kind in ("started", "released")]
        for before, release, after in zip(moves, moves[1:], moves[2:], strict=False):
            if release.kind == "released" and release.reason in ("worker-died", "lease-lost"):
                pid = before.worker.split(":")[-2]
                resumed[pid] = max(resumed[pid], after.at)
    seconds: dict[str, list[float]] = {"alone": [], "with another kill meanwhile": []}
    for kill in kills:
        if kill.victim == "replica" and (end := resumed[str(kill.pid)]) > kill.at:
            overlaps = any(kill.at < other.at < end for other in kills)
            seconds["with another kill meanwhile" if overlaps else "alone"].append(end - kill.at)
    return seconds


async def alone(stage: Stage) -> None:
    size, turns = stage.size, defaultdict(list)

    def script(request: Request) -> Call | str:
        turns[request.text, request.turn].append(time.time())
        if request.turn < 2:
            return call(("bank_look_up", "bank_pay")[request.turn], invoice=request.text)
        return f"{request.text} {request.results[-1]}"

    with (
        ScriptedModel(script, latency=MODEL_LATENCY_S, record=False) as model,
        Served(
            shutil.copytree(TEAM, stage.scratch / "chaos"), env={"MODEL_URL": model.url}
        ) as served,
    ):
        async with served.connect() as team:
            chaos = Chaos(served, team, Random(size.seed))
            ends = await chaos.run(size.kills, size.chaos_jobs)
            done = {name: it for name, it in ends.items() if it and it.output == f"{name} paid"}
            logs = {name: [e async for e in team.job(it.id).events()] for name, it in done.items()}
    reads, payments = calls_to(served, "look_up"), calls_to(served, "pay")
    arrivals = {
        it: [turns[it, 0], reads[it], turns[it, 1], payments[it], turns[it, 2]] for it in done
    }
    broken = {
        "jobs lost": size.chaos_jobs - sum(bool(payments[invoice]) for invoice in done),
        "recorded calls repeated": sum(repeats(logs[it], arrivals[it]) for it in done),
        "side effects duplicated": sum(max(len(times) - 1, 0) for times in payments.values()),
    }
    _count("kills", len(chaos.kills), Counter(kill.victim for kill in chaos.kills))
    for title, count in broken.items():
        _count(title, count)
    _count("model calls cut off and made again", sum(len(it) - 1 for it in turns.values() if it))
    _count("payments of unknown outcome", chaos.answers.total(), chaos.answers)
    for case, took in resumptions(chaos.kills, list(logs.values())).items():
        if took:
            title = f"Chaos: from a replica's death until its work resumes, {case}"
            ROWS.append(Row(title, "s", samples={SHOAL: took}, note=f"{len(took)} deaths"))
    verify(broken, dict.fromkeys(broken, 0))


def _count(title: str, count: int, kinds: Counter[str] | None = None) -> None:
    note = ", ".join(f"{kind} {times}" for kind, times in (kinds or {}).items())
    ROWS.append(Row(f"Chaos: {title}", "count", samples={SHOAL: [count]}, note=note))
