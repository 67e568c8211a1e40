"""Leaves that follow recent rows: a small logistic regression in each, which learns its own learning rates.

A leaf takes one gradient step a row. Beside each weight it keeps a trace of its recent steps. When the rows keep asking
for more of what the traces hold, the concept is moving and the rate rises; when they undo it, that was noise and the
rate falls. This is Sutton's IDBD (1992), with one rate for the weights and one for the intercepts.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.adaptive.arena import Arena, Cells, Fields, Record, Task, judge
from incdt_core.learners.adaptive.leaf_models import NUMERIC_CELLS, Leaves, is_number, standard_values
from incdt_core.models.tree_predictor import softmax
from incdt_core.runtime.compilation import as_int64, hot_helper
from incdt_core.runtime.logarithms import stable_exp, stable_log
from incdt_core.statistics.bayes import bayes_cells
from incdt_schemas.arrays import Array, require
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding

# The first rows of a model. RECENT holds the classes' shares of recent rows, which only descriptions use.
RECENT, INTERCEPT, INTERCEPT_TRACE = 0, 1, 2
_FIRST_ROWS = 3
# Then each term has a row of weights and a row of traces. A number's slope also has the mean of its values at the leaf
# and their variance less 1, in the first cell of two more rows.
TRACE, MEAN, VARIANCE = 1, 2, 3
_SLOPE_ROWS, _LEVEL_ROWS = 4, 2

_RECENT_ROWS = 500
# A rate is how far one step moves the logit of its own row, for each unit of residual.
FIRST_RATE, FIRST_INTERCEPT_RATE = 1.0, 0.1
_RATES, _INTERCEPT_RATES = (0.005, 10.0), (0.001, 4.0)
_RATE_OF_RATES = 0.1
_TRACE_FADING = 0.001
# A new child has something to learn, however settled its parent was, and its numbers have a narrower range.
_CHILD_RATE, _CHILD_INTERCEPT_RATE = 0.1, 0.05
_CHILD_ROWS = 8
_MOMENT_ROWS = 200
# Of a column's variance over the whole table, so that a number which barely moves at a leaf gets no wild slope.
_LEAST_VARIANCE = 0.01
# A class that is this nearly right only has its intercept moved. With many classes, that is most of them.
_LEAST_RESIDUAL = 0.001

TERM = np.dtype((np.record, [("value", np.float64), ("row", np.uint32), ("is_slope", np.bool_)]), align=True)


class LinearLayout(NamedTuple):
    term_of_code: Array  # TERM [codes of all columns]; empty where leaves have intercepts only
    # Scratch.
    terms: Array  # TERM [columns]: those of the current row
    deviations: Array  # float64 [columns]: each term's value, less its mean at the leaf
    directions: Array  # float64 [columns]: the same over its variance


class LinearLeaves(Leaves):
    node_fields: ClassVar[Fields] = [("learnt_rows", np.int64), ("rate", np.float64), ("intercept_rate", np.float64)]

    def __init__(self, encoding: Encoding, *, has_terms: bool) -> None:
        columns = encoding.columns if has_terms else ()
        cell_of_code = bayes_cells(encoding, NUMERIC_CELLS)[0]
        self.cell_of_code = cell_of_code if has_terms else cell_of_code[:0]
        terms = np.zeros(len(self.cell_of_code), TERM)
        self.row_offsets = np.full(len(encoding.columns) + 1, _FIRST_ROWS)
        for position, column in enumerate(columns):
            codes, first = slice(*encoding.code_offsets[position : position + 2]), self.row_offsets[position]
            self.row_offsets[position + 1] = first + _fill_terms(terms[codes], column, cell_of_code[codes], first)
        self.model_rows = int(self.row_offsets[-1])
        self._slope_rows = np.unique(terms["row"][terms["is_slope"]]).astype(np.int64)
        self._first_column_cells = int(self.cell_of_code[encoding.code_offsets[1] - 1]) + 1 if columns else 0
        self.layout = LinearLayout(terms, np.zeros(len(columns), TERM), np.zeros(len(columns)), np.zeros(len(columns)))

    def check(self, nodes: Array, models: Array) -> None:
        require(nodes["learnt_rows"] >= 0, "a count is negative")
        require(models[:, RECENT] >= 0, "a class's share is negative")
        require(models[:, self._slope_rows + VARIANCE] >= -1, "a variance is negative")

    def counts(self, arena: Arena, leaves: Array) -> Array:
        rows = arena.counts[leaves].sum(axis=1, keepdims=True)
        return (rows * arena.models[leaves, RECENT]).round().astype(np.int64)

    def export(self, arena: Arena, leaves: Array) -> tuple[Array, Array, Array]:
        models, class_count = arena.models[leaves], arena.counts.shape[1]
        if not self.cell_count:
            odds = stable_exp(models[:, INTERCEPT] - models[:, INTERCEPT].max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True), np.zeros(len(leaves), np.bool_), np.zeros(0)
        # A leaf shows its recent classes, and its table holds the rest of the score.
        shares = models[:, RECENT] + 1 / (class_count * _RECENT_ROWS)
        shares /= shares.sum(axis=1, keepdims=True)
        terms = self.of_cells(self.layout.term_of_code)
        tables = models[:, terms["row"]] * terms["value"][:, np.newaxis]
        tables[:, : self._first_column_cells] += (models[:, INTERCEPT] - stable_log(shares))[:, np.newaxis]
        return shares, np.ones(len(leaves), np.bool_), tables

    def revised(self, models: Array, revision: Revision, new: Leaves) -> Array:
        assert isinstance(new, LinearLeaves)
        lost = self._slope_rows[revision.cleared[np.searchsorted(self.row_offsets, self._slope_rows, "right") - 1]]
        # A slope that goes leaves its average effect behind.
        models[:, INTERCEPT] += (models[:, lost] * models[:, lost + MEAN, :1]).sum(axis=1)
        revised = super().revised(models, revision, new)
        moments = (new._slope_rows[:, np.newaxis] + [MEAN, VARIANCE]).ravel().astype(np.int64)
        revised[:, moments] = np.roll(revised[:, moments], -revision.class_positions[0], axis=2)
        # A new class starts as unlikely as a leaf's least likely one, or as a rare one where there was only one.
        is_new = np.isin(np.arange(revision.new.class_count), revision.class_positions, invert=True)
        typical = models[:, INTERCEPT] + (models[:, self._slope_rows] * models[:, self._slope_rows + MEAN, :1]).sum(
            axis=1
        )
        revised[:, INTERCEPT, is_new] = np.minimum(typical.min(axis=1), typical.max(axis=1) - 3)[:, np.newaxis]
        return revised


def _fill_terms(terms: Array, column: Column, cells: Array, first_row: int) -> int:
    """Sets the term of each of a column's codes. Returns how many rows of a model they take."""
    if not is_number(column):
        terms["row"], terms["value"] = first_row + _LEVEL_ROWS * np.arange(len(terms)), 1
        # The lower of two numbers needs no term, which keeps tables of flags sparse.
        terms["value"][1] = column.is_categorical
        return _LEVEL_ROWS * len(terms)
    terms["row"], terms["is_slope"] = first_row, True
    terms["value"] = standard_values(column, cells)
    terms[0] = (1, first_row + _SLOPE_ROWS, False)
    return _SLOPE_ROWS + _LEVEL_ROWS


