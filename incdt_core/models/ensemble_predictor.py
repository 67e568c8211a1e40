"""Scores rows with an ensemble.

No row walks down a tree. Every split is applied to a whole block of one column's codes, which the processor does for
32 or 64 rows in an instruction.
"""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.arrow_cells import CellSources, load_values
from incdt_core.features.binning import BLOCK_ROWS, Codebook, code_column, codebook_of
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.vector_tests import CATEGORY_ROWS, NUMBER_ROWS, split_categories, split_numbers
from incdt_core.runtime.compilation import hot_kernel, kernel
from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Batch, Encoding, cells_of

# The leaves of this many rows, and a column's codes, stay in the processor's first cache.
SCORED_ROWS = 2048


class Tests(NamedTuple):
    """An ensemble as the kernels take it."""

    output: Array
    first_leaves: Array
    value: Array
    leaf: Array
    column: Array
    is_categorical: Array
    # A number goes right if its code, less `shift` and modulo 256, is above `limit`.
    shift: Array
    limit: Array
    right_codes: Array

    @classmethod
    def of(cls, trees: Ensemble, encoding: Encoding, used_columns: Array | None = None) -> Self:
        """With `used_columns`, the codes to score hold only those."""
        column = trees.column if used_columns is None else np.searchsorted(used_columns, trees.column).astype(np.int32)
        shift, right_codes = trees.missing_goes_right, np.ascontiguousarray(trees.right_codes)
        by_split = trees.leaf, column, encoding.categorical[trees.column], shift, trees.cut - shift, right_codes
        return cls(trees.output, trees.first_leaves, trees.value, *by_split)


def add_scores(tests: Tests, codes: Array, scores: Array) -> None:
    """Adds to float64 [outputs, rows], from uint8 [columns, rows]."""
    parts = even_ranges(codes.shape[1], len(tests.output) + len(tests.leaf) / 20)
    map_in_threads(lambda rows: add_scores_of(tests, codes, rows.start, rows.stop, scores), parts)


def codes_by_column(encoding: Encoding, used_columns: Array, batch: Batch) -> Array:
    """uint8 [used columns, rows]."""
    codes, columns = (
        np.empty((len(used_columns), batch.num_rows), np.uint8),
        [encoding.columns[at] for at in used_columns],
    )
    if batch.num_rows:
        sources = CellSources(columns)
        cells = sources.locate([cells_of(batch, column.name) for column in columns])
        _code_columns(cells, codebook_of(encoding), used_columns, codes)
    return codes


@kernel
def _code_columns(sources: Array, book: Codebook, columns: Array, codes: Array) -> None:
    values, wide = np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS, np.uint64)
    for place in range(len(columns)):
        for start in range(0, codes.shape[1], BLOCK_ROWS):
            block = codes[place, start : start + BLOCK_ROWS]
            load_values(sources[place], start, values[: len(block)])
            code_column(values[: len(block)], book, columns[place], wide)
            for row in range(len(block)):
                block[row] = wide[row]


@hot_kernel
def find_leaves(tests: Tests, tree: int, codes: Array, start: int, leaves: Array) -> None:
    """Fills uint8 `leaves` for the rows from `start` on. A column's codes must lie side by side."""
    for row in range(len(leaves)):
        leaves[row] = 0
    first, whole = tests.first_leaves[tree] - tree, len(leaves) - len(leaves) % NUMBER_ROWS
    all_leaves, all_codes = np.int64(leaves.ctypes.data), np.int64(codes.ctypes.data) + start
    for split in range(first, tests.first_leaves[tree + 1] - tree - 1):
        column, old, new = tests.column[split], tests.leaf[split], np.uint8(split - first + 1)
        cells = all_codes + column * codes.strides[0]
        if tests.is_categorical[split]:
            right_codes = np.int64(tests.right_codes.ctypes.data) + split * tests.right_codes.strides[0]
            for row in range(0, whole, CATEGORY_ROWS):
                split_categories(all_leaves + row, cells + row, old, new, right_codes)
        else:
            shift, limit = tests.shift[split], tests.limit[split]
            for row in range(0, whole, NUMBER_ROWS):
                split_numbers(all_leaves + row, cells + row, old, new, shift, limit)
        for row in range(whole, len(leaves)):
            code = codes[column, start + row]
            if leaves[row] == old and (tests.right_codes[split, code >> 3] >> (code & 7)) & 1:
                leaves[row] = new


@hot_kernel
def add_values(values: Array, leaves: Array, scores: Array) -> None:
    for row in range(len(leaves)):
        scores[row] += values[leaves[row]]


@kernel
def add_scores_of(tests: Tests, codes: Array, first_row: int, stop: int, scores: Array) -> None:
    room = np.empty(SCORED_ROWS, np.uint8)
    for start in range(first_row, stop, SCORED_ROWS):
        leaves = room[: min(SCORED_ROWS, stop - start)]
        for tree in range(len(tests.output)):
            find_leaves(tests, tree, codes, start, leaves)
            add_values(tests.value[tests.first_leaves[tree] :], leaves, scores[tests.output[tree], start:])


@kernel
def leaf_weights(tests: Tests, codes: Array, weights: Array) -> Array:
    """float64 [leaves]: the weight of the rows in each."""
    room, sums = np.empty(SCORED_ROWS, np.uint8), np.zeros(len(tests.value))
    for start in range(0, len(weights), SCORED_ROWS):
        leaves = room[: min(SCORED_ROWS, len(weights) - start)]
        for tree in range(len(tests.output)):
            find_leaves(tests, tree, codes, start, leaves)
            for row in range(len(leaves)):
                sums[tests.first_leaves[tree] + leaves[row]] += weights[start + row]
    return sums
