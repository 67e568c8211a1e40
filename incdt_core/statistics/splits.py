"""The best binary split of each column at a leaf, found from the leaf's histogram.

A histogram is int64 [codes of all columns, channels]. It counts classes, or holds the sums of `WeightedSums`. For
counts a split's *gain* is rows times the drop in impurity. For sums it is in nats, of as many unweighted rows as would
say as much.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from incdt_core.runtime.compilation import as_int64, hot_helper, hot_kernel, inlined_kernel, kernel
from incdt_core.runtime.logarithms import n_log_n_table
from incdt_core.statistics.sides import fill_sides, sort_codes
from incdt_core.statistics.weighted import COARSE_UNIT, FINE_UNIT, ROWS, SQUARED_WEIGHT, WEIGHT, WEIGHT_UNIT
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE, MOST_CODES

# The first two criteria are for counts, and the others for weighted sums.
ENTROPY, GINI, WEIGHTED_ENTROPY, SQUARED_ERROR = range(4)
NO_SPLIT = -1
MASK_BYTES = MOST_CODES // 8

# Equal gains can differ by rounding; the first candidate must win all the same.
TIE = 1e-9
# Bounds the search among very many classes. The commonest ones hold nearly all of the gain.
_MOST_CLASS_ORDERINGS = 16
# The G-test allows half a nat for each class. No class gains more than ln 2 by chance, on average.
_MOST_BIAS_A_CLASS = math.log(2) - 0.5
_SUPPORTING_NATS = 3.0
# A lone extreme target would otherwise pass for strong evidence.
_LEAST_ROWS_OF_TARGETS = 3
_N_LOG_N = n_log_n_table(8192)


class Splits(NamedTuple):
    """Splits of some leaves, one a row."""

    leaf: Array  # int64 [splits]
    column: Array  # int64 [splits]
    merit: Array  # float64 [splits]: decides who splits when the budget cannot hold all
    last_left_code: Array  # int64 [splits], for a numeric column
    right_codes: Array  # uint8 [splits, 32]: a bit for each code that goes right
    child_counts: Array  # int64 [splits, 2, channels]

    @classmethod
    def blank(cls, count: int, channel_count: int) -> Self:
        return cls(
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            np.zeros(count),
            np.zeros(count, np.int64),
            np.zeros((count, MASK_BYTES), np.uint8),
            np.zeros((count, 2, channel_count), np.int64),
        )

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """In the order of their leaves, however the leaves were shared out."""
        whole = cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        return whole.take(np.argsort(whole.leaf))

    def take(self, chosen: Array) -> Self:
        return type(self)(*(array[chosen] for array in self))


class ColumnGains(NamedTuple):
    """The best split of every column at some leaves. Each array is [leaves, columns]."""

    gain: Array  # float64; negative where the column cannot split
    log_candidates: Array  # float64: the log of the number of splits that it was chosen from
    rows: Array  # int64: rows in the column's histogram, which a revision of the column clears
    classes: Array  # int64: classes among those rows
    # float64: what chance adds to the gain, beyond the G-test's allowance, because classes have few rows on a side
    bias: Array
    # float64: the log of the sum of e^(gain - best gain) over a number's cuts, or less
    log_support: Array


class _Scratch(NamedTuple):
    """An *output* is a class, or the one regression target."""

    # int64 [codes]: lists of codes.
    occupied: Array
    ordering: Array
    best_ordering: Array
    # By code.
    code_rows: Array
    code_weights: Array
    keys: Array
    # float64 [codes, outputs]: each class's weight, or the targets' weighted distance from the leaf's mean.
    parts: Array
    totals: Array  # float64 [outputs]
    # int64: the outputs that are scanned. float64: the sum of each of those on the left.
    scanned: Array
    left: Array
    # By the number of codes on the left, for the ordering that was tried last.
    gains: Array


@kernel
def _new_scratch(channel_count: int, criterion: int) -> _Scratch:
    outputs = 1 if criterion == SQUARED_ERROR else channel_count + (ROWS if criterion == WEIGHTED_ENTROPY else 0)
    integers = np.empty((5, max(MOST_CODES, outputs)), np.int64)
    reals = np.empty((5, max(MOST_CODES, outputs)))
    return _Scratch(
        occupied=integers[0],
        ordering=integers[1],
        best_ordering=integers[2],
        code_rows=integers[3],
        code_weights=reals[0],
        keys=reals[1],
        parts=np.empty((MOST_CODES, outputs)),
        totals=reals[2, :outputs],
        scanned=integers[4],
        left=reals[3],
        gains=reals[4],
    )


@hot_helper
def _n_log_n(count: float) -> float:
    return _N_LOG_N[np.uint32(count)] if count < len(_N_LOG_N) else count * math.log(count)


@hot_helper
def _purity(scratch: _Scratch, outputs: int, left_weight: float, weight: float, criterion: int) -> float:
    """A split's gain, up to the parent's own term, which is this with nothing on the left."""
    right_weight = weight - left_weight
    if criterion == SQUARED_ERROR:
        return (scratch.left[0] ** 2 / left_weight + scratch.left[0] ** 2 / right_weight) / 2 if left_weight else 0.0
    left_sum = right_sum = 0.0
    for at in range(np.uint64(outputs)):
        left = scratch.left[at]
        right = scratch.totals[np.uint64(scratch.scanned[at])] - left
        if criterion == ENTROPY:
            left_sum += _n_log_n(left)
            right_sum += _n_log_n(right)
        elif criterion == GINI:
            left_sum += left**2
            right_sum += right**2
        else:
            left_sum += left * math.log(left / left_weight) if left > 0 else 0.0
            left_sum += right * math.log(right / right_weight) if right > 0 else 0.0
    if criterion == ENTROPY:
        return (left_sum - _n_log_n(left_weight)) + (right_sum - _n_log_n(right_weight))
    return left_sum / max(left_weight, 1) + right_sum / right_weight if criterion == GINI else left_sum


@hot_helper
def _rows_and_weight(cells: Array, code: int, criterion: int) -> tuple[int, float]:
    if criterion >= WEIGHTED_ENTROPY:
        return as_int64(cells[code, ROWS]), cells[code, WEIGHT] * WEIGHT_UNIT
    rows = 0
    for label in range(np.uint64(cells.shape[1])):
        rows += cells[code, label]
    return rows, float(rows)


@hot_helper
def _gather(cells: Array, criterion: int, scratch: _Scratch) -> tuple[int, int, float]:
    """Reads one column's cells into the scratch. Returns the occupied codes, the rows and their weight."""
    totals = scratch.totals
    unit = 1.0 if criterion < WEIGHTED_ENTROPY else WEIGHT_UNIT
    count, rows, weight = 0, 0, 0.0
    for output in range(len(totals)):
        totals[output] = 0
    for code in range(np.uint64(len(cells))):
        code_rows, code_weight = _rows_and_weight(cells, code, criterion)
        if not code_rows:
            continue
        scratch.occupied[np.uint64(count)] = code
        scratch.code_rows[code], scratch.code_weights[code] = code_rows, code_weight
        count += 1
        rows += code_rows
        weight += code_weight
        for output in range(np.uint64(len(totals))):
            part = cells[code, output] * unit
            if criterion == SQUARED_ERROR:
                part = cells[code, 0] * COARSE_UNIT + cells[code, 1] * FINE_UNIT
            scratch.parts[code, output] = part
            totals[output] += part
    return count, rows, weight


