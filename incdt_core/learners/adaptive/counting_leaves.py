"""Leaves that score by their class counts, or by naive Bayes while that has been right at least as often.

Numbers are taken as normal within a class. Each class also gets one row that follows all classes together, so that a
column which never varies at the leaf says nothing.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from incdt_core.learners.adaptive.arena import (
    LEFT,
    TOP,
    Arena,
    Cells,
    Fields,
    Layout,
    Record,
    Task,
    count_visit,
    follow_child,
    judge,
    likeliest,
    pass_on,
    scoring_node,
)
from incdt_core.learners.adaptive.leaf_models import NUMERIC_CELLS, Leaves, is_number, standard_values
from incdt_core.runtime.compilation import as_int64, hot_helper
from incdt_core.runtime.logarithms import stable_log
from incdt_core.statistics.bayes import bayes_cells
from incdt_schemas.arrays import Array, require
from incdt_schemas.columns.encoding import Encoding

# A model's first row holds counts that the leaf was handed by a split. Then each column has a row of class totals,
# since a revision clears it alone, and a row of counts for each code. All values of a number share one such row,
# which is followed by their sums and the sums of their squares.
HANDED = 0
_SUMS, _SQUARES = 1, 2
_NUMBER_ROWS = 5
# About what rounding to a cell adds.
_LEAST_VARIANCE = 0.001
# A likelihood is at least 1 / rows², so a float holds the product of this many.
_FACTORS_A_PRODUCT = 12

TERM = np.dtype(
    (np.record, [("value", np.float64), ("row", np.uint32), ("totals_row", np.uint32), ("is_number", np.bool_)]),
    align=True,
)


class BayesLayout(NamedTuple):
    term_of_code: Array  # TERM [codes of all columns]; empty without naive Bayes
    logs: Array  # float64 [classes], scratch


class CountingLeaves(Leaves):
    # Rows that naive Bayes got right, less those that the counts did.
    node_fields: ClassVar[Fields] = [("bayes_lead", np.int64)]

    def __init__(self, encoding: Encoding, *, has_bayes: bool) -> None:
        self.cell_of_code = bayes_cells(encoding, NUMERIC_CELLS)[0] if has_bayes else np.zeros(0, np.int32)
        terms, self.row_offsets = np.zeros(len(self.cell_of_code), TERM), np.ones(len(encoding.columns) + 1, np.int64)
        for position, column in enumerate(encoding.columns if has_bayes else ()):
            codes, first = slice(*encoding.code_offsets[position : position + 2]), self.row_offsets[position]
            own, rows = terms[codes], first + 1 + np.arange(column.code_count)
            if is_number(column):
                own["value"] = standard_values(column, self.cell_of_code[codes])
                own["is_number"][1:] = True
                rows[1:] = rows[1]
            own["totals_row"], own["row"] = first, rows
            self.row_offsets[position + 1] = first + (_NUMBER_ROWS if is_number(column) else 1 + len(rows))
        self.model_rows = int(self.row_offsets[-1])
        self.layout = BayesLayout(terms, np.zeros(encoding.class_count))

    def check(self, nodes: Array, models: Array) -> None:
        terms = self.layout.term_of_code
        require(models[:, np.unique([HANDED, *terms["row"], *terms["totals_row"]])] >= 0, "a count is negative")

    def counts(self, arena: Arena, leaves: Array) -> Array:
        return arena.counts[leaves] + arena.models[leaves, HANDED].round().astype(np.int64)

    def export(self, arena: Arena, leaves: Array) -> tuple[Array, Array, Array]:
        counts = arena.counts[leaves] + arena.models[leaves, HANDED] + 1 / arena.counts.shape[1]
        has_table = (arena.nodes["bayes_lead"][leaves] >= 0) & bool(self.cell_count)
        models, terms = arena.models[leaves[has_table]], self.of_cells(self.layout.term_of_code)
        numbers, levels = terms[terms["is_number"]], terms[~terms["is_number"]]
        tables = np.empty((len(models), len(terms), counts.shape[1]))

        def average(sum_rows: Array, count_rows: Array) -> Array:
            sums, rows = models[:, sum_rows], models[:, count_rows]
            return (sums + sums.sum(axis=2, keepdims=True) / rows.sum(axis=2, keepdims=True).clip(1)) / (rows + 1)

        likelihood = average(levels["row"], levels["totals_row"])
        tables[:, ~terms["is_number"]] = stable_log(np.where(likelihood > 0, likelihood, 1))
        mean, square = (average(numbers["row"] + offset, numbers["row"]) for offset in (_SUMS, _SQUARES))
        variance = np.maximum(square - mean**2, 0) + _LEAST_VARIANCE
        tables[:, terms["is_number"]] = (
            -((numbers["value"][:, np.newaxis] - mean) ** 2 / variance + stable_log(variance)) / 2
        )
        return counts / counts.sum(axis=1, keepdims=True), has_table, tables


@hot_helper
def hand_down(arena: Arena, node: Record, counts_by_side: Array, most_rows: float) -> None:
    """Starts new children with the rows that made the split, scaled down to `most_rows` each."""
    for side in range(2):
        scale = min(most_rows / node.rows_by_side[side], 1.0)
        for label in range(counts_by_side.shape[1]):
            arena.models[node.links[side], HANDED, label] = scale * counts_by_side[side, label]


@hot_helper
def _by_counts(arena: Arena, leaf: int) -> None:
    class_count, rows = len(arena.probabilities), 0.0
    for label in range(class_count):
        arena.probabilities[label] = arena.counts[leaf, label] + arena.models[leaf, HANDED, label] + 1 / class_count
        rows += arena.probabilities[label]
    for label in range(class_count):
        arena.probabilities[label] /= rows


@hot_helper
def _total(model: Array, row: int) -> float:
    total = 0.0
    for label in range(np.uint64(model.shape[1])):
        total += model[row, label]
    return total


@hot_helper
def _weigh_number(model: Array, term: Record, factors: Array, logs: Array) -> None:
    sums, squares, rows = term.row + np.uint32(_SUMS), term.row + np.uint32(_SQUARES), max(_total(model, term.row), 1)
    common_mean, common_square = _total(model, sums) / rows, _total(model, squares) / rows
    for label in range(np.uint64(len(factors))):
        weight = 1 / (model[term.row, label] + 1)
        mean = (model[sums, label] + common_mean) * weight
        precision = 1 / (max((model[squares, label] + common_square) * weight - mean**2, 0.0) + _LEAST_VARIANCE)
        factors[label] *= math.sqrt(precision)
        logs[label] -= (term.value - mean) ** 2 * precision / 2


@hot_helper
def _by_bayes(arena: Arena, offsets: Array, bayes: BayesLayout, leaf: int, cells: Cells, row: int) -> None:
    """Goes on from the counts' probabilities. Factors are multiplied while they can be, since logarithms are slow."""
    model, factors, logs, factor_count = arena.models[leaf], arena.probabilities, bayes.logs, 0
    for label in range(len(factors)):
        logs[label] = 0
    for column in range(np.uint64(len(offsets) - 1)):
        term = bayes.term_of_code[np.uint64(offsets[column]) + cells.codes[np.uint64(row), column]]
        if term.is_number:
            _weigh_number(model, term, factors, logs)
        else:
            in_cell, in_column = _total(model, term.row), _total(model, term.totals_row)
            if not 0 < in_cell < in_column:
                continue
            for label in range(np.uint64(len(factors))):
                factors[label] *= (model[term.row, label] + in_cell / in_column) / (model[term.totals_row, label] + 1)
        factor_count += 1
        if factor_count == _FACTORS_A_PRODUCT:
            factor_count = 0
            for label in range(len(factors)):
                logs[label] += math.log(factors[label])
                factors[label] = 1
    highest, total = -math.inf, 0.0
    for label in range(len(factors)):
        highest = max(highest, logs[label])
    for label in range(len(factors)):
        factors[label] *= math.exp(logs[label] - highest)
        total += factors[label]
    for label in range(len(factors)):
        factors[label] /= total


