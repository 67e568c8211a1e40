"""Arrow batches to encoded rows, in one pass that stays in the processor's cache."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.arrow_cells import CellSources, load_values
from incdt_core.compilation import inlined_kernel, kernel
from incdt_core.growth.row_layout import RowLayout
from incdt_core.intrinsics import WORD_BITS
from incdt_schemas.arrays import Array
from incdt_schemas.encoding import FIRST_CATEGORY_CODE, MISSING_CODE, MOST_CODES, RARE_CODE, Encoding

_BLOCK_ROWS = 1024
# Up to this many edges, vectorised comparisons beat a search.
_FEW_EDGES = 12
_GRID_CELLS = 2048


class _Grids(NamedTuple):
    """An even grid over each column's edges leaves a search with the few edges of one cell."""

    edges: Array  # float64 [columns, 512], padded with infinity
    scale: Array  # float64 [columns]: cells for each unit above the first edge
    edges_below: Array  # uint8 [columns, cells]
    first_step: Array  # int64 [columns]: a power of two, over half the edges of the fullest cell


class BatchEncoder:
    """For one thread."""

    def __init__(self, encoding: Encoding, layout: RowLayout) -> None:
        self._categorical, self._layout, self._sources = encoding.categorical, layout, CellSources(encoding.columns)
        count = len(encoding.columns)
        edges = np.hstack([encoding.edges_by_code, np.full((count, MOST_CODES), np.inf)])
        self._grids = _Grids(edges, np.zeros(count), np.zeros((count, _GRID_CELLS), np.uint8), np.ones(count, np.int64))
        _lay_grids(layout.offsets, self._categorical, self._grids)

    def encode(self, batch: pa.RecordBatch, rows: Array) -> None:
        """Fills the words of `rows` that hold cells. The batch has the encoding's columns, in their order."""
        if len(rows):
            sources = self._sources.locate(batch.columns)
            _encode(sources, self._categorical, self._grids, self._layout, rows.view(np.uint64))


@inlined_kernel
def _grid_cell(value: float, first_edge: float, scale: float) -> np.uint32:
    """Never falls as the value rises, however the arithmetic rounds. NaN gives 0."""
    place = (value - first_edge) * scale
    place = place if place > 0.0 else 0.0
    return np.uint32(np.int32(place if place < _GRID_CELLS - 1.0 else _GRID_CELLS - 1.0))


@kernel
def _lay_grids(offsets: Array, categorical: Array, grids: _Grids) -> None:
    for column in range(len(categorical)):
        edges = grids.edges[column, : offsets[column + 1] - offsets[column] - 2]
        if categorical[column] or len(edges) <= _FEW_EDGES:
            continue
        grids.scale[column] = (_GRID_CELLS - 1) / (edges[-1] - edges[0])
        below = 0
        for cell in range(_GRID_CELLS):
            grids.edges_below[column, cell] = before = below
            while below < len(edges) and _grid_cell(edges[below], edges[0], grids.scale[column]) == cell:
                below += 1
            while 2 * grids.first_step[column] <= below - before:
                grids.first_step[column] *= 2


@inlined_kernel
def _code_categories(values: Array, code_count: int, codes: Array) -> None:
    for row in range(len(values)):
        value = values[row]
        is_coded = (value >= 0) & (value < code_count - FIRST_CATEGORY_CODE)
        code = np.int32(value if is_coded else RARE_CODE - FIRST_CATEGORY_CODE) + FIRST_CATEGORY_CODE
        codes[row] = MISSING_CODE if math.isnan(value) else code


@inlined_kernel
def _code_numbers(values: Array, grids: _Grids, column: int, edge_count: int, codes: Array) -> None:
    edges = grids.edges[column]
    first_edge = edges[0]
    if edge_count <= _FEW_EDGES:
        for row in range(len(values)):
            codes[row] = np.int64(not math.isnan(values[row])) + (values[row] > first_edge)
        for at in range(1, edge_count):
            edge = edges[at]
            for row in range(len(values)):
                codes[row] += np.uint64(values[row] > edge)
        return
    # Each step runs over all rows, so that no load waits for the one before it.
    scale, edges_below, step = grids.scale[column], grids.edges_below[column], np.uint64(grids.first_step[column])
    for row in range(len(values)):
        codes[row] = _grid_cell(values[row], first_edge, scale)
    for row in range(len(values)):
        codes[row] = edges_below[codes[row]]
    while step:
        for row in range(len(values)):
            codes[row] += step * np.uint64(values[row] > edges[codes[row] + step - np.uint64(1)])
        step >>= np.uint64(1)
    for row in range(len(values)):
        codes[row] += np.uint64(not math.isnan(values[row]))


@kernel
def _encode(sources: Array, categorical: Array, grids: _Grids, layout: RowLayout, words: Array) -> None:
    """A block's words are gathered one at a time, so that only whole words are turned from columns into rows."""
    all_values = np.empty(_BLOCK_ROWS)
    codes, gathered = np.zeros(_BLOCK_ROWS, np.uint64), np.zeros(_BLOCK_ROWS, np.uint64)
    for start in range(0, len(words), _BLOCK_ROWS):
        block = words[start : start + _BLOCK_ROWS]
        values = all_values[: len(block)]
        for place in range(len(layout.columns)):
            column = layout.columns[place]
            code_count = layout.offsets[column + 1] - layout.offsets[column]
            load_values(sources[column], start, values)
            if categorical[column]:
                _code_categories(values, code_count, codes)
            else:
                _code_numbers(values, grids, column, code_count - 2, codes)
            word, shift = layout.first_bit[place] // WORD_BITS, np.uint64(layout.first_bit[place] % WORD_BITS)
            if place < layout.packed_count:
                for row in range(len(block)):
                    gathered[row] |= ((np.uint64(1) << codes[row]) >> np.uint64(1)) << shift
            else:
                for row in range(len(block)):
                    gathered[row] |= codes[row] << shift
            if place + 1 == len(layout.columns) or layout.first_bit[place + 1] // WORD_BITS != word:
                for row in range(len(block)):
                    block[row, np.uint64(word)], gathered[row] = gathered[row], 0
