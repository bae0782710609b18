"""The JSON Schema of team.yaml, made from the models that read the file."""

from typing import Any

from jsonschema import Draft202012Validator

from shoal.actors.spec.base import DURATION
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import Json

_VARIABLE = {"type": "string", "pattern": r"\$\{.+\}"}
_NEVER_EMPTY = {"required", "minItems", "minProperties"}


def team_schema() -> dict[str, Json]:
    """The JSON Schema of team.yaml as people write it, for editors."""
    schema = Team.model_json_schema()
    del schema["properties"]["folder"]
    schema["required"].remove("name")
    schema = _as_written(schema)
    keys, sections = schema["properties"], schema["$defs"]
    keys["mcpServers"] = {"anyOf": [keys["mcpServers"], {"type": "string"}]}
    model = sections["ModelSpec"]
    sections["ModelSpec"] = {"anyOf": [model, model["properties"]["use"]]}
    sections["Review"] = {"anyOf": [sections["Review"], {"type": "string"}]}
    del sections["Agent"]["required"]
    sections["Agent"]["anyOf"] = [{"required": ["description"]}, {"required": ["url"]}]
    # The loader also takes other programs' spellings of these.
    server = sections["ServerSpec"]["properties"]
    server["type"]["anyOf"].append({"type": "string"})
    server["command"]["anyOf"].append(server["args"])
    return {"$schema": Draft202012Validator.META_SCHEMA["$id"], **schema, "title": "team.yaml"}


def _as_written(schema: Any) -> Any:
    """Widens a schema by what the loader accepts: variables anywhere, and numbers as text."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for key in schema.keys() & {"$defs", "properties", "patternProperties"}:
        schema[key] = {name: _as_written(inner) for name, inner in schema[key].items()}
    for key in schema.keys() & {"items", "additionalProperties"}:
        schema[key] = _as_written(schema[key])
    if "anyOf" in schema:
        schema["anyOf"] = [_as_written(option) for option in schema["anyOf"]]
    if "patternProperties" in schema:
        # Patterns are left to the loader: an editor's \w knows only ASCII.
        [schema["additionalProperties"]] = schema.pop("patternProperties").values()
    kind = schema.get("type")
    if kind in ("integer", "number", "boolean") or schema.keys() & {"enum", "const"}:
        notes = {key: schema.pop(key) for key in ("description", "default") if key in schema}
        return {**notes, "anyOf": [schema, _VARIABLE]}
    if kind in ("array", "object") and not schema.keys() & _NEVER_EMPTY:
        schema["type"] = [kind, "null"]  # a key with nothing after it
    if kind == "string":
        if schema.pop("pattern", None) == f"^{DURATION}$":
            schema["pattern"] = f"^{DURATION}$|{_VARIABLE['pattern']}"
        schema["type"] = ["string", "number", "boolean"]
    return schema
