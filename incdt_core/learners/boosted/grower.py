"""Grows one tree on a sample, best leaf first.

A split must gain more than the noise in its leaf's gradients would give. So trees stay small on noisy tables, and grow
large where the label is a function of the columns.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from incdt_core.learners.boosted.gradient_sampling import CURVE, ROWS, SLOPE, SQUARE, Sample
from incdt_core.runtime.compilation import as_int64, hot_kernel, kernel, kernel_intrinsic
from incdt_core.runtime.intrinsics import prefetch
from incdt_core.statistics.sides import fill_sides, sort_codes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import MISSING_CODE, MOST_CODES

CELL_BYTES = 16
# A category's few rows say little, so its place in the order of categories leans on this many typical rows.
_CATEGORY_PRIOR_ROWS = 10
# Sorting categories by their own noise gains this much of it for each.
_GAIN_OF_A_SORTED_CATEGORY = 2 / math.pi


class Limits(NamedTuple):
    max_leaves: int
    # The first splits need no evidence, or two columns that matter only together would never be found.
    least_leaves: int
    max_depth: int
    min_leaf_rows: int
    l2: float
    largest_step: float
    # A split needs a gain of the noise times `evidence`, and times `choice_cost` for each nat of choice.
    evidence: float
    choice_cost: float
    # And this share of what the tree's earlier splits have gained.
    least_share: float
    design_effect: float = 1.0


class Columns(NamedTuple):
    """The columns of a sample."""

    offsets: Array  # int64 [columns + 1]: where each one's cells start in a histogram
    categorical: Array
    direction: Array  # int8: 1 or -1 where the score may only rise or fall with the column


class Grown(NamedTuple):
    # By split.
    leaf: Array
    place: Array
    cut: Array
    gain: Array
    right_codes: Array
    # By leaf: Newton's step, the curvature behind it, and the range in which the step keeps the tree monotone.
    step: Array
    curvature: Array
    low: Array
    high: Array

    def first(self, leaf_count: int) -> "Grown":
        by_split, by_leaf = self[:5], self[5:]
        return Grown(*(array[: leaf_count - 1] for array in by_split), *(array[:leaf_count] for array in by_leaf))


@kernel_intrinsic
def _add_lanes(_: Any, target: Any, source: Any) -> Any:
    """Adds the four int32 at one address to those at another, as one vector."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        cell, row = (builder.inttoptr(each, ir.VectorType(ir.IntType(32), 4).as_pointer()) for each in arguments)
        builder.store(builder.add(builder.load(cell, align=4), builder.load(row, align=4)), cell, align=4)

    return types.void(types.int64, types.int64), emit


@hot_kernel
def _count(sample: Sample, rows: Array, addresses: Array, histogram: Array) -> None:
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


@hot_kernel
def _search(
    cells: Array,
    totals: Array,
    units: Array,
    is_categorical: bool,
    direction: int,
    limits: Limits,
    ordering: Array,
    keys: Array,
) -> tuple[float, int, int]:
    """One column's best gain, its codes on the left, and the occupied codes, which it leaves in `ordering`."""
    count = np.uint64(0)
    for code in range(len(cells)):
        ordering[count] = code
        count += np.uint64(cells[code, ROWS] > 0)
    occupied = as_int64(count)
    if occupied < 2:
        return 0.0, 0, occupied
    slope, curve, rows = np.float64(totals[SLOPE]), np.float64(totals[CURVE]), totals[ROWS]
    l2 = limits.l2 / units[CURVE]
    if is_categorical:
        prior = _CATEGORY_PRIOR_ROWS / rows
        for at in range(occupied):
            code = ordering[at]
            keys[code] = (cells[code, SLOPE] + prior * slope) / (cells[code, CURVE] + prior * curve + l2)
        sort_codes(keys, ordering, occupied)
    unsplit = slope * slope / (curve + l2)
    best, best_size, best_skip = unsplit, 0, 0
    # Missing is the first code. A second attempt leaves it on the right.
    for skip in range(1 + (not is_categorical and ordering[0] == MISSING_CODE)):
        left_slope, left_curve, left_rows = 0, 0, 0
        for at in range(skip, occupied - 1 + skip):
            moved = np.uint64(ordering[np.uint64(at)])
            left_slope, left_curve = left_slope + cells[moved, SLOPE], left_curve + cells[moved, CURVE]
            left_rows += cells[moved, ROWS]
            left, right, on_left, on_right = (
                np.float64(left_slope),
                slope - left_slope,
                left_curve + l2,
                curve - left_curve + l2,
            )
            score = left * left * on_right + right * right * on_left
            if score > best * on_left * on_right:
                is_large = min(left_rows, rows - left_rows) >= limits.min_leaf_rows
                # A number's test needs a threshold, so missing alone goes right and never left.
                if (
                    is_large
                    and (is_categorical or moved != MISSING_CODE)
                    and direction * (left * on_right - right * on_left) >= 0
                ):
                    best, best_size, best_skip = score / (on_left * on_right), at + 1 - skip, skip
    for at in range(occupied if best_skip else 0):
        ordering[at] = ordering[at + 1] if at + 1 < occupied else MISSING_CODE
    return (best - unsplit) * units[SLOPE] ** 2 / units[CURVE], best_size, occupied