@hot_helper
def read_terms(offsets: Array, linear: LinearLayout, cells: Cells, row: int) -> int:
    """Fills `linear.terms` with those of the row that count, and returns how many."""
    count, at = np.uint64(0), np.uint64(row)
    for column in range(np.uint64(len(linear.terms))):
        term = linear.term_of_code[np.uint64(offsets[column]) + cells.codes[at, column]]
        linear.terms[count] = term
        count += np.uint64(term.is_slope | (term.value != 0))
    return as_int64(count)


@hot_helper
def score_terms(arena: Arena, linear: LinearLayout, leaf: int, term_count: int) -> None:
    """Fills `arena.probabilities`."""
    model, logits = arena.models[leaf], arena.probabilities
    for label in range(np.uint64(len(logits))):
        logit = model[INTERCEPT, label]
        for at in range(np.uint64(term_count)):
            logit += model[linear.terms[at].row, label] * linear.terms[at].value
        logits[label] = logit
    softmax(logits, logits)


@hot_helper
def inherit(arena: Arena, parent: int, child: int, counts: Array) -> None:
    """A new child goes on from its parent's model. `counts` are the rows on its side that made the split."""
    above, node, rows = arena.nodes[parent], arena.nodes[child], 0
    source, target = arena.models[parent].flat, arena.models[child].flat
    for at in range(arena.models[parent].size):
        target[at] = source[at]
    for label in range(len(counts)):
        rows += counts[label]
    for label in range(len(counts)):
        arena.counts[child, label], arena.models[child, RECENT, label] = counts[label], counts[label] / rows
    node.learnt_rows = min(rows, _CHILD_ROWS)
    node.rate, node.intercept_rate = max(above.rate, _CHILD_RATE), max(above.intercept_rate, _CHILD_INTERCEPT_RATE)


