"""Between our values and A2A's parts, and what a remote task's status means to us."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from a2a.types import Part, Role, Task, TaskState, TaskStatus
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from pydantic_core import from_json, to_json

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json, as_text, digest
from shoal.actors.spec.work import QuestionKind

EXACT_BELOW = 2**53
"""A2A carries every number as a double, which holds integers exactly up to here."""
IDS_BELOW = 2**64
"""A number that arrives between the two is taken for a rounded id, and a larger one for a float."""

JSON_TYPE = "application/json"

State = Literal["open", "completed", "failed", "canceled", "rejected"]

_FINAL: dict[int, State] = {
    TaskState.TASK_STATE_COMPLETED: "completed",
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_CANCELED: "canceled",
    TaskState.TASK_STATE_REJECTED: "rejected",
}
_KINDS: dict[str, QuestionKind] = {"question": "question", "unknown-outcome": "unknown-outcome"}
"""Every other kind is an approval here, so only an operator can answer it."""


@dataclass
class RemoteQuestion:
    id: str
    kind: QuestionKind
    text: str
    detail: Json = None
    numbered: bool = False
    """The other side is a Shoal team, which takes an answer by its question's id."""


@dataclass
class Snapshot:
    remote_task: str
    """Empty if the agent answered with a bare message."""
    context: str
    state: State
    output: Json = None
    reason: str = ""
    questions: list[RemoteQuestion] = field(default_factory=list)


def data_part(value: Json) -> Part:
    _check_sendable(value)
    try:
        return ParseDict({"data": value}, Part())
    except ParseError as error:
        raise ShoalError(f"A2A cannot carry the value: {error}", Cause.INVALID) from None


def json_part(value: Json) -> Part:
    """A Shoal team reads this as it does a data part, and no number passes through a double."""
    return Part(text=to_json(value).decode(), media_type=JSON_TYPE)


def part_of(value: Json) -> Part:
    return Part(text=value) if isinstance(value, str) else data_part(value)


def snapshot_of(task: Task, *, from_shoal: bool) -> Snapshot:
    status = task.status
    state = _FINAL.get(status.state, "open")
    if state == "rejected" and "shoal/effects" in status.message.metadata:
        state = "failed"  # it did part of the work first
    if state != "completed":
        return Snapshot(task.id, task.context_id, state, None, text_of(status), questions(status))
    # A Shoal team's other artifacts are the job's files, and it never rounds an integer.
    results = [it.parts for it in task.artifacts if not from_shoal or it.artifact_id == "output"]
    # With no artifact, the answer is the agent's last words, which its SDK may move to the history.
    words = [it.parts for it in task.history[-1:] if it.role == Role.ROLE_AGENT]
    results = results or ([status.message.parts] if status.message.parts else words)
    return completed(task.id, task.context_id, results, from_shoal)


def completed(
    task: str, context: str, results: Iterable[Iterable[Part]], trusted: bool = False
) -> Snapshot:
    try:
        values = [value for parts in results for value in _values(parts, trusted)]
    except ShoalError as error:
        return Snapshot(task, context, "failed", reason=str(error))
    if len(values) > 1 and all(isinstance(value, str) for value in values):
        values = ["\n\n".join(values)]
    return Snapshot(task, context, "completed", values[0] if len(values) == 1 else values or None)


def is_over(status: TaskStatus) -> bool:
    return status.state in _FINAL


def text_of(status: TaskStatus) -> str:
    return "\n".join(part.text for part in status.message.parts if _is_prose(part))


def questions(status: TaskStatus) -> list[RemoteQuestion]:
    wants_leave = status.state == TaskState.TASK_STATE_AUTH_REQUIRED
    if not (wants_leave or status.state == TaskState.TASK_STATE_INPUT_REQUIRED):
        return []
    data = [_value(part, True) for part in status.message.parts if not _is_prose(part)]
    match data:
        case [{"questions": list(listed)}] if listed and all(map(_is_numbered, listed)):
            return [
                RemoteQuestion(
                    it["id"], _KINDS.get(it["kind"], "approval"), it["text"], it.get("detail"), True
                )
                for it in listed
            ]
    detail = data[0] if len(data) == 1 else data or None
    text = text_of(status) or (as_text(detail) if detail else "It needs more to go on.")
    id = status.message.message_id or digest(MessageToDict(status))
    return [RemoteQuestion(id, "approval" if wants_leave else "question", text, detail)]


def _is_numbered(question: Json) -> bool:
    names = ("id", "kind", "text")
    return isinstance(question, dict) and all(isinstance(question.get(it), str) for it in names)


def _is_prose(part: Part) -> bool:
    return part.HasField("text") and part.media_type != JSON_TYPE


def _values(parts: Iterable[Part], trusted: bool) -> Iterator[Json]:
    chunks: list[str] = []  # an artifact that was streamed holds one text in many parts
    for part in parts:
        if _is_prose(part):
            chunks.append(part.text)
            continue
        if chunks:
            yield "".join(chunks)
            chunks = []
        yield _value(part, trusted)
    if chunks:
        yield "".join(chunks)


def _value(part: Part, trusted: bool) -> Json:
    if part.HasField("data"):
        return with_integers(MessageToDict(part.data), trusted=trusted)
    if not part.HasField("text"):
        return MessageToDict(part)  # a file
    try:
        return from_json(part.text, allow_inf_nan=False)
    except ValueError:
        return part.text


def with_integers(value: Json, *, trusted: bool) -> Json:
    """Whole numbers become integers again. Unless `trusted`, one that was rounded is refused."""
    if isinstance(value, dict):
        return {key: with_integers(value[key], trusted=trusted) for key in sorted(value)}
    if isinstance(value, list):
        return [with_integers(item, trusted=trusted) for item in value]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if abs(value) < EXACT_BELOW:
        return int(value) if value == int(value) else value
    if abs(value) < IDS_BELOW and not trusted:
        raise ShoalError(_too_large(value), Cause.INVALID)
    return float(value)


def _check_sendable(value: Json) -> None:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_sendable(item)
    elif isinstance(value, int) and abs(value) >= EXACT_BELOW:
        raise ShoalError(_too_large(value), Cause.INVALID)


def _too_large(number: float) -> str:
    return f"The integer {int(number)} is too large for A2A to carry exactly. Send it as a string."
