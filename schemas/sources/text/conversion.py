"""Text files become Parquet once, so that everything after them can seek, split and skip columns.

A file is written in the types that its first rows suggest. Only where later rows or other files prove those wrong is
it written a second time.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from incdt_schemas.columns.spellings import TYPES, Spelling
from incdt_schemas.columns.values import Kind, kind_of
from incdt_schemas.errors import InputError, listing, quoted
from incdt_schemas.limits import MOST_BATCH_BYTES, cell_too_long, has_long_cell
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.column_names import aligned, renamed
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.parquet import PARQUET, inspect
from incdt_schemas.sources.source import Part
from incdt_schemas.sources.text import arff, c45_names
from incdt_schemas.sources.text.delimited import DelimitedFile
from incdt_schemas.sources.text.evidence import ColumnType, TextColumn, as_text
from incdt_schemas.sources.text.inference import FileEvidence, infer_types
from incdt_schemas.sources.text.json_lines import JsonFile
from incdt_schemas.sources.text.source import ARFF, C45, JSON_LINES
from incdt_schemas.sources.text.threads import Result, map_ahead
from incdt_schemas.sources.text.workbook import Workbook, is_workbook
from incdt_schemas.storage import files

Types = dict[str, ColumnType]

_DECLARING_READERS = {ARFF: arff.read_batches, C45: c45_names.read_batches}
# Each batch costs some calls a column, which a wide file must spread over enough rows.
_LEAST_BATCH_ROWS = 8192
_MOST_LINES = 8


@dataclass
class Converted(FileEvidence):
    """What the first pass over a file found."""

    facts: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    # None where later rows did not fit the types, so that the copy is of no use.
    written: Types | None = field(default_factory=dict)

    def is_written_as(self, types: Types) -> bool:
        def effect(each: Types) -> Types:
            return {
                name: how._replace(drops_na=how.drops_na and self.columns[name].has_na) for name, how in each.items()
            }

        return self.written is not None and effect(self.written) == effect(types)


@dataclass
class Conversion:
    """What the first pass over all of a table's text files comes to."""

    # By their position among the text files: those to write again, and in which types.
    retyped: dict[int, Types] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    # To print.
    lines: list[str] = field(default_factory=list)


def open_reader(
    path: str, file_format: str | None, settings: ReadSettings, *, is_lenient: bool = False
) -> DelimitedFile | JsonFile | Workbook:
    """A table reads its `batches`. A stream is lenient, and reads its `records`."""
    if file_format == JSON_LINES:
        return JsonFile(path, settings, is_lenient=is_lenient)
    return Workbook(path, settings) if is_workbook(path) else DelimitedFile(path, settings, is_lenient=is_lenient)


def convert(file: Part, target: str, expected: Expected, threads: int = 1, types: Types | None = None) -> Converted:
    """Writes the Parquet copy, which is the same on any number of threads. A second pass is given the `types`."""
    if file.format in _DECLARING_READERS:
        write_copy(map(pa.table, _DECLARING_READERS[file.format](file.path, expected.settings.encoding)), target)
        return Converted(file.path)
    converter = _Converter(file, expected, threads)
    with converter.pool:
        write_copy(converter.first_pass() if types is None else converter.second_pass(types), target)
    return converter.found


def write_copy(tables: Iterator[pa.Table], target: str, *, durable: bool = False, use_dictionary: bool = True) -> None:
    """Each table is written while the next is made. There must be at least one."""
    first = next(tables)
    # A dictionary of floats takes longer to build than the text took to parse.
    coded = use_dictionary and [each.name for each in first.schema if not pa.types.is_floating(each.type)]
    with (
        files.writing(target, durable=durable) as sink,
        pq.ParquetWriter(sink, first.schema, compression="lz4", write_statistics=False, use_dictionary=coded) as writer,
    ):
        list(map_ahead(writer.write_table, filter(len, itertools.chain([first], tables)), threads=1))


def with_kinds_of_parquet(expected: Expected, inputs: Sequence[Part]) -> Expected:
    """What is text in a table's Parquet files is text in its text files, whatever it looks like."""
    first = next((file for file in inputs if file.format == PARQUET), None)
    fields = inspect(first.path)[0] if first else ()
    text = {each.name: Kind.CATEGORY for each in fields if kind_of(each.type) is Kind.CATEGORY}
    return dataclasses.replace(expected, kinds=text | dict(expected.kinds))


def reconcile(converted: Sequence[Converted], expected: Expected) -> Conversion:
    """Gives each column one type in all the files."""
    conversion = Conversion()
    paths_by_facts: dict[str, list[str]] = {}
    warnings: dict[str, str] = {}
    for position, (file, inferred) in enumerate(zip(converted, infer_types(converted, expected), strict=True)):
        if not file.is_written_as(inferred.types):
            conversion.retyped[position] = inferred.types
        conversion.faults = inferred.faults | file.faults | conversion.faults
        warnings = inferred.warnings | warnings
        if facts := "; ".join([*file.facts, *inferred.described()]):
            paths_by_facts.setdefault(facts, []).append(file.path)
    folder = files.common_folder(file.path for file in converted)
    detected = [
        f"detected in {files.relative(paths[0], folder)}{f' and {len(paths) - 1:,} more' * (len(paths) > 1)}: {facts}"
        for facts, paths in paths_by_facts.items()
    ]
    warned = [f"Warning: {quoted(name)} {text}." for name, text in warnings.items()]
    conversion.lines = [*_shortened(detected, "kinds of file"), *_shortened(warned, "such warnings")]
    return conversion


