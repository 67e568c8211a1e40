"""What ARFF and C4.5 files share: a header declares each column, and rows of text follow."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from incdt_schemas.columns.declared import declaring
from incdt_schemas.columns.numbers import cast_if_all_fit
from incdt_schemas.columns.spellings import first_misfit
from incdt_schemas.errors import InputError, quoted, suggestion
from incdt_schemas.limits import check_columns
from incdt_schemas.sources.text.lines import TextFile

MISSING_MARK = "?"

_MOST_CELLS_A_BATCH = 1 << 21

Cells = list[str | None]


class LineError(Exception):
    """A fault in the line that was read last. `open_lines` adds the path and the line's number."""


def excerpt(text: str) -> str:
    return quoted(text if len(text) <= 60 else f"{text[:60]}...")


@dataclass(frozen=True)
class DeclaredColumn:
    name: str
    type: pa.DataType
    values: tuple[str, ...] | None = None
    date_format: str | None = None  # as for strptime
    is_ignored: bool = False

    @cached_property
    def field(self) -> pa.Field:
        metadata = None if self.values is None else declaring(self.values)
        return pa.field(self.name, self.type, metadata=metadata)

    def convert(self, texts: pa.Array) -> pa.Array | None:
        """None if any cell is not of this column."""
        if self.date_format is not None:
            import pandas as pd

            times = pd.to_datetime(texts.to_pandas(), format=self.date_format, utc=True, errors="coerce")
            converted = pa.array(times.dt.tz_localize(None)).cast(self.type, safe=False)
            is_relative = pc.any(pc.is_in(texts, pa.array(["now", "today"]))).as_py()
            return converted if converted.null_count == texts.null_count and not is_relative else None
        if self.values is not None:
            return texts if set(self.values).issuperset(texts.unique().drop_null().to_pylist()) else None
        return cast_if_all_fit(texts, self.type)

    def fits(self, texts: pa.Array) -> bool:
        return self.convert(texts) is not None

    def complaint(self, text: str) -> str:
        start = f"{excerpt(text)} in column {quoted(self.name)}"
        if self.values is not None:
            return f"{start} is not among its declared values. {suggestion(text, self.values)}"
        wanted = "a number" if self.date_format is None else "a date in the declared format"
        return f"{start} is not {wanted}. Correct it, or write {MISSING_MARK} for a missing value."


def declared_values(values: Sequence[str]) -> tuple[str, ...]:
    seen = set()
    for value in values:
        if value in seen:
            raise LineError(f"The value {excerpt(value)} is declared twice. Remove one.")
        seen.add(value)
    return tuple(values)


def add_column(columns: dict[str, DeclaredColumn], column: DeclaredColumn) -> None:
    check_columns(len(columns) + 1, "the header")
    if columns.setdefault(column.name, column) is not column:
        raise LineError(f"Two columns are named {excerpt(column.name)}. Rename one.")


class Lines:
    """A text file's lines, counted: first one at a time for the header, and then in blocks."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self.count = 0
        self._blocks = blocks
        self._block = io.StringIO()

    def __iter__(self) -> Iterator[str]:
        for block in self._blocks:
            self._block = io.StringIO(block)
            for line in self._block:
                self.count += 1
                yield line

    def remaining_blocks(self) -> Iterator[str]:
        return itertools.chain([self._block.read()], self._blocks)


@contextlib.contextmanager
def open_lines(path: str, encoding: str | None) -> Iterator[Lines]:
    lines = Lines(map(bytes.decode, TextFile(path, encoding).blocks()))
    try:
        yield lines
    except LineError as fault:
        raise InputError(f"{path}, line {max(lines.count, 1)}: {fault}") from None


def read_rows(
    lines: Lines,
    columns: Sequence[DeclaredColumn],
    as_csv: Callable[[str], tuple[str, str] | None],
    split: Callable[[str], Cells | None],
) -> Iterator[pa.RecordBatch]:
    """The rest of a file, in at least one batch.

    `as_csv` turns a block into CSV and its quote mark, if it can. Any block that it or Arrow declines goes line by
    line through `split`, which gives None for a line with no row. Only that slow path reports faults.
    """
    schema = pa.schema([column.field for column in columns if not column.is_ignored])
    yield pa.RecordBatch.from_pylist([], schema=schema)
    for block in lines.remaining_blocks():
        plain = as_csv(block)
        if plain and (arrays := _read_csv(*plain, columns)):
            lines.count += block.count("\n")
            yield pa.record_batch(arrays, schema=schema)
        else:
            yield from (pa.record_batch(each, schema=schema) for each in _read_lines(lines, block, columns, split))


def _read_csv(text: str, quote: str, columns: Sequence[DeclaredColumn]) -> list[pa.Array] | None:
    kept = [column for column in columns if not column.is_ignored]
    types = {column.name: column.type if column.date_format is None else pa.string() for column in kept}
    try:
        content, names = text.encode(), [column.name for column in columns]
        table = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            csv.ParseOptions(quote_char=quote or False, double_quote=False),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[MISSING_MARK],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    arrays = []
    for column, chunks in zip(kept, table.columns, strict=True):
        array = chunks.combine_chunks()
        if pa.types.is_string(array.type):
            # Arrow keeps the blanks around a cell and reads on past an unclosed quote, where these formats do not.
            if pc.any(pc.match_substring_regex(array.unique(), r"^$|^\s|\s$|\n")).as_py():
                return None
            if (array := column.convert(array)) is None:
                return None
        arrays.append(array)
    return arrays


def _read_lines(
    lines: Lines, block: str, columns: Sequence[DeclaredColumn], split: Callable[[str], Cells | None]
) -> Iterator[list[pa.Array]]:
    rows: dict[int, Cells] = {}
    for line in block.split("\n")[:-1]:
        lines.count += 1
        if (cells := split(line)) is None:
            continue
        if len(cells) != len(columns):
            raise LineError(
                f"Expected {len(columns)} values, separated by commas, but found {len(cells)}. "
                f"Give every column a value, or {MISSING_MARK} where it is missing."
            )
        rows[lines.count] = cells
        # Sparse rows can stand for far more cells than their text suggests.
        if len(rows) * len(columns) >= _MOST_CELLS_A_BATCH:
            yield _convert(lines, rows, columns)
            rows = {}
    if rows:
        yield _convert(lines, rows, columns)


def _convert(lines: Lines, rows_by_line: dict[int, Cells], columns: Sequence[DeclaredColumn]) -> list[pa.Array]:
    arrays = []
    for column, cells in zip(columns, zip(*rows_by_line.values(), strict=True), strict=True):
        if column.is_ignored:
            continue
        if (array := column.convert(texts := pa.array(cells, pa.string()))) is None:
            at = first_misfit(texts, column.fits)
            lines.count = list(rows_by_line)[at]
            raise LineError(column.complaint(cells[at]))
        arrays.append(array)
    return arrays
