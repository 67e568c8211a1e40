"""A sheet of an Excel workbook as batches of cells, in the types that the sheet gives them."""

import datetime
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from incdt_schemas.columns.spellings import typed_or_text
from incdt_schemas.errors import InputError, listing, quoted, suggestion
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.text.header import BAD_ROW, SAMPLE_ROWS, Header, Row
from incdt_schemas.sources.text.lines import decompressed

_BATCH_CELLS = 200_000


def is_workbook(path: str) -> bool:
    with decompressed(path) as source:
        return source.read(4) == b"PK\x03\x04"


class Workbook:
    """Read a row at a time, so that memory holds only the workbook's distinct texts."""

    def __init__(self, path: str, settings: ReadSettings) -> None:
        self._path = path
        self._wanted = settings.sheet
        self._sheet_fact = ""
        rows, start = itertools.tee(self._sheet_rows())
        skipped = max((settings.header_line or 0) - 1, 0)
        sample = (
            Row(line, line, [(_as_text(cell) or "").strip() for cell in cells])
            for line, cells in itertools.islice(enumerate(start, 1), skipped, skipped + SAMPLE_ROWS)
        )
        self.header = Header([row for row in sample if row.filled], path, settings.header_line)
        self._rows = itertools.islice(rows, self.header.last_line, None)

    def facts(self) -> list[str]:
        return [self._sheet_fact, *self.header.facts]

    def batches(self, threads: int = 1) -> Iterator[pa.RecordBatch]:
        typed = ([typed_or_text(cells, _as_text) for cells in columns] for columns in self._columns())
        return self.header.data_rows(pa.record_batch(columns, self.header.names) for columns in typed)

    def records(self) -> Iterator[pa.Table]:
        """As `DelimitedFile.records`. A stream's copy of a file has one schema, so every cell is text."""
        schema = self.header.schema.append(pa.field(BAD_ROW, pa.string()))
        yield schema.empty_table()
        for columns in self._columns():
            yield pa.table([*([*map(_as_text, cells)] for cells in columns), [None] * len(columns[0])], schema=schema)

    def _columns(self) -> Iterator[list[tuple[Any, ...]]]:
        width = len(self.header.names)
        while rows := list(itertools.islice(self._rows, _BATCH_CELLS // width)):
            columns = list(itertools.zip_longest(*rows))
            if any(cell is not None for cells in columns[width:] for cell in cells):
                raise InputError(f"{self._path} has cells to the right of its header. Name or clear them.")
            yield columns[:width] + [(None,) * len(rows)] * (width - len(columns))

    def _sheet_rows(self) -> Iterator[list[Any]]:
        import openpyxl

        with decompressed(self._path) as source:
            try:
                # It warns of styles and other things that no table needs.
                with warnings.catch_warnings(action="ignore"):
                    sheet = self._sheet(openpyxl.load_workbook(source, read_only=True, data_only=True))
                if (sheet.max_column or 1) == 1:
                    # Some programs state no size for a sheet, or that of one cell.
                    sheet.reset_dimensions()
                width = sheet.max_column or max(map(len, sheet.values), default=1)
                # The stated number of rows is not trusted, since rows beyond it would be lost in silence.
                sheet.reset_dimensions()
                for row in sheet.values:
                    yield [None if cell == "" else cell for cell in row] + [None] * (width - len(row))
            except (InputError, MemoryError):
                raise
            except Exception as error:
                # openpyxl lets through whatever its parsers raise. An outage has a number or a class of its own.
                if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                    raise
                raise InputError(
                    f"{self._path} is a zip archive, but not a whole Excel workbook ({str(error)[:200]}). "
                    "Unpack it, or save the table as .xlsx, CSV or Parquet."
                ) from error

    def _sheet(self, book: Any) -> Any:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        filled = [
            name for name, sheet in sheets.items() if sheet.sheet_state == "visible" and any(map(any, sheet.values))
        ]
        # A cover page or a list of the columns often comes first.
        filled.sort(key=lambda name: -(sheets[name].max_row or 1) * (sheets[name].max_column or 1))
        if self._wanted is not None and self._wanted not in sheets:
            raise InputError(f"{self._path} has no sheet {quoted(self._wanted)}. {suggestion(self._wanted, sheets)}")
        name = self._wanted or next(iter(filled or sheets))
        self._sheet_fact = f"the sheet {quoted(name)}"
        if len(filled) > 1 and not self._wanted:
            self._sheet_fact += f", and not {listing(filled[1:], 3)} (see --set sheet=NAME)"
        return sheets[name]


def _as_text(cell: Any) -> str | None:
    """For a header, and for a column that mixes types."""
    if cell is None:
        return None
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    # With three decimals, the point could pass for a thousands mark.
    return f"{cell}0" if isinstance(cell, float) and str(cell)[-4:-3] == "." and "e" not in str(cell) else str(cell)
