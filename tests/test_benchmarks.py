import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.full
def test_every_benchmark_runs_at_a_tiny_size(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "all", "--tiny", "--out", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=900)
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert len(rows) == 20 and all(len(row["samples"]) > 1 for row in rows)
    assert (tmp_path / "results.png").stat().st_size
