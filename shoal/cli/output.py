"""Results on stdout; everything else on stderr."""

import re
import sys
from collections.abc import Iterable

import click
from pydantic_core import to_json

from shoal.actors.spec.values import Json, as_text
from shoal.actors.spec.work import Effect, JobState, JobStatus, Question

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ANSWERS = {
    "question": ['"YOUR ANSWER"'],
    "approval": ["--approve", "--reject", "--approve --value '{...}'"],
    "unknown-outcome": ["--approve", "--value RESULT", "--reject"],
    "budget": ["--approve", "--reject"],
    "redo": ["--approve", "--reject"],
}


def visible(text: str) -> str:
    """Models' and tools' text must not steer the terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def say(text: str) -> None:
    click.echo(visible(text), err=True)


def print_json(value: object) -> None:
    click.echo(to_json(value))


def print_result(value: object, lines: Iterable[str], as_json: bool) -> None:
    """The value for a program, or else the lines for a person."""
    if as_json:
        print_json(value)
        return
    for line in lines:
        click.echo(visible(line))


def print_value(value: Json) -> None:
    text = value if isinstance(value, str) else to_json(value, indent=2).decode()
    click.echo(visible(text) if sys.stdout.isatty() else text, color=True)


def report(status: JobStatus, *, as_json: bool, where: str = "") -> None:
    """Prints how a job ended, and exits with 0 only if it completed."""
    if as_json:
        print_json(status)
    elif status.state is JobState.COMPLETED:
        print_value(status.output)
    if status.error:
        say(f"Job {status.id} {status.state}: {status.error.message}")
    for question in status.questions:
        say(describe(status.id, question, where))
    if status.state is not JobState.COMPLETED:
        sys.exit(1)


def describe(job: str, question: Question, where: str = "") -> str:
    commands = (
        f"  shoal answer {job} {way} -q {question.id}{where}" for way in _ANSWERS[question.kind]
    )
    return "\n".join([f"{question.id}: {question.text}", *commands])


def describe_effect(effect: Effect) -> str:
    arguments = "" if effect.arguments is None else as_text(effect.arguments)[:200]
    outcome = "done" if effect.known else "outcome unknown"
    return visible(f"Side effect ({outcome}): {effect.agent} called {effect.name}({arguments})")
