"""Sandboxed Jinja over `text`, `input`, `needs` and `item`."""

import reprlib
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes, pass_context

from shoal.actors.spec.allowance import check_time, cpu_allowance
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.template_sandbox import Sandbox
from shoal.actors.spec.values import Json, as_text, plain

NAMES = ("text", "input", "needs", "item")
MAX_TEMPLATE_CHARS = 200_000
MAX_RENDER_CPU_S = 5
MAX_RENDERED_CHARS = 256 * 2**20
_KEPT = 16_384
_VIEWS = (range, KeysView, ValuesView, ItemsView)

Scope = Mapping[str, Json]


@dataclass
class _Output:
    """Of one template, or of all the items of an `each` together."""

    chars: int = 0

    def count(self, text: str) -> str:
        self.chars += len(text)
        if self.chars > MAX_RENDERED_CHARS:
            raise OverflowError(f"its texts pass the limit of {MAX_RENDERED_CHARS >> 20} MB in all")
        return text


_output: ContextVar[_Output] = ContextVar("output")


@contextmanager
def _metered() -> Iterator[None]:
    token = _output.set(_Output())
    try:
        with cpu_allowance(MAX_RENDER_CPU_S):
            yield
    finally:
        _output.reset(token)


def _defined(value: object) -> Json:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if not isinstance(value, str) and isinstance(value, _VIEWS):  # which is slow to tell
        value = list(value)
    return plain(value)


@pass_context  # which keeps Jinja from calling it while compiling
def _shown(_: object, value: object) -> str:
    return _output.get().count(value if type(value) is str else as_text(_defined(value)))


_jinja = Sandbox(undefined=StrictUndefined, finalize=_shown, keep_trailing_newline=True)
_brief = reprlib.Repr()
_brief.maxstring = 200


def _braced(expression: str) -> str:
    source = expression.strip()
    return source if source.startswith("{{") else "{{ " + source + " }}"


@lru_cache(maxsize=_KEPT)
def _template(source: str) -> Callable[[Scope], object]:
    return _jinja.metered(source).render


@lru_cache(maxsize=_KEPT)
def _expression(source: str) -> Callable[[Scope], object]:
    return _jinja.compile_expression(_braced(source)[2:-2], undefined_to_none=False)


@_metered()
def render(template: str, scope: Scope) -> str:
    return str(_apply(_template, template, scope))


@_metered()
def render_each(template: str, scope: Scope, items: Iterable[Json]) -> list[str | Failure]:
    """Each item's text, or why it has none. They share the limits of one template."""
    texts: list[str | Failure] = []
    for item in items:
        try:
            texts.append(_apply(_template, template, {**scope, "item": item}))
        except ShoalError as error:
            texts.append(error.failure)
    return texts


@_metered()
def evaluate(expression: str, scope: Scope) -> Json:
    """The value of one expression, written with or without braces."""
    return _apply(_expression, expression, scope)


def _apply(compiler: Callable[[str], Callable[[Scope], object]], source: str, scope: Scope) -> Json:
    output = _output.get()
    before = output.chars
    try:
        check_time()
        value = _defined(compiler(source)(scope))
        output.chars = before  # the whole text counts in place of the values in it
        return output.count(value) if isinstance(value, str) else value
    except Exception as error:  # an expression can raise anything, such as ZeroDivisionError
        raise ShoalError(f"In template {_brief.repr(source)}: {error}", Cause.INVALID) from None


def references(source: str, *, expression: bool = False) -> tuple[set[str], set[str]]:
    """The names that a template reads, and the steps that it reads from `needs`."""
    if len(source) > MAX_TEMPLATE_CHARS:
        raise ValueError(f"the template is over the limit of {MAX_TEMPLATE_CHARS:,} characters")
    try:
        (_expression if expression else _template)(source)
        tree = _jinja.parse(_braced(source) if expression else source)
    except TemplateSyntaxError as error:
        raise ValueError(f"the template is malformed: {error.message}") from None
    except (RecursionError, SyntaxError):  # Jinja compiles to Python, which limits nesting
        raise ValueError("the template is nested too deeply") from None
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
