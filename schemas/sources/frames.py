"""Rows that are already in memory, from pandas, Polars, Arrow, numpy or dictionaries, as Arrow tables."""

import collections
import contextlib
import datetime
import decimal
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import PrivateAttr

from incdt_schemas.columns.values import decoded_if_text, is_bytes, plain, plain_type
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.limits import MOST_BATCH_BYTES, check_columns
from incdt_schemas.sources.source import Layout, Part, Selection, TableSource
from incdt_schemas.sources.table import Table, TableFile, encoded

_GROUP_ROWS = 50_000
_FEW_ROWS = 128
_TYPE_OF_NUMBERS = {dtype: pa.from_numpy_dtype(dtype) for dtype in map(np.dtype, "?bhiqBHIQfd")}
_ARROW_UNITS = ("D", "s", "ms", "us", "ns")
# A block this large is turned on its side within the processor's cache.
_TRANSPOSED_CELLS = 32_000


def positional_names(count: int) -> list[str]:
    """What the columns of an array are called."""
    return [f"x{position}" for position in range(count)]


def frame_to_arrow(frame: Any) -> pa.Table:
    """Columns keep the types that Parquet would give them. A pandas index is no column."""
    if hasattr(type(frame), "toarray"):
        raise TypeError("Sparse data was passed for X, but dense data is required. Use X.toarray().")
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if polars and isinstance(frame, polars.LazyFrame):
        frame = frame.collect()
    if (labels := getattr(frame, "columns", None)) is not None:
        check_columns(len(labels), "X")
    if pandas and isinstance(frame, pandas.DataFrame):
        table = pa.table(list(_pandas_columns(frame)), names=_names(frame.columns.tolist()))
    elif polars and isinstance(frame, polars.DataFrame):
        table = pa.table([cells_to_arrow(series) for series in frame.iter_columns()], names=frame.columns)
    elif isinstance(frame, Mapping):
        check_columns(len(frame), "X")
        columns = {str(name): cells_to_arrow(cells) for name, cells in frame.items()}
        if len({len(cells) for cells in columns.values()}) > 1:
            raise InputError("The columns of X differ in length. Give each a value, or None, for every row.")
        table = pa.table(columns)
    elif hasattr(frame, "__arrow_c_stream__") and (labels is not None or hasattr(frame, "schema")):
        table = frame if isinstance(frame, pa.Table) else pa.table(frame)
        table = pa.table([_plain_chunks(cells) for cells in table.columns], names=table.schema.names)
    elif isinstance(frame, list | tuple) and frame and all(isinstance(row, Mapping) for row in frame):
        return frame_to_arrow(
            {key: [row.get(key) for row in frame] for key in {key: 0 for row in frame for key in row}}
        )
    elif isinstance(frame, np.ndarray) and frame.dtype.names:
        return frame_to_arrow({name: frame[name] for name in frame.dtype.names})
    else:
        table = _from_array(frame)
    for name, count in collections.Counter(table.schema.names).items():
        if count > 1:
            raise InputError(f"X has {count} columns named {quoted(name)}. Rename them.")
    return table


def _names(labels: list[Any]) -> list[str]:
    """The labels that pandas gives an array's columns still mean those positions, in whatever order they stand."""
    if all(isinstance(label, int | np.integer) for label in labels) and sorted(labels) == list(range(len(labels))):
        return [f"x{label}" for label in labels]
    return list(map(str, labels))


def cells_to_arrow(cells: Any) -> pa.Array:
    """One column. Where Python objects are of mixed types, numbers become floats and anything else text."""
    return decoded_if_text(plain(cells if isinstance(cells, pa.Array | pa.ChunkedArray) else _from_python(cells)))


def _pandas_columns(frame: Any) -> Iterator[pa.Array]:
    """Where rows are few, a Series for each column costs more than an object for each cell."""
    if len(frame) > _FEW_ROWS:
        yield from (cells_to_arrow(series) for _, series in frame.items())
        return
    by_column = frame.to_numpy(dtype=object).T
    for position, dtype in enumerate(frame.dtypes.tolist()):
        if (arrow_type := _arrow_type_of(dtype)) is not None:
            yield pa.array(by_column[position].tolist(), arrow_type, from_pandas=True)
        else:
            yield cells_to_arrow(by_column[position] if dtype == np.dtype(object) else frame.iloc[:, position])


def _arrow_type_of(dtype: Any) -> pa.DataType | None:
    """What a column of one of pandas' commonest types becomes, whatever its cells."""
    if isinstance(dtype, np.dtype):
        return _TYPE_OF_NUMBERS.get(dtype)
    name = dtype.categories.dtype.name if dtype.name == "category" else dtype.name
    return pa.string() if name in ("str", "string") else None


