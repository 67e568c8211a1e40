"""Many files as one table, with one schema and a position for every row."""

import base64
import collections
import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple, Self

import pyarrow as pa
from pyarrow import types

from incdt_schemas.encoding import Record
from incdt_schemas.errors import InputError, quoted, suggestion
from incdt_schemas.reading import parquet
from incdt_schemas.reading.declared_columns import DECLARED_KEY, declared_in
from incdt_schemas.reading.inputs import InputFile
from incdt_schemas.reading.partitions import key_type, partition_of
from incdt_schemas.values import Kind, kind_of, plain, plain_type

_FOOTER_THREADS = 16
_BATCH_CELLS = 4_000_000
_MOST_BATCH_ROWS = 50_000
_LEAST_BATCH_ROWS = 1_000
_TASKS_WANTED = 64
_LEAST_TASK_CELLS = 2_000_000
_MOST_TASK_CELLS = 256_000_000


class TableFile(Record):
    path: str
    size: int
    modified: float
    # The file itself, or the staged copy of a text file.
    parquet_path: str
    row_groups: tuple[int, ...]

    @property
    def rows(self) -> int:
        return sum(self.row_groups)


class Slice(NamedTuple):
    file: int
    rows: range


class Table(Record):
    files: tuple[TableFile, ...]
    encoded_schema: str
    partition_keys: tuple[str, ...]
    # Why a column cannot be read from every file. That matters only if a job needs the column.
    conflicts: dict[str, str]

    @classmethod
    def open(cls, inputs: Sequence[InputFile], parquet_paths: Sequence[str]) -> Self:
        with ThreadPoolExecutor(_FOOTER_THREADS) as pool:
            footers = list(pool.map(parquet.inspect, parquet_paths))
        table_files = tuple(
            TableFile(path=file.path, size=file.size, modified=file.modified, parquet_path=path, row_groups=groups)
            for file, path, (_, groups) in zip(inputs, parquet_paths, footers, strict=True)
        )
        schemas = {file.path: schema for file, (schema, _) in zip(table_files, footers, strict=True) if file.rows}
        if not schemas:
            where = inputs[0].path if len(inputs) == 1 else f"any of the {len(inputs):,} files"
            raise InputError(f"There are no rows in {where}. Check the job that wrote the input.")
        fields, conflicts = _unify(schemas)
        partitions = [partition_of(file.path) for file in inputs]
        keys = tuple(dict.fromkeys(key for partition in partitions for key in partition if key not in fields))
        fields |= {key: pa.field(key, key_type(partition.get(key) for partition in partitions)) for key in keys}
        encoded_schema = base64.b64encode(pa.schema(fields.values()).serialize()).decode()
        return cls(files=table_files, encoded_schema=encoded_schema, partition_keys=keys, conflicts=conflicts)

    @cached_property
    def fields(self) -> dict[str, pa.Field]:
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.encoded_schema)))
        return {field.name: field for field in schema}

    @cached_property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def require(self, names: Iterable[str], role: str) -> None:
        """Refuses a column that is absent, or whose files disagree. `role` ends the sentence "no column X ..."."""
        for name in names:
            if name not in self.fields:
                raise InputError(f"The input has no column {quoted(name)} {role}. {suggestion(name, self.fields)}")
            if name in self.conflicts:
                raise InputError(self.conflicts[name])

    def require_testable(self, name: str, role: str) -> None:
        self.require([name], role)
        if kind_of(arrow_type := self.fields[name].type) is None:
            raise InputError(f"Column {quoted(name)} holds {arrow_type}, which is of no use {role}. Choose another.")

    def tasks(self, column_count: int) -> list[list[Slice]]:
        """Whole row groups, packed in order into tasks of similar size. They depend on the files alone."""
        width = max(column_count, 1)
        task_rows = min(max(self.rows * width // _TASKS_WANTED, _LEAST_TASK_CELLS), _MOST_TASK_CELLS) // width
        tasks: list[list[Slice]] = []
        packed = task_rows
        for number, file in enumerate(self.files):
            start = 0
            for rows in filter(None, file.row_groups):
                if packed >= task_rows:
                    tasks.append([])
                    packed = 0
                task = tasks[-1]
                first = task.pop().rows.start if task and task[-1].file == number else start
                start += rows
                packed += rows
                task.append(Slice(number, range(first, start)))
        return tasks

    def read(self, slices: Iterable[Slice], columns: Sequence[str]) -> Iterator[tuple[Slice, pa.RecordBatch]]:
        """Batches in the table's own types, each with its place. Slices of one file rise and do not overlap."""
        columns = list(dict.fromkeys(columns))
        stored = [name for name in columns if name not in self.partition_keys]
        batch_rows = min(max(_BATCH_CELLS // max(len(columns), 1), _LEAST_BATCH_ROWS), _MOST_BATCH_ROWS)
        ranges_by_file = collections.defaultdict(list)
        for piece in slices:
            ranges_by_file[piece.file].append(piece.rows)
        for number, ranges in ranges_by_file.items():
            file = self.files[number]
            for start, batch in parquet.read_ranges(file.parquet_path, file.row_groups, ranges, stored, batch_rows):
                yield Slice(number, range(start, start + batch.num_rows)), self._conformed(batch, file, columns)

    def _conformed(self, batch: pa.RecordBatch, file: TableFile, columns: list[str]) -> pa.RecordBatch:
        if not columns:
            return batch
        conformed = []
        for name in columns:
            arrow_type = self.fields[name].type
            if name in self.partition_keys:
                value = pa.scalar(partition_of(file.path).get(name), pa.string()).cast(arrow_type)
                conformed.append(pa.repeat(value, batch.num_rows))
            else:
                cells = plain(batch.column(name))
                conformed.append(cells if cells.type == arrow_type else cells.cast(arrow_type, safe=False))
        # The fields carry what a file declares.
        return pa.record_batch(conformed, schema=pa.schema(self.fields[name] for name in columns))


def _unify(schemas: dict[str, pa.Schema]) -> tuple[dict[str, pa.Field], dict[str, str]]:
    fields: dict[str, pa.Field] = {}
    typed_by: dict[str, str] = {}
    conflicts: dict[str, str] = {}
    distinct: dict[pa.Schema, str] = {}
    for path, schema in schemas.items():
        distinct.setdefault(schema.remove_metadata(), path)
    for schema, path in distinct.items():
        for field in schema:
            name, arrow_type = field.name, plain_type(field.type)
            known = fields.setdefault(name, field.with_nullable(True).with_type(pa.null()))
            if (common := _common_type(known.type, arrow_type)) is None:
                conflicts[name] = (
                    f"The files' schemas conflict: column {quoted(name)} is {known.type} in {typed_by[name]} "
                    f"but {arrow_type} in {path}. Give it one type, or leave it out."
                )
            elif common != known.type:
                fields[name], typed_by[name] = known.with_type(common), path
    for name, values in _declared_by_any(schemas.values()).items():
        fields[name] = fields[name].with_metadata({DECLARED_KEY: json.dumps(list(values))})
    for schema, path in distinct.items():
        occurrences = collections.Counter(schema.names)
        for name in fields:
            if occurrences[name] > 1:
                conflicts[name] = f"{path} has two columns named {quoted(name)}. Rename one, or leave them out."
            elif not occurrences[name]:
                conflicts[name] = (
                    f"The files' schemas conflict: {path} lacks column {quoted(name)}, which other files have. "
                    "Add it there, or leave it out."
                )
    return fields, conflicts


def _declared_by_any(schemas: Iterable[pa.Schema]) -> dict[str, dict[str, None]]:
    """By column, the values that any file declares, in order."""
    declared: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for schema in schemas:
        for field in schema:
            if field.metadata and DECLARED_KEY in field.metadata:
                declared[field.name] |= dict.fromkeys(declared_in(field))
    return declared


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    if all(types.is_signed_integer(either) for either in (first, second)):
        return max(first, second, key=lambda either: either.bit_width)
    kinds = {kind_of(first), kind_of(second)}
    if kinds == {Kind.NUMBER} and not (types.is_temporal(first) or types.is_temporal(second)):
        whole = all(types.is_integer(either) and either != pa.uint64() for either in (first, second))
        return pa.int64() if whole else pa.float64()
    return pa.timestamp("us", "UTC") if kinds <= {Kind.DATE, Kind.TIMESTAMP} else None
