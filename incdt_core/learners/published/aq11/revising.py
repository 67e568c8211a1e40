"""One step of AQ11: narrow the rules that cover a new row wrongly, then cover the rows that no rule of theirs does."""

import math

import numpy as np

from incdt_core.learners.published.aq11.memory import (
    GONE,
    UNCOVERED,
    Memory,
    cell_of,
    close_gaps,
    keep_extremes,
    matches,
    rows_with,
)
from incdt_core.learners.published.aq11.star import specialise
from incdt_core.runtime.compilation import as_int64, hot_kernel, kernel
from incdt_schemas.arrays import Array


@hot_kernel
def rate(counts: Array, label: int, probabilities: Array) -> float:
    """Fills a rule's probabilities, in which its own class always leads, and returns that class's."""
    own, total = counts[label], 1.0
    for other in range(len(counts)):
        if other != label:
            own, total = max(own, counts[other] + 1), total + counts[other]
    for other in range(len(counts)):
        probabilities[other] = ((own if other == label else counts[other]) + 1 / len(counts)) / (total + own)
    return probabilities[label]


@kernel
def _score(memory: Memory, values: Array, probabilities: Array) -> None:
    rules, best, highest = memory.rule_order[: memory.clock[0].rules], as_int64(GONE), (-1.0, 0.0)
    for at, share in enumerate(matches(memory, rules, values, np.bool_(True))):
        if share >= highest[0]:
            standing = share, rate(memory.counts[rules[at]], memory.rules[rules[at]].label, probabilities)
            best, highest = (rules[at], standing) if standing > highest else (best, highest)
    if best != GONE:
        rate(memory.counts[best], memory.rules[best].label, probabilities)


@kernel
def _forget(memory: Memory, row: int) -> None:
    owner, memory.rows[row].owner = memory.rows[row].owner, GONE
    if owner >= 0:
        keep_extremes(memory, owner)


@hot_kernel
def _copy_of(memory: Memory, cells: Array) -> int:
    """The kept row that no rule could tell from this one, or GONE."""
    values, categorical, offsets = memory.values, memory.categorical, memory.offsets
    for row in memory.row_order[: memory.clock[0].rows]:
        for column in range(len(cells)):
            kept, value = values[row, column], cells[column]
            if kept == value or (math.isnan(kept) and math.isnan(value)):
                continue
            if not categorical[column] or cell_of(categorical, offsets, column, kept) != cell_of(
                categorical, offsets, column, value
            ):
                break
        else:
            return row
    return GONE


@kernel
def _new_rule(memory: Memory, label: int) -> int:
    """One that covers everything. With no room for it, the rule that has been right least often goes."""
    clock, rules = memory.clock[0], memory.rules
    close_gaps(memory)
    if clock.rules == len(rules):
        weakest = memory.rule_order[0]
        for rule in memory.rule_order:
            is_weaker = memory.counts[rule, rules[rule].label] < memory.counts[weakest, rules[weakest].label]
            weakest = rule if is_weaker else weakest
        for row in rows_with(memory, weakest, label):
            memory.rows[row].owner = GONE
        rules[weakest].label = GONE
        close_gaps(memory)
    rule = memory.rule_order[clock.rules]
    rules[rule].label, rules[rule].born, clock.rules = label, clock.rows_seen, clock.rules + 1
    memory.counts[rule] = 0
    memory.tested[rule] = False
    memory.reach.cells[rule] = True
    memory.reach.bounds[rule] = math.nan
    return rule


