"""shoal.yaml: what a skill needs, the scripts that it offers, and its cases."""

from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from shoal.skills.errors import SkillError
from shoal.skills.plain_yaml import JsonLoader, check_bounds, line_of, repeated_key

MANIFEST = "shoal.yaml"
MAX_MANIFEST_CHARS = 256_000


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Script(_Part):
    run: str
    """Its file. It reads its input as JSON on stdin, and prints its output as JSON."""
    description: str = ""
    input: dict[str, Any] = {}
    output: dict[str, Any] = {}
    seconds: Annotated[float, Field(gt=0, le=600)] = 60


class Case(_Part):
    request: str | None = None
    triggers: bool = True
    says: list[str] = []
    """What a model's answer must contain when it follows the skill, in any letter case."""
    script: str | None = None
    input: Any = None
    files: dict[str, str] = {}
    output: Any = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.request is None) == (self.script is None):
            raise ValueError("a case has either `request` or `script`")
        return self


class Manifest(_Part):
    tools: list[str] = []
    skills: list[str] = []
    dependencies: list[str] = []
    scripts: dict[str, Script] = {}
    cases: list[Case] = []

    @field_validator("dependencies")
    @classmethod
    def _are_named_packages(cls, dependencies: list[str]) -> list[str]:
        """A URL, a path or an option could make the installer run code outside the sandbox."""
        from packaging.requirements import Requirement

        for written in dependencies:
            if Requirement(written).url or "/" in written or "\\" in written:
                raise ValueError("name a package and its versions, not a URL or a path")
        return dependencies

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > MAX_MANIFEST_CHARS:
            raise SkillError(f"{MANIFEST} is longer than {MAX_MANIFEST_CHARS:,} characters")
        try:
            check_bounds(text, MANIFEST)
            root = yaml.compose(text, JsonLoader)
            if key := repeated_key(root):
                raise SkillError(f"{MANIFEST}:{line_of(key)}: the key `{key.value}` is repeated")
            fields = yaml.load(text, JsonLoader) or {}
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            advice = "indent with spaces, and quote text that holds ': ' or starts with a symbol"
            message = f"{MANIFEST}:{line}: not valid YAML: {error.problem}; {advice}"
            raise SkillError(message) from None
        except (yaml.YAMLError, ValueError) as error:
            raise SkillError(f"{MANIFEST}: not valid YAML: {error}") from None
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            path, message = error.errors()[0]["loc"], error.errors()[0]["msg"]
            place = f"{MANIFEST}:{line_of(root, path)}: {'.'.join(map(str, path))}"
            raise SkillError(f"{place}: {message.removeprefix('Value error, ')}") from None
