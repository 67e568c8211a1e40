"""The best Gini split of some rows, and whether it beats another split by more than chance would.

A split's *purity* is the sum, over its sides, of the squared class counts divided by the side's rows. Ties go to the
first column, the lowest cut, and missing values on the right.
"""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array

_TIE = 1e-9


class Split(NamedTuple):
    column: int
    purity: float
    # The highest number on the left, and the lowest on the right. An infinite cut parts present from missing.
    cut: float
    above_cut: float
    missing_goes_left: bool
    # int32, rising: the categories that go left, which is the side with fewer rows.
    categories: Array


@kernel
def best_split(values: Array, labels: Array, categorical: Array, rows: Array, totals: Array) -> Split:
    """`totals` counts the classes of `rows`. The column is LEAF if no split gains anything."""
    squares = 0
    for count in totals:
        squares += count * count
    best = Split(LEAF, squares / len(rows), 0.0, 0.0, False, np.zeros(0, np.int32))
    cells, ordered, classes = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(rows), np.int32)
    for column in range(len(categorical) if squares < len(rows) ** 2 else 0):
        for at in range(len(rows)):
            cells[at] = values[column, rows[at]]
        # NaN sorts last.
        for at, place in enumerate(np.argsort(cells)):
            ordered[at], classes[at] = cells[place], labels[rows[place]]
        if categorical[column]:
            best = _best_subset(ordered, classes, totals, column, best)
        else:
            best = _best_cut(ordered, classes, totals, squares, column, best)
    return best


@kernel
def _best_cut(ordered: Array, classes: Array, totals: Array, squares: int, column: int, best: Split) -> Split:
    rows = present = len(ordered)
    while present and math.isnan(ordered[present - 1]):
        present -= 1
    purity, cut, above_cut, missing_goes_left = best.purity, 0.0, 0.0, False
    for attempt in range(1 + (0 < present < rows)):
        # The second attempt moves the missing rows left before all others.
        first = present - rows if attempt else 0
        left, left_squares, right_squares = np.zeros(len(totals), np.int64), 0, squares
        for at in range(first, present - (attempt or present == rows)):
            label, left_rows = classes[at], at - first + 1
            left_squares += 2 * left[label] + 1
            right_squares -= 2 * (totals[label] - left[label]) - 1
            left[label] += 1
            if at < 0 or ordered[at] == ordered[at + 1]:
                continue
            offered = left_squares / left_rows + right_squares / (rows - left_rows)
            if offered > purity + _TIE:
                purity, missing_goes_left = offered, attempt == 1 or (present == rows and 2 * left_rows >= rows)
                cut, above_cut = (ordered[at], ordered[at + 1]) if at + 1 < present else (math.inf, math.inf)
    found = Split(column, purity, cut, above_cut, missing_goes_left, best.categories[:0])
    return found if purity > best.purity else best


@kernel
def _best_subset(ordered: Array, classes: Array, totals: Array, column: int, best: Split) -> Split:
    """Tries the prefixes of the categories when sorted by each class's rate. Missing counts as the last category."""
    rows, count, starts = len(ordered), 1, np.zeros(len(ordered) + 1, np.int64)
    for at in range(1, rows):
        if ordered[at] != ordered[at - 1] and not math.isnan(ordered[at - 1]):
            starts[count] = at
            count += 1
    starts[count], keys = rows, np.empty(count)
    for sorting_class in range(len(totals) if count > 1 else 0):
        if not totals[sorting_class]:
            continue
        for group in range(count):
            hits = 0
            for at in range(starts[group], starts[group + 1]):
                hits += classes[at] == sorting_class
            keys[group] = hits / (starts[group + 1] - starts[group])
        # A cut between equal rates is never tried, so their order decides nothing.
        order, left, left_rows = np.argsort(keys), np.zeros(len(totals), np.int64), 0
        purity, last_key, prefix_is_left = best.purity, 0.0, True
        for place in range(count - 1):
            for at in range(starts[order[place]], starts[order[place] + 1]):
                left[classes[at]] += 1
                left_rows += 1
            offered = 0.0
            for label in range(len(totals)):
                offered += left[label] ** 2 / left_rows + (totals[label] - left[label]) ** 2 / (rows - left_rows)
            if offered > purity + _TIE and keys[order[place]] < keys[order[place + 1]]:
                purity, last_key, prefix_is_left = offered, keys[order[place]], 2 * left_rows <= rows
        if purity > best.purity:
            categories, listed, missing_goes_left = np.empty(count, np.int32), 0, False
            for group in range(count):
                if (keys[group] <= last_key) != prefix_is_left:
                    continue
                if math.isnan(ordered[starts[group]]):
                    missing_goes_left = True
                else:
                    categories[listed] = ordered[starts[group]]
                    listed += 1
            best = Split(column, purity, 0.0, 0.0, missing_goes_left, categories[:listed])
    return best


@kernel
def lead_in_standard_errors(crossed: Array) -> float:
    """By how much a new split is purer than an old one. `crossed` is int64 [old side, new side, classes].

    Gini impurity is the rows' Brier loss under their side's class shares, so the lead is a sum over rows. The spread
    of that sum over bootstrap samples follows from the spread of its terms, and no sample need be drawn.
    """
    class_count = crossed.shape[2]
    losses, counts = np.zeros((2, 2, class_count)), np.zeros(class_count)
    for is_new in range(2):
        for side in range(2):
            rows = squares = 0.0
            for label in range(class_count):
                across = crossed[:, side, label] if is_new else crossed[side, :, label]
                counts[label] = across[0] + across[1]
                rows, squares = rows + counts[label], squares + counts[label] ** 2
            for label in range(class_count if rows else 0):
                losses[is_new, side, label] = squares / rows**2 - 2 * counts[label] / rows
    rows = lead = squares = 0.0
    for old in range(2):
        for new in range(2):
            for label in range(class_count):
                count, saved = crossed[old, new, label], losses[0, old, label] - losses[1, new, label]
                rows, lead, squares = rows + count, lead + count * saved, squares + count * saved**2
    return lead / math.sqrt(max(squares - lead**2 / rows, _TIE))
