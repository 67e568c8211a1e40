"""The live files of a Delta or Iceberg table as a `TableSource`, each read in the table's own schema."""

import functools
import json
import pkgutil
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from incdt_schemas.arrays import Array
from incdt_schemas.columns.values import plain, spread
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.sources import parquet
from incdt_schemas.sources.lakes.interface import DataFile, Lake
from incdt_schemas.sources.partitions import Partition, parse_where, partition_of
from incdt_schemas.sources.source import Layout, Part, Selection, TableSource
from incdt_schemas.storage.file_system import FileInfo

DELTA, ICEBERG = "delta", "iceberg"
# Named and not imported, since each library is an optional extra.
_LAKES = {DELTA: f"{__package__}.delta:DeltaLake", ICEBERG: f"{__package__}.iceberg:IcebergLake"}
_KEY_ROWS = 1_000_000
_OPENING = threading.Lock()


class Pin(NamedTuple):
    """Lets every worker open the snapshot that the launcher listed, whatever has been committed since."""

    format: str
    location: str
    table_id: str
    snapshot: int
    # The snapshot in which the file is live. It is an earlier one for a file that a compaction has taken in.
    listed_in: int
    where: str = ""

    @classmethod
    def of(cls, part: Part) -> "Pin":
        return cls(*json.loads(part.pin))

    @property
    def lake(self) -> Lake:
        with _OPENING:
            return _opened(*self[:4])

    def part(self, file: DataFile) -> Part:
        # A data file is never written again, so it needs no time.
        return Part(file.path, file.size, 0.0, self.format, pin=json.dumps(self))


@functools.lru_cache(maxsize=8)
def _opened(lake_format: str, location: str, table_id: str, snapshot: int) -> Lake:
    lake = pkgutil.resolve_name(_LAKES[lake_format])(location, snapshot)
    if lake.table_id != table_id:
        raise InputError(f"The table {lake.root} was replaced during the run. Run again.")
    return lake


def lake_parts(path: str, found: Sequence[FileInfo]) -> list[Part] | None:
    """The live files of the table at a path, where `found` are the files there. None if it is no such table."""
    marks = {DELTA: r"/_delta_log/.+", ICEBERG: r"/metadata/[^/]*\.metadata\.json"}
    names = [file.path.removeprefix(path) for file in found]
    formats = [each for each, mark in marks.items() if any(re.fullmatch(mark, name) for name in names)]
    if names == [""] and path.endswith(".metadata.json") and "/metadata/" in path:
        formats = [ICEBERG]
    if not formats:
        return None
    lake = pkgutil.resolve_name(_LAKES[formats[0]])(path)
    pin = Pin(formats[0], lake.location, lake.table_id, lake.snapshot, lake.snapshot)
    if not (live := lake.data_files(lake.snapshot)):
        raise InputError(f"There are no rows in the {lake.title} table {lake.root}. Check the job that writes it.")
    return [pin.part(file) for file in live.values()]


def partition_values(part: Part) -> Partition:
    """For a part of any source. A table's log knows them, whatever its folders are called."""
    return _entry(part)[1].partition if part.pin else partition_of(part.path)


def partition_keys(part: Part) -> Collection[str]:
    return Pin.of(part).lake.keys if part.pin else partition_of(part.path)


def filtered(part: Part, where: str) -> Part | None:
    """The part as --where leaves it, or None if no row is left."""
    conditions, partition = parse_where(where), partition_values(part)
    if not part.pin:
        return part if all(each.holds(partition) for each in conditions) else None
    pin = Pin.of(part)._replace(where=where)
    keys = pin.lake.keys
    if not all(
        each.key in keys and (each.key not in partition or each.holds(partition, keys[each.key].kind))
        for each in conditions
    ):
        return None
    part = pin.part(_entry(part)[1])
    return part if (rows := kept_rows(part)) is None or len(rows) else None


@functools.lru_cache(maxsize=16)
def kept_rows(part: Part) -> Array | None:
    """Where a file from an earlier partitioning holds rows that --where leaves out: the positions of the others."""
    (lake, file), where = _entry(part), Pin.of(part).where
    conditions = [each for each in parse_where(where) if each.key not in file.partition] if where else []
    if not conditions:
        return None
    row_groups = parquet.inspect(part.path)[1]
    is_kept = np.ones(sum(row_groups), np.bool_)
    for condition in conditions:
        key = lake.keys[condition.key]
        if key.column not in lake.schema.names:
            raise lake.unsupported(
                f"a later partitioning by the nested {quoted(key.column)}", "Rewrite its older files."
            )
        for start, batch in _read(part, Selection(row_groups, [range(len(is_kept))], [key.column]), _KEY_ROWS):
            coded = plain(batch.column(0)).dictionary_encode()
            values = key.spelled(coded.dictionary)
            holds = {value: condition.holds({condition.key: value}, key.kind) for value in set(values)}
            is_kept[start : start + len(batch)] &= spread(np.array([holds[each] for each in values]), coded, 0) > 0
    return None if is_kept.all() else np.flatnonzero(is_kept)


def _entry(part: Part) -> tuple[Lake, DataFile]:
    pin = Pin.of(part)
    return pin.lake, pin.lake.data_files(pin.listed_in)[pin.lake.name_of(part.path)]


class LakeFiles(TableSource):
    def part_id(self, part: Part) -> str:
        """By name, since two appends of the same bytes are both rows of the table."""
        pin = Pin.of(part)
        where = "" if kept_rows(part) is None else f" where {pin.where}"
        return xxhash.xxh3_128_hexdigest(f"{pin.table_id}/{pin.lake.name_of(part.path)}{where}".encode())

    def layout(self, part: Part) -> Layout:
        row_groups = parquet.inspect(part.path)[1]
        if (kept := kept_rows(part)) is not None:
            row_groups = tuple(np.diff(kept.searchsorted(np.cumsum([0, *row_groups]))).tolist())
        return Layout(Pin.of(part).lake.schema, row_groups)

    def read(
        self, part: Part, selection: Selection, batch_rows: int, *, as_dictionaries: bool = False
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        if (kept := kept_rows(part)) is None:
            yield from _read(part, selection, batch_rows)
            return
        ranges = [range(kept[rows[0]], kept[rows[-1]] + 1) for rows in selection.ranges if rows]
        for start, batch in _read(
            part, Selection(parquet.inspect(part.path)[1], ranges, selection.columns), batch_rows
        ):
            first, stop = kept.searchsorted([start, start + batch.num_rows]).tolist()
            if first < stop:
                yield first, batch.take(kept[first:stop] - start) if selection.columns else batch[: stop - first]


def _read(part: Part, selection: Selection, batch_rows: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    (lake, file), (row_groups, ranges, columns) = _entry(part), selection
    stored = lake.stored_names(parquet.inspect(part.path)[0])
    held = [stored[name] for name in columns if name in stored]
    fields = [lake.schema.field(name) for name in columns]

    def cells(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        try:
            if field.name not in stored:
                return pa.repeat(pa.scalar(file.constants.get(field.name), field.type), batch.num_rows)
            own = batch.column(stored[field.name])
            return own if own.type == field.type else own.cast(field.type, safe=not pa.types.is_temporal(own.type))
        except pa.ArrowException as error:
            raise InputError(
                f"Column {quoted(field.name)} of {part.path} cannot be read as the table's {field.type}. Leave it out."
            ) from error

    for start, batch in parquet.read_ranges(part.path, row_groups, ranges, held, batch_rows):
        yield start, pa.record_batch([cells(batch, each) for each in fields], list(columns)) if fields else batch
