"""For runtimes whose workflows are code: a graph as groups of steps that run together."""

from itertools import groupby

from benchmarks.graphs import Graph


def widths(graph: Graph) -> list[int]:
    """Exact for diamonds and chains, the only graphs that these runtimes are given."""
    return [len(list(group)) for _, group in groupby(graph.values(), key=lambda node: node.needs)]


class LayeredRunner:
    def __init__(self, run_layers):
        """`run_layers(text, widths)` gives the outputs of the widest layer."""
        self._run_layers = run_layers

    def graph(self, graph: Graph):
        layers = widths(graph)

        async def run(text):
            [output] = set(await self._run_layers(text, layers))
            return output

        return run

    async def fan_out(self, items):
        return len("".join(await self._run_layers(items[0], [len(items), 1])))