def _shortened(lines: list[str], noun: str) -> list[str]:
    return lines[:_MOST_LINES] + [f"and {len(lines) - _MOST_LINES:,} more {noun}"] * (len(lines) > _MOST_LINES)


class _Converter:
    """One pass over a delimited file, JSON or a workbook."""

    def __init__(self, file: Part, expected: Expected, threads: int) -> None:
        self._expected = expected
        self._threads = threads
        self.pool = ThreadPoolExecutor(threads)
        self._reader = open_reader(file.path, file.format, expected.settings)
        has_semicolons = isinstance(self._reader, DelimitedFile) and self._reader.dialect.delimiter == ";"
        self.found = Converted(file.path, has_semicolons)
        self._columns: dict[str, TextColumn] = {}
        # By a name as the file writes it, the name that the job knows.
        self._names: dict[str, str] = {}

    def first_pass(self) -> Iterator[pa.Table]:
        found = self.found
        for number, (rows, cells) in enumerate(self._batches()):
            parsed = self._observe(cells)
            if not number:
                found.written = infer_types([found], self._expected)[0].types
            types = found.written or {}
            if any(
                name not in types or types[name].spelling not in each.fitting for name, each in found.columns.items()
            ):
                found.written = None
            if found.written is not None:
                yield self._table(rows, cells, found.written, parsed)
        found.facts = self._facts()

    def second_pass(self, types: Types) -> Iterator[pa.Table]:
        return (self._table(rows, cells, types, {}) for rows, cells in self._batches())

    def _facts(self) -> list[str]:
        respelled = [f"{quoted(written)} as {quoted(name)}" for written, name in self._names.items() if written != name]
        more = [f"{len(respelled) - 2:,} more names in another spelling"] if len(respelled) > 2 else []
        known = {*self._columns, *self._expected.named}
        absent = [name for name in self._expected.kinds if name not in known]
        lacking = [f"no key {listing(absent, 3)}"] if absent and isinstance(self._reader, JsonFile) else []
        return [*self._reader.facts(), *respelled[:2], *more, *lacking]

    def _batches(self) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """The number of rows, and the cells of the columns that these rows have. At least one batch."""
        for batch in _joined(self._reader.batches(self._threads)):
            if new := [name for name in batch.schema.names if name not in self._names]:
                free = [name for name in self._expected.names if name not in self._columns]
                for written, name in zip(new, aligned(renamed(new, self._expected.renamed), free), strict=True):
                    # Where records spell one key in two ways, both spellings lead to its column.
                    self._names[written] = name
                    if name not in self._columns:
                        self._columns[name] = TextColumn(name, self._expected)
                        self.found.columns[name] = self._columns[name].evidence
            cells: dict[str, pa.Array] = {}
            for written, column in zip(batch.schema.names, batch.columns, strict=True):
                name = self._names[written]
                column = self._usable(name, column)
                cells[name] = pc.coalesce(as_text(cells[name]), as_text(column)) if name in cells else column
            yield batch.num_rows, cells

    def _usable(self, name: str, cells: pa.Array) -> pa.Array:
        """Nested or overlong cells are dropped, and are a fault if a job needs their column."""
        if kind_of(cells.type) is None:
            self.found.columns[name].is_nested = True
            self.found.faults[name] = f"Key {quoted(name)} of {self.found.path} holds lists or objects. Flatten it."
        elif has_long_cell(cells):
            self.found.faults[name] = str(cell_too_long(name, self.found.path))
        elif not pa.types.is_null(cells.type):
            return cells
        return pa.nulls(len(cells), pa.string())

    def _observe(self, cells: Mapping[str, pa.Array]) -> dict[str, dict[Spelling, pa.Array]]:
        return self._by_column(lambda name: self._columns[name].observe(cells[name]), list(cells))

    def _table(
        self, rows: int, cells: Mapping[str, pa.Array], types: Types, parsed: Mapping[str, Mapping[Spelling, pa.Array]]
    ) -> pa.Table:
        def column(name: str) -> pa.Array:
            spelling = types[name].spelling
            if types[name].is_nested:
                return pa.nulls(rows, pa.list_(pa.string()))
            if name not in cells:
                return pa.nulls(rows, TYPES[spelling])
            if spelling in parsed.get(name, ()):
                return parsed[name][spelling]
            if (values := self._columns[name].values(cells[name], types[name])) is None:
                raise InputError(f"Column {quoted(name)} of {self.found.path} mixes formats. Write it in one.")
            return values

        # A delimiter at the end of each line leaves a column with no name and no cells.
        unnamed = () if isinstance(self._reader, JsonFile) else self._reader.header.unnamed
        names = [name for name in types if name not in unnamed or types[name].spelling is not Spelling.EMPTY]
        return pa.table(self._by_column(column, names))

    def _by_column(self, work: Callable[[str], Result], names: list[str]) -> dict[str, Result]:
        if self._threads == 1:
            return {name: work(name) for name in names}
        size = len(names) // (2 * self._threads) + 1
        runs = (names[at : at + size] for at in range(0, len(names), size))
        results = self.pool.map(lambda run: [work(name) for name in run], runs)
        return dict(zip(names, itertools.chain.from_iterable(results), strict=True))


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for _, alike in itertools.groupby(batches, lambda batch: batch.schema):
        waiting: list[pa.RecordBatch] = []
        rows = size = 0
        for batch in alike:
            waiting.append(batch)
            rows += batch.num_rows
            size += batch.get_total_buffer_size()
            if rows >= _LEAST_BATCH_ROWS or size >= MOST_BATCH_BYTES:
                yield pa.concat_batches(waiting) if len(waiting) > 1 else batch
                waiting = []
                rows = size = 0
        if waiting:
            yield pa.concat_batches(waiting)