@hot_helper
def _dispersion(cells: Array, count: int, rows: int, weight: float, criterion: int, scratch: _Scratch) -> float:
    """What a weighted gain is divided by to give nats, or 0 if all targets are equal. Centres the targets' parts."""
    squared_weight = squares = 0.0
    for code in scratch.occupied[:count]:
        squared_weight += cells[code, SQUARED_WEIGHT] * WEIGHT_UNIT
        squares += cells[code, 2] * COARSE_UNIT + cells[code, 3] * FINE_UNIT if criterion == SQUARED_ERROR else 0.0
    typical_weight = max(squared_weight, WEIGHT_UNIT) / max(weight, WEIGHT_UNIT)
    if criterion != SQUARED_ERROR:
        return typical_weight
    mean = scratch.totals[0] / weight
    variance = squares / weight - mean * mean
    for code in scratch.occupied[:count]:
        scratch.parts[code, 0] -= mean * scratch.code_weights[code]
    # Below this, what is left of the squares is their rounding.
    return typical_weight * variance if variance > FINE_UNIT * max(rows / weight, 1) + 1e-13 * mean * mean else 0.0


@hot_helper
def _commoner_classes(totals: Array, label: int) -> int:
    commoner = 0
    for other in range(len(totals)):
        commoner += totals[other] > totals[label] or (totals[other] == totals[label] and other < label)
    return commoner


