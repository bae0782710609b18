"""`review:`. The author revises until the reviewer approves; failing that, a person decides."""

import itertools

from shoal.actors.agent.builtins.ask import ask
from shoal.actors.agent.run import Draft, Run
from shoal.actors.spec.values import Json, as_text
from shoal.actors.spec.work import Call, Envelope

LAYER = 30
VERDICT = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "feedback": {"type": "string"}},
    "required": ["approved"],
}
ACCEPT = "accept"


def wrap(run: Run, draft: Draft) -> Draft:
    if not (step := run.envelope.step) or not (review := step.review):
        return draft

    async def reviewed(feedback: str | None) -> Json:
        output = await draft(feedback)
        for round in range(1, review.rounds + 1):
            verdict = await _review(run, review.by or run.kit.name, round, output)
            if verdict["approved"]:
                return output
            feedback = verdict.get("feedback") or "It is not good enough."
            if round == review.rounds:
                break
            earlier, output = output, await draft(_revise(feedback))
            if output == earlier:
                break
        return await _settle_with_person(run, draft, output, feedback or "")

    return reviewed


def assignment(envelope: Envelope) -> dict[str, Json]:
    """All that the author was told, for one who must judge its work."""
    quoted = envelope.step.quoted_needs if envelope.step else ()
    needs = {name: it for name, it in envelope.needs.items() if name not in quoted}
    told: dict[str, Json] = {"task": envelope.text, "input": envelope.input}
    if needs:
        told["needs"] = needs
    if envelope.item is not None:
        told["item"] = envelope.item
    return told


async def _review(run: Run, reviewer: str, round: int, output: Json) -> Json:
    text = (
        "Review the work in the input against its task. Approve it if it is right and complete;"
        " otherwise say what must change."
    )
    given = assignment(run.envelope) | {"work": output}
    order = {"text": text, "input": given, "output": VERDICT}
    return await run.journal.call(Call(f"review#{round}", "agent", reviewer), order)


async def _settle_with_person(run: Run, draft: Draft, output: Json, objection: str) -> Json:
    for round in itertools.count(1):
        question = (
            f"The work of {run.kit.name} did not pass review: {objection}\n"
            f"Answer '{ACCEPT}' to take it as it is, or say what to change."
        )
        answer = as_text(await ask(run, f"review-by-person#{round}", question, {"work": output}))
        if answer.strip().lower() == ACCEPT:
            break
        output = await draft(_revise(answer))
    return output


def _revise(feedback: str) -> str:
    return f"A review asks for changes: {feedback}\nGive the whole answer again."
