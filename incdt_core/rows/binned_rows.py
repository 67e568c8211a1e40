"""Samples of rows as a version stores them by default: as codes, which give each number only to within its bin.

Decoding puts one stand-in in the place of all the values of a bin. It lies between the same edges of the model as they
did, so the decoded rows reach the same leaves. Bins of the sample's own keep what a later revision of the edges needs.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.bin_edges import cuts, readable_edges, readable_thresholds
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.rows.reservoir import HASH_COLUMN, RESERVOIR_FILE, row_bytes
from incdt_schemas.arrays import Array, require
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.derived.keys import KEY_DIGITS, PSEUDONYM, keys_of
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.outcomes import numbers_in
from incdt_schemas.columns.values import Kind, is_blank, kind_of, plain, to_numbers, to_text
from incdt_schemas.storage.arrow_files import read_rows, rows_to_bytes, unpacked_bytes

BINNED_FILES = {name: f"binned-{name}" for name in (RESERVOIR_FILE, RECENT_ROWS_FILE)}

# In the schema's metadata: an Arrow file of one row, with each column's list of stand-ins.
_STAND_INS = b"incdt.stand_ins"
# Stays in the metadata of rows with derived features once they are decoded.
_IS_BINNED = b"incdt.binned"
_OWN_BINS = 64
# A value that this many rows share tells nothing of any one of them, and stands for itself.
_LEAST_SHARING_ROWS = 3
_BITS_OF_A_TARGET = 10


def binned(content: bytes, encoding: Encoding) -> bytes:
    """From a file of raw rows. Columns that the model leaves out are emptied."""
    rows, label = read_rows(content), encoding.label
    columns = {column.sample_name: column for column in encoding.columns}
    # An exposure is summed as a weight is.
    summed = [*label.columns, *([columns.pop(label.exposure.column).name] if label.exposure else [])]
    fields, codes, stand_ins = [], [], {}
    for field, chunks in zip(rows.schema, rows.columns, strict=True):
        cells, column = plain(chunks), columns.get(field.name)
        if field.name == HASH_COLUMN:
            fields.append(field)
            codes.append(cells)
            continue
        # Text in a column that has no kind yet may prove to be an identifier.
        is_unsettled = column and not column.is_categorical and kind_of(cells.type) is Kind.CATEGORY
        if is_blank(cells) or is_unsettled or not (column or field.name in summed):
            cells = pa.nulls(len(cells))
        elif column and column.is_hashed:
            cells = _pseudonyms(column, cells)
        elif column and not column.is_categorical and kind_of(cells.type) is not Kind.BOOLEAN:
            # A stand-in may differ from an edge by less than a float32 shows, but no learnt value does.
            is_narrow = column.derivation and cells.type == pa.float32()
            cells = _stand_ins(column, cells).cast(cells.type, safe=False) if is_narrow else _stand_ins(column, cells)
        elif not column and (field.name != label.name or label.regression):
            middle = label.regression.middle if label.regression and field.name == label.name else 0.0
            cells = pa.array(_rounded(numbers_in(cells)[0], middle), from_pandas=True)
        # Sorted, since the order of first occurrence would spell out the first rows.
        distinct = cells[:0] if cells.type == pa.null() else pc.unique(cells).drop_null().sort()
        stand_ins[field.name] = pa.ListArray.from_arrays([0, len(distinct)], distinct)
        fields.append(field.with_type(pa.int32()))
        codes.append(pc.index_in(cells, value_set=distinct) if len(distinct) else pa.nulls(len(cells), pa.int32()))
    metadata = (rows.schema.metadata or {}) | {_STAND_INS: rows_to_bytes(pa.table(stand_ins))}
    metadata |= {_IS_BINNED: b""} if encoding.derived else {}
    return rows_to_bytes(pa.table(codes, schema=pa.schema(fields, metadata)))


def unbinned(content: bytes, most_bytes: int) -> bytes:
    """A file like the one of raw rows. Raises ValueError, KeyError or an Arrow error for damage."""
    rows = read_rows(content)
    metadata = dict(rows.schema.metadata or {})
    listed = metadata.pop(_STAND_INS)
    require(unpacked_bytes(listed) <= most_bytes, "its bins are too large")
    stand_ins = read_rows(listed)
    fields, columns = [], []
    for field, cells in zip(rows.schema, rows.columns, strict=True):
        if field.name != HASH_COLUMN:
            distinct = plain(pc.list_flatten(stand_ins[field.name]))
            require(kind_of(distinct.type) is not None, "a column has no kind")
            most_bytes -= pc.sum(pa.array(row_bytes(pa.table([distinct], [""]))).take(cells), min_count=0).as_py()
            require(most_bytes >= 0, "its rows are too large")
            cells = distinct.take(cells)
        fields.append(field.with_type(cells.type))
        columns.append(cells)
    return rows_to_bytes(pa.table(columns, schema=pa.schema(fields, metadata)))


def is_binned(rows: pa.Table) -> bool:
    return _IS_BINNED in (rows.schema.metadata or {})


def _pseudonyms(column: Column, cells: pa.Array) -> pa.Array:
    """Text is emptied, and a value that is no category gives way to its keys."""
    # Imported here, since describing a model loads no numba.
    from incdt_core.features.derived.onnx_keys import murmur_keys

    if column.is_text:
        return pc.if_else(cells.is_valid(), "", None)
    coded = to_text(cells).dictionary_encode()
    names = coded.dictionary
    keys = zip(names.to_pylist(), keys_of(names).tolist(), keys_of(names, murmur_keys).tolist(), strict=True)
    stored = [
        name if name in column.position_of_name else f"{PSEUDONYM}{key:0{KEY_DIGITS}x}{onnx_key:0{KEY_DIGITS}x}"
        for name, key, onnx_key in keys
    ]
    return pa.array(stored, pa.string()).take(coded.indices)


def _stand_ins(column: Column, cells: pa.Array) -> pa.Array:
    """The cells, with each bin's values replaced by one."""
    values = to_numbers(cells)
    (order,) = np.isfinite(values).nonzero()
    if not len(order):
        return cells
    order = order[np.argsort(values[order])]
    ordered = values[order]
    own_bins = int(np.clip(len(order) // _LEAST_SHARING_ROWS, 2, _OWN_BINS))
    edges = np.union1d(column.edges, readable_edges(*cuts(ordered, np.ones(len(order)), own_bins)))
    stops = np.append(ordered.searchsorted(edges, side="right"), len(order))
    sizes = np.diff(stops, prepend=0)
    medians = np.minimum(stops - (sizes + 1) // 2, len(order) - 1)
    if pa.types.is_temporal(cells.type):
        # As with its edges, a date is one that occurs.
        taken = np.arange(len(cells))
        taken[order] = order[medians].repeat(sizes)
        return cells.take(taken)
    typical = ordered[medians]
    is_shared = ordered.searchsorted(typical, side="right") - ordered.searchsorted(typical) >= _LEAST_SHARING_ROWS
    # Negated, because a bin holds its upper edge and not its lower.
    middles = -readable_thresholds(-np.append(edges, ordered[-1]), -np.append(ordered[0], edges)) + 0.0
    replaced = values.copy()
    replaced[order] = np.where(is_shared, typical, middles).repeat(sizes)
    numbers = pa.array(replaced, from_pandas=True)
    is_exact = np.abs(ordered).max() < 2**53 and (replaced[order] % 1 == 0).all()
    return numbers.cast(pa.int64()) if pa.types.is_integer(cells.type) and is_exact else numbers


def _rounded(values: Array, middle: float) -> Array:
    """Targets and weights are summed, so bins would bias them. They keep three digits, also around their middle."""
    _, exponents = np.frexp(np.minimum(np.abs(values), np.abs(values - middle)))
    rounded = np.ldexp(np.round(np.ldexp(values, _BITS_OF_A_TARGET - exponents)), exponents - _BITS_OF_A_TARGET)
    return np.where(np.isfinite(rounded), rounded, values)
