"""The best test at a node, which depends on the node's rows and on nothing else.

Each column offers its test of highest gain. Of those with at least half of the highest gain, the highest gain ratio
wins. Ties go to the first column, the lowest cut or first category, and missing values on the right.

An *entropy* here is rows times entropy, summed over the children. Adding rows never lowers that of a column's best
test, so the last one found is a bound, and a column that it rules out is not searched.
"""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.learners.published.iti.tables import sorted_rows
from incdt_core.learners.published.iti.workspace import Workspace
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import as_int64, inlined_kernel, kernel
from incdt_schemas.arrays import Array

# Equal entropies can differ by the rounding of their terms. This is a millionth of a nat.
_TIE = 64
_RATIO_TIE = 1e-7
# As a cut: no category passes the test, so it asks only whether the value is missing.
NO_CATEGORY = -1.0

OFFER = np.dtype(
    [
        ("gain", np.int64),
        ("left_rows", np.int64),
        ("tests", np.int64),
        ("cut", np.float64),
        ("above_cut", np.float64),
        ("missing_goes_left", np.bool_),
        ("has_missing", np.bool_),
    ],
    align=True,
)


class Search(NamedTuple):
    offers: Array  # OFFER [columns]
    # int64 [classes] each. `position` gives each class of the node its place in `totals` and `left`.
    position: Array
    totals: Array
    left: Array


@kernel
def new_search(work: Workspace) -> Search:
    by_class = np.zeros((3, work.counts.shape[1]), np.int64)
    return Search(np.zeros(len(work.categorical), OFFER), by_class[0], by_class[1], by_class[2])


@inlined_kernel
def _entropy(n_log_n: Array, left: Array, totals: Array, classes: int, left_rows: int, rows: int) -> int:
    entropy = n_log_n[np.uint64(left_rows)] + n_log_n[np.uint64(rows - left_rows)]
    for at in range(classes):
        entropy -= n_log_n[np.uint64(left[at])] + n_log_n[np.uint64(totals[at] - left[at])]
    return entropy


@kernel
def best_column(work: Workspace, number: int, search: Search) -> int:
    """The column whose entry in `search.offers` is the node's best test, or LEAF if no test gains anything."""
    offers, position, totals, left = search
    rows, n_log_n, least = as_int64(work.nodes[number].rows), work.n_log_n, work.least_entropy[number]
    classes = 0
    for label in range(len(totals)):
        if work.counts[number, label]:
            position[label], totals[classes], left[classes] = classes, work.counts[number, label], 0
            classes += 1
    unsplit = _entropy(n_log_n, left, totals, classes, 0, rows)
    # The column that was best is likely to be so again, and then rules out the most.
    first, highest = max(work.nodes[number].column, 0), 0
    for step in range(len(offers)):
        column = (first + step) % len(offers)
        offers[column].gain = 0
        if 2 * (unsplit - least[column]) + 16 * _TIE < highest:
            continue
        order = sorted_rows(work, number, column)[:rows]
        if work.categorical[column]:
            _offer_category(work.values[column], work.labels, order, n_log_n, search, classes, unsplit, column)
        else:
            _offer_cut(work.values[column], work.labels, order, n_log_n, search, classes, unsplit, column)
        least[column] = unsplit - offers[column].gain
        highest = max(highest, offers[column].gain)
    best, best_ratio = LEAF, 0.0
    for column in range(len(offers)):
        offer = offers[column]
        if offer.gain and 2 * offer.gain + _TIE >= highest:
            ratio = offer.gain / (n_log_n[rows] - n_log_n[offer.left_rows] - n_log_n[rows - offer.left_rows])
            if best == LEAF or ratio > best_ratio + _RATIO_TIE:
                best, best_ratio = column, ratio
    return best


@kernel
def _offer_category(
    values: Array, labels: Array, order: Array, n_log_n: Array, search: Search, classes: int, unsplit: int, column: int
) -> None:
    """One category against all others. Missing counts as a category, and as the last."""
    offers, position, totals, left = search
    offer, rows, start = offers[column], len(order), 0
    offer.tests, offer.has_missing = 0, math.isnan(values[order[rows - 1]])
    while start < rows:
        for at in range(classes):
            left[at] = 0
        value, stop = values[order[start]], start
        is_missing = math.isnan(value)
        while stop < rows and (is_missing or values[np.uint32(order[stop])] == value):
            left[np.uint64(position[np.uint32(labels[np.uint32(order[stop])])])] += 1
            stop += 1
        offer.tests += 1
        gain = unsplit - _entropy(n_log_n, left, totals, classes, stop - start, rows)
        if gain > offer.gain + _TIE:
            offer.gain, offer.left_rows, offer.missing_goes_left = gain, stop - start, is_missing
            offer.cut = NO_CATEGORY if is_missing else value
        start = stop
    # Two categories give one test between them.
    offer.tests -= offer.tests == 2


@kernel
def _offer_cut(
    values: Array, labels: Array, order: Array, n_log_n: Array, search: Search, classes: int, unsplit: int, column: int
) -> None:
    """Every cut with missing values on the right, then present against missing, then every cut with them left."""
    offers, position, totals, left = search
    offer, rows = offers[column], len(order)
    present = rows
    while present and math.isnan(values[order[present - 1]]):
        present -= 1
    tests, best_gain = 0, 0
    for missing_goes_left in range(1 + (0 < present < rows)):
        for at in range(classes):
            left[at] = 0
        missing_left = rows - present if missing_goes_left else 0
        for at in range(rows - missing_left, rows):
            left[position[labels[order[at]]]] += 1
        # With missing values on the right, the last present row is followed by a cut too.
        stop = present if present < rows and not missing_goes_left else present - 1
        following = values[order[0]]
        for at in range(stop):
            value, following = following, values[np.uint32(order[at + 1])]
            left[np.uint64(position[np.uint32(labels[np.uint32(order[at])])])] += 1
            if value == following:
                continue
            tests += 1
            gain = unsplit - _entropy(n_log_n, left, totals, classes, missing_left + at + 1, rows)
            if gain > best_gain + _TIE:
                best_gain, offer.left_rows, offer.missing_goes_left = gain, missing_left + at + 1, missing_goes_left
                offer.cut, offer.above_cut = (math.inf if math.isnan(following) else value), following
    offer.gain, offer.tests, offer.has_missing = best_gain, tests, present < rows
