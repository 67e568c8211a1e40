"""Intervals around frequencies, and what follows from them for a split's impurity and a tree's error.

`spread` is ln(2 / delta), times the design effect where ids repeat.
"""

import math

import numpy as np

from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.statistics.splits import NO_SPLIT
from incdt_schemas.arrays import Array


@kernel
def interval(count: int, rows: int, spread: float) -> tuple[float, float]:
    """The margin is Hoeffding's, or Chernoff's where that is narrower, as it is for a rare event."""
    if not rows:
        return 0.0, 1.0
    hoeffding = math.sqrt(spread / (2 * rows))
    chernoff = (3 * spread + math.sqrt(9 * spread**2 + 12 * count * spread)) / (2 * rows)
    margin = min(hoeffding, chernoff)
    return max(count / rows - margin, 0.0), min(count / rows + margin, 1.0)


@kernel
def error_intervals(leaves: Array, counts: Array, counted_since: Array, rows_seen: int, spread: float) -> Array:
    """float64 [2, leaves]: the least and the most that each leaf adds to the tree's error, its reach times its own."""
    bounds = np.empty((2, len(leaves)))
    for at, leaf in enumerate(leaves):
        rows = counts[leaf].sum()
        least_error, most_error = interval(rows - counts[leaf].max(), rows, spread)
        least_reach, most_reach = interval(rows, rows_seen - counted_since[leaf], spread) if leaf else (1.0, 1.0)
        bounds[0, at], bounds[1, at] = least_reach * least_error, most_reach * most_error
    return bounds


@inlined_kernel
def _entropy(shares: Array) -> float:
    total = 0.0
    for share in shares:
        total -= share * math.log(share) if share > 0 else 0.0
    return total / math.log(len(shares))


@kernel
def impurity_interval(counts: Array, spread: float) -> tuple[float, float]:
    """The entropy, from 0 to 1, of the most concentrated and of the most even shares within the classes' intervals."""
    classes, rows = len(counts), counts.sum()
    lowest, highest, shares = np.empty(classes), np.empty(classes), np.empty(classes)
    for label in range(classes):
        lowest[label], highest[label] = interval(counts[label], rows, spread)
        shares[label] = lowest[label]
    # The commonest classes take all that the lower limits leave over.
    spare = 1 - lowest.sum()
    for _ in range(classes):
        commonest = -1
        for label in range(classes):
            if shares[label] < highest[label] and (commonest < 0 or counts[label] > counts[commonest]):
                commonest = label
        if commonest < 0 or spare <= 0:
            break
        shares[commonest] = min(highest[commonest], lowest[commonest] + spare)
        spare -= highest[commonest] - lowest[commonest]
    least = _entropy(shares)
    # Each class comes as near as it may to one level, which bisection finds.
    below, above = 0.0, 1.0
    for _ in range(40):
        level = (below + above) / 2
        for label in range(classes):
            shares[label] = min(max(level, lowest[label]), highest[label])
        below, above = (level, above) if shares.sum() < 1 else (below, level)
    return least, _entropy(shares)


@kernel
def choose_expansion(child_counts: Array, leaf_counts: Array, spread: float, overlap: float) -> int:
    """Which of the splits in `child_counts`, int64 [splits, 2, classes], to make, or NO_SPLIT to wait for more rows.

    The best has the lowest upper limit of impurity. It is made once its interval has parted from the worst one's,
    which may be the unsplit leaf's, or once the two are alike and so narrow that more rows would not part them.
    """
    best, best_low, best_high = NO_SPLIT, 0.0, math.inf
    worst_low, worst_high = impurity_interval(leaf_counts, spread)
    for split in range(len(child_counts)):
        low, high = 0.0, 0.0
        for side in range(2):
            weight = child_counts[split, side].sum() / child_counts[split].sum()
            least, most = impurity_interval(child_counts[split, side], spread)
            low, high = low + weight * least, high + weight * most
        if high < best_high - 1e-9:
            best, best_low, best_high = split, low, high
        if low > worst_low + 1e-9:
            worst_low, worst_high = low, high
    shared = min(best_high, worst_high) - max(best_low, worst_low)
    wider = max(best_high - best_low, worst_high - worst_low)
    have_parted = shared <= overlap * wider and best_high < worst_high
    are_alike = shared >= (1 - overlap) * wider and best_high - best_low <= overlap
    return best if have_parted or are_alike else NO_SPLIT
