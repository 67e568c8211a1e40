"""Which rows of a database's table a version has not learnt.

Rows past the last time are new. Rows also arrive late, or share that time, so a watermark keeps a hash of each of the
latest rows, and a count of the older ones. A row without a label counts as absent, and so arrives when its label does.
"""

import base64
import collections
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from incdt_schemas.columns.values import Kind, has_names, kind_of, to_text
from incdt_schemas.errors import InputError, quoted, require_known
from incdt_schemas.records.manifest import Watermark
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.databases.connections import Address, Query, identifier

_RECENT_ROWS = 100_000
# Where all of the recent rows share the last time, as a day's do, the watermark keeps up to this many.
_MOST_TIED_ROWS = 1_000_000
# A hash's high half is of the row's time and id, which an update leaves alone. Its low half is of the whole row.
_HALF = 32


class NewRows:
    """`select` gives the rows of the table `t` in `schema`. Times are text, as the database writes and reads them."""

    def __init__(
        self,
        query: Query,
        address: Address,
        select: str,
        schema: pa.Schema,
        settings: TrainSettings,
        after: Watermark | None,
    ) -> None:
        assert settings.time is not None
        self._key = [settings.time, *filter(None, [settings.id])]
        for name in (settings.label, *self._key):
            require_known("column", name, schema.names)
        if kind_of(schema.field(settings.time).type) not in (Kind.DATE, Kind.TIMESTAMP, Kind.NUMBER):
            raise InputError(f"--time {quoted(settings.time)} must be a date, timestamp or number in the database.")
        learnt = (field.name for field in schema if has_names(field.type) and not settings.drops(field.name))
        self._columns = sorted({settings.label, *learnt})
        self._query = query
        self._address = address
        self._select = select
        self._after = after
        self._time = f"t.{identifier(settings.time)}"
        self._labelled = f"t.{identifier(settings.label)} IS NOT NULL"
        self._floor = after.floor if after else None
        self.warnings: list[str] = []

    def batches(self) -> Iterator[pa.RecordBatch]:
        """In order of time."""
        order = f"ORDER BY {self._time}"
        if self._after is None:
            yield from self._query(f"{self._select} {order}")
            return
        if self._after.last is not None:
            overlap = f"{self._above(self._floor)} AND {self._time} <= '{self._after.last}'"
            late = self._late(overlap, self._after)
            for batch in self._query(f"{self._select} {overlap} {order}") if late else ():
                is_late = []
                for row in self._hashes(batch):
                    is_late.append(late[row] > 0)
                    late[row] -= is_late[-1]
                yield batch.filter(pa.array(is_late, pa.bool_()))
        yield from self._query(f"{self._select} {self._above(self._after.last or self._floor)} {order}")
        older = self._count(f"WHERE {self._labelled}") - self._count(self._above(self._floor))
        place = f"whose {quoted(self._key[0])} is missing{f' or at most {self._floor}' if self._floor else ''}"
        if (gained := older - self._after.older_rows) > 0:
            self._warn(f"has gained {gained:,} of the rows {place}. They came too late to be learnt")
        elif gained:
            self._warn(f"has lost {-gained:,} of the rows {place}, which may hide some that came too late")

    def watermark(self) -> Watermark:
        floor = self._floor
        last = self._latest(self._above(floor))
        edge = self._latest(self._above(floor), _RECENT_ROWS)
        tied = f"{self._above(floor)} AND {self._time} = '{last}'"
        if edge and edge == last and self._count(tied) <= _MOST_TIED_ROWS:
            edge = self._latest(f"{self._above(floor)} AND {self._time} < '{last}'")
        hashes = np.array(list(self._hashed(self._above(edge or floor))), "<u8")
        return Watermark(
            path=self._address.path,
            time=self._key[0],
            last=last,
            floor=edge or floor,
            older_rows=self._count(f"WHERE {self._labelled}") - len(hashes),
            hashes=base64.b64encode(np.sort(hashes).tobytes()).decode(),
        )

    def _late(self, overlap: str, after: Watermark) -> collections.Counter[int]:
        """By hash, the rows up to the last time that are sure to be new."""
        known = collections.Counter(np.frombuffer(base64.b64decode(after.hashes), "<u8").tolist())
        found = collections.Counter(self._hashed(overlap))
        unknown = found - known
        gone = {row >> _HALF for row in known - found}
        late = collections.Counter({row: count for row, count in unknown.items() if row >> _HALF not in gone})
        if updated := unknown.total() - late.total():
            key = " and ".join(map(quoted, self._key))
            self._warn(f"has changed in {updated:,} rows with the {key} of a learnt row. They are not learnt")
        return late

    def _warn(self, text: str) -> None:
        self.warnings.append(f"{self._address.path} {text}. `retrain --full` learns the table as it stands.")

    def _above(self, time: str | None) -> str:
        test = "IS NOT NULL" if time is None else f"> '{time}'"
        return f"WHERE {self._labelled} AND {self._time} {test}"

    def _count(self, where: str) -> int:
        return self._query(f"SELECT COUNT(*) FROM {self._address.table_sql} AS t {where}").read_all()[0][0].as_py()

    def _latest(self, where: str, skipped: int = 0) -> str | None:
        rows = f"FROM {self._address.table_sql} AS t {where} ORDER BY {self._time} DESC LIMIT 1 OFFSET {skipped}"
        found = self._query(f"SELECT CAST({self._time} AS TEXT) {rows}").read_all()[0]
        return found[0].as_py() if len(found) else None

    def _hashed(self, where: str) -> Iterator[int]:
        for batch in self._query(f"{self._select} {where}"):
            yield from self._hashes(batch)

    def _hashes(self, batch: pa.RecordBatch) -> list[int]:
        def half(names: list[str]) -> Iterator[int]:
            cells = (to_text(batch[name]).fill_null("\0") for name in names)
            joined = pc.binary_join_element_wise(*cells, "\x1f").cast(pa.binary())
            return map(xxhash.xxh32_intdigest, joined.to_pylist())

        return [key << _HALF | row for key, row in zip(half(self._key), half(self._columns), strict=True)]
