"""Finds a leaf's best split in its histogram.

A split must gain more than the noise in its leaf's gradients would give. So trees stay small on noisy tables, and grow
large where the label is a function of the columns.
"""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.learners.boosted.gradient_sampling import GRADIENT, HESSIAN, ROWS, SQUARE
from incdt_core.runtime.compilation import as_int64, hot_helper, hot_kernel
from incdt_core.statistics.sides import sort_codes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import MISSING_CODE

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
    largest_value: float
    # A split needs a gain of the noise times `evidence`, and times `choice_cost` for each nat of choice.
    evidence: float
    choice_cost: float
    # And this share of what the tree's earlier splits have gained.
    least_share: float
    # A split's gain is lowered by this many times the noise that its own sides show beyond the leaf's.
    tail_cost: float = 0.0
    # Scales the evidence that a column's design effect adds.
    shared_cost: float = 1.0


class Columns(NamedTuple):
    """The columns of a sample."""

    offsets: Array  # int64 [columns + 1]: where each one's cells start in a histogram
    categorical: Array
    direction: Array  # int8: 1 or -1 where the score may only rise or fall with the column
    design_effect: Array


@hot_helper
def _spread(gradient: float, square: float, rows: int, units: Array) -> float:
    """The sum of some rows' squared gradients around their mean, in the gradients' unit."""
    return max(square * (units[SQUARE] / units[GRADIENT]) / units[GRADIENT] - gradient * gradient / rows, 0.0)


@hot_kernel
def scan_column(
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
    gradient, hessian, rows = np.float64(totals[GRADIENT]), np.float64(totals[HESSIAN]), totals[ROWS]
    l2 = limits.l2 / units[HESSIAN]
    if is_categorical:
        prior = _CATEGORY_PRIOR_ROWS / rows
        for at in range(occupied):
            code = ordering[at]
            keys[code] = (cells[code, GRADIENT] + prior * gradient) / (cells[code, HESSIAN] + prior * hessian + l2)
        sort_codes(keys, ordering, occupied)
    unsplit = gradient * gradient / (hessian + l2)
    best, best_size, best_skip = unsplit, 0, 0
    # Missing is the first code. A second attempt leaves it on the right.
    for skip in range(1 + (not is_categorical and ordering[0] == MISSING_CODE)):
        left_gradient, left_hessian, left_rows, left_square = 0, 0, 0, 0
        for at in range(skip, occupied - 1 + skip):
            moved = np.uint64(ordering[np.uint64(at)])
            left_gradient += cells[moved, GRADIENT]
            left_hessian += cells[moved, HESSIAN]
            left_rows += cells[moved, ROWS]
            left_square += cells[moved, SQUARE]
            left, right = np.float64(left_gradient), gradient - left_gradient
            on_left, on_right = left_hessian + l2, hessian - left_hessian + l2
            score = left * left * on_right + right * right * on_left
            if score > best * on_left * on_right:
                is_large = min(left_rows, rows - left_rows) >= limits.min_leaf_rows
                # A number's test needs a threshold, so missing alone goes right and never left.
                if (
                    is_large
                    and (is_categorical or moved != MISSING_CODE)
                    and direction * (left * on_right - right * on_left) >= 0
                ):
                    purity = score / (on_left * on_right)
                    if limits.tail_cost:
                        # Welch's test. A side that owes its mean to one far row has as much noise as gain.
                        noise = _spread(left, left_square, left_rows, units) * on_right / on_left
                        noise += (
                            _spread(right, totals[SQUARE] - left_square, rows - left_rows, units) * on_left / on_right
                        )
                        noise -= _spread(gradient, totals[SQUARE], rows, units)
                        purity -= limits.tail_cost * max(noise, 0.0) / (on_left + on_right)
                    if purity >= best or not limits.tail_cost:
                        best, best_size, best_skip = purity, at + 1 - skip, skip
    for at in range(occupied if best_skip else 0):
        ordering[at] = ordering[at + 1] if at + 1 < occupied else MISSING_CODE
    return (best - unsplit) * units[GRADIENT] ** 2 / units[HESSIAN], best_size, occupied


@hot_kernel
def find_best_split(
    histogram: Array, totals: Array, units: Array, columns: Columns, limits: Limits, ordering: Array, keys: Array
) -> tuple[float, int]:
    """What the best split gains beyond the noise, and its column's place or -1."""
    gradient, hessian = totals[GRADIENT] * units[GRADIENT], totals[HESSIAN] * units[HESSIAN] + limits.l2
    noise = max(totals[SQUARE] * units[SQUARE] - gradient * gradient / totals[ROWS], 0.0) / hessian
    best_merit, best = -np.inf, -1
    for place in range(len(columns.categorical)):
        cells = histogram[columns.offsets[place] : columns.offsets[place + 1]]
        is_categorical = columns.categorical[place]
        gain, size, count = scan_column(
            cells, totals, units, is_categorical, columns.direction[place], limits, ordering, keys
        )
        if size:
            # Roots, unlike logarithms, round alike everywhere. They follow what chance gains from that many choices.
            choice = math.sqrt(count - 2) if is_categorical else 2 * (math.sqrt(math.sqrt(count - 1)) - 1)
            effect = columns.design_effect[place]
            by_sorting = _GAIN_OF_A_SORTED_CATEGORY * (count - 2) * effect if is_categorical else 0.0
            needed = (limits.evidence + limits.choice_cost * choice) * (1 + (effect - 1) * limits.shared_cost)
            merit = gain - noise * (needed + by_sorting)
            if merit > best_merit:
                best_merit, best = merit, place
    return best_merit, best
