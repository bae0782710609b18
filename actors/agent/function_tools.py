"""A Python function as a tool, described by its signature and docstring."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import CoreSchema, to_json

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json, plain

KEY_PARAMETER = "idempotency_key"
MAX_PROBLEMS = 10


class FunctionTool:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        self.description = (docstring.description or "").strip()
        try:
            self._signature = inspect.signature(function)
            hints = get_type_hints(function, include_extras=True)
            self._model = create_model(
                "Arguments",
                __config__=ConfigDict(extra="allow" if self._takes_any_keyword else "forbid"),
                # Aliased, as a parameter may have a name that pydantic keeps, such as `json`.
                **{
                    _field(name): _definition(parameter, hints.get(name, Any))
                    for name, parameter in self._named.items()
                },
            )
            schema = self._model.model_json_schema(schema_generator=_CompactSchema)
        except (NameError, TypeError, ValueError, PydanticUserError) as error:
            reason = str(error).partition("\n")[0].partition(". Set `")[0]
            raise ShoalError(
                f"{self.name} cannot be a tool, as its parameters cannot be described in JSON:"
                f" {reason}",
                Cause.INVALID,
            ) from None
        for documented in docstring.params:
            if documented.description and documented.arg_name in schema["properties"]:
                described = schema["properties"][documented.arg_name]
                described.setdefault("description", documented.description)
        self.parameters: dict[str, Json] = schema

    def bind(self, arguments: dict[str, Json], idempotency_key: str) -> Callable[[], Any]:
        """The call, ready to run, with its arguments checked and converted."""
        try:
            checked = self._model.model_validate_json(to_json(plain(arguments)))
        except ValidationError as error:
            raise ShoalError(self._explain(error), Cause.INVALID) from None
        values = {name: getattr(checked, _field(name)) for name in self._named}
        values |= checked.model_extra or {}
        if KEY_PARAMETER in self._signature.parameters:
            values[KEY_PARAMETER] = idempotency_key
        positional = [
            values.pop(name)
            for name, parameter in self._signature.parameters.items()
            if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        return partial(self.function, *positional, **values)

    @property
    def _named(self) -> dict[str, inspect.Parameter]:
        return {
            name: parameter
            for name, parameter in self._signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and name != KEY_PARAMETER
        }

    @property
    def _takes_any_keyword(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self._signature.parameters.values())

    def _explain(self, error: ValidationError) -> str:
        lines = [f"Wrong arguments for {self.name}({', '.join(self._named)}):"]
        for problem in error.errors()[:MAX_PROBLEMS]:
            where = ".".join(map(str, problem["loc"])) or "arguments"
            if problem["type"] == "missing":
                lines.append(f"- {where}: required, but missing")
            elif problem["type"] == "extra_forbidden":
                lines.append(f"- {where}: no such parameter")
            else:
                lines.append(f"- {where}: {problem['msg']}; got {problem['input']!r:.80}")
        return "\n".join(lines)


def _field(name: str) -> str:
    return f"argument_{name}"


def _definition(parameter: inspect.Parameter, hint: Any) -> Any:
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, Field(alias=parameter.name)], default


class _CompactSchema(GenerateJsonSchema):
    """Without titles, which only repeat the names at a cost in tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def generate(self, schema: CoreSchema, mode: JsonSchemaMode = "validation") -> JsonSchemaValue:
        generated = super().generate(schema, mode)
        for described in (generated, *generated.get("$defs", {}).values()):
            described.pop("title", None)
        return generated
