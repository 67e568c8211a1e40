"""Many parts, of any sources, as one table, with one schema and a position for every row."""

import base64
import collections
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple, Self

import pyarrow as pa
from pydantic import Field

from incdt_schemas.columns.column import Column
from incdt_schemas.columns.extensions import is_period
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import has_names, is_bytes, plain, to_numbers, to_text
from incdt_schemas.errors import InputError, NoRowsError, quoted, suggestion
from incdt_schemas.limits import MOST_BATCH_CELLS, cell_too_long, has_long_cell
from incdt_schemas.records.record import Record
from incdt_schemas.sources.blank_columns import unify_filled
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.holdout import Holdout
from incdt_schemas.sources.parquet import MOST_READER_BYTES, PARQUET, read_ranges, reader_bytes
from incdt_schemas.sources.partitions import key_type, partition_of
from incdt_schemas.sources.registry import source_of
from incdt_schemas.sources.source import Part, Selection, TableSource
from incdt_schemas.sources.text.string_columns import TextReading
from incdt_schemas.sources.unifying import FileSchema, as_names

_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_FOOTER_THREADS = 16
_MOST_BATCH_ROWS = 50_000
# Tasks grow with the table, first until they are worth their fixed costs and then once a large cluster has enough.
_TASKS_FOR_A_MACHINE, _TASKS_FOR_A_CLUSTER = 64, 2048
_LEAST_TASK_CELLS = 2_000_000
_WORTHWHILE_TASK_CELLS = 32_000_000
_MOST_TASK_CELLS = 256_000_000


class TableFile(Record):
    """A `Part`, and what opening it has shown."""

    path: str
    size: int
    modified: float
    format: str = PARQUET
    parquet_path: str
    pin: str = ""
    row_groups: tuple[int, ...]
    # The file's own spelling of a column's name, where it differs. None for a column that it lacks.
    stored_names: dict[str, str | None]

    @property
    def rows(self) -> int:
        return sum(self.row_groups)

    @property
    def part(self) -> Part:
        return Part(self.path, self.size, self.modified, self.format, self.parquet_path, self.pin)


class Copy(Record):
    """Some columns of all of a table's rows as one Parquet file, in the table's types."""

    path: str
    columns: frozenset[str]
    row_groups: tuple[int, ...]


class Slice(NamedTuple):
    file: int
    rows: range


def _ranges_by_file(slices: Iterable[Slice]) -> dict[int, list[range]]:
    ranges = collections.defaultdict(list)
    for piece in slices:
        ranges[piece.file].append(piece.rows)
    return ranges


