"""The hot loop of learning in order. It routes on raw values, so that tests outlive a revision of the bins."""

import math

import numpy as np

from incdt_core.compilation import inlined_kernel, kernel
from incdt_core.growth.counting import NO_SLOT, goes_right
from incdt_core.tree import LEAF
from incdt_schemas.arrays import Array
from incdt_schemas.encoding import MISSING_CODE

NO_LEAF = -1


@inlined_kernel
def child_of_row(
    values: Array,
    codes: Array,
    row: int,
    node: int,
    categorical: Array,
    column: Array,
    left_child: Array,
    threshold: Array,
    right_codes: Array,
) -> int:
    tested = column[node]
    if categorical[tested]:
        side = goes_right(right_codes, node, codes[row, tested])
    elif math.isnan(values[tested, row]):
        side = goes_right(right_codes, node, MISSING_CODE)
    else:
        side = int(values[tested, row] > threshold[node])
    return left_child[node] + side


@inlined_kernel
def leaf_of_row(
    values: Array,
    codes: Array,
    row: int,
    categorical: Array,
    column: Array,
    left_child: Array,
    threshold: Array,
    right_codes: Array,
) -> int:
    node = 0
    while column[node] != LEAF:
        node = child_of_row(values, codes, row, node, categorical, column, left_child, threshold, right_codes)
    return node


@kernel
def learn_until_test(
    values: Array,
    codes: Array,
    labels: Array,
    start: int,
    stop: int,
    offsets: Array,
    categorical: Array,
    column: Array,
    left_child: Array,
    threshold: Array,
    right_codes: Array,
    slot_of_node: Array,
    counts: Array,
    rows_until_test: Array,
    histograms: Array,
) -> tuple[int, int]:
    """Learns rows from `start` until a leaf is due for its test. Returns the next row, and that leaf or NO_LEAF.

    Updates the last three arrays.
    """
    class_count = np.uint64(histograms.shape[2])
    cells_a_leaf = np.uint64(histograms.shape[1]) * class_count
    cells = histograms.reshape(-1)
    for row in range(start, stop):
        leaf = leaf_of_row(values, codes, row, categorical, column, left_child, threshold, right_codes)
        counts[leaf, labels[row]] += 1
        if slot_of_node[leaf] == NO_SLOT:
            continue
        first_cell = np.uint64(slot_of_node[leaf]) * cells_a_leaf + np.uint64(labels[row])
        for position in range(np.uint64(len(categorical))):
            cells[first_cell + (np.uint64(offsets[position]) + codes[np.uint64(row), position]) * class_count] += 1
        rows_until_test[leaf] -= 1
        if rows_until_test[leaf] <= 0:
            return row + 1, leaf
    return stop, NO_LEAF
