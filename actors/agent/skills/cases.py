"""Runs the cases that a skill carries."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from shoal.actors.agent.matching import match
from shoal.actors.agent.models import Model
from shoal.actors.agent.sandbox import obstacle, run_command
from shoal.actors.agent.skills.scripts import errand_for
from shoal.actors.spec.chat import Prompt, UserMessage
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import Json, as_text
from shoal.skills.bundle import Bundle
from shoal.skills.errors import SkillError
from shoal.skills.manifest import Case


@dataclass(frozen=True)
class Verdict:
    skill: str
    case: str
    fault: str | None


@dataclass(frozen=True)
class Examiner:
    team: Team
    descriptions: Mapping[str, str]
    """Of every skill, since a request must find the right one among them."""
    model: Model | None = None
    """Without one, answers are not tried."""
    trusted: bool = False
    """Scripts may run where there is no sandbox."""

    async def verdicts(self, name: str, bundle: Bundle) -> AsyncIterator[Verdict]:
        for case in bundle.manifest.cases:
            if case.request is None:
                title = f"runs {case.script} on {as_text(case.input)}"
                yield Verdict(name, title, await self._script_fault(bundle, case))
                continue
            title = f"{'triggers on' if case.triggers else 'stays out of'} {case.request!r}"
            yield Verdict(name, title, await self._trigger_fault(name, case.request, case.triggers))
            if case.says and self.model:
                prompt = Prompt(bundle.body, [UserMessage(case.request)])
                answer = (await self.model.complete(prompt)).text
                missing = [it for it in case.says if it.casefold() not in answer.casefold()]
                fault = f"{missing} not in {answer!r}" if missing else None
                yield Verdict(name, f"answers {case.request!r}", fault)

    async def _trigger_fault(self, name: str, request: str, wanted: bool) -> str | None:
        ranked = await match(self.team, self.descriptions, lambda it: it.rank(request, 1))
        first = ranked[0].name if ranked else "nothing"
        return None if (first == name) == wanted else f"the search finds {first} first"

    async def _script_fault(self, bundle: Bundle, case: Case) -> str | None:
        if (why := await asyncio.to_thread(obstacle)) and not self.trusted:
            return f"{why}; --trust runs it without a sandbox"
        files = {path: text.encode() for path, text in case.files.items()}
        try:
            errand = await errand_for(bundle, str(case.script), case.input, ())
            result = await run_command(
                errand.command, files, confined=not why, hidden=[self.team.folder]
            )
            if result.stopped:
                return result.stopped
            output = errand.conclude(result)
        except (ShoalError, SkillError) as error:
            return str(error)
        is_declared = case.script in bundle.manifest.scripts
        expected = case.output if case.output is not None or is_declared else {"exit_code": 0}
        is_right = expected is None or _contains(output, expected)
        return None if is_right else f"expected {as_text(expected)}, got {as_text(output)}"


def _contains(value: Json, expected: Json) -> bool:
    """A case need name only the fields that it cares about."""
    if isinstance(value, dict) and isinstance(expected, dict):
        return all(name in value and _contains(value[name], it) for name, it in expected.items())
    return bool(value == expected)
