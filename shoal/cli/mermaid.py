"""A job's tasks as a Mermaid flowchart."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from shoal.actors.spec.work import JobDetail, TaskState, TaskStatus
from shoal.cli.output import visible
from shoal.cli.tree import facts_of, most_telling

MAX_EDGES = 500
MAX_CHARS = 50_000
"""Mermaid's own default limits, past which it draws nothing."""
ERROR_CHARS = 120
OUTLINES = {
    TaskState.RUNNING: "#0969da",
    TaskState.WAITING: "#bf8700",
    TaskState.COMPLETED: "#1a7f37",
    TaskState.FAILED: "#cf222e",
}

_ROOM_FOR_THE_ENDING = 500
_SYNTAX = re.compile(r"[^\w ,.]|_")


def flowchart_of(job: JobDetail) -> str:
    """A solid arrow leads to a step that needs another, and a dotted one to a child."""
    lines, chars, edges = ["flowchart TD"], _ROOM_FOR_THE_ENDING, 0
    for node, arrows in _parts(job):
        part = [f"  {line}" for line in (node, *arrows)]
        chars, edges = chars + sum(len(line) + 1 for line in part), edges + len(arrows)
        if chars > MAX_CHARS or edges > MAX_EDGES:
            lines.append(f'  cut["Too large to draw in full. It has {len(job.tasks):,} tasks."]')
            break
        lines += part
    lines += [f"  classDef {it} stroke:{color},stroke-width:2px" for it, color in OUTLINES.items()]
    return "\n".join(lines)


def _parts(job: JobDetail) -> Iterator[tuple[str, list[str]]]:
    """Each node with the arrows into it, level by level, so that a cut loses only detail."""
    children: dict[int | None, list[TaskStatus]] = defaultdict(list)
    for task in job.tasks:
        children[task.parent].append(task)
    parents = deque[int | None]([None])
    while parents:
        siblings = children[parent := parents.popleft()]
        is_graph = any(task.needs for task in siblings)
        shown, rest = (siblings, []) if is_graph else most_telling(siblings)
        numbers = {task.name: task.number for task in shown}
        for task in sorted(shown, key=lambda task: task.number):
            arrows = [f"t{numbers[it]} --> t{task.number}" for it in task.needs if it in numbers]
            if not arrows and parent is not None:
                arrows = [f"t{parent} -.-> t{task.number}"]
            yield _node(task, bool(children[task.number])), arrows
            parents.append(task.number)
        if rest:
            counts = Counter(task.state for task in rest)
            label = _text(", ".join(f"{n} more {state}" for state, n in counts.items()))
            yield f'more{parent}["{label}"]', [f"t{parent} -.-> more{parent}"]


def _node(task: TaskStatus, has_children: bool) -> str:
    lines = [task.name, facts_of(task)]
    if task.error and not has_children:
        lines.append(task.error.message[:ERROR_CHARS])
    label = "<br>".join(_text(line) for line in lines if line)
    style = f":::{task.state}" if task.state in OUTLINES else ""
    return f't{task.number}["{label}"]{style}'


def _text(text: str) -> str:
    """Whatever Mermaid, Markdown or HTML could act on is written as an entity code."""
    return _SYNTAX.sub(lambda found: f"#{ord(found[0])};", visible(" ".join(text.split())))
