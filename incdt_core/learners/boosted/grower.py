"""Grows one tree on a sample, best leaf first."""

from typing import NamedTuple

import numpy as np

from incdt_core.learners.boosted.gradient_sampling import GRADIENT, HESSIAN, ROWS, Sample
from incdt_core.learners.boosted.histograms import CELL_BYTES, build_histogram
from incdt_core.learners.boosted.splitting import ORDERING, Columns, Limits, find_best_split, scan_column
from incdt_core.runtime.compilation import as_int64, hot_helper, hot_kernel, kernel
from incdt_core.statistics.sides import fill_sides
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MOST_CODES


class GrownTree(NamedTuple):
    # By split.
    leaf: Array
    place: Array
    cut: Array
    gain: Array
    right_codes: Array
    # By leaf: Newton's step, its sum of hessians, and the range in which the value keeps the tree monotone.
    value: Array
    hessian: Array
    low: Array
    high: Array

    def first(self, leaf_count: int) -> "GrownTree":
        by_split, by_leaf = self[:5], self[5:]
        return GrownTree(*(array[: leaf_count - 1] for array in by_split), *(array[:leaf_count] for array in by_leaf))


@hot_kernel
def _partition(codes: Array, place: int, right_codes: Array, rows: Array, spare: Array, sides: Array) -> int:
    """Puts the left rows first, in their order, and returns their count. `sides` is room for a number for each code."""
    for code in range(MOST_CODES):
        sides[code] = (right_codes[code >> 3] >> (code & 7)) & 1
    cells, right = codes[:, place], np.uint64(0)
    for at in range(len(rows)):
        row = rows[at]
        rows[np.uint64(at) - right], spare[right] = row, row
        right += np.uint64(sides[cells[np.uint32(row)]])
    moved = rows[len(rows) - np.int64(right) :]
    for at in range(len(moved)):
        moved[at] = spare[at]
    return len(rows) - len(moved)


class _OpenLeaves(NamedTuple):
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


@hot_helper
def _add_up(histogram: Array, columns: Columns, totals: Array) -> None:
    for lane in range(4):
        totals[lane] = 0
        for code in range(columns.offsets[1]):
            totals[lane] += histogram[code, lane]


@hot_kernel
def _evaluate_leaf(
    leaf: int,
    may_split: bool,
    units: Array,
    columns: Columns,
    limits: Limits,
    histogram: Array,
    leaves: _OpenLeaves,
    tree: GrownTree,
    scratch: _Scratch,
) -> None:
    """Sets a new leaf's value, and finds its best split."""
    totals = leaves.totals[leaf]
    _add_up(histogram, columns, totals)
    tree.hessian[leaf] = totals[HESSIAN] * units[HESSIAN] + limits.l2
    tree.value[leaf] = min(
        max(-totals[GRADIENT] * units[GRADIENT] / tree.hessian[leaf], tree.low[leaf]), tree.high[leaf]
    )
    leaves.merit[leaf], leaves.best_place[leaf] = -np.inf, -1
    if may_split and leaves.depth[leaf] < limits.max_depth and totals[ROWS] >= 2 * limits.min_leaf_rows:
        best = find_best_split(histogram, totals, units, columns, limits, scratch.ordering, scratch.keys)
        leaves.merit[leaf], leaves.best_place[leaf] = best


@hot_kernel
def _fill_test(
    histogram: Array,
    totals: Array,
    units: Array,
    columns: Columns,
    place: int,
    limits: Limits,
    ordering: Array,
    keys: Array,
    right_codes: Array,
) -> tuple[int, float]:
    """Fills `right_codes` for a column's best split, and returns its cut and its gain."""
    gain, _, size, count = scan_column(histogram, totals, units, columns, place, limits, ordering, keys)
    left_hessian = 0
    for at in range(size):
        left_hessian += histogram[columns.offsets[place] + ordering[at], HESSIAN]
    heavier = int(2 * left_hessian < totals[HESSIAN])
    return fill_sides(ordering, size, count, columns.categorical[place], heavier, right_codes), gain


@kernel
def best_test(
    histogram: Array, units: Array, columns: Columns, limits: Limits, right_codes: Array
) -> tuple[int, int, float, float]:
    """Fills `right_codes` for one histogram's best split. Returns its place, its cut, its gain, and its merit."""
    totals, ordering, keys = np.zeros(4, np.int64), np.empty(ORDERING, np.int64), np.empty(MOST_CODES)
    _add_up(histogram, columns, totals)
    merit, place = find_best_split(histogram, totals, units, columns, limits, ordering, keys)
    if place < 0:
        return place, 0, 0.0, merit
    cut, gain = _fill_test(histogram, totals, units, columns, place, limits, ordering, keys, right_codes)
    return place, cut, gain, merit


