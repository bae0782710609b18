"""A job's tasks as a tree, with time and tokens."""

import time
from collections import Counter, defaultdict

from rich.text import Text
from rich.tree import Tree

from shoal.actors.spec.work import JobDetail, TaskState, TaskStatus
from shoal.cli.output import visible

MAX_SIBLINGS = 20
MARKS = {
    TaskState.READY: ("○", "dim"),
    TaskState.RUNNING: ("●", "cyan"),
    TaskState.WAITING: ("◐", "yellow"),
    TaskState.COMPLETED: ("✓", "green"),
    TaskState.FAILED: ("✗", "red"),
    TaskState.SKIPPED: ("-", "dim"),
    TaskState.CANCELED: ("✗", "dim"),
}


def tree_of(job: JobDetail) -> Tree:
    children: dict[int | None, list[TaskStatus]] = defaultdict(list)
    for task in job.tasks:
        children[task.parent].append(task)
    cost = f", ${job.usage.cost:.4f}" if job.usage.cost else ""
    top = Tree(Text(f"{job.id}  {job.state}, {job.usage.tokens:,} tokens{cost}", "bold"))

    def grow(branch: Tree, tasks: list[TaskStatus]) -> None:
        shown, others = most_telling(tasks)
        for task in shown:
            grow(branch.add(_line(task, bool(children[task.number]))), children[task.number])
        if rest := Counter(task.state for task in others):
            branch.add(Text(", ".join(f"{n} more {state}" for state, n in rest.items()), "dim"))

    grow(top, children[None])
    return top


def most_telling(tasks: list[TaskStatus]) -> tuple[list[TaskStatus], list[TaskStatus]]:
    """Of very many, those that need attention are shown and the rest are counted."""
    ranked = sorted(tasks, key=lambda task: (not task.error, task.state != TaskState.RUNNING))
    return sorted(ranked[:MAX_SIBLINGS], key=lambda task: task.number), ranked[MAX_SIBLINGS:]


def facts_of(task: TaskStatus) -> str:
    facts = [task.agent] if task.agent != task.name else []
    if task.state is not TaskState.COMPLETED:
        facts.append(task.state)
    if task.started:
        facts.append(f"{(task.finished or time.time()) - task.started:.1f} s")
    if task.usage.tokens:
        facts.append(f"{task.usage.tokens:,} tokens")
    return ", ".join(facts)


def _line(task: TaskStatus, has_children: bool) -> Text:
    line = Text.assemble(
        MARKS[task.state], f" {visible(task.name)}  ", (visible(facts_of(task)), "dim")
    )
    if task.error and not has_children:
        line.append(f"\n{visible(task.error.message)}", "red")
    return line
