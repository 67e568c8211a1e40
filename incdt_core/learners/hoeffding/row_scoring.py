"""Scores and learns one row at a time. A row is scored as the finished tree would score it at that moment.

Python calls `learn_row` and `score_row` for a row that comes alone. A call then costs more than its work, so they take
plain arrays, and as few as they can.
"""

from typing import NamedTuple

from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import hot_kernel, inlined_kernel, kernel
from incdt_core.statistics.bayes import apply_histogram
from incdt_core.statistics.counting import NO_SLOT
from incdt_core.statistics.raw_routing import child_of_row
from incdt_core.statistics.row_by_row import NO_LEAF
from incdt_schemas.arrays import Array


class RowScoring(NamedTuple):
    values: Array  # float64 [columns, rows] of the rows to score
    codes: Array  # uint8 [rows, columns]
    smoothing: float
    factors: Array  # float64 [classes] of room for raking, or empty for none
    cell_of_code: Array  # int32; empty unless the leaves use naive Bayes
    dropped: Array  # bool [slots, columns]
    totals: Array  # int64 [nodes, classes]: each node's counts and those of all below it
    probabilities: Array  # float64 [rows, classes], to fill


@kernel
def subtree_counts(column: Array, left_child: Array, counts: Array, node_count: int) -> Array:
    totals = counts.copy()
    for node in range(node_count - 1, -1, -1):
        for label in range(counts.shape[1] if column[node] != LEAF else 0):
            totals[node, label] += totals[left_child[node], label] + totals[left_child[node] + 1, label]
    return totals


@inlined_kernel
def _blend(node_counts: Array, node: int, prior_rows: float, probabilities: Array, row: int) -> None:
    rows = 0
    for label in range(node_counts.shape[1]):
        rows += node_counts[node, label]
    for label in range(node_counts.shape[1]):
        prior = prior_rows * probabilities[row, label]
        probabilities[row, label] = (node_counts[node, label] + prior) / (rows + prior_rows)


@inlined_kernel
def _blend_raked(
    totals: Array, above: int, left: int, node: int, prior_rows: float, factors: Array, probabilities: Array, row: int
) -> None:
    """One step of `raked` and then of `smoothed`, with the same roundings."""
    rows, estimate, mixed_rows = 0.0, 0.0, 0.0
    for label in range(totals.shape[1]):
        below = totals[left, label] + totals[left + 1, label]
        factors[label] *= totals[above, label] / below if below else 1.0
        rows += totals[node, label]
        estimate += totals[node, label] * factors[label]
    scale = rows / estimate if estimate else 1.0
    for label in range(totals.shape[1]):
        mixed_rows += totals[node, label] * factors[label] * scale
    for label in range(totals.shape[1]):
        prior = prior_rows * probabilities[row, label]
        probabilities[row, label] = (totals[node, label] * factors[label] * scale + prior) / (mixed_rows + prior_rows)


@hot_kernel
def learn_row(
    values: Array,
    codes: Array,
    row: int,
    categorical: Array,
    column: Array,
    left_child: Array,
    threshold: Array,
    right_codes: Array,
    totals: Array,
    labels: Array,
    offsets: Array,
    slot_of_node: Array,
    counts: Array,
    rows_until_test: Array,
    histograms: Array,
) -> int:
    """Returns the row's leaf if that is due for its test, or NO_LEAF. `totals` is from `subtree_counts`."""
    node, label = 0, labels[row]
    totals[node, label] += 1
    while column[node] != LEAF:
        node = child_of_row(values, codes, row, node, categorical, column, left_child, threshold, right_codes)
        totals[node, label] += 1
    counts[node, label] += 1
    slot = slot_of_node[node]
    if slot == NO_SLOT:
        return NO_LEAF
    for position in range(len(categorical)):
        histograms[slot, offsets[position] + codes[row, position], label] += 1
    rows_until_test[node] -= 1
    return node if rows_until_test[node] <= 0 else NO_LEAF


@hot_kernel
def score_row(
    values: Array,
    codes: Array,
    row: int,
    categorical: Array,
    column: Array,
    left_child: Array,
    threshold: Array,
    right_codes: Array,
    totals: Array,
    smoothing: float,
    factors: Array,
    probabilities: Array,
) -> int:
    """Fills the row's probabilities as they are before naive Bayes, and returns the row's leaf."""
    for label in range(totals.shape[1]):
        probabilities[row, label] = 1 / totals.shape[1]
    for label in range(len(factors)):
        factors[label] = 1.0
    node = 0
    _blend(totals, node, 1.0, probabilities, row)
    while column[node] != LEAF:
        above = node
        node = child_of_row(values, codes, row, node, categorical, column, left_child, threshold, right_codes)
        if len(factors):
            _blend_raked(totals, above, left_child[above], node, smoothing, factors, probabilities, row)
        else:
            _blend(totals, node, smoothing, probabilities, row)
    return node


@kernel
def score_and_learn_until_test(
    scoring: RowScoring,
    values: Array,
    codes: Array,
    labels: Array,
    start: int,
    stop: int,
    offsets: Array,
    categorical: Array,
    column: Array,
    left_child: Array,
    threshold: Array,
    right_codes: Array,
    slot_of_node: Array,
    counts: Array,
    rows_until_test: Array,
    histograms: Array,
) -> tuple[int, int]:
    """`learn_until_test`, which also fills `scoring.probabilities` and keeps `scoring.totals` up to date."""
    scored_values, scored_codes, smoothing, factors, cell_of_code, dropped, totals, probabilities = scoring
    tests = (categorical, column, left_child, threshold, right_codes, totals)
    for row in range(start, stop):
        slot = slot_of_node[score_row(scored_values, scored_codes, row, *tests, smoothing, factors, probabilities)]
        if len(cell_of_code) and slot != NO_SLOT:
            apply_histogram(
                scored_codes[row], histograms[slot], dropped[slot], offsets, cell_of_code, probabilities[row]
            )
        due = learn_row(values, codes, row, *tests, labels, offsets, slot_of_node, counts, rows_until_test, histograms)
        if due != NO_LEAF:
            return row + 1, due
    return stop, NO_LEAF