def encoded(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def rows_a_task(rows: int, column_count: int) -> int:
    width = max(column_count, 1)
    cells = min(rows * width // _TASKS_FOR_A_MACHINE, _WORTHWHILE_TASK_CELLS)
    return min(max(cells, rows * width // _TASKS_FOR_A_CLUSTER, _LEAST_TASK_CELLS), _MOST_TASK_CELLS) // width


class Table(Record):
    files: tuple[TableFile, ...]
    encoded_schema: str
    partition_keys: tuple[str, ...]
    # Why a column cannot be read from every file. That matters only if a job needs the column.
    conflicts: dict[str, str]
    # Text columns that some files hold as numbers or booleans.
    mixed: frozenset[str] = frozenset()
    # By column, the files that lack it. Its cells there are missing.
    lacking: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    # How to read the columns whose type here is not that of the files.
    readings: dict[str, TextReading | Column | Label | None] = Field(default_factory=dict)
    holdout: Holdout | None = None
    # Is read in place of the files. Each keeps its number of rows.
    shuffled: Copy | None = None

    @classmethod
    def open(
        cls,
        inputs: Sequence[Part],
        expected: Expected | None = None,
        faults: Mapping[str, str] | None = None,
    ) -> Self:
        """`faults` are the conflicts that converting text files has shown."""
        with ThreadPoolExecutor(_FOOTER_THREADS) as pool:
            schemas, groups, may_lack = zip(*pool.map(lambda part: source_of(part).layout(part), inputs), strict=True)
        filled = [at for at in range(len(inputs)) if any(groups[at])]
        if not filled:
            where = inputs[0].path if len(inputs) == 1 else f"any of the {len(inputs):,} files"
            raise NoRowsError(f"There are no rows in {where}. Check the job that wrote the input.")
        fields, conflicts, lacking, mixed, stored_names, _ = unify_filled(
            [inputs[at] for at in filled],
            [groups[at] for at in filled],
            [FileSchema(inputs[at].path, schemas[at], may_lack[at]) for at in filled],
            expected or Expected(),
        )
        names = dict(zip(filled, stored_names, strict=True))
        table_files = tuple(
            TableFile(**part._asdict(), row_groups=groups[at], stored_names=names.get(at, {}))
            for at, part in enumerate(inputs)
        )
        # A Delta or Iceberg table has the columns of its schema, whatever its folders are called.
        partitions = [{} if file.pin else partition_of(file.path) for file in inputs]
        keys = tuple(dict.fromkeys(key for partition in partitions for key in partition if key not in fields))
        fields |= {key: pa.field(key, key_type(partition.get(key) for partition in partitions)) for key in keys}
        conflicts |= faults or {}
        return cls(
            files=table_files,
            encoded_schema=encoded(pa.schema(fields.values())),
            partition_keys=keys,
            conflicts=conflicts,
            mixed=frozenset(mixed),
            lacking={name: tuple(paths) for name, paths in lacking.items()},
        )

    @cached_property
    def fields(self) -> dict[str, pa.Field]:
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.encoded_schema)))
        return {field.name: field for field in schema}

    @cached_property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def retyped(
        self, types: Mapping[str, pa.DataType], readings: Mapping[str, TextReading | Column | Label | None]
    ) -> Self:
        """A column with no reading is cast, and one whose reading is None is all missing."""
        schema = pa.schema(field.with_type(types.get(name, field.type)) for name, field in self.fields.items())
        return self.replace(encoded_schema=encoded(schema), readings={**self.readings, **readings})

    def with_missing(self, names: Iterable[str]) -> Self:
        """With more columns, which no file has."""
        added = {name: pa.field(name, pa.null()) for name in names}
        files = tuple(file.replace(stored_names=file.stored_names | dict.fromkeys(added)) for file in self.files)
        return self.replace(files=files, encoded_schema=encoded(pa.schema((self.fields | added).values())))

    def without(self, positions: Collection[int]) -> Self:
        """These files lose their rows, and the others keep their positions."""
        emptied = (file.replace(row_groups=()) if at in positions else file for at, file in enumerate(self.files))
        return self.replace(files=tuple(emptied))

    def source(self, file: TableFile) -> TableSource:
        return source_of(file.part)

    def part_id(self, number: int) -> str:
        file = self.files[number]
        return self.source(file).part_id(file.part)

    def require(self, names: Iterable[str], role: str, *, may_lack: bool = False) -> None:
        """Refuses a column that is absent, or whose files disagree. `role` ends the sentence "no column X ..."."""
        for name in names:
            if name not in self.fields:
                raise InputError(f"The input has no column {quoted(name)} {role}. {suggestion(name, self.fields)}")
            if name in self.conflicts:
                raise InputError(self.conflicts[name])
            if name in self.lacking and not may_lack:
                raise InputError(
                    f"The files' schemas conflict: {self.lacking[name][0]} lacks column {quoted(name)}, which other "
                    "files have. Add it there, or leave the file out."
                )

    def require_testable(self, name: str, role: str) -> None:
        self.require([name], role)
        if not has_names(arrow_type := self.fields[name].type):
            raise InputError(f"Column {quoted(name)} holds {arrow_type}, which is of no use {role}. Choose another.")

    def tasks(self, column_count: int) -> list[list[Slice]]:
        """Whole row groups, packed in order into tasks of similar size. They depend on the files alone."""
        task_rows = rows_a_task(self.rows, column_count)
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

    def reading_bytes(self, column_count: int) -> int:
        """About what one reader of that many columns holds: Arrow's decoders, and a few batches."""
        # By the files' sizes, since flags and small numbers unpack to far less than eight bytes a cell.
        group_bytes = max(2 * file.size * max(file.row_groups) // file.rows for file in self.files if file.rows)
        batch_cells = min(min(self.rows, _MOST_BATCH_ROWS) * column_count, MOST_BATCH_CELLS)
        return min(reader_bytes(column_count, group_bytes), MOST_READER_BYTES) + 3 * 8 * batch_cells + 1

    @property
    def everything(self) -> list[Slice]:
        return self.first_rows(self.rows)

    def first_rows(self, count: int, start: int = 0) -> list[Slice]:
        """The table's rows from `start` up to `count`."""
        firsts = itertools.accumulate((file.rows for file in self.files), initial=0)
        spans = (
            range(max(start - at, 0), min(count - at, file.rows)) for at, file in zip(firsts, self.files, strict=False)
        )
        return [Slice(number, rows) for number, rows in enumerate(spans) if rows]

    def read(
        self, slices: Iterable[Slice], columns: Sequence[str], *, as_dictionaries: bool = False
    ) -> Iterator[tuple[Slice, pa.RecordBatch]]:
        """Batches in the table's own types, each with its place. Slices of one file rise and do not overlap.

        With `as_dictionaries`, text with few values may come as a dictionary array.
        """
        columns, holdout = list(dict.fromkeys(columns)), self.holdout
        if holdout is None or holdout.label not in columns:
            yield from self._read(slices, columns, as_dictionaries)
            return
        for place, batch in self._read(slices, list(dict.fromkeys([*columns, *holdout.columns])), as_dictionaries):
            yield place, holdout.applied(batch, place.rows, self.files[place.file].rows).select(columns)

    def _read(
        self, slices: Iterable[Slice], columns: list[str], as_dictionaries: bool
    ) -> Iterator[tuple[Slice, pa.RecordBatch]]:
        batch_rows = min(MOST_BATCH_CELLS // max(len(columns), 1), _MOST_BATCH_ROWS)
        for number, ranges in _ranges_by_file(slices).items():
            file = self.files[number]
            if self.shuffled:
                yield from self._read_copy(self.shuffled, number, ranges, columns, batch_rows)
                continue
            own_names = (file.stored_names.get(name, name) for name in columns if name not in self.partition_keys)
            stored = [name for name in own_names if name is not None]
            selection = Selection(file.row_groups, ranges, stored)
            batches = self.source(file).read(file.part, selection, batch_rows, as_dictionaries=as_dictionaries)
            as_read, conform = None, None
            for start, batch in batches:
                if conform is None or batch.schema != as_read:
                    as_read, conform = batch.schema, self._conformer(batch.schema, file, columns, as_dictionaries)
                yield Slice(number, range(start, start + batch.num_rows)), conform(batch)

    def _read_copy(
        self, copy: Copy, number: int, ranges: list[range], columns: list[str], batch_rows: int
    ) -> Iterator[tuple[Slice, pa.RecordBatch]]:
        first, schema = sum(file.rows for file in self.files[:number]), pa.schema(map(self.fields.get, columns))
        moved = [range(first + rows.start, first + rows.stop) for rows in ranges]
        held = [name for name in columns if name in copy.columns]
        for start, batch in read_ranges(copy.path, copy.row_groups, moved, held, batch_rows):
            cells = [batch[name] if name in copy.columns else pa.nulls(len(batch)) for name in columns]
            place = Slice(number, range(start - first, start - first + len(batch)))
            yield place, pa.record_batch(cells, columns).cast(schema) if columns else batch

    def known_within(self, slices: Iterable[Slice], bounds: Mapping[str, tuple[int, int]]) -> set[str]:
        """The columns whose cells in the slices are all whole numbers within their bounds, as the footers tell."""
        known = set(bounds) - {*self.partition_keys, *self.mixed, *self.readings}
        for number, ranges in _ranges_by_file(slices).items():
            file = self.files[number]
            known -= set(file.stored_names)
            if not known:
                return set()
            found = self.source(file).whole_number_bounds(file.part, Selection(file.row_groups, ranges, known))
            known = {name for name, (low, high) in found.items() if bounds[name][0] <= low and high <= bounds[name][1]}
        return known

    def _conformer(
        self, as_read: pa.Schema, file: TableFile, columns: list[str], as_dictionaries: bool
    ) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
        """Settles once which columns need work, since a wide batch has few rows to spread that over."""
        fields, ready, place_of = [], [], {name: at for at, name in enumerate(as_read.names)}
        for name in columns:
            # The table's fields carry what a file declares.
            field, at = self.fields[name], place_of.get(file.stored_names.get(name, name))
            is_own = at is not None and name not in self.mixed and name not in self.readings
            is_coded = (
                is_own and as_dictionaries and field.type == pa.string() and as_read.field(at).type == _CODED_TEXT
            )
            is_same = is_own and field.type != pa.string() and as_read.field(at).type == field.type
            fields.append(field.with_type(_CODED_TEXT) if is_coded else field)
            ready.append(at if is_coded or is_same else None)
        schema = pa.schema(fields)
        coded = [at for at, field in enumerate(fields) if field.type == _CODED_TEXT]

        def conform(batch: pa.RecordBatch) -> pa.RecordBatch:
            own, wanted = batch.columns, zip(columns, ready, strict=True)
            cells = [self._conformed(batch, file, name) if at is None else own[at] for name, at in wanted]
            for at in coded:
                if has_long_cell(cells[at].dictionary):
                    self._conformed(batch, file, columns[at])
            return pa.record_batch(cells, schema=schema) if columns else batch

        return conform

    def _conformed(self, batch: pa.RecordBatch, file: TableFile, name: str) -> pa.Array:
        arrow_type = self.fields[name].type
        if name in self.partition_keys:
            value = pa.scalar(partition_of(file.path).get(name), pa.string()).cast(arrow_type)
            return pa.repeat(value, batch.num_rows)
        if (stored_name := file.stored_names.get(name, name)) is None or self.readings.get(name, True) is None:
            return pa.nulls(batch.num_rows, arrow_type)
        cells = batch.column(stored_name)
        cells = cells.storage if is_period(cells.type) and arrow_type == pa.int64() else plain(cells)
        if is_bytes(cells.type) and arrow_type == pa.string():
            cells = to_text(cells)
        if has_long_cell(cells):
            raise cell_too_long(name, file.path)
        if name in self.mixed:
            cells = as_names(cells)
        if reading := self.readings.get(name):
            cells = plain(reading.conformed(cells))
        if arrow_type == pa.float64() and (pa.types.is_decimal(cells.type) or pa.types.is_temporal(cells.type)):
            cells = pa.array(to_numbers(cells), from_pandas=True)
        return cells if cells.type == arrow_type else cells.cast(arrow_type, safe=False)
