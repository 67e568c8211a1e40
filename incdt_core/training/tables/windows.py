"""The rows from which a table is profiled."""

import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.training.tables.job import Plan, Survey
from incdt_schemas.columns.values import plain
from incdt_schemas.limits import MOST_BATCH_BYTES
from incdt_schemas.sources.table import Slice

_WINDOWS = 64
_WINDOW_ROWS = 2048
_BYTES_OF_A_SHORT_CELL = 64


def sample_windows(plan: Plan, survey: Survey) -> list[Slice]:
    """Evenly spaced windows, and one where each rare class starts. Row groups play no part."""
    if not plan.continues and plan.table.rows <= plan.head_rows:
        return even_windows(plan, plan.table.rows)
    of_classes = [plan.file_starts[file] + row for file, row in survey.first_rows[:_WINDOWS]]
    return even_windows(plan, _WINDOWS * _WINDOW_ROWS, of_classes)


def even_windows(plan: Plan, rows: int, other_starts: Iterable[int] = ()) -> list[Slice]:
    """That many rows, and one more window at each of the other starts."""
    table, file_starts, length = plan.table, plan.file_starts, rows // _WINDOWS
    if table.rows <= rows:
        windows = [range(table.rows)]
    else:
        even = (window * (table.rows - length) // (_WINDOWS - 1) for window in range(_WINDOWS))
        windows = []
        for start in sorted({*even, *other_starts}):
            first = windows.pop().start if windows and windows[-1].stop >= start else start
            windows.append(range(first, start + length))
    slices = (
        Slice(number, range(max(window.start, start) - start, min(window.stop, stop) - start))
        for number, (start, stop) in enumerate(itertools.pairwise(file_starts))
        for window in windows
    )
    return [piece for piece in slices if piece.rows]


class TextRoom:
    """Ends a column's sample at the row where its long cells have filled a batch's bytes."""

    def __init__(self, names: Iterable[str]) -> None:
        self._bytes, self._rows = dict.fromkeys(names, 0), 0
        # For the columns that have ended, how many rows they took.
        self.ends: dict[str, int] = {}

    def fitted(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Cells past their column's end are null."""
        for name in self._bytes:
            cells = batch[name]
            if name not in self.ends:
                is_coded = isinstance(cells, pa.DictionaryArray)
                lengths = pc.binary_length(cells.dictionary if is_coded else cells)
                if (pc.max(lengths).as_py() or 0) <= _BYTES_OF_A_SHORT_CELL:
                    continue
                lengths = (lengths.take(cells.indices) if is_coded else lengths).fill_null(0).to_numpy()
                used = self._bytes[name] + np.maximum(lengths - _BYTES_OF_A_SHORT_CELL, 0).cumsum(dtype=np.int64)
                self._bytes[name] = int(used[-1])
                if used[-1] <= MOST_BATCH_BYTES:
                    continue
                self.ends[name] = self._rows + int(used.searchsorted(MOST_BATCH_BYTES, side="right"))
            taken = plain(cells[: max(self.ends[name] - self._rows, 0)])
            cells = pa.concat_arrays([taken, pa.nulls(len(cells) - len(taken), pa.string())])
            batch = batch.set_column(
                batch.schema.get_field_index(name), batch.schema.field(name).with_type(pa.string()), cells
            )
        self._rows += batch.num_rows
        return batch
