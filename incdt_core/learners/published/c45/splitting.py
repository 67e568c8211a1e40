"""The choice of a node's test: the best gain ratio among the columns whose gain is at least average."""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.learners.published.c45.branching import TOLERANCE, Table, weigh_classes
from incdt_core.learners.published.c45.sorted_columns import MISSING_RANK, RANK_SHIFT, ROW_MASK
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.runtime.logarithms import n_log_n_table
from incdt_schemas.arrays import Array

_NARROWEST_GAP = 1e-5
_GAIN_SLACK = 1e-3
_MOST_ROWS_ASKED_OF_A_SIDE = 25.0
_MANY_VALUES_A_ROW = 0.3
_LOG_2 = math.log(2)
_NO_TEST = -math.inf


class Rules(NamedTuple):
    min_rows: float
    averaged: Array  # bool [columns]: whether the column's gain enters the average
    whole_x_log_x: Array  # float64 [rows + 1]


def rules_for(table: Table, is_empty: Array, offered_rows: int, min_rows: int) -> Rules:
    many_valued = table.categorical & (_MANY_VALUES_A_ROW * offered_rows - table.branch_count <= TOLERANCE)
    averaged = ~many_valued | np.all(many_valued | is_empty)
    return Rules(float(min_rows), averaged, n_log_n_table(len(table.labels) + 1))


@kernel
def _x_log_x(weight: float, whole_x_log_x: Array) -> float:
    if weight < TOLERANCE:
        return 0.0
    whole = int(weight)
    return whole_x_log_x[whole] if whole == weight and whole < len(whole_x_log_x) else weight * math.log(weight)


@kernel
def _information(by_class: Array, whole_x_log_x: Array) -> tuple[float, float]:
    """The entropy of some rows in nats times their weight, and that weight."""
    total, parts = 0.0, 0.0
    for weight in by_class:
        total += weight
        parts += _x_log_x(weight, whole_x_log_x)
    return _x_log_x(total, whole_x_log_x) - parts, total


@kernel
def _gain(information_saved: float, known: float, total: float) -> float:
    """Bits a row, on the known values, scaled by their share."""
    bits = known / total * information_saved / _LOG_2
    return 0.0 if abs(bits) < TOLERANCE else bits / known


@kernel
def _gain_ratio(gain: float, branches_x_log_x: float, known: float, total: float, whole_x_log_x: Array) -> float:
    """The rows that lack the value count as one more branch."""
    bits = (_x_log_x(total, whole_x_log_x) - branches_x_log_x - _x_log_x(total - known, whole_x_log_x)) / _LOG_2
    return 0.0 if abs(bits) < TOLERANCE else gain / (bits / total)


@inlined_kernel
def _move_run(span: Array, at: int, labels: Array, weight_of_row: Array, moved: Array) -> int:
    """Adds the rows that share the rank at `at` to `moved`, and returns where they end. A higher rank must follow."""
    limit = span[at] | ROW_MASK
    if len(moved) == 2:
        # Two sums stay in registers, where an indexed one would wait on its own last store.
        first, second = moved[0], moved[1]
        while span[np.uint64(at)] <= limit:
            row = span[np.uint64(at)] & ROW_MASK
            of_second = weight_of_row[row] * labels[row]
            first += weight_of_row[row] - of_second
            second += of_second
            at += 1
        moved[0], moved[1] = first, second
    while span[np.uint64(at)] <= limit:
        row = span[np.uint64(at)] & ROW_MASK
        moved[np.uint32(labels[row])] += weight_of_row[row]
        at += 1
    return at


@kernel
def _score_categories(
    span: Array, labels: Array, weight_of_row: Array, rest: Array, branch: Array, total: float, rules: Rules
) -> tuple[float, float]:
    """Gain and gain ratio. `span` holds known values and `rest` their class weights; `rest` and `branch` are spent."""
    logs = rules.whole_x_log_x
    saved, known = _information(rest, logs)
    at, large_branches, branches_x_log_x, is_last = 0, 0, 0.0, False
    while not is_last:
        is_last = span[at] >> RANK_SHIFT == span[-1] >> RANK_SHIFT
        for label in range(len(rest)):
            branch[label] = rest[label] if is_last else 0.0
        if not is_last:
            at = _move_run(span, at, labels, weight_of_row, branch)
        for label in range(len(rest)):
            rest[label] -= branch[label]
        information, weight = _information(branch, logs)
        saved -= information
        branches_x_log_x += _x_log_x(weight, logs)
        large_branches += weight > rules.min_rows - TOLERANCE
    if large_branches < 2:
        return _NO_TEST, 0.0
    gain = _gain(saved, known, total)
    return gain, _gain_ratio(gain, branches_x_log_x, known, total, logs)


