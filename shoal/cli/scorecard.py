"""An evaluation's report, for a person."""

from collections.abc import Iterator

from shoal.actors.spec.values import as_text
from shoal.cli.output import visible
from shoal.cli.tables import duration
from shoal.evals.evaluation import Report, Row, Summary

SHOWN_CHARS = 200


def scorecard(report: Report) -> str:
    lines = [line for row in report.cases for line in _case(row)]
    lines += ["", *(f"{name}: {_summary(it)}" for name, it in report.sides.items())]
    if len(report.sides) > 1:
        differing = sum(row.differs for row in report.cases)
        lines.append(f"They differ (≠) in {differing:,} of {len(report.cases):,}.")
    return visible("\n".join(lines))


def _case(row: Row) -> Iterator[str]:
    verdicts = "  ".join("pass" if it.passed else "FAIL" for it in row.results.values())
    mark = "" if len(row.results) == 1 else " ≠" if row.differs else "  "
    yield f"{verdicts}{mark}  {_brief(row.name)}"
    for side, result in row.results.items():
        notes = list(result.misses)
        if result.refused:
            notes.append(f"was not allowed to call {', '.join(result.refused)}")
        if result.state == "completed" and (row.differs or not result.passed):
            notes.append(f"output: {as_text(result.output)}")
        prefix = f"{side}: " if len(row.results) > 1 else ""
        yield from (f"      {prefix}{_brief(note)}" for note in notes)


def _summary(it: Summary) -> str:
    spent = f"{it.usage.tokens:,} tokens, ${it.usage.cost:.4f}" if it.usage else "cost unknown"
    passed = f"{it.passed:,} of {it.cases:,} passed ({100 * it.passed // it.cases}%)"
    return f"{passed}, {spent}, p50 {duration(it.p50)}, p95 {duration(it.p95)}"


def _brief(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= SHOWN_CHARS else f"{line[:SHOWN_CHARS]}..."
