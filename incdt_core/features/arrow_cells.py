"""Lets one kernel call read all of a batch's columns where Arrow holds them.

A call for each column would hand the GIL from thread to thread more often than it does any work.
"""

import math
from collections.abc import Sequence

import numba
import numpy as np
import pyarrow as pa

from incdt_core.runtime.compilation import cold_helper, hot_helper, inlined_kernel, kernel
from incdt_core.runtime.intrinsics import WORD_BITS, pointer_to
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.values import MICROSECONDS_A_DAY, Kind, kind_of

_BITS, _INT8, _UINT8, _INT16, _INT32, _INT64, _FLOAT32, _FLOAT64, _DAYS, _INDICES = range(10)
_STORAGE_OF_TYPE = {
    pa.bool_(): _BITS,
    pa.int8(): _INT8,
    pa.uint8(): _UINT8,
    pa.int16(): _INT16,
    pa.int32(): _INT32,
    pa.int64(): _INT64,
    pa.float32(): _FLOAT32,
    pa.float64(): _FLOAT64,
    pa.date32(): _DAYS,
}
_NO_GAPS = 0
_LARGEST_FLAG = 2.0**31


class CellSources:
    """Finds the cells of one batch after another. The addresses hold until the next batch is located."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._types: list[pa.DataType] = []
        self._storages: list[int | None] = []
        self._dictionaries: dict[int, tuple[pa.Array, Array]] = {}
        self._alive: list[object] = []

    def locate(self, by_column: Sequence[pa.Array | pa.ChunkedArray]) -> Array:
        """int64 [columns, 6], a row of which `load_values` takes. There must be a row of cells."""
        if (types := [cells.type for cells in by_column]) != self._types:
            self._types, self._storages = types, [_storage(*pair) for pair in zip(self._columns, types, strict=True)]
        self._alive, sources = [by_column], []
        for position, (storage, given) in enumerate(zip(self._storages, by_column, strict=True)):
            cells = given.chunk(0) if isinstance(given, pa.ChunkedArray) and given.num_chunks == 1 else given
            if storage is None or isinstance(cells, pa.ChunkedArray):
                values = np.ascontiguousarray(self._columns[position].values(cells))
                self._alive.append(values)
                sources.append((_FLOAT64, values.ctypes.data, 0, _NO_GAPS, 0, 0))
                continue
            validity, data = cells.buffers()
            named = self._dictionary(position, cells.dictionary) if storage == _INDICES else None
            dictionary = (0, 0) if named is None else (named.ctypes.data, len(named))
            sources.append(
                (storage, data.address, cells.offset, validity.address if validity else _NO_GAPS, *dictionary)
            )
        return np.array(sources, np.int64).reshape(-1, 6)

    def _dictionary(self, position: int, names: pa.Array) -> Array:
        """The value of each name, and then NaN for what a missing cell's index may be."""
        known = self._dictionaries.get(position)
        if known is None or not known[0].equals(names):
            known = self._dictionaries[position] = names, np.append(self._columns[position].values(names), np.nan)
        return known[1]


def _storage(column: Column, arrow_type: pa.DataType) -> int | None:
    """None where the cells must be converted first."""
    if column.is_categorical:
        return _INDICES if pa.types.is_dictionary(arrow_type) and arrow_type.index_type == pa.int32() else None
    kind = kind_of(arrow_type) or Kind.EMPTY
    return _STORAGE_OF_TYPE.get(arrow_type) if kind.family is column.kind.family else None


@inlined_kernel
def _widen(cells: Array, first: int, values: Array) -> None:
    for row in range(len(values)):
        values[row] = cells[np.uint64(first + row)]


