"""Any rows of a watched file. Text becomes Parquet once, a record a row, so that every shard can seek in it."""

import bisect
import collections
import itertools
import time
from collections.abc import Callable, Collection, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.store.stream_units import FileRows
from incdt_core.training.streams.job import Notes, StreamJob
from incdt_core.training.streams.sources.interface import Records, UnreadableError, named_sources
from incdt_schemas.arrays import Array
from incdt_schemas.columns.values import to_text
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.sources import parquet, registry
from incdt_schemas.sources.column_names import aligned
from incdt_schemas.sources.parquet import PARQUET
from incdt_schemas.sources.partitions import partition_of
from incdt_schemas.sources.text.conversion import open_reader, write_copy
from incdt_schemas.sources.text.header import BAD_ROW
from incdt_schemas.sources.text.json_lines import MESSAGE
from incdt_schemas.sources.text.source import CSV, JSON_LINES
from incdt_schemas.storage import files
from incdt_schemas.storage.file_system import AccessRefusedError, FileInfo

Result = TypeVar("Result")

# In a file's metadata: its rows were dictionaries, in which an absent key is a missing value.
FROM_DICTIONARIES = b"incdt.dictionaries"
_BATCH_ROWS = 16_384
_MOST_UNIT_CELLS = 2_000_000


def format_of(file: FileInfo) -> str | None:
    found = registry.format_of(file)
    return found if found in (PARQUET, CSV, JSON_LINES) else None


def staged_path(job: StreamJob, checksum: str) -> str:
    return files.join(job.work_dir or job.private_path("staged"), f"{checksum}.parquet")


