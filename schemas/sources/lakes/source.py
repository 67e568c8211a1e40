"""The live files of a Delta or Iceberg table as a `TableSource`, each read in the table's own schema."""

import functools
import json
import pkgutil
import re
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import xxhash

from incdt_schemas.errors import InputError, quoted
from incdt_schemas.sources import parquet
from incdt_schemas.sources.lakes.interface import DataFile, Lake
from incdt_schemas.sources.partitions import Partition, partition_of
from incdt_schemas.sources.source import Layout, Part, Selection, TableSource
from incdt_schemas.storage.file_system import FileInfo

DELTA, ICEBERG = "delta", "iceberg"
# Named and not imported, since each library is an optional extra.
_LAKES = {DELTA: f"{__package__}.delta:DeltaLake", ICEBERG: f"{__package__}.iceberg:IcebergLake"}
_OPENING = threading.Lock()


class Pin(NamedTuple):
    """Lets every worker open the snapshot that the launcher listed, whatever has been committed since."""

    format: str
    location: str
    table_id: str
    snapshot: int
    # The snapshot in which the file is live. It is an earlier one for a file that a compaction has taken in.
    listed_in: int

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


def _entry(part: Part) -> tuple[Lake, DataFile]:
    pin = Pin.of(part)
    return pin.lake, pin.lake.data_files(pin.listed_in)[pin.lake.name_of(part.path)]


class LakeFiles(TableSource):
    def part_id(self, part: Part) -> str:
        """By name, since two appends of the same bytes are both rows of the table."""
        lake = Pin.of(part).lake
        return xxhash.xxh3_128_hexdigest(f"{lake.table_id}/{lake.name_of(part.path)}".encode())

    def layout(self, part: Part) -> Layout:
        return Layout(Pin.of(part).lake.schema, parquet.inspect(part.path)[1])

    def read(
        self, part: Part, selection: Selection, batch_rows: int, *, as_dictionaries: bool = False
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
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
                    f"Column {quoted(field.name)} of {part.path} cannot be read as the table's {field.type}. "
                    "Leave it out."
                ) from error

        for start, batch in parquet.read_ranges(part.path, row_groups, ranges, held, batch_rows):
            yield start, pa.record_batch([cells(batch, each) for each in fields], list(columns)) if fields else batch
