"""AQ's search for a rule: a beam of rules that cover a seed, each narrowed in every way that shuts out a negative."""

import math

import numpy as np

from incdt_core.learners.published.aq11.memory import HIGH, LOW, Memory, cell_of, enclose
from incdt_core.runtime.compilation import as_int64, hot_kernel, kernel
from incdt_schemas.arrays import Array

_UNCHANGED = -1
_LARGEST = float(np.finfo(np.float64).max)
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(16)])


def scratch_shapes(beam: int) -> int:
    """Two generations of the beam, and one shape to try things in."""
    return 2 * beam + 1


@kernel
def _between(low: float, high: float) -> float:
    """A short decimal near the middle, with low <= it < high."""
    middle = low / 2 + high / 2
    if low == np.floor(low) and high == np.floor(high) and low <= np.floor(middle) < high:
        return max(np.floor(middle), -_LARGEST) + 0.0
    for scale in _POWERS_OF_TEN:
        rounded = np.rint(middle * scale) / scale
        if abs(rounded - middle) <= (high - low) / 4 and low <= rounded < high:
            return rounded + 0.0
    return max(low, -_LARGEST)


@hot_kernel
def _copy(memory: Memory, source: int, target: int, first: int, stop: int) -> None:
    """Of a rule's columns from `first` to `stop`."""
    tested, (bounds, cells) = memory.tested, memory.reach
    for column in range(first, stop):
        tested[target, column] = tested[source, column]
        for end in (LOW, HIGH):
            bounds[target, column, end] = bounds[source, column, end]
    for cell in range(memory.offsets[first], memory.offsets[stop]):
        cells[target, cell] = cells[source, cell]


@hot_kernel
def _meets(memory: Memory, rule: int, box: int) -> bool:
    (bounds, cells), (box_bounds, box_cells), offsets = memory.reach, memory.boxes, memory.offsets
    for column, is_tested in enumerate(memory.tested[rule]):
        if not is_tested:
            continue
        own, other, is_shared = bounds[rule, column], box_bounds[box, column], False
        is_apart = other[HIGH] <= own[LOW] or other[LOW] > own[HIGH]
        for cell in range(offsets[column], offsets[column + 1] - is_apart):
            is_shared |= cells[rule, cell] and box_cells[box, cell]
        if not is_shared:
            return False
    return True


@hot_kernel
def _narrow(memory: Memory, source: int, target: int, column: int, box: int, positives: Array, covered: Array) -> int:
    """Gives `target` the column of `source`, narrowed to shut out a box, and updates `covered[target]`.

    Returns how many positives are left, or 0 if the seed, which is the first, cannot be among them.
    """
    values, categorical, offsets = memory.values, memory.categorical, memory.offsets
    (bounds, cells), box_cells, seed = memory.reach, memory.boxes.cells[box], values[positives[0], column]
    low = memory.boxes.bounds[box, column, LOW]
    high = memory.boxes.bounds[box, column, HIGH]
    seed_cell = cell_of(categorical, offsets, column, seed)
    is_below, is_above = seed < low, seed > high
    if box_cells[seed_cell] and not is_below and not is_above:
        return 0
    _copy(memory, source, target, column, column + 1)
    memory.tested[target, column], own, first = True, bounds[target, column], len(memory.rules)
    was_covered, nearest = covered[source - first], seed
    for cell in range(offsets[column], offsets[column + 1]):
        cells[target, cell] &= cell == seed_cell or not box_cells[cell]
    for at, row in enumerate(positives):
        if was_covered[at] and (nearest < values[row, column] < low or high < values[row, column] < nearest):
            nearest = values[row, column]
    if is_below:
        own[HIGH] = min(_between(nearest, low), math.inf if math.isnan(own[HIGH]) else own[HIGH])
    elif is_above:
        own[LOW] = max(_between(high, nearest), -math.inf if math.isnan(own[LOW]) else own[LOW])
    count = 0
    for at, row in enumerate(positives):
        value = values[row, column]
        is_out = (
            value <= own[LOW] or value > own[HIGH] or not cells[target, cell_of(categorical, offsets, column, value)]
        )
        covered[target - first, at] = was_covered[at] and not is_out
        count += covered[target - first, at]
    return count


@kernel
def specialise(memory: Memory, rule: int, positives: Array, negatives: Array) -> Array:
    """Narrows a rule that covers all `positives` until it meets no negative. Returns a mask of those it still covers.

    The first positive is the seed. A negative is a rule, for its box, or -1 minus a row. The best rule covers the most
    positives, and then has the fewest conditions.
    """
    first, trial, columns = len(memory.rules), len(memory.tested) - 1, len(memory.categorical)
    beam, zero = (trial - first) // 2, as_int64(0)
    covered, current, size = np.zeros((2 * beam + 1, len(positives)), np.bool_), first, 1
    # Of the beam and of the best offers, which stand in order: positives covered, conditions, source and column.
    standing, offers = np.zeros((beam, 4), np.int64), np.zeros((beam + 1, 4), np.int64)
    covered[0], standing[0, 0] = True, len(positives)
    _copy(memory, rule, first, zero, columns)
    for at, negative in enumerate(negatives):
        box, offered, has_met = (negative if negative >= 0 else trial), 0, False
        if negative < 0:
            enclose(memory, trial, -1 - negatives[at : at + 1])
        for member in range(size):
            source = current + member
            is_met = _meets(memory, source, box)
            has_met |= is_met
            for column in range(0 if is_met else _UNCHANGED, columns if is_met else 0):
                count, conditions = standing[member, 0], standing[member, 1]
                if is_met:
                    count = _narrow(memory, source, trial, column, box, positives, covered)
                    conditions += not memory.tested[source, column]
                place = offered
                while place and (count, -conditions) > (offers[place - 1, 0], -offers[place - 1, 1]):
                    for field in range(4):
                        offers[place, field] = offers[place - 1, field]
                    place -= 1
                for field, value in enumerate((count, conditions, source, column)):
                    offers[place, field] = value
                offered = min(offered + (count > 0), beam)
        if not has_met or not offered:
            continue
        current, size = (first + beam if current == first else first), offered
        for member in range(size):
            source, column = offers[member, 2], offers[member, 3]
            standing[member, 0], standing[member, 1] = offers[member, 0], offers[member, 1]
            _copy(memory, source, current + member, zero, columns)
            for row in range(len(positives)):
                covered[current + member - first, row] = covered[source - first, row]
            if column != _UNCHANGED:
                _narrow(memory, source, current + member, column, box, positives, covered)
    _copy(memory, current, rule, zero, columns)
    return covered[current - first]
