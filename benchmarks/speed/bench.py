"""What every section of the benchmark is given, and what it gives back."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import tables
from .timing import apart, incdt, settle_cache

COMMAND, ESTIMATORS, TRANSFORMS = INTERFACES = "Command", "Estimators", "Transforms"


class Line(NamedTuple):
    task: str
    rows: str
    peer: str
    interface: str
    seconds: float
    # For as many rows as ours had.
    peer_seconds: float
    # The peer's time over ours.
    aim: float | None = None

    @staticmethod
    def median(repeats: Sequence["Line"]) -> "Line":
        return repeats[0]._replace(
            seconds=statistics.median(line.seconds for line in repeats),
            peer_seconds=statistics.median(line.peer_seconds for line in repeats),
        )


@dataclass
class Bench:
    data: Path
    scratch: Path
    # Below 1, every large table is that much shorter.
    scale: float

    def table(self, kind: str, rows: int, seed: int = 0) -> Path:
        """A generated one, in the same state of the system's cache for every side."""
        settle_cache(folder := apart(tables.table, self.data, kind, self.rows(rows), seed))
        return folder

    def rows(self, rows: int) -> int:
        return round(rows * self.scale)

    def holdout(self, kind: str) -> Path:
        return self.table(kind, 200_000, seed=1)

    def warm_up(self, kind: str) -> None:
        """Compiles the kernels, those of the rounds too."""
        table, model = self.holdout(kind), self.scratch / "warm-up"
        incdt("train", table, "--label", "label", "--model", model, "--set=head_rows=1000", "--set=round_growth=10")
