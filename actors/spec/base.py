"""What every part of team.yaml has in common."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

MAX_DURATION_S = 100 * 365 * 86400
DURATION = r"(\d+(?:\.\d+)?) *(ms|s|m|h|d)?"
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )


def parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(DURATION, value.strip())):
        raise ValueError("write a duration such as 30s, 5m, 2h or 7d")
    return float(match[1]) * _SECONDS_IN[match[2] or "s"]


_Written = float | Annotated[str, Field(json_schema_extra={"pattern": f"^{DURATION}$"})]
Seconds = Annotated[
    float,
    Field(gt=0, le=MAX_DURATION_S),
    BeforeValidator(parse_duration, json_schema_input_type=_Written),
]
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w-]*$", max_length=64)]
