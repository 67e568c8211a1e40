"""Scores rows with an ensemble.

No row walks down a tree. Every split of a small tree is applied to a whole block of one column's codes, which the
processor does for 32 or 64 rows in an instruction. A large tree is turned into tables of `leaf_masks`.
"""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.arrow_cells import CellSources, load_values
from incdt_core.features.binning import BLOCK_ROWS, Codebook, code_column, codebook_of
from incdt_core.models.ensemble import MOST_LEAVES, Ensemble
from incdt_core.models.leaf_masks import MASK_WORDS, MASKED_ROWS, fill_tables, look_up_leaves
from incdt_core.models.vector_tests import CATEGORY_ROWS, NUMBER_ROWS, split_categories, split_numbers
from incdt_core.runtime.compilation import hot_kernel, kernel
from incdt_core.runtime.threads import even_ranges, map_in_threads, thread_count
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import MOST_CODES
from incdt_schemas.columns.encoding import Encoding

# The leaves of this many rows, and a column's codes, stay in the processor's first cache.
_SPLIT_ROWS = 2048
# A large tree's tables are made once for this many, whose scores stay in its last cache.
SCORED_ROWS = 131_072
# In cycles for a row, and for each split that goes into the tables.
_COST_OF_A_NUMBER = 0.05
_COST_OF_A_CATEGORY = 0.15
_COST_OF_A_COLUMN = 1.2
_COST_OF_A_LEAF = 3.0
_COST_OF_FILLING = 400.0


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

    def from_tree(self, tree: int) -> "Tests":
        """Without the trees before that one."""
        leaf = self.first_leaves[tree]
        by_split = (array[leaf - tree :] for array in self[3:])
        return Tests(self.output[tree:], self.first_leaves[tree:] - leaf, self.value[leaf:], *by_split)


def add_scores(tests: Tests, codes: Array, scores: Array) -> None:
    """Adds to float64 [outputs, rows], from uint8 [columns, rows]."""
    rows = codes.shape[1]
    parts = even_ranges(rows, len(tests.output) + len(tests.leaf) / 20)
    # Each part makes its own tables.
    if len(parts) > (count := max(thread_count(), rows // SCORED_ROWS)):
        parts = [slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]
    map_in_threads(lambda part: add_scores_of(tests, codes, part.start, part.stop, scores), parts)


def codes_by_column(encoding: Encoding, used_columns: Array, batch: Batch) -> Array:
    """uint8 [used columns, rows]."""
    codes, columns = (
        np.empty((len(used_columns), batch.num_rows), np.uint8),
        [encoding.columns[at] for at in used_columns],
    )
    if batch.num_rows:
        sources = CellSources(columns)
        cells = sources.locate(list(encoding.cells(batch, columns)))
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


@kernel
def find_leaves(tests: Tests, tree: int, codes: Array, start: int, leaves: Array) -> None:
    """Fills uint8 `leaves` for the rows from `start` on. A column's codes must lie side by side."""
    first, stop = tests.first_leaves[tree] - tree, tests.first_leaves[tree + 1] - tree - 1
    done = 0
    if _is_large(tests, tree, len(codes), len(leaves)):
        place_of = np.full(len(codes), -1)
        places = np.empty(stop - first, np.int64)
        cells = np.empty(stop - first, np.int64)
        count = 0
        for split in range(first, stop):
            column = tests.column[split]
            if place_of[column] < 0:
                place_of[column] = count
                cells[count] = np.int64(codes.ctypes.data) + column * codes.strides[0] + start
                count += 1
            places[split - first] = place_of[column]
        # numba aligns an array to 32 bytes, so no mask lies across two cache lines.
        tables = np.empty((count, MOST_CODES, MASK_WORDS), np.uint64)
        sides = np.empty((MOST_LEAVES + 2, MASK_WORDS), np.uint64)
        fill_tables(tests.leaf[first:stop], places, tests.right_codes[first:stop], sides, tables)
        done = len(leaves) - len(leaves) % NUMBER_ROWS
        _look_up(tables, cells, leaves[:done])
    for row in range(done, len(leaves), _SPLIT_ROWS):
        _apply_splits(tests, first, stop, codes, start + row, leaves[row : row + _SPLIT_ROWS])


@hot_kernel
def _is_large(tests: Tests, tree: int, columns: int, rows: int) -> bool:
    """Whether tables would find the leaves sooner than splits."""
    first, stop = tests.first_leaves[tree] - tree, tests.first_leaves[tree + 1] - tree - 1
    by_splits = 0.0
    for split in range(first, stop):
        by_splits += _COST_OF_A_CATEGORY if tests.is_categorical[split] else _COST_OF_A_NUMBER
    by_tables = _COST_OF_A_LEAF + _COST_OF_A_COLUMN * min(columns, stop - first)
    return (by_splits - by_tables) * rows > _COST_OF_FILLING * (stop - first)


@hot_kernel
def _look_up(tables: Array, cells: Array, leaves: Array) -> None:
    for row in range(0, len(leaves), MASKED_ROWS):
        addresses = np.int64(leaves.ctypes.data), np.int64(tables.ctypes.data), np.int64(cells.ctypes.data)
        look_up_leaves(*addresses, len(tables), row)


@hot_kernel
def _apply_splits(tests: Tests, first: int, stop: int, codes: Array, start: int, leaves: Array) -> None:
    for row in range(len(leaves)):
        leaves[row] = 0
    whole = len(leaves) - len(leaves) % NUMBER_ROWS
    all_leaves, all_codes = np.int64(leaves.ctypes.data), np.int64(codes.ctypes.data) + start
    for split in range(first, stop):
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
    step = _SPLIT_ROWS
    for tree in range(len(tests.output)):
        step = SCORED_ROWS if _is_large(tests, tree, len(codes), stop - first_row) else step
    room = np.empty(step, np.uint8)
    for start in range(first_row, stop, step):
        leaves = room[: min(step, stop - start)]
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
