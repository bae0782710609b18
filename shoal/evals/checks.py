"""What came of a case, and which of its checks that misses."""

import asyncio
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from shoal.actors.spec.chat import Usage
from shoal.actors.spec.functions import is_function, load_function
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.templates import evaluate
from shoal.actors.spec.values import Json, as_text, plain
from shoal.evals.cases import Case


@dataclass
class Result:
    state: str
    """The job's; or `error` if it did not run or was lost sight of, or `timeout`."""
    output: Json = None
    reason: str = ""
    """Its error, or the question that it asked."""
    job: str | None = None
    usage: Usage | None = None
    """None where the other side does not say."""
    refused: list[str] = field(default_factory=list)
    """Calls that were not made, because they have side effects."""
    seconds: float = 0.0
    misses: list[str] = field(default_factory=list)
    passed: bool = False


async def misses_of(case: Case, result: Result, folder: Path) -> list[str]:
    if result.state != case.state:
        reason = f": {result.reason}" if result.reason else ""
        return [f"{result.state}, not {case.state}{reason}"]
    output = result.output if result.state == "completed" else result.reason
    broken = [await _breach(rule, case, output, folder) for rule in case.check]
    return [*_content_misses(case, output), *filter(None, broken), *_limit_misses(case, result)]


def same(one: Json, other: Json) -> bool:
    """Equal as JSON, where true is not 1. Space around a text does not count."""
    if isinstance(one, str) and isinstance(other, str):
        return one.strip() == other.strip()
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _content_misses(case: Case, output: Json) -> Iterator[str]:
    text = as_text(output)
    if "equals" in case.model_fields_set:
        # A model answers 42 in text, and YAML reads `equals: 42` as a number.
        wanted = as_text(case.equals) if isinstance(output, str) else case.equals
        if not same(output, wanted):
            yield f"is not {as_text(case.equals)}"
    # Texts inside a structured output are also searched as they are, not as JSON escapes them.
    texts = [text] if isinstance(output, str) else [text, *_texts_in(output)]
    folded = [it.casefold() for it in texts]
    for words in case.contains:
        if not any(words.casefold() in it for it in folded):
            yield f"lacks '{words}'"
    for words in case.excludes:
        if any(words.casefold() in it for it in folded):
            yield f"has '{words}'"
    for pattern in case.matches:
        if not any(re.search(pattern, it) for it in texts):
            yield f"does not match {pattern}"
    if case.output and (miss := schema_errors(case.output, output)):
        yield f"misses its schema: {miss}"


def _texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


async def _breach(rule: str, case: Case, output: Json, folder: Path) -> str | None:
    try:
        if not is_function(rule):
            scope = {"output": output, "text": case.text, "input": case.input}
            return None if evaluate(rule, scope) else f"breaks {rule}"
        verdict = await asyncio.to_thread(load_function(rule, folder), plain(output))
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
        if verdict in (None, True):
            return None
        return verdict if verdict and isinstance(verdict, str) else f"{rule} refused it"
    except Exception as error:  # an output of the wrong shape can break any rule
        return f"{rule} could not be checked: {str(error) or type(error).__name__}"


def _limit_misses(case: Case, result: Result) -> Iterator[str]:
    if case.max_time and result.seconds > case.max_time:
        yield f"took {result.seconds:.1f} s, over {case.max_time:g}"
    if (usage := result.usage) is None:
        if case.max_tokens or case.max_cost is not None:
            yield "reports no tokens or cost to check"
        return
    if case.max_tokens and usage.tokens > case.max_tokens:
        yield f"used {usage.tokens:,} tokens, over {case.max_tokens:,}"
    if case.max_cost is not None and usage.cost > case.max_cost:
        yield f"cost ${usage.cost:.6f}, over ${case.max_cost:g}"
