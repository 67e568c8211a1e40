"""Draws the rows that one tree grows from, each with a chance in proportion to its gradient."""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.runtime.hashing import mix
from incdt_core.runtime.intrinsics import ROWS_AHEAD, prefetch
from incdt_schemas.arrays import Array

GRADIENT, HESSIAN, ROWS, SQUARE = range(4)
# Each lane sums to this at most, which leaves an int32 room for rounding.
_LANE_TOTAL = 2.0**30
# A row with no gradient still adds to its leaf's hessian, so it needs some chance of being drawn.
HESSIAN_WEIGHT = 0.1
_BLOCK_ROWS = 1024
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Sample(NamedTuple):
    codes: Array  # uint8 [rows, chosen columns]
    # int32 [rows, 4]: the gradient, the hessian, 1, and the gradient squared, weighted to undo the sampling.
    lanes: Array
    units: Array  # float64 [4]: what 1 stands for in each lane


@inlined_kernel
def fraction(key: np.uint64, position: int) -> np.float32:
    """Above 0 and below 1."""
    bits = np.int32(mix(key + np.uint64(position) * _GOLDEN) >> np.uint64(41))
    return (np.float32(bits) + np.float32(0.5)) * np.float32(2.0**-23)


@kernel
def _totals(gradients: Array, hessians: Array) -> tuple[float, float]:
    """Summed lane by lane in a fixed order, which lets the processor add many at once."""
    of_gradients, of_hessians = np.zeros(_BLOCK_ROWS), np.zeros(_BLOCK_ROWS)
    for start in range(0, len(gradients), _BLOCK_ROWS):
        gradient, hessian = gradients[start : start + _BLOCK_ROWS], hessians[start:]
        for row in range(len(gradient)):
            of_gradients[row] += abs(gradient[row])
            of_hessians[row] += hessian[row]
    return of_gradients.sum(), of_hessians.sum()


@kernel
def draw(
    codes: Array, gradients: Array, hessians: Array, columns: Array, wanted: float, least: np.float32, key: np.uint64
) -> Sample:
    """About `wanted` rows, or fewer where a few rows hold most of the gradient.

    Each row that has a weight gets the `least` chance or more.
    """
    all_gradients, all_hessians = _totals(gradients, hessians)
    of_gradient = np.float32(wanted / max(all_gradients * (1 + HESSIAN_WEIGHT), 1e-30))
    of_hessian = np.float32(wanted * HESSIAN_WEIGHT / max(all_hessians * (1 + HESSIAN_WEIGHT), 1e-30))
    chosen, is_chosen, count = np.empty(len(gradients) + 1, np.int32), np.empty(_BLOCK_ROWS, np.uint8), np.uint64(0)
    for start in range(0, len(gradients), _BLOCK_ROWS):
        gradient, hessian = gradients[start : start + _BLOCK_ROWS], hessians[start:]
        for row in range(len(gradient)):
            chance = max(abs(gradient[row]) * of_gradient + hessian[row] * of_hessian, least * (hessian[row] > 0))
            is_chosen[row] = chance > fraction(key, start + row)
        for row in range(len(gradient)):
            chosen[count] = start + row
            count += is_chosen[row]
    rows = chosen[: np.int64(count)]
    weighted = np.empty((len(rows), 2))
    gradient_total = hessian_total = square_total = 1e-300
    for at in range(len(rows)):
        taken = np.uint32(rows[at])
        weight = 1 / min(
            np.float64(max(abs(gradients[taken]) * of_gradient + hessians[taken] * of_hessian, least)), 1.0
        )
        weighted[at, GRADIENT], weighted[at, HESSIAN] = gradients[taken] * weight, hessians[taken] * weight
        gradient_total += abs(weighted[at, GRADIENT])
        hessian_total += weighted[at, HESSIAN]
        square_total += weighted[at, GRADIENT] ** 2
    units = np.array([gradient_total, hessian_total, _LANE_TOTAL, square_total]) / _LANE_TOTAL
    per_gradient, per_hessian, _, per_square = 1 / np.maximum(units, 1e-200)
    lanes, gathered = np.empty((len(rows), 4), np.int32), np.empty((len(rows), len(columns)), np.uint8)
    for at in range(len(rows)):
        ahead = np.int64(codes.ctypes.data) + rows[min(at + ROWS_AHEAD, len(rows) - 1)] * codes.strides[0]
        prefetch(ahead)
        prefetch(ahead + codes.shape[1] - 1)
        lanes[at, GRADIENT] = math.floor(weighted[at, GRADIENT] * per_gradient + 0.5)
        lanes[at, HESSIAN], lanes[at, ROWS] = int(weighted[at, HESSIAN] * per_hessian + 0.5), 1
        lanes[at, SQUARE] = int(weighted[at, GRADIENT] ** 2 * per_square + 0.5)
        taken = np.uint32(rows[at])
        for place in range(len(columns)):
            gathered[at, place] = codes[taken, np.uint64(columns[place])]
    return Sample(gathered, lanes, units)
