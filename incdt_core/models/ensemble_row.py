"""Scores one row with an ensemble. It takes a step down every tree in turn, so that the trees' loads overlap."""

import numpy as np

from incdt_core.features.binning import category_code
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import MISSING_CODE, MOST_CODES


@kernel
def row_margins(
    values: Array, edges: Array, roots: Array, splits: Array, masks: Array, output: Array, value: Array, baseline: Array
) -> Array:
    """float64 [outputs], from float64 [columns] and the arrays of a `Walk`.

    `edges` is float64 [columns, 256]: a number's edges padded with infinity, or NaN for a category.
    """
    codes = np.empty(len(values), np.uint32)
    for column in range(len(values)):
        if np.isnan(edges[column, 0]):
            codes[column] = category_code(values[column], MOST_CODES)
        else:
            below = np.searchsorted(edges[column], values[column])
            codes[column] = MISSING_CODE if np.isnan(values[column]) else below + 1
    nodes = roots.copy()
    moving = np.empty(len(roots), np.uint32)
    count = np.uint64(0)
    for tree in range(len(roots)):
        moving[count] = tree
        count += np.uint64(roots[tree] >= 0)
    while count:
        kept = np.uint64(0)
        for at in range(count):
            # Unsigned positions spare numba its test for negative ones.
            walked = moving[at]
            split = np.uint32(nodes[walked])
            code = codes[np.uint32(splits[split, 0])]
            side = (masks[np.uint32(splits[split, 1] + (code >> 3))] >> (code & 7)) & 1
            nodes[walked] = child = splits[split, np.uint32(2 + side)]
            moving[kept] = walked
            kept += np.uint64(child >= 0)
        count = kept
    # In the order of a batch's sums, so that they round alike.
    sums = np.zeros(len(baseline))
    for tree in range(len(roots)):
        sums[np.uint32(output[tree])] += value[np.uint32(~nodes[tree])]
    for at in range(len(sums)):
        sums[at] += baseline[at]
    return sums
