import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from benchmarks import sizes
from benchmarks.__main__ import NAMES, run
from benchmarks.measure import SHOAL, Row, costs, verify
from benchmarks.report import Results
from benchmarks.stage import Stage

SHARING_A_TEAM = ("crowd", "dags", "turns", "messages")
GROUPS = [SHARING_A_TEAM, *((name,) for name in NAMES if name not in SHARING_A_TEAM)]


@pytest.mark.full
@pytest.mark.parametrize("names", GROUPS, ids="-".join)
def test_every_benchmark_runs_at_a_tiny_size(tmp_path, names):
    command = [sys.executable, "-m", "benchmarks", *names, "--tiny", "--out", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=900)
    stem = tmp_path / "-".join(names)
    rows = {it["title"]: it for it in json.loads(stem.with_suffix(".json").read_text())["rows"]}
    declared = {row.title for name in names for row in import_module(f"benchmarks.{name}").ROWS}
    assert rows and rows.keys() >= declared
    for row in rows.values():
        assert SHOAL in row["samples"]
        assert all(row["samples"].keys() & target["peers"] for target in row["targets"][:1])
    assert stem.with_suffix(".png").stat().st_size


def test_a_wrong_result_is_reported_and_the_other_rows_are_kept(tmp_path):
    def benchmark(name, output):
        row = Row(name, "s")

        async def alone(stage):
            verify(["right", output], ["right", "right"])
            row.samples[SHOAL] = [1, 2, 4]

        return SimpleNamespace(__name__=name, ROWS=[row], alone=alone)

    chosen = [benchmark("first", "right"), benchmark("second", "odd"), benchmark("third", "right")]
    stage = Stage(sizes.TINY, tmp_path, "")
    run(stage, chosen, None, Results(tmp_path / "results", chosen, stage).save, with_peers=True)
    table = (tmp_path / "results.md").read_text()
    assert "| first | s | 2 (1 to 4) |" in table and "| third |" in table
    assert "| second |" not in table and "second.alone" in table and "'odd'" in table


async def test_cpu_counts_a_process_that_starts_during_the_work():
    burn = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    started = []

    async def work():
        pipe = subprocess.PIPE
        started.append(psutil.Popen([sys.executable, "-c", burn], stdin=pipe, stdout=pipe))
        started[0].stdout.readline()

    [cost] = await costs(work, 1, lambda: started)
    started[0].communicate(b"\n")
    assert cost.cpu_seconds >= 0.3
