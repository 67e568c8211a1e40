"""The quality of the latest predictions, each of which was made before its row was learnt."""

import collections
from typing import Any, NamedTuple

from incdt_core.quality.metrics import AnyTally, merged
from incdt_schemas.records.quality import REGRESSION_MEASURES

# Small units are joined, so that a trickle of rows does not make a report slow.
_MOST_PARTS = 32


class Scored(NamedTuple):
    rows: int
    # From the arrival of the unit's oldest record until its predictions were written.
    delay_seconds: float | None
    # None before there is a model.
    tally: AnyTally | None = None
    classes: tuple[str, ...] = ()
    positive: str = ""


class RecentQuality:
    """Covers the latest whole units, which hold at least `rows` labelled rows."""

    def __init__(self, rows: int) -> None:
        self._least_rows = rows
        self._tallies: collections.deque[AnyTally] = collections.deque()
        self._rows = 0
        self._classes: tuple[tuple[str, ...], str] = (), ""
        self._delay_seconds: float | None = None

    def add(self, scored: Scored) -> None:
        self._delay_seconds = scored.delay_seconds if scored.rows else self._delay_seconds
        if scored.tally is None or not scored.tally.rows:
            return
        if (scored.classes, scored.positive) != self._classes:
            self._classes, self._rows = (scored.classes, scored.positive), 0
            self._tallies.clear()
        if self._tallies and self._tallies[-1].rows < self._least_rows // _MOST_PARTS:
            self._tallies.append(merged([self._tallies.pop(), scored.tally]))
        else:
            self._tallies.append(scored.tally)
        self._rows += scored.tally.rows
        while self._rows - self._tallies[0].rows >= self._least_rows:
            self._rows -= self._tallies.popleft().rows

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {"rows": self._rows, "delay_seconds": self._delay_seconds}
        if self._tallies:
            tally, classes = merged(self._tallies), self._classes[0]
            measures = tally.report(list(classes), ranks=False)
            report |= {key: measures[key] for key in ("accuracy", "log_loss", *REGRESSION_MEASURES) if key in measures}
            report |= {"auc": tally.ranking.auc()} if len(classes) == 2 else {}
        return report
