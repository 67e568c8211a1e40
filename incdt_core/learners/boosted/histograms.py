"""Sums the gradients and hessians of a leaf's rows by column and code."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from incdt_core.learners.boosted.gradient_sampling import Sample
from incdt_core.runtime.compilation import hot_kernel, kernel_intrinsic
from incdt_core.runtime.intrinsics import prefetch
from incdt_schemas.arrays import Array

# A cell holds the four int32 lanes of `Sample.lanes`.
CELL_BYTES = 16


@kernel_intrinsic
def _add_lanes(_: Any, target: Any, source: Any) -> Any:
    """Adds the four int32 at one address to those at another, as one vector."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        cell, row = (builder.inttoptr(each, ir.VectorType(ir.IntType(32), 4).as_pointer()) for each in arguments)
        builder.store(builder.add(builder.load(cell, align=4), builder.load(row, align=4)), cell, align=4)

    return types.void(types.int64, types.int64), emit


@hot_kernel
def build_histogram(sample: Sample, rows: Array, addresses: Array, histogram: Array) -> None:
    """`addresses` are those of each column's first cell, from the start of a histogram."""
    codes, cells, first = sample.codes, histogram.reshape(-1), np.int64(histogram.ctypes.data)
    for cell in range(len(cells)):
        cells[cell] = 0
    all_lanes, all_codes = np.int64(sample.lanes.ctypes.data), np.int64(codes.ctypes.data)
    for at in range(len(rows)):
        row, ahead = np.uint32(rows[at]), rows[min(at + 8, len(rows) - 1)]
        prefetch(all_codes + ahead * codes.shape[1])
        prefetch(all_lanes + ahead * CELL_BYTES)
        lanes = all_lanes + np.int64(row) * CELL_BYTES
        for place in range(len(addresses)):
            _add_lanes(first + addresses[place] + np.int64(codes[row, place]) * CELL_BYTES, lanes)
