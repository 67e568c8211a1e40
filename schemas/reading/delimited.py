"""CSV files as batches of text cells."""

import csv
import io
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.csv

from incdt_schemas import files
from incdt_schemas.errors import InputError

_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 1 << 22


def read_batches(
    path: str, set_aside: Callable[[pyarrow.csv.InvalidRow], None] | None = None
) -> Iterator[pa.RecordBatch]:
    """Every cell as text, null where it is blank. The first batch is empty.

    With `set_aside`, no row is refused: it takes those with the wrong number of cells, and cells stay bytes.
    """
    delimiter, names = _header(path)
    cell_type = pa.binary() if set_aside else pa.string()
    bad_rows: list[pyarrow.csv.InvalidRow] = []

    def refuse(row: pyarrow.csv.InvalidRow) -> str:
        (set_aside or bad_rows.append)(row)
        return "skip" if set_aside else "error"

    try:
        with files.reading(path) as source:
            reader = pyarrow.csv.open_csv(
                source,
                # Arrow numbers the rows only when it reads on one thread.
                pyarrow.csv.ReadOptions(block_size=_BLOCK_BYTES, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=refuse),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, cell_type), null_values=[""], strings_can_be_null=True
                ),
            )
            yield pa.RecordBatch.from_pylist([], schema=reader.schema)
            yield from reader
    except pa.ArrowInvalid as error:
        if not bad_rows:
            raise _unreadable(path, str(error)) from error
        row = bad_rows[0]
        raise InputError(
            f"Row {row.number} of {path} has {row.actual_columns} cells, but the header has {row.expected_columns}. "
            "The file may be cut off, or a cell may need quotes."
        ) from error


def _header(path: str) -> tuple[str, list[str]]:
    """The delimiter that cuts the first line into the most names, and those names."""
    start = files.read(path, 0, _BLOCK_BYTES).decode("utf-8-sig", errors="replace").lstrip("\r\n")
    if not start.strip():
        raise InputError(f"{path} is empty: it has no header and no rows. Write it again, or leave it out.")
    headers = {}
    for delimiter in _DELIMITERS:
        try:
            headers[delimiter] = next(csv.reader(io.StringIO(start, newline=""), delimiter=delimiter))
        except csv.Error:
            continue
    delimiter = max(headers, key=lambda candidate: len(headers[candidate]), default="")
    if not delimiter or any("\0" in name or "\ufffd" in name for name in headers[delimiter]):
        raise _unreadable(path, "its first line is not a header in UTF-8")
    return delimiter, headers[delimiter]


def _unreadable(path: str, reason: str) -> InputError:
    return InputError(f"{path} cannot be read as CSV ({reason[:200]}). Save it as UTF-8 CSV with a header, or Parquet.")