@kernel
def _cover(memory: Memory, seed: int) -> None:
    """Gives a row to the oldest rule of its class that covers it, or to a new one."""
    rows, rules, label = memory.rows, memory.rules, memory.rows[seed].label
    standing = memory.rule_order[: memory.clock[0].rules]
    for at, share in enumerate(matches(memory, standing, memory.values[seed], np.bool_(False))):
        if share and rules[standing[at]].label == label:
            rows[seed].owner = standing[at]
            keep_extremes(memory, standing[at])
            return
    rule, clock = _new_rule(memory, label), memory.clock[0]
    positives = rows_with(memory, as_int64(GONE), label)
    negatives = np.empty(clock.rules + clock.rows, np.int64)
    count = 0
    for at in range(len(positives)):
        if positives[at] == seed:
            positives[0], positives[at] = seed, positives[0]
    for other in memory.rule_order[: clock.rules]:
        if rules[other].label != label:
            negatives[count], count = other, count + 1
    for row in memory.row_order[: clock.rows]:
        if rows[row].owner == UNCOVERED and rows[row].label != label:
            negatives[count], count = -1 - row, count + 1
    is_covered, keeps_a_row = specialise(memory, rule, positives, negatives[:count]), np.zeros(len(rules), np.bool_)
    for at, row in enumerate(positives):
        if not is_covered[at] and rows[row].owner >= 0:
            keeps_a_row[rows[row].owner] = True
    # It also takes the place of each rule whose rows it covers whole.
    for at, row in enumerate(positives):
        owner = rows[row].owner
        if row == seed or (is_covered[at] and (owner == UNCOVERED or not keeps_a_row[owner])):
            rows[row].owner, memory.counts[rule, label] = rule, memory.counts[rule, label] + 1
            if owner >= 0:
                rules[owner].label = GONE
    keep_extremes(memory, rule)


@kernel
def _learn(memory: Memory, values: Array, label: int, lifetime: int) -> None:
    clock, rows, rules = memory.clock[0], memory.rows, memory.rules
    clock.rows_seen += 1
    while clock.rows == len(rows) or (clock.rows and clock.rows_seen - rows[memory.row_order[0]].born >= lifetime):
        _forget(memory, memory.row_order[0])
        close_gaps(memory)
    standing = memory.rule_order[: clock.rules]
    shares, copy = matches(memory, standing, values, np.bool_(False)), _copy_of(memory, values)
    for at, rule in enumerate(standing):
        memory.counts[rule, label] += shares[at] == 1
    if copy != GONE and rows[copy].label == label:
        # The copy stands for the new row, and becomes the newest.
        rows[copy].born, rows[copy].is_confirmed, order = clock.rows_seen, True, memory.row_order
        for at in range(clock.rows - 1):
            if order[at] == copy:
                order[at], order[at + 1] = order[at + 1], copy
        return
    if copy != GONE and rows[copy].is_confirmed:
        rows[copy].is_confirmed = False
        return
    if copy != GONE:
        _forget(memory, copy)
    new, clock.rows = memory.row_order[clock.rows], clock.rows + 1
    rows[new].owner, rows[new].label, rows[new].born, rows[new].is_confirmed = UNCOVERED, label, clock.rows_seen, False
    for column in range(len(values)):
        memory.values[new, column] = values[column]
    for at, rule in enumerate(standing):
        if shares[at] == 1 and rules[rule].label != label and rules[rule].label != GONE:
            own = rows_with(memory, rule, label)
            for place, is_covered in enumerate(specialise(memory, rule, own, np.full(1, -1 - new))):
                rows[own[place]].owner = rule if is_covered else UNCOVERED
            keep_extremes(memory, rule)
    for row in rows_with(memory, as_int64(UNCOVERED), label):
        if rows[row].owner == UNCOVERED:
            _cover(memory, row)
    close_gaps(memory)


@kernel
def score_then_learn(memory: Memory, scored: Array, learnt: Array, labels: Array, lifetime: int) -> Array:
    """The probabilities of each row of `scored`, just before the same row of `learnt` is learnt. Either may have none.

    Both are float64 [rows, columns].
    """
    probabilities = np.full((len(scored), memory.counts.shape[1]), 1 / memory.counts.shape[1])
    for row in range(max(len(scored), len(learnt))):
        if row < len(scored):
            _score(memory, scored[row], probabilities[row])
        if row < len(learnt):
            _learn(memory, learnt[row], as_int64(labels[row]), lifetime)
    return probabilities
