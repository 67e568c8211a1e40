"""STAGGER's features: how they score a row, count it, and come and go.

A *simple* feature tests one column. A *compound* one joins simple ones, or their negations, by AND or by OR.
"""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.runtime.compilation import as_int64, hot_kernel, kernel
from incdt_schemas.arrays import Array

FREE, ON_TRIAL, ESTABLISHED, SIMPLE = range(4)
AT_MOST, EQUALS, IS_MISSING = range(3)
MOST_PARTS = 4
FEATURE = np.dtype(
    [
        ("status", np.int64),
        # An established compound speaks in place of the features that it joins, or they would count twice.
        ("is_superseded", np.bool_),
        # Of a simple feature.
        ("column", np.int64),
        ("test", np.int64),
        # Of a compound one: the feature that it extends by its last part.
        ("parent", np.int64),
        ("needs_any", np.bool_),
        ("part_count", np.int64),
        # Each part is a simple feature, with the cut or the category that it had when it joined.
        ("parts", np.int64, (MOST_PARTS,)),
        ("values", np.float64, (MOST_PARTS,)),
        ("is_negated", np.uint8, (MOST_PARTS,)),
    ],
    align=True,
)
CLOCK = np.dtype([(name, np.int64) for name in ("rows", "next_review", "proposed", "retracted")])
_NONE = -1
# Chi-square with one degree of freedom, at 5%.
_LEAST_EVIDENCE = 3.84
_LEAST_LEAD = 0.02
# Rows of each class, after which a feature on trial has had its chance.
_TRIAL_ROWS = 8
_ROWS_TO_MOVE_A_CUT = 200
_MOST_ROWS_BETWEEN_REVIEWS = 32
_FADED_OUT = 1e-12


class Description(NamedTuple):
    features: Array  # FEATURE [features], with the places for compound ones first
    # All counts fade. float64 [features + 1, unmet or met, classes]: the last entry is met by every row.
    counts: Array
    histogram: Array  # float64 [codes, classes], for the cuts
    clock: Array  # CLOCK [1]
    offsets: Array  # int64 [columns + 1]
    edges: Array  # float64 [columns, 256]


@hot_kernel
def correlation(counts: Array, number: int) -> tuple[float, bool]:
    """Between a feature and the second class, and whether it is significant."""
    neither, missed = counts[number, 0, 0], counts[number, 0, 1]
    false, both = counts[number, 1, 0], counts[number, 1, 1]
    margins = (neither + missed) * (false + both) * (neither + false) * (missed + both)
    phi = (both * neither - false * missed) / math.sqrt(margins) if margins > 0 else 0.0
    return phi, (neither + missed + false + both) * phi**2 > _LEAST_EVIDENCE


@hot_kernel
def likelihood_ratio(counts: Array, number: int, side: int) -> float:
    """Logical sufficiency for the side that meets a feature, and logical necessity for the other.

    Each class gets one more row, which follows both classes together.
    """
    negatives, positives = counts[number, 0, 0] + counts[number, 1, 0], counts[number, 0, 1] + counts[number, 1, 1]
    share = (counts[number, side, 0] + counts[number, side, 1] + 0.5) / (negatives + positives + 1)
    return (counts[number, side, 1] + share) / (positives + 1) * (negatives + 1) / (counts[number, side, 0] + share)


@hot_kernel
def _log_odds(features: Array, counts: Array, values: Array, row: int, met: Array) -> float:
    """Of the second class. Fills `met`, int64 [features]."""
    log_odds = math.log((counts[-1, 1, 1] + 0.5) / (counts[-1, 1, 0] + 0.5))
    for number in range(len(features)):
        feature, passed = features[number], 0
        for at in range(feature.part_count):
            simple, own = features[feature.parts[at]], feature.values[at]
            value = values[simple.column, row]
            passes = (
                value <= own if simple.test == AT_MOST else value == own if simple.test == EQUALS else math.isnan(value)
            )
            passed += passes != feature.is_negated[at]
        met[number] = passed >= (1 if feature.needs_any else feature.part_count)
        if feature.status >= ESTABLISHED and not feature.is_superseded and correlation(counts, number)[1]:
            log_odds += math.log(likelihood_ratio(counts, number, met[number]))
    return log_odds


