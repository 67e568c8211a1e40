"""Draws the rows that one tree grows from, each with a chance in proportion to its gradient."""

from typing import NamedTuple

import numpy as np

from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.runtime.hashing import mix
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
    """About `wanted` rows, or fewer where a few rows hold most of the gradient. `codes` is uint8 [columns, rows].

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
    # Each loop below does one thing to a block of rows, so that the processor can do it to many at once.
    weighted, totals = np.empty((2, len(rows)), np.float32), np.zeros((3, _BLOCK_ROWS))
    gathered = np.empty((len(rows), len(columns)), np.uint8)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block, gradient, hessian = rows[start : start + _BLOCK_ROWS], weighted[0, start:], weighted[1, start:]
        for at in range(len(block)):
            gradient[at], hessian[at] = gradients[np.uint32(block[at])], hessians[np.uint32(block[at])]
        for at in range(len(block)):
            chance = min(max(abs(gradient[at]) * of_gradient + hessian[at] * of_hessian, least), np.float32(1))
            gradient[at] /= chance
            hessian[at] /= chance
        for at in range(len(block)):
            totals[0, at] += abs(gradient[at])
            totals[1, at] += hessian[at]
            totals[2, at] += np.float64(gradient[at]) * gradient[at]
        for place in range(len(columns)):
            cells, target = codes[columns[place]], gathered[start:, place]
            for at in range(len(block)):
                target[at] = cells[np.uint32(block[at])]
    units = (np.array([totals[0].sum(), totals[1].sum(), _LANE_TOTAL, totals[2].sum()]) + 1e-300) / _LANE_TOTAL
    per_gradient, per_hessian, _, per_square = 1 / np.maximum(units, 1e-200)
    lanes, gradient, hessian = np.empty(4 * len(rows), np.int32), weighted[0], weighted[1]
    for at in range(len(rows)):
        first = np.uint64(4 * at)
        lanes[first + np.uint64(GRADIENT)] = np.int32(np.rint(gradient[at] * per_gradient))
        lanes[first + np.uint64(HESSIAN)] = np.int32(np.rint(hessian[at] * per_hessian))
        lanes[first + np.uint64(ROWS)] = 1
        lanes[first + np.uint64(SQUARE)] = np.int32(np.rint(gradient[at] * per_square * gradient[at]))
    return Sample(gathered, lanes.reshape(-1, 4), units)
