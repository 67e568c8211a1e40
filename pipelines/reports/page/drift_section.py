"""The section on drift."""

import math
from typing import Any

from incdt_core.models.conditions import Condition, plain_words
from incdt_core.models.description import printable
from incdt_pipelines.reports.page.subject import BaseSubject
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.values import Kind
from incdt_schemas.records.quality import Drift, Histogram, Shift

_MOST_SHIFTS = 24
# Beyond these, histograms that have not moved are folded away.
_LEAST_SHOWN = 4
_SCORE = Column(name="score", kind=Kind.NUMBER, source_kind=Kind.NUMBER)


def _bars(column: Column, *histograms: Histogram) -> list[dict[str, Any]]:
    """For each cell that is not empty: its name, and its share and height in each histogram."""
    first = histograms[0]
    if first.categories is None:
        bounds = zip([None, *first.edges], [*first.edges, math.inf], strict=True)
        ranges = (Condition(False, above, at_most) for above, at_most in bounds)
        names = [plain_words(column, bounded).removeprefix("is ") for bounded in ranges]
    else:
        names = [printable(name) for name in first.categories]
    tallest = max(share for histogram in histograms for share in histogram.cells) or 1
    cells = zip([*names, "(other)", "(unseen)", "(missing)"], *(each.cells for each in histograms), strict=True)
    return [
        {"name": name, "shares": shares, "heights": [share / tallest for share in shares], "is_value": at < len(names)}
        for at, (name, *shares) in enumerate(cells)
        if any(shares)
    ]


def drift_views(subject: BaseSubject) -> list[dict[str, Any]]:
    """The given rows against this version's reference, and the rows that made this version against its parent's."""
    drifts = {"input": subject.findings and subject.findings.drift, "stored": subject.training.drift}
    return [_view(subject, source, drift) for source, drift in drifts.items() if drift]


def _view(subject: BaseSubject, source: str, drift: Drift) -> dict[str, Any]:
    columns = {column.name: column for column in subject.model.encoding.columns}
    shifts = [_shift(subject.target if subject.is_regression else "Classes", _SCORE, drift.classes)]
    shifts += (
        [_shift("Predictions" if subject.is_regression else "Scores", _SCORE, drift.scores)] if drift.scores else []
    )
    shifts += [
        _shift(printable(each.before.name), columns.get(each.before.name, _SCORE), each)
        for each in drift.columns[:_MOST_SHIFTS]
    ]
    shown = max([_LEAST_SHOWN, *(at + 1 for at, shift in enumerate(shifts) if shift["level"] != "none")])
    everything = [drift.classes, *filter(None, [drift.scores]), *drift.columns]
    return {
        "source": source,
        "rows": drift.rows,
        "version": drift.against_version,
        "shifts": shifts[:shown],
        "quiet_shifts": shifts[shown:],
        "moved": sum(shift.level != "none" for shift in everything),
        "more": len(everything) - len(shifts),
    }


def _shift(name: str, column: Column, shift: Shift) -> dict[str, Any]:
    cells = _bars(column, shift.before, shift.after)
    return {
        "name": name,
        "psi": shift.psi,
        "level": shift.level,
        "bars": cells,
        "largest_move": max(cells, key=lambda cell: abs(cell["shares"][1] - cell["shares"][0]), default=None),
        "unseen_values": shift.unseen_values,
    }
