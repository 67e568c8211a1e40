"""Finds two columns that say something together though neither does alone, as in XOR.

Each column is cut into two halves that are as even as its values allow.
"""

import math

import numpy as np

from incdt_core.features.row_layout import RowLayout
from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.statistics.grower import Grower
from incdt_core.statistics.routing import CellTests, goes_right
from incdt_core.statistics.rule import PruningRule
from incdt_core.statistics.sides import fill_sides
from incdt_core.statistics.splits import MASK_BYTES, Splits
from incdt_core.statistics.weighted import ROWS
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE

MOST_PAIRED_ROWS = 8192
_LEAST_PAIRED_ROWS = 100
# The search is dear, so it is kept for the few leaves that hold this share of all rows.
_LEAST_SHARE = 1 / 16
_MOST_COLUMNS = 256


def is_worth_pairing(leaf_rows: Array, rows: int) -> Array:
    return leaf_rows >= max(rows * _LEAST_SHARE, _LEAST_PAIRED_ROWS)


def split_for_pair(
    grower: Grower, rule: PruningRule, leaf: int, histogram: Array, rows: Array, labels: Array, layout: RowLayout
) -> Splits:
    """The split of the leaf on the first column of the best pair, if that has the evidence which a root needs.

    `rows` are some of the leaf's encoded rows. The split has no merit of its own.
    """
    none, encoding = Splits.blank(0, grower.target.channel_count), grower.encoding
    columns, right_codes, cuts = _halves(grower, histogram)
    is_high = _is_high(labels, bool(encoding.label.regression))
    if len(columns) < 2 or is_high.all() or not is_high.any():
        return none
    tests = CellTests.of(layout, columns, right_codes)
    among_high, among_low = (_agreements(rows[taken], *tests) for taken in (is_high, ~is_high))
    share = is_high.mean()
    lean = np.abs((1 - share) * among_high - share * among_low)
    # By Hoeffding's inequality, for both signs of every pair.
    exponent = lean.max() ** 2 / (2 * len(rows) * share * (1 - share)) / rule.design_effect
    if exponent - math.log(len(columns) * (len(columns) - 1)) <= rule.root_evidence:
        return none
    at = lean.argmax() // len(columns)
    cells = histogram[encoding.code_offsets[columns[at]] : encoding.code_offsets[columns[at] + 1]]
    is_right = np.unpackbits(right_codes[at], bitorder="little")[: len(cells)] > 0
    split = Splits.blank(1, grower.target.channel_count)
    split.leaf[0] = leaf
    split.column[0] = columns[at]
    split.last_left_code[0] = cuts[at]
    split.right_codes[0] = right_codes[at]
    split.child_counts[0] = cells[~is_right].sum(axis=0), cells[is_right].sum(axis=0)
    return split


@inlined_kernel
def _set_bits(word: np.uint64) -> int:
    """The compiler knows this loop, and puts one instruction in its place."""
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


@kernel
def _agreements(rows: Array, cell: Array, right_bytes: Array) -> Array:
    """int64 [tests, later tests]: the rows that two tests send the same way, less those that they part."""
    bits = np.zeros((len(cell), (len(rows) + 63) // 64), np.uint64)
    for word in range(bits.shape[1]):
        for test in range(len(cell)):
            sides, column = np.uint64(0), np.uint32(cell[test])
            for row in range(np.uint64(64 * word), np.uint64(min(64 * word + 64, len(rows)))):
                sides = sides << np.uint64(1) | np.uint64(goes_right(right_bytes, np.uint32(test), rows[row, column]))
            bits[test, word] = sides
    agreements = np.zeros((len(cell), len(cell)), np.int64)
    for first in range(len(cell)):
        for second in range(first + 1, len(cell)):
            parted = 0
            for word in range(bits.shape[1]):
                parted += _set_bits(bits[first, word] ^ bits[second, word])
            agreements[first, second] = len(rows) - 2 * parted
    return agreements


def _is_high(labels: Array, is_regression: bool) -> Array:
    """Two groups of labels: by the median target, or the commonest class against the others."""
    values = labels if labels.ndim == 1 else labels[:, 0]
    if not is_regression:
        classes, counts = np.unique(values, return_counts=True)
        return values == classes[counts.argmax()]
    middle = np.median(values)
    return values > middle if values.max() > middle else values == middle


def _halves(grower: Grower, histogram: Array) -> tuple[Array, Array, Array]:
    """The columns that have the most even halves, with the codes that go right and the last that goes left."""
    encoding, least_rows = grower.encoding, grower.shape.limits.min_leaf_rows if grower.shape else 1
    rows_by_code = histogram.sum(axis=1) if encoding.label.is_plain else histogram[:, ROWS]
    running, offsets = np.append(0, np.cumsum(rows_by_code)), encoding.code_offsets
    before, after = (running[ends].repeat(np.diff(offsets)) for ends in (offsets[:-1], offsets[1:]))
    # By code: the rows on the smaller side of a cut after it. A number's gaps are never a side of their own.
    smaller = np.minimum(running[1:] - before, after - running[1:])
    smaller[offsets[:-1][~encoding.categorical] + MISSING_CODE] = 0
    smaller[rows_by_code == 0] = 0
    evenness = np.maximum.reduceat(smaller, offsets[:-1]) if len(smaller) else smaller
    columns = np.sort(np.argsort(-evenness, kind="stable")[:_MOST_COLUMNS])
    columns = columns[evenness[columns] >= least_rows]
    right_codes, cuts = np.zeros((len(columns), MASK_BYTES), np.uint8), np.zeros(len(columns), np.int64)
    for at, column in enumerate(columns):
        codes = slice(offsets[column], offsets[column + 1])
        occupied, last_left = np.flatnonzero(rows_by_code[codes]), smaller[codes].argmax()
        heavier = int(2 * rows_by_code[codes][: last_left + 1].sum() < rows_by_code[codes].sum())
        sizes = int((occupied <= last_left).sum()), len(occupied)
        cuts[at] = fill_sides(occupied, *sizes, bool(encoding.categorical[column]), heavier, right_codes[at])
    return columns.astype(np.int32), right_codes, cuts
