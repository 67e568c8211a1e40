"""Values to one-byte codes, laid out row by row for counting."""

import math
import weakref
from typing import NamedTuple

import numpy as np

from incdt_core.features.bin_edges import BINS_A_TAIL_BIN
from incdt_core.runtime.compilation import hot_helper, hot_kernel, inlined_kernel, kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, RARE_CODE
from incdt_schemas.columns.encoding import Encoding

BLOCK_ROWS = 1024
# Up to this many edges, vectorised comparisons beat a search.
_FEW_EDGES = 12
_GRID_CELLS = 2048


class Codebook(NamedTuple):
    """An encoding as kernels take it. An even grid over a column's edges leaves a search with the few of one cell."""

    offsets: Array  # int64 [columns + 1]: the encoding's `code_offsets`
    categorical: Array  # bool [columns]
    edges: Array  # float64 [columns, twice the most codes], padded with infinity
    scale: Array  # float64 [columns]: cells for each unit above the first edge
    edges_below: Array  # uint8 [columns, cells]
    halvings: Array  # int64 [columns]: how often the inner edges of the fullest cell halve before one is left


# By the encoding's identity, since hashing its edges would cost more than coding a small batch.
_codebooks: dict[int, Codebook] = {}


def codebook_of(encoding: Encoding) -> Codebook:
    if (book := _codebooks.get(id(encoding))) is None:
        count = len(encoding.columns)
        edges = np.full((count, 2 * np.diff(encoding.code_offsets).max(initial=0)), np.inf)
        for row, column in zip(edges, encoding.columns, strict=True):
            row[: len(column.edges)] = column.edges
        grids = np.zeros(count), np.zeros((count, _GRID_CELLS), np.uint8), np.zeros(count, np.int64)
        book = Codebook(encoding.code_offsets, encoding.categorical, edges, *grids)
        _lay_grids(book)
        _codebooks[id(encoding)] = book
        weakref.finalize(encoding, _codebooks.pop, id(encoding), None)
    return book


def encode_rows(encoding: Encoding, values: Array) -> Array:
    """uint8 [rows, columns] from float64 [columns, rows]."""
    rows = np.empty(values.shape[::-1], np.uint8)
    # The one array type for which `code_column` is compiled.
    cells = np.ascontiguousarray(values, np.float64)
    _encode_rows(cells if cells.flags.writeable else cells.copy(), codebook_of(encoding), rows)
    return rows


@inlined_kernel
def category_code(value: float, code_count: int) -> int:
    is_coded = (value >= 0) & (value < code_count - FIRST_CATEGORY_CODE)
    code = np.int32(value if is_coded else RARE_CODE - FIRST_CATEGORY_CODE) + FIRST_CATEGORY_CODE
    return MISSING_CODE if math.isnan(value) else int(code)


@hot_kernel
def code_column(values: Array, book: Codebook, column: int, codes: Array) -> None:
    """Fills the start of uint64 `codes` for a block of one column's values."""
    code_count = book.offsets[column + 1] - book.offsets[column]
    if book.categorical[column]:
        for row in range(len(values)):
            codes[row] = category_code(values[row], code_count)
    else:
        _code_numbers(values, book, column, code_count - 2, codes)


@inlined_kernel
def _grid_cell(value: float, first_edge: float, scale: float) -> np.uint32:
    """Never falls as the value rises, however the arithmetic rounds. NaN gives 0."""
    place = (value - first_edge) * scale
    place = place if place > 0.0 else 0.0
    return np.uint32(np.int32(place if place < _GRID_CELLS - 1.0 else _GRID_CELLS - 1.0))


@hot_kernel
def _lay_grids(book: Codebook) -> None:
    for column in range(len(book.categorical)):
        edges = book.edges[column, : book.offsets[column + 1] - book.offsets[column] - 2]
        if book.categorical[column] or len(edges) <= _FEW_EDGES:
            continue
        book.scale[column] = (_GRID_CELLS - 1) / (edges[-1] - edges[0])
        below, tail = 0, len(edges) // BINS_A_TAIL_BIN + 1
        for cell in range(_GRID_CELLS):
            book.edges_below[column, cell] = before = below
            while below < len(edges) and _grid_cell(edges[below], edges[0], book.scale[column]) == cell:
                below += 1
            # Few rows lie among the fine bins of the tails, and those rows may walk.
            inner = min(below, len(edges) - tail) - max(before, tail)
            while 2 << book.halvings[column] <= inner:
                book.halvings[column] += 1


@hot_helper
def _edges_below(value: float, edges: Array, least: np.uint64) -> np.uint64:
    while value > edges[least]:
        least += np.uint64(1)
    return least


@inlined_kernel
def _code_numbers(values: Array, book: Codebook, column: int, edge_count: int, codes: Array) -> None:
    edges = book.edges[column]
    first_edge = edges[0]
    if edge_count <= _FEW_EDGES:
        for row in range(len(values)):
            codes[row] = np.int64(not math.isnan(values[row])) + (values[row] > first_edge)
        for at in range(1, edge_count):
            edge = edges[at]
            for row in range(len(values)):
                codes[row] += np.uint64(values[row] > edge)
        return
    scale, edges_below = book.scale[column], book.edges_below[column]
    for row in range(len(values)):
        codes[row] = _grid_cell(values[row], first_edge, scale)
    halvings = book.halvings[column]
    if not halvings:
        for row in range(len(values)):
            below = np.uint64(edges_below[codes[row]])
            codes[row] = _edges_below(values[row], edges, below + np.uint64(values[row] > edges[below]))
    else:
        # Each step runs over all rows, so that no load waits for the one before it.
        for row in range(len(values)):
            codes[row] = edges_below[codes[row]]
        for power in range(halvings, -1, -1):
            probes = edges[(1 << power) - 1 :]
            for row in range(len(values)):
                # A product would compile to a branch, which the processor cannot foresee.
                codes[row] += np.uint64(values[row] > probes[codes[row]]) << np.uint64(power)
        for row in range(len(values)):
            codes[row] = _edges_below(values[row], edges, codes[row])
    for row in range(len(values)):
        codes[row] += np.uint64(not math.isnan(values[row]))


@kernel
def _encode_rows(values: Array, book: Codebook, rows: Array) -> None:
    codes = np.empty(BLOCK_ROWS, np.uint64)
    for start in range(0, len(rows), BLOCK_ROWS):
        block = rows[start : start + BLOCK_ROWS]
        for column in range(len(values)):
            code_column(values[column, start : start + BLOCK_ROWS], book, column, codes)
            for row in range(len(block)):
                block[row, column] = codes[row]


@hot_kernel
def fill_row(
    cells: Array, places: Array, offsets: Array, categorical: Array, padded_edges: Array, values: Array, codes: Array
) -> None:
    """Fills float64 [columns, 1] and uint8 [1, columns], as `encode_rows` would. Column j is `cells[places[j]]`."""
    for column in range(len(places)):
        values[column, 0], codes[0, column] = cells[places[column]], 0
    # `encode_rows` would spend far longer on being called than on one row.
    # Each step of the search runs over all columns, so that no load waits for the one before it.
    for step in (128, 64, 32, 16, 8, 4, 2, 1):
        for column in range(len(places)):
            codes[0, column] += step * (values[column, 0] > padded_edges[column, codes[0, column] + step - 1])
    for column in range(len(places)):
        value = values[column, 0]
        if categorical[column]:
            codes[0, column] = category_code(value, offsets[column + 1] - offsets[column])
        else:
            codes[0, column] += not math.isnan(value)
