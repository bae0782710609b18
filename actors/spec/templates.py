"""Sandboxed Jinja over `text`, `input`, `needs` and `item`."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json, as_text, plain

NAMES = ("text", "input", "needs", "item")


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # `input.items` means the key, where there is one, and not the dict's method.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _defined(value: object) -> Json:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return plain(value)


_jinja = _Environment(
    undefined=StrictUndefined,
    finalize=lambda value: as_text(_defined(value)),
    keep_trailing_newline=True,
)


def _braced(expression: str) -> str:
    source = expression.strip()
    return source if source.startswith("{{") else "{{ " + source + " }}"


@lru_cache(maxsize=4096)
def _template(source: str) -> Callable[[Mapping[str, Json]], str]:
    return _jinja.from_string(source).render


@lru_cache(maxsize=4096)
def _expression(source: str) -> Callable[[Mapping[str, Json]], object]:
    return _jinja.compile_expression(_braced(source)[2:-2], undefined_to_none=False)


def render(template: str, scope: Mapping[str, Json]) -> str:
    return str(_apply(_template, template, scope))


def evaluate(expression: str, scope: Mapping[str, Json]) -> Json:
    """The value of one expression, written with or without braces."""
    return _apply(_expression, expression, scope)


def _apply(
    compiled: Callable[[str], Callable[[Mapping[str, Json]], object]],
    source: str,
    scope: Mapping[str, Json],
) -> Json:
    try:
        return _defined(compiled(source)(scope))
    except Exception as error:  # an expression can raise anything, such as ZeroDivisionError
        raise ShoalError(f"In template {source!r}: {error}", Cause.INVALID) from None


def references(source: str, *, expression: bool = False) -> tuple[set[str], set[str]]:
    """The names that a template reads, and the steps that it reads from `needs`."""
    try:
        (_expression if expression else _template)(source)
        tree = _jinja.parse(_braced(source) if expression else source)
    except TemplateSyntaxError as error:
        raise ValueError(f"the template is malformed: {error.message}") from None
    called = {id(call.node) for call in tree.find_all(nodes.Call)}  # as in needs.values()
    steps = set()
    for node in tree.find_all((nodes.Getattr, nodes.Getitem)):
        match node:
            case (
                nodes.Getattr(node=nodes.Name(name="needs"), attr=step)
                | nodes.Getitem(node=nodes.Name(name="needs"), arg=nodes.Const(value=str(step)))
            ) if id(node) not in called:
                steps.add(step)
    return meta.find_undeclared_variables(tree), steps
