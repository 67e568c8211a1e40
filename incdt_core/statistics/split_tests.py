"""Whether a leaf has seen enough rows to split: by a G-test, or by Hoeffding's bound."""

import math

import numpy as np

from incdt_core.runtime.compilation import kernel
from incdt_core.statistics.splits import NO_SPLIT, TIE, ColumnGains
from incdt_schemas.arrays import Array

# Below this, a gain is rounding error.
_LEAST_GAIN = 1e-10
# Each prior of the confidence sequence suits the effects that show after about ten times its rows.
_PRIORS, _FIRST_PRIOR_ROWS, _PRIOR_STEP = 8, 8.0, 12.0


def squared_bound_at_one_row(delta: float, class_count: int, design_effect: float) -> float:
    """Of Hoeffding's bound on information gain, which is in bits and ranges over log2(classes)."""
    return math.log2(max(class_count, 2)) ** 2 * -math.log(delta) / 2 * design_effect


@kernel
def choose_by_bound(
    gain: Array, rows: Array, unit: float, squared_bound: float, tau: float, may_drop: bool, dropped: Array
) -> tuple[Array, Array]:
    columns, merits = np.full(len(gain), NO_SPLIT), np.zeros(len(gain))
    for leaf in range(len(gain)):
        # Not splitting stands as a candidate with no gain.
        best, second, best_gain, second_gain = NO_SPLIT, NO_SPLIT, 0.0, 0.0
        for column in range(gain.shape[1]):
            if gain[leaf, column] < 0:
                continue
            mean_gain, tie = gain[leaf, column] / rows[leaf, column] / unit, TIE / rows[leaf, column]
            if mean_gain > max(best_gain + tie, _LEAST_GAIN):
                best, second, best_gain, second_gain = column, best, mean_gain, best_gain
            elif mean_gain > second_gain + tie:
                second, second_gain = column, mean_gain
        if best == NO_SPLIT:
            continue
        bound = math.sqrt(squared_bound / rows[leaf, best])
        if best_gain - second_gain > bound or bound < tau:
            columns[leaf], merits[leaf] = best, gain[leaf, best]
        elif may_drop:
            for column in range(gain.shape[1]):
                if column in (best, second) or rows[leaf, column] == 0:
                    continue
                # A revised column has seen fewer rows, and gets the wider bound of those.
                seen = min(rows[leaf, column], rows[leaf, best])
                shortfall = best_gain - max(gain[leaf, column], 0.0) / rows[leaf, column] / unit
                if shortfall > math.sqrt(squared_bound / seen):
                    dropped[leaf, column] = True
    return columns, merits


@kernel
def log_gamma_tail(degrees: int, x: float) -> float:
    """ln Q(degrees / 2, x), by the finite series that holds for whole and half-whole shapes."""
    if x <= 0:
        return 0.0
    if degrees % 2 == 0:
        shape, log_tail = 1.0, -x
    elif x < 500:
        shape, log_tail = 0.5, math.log(math.erfc(math.sqrt(x)))
    else:
        # erfc would underflow.
        shape, log_tail = 0.5, -x - 0.5 * math.log(math.pi * x) + math.log1p(-0.5 / x + 0.75 / x**2)
    while 2 * shape < degrees:
        log_term = shape * math.log(x) - x - math.lgamma(shape + 1)
        log_tail = max(log_tail, log_term) + math.log1p(math.exp(-abs(log_tail - log_term)))
        shape += 1
    return log_tail


@kernel
def choose_by_evidence(
    gains: ColumnGains, leaves: Array, design_effect: float, at_root: float, below_root: float
) -> tuple[Array, Array]:
    gain, log_candidates, _, classes, bias, _ = gains
    columns, merits = np.full(len(leaves), NO_SPLIT), np.zeros(len(leaves))
    for leaf in range(len(leaves)):
        best, best_evidence, splittable = NO_SPLIT, -math.inf, 0
        for column in range(gain.shape[1]):
            if gain[leaf, column] < 0:
                continue
            splittable += 1
            is_outdone = (
                best != NO_SPLIT
                and gain[leaf, column] - bias[leaf, column] <= gain[leaf, best] - bias[leaf, best]
                and classes[leaf, column] == classes[leaf, best]
                and log_candidates[leaf, column] >= log_candidates[leaf, best]
            )
            if is_outdone:
                continue
            log_tail = log_gamma_tail(
                classes[leaf, column] - 1, gain[leaf, column] / design_effect - bias[leaf, column]
            )
            evidence = -log_tail - log_candidates[leaf, column]
            if evidence > best_evidence + TIE:
                best, best_evidence = column, evidence
        merits[leaf] = best_evidence - math.log(max(splittable, 1))
        if merits[leaf] > (at_root if leaves[leaf] == 0 else below_root):
            columns[leaf] = best
    return columns, merits


@kernel
def log_e_value(gain: float, degrees: int, rows: float) -> float:
    """The evidence of a confidence sequence: Robbins's mixture of likelihood ratios over normal effects.

    Where the split is of no use, e to this power is a martingale with a mean of 1, as far as sums of rows are normal.
    By Ville's inequality, its chance of ever passing e^x is then at most e^-x, however often it is looked at.
    """
    log_sum, prior_rows, weight = -math.inf, _FIRST_PRIOR_ROWS, 1.0
    for _ in range(_PRIORS):
        weight /= 2
        log_term = math.log(weight) + gain * rows / (rows + prior_rows) - degrees / 2 * math.log1p(rows / prior_rows)
        log_sum = max(log_sum, log_term) + math.log1p(math.exp(-abs(log_sum - log_term)))
        prior_rows *= _PRIOR_STEP
    return log_sum


@kernel
def choose_at_any_time(gains: ColumnGains, leaves: Array, design_effect: float, bars: Array) -> tuple[Array, Array]:
    """The column that the G-test prefers, if its confidence sequence has passed the leaf's bar."""
    columns, merits = choose_by_evidence(gains, leaves, design_effect, -math.inf, -math.inf)
    for leaf in range(len(leaves)):
        best = columns[leaf]
        if best == NO_SPLIT:
            continue
        gain = max(gains.gain[leaf, best] / design_effect - gains.bias[leaf, best], 0.0)
        # A loop, since a kernel that calls `sum` imports much of numba whenever it is loaded.
        splittable = 0
        for column in range(gains.gain.shape[1]):
            splittable += gains.gain[leaf, column] >= 0
        # The mean of all cuts' martingales is one too. This is the part of it that the chosen column's best cuts give.
        log_rivals = gains.log_candidates[leaf, best] + math.log(splittable) - gains.log_support[leaf, best]
        merits[leaf] = (
            log_e_value(gain, gains.classes[leaf, best] - 1, gains.rows[leaf, best] / design_effect) - log_rivals
        )
        if merits[leaf] <= bars[leaf]:
            columns[leaf] = NO_SPLIT
    return columns, merits
