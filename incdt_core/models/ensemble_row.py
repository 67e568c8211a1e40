"""Scores one row with an ensemble. It takes a step down every tree in turn, so that the trees' loads overlap."""

import math

import numpy as np

from incdt_core.features.binning import category_code
from incdt_core.runtime.compilation import hot_kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE, MOST_CODES


# Loading a kernel that allocates makes numba import SciPy, which adds a fifth to a service's start.
@hot_kernel
def row_margins(
    cells: Array, room: Array, edges: Array, roots: Array, splits: Array, masks: Array, output: Array, value: Array
) -> None:
    """`cells` has the row's value for each column, and then each output's sum, which is added to.

    `room` is int32 [columns + 2 * trees]. `edges` is float64 [columns, 256]: a number's edges padded with infinity, or
    NaN for a category. The next three are a `Walk`.
    """
    columns = len(edges)
    codes = room[:columns]
    nodes = room[columns : columns + len(roots)]
    moving = room[columns + len(roots) :]
    for column in range(columns):
        if math.isnan(edges[column, 0]):
            codes[column] = category_code(cells[column], MOST_CODES)
            continue
        below = 0
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            below += step * (cells[column] > edges[column, below + step - 1])
        codes[column] = MISSING_CODE if math.isnan(cells[column]) else below + 1
    count = np.uint64(0)
    for tree in range(len(roots)):
        nodes[tree] = roots[tree]
        moving[count] = tree
        count += np.uint64(roots[tree] >= 0)
    while count:
        kept = np.uint64(0)
        for at in range(count):
            # Unsigned positions spare numba its test for negative ones.
            walked = np.uint32(moving[at])
            split = np.uint32(nodes[walked])
            code = codes[np.uint32(splits[split, 0])]
            side = (masks[np.uint32(splits[split, 1] + (code >> 3))] >> (code & 7)) & 1
            nodes[walked] = child = splits[split, np.uint32(2 + side)]
            moving[kept] = walked
            kept += np.uint64(child >= 0)
        count = kept
    # In the order of a batch's sums, so that they round alike.
    for tree in range(len(roots)):
        cells[np.uint32(columns + output[tree])] += value[np.uint32(~nodes[tree])]
