"""A database's table as a `TableSource`. The launcher copies one snapshot of it to Parquet, which the workers read."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from incdt_schemas.errors import CorrectionError
from incdt_schemas.records.manifest import Watermark
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.databases.connections import Address, Query, identifier, snapshot
from incdt_schemas.sources.databases.watermarks import NewRows
from incdt_schemas.sources.parquet import ParquetFiles
from incdt_schemas.sources.source import Part
from incdt_schemas.storage import files

DATABASE = "database"
_ROW_GROUP_BYTES = 1 << 26


class DatabaseTables(ParquetFiles):
    def part_id(self, part: Part) -> str:
        """Every read is a part of its own. The watermark keeps two of them from sharing a row."""
        return xxhash.xxh3_128_hexdigest(f"{part.path} {part.modified}".encode())


def is_database(path: str) -> bool:
    """For the path of a part, or of an entry in a ledger."""
    return "?table=" in path


@dataclass(frozen=True)
class Read:
    """All of a table's rows. With `settings` that name a time it leaves a watermark, and passes over an earlier one."""

    address: Address
    settings: TrainSettings | None = None
    after: Watermark | None = None

    def part(self) -> Part:
        """Reads that start from one watermark have one path, as a file and its correction do."""
        mark = f"#{xxhash.xxh3_64_hexdigest(self.after.model_dump_json().encode())}" if self.after else ""
        return Part(self.address.path + mark, 0, time.time(), DATABASE)

    def continued(self, settings: TrainSettings, watermarks: Sequence[Watermark], *, rows_are_new: bool) -> "Read":
        path = self.address.path
        after = next((each for each in watermarks if (each.path, each.time) == (path, settings.time)), None)
        if after is None and not rows_are_new:
            cause = "has not learnt it at that address" if settings.time else "was trained without --time"
            raise CorrectionError(
                f"The new rows of {path} cannot be told from learnt ones, since the model {cause}",
                "Pass --full to learn the table afresh, or --rows-are-new if every row in it is new.",
            )
        return replace(self, settings=settings, after=after)

    def copy(self, target: str) -> list[str]:
        """Writes a Parquet file, and any watermark beside it. Returns warnings."""
        with snapshot(self.address) as query:
            select, schema = _typed_select(query, self.address.table_sql)
            if self.settings is None or self.settings.time is None:
                _write(query(select), schema, target)
                return []
            rows = NewRows(query, self.address, select, schema, self.settings, self.after)
            _write(rows.batches(), schema, target)
            files.write(f"{target}.json", rows.watermark().model_dump_json().encode())
            return rows.warnings


def watermarks_after(parts: Iterable[Part], before: Sequence[Watermark]) -> tuple[Watermark, ...]:
    """Once these parts have been learnt."""
    paths = [f"{part.parquet_path}.json" for part in parts if part.format == DATABASE]
    new = [Watermark.model_validate_json(files.read(path)) for path in paths if files.exists(path)]
    return tuple({each.path: each for each in (*before, *new)}.values())


def _typed_select(query: Query, table: str) -> tuple[str, pa.Schema]:
    """A query for every column of the table `t`, each in a type that Parquet has."""
    fields = query(f"SELECT * FROM {table} LIMIT 0").read_all().schema
    cells = (f"{_typed(field, query, table)} AS {identifier(field.name)}" for field in fields)
    select = f"SELECT {', '.join(cells)} FROM {table} AS t"
    return select, query(f"{select} LIMIT 0").read_all().schema


def _typed(field: pa.Field, query: Query, table: str) -> str:
    cell = f"t.{identifier(field.name)}"
    # ADBC names PostgreSQL's type where Arrow has none like it.
    foreign_type = (field.metadata or {}).get(b"ADBC:postgresql:typname")
    if foreign_type == b"numeric":
        # A float would round a long id.
        long = query(f"SELECT 1 FROM {table} AS t WHERE abs({cell}) BETWEEN {2**53} AND 1e300 LIMIT 1").read_all()
        return f"CAST({cell} AS {'TEXT' if long.num_rows else 'DOUBLE PRECISION'})"
    if foreign_type or field.type in (pa.binary(), pa.uuid()) or pa.types.is_union(field.type):
        return f"CAST({cell} AS TEXT)"
    if pa.types.is_interval(field.type):
        return f"CAST(EXTRACT(EPOCH FROM {cell}) AS DOUBLE PRECISION)"
    if pa.types.is_date(field.type) or pa.types.is_timestamp(field.type):
        return f"CASE WHEN isfinite({cell}) THEN {cell} END"
    return cell


def _write(batches: Iterable[pa.RecordBatch], schema: pa.Schema, target: str) -> None:
    with files.writing(target) as sink, pq.ParquetWriter(sink, schema) as writer:
        waiting: list[pa.RecordBatch] = []
        for batch in batches:
            waiting.append(batch)
            if sum(each.nbytes for each in waiting) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(waiting, schema))
                waiting = []
        writer.write_table(pa.Table.from_batches(waiting, schema))
