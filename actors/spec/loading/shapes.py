"""What each key of team.yaml expects, as the pydantic models state it."""

from functools import cache

from shoal.actors.spec.checks import KeyPath
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import Json

_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list, such as [a, b]",
    "object": "a mapping of `key: value`",
}


class Shape:
    def __init__(self, schemas: list[Json], definitions: dict[str, Json]) -> None:
        self._definitions = definitions
        self._options = [option for schema in schemas for option in self._alternatives(schema)]
        self._inner: dict[str | None, Shape] = {}
        self.kinds: set[str] = {option["type"] for option in self._options if "type" in option}
        """Empty where any JSON will do."""
        self.keys = [key for option in self._options for key in option.get("properties", {})]

    def __getitem__(self, key: str | int) -> "Shape":
        field = key if isinstance(key, str) and key in self.keys else None
        if field not in self._inner:
            schemas = [schema for option in self._options for schema in _within(option, field)]
            self._inner[field] = Shape(schemas, self._definitions)
        return self._inner[field]

    def at(self, path: KeyPath) -> "Shape":
        return self[path[0]].at(path[1:]) if path else self

    def __str__(self) -> str:
        return " or ".join(words for kind, words in _WORDS.items() if kind in self.kinds)

    def _alternatives(self, schema: Json) -> list[dict[str, Json]]:
        if not isinstance(schema, dict):
            return []
        if "$ref" in schema:
            return self._alternatives(self._definitions[schema["$ref"].rpartition("/")[2]])
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return [inner for option in options for inner in self._alternatives(option)]
        return [schema]


def _within(schema: dict[str, Json], field: str | None) -> list[Json]:
    if field is not None:
        return [schema.get("properties", {}).get(field)]
    named = schema.get("patternProperties", {}).values()
    return [schema.get("items"), schema.get("additionalProperties"), *named]


@cache
def team_shape() -> Shape:
    schema = Team.model_json_schema()
    del schema["properties"]["folder"]
    return Shape([schema], schema["$defs"])
