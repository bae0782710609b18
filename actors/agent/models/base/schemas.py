"""JSON Schemas as people publish them, in the form that model services accept.

What a model is shown may be looser than the original, against which arguments are still checked.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote

from pydantic_core import from_json, to_json

from shoal.actors.spec.values import Json

Schema = dict[str, Json]

_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", *_DEFINITIONS)
_NESTED = (
    *("items", "prefixItems", "contains", "unevaluatedItems"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)
_NOT_AT_THE_TOP = ("$ref", "anyOf", "oneOf", "allOf", "not", "enum", "const", "if", "then", "else")


def tool_parameters(schema: Schema) -> Schema:
    """A plain object at the top, and `items` for every array. The result is shared: only read."""
    return _tool_parameters(to_json(schema))


def is_closed(schema: Schema) -> bool:
    """Whether it is an object that names every key, at any depth, as hosted services demand."""
    return schema.get("type") == "object" and all(
        part.get("additionalProperties") is False
        for part in parts_of(schema)
        if _allows(part, "object")
    )


def is_strict(schema: Schema) -> bool:
    """Whether it also requires every key that it names, as OpenAI demands."""
    return is_closed(schema) and all(
        set(part.get("properties", ())) == set(part.get("required", ()))
        for part in parts_of(schema)
    )


def parts_of(schema: Json) -> Iterator[Schema]:
    """The schema and each one within it. A part may be changed before its own parts are read."""
    if isinstance(schema, list):
        for member in schema:
            yield from parts_of(member)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _BY_NAME:
            if isinstance(named := schema.get(keyword), dict):
                yield from parts_of(list(named.values()))
        for keyword in _NESTED:
            yield from parts_of(schema.get(keyword))


@lru_cache(maxsize=4096)
def _tool_parameters(encoded: bytes) -> Schema:
    root = from_json(encoded)
    properties, required = _fields_of(root, root, set())
    top = {key: value for key, value in root.items() if key not in (*_NOT_AT_THE_TOP, "required")}
    top = _detached(top | {"type": "object", "properties": properties})
    if required:
        top["required"] = required
    # Flattening moves things, so whatever a reference points to gets a place of its own.
    names: dict[str, str] = {}
    definitions: Schema = {}
    pending = [top]
    while pending:
        for part in parts_of(pending.pop()):
            _modernise(part)
            reference = part.pop("$ref", None)
            if not isinstance(target := _resolve(reference, root), dict):
                continue
            if reference not in names:
                name = re.sub(r"\W", "_", reference.rpartition("/")[2], flags=re.ASCII)
                while name in definitions:
                    name += str(len(definitions))
                names[reference], definitions[name] = name, _detached(target)
                pending.append(definitions[name])
            part["$ref"] = f"#/$defs/{names[reference]}"
    return top | {"$defs": definitions} if definitions else top


def _detached(schema: Schema) -> Schema:
    """A deep copy without definitions."""
    kept = {key: value for key, value in schema.items() if key not in _DEFINITIONS}
    return dict(from_json(to_json(kept)))


def _fields_of(schema: Json, root: Schema, followed: set[int]) -> tuple[Schema, list[str]]:
    """Every property that any branch allows, and those that every branch requires."""
    if not isinstance(schema, dict) or id(schema) in followed:
        return {}, []
    followed.add(id(schema))
    properties = dict(named) if isinstance(named := schema.get("properties"), dict) else {}
    required = list(names) if isinstance(names := schema.get("required"), list) else []
    for base in (_resolve(schema.get("$ref"), root), *(schema.get("allOf") or ())):
        inherited, names = _fields_of(base, root, followed)
        properties = inherited | properties
        required += names
    for keyword in ("anyOf", "oneOf"):
        branches = [_fields_of(branch, root, followed) for branch in schema.get(keyword) or ()]
        forms: dict[str, list[Json]] = {}
        for offered, names in branches:
            required += [name for name in names if all(name in other for _, other in branches)]
            for name, form in offered.items():
                if form not in forms.setdefault(name, []):
                    forms[name].append(form)
        for name, options in forms.items():
            properties.setdefault(name, options[0] if len(options) == 1 else {"anyOf": options})
    return properties, list(dict.fromkeys(required))


def _resolve(reference: Json, root: Schema) -> Json:
    """What a pointer within the document names; None for any other reference."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    found: Json = root
    try:
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return found


def _modernise(part: Schema) -> None:
    """Rewrites older drafts and common slips, which services reject as invalid draft 2020-12."""
    part.pop("$schema", None)
    part.pop("$id", None)
    if isinstance(part.get("items"), list):
        if positions := part.pop("items"):
            part["prefixItems"] = positions
        part.pop("additionalItems", None)
    if _allows(part, "array"):
        part.setdefault("items", {})
    for keyword, form in (("required", list), ("properties", dict), ("description", str)):
        if keyword in part and not isinstance(part[keyword], form):
            del part[keyword]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(part.get(flag), bool) and part.pop(flag) and bound in part:
            part[flag] = part.pop(bound)


def _allows(schema: Schema, kind: str) -> bool:
    declared = schema.get("type")
    return kind in declared if isinstance(declared, list) else declared == kind