@inlined_kernel
def _search_two_classes(cells: Array, least_rows: int, scratch: _Scratch) -> tuple[float, int, int, int, int]:
    """`_search` by entropy on numbers with none missing, to the same bit. Its sums stay in registers."""
    count, firsts, seconds = 0, 0, 0
    for code in range(np.uint64(len(cells))):
        at, in_code = np.uint64(count), cells[code, 0] + cells[code, 1]
        scratch.occupied[at], scratch.best_ordering[at], scratch.code_rows[code] = code, code, in_code
        count, firsts, seconds = count + (in_code > 0), firsts + cells[code, 0], seconds + cells[code, 1]
    rows, classes = firsts + seconds, (firsts > 0) + (seconds > 0)
    if count < 2 or classes < 2:
        return -1.0, 0, count, rows, classes
    unsplit, best_gain, best_size = _side_purity(firsts, seconds), -1.0, 0
    left_firsts, left_seconds = 0, 0
    for size in range(1, count):
        moved = np.uint64(scratch.occupied[np.uint64(size - 1)])
        left_firsts, left_seconds = left_firsts + cells[moved, 0], left_seconds + cells[moved, 1]
        right = _side_purity(firsts - left_firsts, seconds - left_seconds)
        gain = _side_purity(left_firsts, left_seconds) + right - unsplit
        scratch.gains[np.uint64(size)] = gain
        if gain > best_gain + TIE and least_rows <= left_firsts + left_seconds <= rows - least_rows:
            best_gain, best_size = gain, size
    return max(best_gain, 0.0) if best_size else -1.0, best_size, count, rows, classes


@hot_helper
def _side_purity(firsts: int, seconds: int) -> float:
    return _n_log_n(firsts) + _n_log_n(seconds) - _n_log_n(firsts + seconds)


@hot_kernel
def _search(
    cells: Array, is_categorical: bool, criterion: int, least_rows: int, scratch: _Scratch
) -> tuple[float, int, int, int, int]:
    """The best gain in one column's cells, its codes on the left, the occupied codes, the rows and the classes.

    Every candidate is a prefix of an ordering of the occupied codes. The best one is left in `scratch.best_ordering`.
    Targets that differ count as two classes.
    """
    is_plain = cells.shape[1] == 2 and criterion == ENTROPY and not is_categorical
    if is_plain and not cells[MISSING_CODE, 0] + cells[MISSING_CODE, 1]:
        return _search_two_classes(cells, least_rows, scratch)
    occupied, ordering, best_ordering, code_rows, code_weights, keys, parts, totals, scanned, left, gains = scratch
    is_weighted = criterion >= WEIGHTED_ENTROPY
    count, rows, weight = _gather(cells, criterion, scratch)
    classes = outputs = 0
    for output in range(len(totals)):
        scanned[outputs], left[outputs] = output, 0
        classes += totals[output] > 0
        outputs += is_weighted or totals[output] > 0
    dispersion = _dispersion(cells, count, rows, weight, criterion, scratch) if is_weighted else 1.0
    if criterion == SQUARED_ERROR:
        classes = 2 if dispersion else 0
        least_rows = max(least_rows, _LEAST_ROWS_OF_TARGETS)
    if count < 2 or classes < 2:
        return -1.0, 0, count, rows, classes

    unsplit = _purity(scratch, outputs, 0.0, weight, criterion)
    has_missing = occupied[0] == MISSING_CODE
    best_gain, best_size = -1.0, 0
    # Numbers keep their order, with missing at one end and then at the other. Categories are sorted by each output's
    # rate. Counts and weighted sums break ties in different orders, on which the fingerprints depend.
    for attempt in range((1 if outputs == 2 else outputs) if is_categorical else 1 + has_missing):
        if not is_categorical and has_missing and attempt == is_weighted:
            for at in range(count):
                ordering[at] = occupied[at + 1] if at + 1 < count else MISSING_CODE
        elif not (is_categorical and is_weighted and attempt):
            for at in range(count):
                ordering[at] = occupied[at]
        if is_categorical:
            if outputs > _MOST_CLASS_ORDERINGS and _commoner_classes(totals, scanned[attempt]) >= _MOST_CLASS_ORDERINGS:
                continue
            for code in occupied[:count]:
                keys[code] = parts[code, scanned[attempt]] / max(code_weights[code], WEIGHT_UNIT)
            sort_codes(keys, ordering, count)
        for at in range(outputs):
            left[at] = 0
        left_rows, left_weight, has_improved = 0, 0.0, False
        for size in range(1, count):
            moved = np.uint64(ordering[np.uint64(size - 1)])
            left_rows += code_rows[moved]
            left_weight += code_weights[moved]
            for place in range(np.uint64(outputs)):
                left[place] += parts[moved, np.uint64(scanned[place])]
            # Missing against present is tried once, with missing on the right.
            is_allowed = least_rows <= left_rows <= rows - least_rows and (is_categorical or moved != MISSING_CODE)
            gain = _purity(scratch, outputs, left_weight, weight, criterion) - unsplit
            if is_weighted:
                gain = max(gain, 0.0) / dispersion if is_allowed and 0 < left_weight < weight else -math.inf
            gains[np.uint64(size)] = gain
            if gain > best_gain + TIE and is_allowed:
                best_gain, best_size, has_improved = gain, size, True
        if has_improved:
            for at in range(count):
                best_ordering[at] = ordering[at]
    return max(best_gain, 0.0) if best_size else -1.0, best_size, count, rows, classes


