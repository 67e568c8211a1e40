"""The derived features with which a row is learnt, from the statistics of the rows that it sees."""

from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.derived.counting import Counted
from incdt_core.features.derived.ordering import FOLD_BITS, FOLD_MASK, Places
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import LEARNT
from incdt_schemas.columns.derived.keys import KEY_BITS
from incdt_schemas.columns.derived.label_statistics import ALL_ROWS, Counts, Entries, LabelStatistics
from incdt_schemas.columns.derived.sources import LookUp
from incdt_schemas.columns.derived.words import MOST_CHARACTERS
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import to_text

Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)


class Seen:
    """Looks keys up among the entries of a run. All is summed in integers, so no trace of a hidden label remains."""

    def __init__(self, statistics: LabelStatistics, counted: Counted) -> None:
        self._statistics = statistics
        self._indexed = {subject: _indexed(entries) for subject, entries in counted.items()}

    def by(self, places: Places) -> LookUp:
        totals: dict[object, Array] = {}

        def look_up(counts: Counts, keys: Array, rows: Array) -> Array:
            indexed = self._indexed[counts.subject]
            if counts.subject not in totals:
                totals[counts.subject] = _seen_sums(*indexed, np.full(len(places.parts), ALL_ROWS), *places)
            sums = _seen_sums(*indexed, keys.copy(), places.parts[rows], places.limits[rows])
            return self._statistics.values(counts, sums, totals[counts.subject][rows])

        return look_up


def with_learnt_values(encoding: Encoding, rows: Rows, look_up: LookUp | None = None) -> Rows:
    """With a column for each derived feature that has none yet. Without `look_up`, the rows must be uncounted ones."""
    sources, names = encoding.sources(rows, look_up), set(rows.schema.names)
    for column in encoding.derived:
        if column.derivation and column.sample_name not in names:
            is_narrow = not (column.derivation.is_arithmetic or encoding.label.regression)
            values = sources.feature(column.derivation).astype(np.float32 if is_narrow else np.float64)
            rows = rows.append_column(column.sample_name, pa.array(values, from_pandas=True))
    for name in (name for name, column in encoding.inputs.items() if column.is_text and name in names):
        # One huge cell would take the room of a whole sample.
        start = pc.utf8_slice_codeunits(to_text(rows[name]), 0, MOST_CHARACTERS)
        rows = rows.set_column(rows.schema.get_field_index(name), name, start)
    return rows


def with_unknown_values(encoding: Encoding, rows: pa.Table) -> pa.Table:
    """For rows that were learnt before some of the features were chosen."""
    for column in encoding.derived:
        if column.sample_name not in rows.schema.names:
            rows = rows.append_column(column.sample_name, pa.nulls(rows.num_rows))
    return rows


def without_learnt_values(rows: pa.Table) -> pa.Table:
    return rows.select([name for name in rows.schema.names if not name.startswith(LEARNT)])


def _indexed(entries: Entries) -> tuple[Array, int, Array, Array, Array]:
    """Keys are hashes, so their first bits nearly find them."""
    shift = KEY_BITS - len(entries.keys).bit_length()
    starts = entries.keys.searchsorted(np.arange(0, 2**KEY_BITS, 2**shift))
    keys, parts, sums = (np.array(each, order="C") for each in (entries.keys, entries.parts, entries.sums))
    return starts, shift, keys, parts, sums


@kernel
def _seen_sums(
    starts: Array,
    shift: int,
    entry_keys: Array,
    entry_parts: Array,
    sums: Array,
    keys: Array,
    parts: Array,
    limits: Array,
) -> Array:
    seen = np.zeros((len(keys), sums.shape[1]), np.int64)
    for row in range(len(keys)):
        at, fold = starts[keys[row] >> shift], parts[row] & FOLD_MASK
        while at < len(entry_keys) and entry_keys[at] <= keys[row]:
            part = entry_parts[at]
            is_hidden = part >> FOLD_BITS >= limits[row] or (fold != 0 and part & FOLD_MASK == fold)
            if entry_keys[at] == keys[row] and not is_hidden:
                for column in range(sums.shape[1]):
                    seen[row, column] += sums[at, column]
            at += 1
    return seen
