"""Rows as Arrow holds them."""

from typing import TypeAlias

import pyarrow as pa

from incdt_schemas.errors import InputError, quoted, suggestion

Batch: TypeAlias = pa.RecordBatch | pa.Table


def cells_of(batch: Batch, name: str) -> pa.Array | pa.ChunkedArray:
    return batch.column(position_in(batch.schema, name))


def position_in(schema: pa.Schema, name: str) -> int:
    position = schema.get_field_index(name)
    if position < 0:
        raise InputError(f"The rows have no column {quoted(name)}. {suggestion(name, schema.names)}")
    return position
