"""`output:` and `check:`. A miss goes back to the agent with the reason."""

from shoal.actors.agent.run import Draft, Run
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.functions import is_function
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.templates import evaluate
from shoal.actors.spec.values import Json, plain

LAYER = 20
DRAFTS = 3
_NAMES_MORE = {
    *("patternProperties", "unevaluatedProperties", "dependentSchemas", "dependentRequired"),
    *("allOf", "anyOf", "oneOf", "$ref", "if"),
}


def wrap(run: Run, draft: Draft) -> Draft:
    async def checked(feedback: str | None) -> Json:
        earlier: list[Json] = []
        while True:
            output = within_schema(await draft(feedback), run.envelope.output)
            if (miss := await _miss(run, output)) is None:
                return output
            if output in earlier or len(earlier) + 1 == DRAFTS:
                raise ShoalError(f"The output missed its check: {miss}")
            earlier.append(output)
            feedback = f"Your answer was not accepted: {miss}. Give the whole answer again."

    return checked


def within_schema(value: Json, schema: Json) -> Json:
    """Without the fields that the schema does not name."""
    if not isinstance(schema, dict) or "prefixItems" in schema:
        return value
    if isinstance(value, list):
        return [within_schema(item, schema.get("items")) for item in value]
    if not isinstance(value, dict) or "properties" not in schema:
        return value
    named = schema["properties"]
    if schema.get("additionalProperties", False) is not False or schema.keys() & _NAMES_MORE:
        return {key: within_schema(item, named.get(key)) for key, item in value.items()}
    wanted = {*named, *schema.get("required", ())}
    return {
        key: within_schema(item, named.get(key)) for key, item in value.items() if key in wanted
    }


async def _miss(run: Run, output: Json) -> str | None:
    envelope = run.envelope
    for schema in (envelope.output, run.kit.agent.output if envelope.step else None):
        if schema and (miss := schema_errors(schema, output)):
            return miss
    scope = {name: getattr(envelope, name) for name in ("text", "input", "needs", "item")}
    for rule in envelope.step.check if envelope.step else ():
        try:
            if is_function(rule):
                verdict = await run.kit.invoke(run.kit.function(rule), plain(output))
                if verdict not in (None, True):
                    return verdict if verdict and isinstance(verdict, str) else f"{rule} refused it"
            elif not evaluate(rule, scope | {"output": output}):
                return f"this must hold: {rule}"
        except Exception as error:  # an output of the wrong shape can break any rule
            return f"{rule} could not be checked: {error}"
    return None
