"""Checking values against the JSON Schemas that users write."""

import reprlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from jsonschema_specifications import REGISTRY as METASCHEMAS  # type: ignore[import-untyped]
from pydantic_core import from_json, to_json
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from shoal.actors.spec.allowance import cpu_allowance
from shoal.actors.spec.schema_keywords import bounded
from shoal.actors.spec.values import Json

CHECK_CPU_S = 2
"""For one value, and as much again for each MB of it."""
_MAX_MESSAGE_CHARS = 300
_ERRORS_COMPARED = 20


def schema_errors(schema: dict[str, Json], value: Json) -> str | None:
    """What is wrong with the value, in one short line, or None if it fits the schema."""
    try:
        validator = _validator(to_json(schema))
        with cpu_allowance(CHECK_CPU_S * (1 + len(repr(value)) / 2**20)):
            error = best_match(islice(validator.iter_errors(value), _ERRORS_COMPARED))
    except TimeoutError as overrun:
        return f"it could not be checked: {overrun}"
    except SchemaError as mistake:
        return f"the schema is invalid: {_describe(mistake)}"
    except Unresolvable as mistake:
        return _dangling(mistake.ref)
    except RecursionError:
        return "the value is nested too deeply, or the schema's $ref leads back to itself"
    return None if error is None else _describe(error)


def schema_mistake(schema: dict[str, Json]) -> tuple[tuple[str | int, ...], str] | None:
    """Where the schema itself is wrong and how, or None if it is sound."""
    try:
        ref = next(_dangling_refs(schema, _validator(to_json(schema))), None)
    except SchemaError as error:
        return tuple(error.absolute_path), f"invalid JSON Schema: {_message(error)}"
    except ValueError as error:
        return (), f"invalid JSON Schema: a $schema, $id or $ref is malformed: {error}"
    except RecursionError:
        return (), "invalid JSON Schema: it is nested too deeply"
    return None if ref is None else ((), _dangling(ref))


def _dangling_refs(schema: dict[str, Json], validator: Validator) -> Iterator[str]:
    dialect = specification_with(validator.META_SCHEMA["$schema"], default=DRAFT202012)
    root = dialect.create_resource(schema)
    pending = [(root, METASCHEMAS.resolver_with_root(root))]
    while pending:
        part, resolver = pending.pop()
        if isinstance(part.contents, dict) and (ref := part.contents.get("$ref")):
            try:
                if not isinstance(resolver.lookup(ref).contents, dict | bool):
                    yield ref
            except Unresolvable:
                yield ref
        pending += [(inner, resolver.in_subresource(inner)) for inner in part.subresources()]


@lru_cache(maxsize=1024)
def _validator(encoded: bytes) -> Validator:
    schema = from_json(encoded)
    dialect: type[Validator] = Draft202012Validator
    if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
        dialect = validator_for(schema, default=dialect)
    dialect.check_schema(schema)
    if isinstance(schema, dict):
        schema.pop("$schema", None)  # or a $ref to the root would return to the stock dialect
    # Without a registry of its own, jsonschema downloads any $ref that it does not know.
    return bounded(dialect)(schema, registry=Registry())


def _dangling(ref: str) -> str:
    return f"$ref '{ref}' is not in the schema, and nothing is fetched; put it under $defs"


def _describe(error: ValidationError | SchemaError) -> str:
    path = error.json_path.removeprefix("$").removeprefix(".")[:_MAX_MESSAGE_CHARS]
    return f"{path}: {_message(error)}" if path else _message(error)


def _message(error: ValidationError | SchemaError) -> str:
    brief = error.message.replace(repr(error.instance), reprlib.repr(error.instance), 1)
    return brief[:_MAX_MESSAGE_CHARS]
