"""python -m tests.simulation --seeds 100000"""

import argparse
import time
from collections import Counter

from tests.simulation.world import simulate

parser = argparse.ArgumentParser(prog="python -m tests.simulation")
parser.add_argument("--seeds", type=int, default=1000)
parser.add_argument("--first", type=int, default=0)
options = parser.parse_args()

seen = Counter()
for seed in range(options.first, options.first + options.seeds):
    simulate(seed, seen)
    if (seed + 1) % 5000 == 0:
        print(f"Up to seed {seed:,}.", flush=True)
for name, count in sorted(seen.items()):
    print(f"{count:>12,} {name}")
print(f"{options.seeds:,} seeds kept every promise, in {time.process_time():.0f} s of CPU.")