def _from_python(cells: Any) -> pa.Array | pa.ChunkedArray:
    dtype = getattr(cells, "dtype", None)
    kind = getattr(dtype, "kind", None)
    if kind == "c":
        raise InputError("Complex data not supported. Pass the real and imaginary parts as columns of their own.")
    if isinstance(cells, np.ndarray) and kind in ("M", "m") and np.datetime_data(cells.dtype)[0] not in _ARROW_UNITS:
        cells = cells.astype(f"{kind}8[us]")
    elif isinstance(cells, np.ndarray) and not cells.dtype.isnative:
        cells = cells.astype(cells.dtype.newbyteorder())
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        # Polars would hand over its objects as their addresses.
        if kind is None and hasattr(cells, "__arrow_c_stream__") and str(dtype) != "Object":
            return pa.chunked_array(cells)
        # NaN is missing to a tree anyway, and a float array that keeps its NaNs needs no copy.
        converted = pa.array(cells, from_pandas=not (isinstance(cells, np.ndarray) and kind == "f"))
        # After a date, Arrow would cut the time off every later cell.
        if converted.type != pa.date32() or not any(isinstance(cell, datetime.datetime) for cell in cells):
            return converted
    import pandas

    values = [None if pandas.isna(value) is True else value for value in cells]
    values = [value.start_time if isinstance(value, pandas.Period) else value for value in values]
    held = [value for value in values if value is not None]
    if held and all(isinstance(value, datetime.date | np.datetime64) for value in held):
        with contextlib.suppress(ValueError):
            return pa.array(pandas.to_datetime(values, utc=True))
    if held and all(isinstance(value, datetime.timedelta | np.timedelta64) for value in held):
        return pa.array(pandas.to_timedelta(values))
    if held and all(isinstance(value, bool | np.bool_) for value in held):
        return pa.array([None if value is None else bool(value) for value in values])
    if all(isinstance(value, numbers.Real | decimal.Decimal | np.bool_) for value in held):
        return pa.array([None if value is None else float(value) for value in values], pa.float64())
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def records_to_arrow(records: Sequence[Mapping[str, Any]], names: Iterable[str]) -> pa.Table:
    """A key that a record lacks is a missing value."""
    columns = {name: cells_to_arrow([record.get(name) for record in records]) for name in names}
    # A table of no columns must still know its length.
    return pa.table(columns) if columns else pa.table({"": pa.nulls(len(records))}).select([])


def _plain_chunks(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_bytes(cells.type):
        return pa.chunked_array([cells_to_arrow(cells)])
    if cells.type == plain_type(cells.type):
        return cells
    return pa.chunked_array([plain(chunk) for chunk in cells.chunks], plain_type(cells.type))


def _from_array(rows: Any) -> pa.Table:
    # numpy would turn the numbers in lists that also hold text into text.
    array = np.asarray(rows, dtype=object if isinstance(rows, list | tuple) else None)
    if array.ndim != 2:
        raise InputError(
            f"Expected 2D array, got {array.ndim}D array of shape {array.shape} instead. Reshape your data with "
            "array.reshape(-1, 1) if it has one column, or array.reshape(1, -1) if it has one row."
        )
    if not array.shape[1]:
        raise InputError(f"Found array with 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    check_columns(array.shape[1], "X")
    by_column = array.T
    if not by_column.flags.c_contiguous:
        by_column, step = np.empty(by_column.shape, array.dtype), max(_TRANSPOSED_CELLS // array.shape[1], 8)
        for start in range(0, len(array), step):
            by_column[:, start : start + step] = array[start : start + step].T
    return pa.table([cells_to_arrow(cells) for cells in by_column], names=positional_names(len(by_column)))


class Frame(TableSource):
    """Rows in memory as a source of one part, which lies at no path."""

    def __init__(self, rows: pa.Table) -> None:
        self._rows = rows
        self._fields = {
            field.name: field.with_type(plain_type(field.type)).with_nullable(True) for field in rows.schema
        }

    def part_id(self, part: Part) -> str:
        """No ledger keeps it, since no later run can be given the same frame as a file."""
        return part.format

    def layout(self, part: Part) -> Layout:
        count = self._rows.num_rows
        groups = tuple(min(_GROUP_ROWS, count - start) for start in range(0, count, _GROUP_ROWS))
        return Layout(pa.schema(self._fields.values()), groups)

    def read(
        self, part: Part, selection: Selection, batch_rows: int, *, as_dictionaries: bool = False
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """A slice takes no memory of its own, so only long text makes a batch shorter than a group."""
        schema = pa.schema(self._fields[name] for name in selection.columns)
        chosen = self._rows.select(schema.names)
        text_bytes = sum(cells.nbytes for cells in chosen.columns if cells.type == pa.string())
        step = min(MOST_BATCH_BYTES * chosen.num_rows // (text_bytes + 1) + 1, _GROUP_ROWS)
        for rows in selection.ranges:
            for start in rows[::step]:
                cells = [plain(column) for column in chosen.slice(start, min(step, rows.stop - start)).columns]
                yield start, pa.record_batch(cells, schema=schema)


class FrameTable(Table):
    """The table of one frame. Cells that keep the frame's own type need no conforming."""

    _frame: Frame = PrivateAttr()

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        frame = Frame(rows)
        part = Part("X", 0, 0.0, "frame")
        layout = frame.layout(part)
        file = TableFile(**part._asdict(), row_groups=layout.row_groups, stored_names={})
        table = cls(files=(file,), encoded_schema=encoded(layout.schema), partition_keys=(), conflicts={})
        table._frame = frame
        return table

    def source(self, file: TableFile) -> TableSource:
        return self._frame

    def replace(self, **changes: Any) -> Self:
        table = super().replace(**changes)
        table._frame = self._frame
        return table

    def _conformer(self, as_read: pa.Schema, *rest: Any) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
        is_own = all(field.type == self.fields[field.name].type for field in as_read)
        return (lambda batch: batch) if is_own else super()._conformer(as_read, *rest)