@hot_helper
def _standardise(linear: LinearLayout, term_count: int, model: Array, fading: float) -> tuple[float, float]:
    """Aims the step as if each number had mean 0 and variance 1 at this leaf, however narrow its range there.

    Returns how far a unit step moves this row's logit, and what the intercept must take back for the means.
    """
    length, mean_shift = 1.0, 0.0
    for at in range(np.uint64(term_count)):
        term = linear.terms[at]
        deviation = direction = term.value
        if term.is_slope:
            mean_row, variance_row = term.row + np.uint32(MEAN), term.row + np.uint32(VARIANCE)
            mean = model[mean_row, 0]
            deviation = term.value - mean
            model[mean_row, 0] = mean + fading * deviation
            model[variance_row, 0] += fading * (deviation**2 - 1 - model[variance_row, 0])
            direction = deviation / (model[variance_row, 0] + 1 + _LEAST_VARIANCE)
            mean_shift += direction * mean
        linear.deviations[at], linear.directions[at] = deviation, direction
        length += deviation * direction
    return length, mean_shift


@hot_helper
def judge_and_learn(arena: Arena, linear: LinearLayout, term_count: int, task: Task, step: Record, row: int) -> None:
    """For the row whose terms `read_terms` has read."""
    score_terms(arena, linear, step.node, term_count)
    judge(arena, task, step, row)
    node, model, own = arena.nodes[step.node], arena.models[step.node], np.uint64(task.learnt.labels[row])
    node.learnt_rows += 1
    length, mean_shift = _standardise(linear, term_count, model, 1 / min(node.learnt_rows + 1, _MOMENT_ROWS))
    rate, fading, pull, intercept_pull = node.rate / length, 1 / min(node.learnt_rows, _RECENT_ROWS), 0.0, 0.0
    for label in range(np.uint64(len(arena.probabilities))):
        probability = arena.probabilities[label]
        residual, curvature = (label == own) - probability, probability * (1 - probability)
        model[RECENT, label] = _flushed(model[RECENT, label] + fading * ((label == own) - model[RECENT, label]))
        trace, keep = model[INTERCEPT_TRACE, label], max(1 - node.intercept_rate * curvature - _TRACE_FADING, 0.0)
        intercept_pull += residual * trace
        model[INTERCEPT, label] += node.intercept_rate * residual
        model[INTERCEPT_TRACE, label] = _flushed(keep * trace + node.intercept_rate * residual)
        if abs(residual) < _LEAST_RESIDUAL:
            continue
        along_traces, keep = 0.0, max(1 - rate * curvature - _TRACE_FADING, 0.0)
        for at in range(np.uint64(term_count)):
            weights, change = linear.terms[at].row, rate * residual * linear.directions[at]
            trace = model[weights + np.uint32(TRACE), label]
            along_traces += trace * linear.deviations[at]
            model[weights, label] += change
            model[weights + np.uint32(TRACE), label] = keep * trace + change
        pull += residual * along_traces
        model[INTERCEPT, label] -= rate * residual * mean_shift
    node.rate = _steered(node.rate, pull, _RATES)
    node.intercept_rate = _steered(node.intercept_rate, intercept_pull, _INTERCEPT_RATES)


@hot_helper
def _flushed(value: float) -> float:
    """What fades for ever would end as a subnormal number, which processors are slow at."""
    return value if abs(value) > 1e-100 else 0.0


@hot_helper
def _steered(rate: float, pull: float, limits: tuple[float, float]) -> float:
    """`pull` is how fast the loss falls as the rate's logarithm rises."""
    return min(max(rate * (1 + min(max(_RATE_OF_RATES * pull, -0.5), 0.5)), limits[0]), limits[1])
