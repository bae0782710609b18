"""LangGraph on SQLite, each step committed before the next."""

import asyncio
import operator
import uuid
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.graphs import Graph


def _latest(old, new):
    return new


class Passed(TypedDict):
    text: Annotated[str, _latest]


class Gathered(TypedDict):
    items: list[str]
    results: Annotated[list[str], operator.add]
    count: int


class Runner:
    def __init__(self, saver):
        self._saver = saver

    def graph(self, graph: Graph):
        builder = StateGraph(Passed)
        for name, node in graph.items():
            builder.add_node(name, _step(node.seconds))
            builder.add_edge(
                node.needs if len(node.needs) > 1 else next(iter(node.needs), START), name
            )
        compiled = builder.compile(checkpointer=self._saver)

        async def run(text):
            return (await _invoke(compiled, {"text": text}))["text"]

        return run

    async def fan_out(self, items):
        async def spread(item):
            return {"results": [item]}

        async def join(state):
            return {"count": len("".join(state["results"]))}

        builder = StateGraph(Gathered).add_node(spread).add_node(join).add_edge("spread", "join")
        builder.add_conditional_edges(
            START, lambda state: [Send("spread", it) for it in state["items"]]
        )
        return (await _invoke(builder.compile(checkpointer=self._saver), {"items": items}))["count"]


@asynccontextmanager
async def runner(folder):
    async with AsyncSqliteSaver.from_conn_string(str(folder / "langgraph.db")) as saver:
        yield Runner(saver)


def _step(seconds):
    async def step(state):
        if seconds:
            await asyncio.sleep(seconds)
        return {"text": state["text"]}

    return step


def _invoke(compiled, state):
    config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10_000}
    return compiled.ainvoke(state, config, durability="sync")