@kernel
def _score_cuts(
    span: Array, cells: Array, labels: Array, weight_of_row: Array, sides: Array, total: float, rules: Rules
) -> tuple[float, float, float]:
    """Gain, gain ratio and midpoint of the best cut. `sides` holds the known class weights, then two spare rows."""
    logs, by_class, below, above = rules.whole_x_log_x, sides[0], sides[1], sides[2]
    undivided, known = _information(by_class, logs)
    least = 0.1 * known / len(by_class)
    least = rules.min_rows if least < rules.min_rows + TOLERANCE else min(least, _MOST_ROWS_ASKED_OF_A_SIDE)
    if len(span) < 2 * least - TOLERANCE:
        return _NO_TEST, 0.0, 0.0
    for label in range(len(below)):
        below[label] = 0.0
    at, cuts, best_gain, best_at, best_weight = 0, 0, 0.0, 0, 0.0
    while span[at] >> RANK_SHIFT != span[-1] >> RANK_SHIFT:
        lower = cells[span[at] & ROW_MASK]
        at = _move_run(span, at, labels, weight_of_row, below)
        if not lower + _NARROWEST_GAP < cells[span[at] & ROW_MASK]:
            continue
        for label in range(len(below)):
            above[label] = by_class[label] - below[label]
        information_below, weight_below = _information(below, logs)
        information_above, weight_above = _information(above, logs)
        if min(weight_below, weight_above) > least - TOLERANCE:
            cuts += 1
            gain = _gain(undivided - information_below - information_above, known, total)
            if gain - best_gain > TOLERANCE:
                best_gain, best_at, best_weight = gain, at, weight_below
    # Release 8's charge for having had a choice of cuts.
    gain = best_gain - math.log(max(cuts, 1)) / _LOG_2 / total
    if gain < TOLERANCE:
        return _NO_TEST, 0.0, 0.0
    lower, upper = cells[span[best_at - 1] & ROW_MASK], cells[span[best_at] & ROW_MASK]
    midpoint = (lower + upper) / 2
    sides_x_log_x = _x_log_x(best_weight, logs) + _x_log_x(known - best_weight, logs)
    # Rounding, overflow and infinities can each put the midpoint outside the gap.
    return gain, _gain_ratio(gain, sides_x_log_x, known, total, logs), midpoint if lower <= midpoint < upper else lower


@kernel
def choose_test(
    table: Table, rules: Rules, rows: Array, weights: Array, entries: Array, start: int, weight_of_row: Array
) -> tuple[int, float, float]:
    """The column or LEAF, the cut's midpoint, and the node's errors as a leaf. `weight_of_row` is scratch."""
    by_class, total, errors = weigh_classes(table, rows, weights)
    if total < 2 * rules.min_rows - TOLERANCE or errors < TOLERANCE:
        return LEAF, 0.0, errors
    for at in range(len(rows)):
        weight_of_row[rows[at]] = weights[at]
    labels, sides, scores = table.labels, np.empty((3, len(by_class))), np.empty((len(entries), 3))
    gain_sum, gain_count = 0.0, 0
    for column in range(len(entries)):
        span, known_count = entries[column, start : start + len(rows)], len(rows)
        gain, ratio, midpoint = _NO_TEST, 0.0, 0.0
        if span[0] >> RANK_SHIFT != span[-1] >> RANK_SHIFT:
            for label in range(len(by_class)):
                sides[0, label] = by_class[label]
            while span[known_count - 1] >> RANK_SHIFT == MISSING_RANK:
                known_count -= 1
                row = span[known_count] & ROW_MASK
                sides[0, labels[row]] -= weight_of_row[row]
            span = span[:known_count]
            if table.categorical[column]:
                gain, ratio = _score_categories(span, labels, weight_of_row, sides[0], sides[1], total, rules)
            else:
                cells = table.values[column]
                gain, ratio, midpoint = _score_cuts(span, cells, labels, weight_of_row, sides, total, rules)
        scores[column, 0], scores[column, 1], scores[column, 2] = gain, ratio, midpoint
        if gain != _NO_TEST and rules.averaged[column]:
            gain_sum += gain
            gain_count += 1
    best, best_ratio, best_midpoint = LEAF, 0.0, 0.0
    for column in range(len(entries) if gain_count else 0):
        if scores[column, 0] >= gain_sum / gain_count - _GAIN_SLACK and scores[column, 1] - best_ratio > TOLERANCE:
            best, best_ratio, best_midpoint = column, scores[column, 1], scores[column, 2]
    return best, best_midpoint, errors
