"""Jinja's sandbox, with bounds on the time and memory that a caller's data can make it take."""

import inspect
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sized
from functools import wraps
from typing import Any

from jinja2 import Template, nodes
from jinja2.runtime import Context
from jinja2.sandbox import MAX_RANGE, ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from shoal.actors.spec.allowance import check_time
from shoal.actors.spec.values import MAX_VALUE_BYTES

MAX_NUMBER_BITS = 10_000

# Filters and methods whose result or work grows with a number that they are given.
_PADDERS = ("center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice", "round")


def check_size(size: int) -> None:
    if size > MAX_VALUE_BYTES:
        raise OverflowError(f"it makes a value over the limit of {MAX_VALUE_BYTES // 2**20} MB")


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "+"})

    def __init__(self, **settings: Any) -> None:
        # The optimizer would run filters while compiling, outside any allowance.
        super().__init__(optimized=False, **settings)
        del self.globals["lipsum"]
        self.filters = {name: _guarded(name, it) for name, it in self.filters.items()}
        self.filters |= {"_timed": _timed, "_sized": _sized}

    def metered(self, source: str) -> Template:
        tree = _Metering().visit(self.parse(source))
        return self.from_string(tree.set_environment(self))

    def make_globals(self, d: MutableMapping[str, Any] | None) -> dict[str, Any]:
        # Each render copies these, and Jinja's own ChainMap is slow to copy.
        return {**self.globals, **(d or {})}

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `input.items` means the key, where there is one, and not the dict's method.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        check_time()
        if isinstance(text := getattr(function, "__self__", None), str):
            if function.__name__ == "join" and args:
                _foresee("join", args[0], [text])
            else:
                _foresee(function.__name__, text, [*args, *kwargs.values()])
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        match operator, left, right:
            case ("*", Sized() as many, int(times)) | ("*", int(times), Sized() as many):
                check_size(len(many if isinstance(many, str) else repr(many)[1:-1]) * times)
            case "+", Sized(), Sized():
                check_size(len(left) + len(right))
            case "*", int(), int():
                _check_bits(left.bit_length() + right.bit_length())
            case "**", int(), int():
                _check_bits((left.bit_length() - 1) * right)
        return super().call_binop(context, operator, left, right)

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        kept, size = [], 0
        for piece in pieces:
            check_size(size := size + len(piece))
            kept.append(piece)
        return "".join(kept)


class _Metering(NodeTransformer):
    """Jinja has no hook for a loop's turns or for `~`, so they go through filters."""

    def visit_For(self, loop: nodes.For) -> nodes.Node:
        self.generic_visit(loop)
        assert isinstance(loop.iter, nodes.Expr)
        loop.iter = _through("_timed", loop.iter)
        return loop

    def visit_Concat(self, joined: nodes.Concat) -> nodes.Node:
        self.generic_visit(joined)
        return _through("_sized", joined)


def _through(name: str, value: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None, lineno=value.lineno)


def _timed(items: Iterable[object]) -> Iterator[object]:
    for item in items:
        check_time()
        yield item


def _sized(text: str) -> str:
    check_size(len(text))
    return text


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    subject_at = int(hasattr(function, "jinja_pass_arg"))  # after the context, if it takes one

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        check_time()
        given = list(args)
        if inspect.isgenerator(subject := given[subject_at]) and name == "join":
            given[subject_at] = subject = list(subject)
        _foresee(name, subject, [*given[subject_at + 1 :], *kwargs.values()])
        result = function(*given, **kwargs)
        return _timed(result) if inspect.isgenerator(result) else result

    return guarded


def _foresee(name: str, subject: object, arguments: list[object]) -> None:
    """Refuses, before it is built, a result that is the product of two sizes."""
    match name, subject, arguments:
        case "join", Sized() as items, [str(separator), *_]:
            check_size(len(items) * len(separator))
        case "replace", str(text), [str(old), str(new)]:
            check_size(len(text) + text.count(old) * (len(new) - len(old)))
        case _ if name in _PADDERS:
            if any(isinstance(it, int) and abs(it) > MAX_RANGE for it in arguments):
                raise OverflowError(f"{name} takes no number over {MAX_RANGE:,}")


def _check_bits(bits: int) -> None:
    if bits > MAX_NUMBER_BITS:
        raise OverflowError(f"it makes a number over the limit of {MAX_NUMBER_BITS:,} bits")
