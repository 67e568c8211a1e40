"""The split search of the other learners, applied to one node of an arena."""

import math

import numpy as np

from incdt_core.learners.adaptive.arena import Arena, Layout, Record, code_side, new_leaf
from incdt_core.runtime.compilation import as_int64, cold_helper, hot_helper
from incdt_core.statistics.split_tests import choose_by_bound
from incdt_core.statistics.splits import (
    ENTROPY,
    MASK_BYTES,
    NO_SPLIT,
    TIE,
    ColumnGains,
    Splits,
    column_gains,
    fill_splits,
)
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE

# A histogram is halved when a test finds this many rows in it, so that 32 bits never wrap round.
MOST_HISTOGRAM_ROWS = 2**29
# More rows change a large node's gains little, so the wait between its tests grows with it.
_ROWS_A_WAITED_ROW = 32


@cold_helper
def gains_at(arena: Arena, layout: Layout, node: Record, least_wait: int) -> tuple[ColumnGains, int]:
    """The best split of each column, and the rows in the fullest column. Sets the node's next test."""
    histogram, dropped = arena.histograms[node.slot : node.slot + 1], np.zeros((1, len(layout.categorical)), np.bool_)
    gains = column_gains(histogram, np.zeros(1, np.int64), dropped, layout.offsets, layout.categorical, ENTROPY, 1)
    rows = 0
    for column in range(len(layout.categorical)):
        rows = max(rows, gains.rows[0, column])
    for code in range(histogram.shape[1] if rows > MOST_HISTOGRAM_ROWS else 0):
        for label in range(histogram.shape[2]):
            histogram[0, code, label] >>= 1
    node.rows_until_test = max(least_wait, rows // _ROWS_A_WAITED_ROW)
    return gains, rows


@hot_helper
def best_column(gains: ColumnGains) -> tuple[int, float]:
    """The column with the highest gain a row, or NO_SPLIT, and that gain in bits."""
    best, best_gain = NO_SPLIT, 0.0
    for column in range(gains.gain.shape[1]):
        if gains.gain[0, column] > best_gain * gains.rows[0, column] + TIE:
            best, best_gain = column, gains.gain[0, column] / gains.rows[0, column]
    return best, best_gain / math.log(2)


@cold_helper
def column_by_bound(gains: ColumnGains, squared_bound: float, tau: float) -> int:
    """The column that VFDT would split on, or NO_SPLIT."""
    dropped = np.zeros(gains.gain.shape, np.bool_)
    return choose_by_bound(gains.gain, gains.rows, math.log(2), squared_bound, tau, False, dropped)[0][0]


@cold_helper
def gain_of_test(arena: Arena, layout: Layout, node: Record) -> tuple[float, int]:
    """What an inner node's own test gains on its histogram, in bits a row, and on how many rows."""
    class_count, first_code = arena.counts.shape[1], layout.offsets[node.column]
    counts = np.zeros((2, class_count), np.int64)
    for code in range(layout.offsets[node.column + 1] - first_code):
        is_listed = layout.categorical[node.column] or code == MISSING_CODE
        side = code_side(node, code) if is_listed else as_int64(layout.edges[node.column, code - 1] > node.threshold)
        for label in range(class_count):
            counts[side, label] += arena.histograms[node.slot, first_code + code, label]
    gain, left_rows, right_rows = 0.0, 0, 0
    for label in range(class_count):
        left, right = counts[0, label], counts[1, label]
        gain += _n_log2_n(left) + _n_log2_n(right) - _n_log2_n(left + right)
        left_rows, right_rows = left_rows + left, right_rows + right
    rows = left_rows + right_rows
    return (gain + _n_log2_n(rows) - _n_log2_n(left_rows) - _n_log2_n(right_rows)) / max(rows, 1), rows


@hot_helper
def _n_log2_n(count: int) -> float:
    return count * math.log2(count) if count else 0.0


@cold_helper
def split(arena: Arena, layout: Layout, number: int, evidence: Record, column: int) -> Array:
    """Gives a leaf two new children and the column's best test on the histogram of `evidence`. Two nodes must be free.

    Returns int64 [2, classes]: the rows of that histogram on each side.
    """
    node: Record = arena.nodes[number]
    only = np.zeros(1, np.int64)
    found = Splits(
        only,
        np.zeros(1, np.int64),
        np.zeros(1),
        np.zeros(1, np.int64),
        np.zeros((1, MASK_BYTES), np.uint8),
        np.zeros((1, 2, arena.counts.shape[1]), np.int64),
    )
    found.column[0] = column
    fill_splits(
        arena.histograms[evidence.slot : evidence.slot + 1], only, layout.offsets, layout.categorical, ENTROPY, 1, found
    )
    node.column = column
    node.threshold = 0.0 if layout.categorical[column] else layout.edges[column, found.last_left_code[0] - 1]
    for at in range(MASK_BYTES):
        node.right_codes[at] = found.right_codes[0, at]
    for side in range(2):
        new_leaf(arena, number, side)
        node.rows_by_side[side] = 0
        for label in range(arena.counts.shape[1]):
            node.rows_by_side[side] += found.child_counts[0, side, label]
    return found.child_counts[0]
