"""`compete:`. Several agents answer with read-only tools, and one answer is picked."""

import asyncio
import itertools
from collections import Counter

from shoal.actors.agent.patterns.review import assignment
from shoal.actors.agent.run import Draft, Run
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.plan import Compete
from shoal.actors.spec.values import Json, digest
from shoal.actors.spec.work import Call

LAYER = 10
CONFIDENCE = {"type": "number", "minimum": 0, "maximum": 1}


def wrap(run: Run, draft: Draft) -> Draft:
    if not (step := run.envelope.step) or not (compete := step.compete):
        return draft
    rounds = itertools.count(1)

    async def best(feedback: str | None) -> Json:
        key = f"compete#{next(rounds)}"
        answers = await _answers(run, key, compete, feedback)
        if compete.judge:
            output, run.confidence = await _judged(run, key, compete.judge, answers)
        elif compete.pick == "confidence":
            surest = max(answers, key=lambda answer: answer["confidence"])
            output, run.confidence = surest["answer"], surest["confidence"]
        else:
            votes = Counter(map(_ballot, answers))
            output = max(answers, key=lambda answer: votes[_ballot(answer)])
            run.confidence = votes[_ballot(output)] / (len(compete.against) + 1)
        return output

    return best


async def _answers(run: Run, key: str, compete: Compete, feedback: str | None) -> list[Json]:
    envelope, schema = run.envelope, run.envelope.output
    if compete.pick == "confidence" and not compete.judge:
        answer = dict(schema or {})
        # A $ref starts from the root, so what it names must stay there.
        named = {key: answer.pop(key) for key in ("$defs", "definitions") if key in answer}
        schema = _object(answer=answer, confidence=CONFIDENCE) | named
    text = "\n\n".join(filter(None, [envelope.text, feedback]))
    order = {"text": text, "input": envelope.input, "output": schema, "rival": True}
    rivals = enumerate([run.kit.name, *compete.against])
    calls = [run.journal.call(Call(f"{key}#{n}", "agent", rival), order) for n, rival in rivals]
    results = await asyncio.gather(*calls, return_exceptions=True)
    if not (answers := [it for it in results if not isinstance(it, BaseException)]):
        raise ShoalError(f"Every competitor failed. The first: {results[0]}")
    return answers


async def _judged(run: Run, key: str, judge: str, answers: list[Json]) -> tuple[Json, float]:
    numbered = {str(number): answer for number, answer in enumerate(answers, start=1)}
    best = {"type": "integer", "minimum": 1, "maximum": len(answers)}
    order = {
        "text": "Pick the number of the best answer to the task, and say how sure you are.",
        "input": assignment(run.envelope) | {"answers": numbered},
        "output": _object(best=best, confidence=CONFIDENCE),
    }
    verdict = await run.journal.call(Call(f"{key}#judge", "agent", judge), order)
    return answers[int(verdict["best"]) - 1], verdict["confidence"]


def _ballot(answer: Json) -> str:
    return digest(answer.strip().casefold() if isinstance(answer, str) else answer)


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}
