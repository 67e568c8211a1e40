"""Where a numeric column's bins end."""

import math

import numpy as np

from incdt_schemas.arrays import Array

# Each tail of a column gets one in this many of its bins, and the outermost of those still holds this many rows.
BINS_A_TAIL_BIN = 16
_ROWS_IN_THE_LAST_BIN = 4
_LARGEST = np.finfo(np.float64).max
# Every power of ten up to this one is exact in a float64.
_MOST_DIGITS = 22
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(-_MOST_DIGITS, _MOST_DIGITS + 1)])


def balancing_weights(labels: Array) -> Array:
    """A weight for each row that gives a rare class as many edges as a common one, with half kept for plain rows."""
    rows_by_class = np.bincount(labels)
    return 1 / max(len(labels), 1) + 1 / (np.count_nonzero(rows_by_class) * rows_by_class[labels])


def cuts(values: Array, weights: Array, bins: int) -> tuple[Array, Array]:
    """The neighbouring values on either side of each cut, for at most `bins` bins.

    The bins have about equal weight, but grow finer towards both ends, where a few rows often differ most.
    """
    # The first rows mostly show that there are too many values, which spares a sort.
    if len(distinct_values(values[: 4 * bins])) <= bins and len(distinct := distinct_values(values)) <= bins:
        return distinct[:-1], distinct[1:]
    order, ordered = _stable_sort(values)
    is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    distinct, weight = ordered[is_first], weights[order]
    if len(distinct) < len(values):
        # Summed in row order, so that no sum depends on the processor.
        weight = np.bincount(np.cumsum(is_first), weight)[1:]
    in_tails = _tail_cuts(is_first, bins)
    wanted = bins = bins - len(in_tails)
    while len(below := _balanced_cuts(weight, wanted)) >= bins:
        if wanted == 2:
            below = below[: bins - 1]
            break
        wanted = max(2, wanted - max(1, (len(below) - bins + 2) // 2))
    below = np.union1d(below, in_tails)
    return distinct[below], distinct[below + 1]


def _tail_cuts(is_first: Array, bins: int) -> Array:
    """Among the distinct values, those below each cut. `is_first` marks the sorted rows that start a new value."""
    rows, count = len(is_first), bins // BINS_A_TAIL_BIN
    if rows < 2 * _ROWS_IN_THE_LAST_BIN * bins or not count:
        return np.zeros(0, np.int64)
    # From a whole bin's rows down, each step by the same factor, and by no less than the root of 2.
    count = min(count, int(2 * math.log2(rows / bins / _ROWS_IN_THE_LAST_BIN)))
    beyond = np.geomspace(_ROWS_IN_THE_LAST_BIN, rows / bins, count, endpoint=False).round().astype(np.int64)
    (starts,) = is_first.nonzero()
    below = np.searchsorted(starts, np.concatenate([beyond, rows - beyond]), side="right") - 2
    return np.unique(below[below >= 0])


def _stable_sort(values: Array) -> tuple[Array, Array]:
    """The order of the rows, and their values in it.

    numpy sorts integers several times faster than it finds an order, so a row's number rides in its key's last bits.
    """
    keys, row_mask = np.add(values, 0.0, dtype=np.float64).view(np.int64), (1 << len(values).bit_length()) - 1
    # As integers, negative floats run backwards.
    keys ^= (keys >> 63) & np.iinfo(np.int64).max
    keys &= ~row_mask
    keys |= np.arange(len(values))
    keys.sort()
    keys &= row_mask
    ordered = values[keys]
    if (ordered[1:] >= ordered[:-1]).all():
        return keys, ordered
    # Some values differ only in the bits that were given up. A stable sort is quick on what is nearly in order.
    repair = np.argsort(ordered, kind="stable")
    return keys[repair], ordered[repair]


def distinct_values(values: Array) -> Array:
    ordered = np.sort(values)
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])] if len(ordered) else ordered


def _balanced_cuts(weight: Array, bins: int) -> Array:
    running = np.cumsum(weight)
    if weight.max() < (share := running[-1] / bins):
        bin_of_value = np.floor((running - weight / 2) / share)
        return np.flatnonzero(bin_of_value[1:] > bin_of_value[:-1])
    # A heavy value takes one bin's share at most, and has that bin to itself.
    heaviest = np.sort(np.partition(weight, -bins)[-bins:])[::-1][: bins - 1]
    shares = (running[-1] - np.cumsum([0, *heaviest])) / np.arange(bins, 0, -1)
    share = shares[np.argmax(np.append(heaviest <= shares[:-1], True))]
    capped = np.minimum(weight, share)
    bin_of_value = np.floor((np.cumsum(capped) - capped / 2) / share)
    is_heavy = weight >= share
    return np.flatnonzero((np.diff(bin_of_value) > 0) | is_heavy[:-1] | is_heavy[1:])


def readable_edges(lower: Array, upper: Array) -> Array:
    return finite_edges(readable_thresholds(lower, upper))


def readable_thresholds(lower: Array, upper: Array) -> Array:
    """For each pair, a short finite decimal near the middle, with lower <= edge < upper."""
    with np.errstate(all="ignore"):
        middle, half_gap = lower / 2 + upper / 2, upper / 2 - lower / 2
        power = np.searchsorted(_POWERS_OF_TEN, half_gap, side="right") - 1 - _MOST_DIGITS
        scale = _POWERS_OF_TEN[_MOST_DIGITS + np.minimum(np.abs(power), _MOST_DIGITS)]
        rounded = np.where(power < 0, np.round(middle * scale) / scale, np.round(middle / scale) * scale)
        # Between whole numbers, `age <= 27` reads better than `age <= 27.5`.
        rounded = np.where((lower == np.floor(lower)) & (upper == np.floor(upper)), np.floor(rounded), rounded)
        return np.clip(np.where((lower <= rounded) & (rounded < upper), rounded, lower), -_LARGEST, _LARGEST)


def finite_edges(edges: Array) -> Array:
    return distinct_values(np.clip(edges, -_LARGEST, _LARGEST) + 0.0)