@cold_helper
def _word_at(address: int, first: int, count: int) -> np.uint64:
    """Up to 64 bits from the bit `first` on. Reads no byte beyond them."""
    bits = numba.carray(pointer_to(address), (first + count + 7) // 8, np.uint8)
    word = np.uint64(bits[first // 8] >> (first % 8))
    for byte in range(first // 8 + 1, len(bits)):
        word |= np.uint64(bits[byte]) << np.uint64(8 * byte - first)
    return word


@hot_helper
def _add_known(cells: Array, edge: int, low: int, high: int, is_checked: bool, bit: np.uint64, words: Array) -> bool:
    # In the cells' own type, many more of them fit into one vector.
    own_edge, own_low, own_high = cells.dtype.type(edge), cells.dtype.type(low), cells.dtype.type(high)
    has_other = (own_edge != edge) | (own_low != low) | (own_high != high)
    for row in range(len(words) if is_checked else 0):
        has_other |= (cells[row] != own_low) & (cells[row] != own_high)
    for row in range(0 if has_other else len(words)):
        words[row] |= bit << np.uint64(1) if cells[row] > own_edge else bit
    return not has_other


@inlined_kernel
def _is_small_whole(value: float) -> bool:
    return abs(value) < _LARGEST_FLAG and value == int(value)


@kernel
def add_flags(source: Array, start: int, edge: float, low: float, high: float, bit: np.uint64, words: Array) -> bool:
    """Sets `bit` in each row's word, or the next bit where its cell is above the edge. Spares a pass through floats.

    False, with nothing done, unless the cells are small whole numbers with no gaps, each equal to `low` or `high` if
    those are finite.
    """
    storage, cells, first = source[0], pointer_to(source[1]), source[2] + start
    is_checked = low > -np.inf
    if not is_checked:
        low = high = 0.0
    if source[3] != _NO_GAPS or not (_is_small_whole(low) and _is_small_whole(high) and abs(edge) < _LARGEST_FLAG):
        return False
    stop, test = first + len(words), (math.floor(edge), int(low), int(high), is_checked, bit, words)
    if storage == _INT8:
        return _add_known(numba.carray(cells, stop, np.int8)[first:], *test)
    if storage == _INT32:
        return _add_known(numba.carray(cells, stop, np.int32)[first:], *test)
    return storage == _INT64 and _add_known(numba.carray(cells, stop, np.int64)[first:], *test)


@kernel
def load_values(source: Array, start: int, values: Array) -> None:
    """Fills float64 `values` with what `Column.values` gives for the rows from `start` on."""
    storage, data, first, validity = source[0], source[1], source[2] + start, source[3]
    cells, stop = pointer_to(data), first + len(values)
    if storage == _BITS:
        for at in range(0, len(values), WORD_BITS):
            part = values[at : at + WORD_BITS]
            word = _word_at(data, first + at, len(part))
            for row in range(len(part)):
                part[row] = 1.0 if (word >> np.uint64(row)) & np.uint64(1) else 0.0
    elif storage == _INT8:
        _widen(numba.carray(cells, stop, np.int8), first, values)
    elif storage == _UINT8:
        _widen(numba.carray(cells, stop, np.uint8), first, values)
    elif storage == _INT16:
        _widen(numba.carray(cells, stop, np.int16), first, values)
    elif storage in (_INT32, _DAYS):
        _widen(numba.carray(cells, stop, np.int32), first, values)
    elif storage == _INT64:
        _widen(numba.carray(cells, stop, np.int64), first, values)
    elif storage == _FLOAT32:
        _widen(numba.carray(cells, stop, np.float32), first, values)
    elif storage == _FLOAT64:
        _widen(numba.carray(cells, stop, np.float64), first, values)
    else:
        indices, named = (
            numba.carray(cells, stop, np.uint32),
            numba.carray(pointer_to(source[4]), source[5], np.float64),
        )
        for row in range(len(values)):
            values[row] = named[min(indices[np.uint64(first + row)], np.uint32(len(named) - 1))]
    if storage == _DAYS:
        for row in range(len(values)):
            values[row] *= MICROSECONDS_A_DAY
    if validity != _NO_GAPS:
        for at in range(0, len(values), WORD_BITS):
            part = values[at : at + WORD_BITS]
            word = _word_at(validity, first + at, len(part))
            for row in range(len(part)):
                part[row] = part[row] if (word >> np.uint64(row)) & np.uint64(1) else np.nan
