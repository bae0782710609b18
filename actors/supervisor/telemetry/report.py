"""The tally, joined with what the scheduler holds at this moment."""

import time
from collections.abc import Iterator, Mapping

from shoal.actors.spec.stats import LATEST, AgentStats, Breaker, ServiceStats, Stats
from shoal.actors.spec.work import JobState
from shoal.actors.supervisor.quotas import Throttle
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.actors.supervisor.services import Service
from shoal.actors.supervisor.telemetry.tally import REMOTE_PREFIX, Meter, Tally


def stats_of(
    scheduler: Scheduler, tally: Tally, jobs: Mapping[JobState, int], since: float, began: str
) -> Stats:
    """`began` says what happened at `since`."""
    team, now, calls = scheduler.team, scheduler.ledger.now, scheduler.calls
    servers = {
        name: _service(it, tally.servers[name], now, {}) for name, it in calls.servers.items()
    }
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(since))
    return Stats(
        team=team.name,
        period=(
            f"Since {when}, when {began}. Percentiles are of the latest {LATEST:,}."
            " Job counts take in every stored job."
        ),
        since=since,
        until=now,
        jobs={state: jobs.get(state, 0) for state in JobState},
        questions=sum(len(job.questions) for job in scheduler.jobs.values()),
        agents=_agents(scheduler, tally),
        workflows={
            name: tally.workflows[name].read() for name in [*team.workflows, *tally.workflows]
        },
        models={
            name: _service(
                it, tally.models[name], now, team.models[name].effective_limits.model_dump()
            )
            for name, it in calls.models.items()
        },
        servers={name: servers.pop(name) for name in team.servers},
        remotes={name.removeprefix(REMOTE_PREFIX): it for name, it in servers.items()},
    )


def throttles_of(scheduler: Scheduler) -> Iterator[tuple[str, str, Throttle]]:
    """Each with the kind and the name of what it guards."""
    for name, pool in scheduler.dispatcher.pools.items():
        yield "agent", name, pool.throttle
    for name, model in scheduler.calls.models.items():
        yield "model", name, model.throttle
    for name, server in scheduler.calls.servers.items():
        kind = "server" if name in scheduler.team.servers else "remote"
        yield kind, name.removeprefix(REMOTE_PREFIX), server.throttle


def _agents(scheduler: Scheduler, tally: Tally) -> dict[str, AgentStats]:
    agents = {}
    for name, load in scheduler.dispatcher.load().items():
        pool = scheduler.dispatcher.pools[name]
        agents[name] = AgentStats(
            **vars(tally.agents[name].read()),
            replicas=load.replicas,
            slots=load.slots,
            running=load.running,
            backlog=len(pool.queue) + len(pool.suspects),
            quota=pool.agent.quota.model_dump(),
            breaker=_breaker(pool.throttle, scheduler.ledger.now),
            tools={tool: meter.read() for tool, meter in tally.tools[name].items()},
            skills=dict(tally.skills[name]),
        )
    return agents


def _service(
    service: Service, meter: Meter, now: float, limits: dict[str, int | None]
) -> ServiceStats:
    return ServiceStats(
        **vars(meter.read()),
        in_flight=service.throttle.in_flight,
        backlog=len(service.queue),
        limits=limits,
        breaker=_breaker(service.throttle, now),
    )


def _breaker(throttle: Throttle, now: float) -> Breaker:
    if throttle.is_open(now):
        return "open"
    return "half-open" if throttle.tripped else "closed"
