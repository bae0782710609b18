"""How much work each benchmark does. `TINY` only shows that it still runs."""

from dataclasses import dataclass

from benchmarks import graphs


@dataclass(frozen=True)
class Size:
    repeats: int = 5
    peer_repeats: int = 3
    diamonds: int = 500
    fan_out: int = 5000
    chain: int = 200
    runs: int = 200
    at_once: int = 50
    long_turns: int = 100
    messages: int = 4000
    connections: int = 128
    crowd: int = 5000
    crowd_call_s: float = 10
    uneven_nodes: int = 30
    uneven_longest_s: float = 1
    queued: int = 100_000
    finished: int = 1_000_000
    soak_s: float = 600

    @property
    def uneven(self) -> list[graphs.Graph]:
        seeds = range(self.peer_repeats)
        return [graphs.uneven(seed, self.uneven_nodes, self.uneven_longest_s) for seed in seeds]


FULL = Size()
TINY = Size(1, 1, 5, 10, 5, 4, 2, 4, 16, 4, 10, 0.1, 4, 0.05, 200, 2000, 2)