@inlined_kernel
def _bias(scratch: _Scratch, size: int, rows: int, classes: int) -> float:
    """Williams's correction for the split that `_search` found, class by class.

    It is a fraction of a nat for each class, and so only a sum over many matters. Two classes are taken to have none.
    """
    left_rows = 0
    for at in range(size):
        left_rows += scratch.code_rows[scratch.best_ordering[at]]
    unevenness, bias = rows / left_rows * rows / (rows - left_rows) - 1, 0.0
    for at in range(classes):
        bias += min(unevenness / (12 * scratch.totals[scratch.scanned[at]]), _MOST_BIAS_A_CLASS)
    return bias * (classes - 2) / classes


@hot_kernel
def _log_support(gains: Array, count: int, best: float) -> float:
    """From the gains of the cuts between `count` codes. None counts for more than the best."""
    support = 0.0
    for size in range(1, count):
        if gains[size] > best - _SUPPORTING_NATS:
            support += math.exp(min(gains[size] - best, 0.0))
    return math.log(max(support, 1.0))


@kernel
def column_gains(
    histograms: Array, slots: Array, dropped: Array, offsets: Array, categorical: Array, criterion: int, least_rows: int
) -> ColumnGains:
    """For the histograms in `slots`. `dropped` is bool [slots of `histograms`, columns]: columns to pass over.

    Each side of a split has at least `least_rows`.
    """
    shape = (len(slots), len(categorical))
    gain = np.full(shape, -1.0)
    log_candidates, bias, support = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    column_rows, column_classes = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    scratch = _new_scratch(histograms.shape[2], criterion)
    for leaf in range(len(slots)):
        for column in range(len(categorical)):
            if dropped[slots[leaf], column]:
                continue
            cells = histograms[slots[leaf], offsets[column] : offsets[column + 1]]
            best, size, count, rows, classes = _search(cells, categorical[column], criterion, least_rows, scratch)
            gain[leaf, column], column_rows[leaf, column], column_classes[leaf, column] = best, rows, classes
            if best >= 0 and criterion == WEIGHTED_ENTROPY:
                # Weighted sums do not say how many rows a class has, so the classes are taken to be even.
                bias[leaf, column] = (classes - 2) * min(10 * classes / rows, _MOST_BIAS_A_CLASS)
            elif best > 0 and classes > 2:
                bias[leaf, column] = _bias(scratch, size, rows, classes)
            if best < 0 or count == 2:
                continue
            if categorical[column]:
                log_candidates[leaf, column] = math.log(2.0 ** (count - 1) - 1)
            else:
                has_missing = scratch.occupied[0] == MISSING_CODE
                log_candidates[leaf, column] = math.log(2 * count - 3 if has_missing else count - 1)
                if best > log_candidates[leaf, column]:
                    support[leaf, column] = _log_support(scratch.gains, count, best)
    return ColumnGains(gain, log_candidates, column_rows, column_classes, bias, support)


@kernel
def fill_splits(
    histograms: Array, slots: Array, offsets: Array, categorical: Array, criterion: int, least_rows: int, splits: Splits
) -> None:
    """Completes `splits`, whose columns are chosen, with each test and its children's counts."""
    scratch = _new_scratch(histograms.shape[2], criterion)
    for split in range(len(slots)):
        column = splits.column[split]
        cells = histograms[slots[split], offsets[column] : offsets[column + 1]]
        _, size, count, _, _ = _search(cells, categorical[column], criterion, least_rows, scratch)
        sides = splits.child_counts[split]
        for at in range(count):
            for channel in range(cells.shape[1]):
                sides[int(at >= size), channel] += cells[scratch.best_ordering[at], channel]
        heavier = int(_rows_and_weight(sides, 1, criterion)[1] > _rows_and_weight(sides, 0, criterion)[1])
        splits.last_left_code[split] = fill_sides(
            scratch.best_ordering, size, count, categorical[column], heavier, splits.right_codes[split]
        )
