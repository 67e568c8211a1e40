"""Rows that wait for their labels, and labels that wait for their rows, in an SQLite file.

Each entry names the units that added it and joined it. So a merger that starts again can undo all that came after
the last commit, and the units that are sent again do it anew.
"""

import collections
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from incdt_core.store.stream_units import JoinCounts
from incdt_schemas.columns.values import is_bytes, plain, to_text
from incdt_schemas.errors import InputError

_TABLES = """
CREATE TABLE IF NOT EXISTS schemas (number INTEGER PRIMARY KEY, schema BLOB UNIQUE);
CREATE TABLE IF NOT EXISTS entries (
    id TEXT UNIQUE, is_label INTEGER, schema INTEGER, cells TEXT, added INTEGER, joined INTEGER, since REAL
);
CREATE INDEX IF NOT EXISTS by_added ON entries (added);
CREATE INDEX IF NOT EXISTS by_since ON entries (since);
CREATE INDEX IF NOT EXISTS just_joined ON entries (joined) WHERE joined IS NOT NULL AND cells IS NOT NULL;
"""
_ROWS_AT_ONCE = 5000
_CACHE_KILOBYTES = 64_000


class Arrivals(NamedTuple):
    """A unit's unlabelled rows with their scores, or its labels."""

    is_label: bool
    ids: pa.Array
    table: pa.Table


class LabelJoinStore:
    def __init__(self, path: str, committed_unit: int, counts: JoinCounts) -> None:
        self.counts = counts.model_copy()
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # One merger uses it, though not always from one thread.
        self._database = sqlite3.connect(path, timeout=60, check_same_thread=False)
        try:
            self._database.executescript(
                f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-{_CACHE_KILOBYTES}; {_TABLES}"
            )
            with self._database as database:
                database.execute("DELETE FROM entries WHERE added > ?", [committed_unit])
                database.execute(
                    "UPDATE entries SET joined = NULL WHERE joined > ? AND cells IS NOT NULL", [committed_unit]
                )
            self.forget(committed_unit)
            is_empty = not self._database.execute("SELECT 1 FROM entries LIMIT 1").fetchone()
        except sqlite3.OperationalError as error:
            raise OSError(f"{path} cannot be used ({error})") from error
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
        if is_empty and counts.waiting_rows + counts.waiting_labels:
            raise InputError(
                f"{path} has lost the rows and labels that were waiting. "
                "Restore it from a copy, or pass the stream's earlier --private-dir."
            )

    def join(self, arrivals: Arrivals, unit: int) -> Iterator[tuple[pa.Table, pa.Table]]:
        """The rows and the labels that these arrivals bring together, side by side."""
        for start in range(0, len(arrivals.ids), _ROWS_AT_ONCE):
            table = arrivals.table.slice(start, _ROWS_AT_ONCE)
            with self._database:
                met = self._meet(
                    arrivals.ids[start : start + _ROWS_AT_ONCE].to_pylist(), table, arrivals.is_label, unit
                )
            for number, pairs in met.items():
                own = table.take([place for place, _ in pairs])
                other = _decoded([cells for _, cells in pairs], self._schema(number))
                yield (other, own) if arrivals.is_label else (own, other)

    def expire(self, before: float) -> None:
        """Counts what has waited too long. The caller commits the counts, and then calls `forget`."""
        query = "SELECT is_label, count(*) FROM entries WHERE since < ? AND joined IS NULL GROUP BY is_label"
        expired, counts = dict(self._database.execute(query, [before])), self.counts
        counts.waiting_rows -= expired.get(False, 0)
        counts.expired_rows += expired.get(False, 0)
        counts.waiting_labels -= expired.get(True, 0)
        counts.unmatched_labels += expired.get(True, 0)
        counts.expired_before = before

    def forget(self, committed_unit: int) -> None:
        """A joined id stays without its cells, so that a repeat is known."""
        with self._database as database:
            database.execute("DELETE FROM entries WHERE since < ?", [self.counts.expired_before])
            database.execute(
                "UPDATE entries SET cells = NULL WHERE joined <= ? AND cells IS NOT NULL", [committed_unit]
            )

    def close(self) -> None:
        self._database.close()

    def _meet(self, ids: list[str], table: pa.Table, is_label: bool, unit: int) -> dict[int, list[tuple[int, str]]]:
        """By the schema of the side that waited: each arrival's place, and the cells that it has met."""
        database, now = self._database, time.time()
        query = f"SELECT id, is_label, schema, cells, joined FROM entries WHERE id IN ({','.join('?' * len(ids))})"
        known = {entry[0]: entry[1:] for entry in database.execute(query, ids)}
        met, new, joined, repeated, seen = collections.defaultdict(list), [], [], [], set()
        for place, key in enumerate(ids):
            entry = known.get(key)
            if key in seen or (entry and (entry[0] == is_label or entry[3] is not None)):
                repeated.append((now, key))
            elif entry:
                met[entry[1]].append((place, entry[2]))
                joined.append((unit, now, key))
            else:
                new.append(place)
            seen.add(key)
        if new:
            number, cells = self._number(table.schema), _encoded(table.take(new))
            entries = ((ids[place], is_label, number, each, unit, now) for place, each in zip(new, cells, strict=True))
            database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, NULL, ?)", entries)
        database.executemany("UPDATE entries SET joined = ?, since = ? WHERE id = ?", joined)
        # An id that keeps coming is never forgotten, or one month's label could meet the next month's row.
        database.executemany("UPDATE entries SET since = ? WHERE id = ? AND joined IS NOT NULL", repeated)
        self.counts.add(is_label, new=len(new), joined=len(joined), repeated=len(repeated))
        return met

    def _number(self, schema: pa.Schema) -> int:
        stored = [schema.serialize().to_pybytes()]
        self._database.execute("INSERT OR IGNORE INTO schemas (schema) VALUES (?)", stored)
        return self._database.execute("SELECT number FROM schemas WHERE schema = ?", stored).fetchone()[0]

    def _schema(self, number: int) -> pa.Schema:
        (stored,) = self._database.execute("SELECT schema FROM schemas WHERE number = ?", [number]).fetchone()
        return pa.ipc.read_schema(pa.py_buffer(stored))


def storable(table: pa.Table) -> pa.Table:
    """With only the types that can wait."""
    columns = (plain(cells) for cells in table.columns)
    return pa.table([to_text(cells) if is_bytes(cells.type) else cells for cells in columns], names=table.schema.names)


def _json_type(arrow_type: pa.DataType) -> pa.DataType:
    """One that JSON holds exactly, and that casts to and from the type."""
    if pa.types.is_temporal(arrow_type):
        return pa.int32() if arrow_type.bit_width == 32 else pa.int64()
    if pa.types.is_floating(arrow_type):
        return pa.float64()
    return pa.string() if pa.types.is_decimal(arrow_type) else arrow_type


def _encoded(table: pa.Table) -> Iterator[str]:
    columns = [cells.cast(_json_type(cells.type)).to_pylist() for cells in table.columns]
    return map(json.JSONEncoder(separators=(",", ":")).encode, zip(*columns, strict=True))


def _decoded(rows: Sequence[str], schema: pa.Schema) -> pa.Table:
    columns: Iterator[Any] = zip(*json.loads(f"[{','.join(rows)}]"), strict=True)
    cells = [pa.array(own, _json_type(field.type)).cast(field.type) for own, field in zip(columns, schema, strict=True)]
    return pa.table(cells, schema=schema)