@hot_helper
def score_at(arena: Arena, offsets: Array, bayes: BayesLayout, leaf: int, cells: Cells, row: int) -> None:
    """Fills `arena.probabilities`."""
    _by_counts(arena, leaf)
    if len(bayes.term_of_code) and arena.nodes[leaf].bayes_lead >= 0:
        _by_bayes(arena, offsets, bayes, leaf, cells, row)


@hot_helper
def score_ahead(arena: Arena, layout: Layout, bayes: BayesLayout, task: Task, row: int) -> None:
    """Scores the task's own row, where that is not the row that is learnt."""
    if task.scores_ahead:
        leaf = scoring_node(arena, layout, arena.nodes[TOP].links[LEFT], task.scored, row)
        score_at(arena, layout.offsets, bayes, leaf, task.scored, row)
        pass_on(arena, task, row)


@hot_helper
def visit(arena: Arena, offsets: Array, bayes: BayesLayout, task: Task, step: Record, row: int) -> None:
    """Records how the step's node did on the row, and counts the row there. A leaf also learns it."""
    if step.child_step:
        follow_child(arena, step)
    # The same call twice, so that the compiler makes a copy that knows the length of its loops.
    elif len(arena.probabilities) == 2 and arena.counts.shape[1] == 2 and arena.models.shape[2] == 2:
        _judge_and_learn(arena, offsets, bayes, task, step, row)
    else:
        _judge_and_learn(arena, offsets, bayes, task, step, row)
    count_visit(arena, step, task.learnt.labels[row])


@hot_helper
def _judge_and_learn(arena: Arena, offsets: Array, bayes: BayesLayout, task: Task, step: Record, row: int) -> None:
    _by_counts(arena, step.node)
    judge(arena, task, step, row)
    if not len(bayes.term_of_code):
        return
    node, counts_were_wrong, label = arena.nodes[step.node], step.is_wrong, np.uint64(task.learnt.labels[row])
    _by_bayes(arena, offsets, bayes, step.node, task.learnt, row)
    if node.bayes_lead >= 0:
        judge(arena, task, step, row)
    node.bayes_lead += as_int64(counts_were_wrong) - (likeliest(arena.probabilities) != task.learnt.labels[row])
    model = arena.models[step.node]
    for column in range(np.uint64(len(offsets) - 1)):
        term = bayes.term_of_code[np.uint64(offsets[column]) + task.learnt.codes[np.uint64(row), column]]
        model[term.row, label] += 1
        model[term.totals_row, label] += 1
        if term.is_number:
            model[term.row + np.uint32(_SUMS), label] += term.value
            model[term.row + np.uint32(_SQUARES), label] += term.value**2