@hot_kernel
def _best_column(
    histogram: Array, totals: Array, units: Array, columns: Columns, limits: Limits, ordering: Array, keys: Array
) -> tuple[float, int]:
    """What the best split gains beyond the noise, and its column's place or -1."""
    slope, curve = totals[SLOPE] * units[SLOPE], totals[CURVE] * units[CURVE] + limits.l2
    noise = max(totals[SQUARE] * units[SQUARE] - slope * slope / totals[ROWS], 0.0) / curve
    best_merit, best = -np.inf, -1
    for place in range(len(columns.categorical)):
        cells, is_categorical = (
            histogram[columns.offsets[place] : columns.offsets[place + 1]],
            columns.categorical[place],
        )
        gain, size, count = _search(
            cells, totals, units, is_categorical, columns.direction[place], limits, ordering, keys
        )
        if size:
            # Roots, unlike logarithms, round alike everywhere. They follow what chance gains from that many choices.
            choice = math.sqrt(count - 2) if is_categorical else 2 * (math.sqrt(math.sqrt(count - 1)) - 1)
            by_sorting = _GAIN_OF_A_SORTED_CATEGORY * (count - 2) * limits.design_effect if is_categorical else 0.0
            merit = gain - noise * (limits.evidence + limits.choice_cost * choice + by_sorting)
            if merit > best_merit:
                best_merit, best = merit, place
    return best_merit, best


@hot_kernel
def _partition(codes: Array, place: int, right_codes: Array, rows: Array, spare: Array) -> int:
    """Puts the left rows first, in their order, and returns their count."""
    left, right = np.uint64(0), np.uint64(0)
    for at in range(len(rows)):
        row = rows[at]
        code = codes[np.uint32(row), np.uint64(place)]
        side = np.uint64((right_codes[np.uint64(code >> 3)] >> (code & 7)) & 1)
        rows[left], spare[right] = row, row
        left, right = left + np.uint64(1) - side, right + side
    for moved in range(right):
        rows[left + moved] = spare[moved]
    return int(np.int64(left))


class _Leaves(NamedTuple):
    """What growing needs of each leaf. Its rows are `order[start:stop]`, and its histogram is at `slot`."""

    start: Array
    stop: Array
    depth: Array
    slot: Array
    totals: Array
    merit: Array
    best_place: Array


class _Scratch(NamedTuple):
    order: Array
    spare: Array
    ordering: Array
    keys: Array
    addresses: Array


@hot_kernel
def _judge(
    leaf: int,
    may_split: bool,
    units: Array,
    columns: Columns,
    limits: Limits,
    histogram: Array,
    leaves: _Leaves,
    tree: Grown,
    scratch: _Scratch,
) -> None:
    """Sets a new leaf's step, and finds its best split."""
    totals = leaves.totals[leaf]
    for lane in range(4):
        totals[lane] = 0
        for code in range(columns.offsets[1]):
            totals[lane] += histogram[code, lane]
    tree.curvature[leaf] = totals[CURVE] * units[CURVE] + limits.l2
    tree.step[leaf] = min(max(-totals[SLOPE] * units[SLOPE] / tree.curvature[leaf], tree.low[leaf]), tree.high[leaf])
    leaves.merit[leaf], leaves.best_place[leaf] = -np.inf, -1
    if may_split and leaves.depth[leaf] < limits.max_depth and totals[ROWS] >= 2 * limits.min_leaf_rows:
        best = _best_column(histogram, totals, units, columns, limits, scratch.ordering, scratch.keys)
        leaves.merit[leaf], leaves.best_place[leaf] = best


