"""Arrow columns of any type as the two things that a tree tests: numbers and category names."""

import enum
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from incdt_schemas.arrays import Array
from incdt_schemas.columns import extensions

MICROSECONDS_A_DAY = 86_400_000_000
_UNITS_A_SECOND = {"s": 1, "ms": 1_000, "us": 1_000_000, "ns": 1_000_000_000}


class Kind(enum.StrEnum):
    NUMBER = "number"
    BOOLEAN = "boolean"
    DATE = "date"
    TIMESTAMP = "timestamp"
    CATEGORY = "category"
    # No value has shown the kind yet.
    EMPTY = "empty"

    @cached_property
    def family(self) -> "Kind":
        """Kinds of one family share a scale, so one can stand in for another."""
        return {Kind.BOOLEAN: Kind.NUMBER, Kind.DATE: Kind.TIMESTAMP}.get(self, self)


# The commonest types by Arrow's id, which settles them at once. Learning row by row asks very often.
_KIND_OF_PLAIN = {
    **{each.id: Kind.NUMBER for each in (pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64())},
    pa.bool_().id: Kind.BOOLEAN,
    pa.string().id: Kind.CATEGORY,
}
_BYTES = {each.id for each in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))}
# Making these takes longer than casting a hundred cells.
_AS_TEXT = pc.CastOptions.safe(pa.string())
_NAMED = pa.dictionary(pa.int32(), pa.string())


def plain_type(arrow_type: pa.DataType) -> pa.DataType:
    """The type without its storage variant: no dictionaries, runs or extensions, and one type of string."""
    if arrow_type.id in _KIND_OF_PLAIN:
        return arrow_type
    if types.is_dictionary(arrow_type) or types.is_run_end_encoded(arrow_type):
        return plain_type(arrow_type.value_type)
    if isinstance(arrow_type, pa.BaseExtensionType):
        return extensions.type_for(arrow_type) or plain_type(arrow_type.storage_type)
    if types.is_large_string(arrow_type) or types.is_string_view(arrow_type):
        return pa.string()
    if types.is_decimal(arrow_type) and arrow_type.bit_width < 128:
        return pa.decimal128(arrow_type.precision, arrow_type.scale)
    return pa.float32() if types.is_float16(arrow_type) else arrow_type


def is_plainly(arrow_type: pa.DataType, kind: Kind) -> bool:
    """Whether it is one of the commonest types of that kind."""
    return _KIND_OF_PLAIN.get(arrow_type.id) is kind


def is_bytes(arrow_type: pa.DataType) -> bool:
    return plain_type(arrow_type).id in _BYTES


def has_names(arrow_type: pa.DataType) -> bool:
    """Whether `to_text` takes it, so that it can serve as a label, an id or a category."""
    return kind_of(arrow_type) is not None or is_bytes(arrow_type)


def kind_of(arrow_type: pa.DataType) -> Kind | None:
    """None for what a tree cannot test: lists, structs, maps and bytes."""
    arrow_type = plain_type(arrow_type)
    if (known := _KIND_OF_PLAIN.get(arrow_type.id)) is not None:
        return known
    for holds, kind in (
        (types.is_null, Kind.EMPTY),
        (types.is_date, Kind.DATE),
        (types.is_timestamp, Kind.TIMESTAMP),
        (types.is_integer, Kind.NUMBER),
        (types.is_floating, Kind.NUMBER),
        (types.is_decimal, Kind.NUMBER),
        (types.is_time, Kind.NUMBER),
        (types.is_duration, Kind.NUMBER),
    ):
        if holds(arrow_type):
            return kind
    return None


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks > 1 and plain_type(column.type) != column.type:
            return pa.concat_arrays([plain(chunk) for chunk in column.chunks])
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    target = plain_type(arrow_type := column.type)
    if arrow_type == target:
        return column
    if isinstance(column, pa.DictionaryArray):
        return plain(column.dictionary).take(column.indices)
    if isinstance(column, pa.RunEndEncodedArray):
        return plain(pc.run_end_decode(column))
    if isinstance(column, pa.ExtensionArray):
        return extensions.values_of(column) if extensions.type_for(column.type) else plain(column.storage)
    if types.is_string(target):
        return pc.call_function("cast", [column], _AS_TEXT)
    return column.cast(target)


def decoded_if_text(column: pa.Array) -> pa.Array:
    """Impala and older Hive store text as bytes with no mark."""
    try:
        return column.cast(pa.binary()).cast(pa.string()) if is_bytes(column.type) else column
    except pa.ArrowInvalid:
        return column


