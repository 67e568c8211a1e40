"""Values to one-byte codes, laid out row by row for counting."""

import math

import numpy as np

from incdt_core.compilation import kernel
from incdt_schemas.arrays import Array
from incdt_schemas.encoding import FIRST_CATEGORY_CODE, MISSING_CODE, RARE_CODE, Encoding

# Up to this many edges, vectorised comparisons beat a binary search.
_FEW_EDGES = 12
_BLOCK_ROWS = 256


def encode_rows(encoding: Encoding, values: Array) -> Array:
    """uint8 [rows, columns] from float64 [columns, rows]."""
    # The odd length keeps columns from sharing cache sets while they are transposed.
    by_column = np.empty((len(encoding.columns), values.shape[1] + 67), dtype=np.uint8)
    for position, (column, writable) in enumerate(zip(encoding.columns, values, strict=True)):
        # One array type, so that each kernel compiles once.
        cells = writable.view()
        cells.flags.writeable = False
        if column.is_categorical:
            _encode_categories(cells, column.code_count, by_column[position])
        else:
            _encode_numbers(cells, encoding.edges_by_code[position], len(column.edges), by_column[position])
    rows = np.empty(values.shape[::-1], dtype=np.uint8)
    transpose(by_column, rows)
    return rows


@kernel
def _encode_categories(values: Array, code_count: int, codes: Array) -> None:
    for row in range(len(values)):
        value = values[row]
        if math.isnan(value):
            codes[row] = MISSING_CODE
        elif 0 <= value < code_count - FIRST_CATEGORY_CODE:
            codes[row] = FIRST_CATEGORY_CODE + int(value)
        else:
            codes[row] = RARE_CODE


@kernel
def _encode_numbers(values: Array, padded_edges: Array, edge_count: int, codes: Array) -> None:
    if edge_count <= _FEW_EDGES:
        for row in range(len(values)):
            codes[row] = not math.isnan(values[row])
        for edge in padded_edges[:edge_count]:
            for row in range(len(values)):
                codes[row] += values[row] > edge
        return
    # Each step of the search runs over a block of rows, so that no load waits for the one before it.
    for start in range(0, len(values), _BLOCK_ROWS):
        block, below = values[start : start + _BLOCK_ROWS], codes[start : start + _BLOCK_ROWS]
        for row in range(len(block)):
            below[row] = 0
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            probes = padded_edges[step - 1 :]
            for row in range(len(block)):
                below[row] += step * (block[row] > probes[below[row]])
        for row in range(len(block)):
            below[row] += not math.isnan(block[row])


@kernel
def transpose(by_column: Array, rows: Array) -> None:
    for row in range(len(rows)):
        for column in range(len(by_column)):
            rows[row, column] = by_column[column, row]
