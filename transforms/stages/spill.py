"""Turns a bounded PCollection into a table of Parquet files, whose order depends on the content alone."""

import base64
import hashlib
import io
import itertools
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from apache_beam.transforms.window import GlobalWindows

from incdt_core.runtime.steps import Step
from incdt_core.training.streams.sources.file_records import FROM_DICTIONARIES
from incdt_core.training.streams.sources.inbox import joined_rows
from incdt_core.training.tables.job import Plan, TrainingJob
from incdt_core.training.tables.sorted_rows import shuffled_if_sorted
from incdt_schemas.errors import InputError
from incdt_schemas.records.record import Record
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.parquet import PARQUET
from incdt_schemas.sources.source import Part
from incdt_schemas.sources.table import Table, encoded
from incdt_schemas.storage import files
from incdt_transforms.stages.elements import Row, is_batch, row_of, table_of
from incdt_transforms.stages.placement import Keyed
from incdt_transforms.stages.steps import RunStep

_FILE_BYTES = 16_000_000
_ROW_GROUP_ROWS = 250_000
# Single rows have no batches to tell their order, so they are dealt by content into this many.
_BUCKETS = 256
_ROWS_CONVERTED_AT_ONCE = 20_000
_ROWS = "rows"


class _Batch(Record):
    """One batch as Parquet, within a file that may hold many."""

    # Equal for batches that can share a file. Empty for those that were made of single rows.
    kind: str
    digest: str
    path: str
    start: int
    length: int


class _Spilled(Record):
    batches: tuple[_Batch, ...]
    # Of the batches that were made of single rows.
    schemas: frozenset[str]


class SpillTable(beam.PTransform):
    """Saves the job's plan, and emits one element."""

    def __init__(self, job: TrainingJob, settings: TrainSettings, shards: int) -> None:
        super().__init__()
        self._job, self._settings, self._shards = job, settings, shards

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        job = self._job
        parted = (
            elements
            | "Unwindow" >> beam.WindowInto(GlobalWindows())
            | "Part" >> beam.Map(_batch_or_row).with_outputs(_ROWS, main="batches")
        )
        of_rows = (
            parted[_ROWS]
            | "Key" >> beam.Map(_keyed).with_output_types(Keyed)
            | "By content" >> beam.GroupByKey()
            | "Batch" >> beam.MapTuple(lambda _, rows: _sorted_table(rows))
            | "Write rows" >> beam.ParDo(_WriteBatches(job))
        )
        return (
            (parted.batches | "Write batches" >> beam.ParDo(_WriteBatches(job)), of_rows)
            | beam.Flatten()
            | "List" >> beam.combiners.ToList()
            | "Save list" >> beam.Map(_save_list, job)
            | RunStep(JoinStep(job, self._settings), self._shards)
        )


def _batch_or_row(element: Any) -> Any:
    return element if is_batch(element) else beam.pvalue.TaggedOutput(_ROWS, dict(row_of(element)))


def _keyed(row: Row) -> Keyed:
    digest = xxhash.xxh3_64_intdigest(repr(row).encode()) >> 1
    return digest % _BUCKETS, (digest, row)


def _sorted_table(hashed: Iterable[tuple[int, Row]]) -> pa.Table:
    remaining, digests, tables = iter(hashed), [], []
    while some := list(itertools.islice(remaining, _ROWS_CONVERTED_AT_ONCE)):
        digests.append(np.array([digest for digest, _ in some]))
        tables.append(table_of([row for _, row in some]))
    table = joined_rows(tables)
    return table.take(np.argsort(np.concatenate(digests)))


class _WriteBatches(beam.DoFn):
    """A file has a random name, so that of a bundle which fails is never listed."""

    def __init__(self, job: TrainingJob) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._path, self._content = self._job.path("spilled", uuid.uuid4().hex), io.BytesIO()
        self._batches: list[_Batch] = []
        self._schemas: set[str] = set()

    def process(self, batch: Any) -> Iterator[Any]:
        if not batch.num_rows:
            return
        table, sink = pa.table(batch).combine_chunks(), pa.BufferOutputStream()
        schema, is_of_rows = encoded(table.schema.remove_metadata()), FROM_DICTIONARIES in (table.schema.metadata or {})
        pq.write_table(table, sink, compression="lz4")
        content = sink.getvalue()
        # A large batch gets a file of its own, which needs no joining.
        if content.size >= _FILE_BYTES:
            yield from self.finish_bundle()
        self._schemas |= {schema} if is_of_rows else set()
        place: dict[str, Any] = {
            "path": self._path,
            "start": self._content.tell(),
            "length": self._content.write(content),
        }
        self._batches.append(
            _Batch(kind="" if is_of_rows else _digest(schema.encode()), digest=_digest(content), **place)
        )
        if self._content.tell() >= _FILE_BYTES:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        if self._batches:
            files.write(self._path, self._content.getvalue())
            spilled = _Spilled(batches=tuple(self._batches), schemas=frozenset(self._schemas))
            self.start_bundle()
            yield GlobalWindows.windowed_value(spilled)


def _digest(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _save_list(parts: list[_Spilled], job: TrainingJob) -> None:
    if not parts:
        raise InputError("Train got no rows. Check the transforms before it.")
    batches = sorted((batch for part in parts for batch in part.batches), key=lambda batch: (batch.kind, batch.digest))
    job.save(_Spilled(batches=tuple(batches), schemas=frozenset().union(*(part.schemas for part in parts))))


@dataclass
class JoinStep(Step[tuple[int, list[_Batch], pa.Schema | None], str]):
    """Small batches become large files. A task is a file's number, its batches, and the types of single rows."""

    job: TrainingJob
    settings: TrainSettings

    def is_done(self) -> bool:
        return self.job.has(Plan)

    def tasks(self) -> list[tuple[int, list[_Batch], pa.Schema | None]]:
        spilled, runs, size = self.job.load(_Spilled), list[list[_Batch]](), 0
        for batch in spilled.batches:
            if not runs or runs[-1][0].kind != batch.kind or size + batch.length > _FILE_BYTES:
                runs.append([])
                size = 0
            runs[-1].append(batch)
            size += batch.length
        seen = [pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))) for schema in sorted(spilled.schemas)]
        # The widest first, whose order of columns is most likely that of the source.
        widest_first = [schema.empty_table() for schema in sorted(seen, key=len, reverse=True)]
        of_rows = joined_rows(widest_first).schema if seen else None
        return [(number, run, None if run[0].kind else of_rows) for number, run in enumerate(runs)]

    def run(self, task: tuple[int, list[_Batch], pa.Schema | None]) -> str:
        number, batches, of_rows = task
        if of_rows is None and batches[0].length >= _FILE_BYTES:
            return batches[0].path
        contents = self.job.fetched(lambda batch: files.read(batch.path, batch.start, batch.length), batches)
        tables = [pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False) for content in contents]
        joined = pa.concat_tables(tables) if of_rows is None else joined_rows([of_rows.empty_table(), *tables])
        with files.writing(path := self.job.path("table", f"{number}.parquet")) as sink:
            pq.write_table(joined, sink, _ROW_GROUP_ROWS, compression="lz4")
        return path

    def finish(self, results: list[str]) -> None:
        # Its own job, since the plan is not yet final.
        job = TrainingJob(self.job.folder)
        job.plan = Plan.of(self.settings, Table.open([Part(path, 0, 0.0, PARQUET) for path in results])).holding_out()
        job.save(shuffled_if_sorted(job))
