"""The results as a table, JSON and a chart."""

import json
import math
import os
import platform
from dataclasses import asdict
from pathlib import Path

from benchmarks.measure import SHOAL, Row


def write(rows: list[Row], folder: Path) -> str:
    """Returns the table."""
    folder.mkdir(parents=True, exist_ok=True)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    header = ["| Work | Unit | Shoal | Beside | Lead | Target |", "|---|---|---|---|---|---|"]
    table = "\n".join([f"{machine}. Medians, with the range.", "", *header, *map(_line, rows), ""])
    (folder / "results.md").write_text(table)
    (folder / "results.json").write_text(
        json.dumps({"machine": machine, "rows": list(map(asdict, rows))})
    )
    _chart(rows, folder / "results.png")
    return table


def _line(row: Row) -> str:
    others = [f"{name} {_figure(row, name)}" for name in row.samples if name != SHOAL]
    judged = [(lead, it.factor) for it in row.targets if (lead := row.lead(it.peers))]
    leads = [f"{lead:.2f}x" for lead, _ in judged]
    targets = [
        f"{factor:.2g}x {'met' if lead >= factor else '**missed**'}" for lead, factor in judged
    ]
    cells = [row.title, row.unit, _figure(row, SHOAL), *map("; ".join, (others, leads, targets))]
    return f"| {' | '.join(cells)} |"


def _figure(row: Row, name: str) -> str:
    samples = row.samples[name]
    spread = f" ({_number(min(samples))} to {_number(max(samples))})" if len(samples) > 1 else ""
    return _number(row.median(name)) + spread


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    lines = math.ceil(len(rows) / 2)
    figure = Figure(figsize=(13, 1.7 * lines), layout="constrained")
    for place, row in enumerate(rows, start=1):
        axes, names = figure.add_subplot(lines, 2, place), sorted(row.samples, key=SHOAL.__eq__)
        colours = ["#0b7285" if name == SHOAL else "#adb5bd" for name in names]
        bars = axes.barh(names, [row.median(name) for name in names], color=colours)
        axes.bar_label(bars, [_number(row.median(name)) for name in names], padding=3)
        better = "more" if row.more_is_better else "less"
        axes.set_title(f"{row.title} ({row.unit}; {better} is better)", loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
