"""JSON values: all that tasks exchange and the store keeps."""

import hashlib
import json
from typing import Any, TypeAlias

from pydantic_core import from_json, to_json

from shoal.actors.spec.failure import Cause, ShoalError

Json: TypeAlias = Any
"""A value that has passed `plain`. Typed loosely so that pydantic does not walk it again."""

MAX_VALUE_BYTES = 32 * 2**20
_ALWAYS_FITS = MAX_VALUE_BYTES // len(r"\u0000")


def plain(value: object) -> Json:
    """A private copy of the value, exactly as it would come back from the store."""
    if type(value) is str and value.isascii() and len(value) < _ALWAYS_FITS:
        return value
    try:
        encoded = to_json(value)
        if len(encoded) > MAX_VALUE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_VALUE_BYTES // 2**20} MB")
        # Wrapped, so that a value too deep to read back inside an event is refused here.
        return from_json(b"[[[[%b]]]]" % encoded, allow_inf_nan=False)[0][0][0][0]
    except ValueError as error:
        raise ShoalError(f"The value cannot be stored as JSON: {error}", Cause.INVALID) from None


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def digest(value: Json) -> str:
    """A short name for a value, the same whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