@hot_kernel
def _split(
    left: int,
    right: int,
    sample: Sample,
    columns: Columns,
    limits: Limits,
    histograms: Array,
    leaves: _Leaves,
    tree: Grown,
    scratch: _Scratch,
) -> None:
    """Makes leaf `left`'s best split, and gives both sides their rows and their histograms."""
    split, place, totals, ordering = right - 1, leaves.best_place[left], leaves.totals[left], scratch.ordering
    cells = histograms[leaves.slot[left], columns.offsets[place] : columns.offsets[place + 1]]
    is_categorical, direction = columns.categorical[place], columns.direction[place]
    gain, size, count = _search(cells, totals, sample.units, is_categorical, direction, limits, ordering, scratch.keys)
    left_curve = 0
    for at in range(size):
        left_curve += cells[ordering[at], CURVE]
    heavier = int(2 * left_curve < totals[CURVE])
    tree.cut[split] = fill_sides(ordering, size, count, is_categorical, heavier, tree.right_codes[split])
    tree.leaf[split], tree.place[split], tree.gain[split] = left, place, gain
    tree.low[right], tree.high[right] = tree.low[left], tree.high[left]
    start, stop = leaves.start[left], leaves.stop[left]
    middle = start + _partition(sample.codes, place, tree.right_codes[split], scratch.order[start:stop], scratch.spare)
    leaves.stop[left], leaves.start[right], leaves.stop[right] = middle, middle, stop
    leaves.depth[left] = leaves.depth[right] = leaves.depth[left] + 1
    # Only the smaller side is counted. The larger is what that leaves of the parent.
    smaller = right if stop - middle <= middle - start else left
    _count(sample, scratch.order[leaves.start[smaller] : leaves.stop[smaller]], scratch.addresses, histograms[right])
    whole, part = histograms[leaves.slot[left]].reshape(-1), histograms[right].reshape(-1)
    for cell in range(len(whole)):
        whole[cell] -= part[cell]
    if smaller == left:
        leaves.slot[left], leaves.slot[right] = right, leaves.slot[left]


@kernel
def grow(sample: Sample, columns: Columns, limits: Limits, histograms: Array) -> tuple[Grown, int]:
    """The tree, in arrays with room for `max_leaves`, and its leaves. `histograms` is int32 [max_leaves, cells, 4]."""
    most, rows, addresses = limits.max_leaves, len(sample.codes), columns.offsets[:-1] * CELL_BYTES
    order, ordering = np.arange(rows, dtype=np.int32), np.empty(MOST_CODES + 1, np.int64)
    scratch = _Scratch(order, np.empty(rows + 1, np.int32), ordering, np.empty(MOST_CODES), addresses)
    whole, real, small = np.zeros((5, most), np.int64), np.zeros((6, most)), np.zeros((2, most), np.uint8)
    leaves = _Leaves(whole[0], whole[1], whole[2], np.arange(most), np.zeros((most, 4), np.int64), real[0], whole[3])
    right_codes = np.zeros((most, MOST_CODES // 8), np.uint8)
    tree = Grown(small[0], whole[4], small[1], real[1], right_codes, real[2], real[3], real[4], real[5])
    leaves.stop[0], tree.low[0], tree.high[0], gained = rows, -limits.largest_step, limits.largest_step, 0.0
    _count(sample, order, addresses, histograms[0])
    _judge(as_int64(0), most > 1, sample.units, columns, limits, histograms[0], leaves, tree, scratch)
    for right in range(1, most):
        left = as_int64(leaves.merit[:right].argmax())
        is_weak = leaves.merit[left] <= limits.least_share * gained and right >= limits.least_leaves
        if leaves.best_place[left] < 0 or is_weak:
            return tree, right
        _split(left, right, sample, columns, limits, histograms, leaves, tree, scratch)
        gained += tree.gain[right - 1]
        for leaf in (left, right):
            _judge(
                leaf,
                right + 1 < most,
                sample.units,
                columns,
                limits,
                histograms[leaves.slot[leaf]],
                leaves,
                tree,
                scratch,
            )
        direction = columns.direction[tree.place[right - 1]]
        if direction:
            # No later split on either side may carry a leaf across the middle.
            lower, upper = (left, right) if direction > 0 else (right, left)
            tree.high[lower] = tree.low[upper] = middle = (tree.step[lower] + tree.step[upper]) / 2
            tree.step[lower], tree.step[upper] = min(tree.step[lower], middle), max(tree.step[upper], middle)
    return tree, most
