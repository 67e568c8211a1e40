"""How many rows of each class every value of a column has, for columns with more values than codes.

Rows are dealt into *folds*, and counted by fold, so that a row can be coded by what the other folds say of its value.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.runtime.hashing import id_hashes, value_hashes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind, plain, to_text
from incdt_schemas.storage.arrow_files import damaged, read_rows, rows_to_bytes

CATEGORY_COUNTS_FILE = "category-counts.arrow"
FOLDS = 5
# Past this many values, a column counts those with the lowest hashes. Which those are depends on no order of rows.
MOST_COUNTED_VALUES = 250_000
_MOST_BYTES_OF_A_VALUE = 200
_KEYS = ["value", "class", "fold"]
_SCHEMA = pa.schema({"value": pa.string(), "class": pa.string(), "fold": pa.int8(), "rows": pa.int64()})
_MOST_LOOSE_LINES = 500_000
_MOST_LOOSE_TABLES = 256
# A column in which two rows match more often than this would put too many of a value's rows into one fold.
_MOST_MATCH_CHANCE_OF_A_KEY = 0.05


class CategoryCounts:
    """For one column."""

    def __init__(self, table: pa.Table | None = None) -> None:
        self._tables, self._loose_lines = [_SCHEMA.empty_table() if table is None else table], 0

    def add(self, cells: pa.Array | pa.ChunkedArray, label: Label, labels: Array, folds: Array) -> None:
        """Passes over missing cells, and over rows whose label is negative."""
        coded = cells if isinstance(cells, pa.DictionaryArray) else plain(cells).dictionary_encode()
        values, cells_a_value = coded.indices.cast(pa.int64()).fill_null(-1).to_numpy(), len(label.classes) * FOLDS
        keys = (values * cells_a_value + labels * FOLDS + folds)[(values >= 0) & (labels >= 0)]
        keys, rows = np.unique(keys, return_counts=True)
        names, classes = to_text(coded.dictionary).take(keys // cells_a_value), pa.array(label.classes, pa.string())
        table = pa.table([names, classes.take(keys % cells_a_value // FOLDS), keys % FOLDS, rows], _SCHEMA)
        self.merge(table.filter(pc.less_equal(pc.binary_length(names), _MOST_BYTES_OF_A_VALUE)))

    def merge(self, table: pa.Table) -> None:
        """Adds what other counts have `settled` to."""
        self._tables.append(table)
        self._loose_lines += table.num_rows
        if self._loose_lines > max(_MOST_LOOSE_LINES, self._tables[0].num_rows):
            self.settled()
        elif len(self._tables) > _MOST_LOOSE_TABLES:
            self._tables[1:] = [pa.concat_tables(self._tables[1:]).combine_chunks()]

    def settled(self) -> pa.Table:
        """One line for each value, class and fold that has rows, in no order."""
        if len(self._tables) > 1:
            summed = pa.concat_tables(self._tables).group_by(_KEYS, use_threads=False).aggregate([("rows", "sum")])
            table = pa.table(summed.select([*_KEYS, "rows_sum"]).columns, _SCHEMA).combine_chunks()
            if table.num_rows > MOST_COUNTED_VALUES:
                hashes = id_hashes(0, table["value"])
                table = table.filter(hashes <= np.unique(hashes)[:MOST_COUNTED_VALUES][-1])
            self._tables, self._loose_lines = [table], 0
        return self._tables[0]


def counts_to_bytes(by_column: Mapping[str, CategoryCounts]) -> bytes:
    ordered = ((name, by_column[name].settled()) for name in sorted(by_column))
    named = (table.append_column("column", pa.repeat(name, table.num_rows)) for name, table in ordered)
    return rows_to_bytes(pa.concat_tables(named))


def counts_from_bytes(content: bytes | None, label: Label) -> dict[str, CategoryCounts]:
    """By column. Empty for None, which is what a deleted file leaves."""
    if content is None:
        return {}
    try:
        stored = read_rows(content)
        table, columns = stored.select(_SCHEMA.names).cast(_SCHEMA), stored["column"].cast(pa.string())
    except (pa.ArrowException, OSError, KeyError) as error:
        raise damaged(CATEGORY_COUNTS_FILE) from error
    if any(cells.null_count for cells in stored.columns) or (label.strata.positions(table["class"]) < 0).any():
        raise damaged(CATEGORY_COUNTS_FILE)
    if not np.isin(table["fold"], range(FOLDS)).all() or (table["rows"].to_numpy() < 1).any():
        raise damaged(CATEGORY_COUNTS_FILE)
    return {name: CategoryCounts(table.filter(pc.equal(columns, name))) for name in pc.unique(columns).to_pylist()}


def fold_key(columns: tuple[Column, ...]) -> Column | None:
    """The column that best tells rows apart. Folds that follow it keep the copies of a row together."""
    varied = (
        column
        for column in columns
        if column.kind is Kind.NUMBER and (column.match_chance or 1) <= _MOST_MATCH_CHANCE_OF_A_KEY
    )
    return min(varied, key=lambda column: (column.match_chance, column.name), default=None)


def folds_of(batch: Batch, id_name: str | None, key: Column | None, row_hashes: Array) -> Array:
    """int64 [rows]. A row's fold follows its id, or else its key, or else its place."""
    hashes = row_hashes
    if key:
        values = key.values(batch[key.name])
        hashes = np.where(np.isnan(values), hashes, value_hashes(values[np.newaxis], np.arange(1)))
    if id_name in batch.schema.names:
        hashes = np.where(np.asarray(batch[id_name].is_valid()), id_hashes(0, batch[id_name]), hashes)
    return (hashes % np.uint64(FOLDS)).astype(np.int64)
