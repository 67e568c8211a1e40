"""An encoding for learners that keep raw values: it names every category, with no cap, in sorted order."""

import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.columns.batches import Batch, cells_of
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind, kind_of, plain, to_text


def with_every_category(encoding: Encoding, batch: Batch) -> Encoding:
    """The same object, unless the batch has a new category, or a column's first value or first gap."""
    columns = tuple(_widened(column, plain(cells_of(batch, column.name))) for column in encoding.columns)
    is_same = all(now is was for now, was in zip(columns, encoding.columns, strict=True))
    return encoding if is_same else encoding.replace(columns=columns)


def _widened(column: Column, cells: pa.Array) -> Column:
    if cells.null_count and not column.has_missing:
        column = column.replace(has_missing=True)
    if cells.null_count == len(cells):
        return column
    if column.kind is Kind.EMPTY:
        column = column.replace(kind=kind_of(cells.type), source_kind=kind_of(cells.type))
    if not column.is_categorical:
        return column
    names = to_text(pc.unique(cells)).drop_null()
    added = names.filter(pc.invert(pc.is_in(names, value_set=pa.array(column.categories, pa.string())))).to_pylist()
    return column.replace(categories=tuple(sorted({*column.categories, *added}))) if added else column
