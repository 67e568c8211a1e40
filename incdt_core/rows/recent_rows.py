"""The latest labelled rows: all that a warm-up replays, and afterwards the sample that revises the encoding."""

import collections
from collections.abc import Collection

import pyarrow as pa

from incdt_core.rows.reservoir import joined_tables
from incdt_schemas.arrays import require
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import is_blank, kind_of
from incdt_schemas.storage.arrow_files import damaged, read_rows

RECENT_ROWS_FILE = "recent-rows.arrow"


class RecentRows:
    """The label is the first column."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        # The oldest table may reach back past the capacity, until the tables are joined.
        self._tables: collections.deque[pa.Table] = collections.deque()
        self.held_rows = 0

    def __bool__(self) -> bool:
        return bool(self._tables)

    def add(self, table: pa.Table) -> None:
        self._tables.append(table)
        self.held_rows += table.num_rows
        while self.held_rows - self._tables[0].num_rows >= self.capacity:
            self.held_rows -= self._tables.popleft().num_rows

    def table(self) -> pa.Table:
        joined = joined_tables(list(self._tables))
        recent = joined.slice(max(joined.num_rows - self.capacity, 0)).combine_chunks()
        self._tables, self.held_rows = collections.deque([recent]), recent.num_rows
        return recent

    def add_empty_column(self, name: str) -> None:
        self._tables = collections.deque(table.append_column(name, pa.nulls(len(table))) for table in self._tables)

    def replace(self, table: pa.Table) -> None:
        """With the same rows in more columns."""
        self._tables, self.held_rows = collections.deque([table]), table.num_rows


def rows_to_store(recent: pa.Table, used: Collection[str]) -> bytes:
    """Other columns are emptied. They stay, since their number sets the capacity and the bins."""
    sink = pa.BufferOutputStream()
    for position, name in enumerate(recent.schema.names):
        if name not in used or is_blank(recent[name]):
            recent = recent.set_column(position, name, pa.nulls(recent.num_rows))
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, recent.schema, options=options) as writer:
        writer.write_table(recent)
    return sink.getvalue().to_pybytes()


def stored_rows(content: bytes, encoding: Encoding) -> pa.Table:
    try:
        rows = read_rows(content)
        names = rows.schema.names
        require(names[:1] == [encoding.label.name] and len(set(names)) == len(names), "its columns are out of place")
        require({column.sample_name for column in encoding.columns} <= set(names), "it lacks a column")
        require(all(map(kind_of, rows.schema.types)), "a column has no kind")
        require(encoding.label.positions(rows.column(0)) >= 0, "a row has no class")
    except (pa.ArrowException, OSError, ValueError) as error:
        raise damaged(RECENT_ROWS_FILE) from error
    return rows
