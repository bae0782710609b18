"""`cache:`. The same caller's same task, on the same version of the team, is not done again."""

import time

from shoal.actors.agent.run import Draft, Run
from shoal.actors.spec.queries import GetRecords, PutRecord
from shoal.actors.spec.values import Json, digest, plain

LAYER = 40


def wrap(run: Run, draft: Draft) -> Draft:
    envelope, link = run.envelope, run.kit.link
    if not (step := envelope.step) or not (lifetime := step.cache):
        return draft
    scope = f"cache:{envelope.caller}"

    async def key() -> str:
        given = [envelope.text, envelope.input, envelope.needs, envelope.item, envelope.amendments]
        files = [
            (it.key, it.value["text"], it.value["base64"])
            for it in await link.ask(GetRecords(run.job))
        ]
        return digest([run.kit.team.version, plain(step), envelope.read_only, given, files])

    async def look() -> Json:
        name = await key()
        found = [it.value for it in await link.ask(GetRecords(scope, name))]
        return {"key": name, "hits": [it for it in found if time.time() - it["at"] < lifetime]}

    async def cached(feedback: str | None) -> Json:
        found = await run.look_up("cache", look)
        if found["hits"]:
            run.confidence = found["hits"][0]["confidence"]
            return found["hits"][0]["output"]
        output = await draft(feedback)
        # Once a file or a requirement has changed, the output no longer follows from the old key.
        if await key() == found["key"]:
            entry = {"output": output, "confidence": run.confidence, "at": time.time()}
            await link.ask(PutRecord(scope, found["key"], entry))
        return output

    return cached
