"""How much work each benchmark does. `TINY` only shows that it still runs."""

from dataclasses import dataclass

from benchmarks import graphs


@dataclass(frozen=True)
class Size:
    repeats: int = 5
    peer_repeats: int = 3
    """Samples of a peer, and of Shoal where one takes long."""
    diamonds: int = 500
    fan_out: int = 5000
    chain: int = 200
    uneven_graphs: int = 3
    uneven_nodes: int = 30
    uneven_longest_s: float = 1.0
    runs: int = 200
    at_once: int = 50
    long_runs: int = 5
    long_turns: int = 100
    messages: int = 4000
    connections: int = 128
    crowd: int = 5000
    crowd_call_s: float = 10.0
    features: float = 1.0
    """Scales each feature's usual size."""
    queued: int = 100_000
    finished: int = 1_000_000
    soak_s: float = 600.0
    scaling_rounds: int = 20
    kills: int = 100
    chaos_jobs: int = 1000
    seed: int = 0

    @property
    def uneven(self) -> list[graphs.Graph]:
        seeds = range(self.seed, self.seed + self.uneven_graphs)
        return [graphs.uneven(seed, self.uneven_nodes, self.uneven_longest_s) for seed in seeds]


FULL = Size()
TINY = Size(
    repeats=1,
    peer_repeats=1,
    diamonds=5,
    fan_out=10,
    chain=5,
    uneven_graphs=1,
    uneven_nodes=4,
    uneven_longest_s=0.05,
    runs=4,
    at_once=2,
    long_runs=1,
    long_turns=4,
    messages=16,
    connections=4,
    crowd=10,
    crowd_call_s=0.1,
    features=0.001,
    queued=200,
    finished=2000,
    soak_s=2.0,
    scaling_rounds=1,
    kills=3,
    chaos_jobs=9,
)
