"""A source of rows and one of their labels, cut in turn into one series of units."""

import time
from collections.abc import Callable, Collection, Sequence

from incdt_core.store.stream_units import Position, Unit
from incdt_core.training.streams.job import StreamJob
from incdt_core.training.streams.sources.interface import Records, Source
from incdt_schemas.records.manifest import LedgerEntry

# The merger joins and learns a unit by itself, so a large one would only cost memory.
_MOST_UNIT_ROWS = 20_000
# The planner sizes units by the rows that it has seen, and after a restart there may be only labels to read.
_LEAST_UNIT_LABELS = 10_000


class PairedSource(Source):
    def __init__(self, job: StreamJob, open_one: Callable[[StreamJob], Source]) -> None:
        super().__init__(job)
        # Indexed by `Unit.is_labels`.
        self._sources = open_one(job), open_one(job.of_labels)
        self._is_caught_up = [False, False]
        self._has_looked = [False, False]
        self._was_labels = True

    def know(self, ledger: Sequence[LedgerEntry], position: Position) -> None:
        self._sources[False].know(ledger, position)
        self._sources[True].know((), position.of_labels())

    def cut(self, position: Position, most_rows: int) -> Unit | None:
        unit = None
        for is_labels in (not self._was_labels, self._was_labels):
            source = self._sources[is_labels]
            source.is_sparse = self.is_sparse and is_labels == self._was_labels
            size = min(max(most_rows, _LEAST_UNIT_LABELS * is_labels), _MOST_UNIT_ROWS)
            unit = source.cut(position.of_labels() if is_labels else position, size)
            if unit or source.has_looked:
                is_cut_short = bool(unit and unit.rows and unit.rows.stop < unit.rows.file.rows)
                self._is_caught_up[is_labels] = not (source.backlog or source.is_expecting or is_cut_short)
                self._has_looked[is_labels] = True
            if unit:
                self._was_labels, self._has_looked = is_labels, [False, False]
                break
        self.backlog = self._sources[False].backlog + self._sources[True].backlog
        self.is_expecting = any(source.is_expecting for source in self._sources)
        if (has_looked := all(self._has_looked)) and not unit:
            self._has_looked = [False, False]
        self.has_looked = has_looked
        if all(self._is_caught_up):
            self.caught_up = unit.number if unit else position.unit, time.time()
        return unit and unit.replace(is_labels=self._was_labels)

    def read(self, unit: Unit, columns: Collection[str] | None) -> Records:
        return self._sources[unit.is_labels].read(unit, columns)

    def close(self) -> None:
        for source in self._sources:
            source.close()
