"""The results as a table, JSON and a chart."""

import json
import math
import os
import platform
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType

from benchmarks.measure import SHOAL, Row
from benchmarks.stage import Stage

MACHINE = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
HEADER = ["| Work | Unit | Shoal | Beside | Lead | Target |", "|---|---|---|---|---|---|"]


@dataclass
class Results:
    """What has been measured so far."""

    stem: Path
    benchmarks: list[ModuleType]
    stage: Stage

    @property
    def rows(self) -> list[Row]:
        return [row for module in self.benchmarks for row in module.ROWS if row.samples]

    def save(self) -> str:
        """Gives the table."""
        size, failures = asdict(self.stage.size), self.stage.failures
        facts = {"machine": MACHINE, "size": size, "failures": failures}
        lines = [
            f"{MACHINE}. Medians, with the range; a figure without one is a single sample.",
            "",
        ]
        lines += [*HEADER, *map(_line, self.rows), "", *(f"- **Failed:** {it}" for it in failures)]
        self.stem.parent.mkdir(parents=True, exist_ok=True)
        rows = list(map(asdict, self.rows))
        self.stem.with_suffix(".json").write_text(json.dumps(facts | {"rows": rows}))
        self.stem.with_suffix(".md").write_text(table := "\n".join(lines))
        return table

    def draw(self) -> None:
        if self.rows:
            _chart(self.rows, self.stem.with_suffix(".png"))


def _line(row: Row) -> str:
    others = [f"{name} {_figure(row, name)}" for name in row.samples if name != SHOAL]
    judged = [(lead, it.factor) for it in row.targets if (lead := row.lead(it.peers))]
    leads = [f"{lead:.2f}x" for lead, _ in judged]
    targets = [
        f"{factor:.3g}x {'met' if lead >= factor else '**missed**'}" for lead, factor in judged
    ]
    title = f"{row.title} ({row.note})" if row.note else row.title
    cells = [title, row.unit, _figure(row, SHOAL), *map("; ".join, (others, leads, targets))]
    return f"| {' | '.join(cells)} |"


def _figure(row: Row, name: str) -> str:
    if not (samples := row.samples.get(name)):
        return ""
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
