"""Draws the rows that one tree grows from, each with a chance in proportion to its gradient."""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.runtime.hashing import mix
from incdt_core.runtime.intrinsics import ROWS_AHEAD, prefetch
from incdt_schemas.arrays import Array

SLOPE, CURVE, ROWS, SQUARE = range(4)
# Each lane sums to this at most, which leaves an int32 room for rounding.
_LANE_TOTAL = 2.0**30
# A row with no gradient still tells a leaf's curvature. This weighs the two.
CURVE_WEIGHT = 0.1
_BLOCK_ROWS = 1024
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Sample(NamedTuple):
    codes: Array  # uint8 [rows, chosen columns]
    # int32 [rows, 4]: the slope, the curvature, 1, and the slope squared, weighted to undo the sampling.
    lanes: Array
    units: Array  # float64 [4]: what 1 stands for in each lane


@inlined_kernel
def fraction(key: np.uint64, position: int) -> np.float32:
    """Above 0 and below 1."""
    bits = np.int32(mix(key + np.uint64(position) * _GOLDEN) >> np.uint64(41))
    return (np.float32(bits) + np.float32(0.5)) * np.float32(2.0**-23)


@kernel
def _totals(slopes: Array, curves: Array) -> tuple[float, float]:
    """Summed lane by lane in a fixed order, which lets the processor add many at once."""
    sums = np.zeros((2, _BLOCK_ROWS))
    for start in range(0, len(slopes), _BLOCK_ROWS):
        slope, curve, of_slopes, of_curves = slopes[start : start + _BLOCK_ROWS], curves[start:], sums[0], sums[1]
        for row in range(len(slope)):
            of_slopes[row] += abs(slope[row])
            of_curves[row] += curve[row]
    return sums[0].sum(), sums[1].sum()


@kernel
def draw(codes: Array, slopes: Array, curves: Array, columns: Array, wanted: float, key: np.uint64) -> Sample:
    """About `wanted` rows, or fewer where a few rows hold most of the gradient."""
    all_slopes, all_curves = _totals(slopes, curves)
    of_slope = np.float32(wanted / max(all_slopes * (1 + CURVE_WEIGHT), 1e-30))
    of_curve = np.float32(wanted * CURVE_WEIGHT / max(all_curves * (1 + CURVE_WEIGHT), 1e-30))
    chosen, is_chosen, count = np.empty(len(slopes) + 1, np.int32), np.empty(_BLOCK_ROWS, np.uint8), np.uint64(0)
    for start in range(0, len(slopes), _BLOCK_ROWS):
        slope, curve = slopes[start : start + _BLOCK_ROWS], curves[start:]
        for row in range(len(slope)):
            is_chosen[row] = abs(slope[row]) * of_slope + curve[row] * of_curve > fraction(key, start + row)
        for row in range(len(slope)):
            chosen[count] = start + row
            count += is_chosen[row]
    rows = chosen[: np.int64(count)]
    weighted, slope_total, curve_total, square_total = np.empty((len(rows), 2)), 1e-300, 1e-300, 1e-300
    for at in range(len(rows)):
        taken = np.uint32(rows[at])
        weight = 1 / min(np.float64(abs(slopes[taken]) * of_slope + curves[taken] * of_curve), 1.0)
        weighted[at, SLOPE], weighted[at, CURVE] = slopes[taken] * weight, curves[taken] * weight
        slope_total, curve_total = slope_total + abs(weighted[at, SLOPE]), curve_total + weighted[at, CURVE]
        square_total += weighted[at, SLOPE] ** 2
    units = np.array([slope_total, curve_total, _LANE_TOTAL, square_total]) / _LANE_TOTAL
    per_slope, per_curve, per_square = (
        1 / max(units[SLOPE], 1e-200),
        1 / max(units[CURVE], 1e-200),
        1 / max(units[SQUARE], 1e-200),
    )
    lanes, gathered = np.empty((len(rows), 4), np.int32), np.empty((len(rows), len(columns)), np.uint8)
    for at in range(len(rows)):
        ahead = np.int64(codes.ctypes.data) + rows[min(at + ROWS_AHEAD, len(rows) - 1)] * codes.strides[0]
        prefetch(ahead)
        prefetch(ahead + codes.shape[1] - 1)
        lanes[at, SLOPE] = math.floor(weighted[at, SLOPE] * per_slope + 0.5)
        lanes[at, CURVE], lanes[at, ROWS] = int(weighted[at, CURVE] * per_curve + 0.5), 1
        lanes[at, SQUARE] = int(weighted[at, SLOPE] ** 2 * per_square + 0.5)
        taken = np.uint32(rows[at])
        for place in range(len(columns)):
            gathered[at, place] = codes[taken, np.uint64(columns[place])]
    return Sample(gathered, lanes, units)
