"""Which other rows' labels a row may be coded from.

A row is counted in a *part*, which is a slice of time and a fold in four bits each. It *sees* the slices below its
limit, without its own fold. The slice 0 holds the rows of earlier runs, and the fold 0 is hidden from no row.
"""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.bin_edges import distinct_values
from incdt_core.runtime.hashing import id_hashes, row_hashes, value_hashes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import by_name, spread
from incdt_schemas.records.record import Record

# With more, a value's means differ so little between folds that trees read a row's own label from the difference.
FOLDS = 5
FOLD_BITS = 4
FOLD_MASK = 2**FOLD_BITS - 1
# Of the rows that the gate judges on, which no other row and no candidate may see.
JUDGED_SLICE = 15
_FEW_REPEATS = 0.01
_MOST_COPIED_COLUMNS = 32
_MATCH_CHANCE_OF_MANY_VALUES = 0.004
_LEAST_COPIES_OVER_CHANCE = 10


class Places(NamedTuple):
    parts: Array  # uint8 [rows]
    limits: Array  # uint8 [rows]


class Ordering(Record):
    """For the rows of one run. With neither folds nor times, they see only the earlier runs."""

    by_fold: bool = False
    # The rows of an id then share a fold for good, so that no customer's rows ever see each other.
    has_ids: bool = False
    # The rising times at which the slices after the first start.
    starts: tuple[float, ...] = ()
    # Folds follow these columns, so that the copies of a row never see each other.
    copied: tuple[str, ...] = ()

    @classmethod
    def of_times(cls, times: Array, *, has_ids: bool) -> Self:
        """From a sample. Rows of one time never see each other."""
        ordered = np.sort(times)
        starts = ordered[np.arange(1, JUDGED_SLICE - 1) * len(ordered) // (JUDGED_SLICE - 1)] if len(times) else times
        return cls(has_ids=has_ids, starts=tuple(np.unique(starts[starts > ordered[:1]]).tolist()))

    @property
    def part_count(self) -> int:
        return (len(self.starts) + 1) * (FOLDS if self.by_fold or self.has_ids else 1)

    def clusters(self, encoding: Encoding, batch: Batch, hashes: Array) -> Array:
        """uint64 [rows]: equal for rows that are not independent. `hashes` are of their ids or their places."""
        if not self.copied or self.has_ids:
            return hashes
        return _content_hashes(_cell_values([encoding.inputs[name] for name in self.copied], batch))

    def places(self, clusters: Array, times: Array | None = None, is_judged: Array | None = None) -> Places:
        slices = np.ones(len(clusters), np.uint8)
        if self.starts and times is not None:
            slices += np.searchsorted(self.starts, times, side="right").astype(np.uint8)
        # Not by the lowest byte, which a learner's holdout follows.
        folds = (1 + (clusters >> np.uint64(8)) % np.uint64(FOLDS)).astype(np.uint8) * (self.by_fold or self.has_ids)
        counted_in = slices if is_judged is None else np.where(is_judged, np.uint8(JUDGED_SLICE), slices)
        return Places(counted_in << FOLD_BITS | folds, slices + self.by_fold)


def copied_columns(encoding: Encoding, rows: Batch) -> tuple[str, ...]:
    """A few columns that tell a sample's rows apart, and in which copies agree.

    There are none where rows match by chance about as often as they do, since folds would then follow the very values
    that they are meant to divide.
    """
    columns = [each for each in encoding.inputs.values() if each.match_chance is not None or each.is_hashed]
    columns = sorted(columns, key=lambda each: each.match_chance or _MATCH_CHANCE_OF_MANY_VALUES)[:_MOST_COPIED_COLUMNS]
    if not columns or not rows.num_rows:
        return ()
    values = _cell_values(columns, rows)
    if (found := _share_of_repeats(values)) >= _FEW_REPEATS:
        mixed = [each[np.argsort(row_hashes(0, at, range(len(each))))] for at, each in enumerate(values)]
        if found < _LEAST_COPIES_OVER_CHANCE * _share_of_repeats(np.array(mixed)):
            return ()
    counts = [count for count in (1, 2, 4, 8, 16) if count < len(columns)]
    enough = next((count for count in counts if _share_of_repeats(values[:count]) < found + _FEW_REPEATS), len(columns))
    return tuple(each.name for each in columns[:enough])


def _share_of_repeats(values: Array) -> float:
    return 1 - len(distinct_values(_content_hashes(values))) / values.shape[1]


def _cell_values(columns: list[Column], rows: Batch) -> Array:
    def of(column: Column) -> Array:
        cells = rows[column.name]
        if not column.is_hashed:
            return column.values(cells)
        coded = by_name(cells)
        hashes = id_hashes(0, coded.dictionary)
        return spread(hashes >> np.uint64(33), coded, -1)

    return np.array(list(map(of, columns)), np.float64)


def _content_hashes(values: Array) -> Array:
    return value_hashes(values, np.arange(len(values)))