def without_dictionaries(table: pa.Table, first_columns: int | None = None) -> pa.Table:
    """In all columns, or in that many of the first."""
    found = enumerate(table.schema.types[:first_columns])
    coded = [at for at, arrow_type in found if isinstance(arrow_type, pa.DictionaryType)]
    if not coded:
        return table
    fields, columns = list(table.schema), table.columns
    for at in coded:
        fields[at] = fields[at].with_type(fields[at].type.value_type)
        columns[at] = pa.chunked_array([chunk.dictionary_decode() for chunk in columns[at].chunks], fields[at].type)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def to_numbers(column: pa.Array | pa.ChunkedArray) -> Array:
    """float64, NaN where missing. Dates and timestamps are UTC microseconds; times and durations are seconds."""
    column = plain(column)
    arrow_type = column.type
    if types.is_temporal(arrow_type):
        ticks = to_numbers(column.view(pa.int32() if arrow_type.bit_width == 32 else pa.int64()))
        if types.is_date(arrow_type):
            return ticks * (MICROSECONDS_A_DAY if types.is_date32(arrow_type) else 1_000)
        if not types.is_timestamp(arrow_type):
            return ticks / _UNITS_A_SECOND[arrow_type.unit]
        if arrow_type.unit == "ns":
            return to_numbers(pc.divide(column.view(pa.int64()), 1_000))
        return ticks * (1_000_000 // _UNITS_A_SECOND[arrow_type.unit])
    if types.is_decimal(arrow_type):
        # Through text, since Arrow's direct cast can miss the nearest float and so the same value in another file.
        column = column.cast(pa.string())
    elif not column.null_count and not types.is_null(arrow_type):
        return column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def is_present(cells: pa.Array | pa.ChunkedArray) -> Array:
    """bool [rows]: neither null nor NaN."""
    return ~np.asarray(pc.is_null(cells, nan_is_null=True))


def is_blank(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether it has rows but no value. Its type then says nothing: pandas gives double to an empty column of text."""
    if cells.null_count == len(cells):
        return len(cells) > 0
    return types.is_floating(cells.type) and not is_present(cells[:1])[0] and not is_present(cells).any()


def to_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The name of each value as a category or class: `true`, `false`, whole numbers with no point, text verbatim."""
    column = decoded_if_text(plain(column))
    if is_bytes(column.type):
        return pa.array([None if cell is None else _name_of_bytes(cell) for cell in column.to_pylist()], pa.string())
    if types.is_decimal(column.type) and column.type.scale > 0:
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.?0+$", "")
    if not types.is_floating(column.type):
        return column if types.is_string(column.type) else column.cast(pa.string())
    is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
    as_whole = pc.if_else(is_whole, column, None).cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(pc.is_nan(column), None, pc.coalesce(as_whole, column.cast(pa.string())))


def _name_of_bytes(cell: bytes) -> str:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return f"0x{cell.hex()}"


def by_name(column: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """The names of the values. Naming only the distinct ones spares a text conversion of every cell."""
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    if not (isinstance(column, pa.DictionaryArray) and len(column.dictionary) <= len(column)):
        column = plain(column)
        column = pc.call_function("dictionary_encode", [to_text(column) if types.is_null(column.type) else column])
    if column.type == _NAMED:
        return column
    return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int32()), to_text(column.dictionary), safe=False)


def spread(of_distinct: Array, coded: pa.DictionaryArray, missing: int) -> Array:
    """int32 [rows], from a number for each name in the dictionary."""
    indices = coded.indices.fill_null(len(of_distinct)) if coded.indices.null_count else coded.indices
    return np.append(of_distinct, missing).astype(np.int32).take(indices.to_numpy())


def positions_among(column: pa.Array | pa.ChunkedArray, names: pa.Array, *, unknown: int, missing: int) -> Array:
    """int32: where each value's name stands among `names`."""
    if column.type != pa.string():
        coded = by_name(column)
        return spread(positions_among(coded.dictionary, names, unknown=unknown, missing=missing), coded, missing)
    positions = pc.index_in(column, value_set=names)
    if positions.null_count:
        positions = positions.fill_null(unknown)
    if column.null_count:
        positions = pc.if_else(column.is_valid(), positions, pa.scalar(missing, pa.int32()))
    return positions.to_numpy()
