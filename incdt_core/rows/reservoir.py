"""A uniform sample that merges: of all rows offered, those with the lowest hashes, as many as fit.

Which rows those are depends on the hashes alone, so any split into shards or batches, in any order, gives one sample.
"""

import json
import math
from collections.abc import Iterable
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.values import Kind, is_blank, kind_of, to_numbers, to_text, without_dictionaries
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.storage.arrow_files import damaged, read_rows

RESERVOIR_FILE = "reservoir.arrow"
HASH_COLUMN = "_row_hash"

_HASH_BYTES = 8
_OFFSET_BYTES = 4
_EVERY_HASH = 2**64 - 1
_FACTS = b"incdt.reservoir"
# Small batches are joined now and then, since each costs far more than its rows.
_MOST_LOOSE_BATCHES = 256
# A table's rows fall short of the hash ceiling by this many standard deviations less than once in 1e15 runs.
_CEILING_DEVIATIONS = 8


class Reservoir:
    """`offered` counts the rows that the sample stands for."""

    def __init__(self, size: ReservoirSize) -> None:
        self.size = size
        self.offered = 0
        # No row with a higher hash can be in the sample any more.
        self.ceiling = _EVERY_HASH
        self._tables: list[pa.Table] = []
        self._hashes: list[Array] = []
        self._held_rows = self._loose_batches = 0
        self._is_settled = True
        self._trim_at = 0

    def expect(self, rows: int, schema: pa.Schema) -> None:
        """Says how many rows all shards will offer together, so that each keeps only its share of the sample."""
        most = self._most_rows(schema)
        share = (most + _CEILING_DEVIATIONS * (math.sqrt(most) + _CEILING_DEVIATIONS)) / max(rows, 1)
        self.ceiling = min(self.ceiling, int(share * 2**64))

    def offer(self, batch: Batch, hashes: Array, is_offered: Array | None = None) -> None:
        """`hashes` is uint64 [rows], from `row_hashes`. `is_offered` is bool [rows], where some rows do not count."""
        self.offered += len(hashes) if is_offered is None else int(np.count_nonzero(is_offered))
        if self.size.is_off:
            return
        is_candidate = hashes <= np.uint64(self.ceiling)
        (taken,) = (is_candidate if is_offered is None else is_candidate & is_offered).nonzero()
        # A batch that gives no row may still widen a column's type.
        if len(taken) or not self._tables or batch.schema != self._tables[-1].schema:
            table = batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])
            self._hold(without_dictionaries(table if len(taken) == len(hashes) else table.take(taken)), hashes[taken])

    def merge(self, other: "Reservoir") -> None:
        """Adds the rows that another reservoir was offered. The two must not have been offered the same row."""
        self.offered += other.offered
        if not self.size.is_off and other._tables:
            table, hashes = other.table, other.hashes
            self.ceiling = min(self.ceiling, other.ceiling)
            self._hold(table, hashes)

    @property
    def table(self) -> pa.Table:
        """The sample, by rising hash, so that its first rows are a uniform sample too."""
        self._settle()
        return self._tables[0] if self._tables else pa.table({})

    @property
    def hashes(self) -> Array:
        self._settle()
        return self._hashes[0] if self._hashes else np.zeros(0, np.uint64)

    @property
    def used_bytes(self) -> int:
        return int(row_bytes(self.table).sum())

    def holds_all(self, rows: int) -> bool:
        """Whether the sample is the whole of the `rows` that a model has learnt."""
        return len(self.hashes) == rows

    def to_bytes(self, *, compress: bool = True) -> bytes:
        """An Arrow IPC file: the sample, with its hashes as the last column."""
        table = self.table.append_column(HASH_COLUMN, pa.array(self.hashes)) if self._tables else self.table
        table = table.replace_schema_metadata({_FACTS: json.dumps({"offered": self.offered, "ceiling": self.ceiling})})
        sink = pa.BufferOutputStream()
        # lz4, since a stream writes the sample with every version.
        options = pa.ipc.IpcWriteOptions(compression="lz4" if compress else None, use_threads=False)
        with pa.ipc.new_file(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        return sink.getvalue().to_pybytes()

    @classmethod
    def from_bytes(cls, size: ReservoirSize, content: bytes | None) -> Self:
        """An empty one for None, which is what a deleted file leaves."""
        reservoir = cls(size)
        if content is None:
            return reservoir
        try:
            table = read_rows(content)
            facts = json.loads(table.schema.metadata[_FACTS])
            reservoir.offered, reservoir.ceiling = int(facts["offered"]), int(np.uint64(facts["ceiling"]))
            if table.num_columns and not size.is_off:
                last = table.num_columns - 1
                hashes = table.column(last).cast(pa.uint64()).to_numpy()
                reservoir._hold(table.remove_column(last).replace_schema_metadata(), hashes)
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, OverflowError) as error:
            raise damaged(RESERVOIR_FILE) from error
        return reservoir

    def __getstate__(self) -> dict[str, object]:
        # Settled first, so that a runner ships no more than the sample.
        self._settle()
        return self.__dict__

    def _most_rows(self, schema: pa.Schema) -> int:
        return min(self.size.rows, self.size.bytes // _least_row_bytes(schema.types))

    def _hold(self, table: pa.Table, hashes: Array) -> None:
        self._tables.append(table)
        self._hashes.append(hashes)
        self._held_rows += len(hashes)
        self._loose_batches += 1
        self._is_settled = False
        if not self._trim_at and len(hashes):
            # A quarter more than fits, so that trimming costs a constant time for each row.
            fitting = min(self.size.rows, self.size.bytes // row_bytes(table.slice(0, 1000)).mean())
            self._trim_at = int(1.25 * fitting) + 1
        if self._held_rows > self._trim_at:
            self._settle()
        elif self._loose_batches >= _MOST_LOOSE_BATCHES:
            loose = slice(-self._loose_batches, None)
            self._tables[loose] = [joined_tables(self._tables[loose]).combine_chunks()]
            self._hashes[loose] = [np.concatenate(self._hashes[loose])]
            self._loose_batches = 0

    def _settle(self) -> None:
        if self._is_settled:
            return
        table, hashes = joined_tables(self._tables), np.concatenate(self._hashes)
        (order,) = (hashes <= np.uint64(self.ceiling)).nonzero()
        order = order[np.argsort(hashes[order], kind="stable")]
        fitting = min(int(np.searchsorted(row_bytes(table)[order].cumsum(), self.size.bytes, "right")), self.size.rows)
        if fitting < len(order):
            # A smaller row that comes later may not take the place of this one, or the order of rows would matter.
            self.ceiling = max(int(hashes[order[fitting]]) - 1, 0)
            self._trim_at = int(1.25 * fitting) + 1
        else:
            self._trim_at = 0 if self._held_rows <= self._trim_at else 2 * fitting
        self._tables, self._hashes = [table.take(order[:fitting]).combine_chunks()], [hashes[order[:fitting]]]
        self._held_rows, self._loose_batches, self._is_settled = fitting, 0, True


def first_rows_unless_whole(content: bytes, learnt_rows: int, most_rows: int) -> bytes:
    """Only a reservoir of all the rows can regrow a tree. Any other serves as a sample, for which fewer do."""
    if read_rows(content).num_rows == learnt_rows:
        return content
    return Reservoir.from_bytes(ReservoirSize(rows=most_rows), content).to_bytes(compress=False)


def row_bytes(table: pa.Table) -> Array:
    """int64 [rows]: 8 for the hash, and each cell's width. Text takes 4 more than its UTF-8."""
    sizes = np.full(table.num_rows, _least_row_bytes(table.schema.types), np.int64)
    for cells in table.columns:
        if cells.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            sizes += pc.binary_length(cells).fill_null(0).to_numpy()
    return sizes


def _least_row_bytes(types: Iterable[pa.DataType]) -> int:
    def width(arrow_type: pa.DataType) -> int:
        try:
            return 0 if pa.types.is_null(arrow_type) else -(-arrow_type.bit_width // 8)
        except ValueError:
            return _OFFSET_BYTES

    return _HASH_BYTES + sum(map(width, types))


def joined_tables(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        pass
    names = list(dict.fromkeys(name for table in tables for name in table.schema.names))
    tables = [with_columns(table, names) for table in tables]
    types = ([table[name].type for table in tables if not is_blank(table[name])] for name in names)
    schema = pa.schema(zip(names, map(_shared_type, types), strict=True))
    columns = ([_as_type(table[field.name], field.type) for field in schema] for table in tables)
    return pa.concat_tables(pa.table(cells, schema=schema) for cells in columns)


def with_columns(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Those that it lacks are missing in every row."""
    present = set(table.schema.names)
    for name in (name for name in names if name not in present):
        table = table.append_column(name, pa.nulls(table.num_rows))
    return table


def _shared_type(types: list[pa.DataType]) -> pa.DataType:
    """For types that a model takes as one column although Arrow would not join them, such as numbers and text."""
    distinct = {arrow_type for arrow_type in types if not pa.types.is_null(arrow_type)}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else pa.null()
    families = {(kind_of(arrow_type) or Kind.CATEGORY).family for arrow_type in distinct}
    if families == {Kind.TIMESTAMP}:
        return pa.timestamp("us", "UTC")
    return pa.float64() if families == {Kind.NUMBER} else pa.string()


def _as_type(cells: pa.ChunkedArray, arrow_type: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if cells.type == arrow_type:
        return cells
    if is_blank(cells):
        return pa.nulls(len(cells), arrow_type)
    if arrow_type == pa.float64():
        return pa.array(to_numbers(cells), from_pandas=True)
    return to_text(cells) if arrow_type == pa.string() else cells.cast(arrow_type, safe=False)
