"""Running every case on each side, and summing up."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from shoal.actors.spec.chat import NO_USAGE, Usage
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.stats import percentile
from shoal.evals.cases import Case
from shoal.evals.checks import Result, misses_of, same
from shoal.evals.hosting import Target, opened, vet
from shoal.evals.sides import Side


@dataclass
class Summary:
    cases: int
    passed: int
    pass_rate: float
    usage: Usage | None
    p50: float | None
    p95: float | None


@dataclass
class Row:
    name: str
    results: dict[str, Result]
    differs: bool
    """The sides disagree in state, output or verdict."""


@dataclass
class Report:
    sides: dict[str, Summary]
    cases: list[Row]


@dataclass
class Evaluation:
    cases: list[Case]
    folder: Path
    """Where the functions of `check` are."""
    concurrency: int
    timeout: float
    say: Callable[[str], None]

    async def run(self, targets: dict[str, Target]) -> Report:
        for target in targets.values():
            vet(target, self.cases)
        async with AsyncExitStack() as stack:
            # URLs come first, since one may be refused and a team file takes a while to start.
            sides = {}
            for name, target in sorted(targets.items(), key=lambda it: not it[1].is_url):
                if not target.is_url:
                    self.say(f"Starting {target.where} on Ray...")
                sides[name] = await stack.enter_async_context(opened(target, self.timeout))
            # In turn, so that neither side's latency holds the other's load.
            results = {name: await self._run_side(name, sides[name]) for name in targets}
        rows = [
            _row(case, {name: results[name][at] for name in targets})
            for at, case in enumerate(self.cases)
        ]
        return Report({name: _summary(results[name]) for name in targets}, rows)

    async def _run_side(self, name: str, side: Side) -> list[Result]:
        self.say(f"Running {len(self.cases):,} case(s): {name}")
        places = asyncio.Semaphore(self.concurrency)

        async def run_case(case: Case) -> Result:
            async with places:
                try:
                    result = await side(case)
                except ShoalError as error:
                    result = Result("error", reason=str(error))
            result.misses = await misses_of(case, result, self.folder)
            result.passed = not result.misses
            return result

        async with asyncio.TaskGroup() as group:
            runs = [group.create_task(run_case(case)) for case in self.cases]
        return [run.result() for run in runs]


def _row(case: Case, results: dict[str, Result]) -> Row:
    first, *others = ([it.state, it.passed, it.output] for it in results.values())
    return Row(case.name, results, not all(same(first, other) for other in others))


def _summary(results: list[Result]) -> Summary:
    passed = sum(result.passed for result in results)
    usages = [result.usage for result in results if result.usage]
    times = sorted(result.seconds for result in results if result.state != "error")
    usage = sum(usages, NO_USAGE) if usages else None
    p50, p95 = percentile(times, 50), percentile(times, 95)
    return Summary(len(results), passed, passed / len(results), usage, p50, p95)
