"""The DAGs that every contender runs."""

import random
from dataclasses import dataclass, field
from functools import cache

PAYLOAD = "x" * 200


@dataclass(frozen=True)
class Node:
    needs: list[str] = field(default_factory=list)
    seconds: float = 0


Graph = dict[str, Node]
"""In an order that puts each node after its needs, and ending in the one final node."""

DIAMOND: Graph = {
    "top": Node(),
    **{name: Node(["top"]) for name in "abcd"},
    "bottom": Node(list("abcd")),
}


def chain(length: int) -> Graph:
    return {f"s{n}": Node([f"s{n - 1}"] if n else []) for n in range(length)}


def uneven(seed: int, nodes: int, longest: float) -> Graph:
    chance, graph = random.Random(seed), Graph()
    for n in range(nodes):
        needs = chance.sample(sorted(graph), min(len(graph), chance.randint(0, 2)))
        graph[f"s{n}"] = Node(needs, round(longest * chance.uniform(0.2, 1) ** 2, 3))
    needed = {need for node in graph.values() for need in node.needs}
    return graph | {"end": Node([name for name in graph if name not in needed])}


def critical_path(graph: Graph) -> float:
    @cache
    def finish(name: str) -> float:
        return graph[name].seconds + max(map(finish, graph[name].needs), default=0)

    return max(map(finish, graph))


def as_workflow(graph: Graph) -> dict:
    steps = {
        name: {"agent": "step", "needs": node.needs}
        | ({"task": f"sleep {node.seconds}"} if node.seconds else {})
        for name, node in graph.items()
    }
    return {"description": "A benchmark's graph.", "steps": steps}


FAN_OUT = {
    "description": "A step for each item, and a join that counts the characters of their outputs.",
    "steps": {
        "spread": {"agent": "step", "each": "{{ input }}", "task": "{{ item }}"},
        "join": {
            "agent": "step",
            "needs": ["spread"],
            "task": "{{ needs.spread | join | length }}",
        },
    },
}
