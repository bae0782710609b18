"""Cases, and reading them from YAML or JSON Lines."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from shoal.actors.spec.base import Seconds, Section
from shoal.actors.spec.checks import Problem, unknown
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.functions import is_function, load_function
from shoal.actors.spec.loading.lines import read_json_lines
from shoal.actors.spec.loading.reading import Reading
from shoal.actors.spec.loading.shapes import Shape
from shoal.actors.spec.loading.source import Node, refusal
from shoal.actors.spec.loading.yaml_file import read_yaml
from shoal.actors.spec.schemas import schema_mistake
from shoal.actors.spec.templates import references
from shoal.actors.spec.values import Json

RULE_SCOPE = {"output", "text", "input"}


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


class Case(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = ""
    text: str = ""
    input: Json = None
    to: Text | None = None
    state: Literal["completed", "failed", "input-required"] = "completed"
    equals: Json = None
    contains: Texts = []
    excludes: Texts = []
    matches: Texts = []
    output: dict[str, Json] | None = None
    check: Texts = []
    max_cost: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    max_time: Seconds | None = None

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if not (self.text or self.to) and self.input is None:
            raise ValueError("a case needs `text`, `input` or `to`")
        if self.output and (mistake := schema_mistake(self.output)):
            raise ValueError(f"output: {mistake[1]}")
        for pattern in self.matches:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(
                    f"matches: '{pattern}' is no regular expression: {error}"
                ) from None
        for rule in self.check:
            names = set() if is_function(rule) else references(rule, expression=True)[0]
            if strangers := sorted(names - RULE_SCOPE):
                raise ValueError(f"check: {unknown('name', strangers[0], sorted(RULE_SCOPE))}")
        return self


def read_cases(file: Path) -> list[Case]:
    """Every mistake is found here, before anything is started or spent."""
    is_lines = file.suffix.lower() in (".jsonl", ".ndjson")
    cases = [_case(file, *found) for found in (read_json_lines if is_lines else _yaml)(file)]
    if not cases:
        raise ShoalError(f"{file} has no cases.", Cause.INVALID)
    return cases


def _case(file: Path, line: int, value: Json) -> Case:
    if not isinstance(value, dict):
        raise refusal(file, line, "a case is a mapping with keys such as `text` and `contains`")
    # Exported data has a null wherever a case has no such check.
    given = {key: it for key, it in value.items() if it is not None or key == "equals"}
    try:
        case = Case.model_validate(given)
        for rule in filter(is_function, case.check):
            load_function(rule, file.parent)
    except ShoalError as error:
        raise refusal(file, line, f"check: {error}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        message = str(Problem(problem["loc"], problem["msg"].removeprefix("Value error, ")))
        if problem["type"] == "extra_forbidden":
            message = unknown("key", str(problem["loc"][0]), list(Case.model_fields))
        raise refusal(file, line, message) from None
    return case if case.name else case.model_copy(update={"name": f"line {line}"})


def _yaml(file: Path) -> Iterator[tuple[int, Json]]:
    root, mistakes = read_yaml(file)
    if mistakes:
        raise refusal(file, mistakes[0][0], str(mistakes[0][1]))
    if root.entries.keys() == {"cases"}:
        root = root.entries["cases"]
    if not isinstance(root.value, list):
        raise refusal(file, root.line, "expected a list of cases, each starting with `- `")
    schema = Case.model_json_schema()
    shape = Shape([schema], schema.get("$defs", {}))
    for node in root.value:
        yield node.line, _values(file, node, shape) if node.entries else None


def _values(file: Path, node: Node, shape: Shape) -> Json:
    reading = _Verbatim()
    value = reading.value(node, shape)
    for problem in reading.problems:
        raise refusal(file, node.nearest(problem.path).line, str(problem))
    return value


class _Verbatim(Reading):
    """A case is stored with its job, so ${VAR} in it is only text."""

    def _expand(self, text: str, path: object) -> str:
        return text
