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
from incdt_schemas.columns.column import MISSING_CODE, MOST_CODES

# The length of `ordering`, whose last three quarters are room for sorting.
ORDERING = 4 * (MOST_CODES + 1)
_FEW_CATEGORIES = 24
# A category's few rows say little, so its place in the order of categories leans on this many typical rows.
_CATEGORY_PRIOR_ROWS = 10
# Sorting categories by their own noise, and halving them, gains this much of it for each.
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


@hot_helper
def _deal_into_buckets(keys: Array, ordering: Array, count: int) -> None:
    """Orders the codes roughly and stably, which leaves an insertion sort little to do."""
    low, high = np.inf, -np.inf
    for at in range(count):
        low, high = min(low, keys[ordering[at]]), max(high, keys[ordering[at]])
    scale = (MOST_CODES - 1) / max(high - low, 1e-300)
    codes, buckets, starts = ordering[ORDERING // 4 :], ordering[ORDERING // 2 :], ordering[3 * ORDERING // 4 :]
    for bucket in range(MOST_CODES + 1):
        starts[bucket] = 0
    for at in range(count):
        codes[at] = ordering[at]
        buckets[at] = np.uint8((keys[np.uint8(ordering[at])] - low) * scale)
        starts[np.uint64(buckets[at] + 1)] += 1
    total = 0
    for bucket in range(MOST_CODES):
        starts[bucket] = total = total + starts[bucket]
    for at in range(count):
        own = np.uint8(buckets[at])
        ordering[np.uint8(starts[own])] = codes[at]
        starts[own] += 1


@hot_kernel
def scan_column(
    histogram: Array,
    totals: Array,
    units: Array,
    columns: Columns,
    place: int,
    limits: Limits,
    ordering: Array,
    keys: Array,
) -> tuple[float, float, int, int]:
    """One column's best gain, and what sorting gives of that by chance. Then its codes on the left, and the occupied
    codes, which it leaves in `ordering`."""
    cells = histogram[columns.offsets[place] : columns.offsets[place + 1]]
    is_categorical, direction = columns.categorical[place], columns.direction[place]
    count = np.uint64(0)
    for code in range(len(cells)):
        ordering[count] = code
        count += np.uint64(cells[code, ROWS] > 0)
    occupied = as_int64(count)
    if occupied < 2:
        return 0.0, 0.0, 0, occupied
    gradient, hessian, rows = np.float64(totals[GRADIENT]), np.float64(totals[HESSIAN]), totals[ROWS]
    l2 = limits.l2 / units[HESSIAN]
    by_halving = 0.0
    if is_categorical:
        prior = _CATEGORY_PRIOR_ROWS / rows
        for at in range(occupied):
            code = ordering[at]
            keys[code] = (cells[code, GRADIENT] + prior * gradient) / (cells[code, HESSIAN] + prior * hessian + l2)
        if occupied > _FEW_CATEGORIES:
            _deal_into_buckets(keys, ordering, occupied)
        sort_codes(keys, ordering, occupied)
        noise = _spread(gradient, totals[SQUARE], rows, units) / (hessian + l2) * columns.design_effect[place]
        by_halving = _GAIN_OF_A_SORTED_CATEGORY * (occupied - 2) * noise
    unsplit = gradient * gradient / (hessian + l2)
    best, best_size, best_skip, best_by_sorting = unsplit - by_halving, 0, 0, 0.0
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
                    by_sorting = 0.0
                    if by_halving:
                        # Chance gains less from a few categories against the rest, so such a split often wins.
                        evenness = 2 * math.sqrt((at + 1) * (occupied - at - 1)) / occupied
                        by_sorting = by_halving * evenness * math.sqrt(evenness)
                    if purity > unsplit and (purity - by_sorting >= best or not (limits.tail_cost or by_halving)):
                        best, best_size, best_skip = purity - by_sorting, at + 1 - skip, skip
                        best_by_sorting = by_sorting
    for at in range(occupied if best_skip else 0):
        ordering[at] = ordering[at + 1] if at + 1 < occupied else MISSING_CODE
    unit = units[GRADIENT] ** 2 / units[HESSIAN]
    return max(best + best_by_sorting - unsplit, 0.0) * unit, best_by_sorting * unit, best_size, occupied


@hot_kernel
def find_best_split(
    histogram: Array, totals: Array, units: Array, columns: Columns, limits: Limits, ordering: Array, keys: Array
) -> tuple[float, int]:
    """What the best split gains beyond the noise, and its column's place or -1."""
    gradient, hessian = totals[GRADIENT] * units[GRADIENT], totals[HESSIAN] * units[HESSIAN] + limits.l2
    noise = max(totals[SQUARE] * units[SQUARE] - gradient * gradient / totals[ROWS], 0.0) / hessian
    best_merit, best = -np.inf, -1
    for place in range(len(columns.categorical)):
        is_categorical = columns.categorical[place]
        gain, by_sorting, size, count = scan_column(histogram, totals, units, columns, place, limits, ordering, keys)
        if size:
            # Roots, unlike logarithms, round alike everywhere. They follow what chance gains from that many choices.
            choice = math.sqrt(count - 2) if is_categorical else 2 * (math.sqrt(math.sqrt(count - 1)) - 1)
            effect = columns.design_effect[place]
            needed = (limits.evidence + limits.choice_cost * choice) * (1 + (effect - 1) * limits.shared_cost)
            merit = gain - by_sorting - noise * needed
            if merit > best_merit:
                best_merit, best = merit, place
    return best_merit, best