@dataclass
class _OpenFile:
    checksum: str
    path: str
    schema: pa.Schema
    row_groups: tuple[int, ...]
    # Decoding goes on where the last unit stopped, since Parquet cannot seek inside a row group.
    columns: list[str] | None = None
    batches: Generator[tuple[int, pa.RecordBatch], None, None] | None = None
    last: tuple[int, pa.RecordBatch] | None = None

    def __post_init__(self) -> None:
        self.group_ends = list(itertools.accumulate(self.row_groups))

    def take(self, rows: range, columns: list[str]) -> pa.Table:
        group = bisect.bisect_right(self.group_ends, rows.start)
        group_start = self.group_ends[group - 1] if group else 0
        is_near = self.last and self.last[0] <= rows.start and self.last[0] + len(self.last[1]) >= group_start
        if columns != self.columns or not is_near:
            self.close()
            rest = [range(rows.start, self.group_ends[-1])]
            self.columns = columns
            batch_rows = min(_BATCH_ROWS, _MOST_UNIT_CELLS // len(columns))
            self.batches = (at for at in parquet.read_ranges(self.path, self.row_groups, rest, columns, batch_rows))
        assert self.batches
        taken = []
        for start, batch in itertools.chain([self.last] if self.last else [], self.batches):
            self.last = start, batch
            taken.append(batch[max(rows.start - start, 0) : rows.stop - start])
            if start + len(batch) >= rows.stop:
                break
        # Copied out, since a slice keeps its whole batch alive, and takes it along when it is pickled.
        return pa.Table.from_batches([pa.concat_batches([batch]) for batch in taken])

    def close(self) -> None:
        if self.batches:
            self.batches.close()
        self.batches = self.last = None


class FileReader:
    def __init__(self, job: StreamJob, folder: str) -> None:
        self._job, self._folder = job, folder
        self._open: _OpenFile | None = None
        self._notes = Notes(job)

    def prepare(self, rows: FileRows) -> int:
        """Returns the number of the file's records."""
        return sum(self._patiently(rows, lambda: self._opened(rows)).row_groups)

    def end_of_unit(self, rows: FileRows, most_rows: int) -> int:
        try:
            opened = self._patiently(rows, lambda: self._opened(rows))
        except UnreadableError:
            return rows.file.rows
        stop = rows.start + max(min(most_rows, _MOST_UNIT_CELLS // len(opened.schema)), 1)
        if stop >= rows.file.rows:
            return rows.file.rows
        whole_groups = bisect.bisect_right(opened.group_ends, stop)
        return end if whole_groups and (end := opened.group_ends[whole_groups - 1]) > rows.start else stop

    def read(self, rows: FileRows, columns: Collection[str] | None) -> Records:
        if rows.fault:
            raise UnreadableError(rows.fault)
        records = self._patiently(rows, lambda: self._records(rows, columns))
        for key, value in partition_of(rows.file.path).items():
            if key not in records.table.schema.names:
                cells = pa.repeat(pa.scalar(value, pa.string()), records.table.num_rows)
                records.table = records.table.append_column(key, cells)
                records.partition_keys += (key,)
        records.arrived = rows.file.modified
        return records

    def close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None

    def _patiently(self, rows: FileRows, attempt: Callable[[], Result]) -> Result:
        """Readers raise one error for a damaged file and for an outage. Only damage may become a dead letter."""
        for _ in range(2):
            try:
                return attempt()
            except AccessRefusedError:
                raise
            except (InputError, FileNotFoundError) as error:
                self.close()
                reason = str(error)
                # These raise in an outage.
                files.info(files.join(self._folder, rows.name))
                files.info(staged_path(self._job, rows.file.checksum))
                time.sleep(0.05)
        raise UnreadableError(reason)

    def _opened(self, rows: FileRows) -> _OpenFile:
        entry = rows.file
        if self._open and self._open.checksum == entry.checksum:
            return self._open
        self.close()
        path = staged_path(self._job, entry.checksum)
        if not files.exists(path):
            file = files.info(files.join(self._folder, rows.name))
            # An inbox uses no name twice.
            is_same = file and (self._job.has_inbox or file[1:] == (entry.size, entry.modified))
            if not file or not (is_same or files.checksum(file.path) == entry.checksum):
                raise UnreadableError("The file was removed or replaced before these rows had been learnt.")
            if (file_format := format_of(file)) != PARQUET:
                reader = open_reader(file.path, file_format, self._job.settings, is_lenient=True)
                write_copy(reader.records(), path, durable=True, use_dictionary=False)
                detected = "; ".join(reader.facts())
                self._notes.once(f"detected in {rows.name}: {detected}", topic=detected)
            else:
                path = file.path
        schema, row_groups = parquet.inspect(path)
        for name, count in collections.Counter(schema.names).items():
            if count > 1:
                raise UnreadableError(f"The file has two columns named {quoted(name)}. Rename one.")
        self._open = _OpenFile(entry.checksum, path, schema, row_groups)
        return self._open

    def _records(self, rows: FileRows, columns: Collection[str] | None) -> Records:
        opened = self._opened(rows)
        names = opened.schema.names
        if columns is not None:
            columns = {own for own, name in zip(names, aligned(names, columns), strict=True) if name in columns}
        wanted = [name for name in names if columns is None or name in columns or name in (MESSAGE, BAD_ROW)]
        table = opened.take(range(rows.start, rows.stop), wanted or names[:1])
        sources = named_sources([rows.name], [len(table)])
        # Counted from 1, and a CSV file's header is its first row.
        positions = np.arange(rows.start, rows.stop) + 1 + (BAD_ROW in names)
        if MESSAGE in names:
            return Records.of_json(table[MESSAGE].combine_chunks(), sources, positions)
        if BAD_ROW in names:
            return _csv_records(table, sources, positions, names[:-1])
        places, header = np.arange(len(table)), None if FROM_DICTIONARIES in (opened.schema.metadata or {}) else names
        return Records(table, places, sources, positions, partial(_row, table), size=table.nbytes, header=header)


def _row(table: pa.Table, place: int) -> dict[str, Any]:
    cells = {}
    for name, column in zip(table.schema.names, table.columns, strict=True):
        try:
            cells[name] = column[place].as_py()
        except (ValueError, OverflowError):
            cells[name] = "(cannot be shown)"
    return cells


def _csv_records(staged: pa.Table, sources: pa.Array, positions: Array, header: list[str]) -> Records:
    bad_rows = staged[BAD_ROW]
    miscounted = f"it does not have the header's {len(header)} cells"
    faults = {
        place: "it is not text in UTF-8" if "\ufffd" in bad_rows[place].as_py() else miscounted
        for place in pc.indices_nonzero(bad_rows.is_valid()).to_pylist()
    }
    cells = pa.table({name: to_text(staged[name]) for name in staged.schema.names}).drop_columns([BAD_ROW])
    places = np.setdiff1d(np.arange(len(staged)), list(faults))
    table = cells.take(places) if faults else cells

    def content(place: int) -> Any:
        return bad_rows[place].as_py() or _row(cells, place)

    return Records(table, places, sources, positions, content, faults, staged.nbytes, is_text=True, header=header)