@hot_kernel
def _propose(features: Array, counts: Array, met: Array, needs_any: bool, clock: Array) -> None:
    """After a missed positive, ORs the most sufficient met simple feature to the most sufficient unmet feature.

    After a false alarm, ANDs the most necessary unmet one to the most necessary met one. A simple feature that speaks
    for the first class stands as its negation.
    """
    base, added, base_weight, added_weight, free = _NONE, _NONE, 0.0, 0.0, _NONE
    for number in range(len(features)):
        feature, (phi, is_significant) = features[number], correlation(counts, number)
        free = number if free == _NONE and feature.status == FREE else free
        is_open = feature.status == ESTABLISHED and feature.needs_any == needs_any and feature.part_count < MOST_PARTS
        if not is_significant or not (feature.status == SIMPLE or (is_open and phi > 0)):
            continue
        weight = abs(math.log(likelihood_ratio(counts, number, as_int64(needs_any == (phi > 0)))))
        # An OR grows from what missed the row, and an AND from what let it through.
        if (met[number] == (phi > 0)) != needs_any:
            base, base_weight = (number, weight) if weight > base_weight else (base, base_weight)
        elif feature.status == SIMPLE and weight > added_weight:
            added, added_weight = number, weight
    if min(base, added, free) == _NONE:
        return
    features[free] = features[base]
    new, last = features[free], features[base].part_count
    new.is_negated[0] ^= new.status == SIMPLE and correlation(counts, base)[0] < 0
    new.parts[last], new.values[last] = added, features[added].values[0]
    new.is_negated[last], new.status, new.part_count = correlation(counts, added)[0] < 0, FREE, 0
    for other in features:
        shared = 0
        for at in range(other.part_count):
            for own in range(last + 1):
                shared += other.parts[at] == new.parts[own] and other.is_negated[at] == new.is_negated[own]
        if shared == other.part_count == last + 1 and other.needs_any == needs_any:
            return
    new.status, new.parent, new.needs_any, new.part_count = ON_TRIAL, base, needs_any, last + 1
    for cell in range(4):
        counts[free, cell // 2, cell % 2] = 0
    clock[0].proposed += 1


@hot_kernel
def _judge(features: Array, counts: Array, number: int, clock: Array) -> None:
    """A compound feature is established once it beats both features that it joins, and goes when it falls behind."""
    feature, (phi, is_significant) = features[number], correlation(counts, number)
    last_part = feature.parts[feature.part_count - 1]
    lead = phi - max(abs(correlation(counts, feature.parent)[0]), abs(correlation(counts, last_part)[0]))
    own = counts[number]
    rarer_rows = min(own[0, 0] + own[1, 0], own[0, 1] + own[1, 1])
    if lead > _LEAST_LEAD and is_significant:
        feature.status = ESTABLISHED
    elif lead < 0 if feature.status == ESTABLISHED else rarer_rows >= _TRIAL_ROWS:
        clock[0].retracted += feature.status == ESTABLISHED
        feature.status, feature.part_count = FREE, 0
        for other in features:
            other.parent = feature.parent if other.parent == number else other.parent


@hot_kernel
def _move_cut(description: Description, number: int) -> None:
    """To the edge that parts the classes best, unless new bins have left the column with too few rows."""
    feature, counts = description.features[number], description.counts[number]
    cells = description.histogram[description.offsets[feature.column] : description.offsets[feature.column + 1]]
    negatives = positives = left_negatives = left_positives = best = 0.0
    for code in range(len(cells)):
        negatives, positives = negatives + cells[code, 0], positives + cells[code, 1]
    rows = negatives + positives
    if rows < min((counts[0, 0] + counts[0, 1] + counts[1, 0] + counts[1, 1]) / 2, _ROWS_TO_MOVE_A_CUT):
        return
    for code in range(1, len(cells) - 1):
        left_negatives, left_positives = left_negatives + cells[code, 0], left_positives + cells[code, 1]
        left = left_negatives + left_positives
        merit = (left_positives * negatives - left_negatives * positives) ** 2 / ((left + 0.5) * (rows - left + 0.5))
        if merit > best:
            best, feature.values[0] = merit, description.edges[feature.column, code - 1]
            counts[0, 0], counts[0, 1] = negatives - left_negatives, positives - left_positives
            counts[1, 0], counts[1, 1] = left_negatives, left_positives


@kernel
def _fade(cells: Array, factor: float) -> None:
    for at in range(len(cells)):
        # Arithmetic on denormal numbers is slow.
        cells[at] = cells[at] * factor if cells[at] > _FADED_OUT else 0.0


@kernel
def score_then_learn(
    description: Description, scored: Array, values: Array, codes: Array, labels: Array, fading: float
) -> Array:
    """The log odds of each row of `scored`, just before the same row of `values` is learnt. Either may have none."""
    features, counts, histogram, clock, offsets, _ = description
    log_odds, met = np.empty(scored.shape[1]), np.ones(len(counts), np.int64)
    for row in range(max(len(log_odds), len(labels))):
        if row < len(log_odds):
            log_odds[row] = _log_odds(features, counts, scored, row, met)
        if row >= len(labels):
            continue
        label = labels[row]
        is_wrong = (_log_odds(features, counts, values, row, met) > 0) != label
        if is_wrong:
            _fade(counts.reshape(-1), 1 - fading)
            _fade(histogram.reshape(-1), 1 - fading)
        for number in range(len(counts)):
            counts[number, met[number], label] += 1
        for column in range(len(values)):
            histogram[offsets[column] + codes[row, column], label] += 1
        if is_wrong:
            _propose(features, counts, met, label == 1, clock)
        clock[0].rows += 1
        if clock[0].rows < clock[0].next_review:
            continue
        clock[0].next_review = clock[0].rows + min(clock[0].rows // 64, _MOST_ROWS_BETWEEN_REVIEWS)
        for number in range(len(features)):
            if features[number].status == SIMPLE and features[number].test == AT_MOST:
                _move_cut(description, number)
            elif FREE < features[number].status < SIMPLE:
                _judge(features, counts, number, clock)
            features[number].is_superseded = False
        for feature in features:
            if feature.status == ESTABLISHED:
                features[feature.parent].is_superseded = True
                features[feature.parts[feature.part_count - 1]].is_superseded = True
    return log_odds
