"""Routes rows on their raw values, for a tree whose tests were made under other bins than the rows' codes."""

import numpy as np

from incdt_core.compilation import kernel
from incdt_core.growth.row_by_row import leaf_of_row
from incdt_schemas.arrays import Array


@kernel
def leaves_of_rows(
    values: Array,
    codes: Array,
    categorical: Array,
    column: Array,
    left_child: Array,
    threshold: Array,
    right_codes: Array,
) -> Array:
    """int32 [rows], from float64 [columns, rows] and the same rows' codes, uint8 [rows, at least the columns]."""
    leaves = np.empty(len(codes), np.int32)
    for row in range(len(codes)):
        leaves[row] = leaf_of_row(values, codes, row, categorical, column, left_child, threshold, right_codes)
    return leaves
