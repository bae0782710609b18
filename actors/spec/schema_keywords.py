"""JSON Schema's keywords, made to end in time whatever value they are given."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import regex  # type: ignore[import-untyped]
from jsonschema import ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend

from shoal.actors.spec.allowance import check_time
from shoal.actors.spec.values import Json

MAX_PATTERN_S = 2
_ERRORS_KEPT = 20

Keyword = Callable[[Any, Json, Json, Json], Iterable[ValidationError] | None]


@cache
def bounded(dialect: type[Validator]) -> type[Validator]:
    keywords: dict[str, Keyword] = dict(dialect.VALIDATORS) | {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _past_patterns(dialect.VALIDATORS["additionalProperties"]),
        "uniqueItems": _unique_items,
    }
    timed = {name: _timed(keyword) for name, keyword in keywords.items()}
    extended: type[Validator] = extend(dialect, timed)  # type: ignore[no-untyped-call]
    return extended


def _timed(keyword: Keyword) -> Keyword:
    def timed(
        validator: Any, setting: Json, value: Json, schema: Json
    ) -> Iterable[ValidationError]:
        check_time()
        # `anyOf` and its kin would otherwise keep an error for each item of a long list.
        return islice(keyword(validator, setting, value, schema) or (), _ERRORS_KEPT)

    return timed


def _matches(pattern: str, text: str) -> bool:
    check_time()
    try:
        return bool(regex.search(pattern, text, timeout=MAX_PATTERN_S))
    except TimeoutError:
        message = f"the pattern {pattern[:100]!r} took over the limit of {MAX_PATTERN_S} s"
        raise TimeoutError(message) from None


def _pattern(validator: Any, pattern: str, value: Json, schema: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, patterns: Json, value: Json, schema: Json
) -> Iterator[ValidationError]:
    for pattern, inner in patterns.items() if isinstance(value, dict) else ():
        for key in value:
            if _matches(pattern, key):
                yield from validator.descend(value[key], inner, path=key, schema_path=pattern)


def _past_patterns(stock: Keyword) -> Keyword:
    """Names the keys that patterns cover, so that the stock keyword runs no pattern itself."""

    def additional(validator: Any, inner: Json, value: Json, schema: Json) -> Any:
        if (patterns := schema.get("patternProperties")) and isinstance(value, dict):
            covered = {key: True for key in value if any(_matches(it, key) for it in patterns)}
            schema = {"properties": schema.get("properties", {}) | covered}
        return stock(validator, inner, value, schema)

    return additional


def _unique_items(
    validator: Any, wanted: bool, value: Json, schema: Json
) -> Iterator[ValidationError]:
    """The stock keyword compares every pair of objects."""
    if wanted and isinstance(value, list) and len(set(map(_frozen, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _frozen(value: Json) -> Hashable:
    """Equal where JSON values are: 1 is 1.0, and is not true."""
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return (bool, value) if isinstance(value, bool) else value