@hot_kernel
def _split(
    left: int,
    right: int,
    sample: Sample,
    columns: Columns,
    limits: Limits,
    histograms: Array,
    leaves: _OpenLeaves,
    tree: GrownTree,
    scratch: _Scratch,
) -> None:
    """Makes leaf `left`'s best split, and gives both sides their rows and their histograms."""
    split, place, histogram = right - 1, leaves.best_place[left], histograms[leaves.slot[left]]
    searched = histogram, leaves.totals[left], sample.units, columns, place, limits, scratch.ordering, scratch.keys
    tree.cut[split], gain = _fill_test(*searched, tree.right_codes[split])
    tree.leaf[split], tree.place[split], tree.gain[split] = left, place, gain
    tree.low[right], tree.high[right] = tree.low[left], tree.high[left]
    start, stop = leaves.start[left], leaves.stop[left]
    rows = scratch.order[start:stop]
    middle = start + _partition(sample.codes, place, tree.right_codes[split], rows, scratch.spare, scratch.ordering)
    leaves.stop[left], leaves.start[right], leaves.stop[right] = middle, middle, stop
    leaves.depth[left] = leaves.depth[right] = leaves.depth[left] + 1
    # Only the smaller side is counted. The larger is what that leaves of the parent.
    smaller = right if stop - middle <= middle - start else left
    build_histogram(
        sample, scratch.order[leaves.start[smaller] : leaves.stop[smaller]], scratch.addresses, histograms[right]
    )
    whole, part = histograms[leaves.slot[left]].reshape(-1), histograms[right].reshape(-1)
    for cell in range(len(whole)):
        whole[cell] -= part[cell]
    if smaller == left:
        leaves.slot[left], leaves.slot[right] = right, leaves.slot[left]


@kernel
def grow(sample: Sample, columns: Columns, limits: Limits, histograms: Array) -> tuple[GrownTree, int]:
    """The tree, in arrays with room for `max_leaves`, and its leaves. `histograms` is int32 [max_leaves, cells, 4]."""
    most, rows, addresses = limits.max_leaves, len(sample.codes), columns.offsets[:-1] * CELL_BYTES
    order, ordering = np.arange(rows, dtype=np.int32), np.empty(ORDERING, np.int64)
    scratch = _Scratch(order, np.empty(rows + 1, np.int32), ordering, np.empty(MOST_CODES), addresses)
    whole, real, small = np.zeros((5, most), np.int64), np.zeros((6, most)), np.zeros((2, most), np.uint8)
    leaves = _OpenLeaves(
        whole[0], whole[1], whole[2], np.arange(most), np.zeros((most, 4), np.int64), real[0], whole[3]
    )
    right_codes = np.zeros((most, MOST_CODES // 8), np.uint8)
    tree = GrownTree(small[0], whole[4], small[1], real[1], right_codes, real[2], real[3], real[4], real[5])
    leaves.stop[0], tree.low[0], tree.high[0], gained = rows, -limits.largest_value, limits.largest_value, 0.0
    build_histogram(sample, order, addresses, histograms[0])
    _evaluate_leaf(as_int64(0), most > 1, sample.units, columns, limits, histograms[0], leaves, tree, scratch)
    for right in range(1, most):
        left = as_int64(leaves.merit[:right].argmax())
        is_weak = leaves.merit[left] <= limits.least_share * gained and right >= limits.least_leaves
        if leaves.best_place[left] < 0 or is_weak:
            return tree, right
        _split(left, right, sample, columns, limits, histograms, leaves, tree, scratch)
        gained += tree.gain[right - 1]
        for leaf in (left, right):
            histogram = histograms[leaves.slot[leaf]]
            _evaluate_leaf(leaf, right + 1 < most, sample.units, columns, limits, histogram, leaves, tree, scratch)
        direction = columns.direction[tree.place[right - 1]]
        if direction:
            # No later split on either side may carry a leaf across the middle.
            lower, upper = (left, right) if direction > 0 else (right, left)
            tree.high[lower] = tree.low[upper] = middle = (tree.value[lower] + tree.value[upper]) / 2
            tree.value[lower], tree.value[upper] = min(tree.value[lower], middle), max(tree.value[upper], middle)
    return tree, most
