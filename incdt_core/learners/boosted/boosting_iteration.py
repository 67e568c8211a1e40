"""Boosts on rows in memory. An *iteration* adds trees that grow from the same gradients: one for each class or more."""

import dataclasses
import math
import queue
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from incdt_core.learners.boosted.gradient_sampling import draw
from incdt_core.learners.boosted.gradients import TWEEDIE, Objective, fill_gradients, gradients_of, row_losses
from incdt_core.learners.boosted.grower import GrownTree, grow
from incdt_core.learners.boosted.histograms import CELL_BYTES
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.learners.boosted.splitting import Columns, Limits
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_predictor import Tests, add_scores_of
from incdt_core.runtime.hashing import row_hashes
from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding

_MOST_SAMPLED_ROWS = 200_000
# Where the trees leave nearly all of the label unexplained, effects are small and wide. Then a tree has about this many
# leaves, and their L2 penalty is this share of the sum of all hessians.
_LEAVES_IN_NOISE = 24
_L2_SHARE_IN_NOISE = 0.01
# Fewer rows cannot show such small effects, and the test of each split already keeps their trees small.
_ROWS_FOR_THE_FULL_L2 = 1_000_000
# Where no rounds follow, no fresh rows can show that larger trees would pay. So once the trees explain over half of
# the label, their splits need less evidence.
_LEAST_STRICTNESS = 0.15
# Under the Tweedie loss, rows with small means have small gradients and matter as much. They get this much of an even
# chance of being drawn.
_LEAST_PART_OF_EVEN_CHANCE = 0.25
_PROBED_ROWS = 10_000
_WEIGHED_ROWS = 50_000
_ROWS_WORTH_THREADS = 20_000
# Values are whole multiples of this, so that their sums are exact in any order.
_VALUE_UNIT = 2.0**-28


def exact(values: Array) -> Array:
    return np.rint(values / _VALUE_UNIT) * _VALUE_UNIT


def constant_scores(baseline: Array, rows: int) -> Array:
    """float64 [outputs, rows]."""
    return np.repeat(baseline[:, np.newaxis], rows, axis=1)


class NewTrees(NamedTuple):
    """With what later rows need in order to correct them."""

    trees: Ensemble
    iteration: Array  # int64 [trees], rising
    # By leaf: the sum of hessians behind its value, and the range in which the value keeps its tree monotone.
    hessian: Array
    low: Array
    high: Array

    @classmethod
    def joined(cls, parts: Iterable["NewTrees"]) -> Self:
        trees, *others = zip((Ensemble.empty(), np.zeros(0, np.int64), *np.zeros((3, 0))), *parts, strict=True)
        return cls(Ensemble.joined(trees), *map(np.concatenate, others))


@dataclasses.dataclass(frozen=True)
class IterationParams:
    encoding: Encoding
    objective: Objective
    limits: Limits
    learning_rate: float
    # The output of each tree in an iteration.
    outputs: tuple[int, ...]
    directions: Array
    # Of the table, and float64 [columns].
    design_effect: float
    column_effects: Array
    seed: int
    # Of the columns for each tree, and of the rows if all had the same gradient.
    column_share: float
    row_share: float
    # For the trees that grow at once.
    histogram_bytes: int
    # Whether `limits.l2` is only the least, and grows with the noise.
    adapts_l2: bool
    # Whether splits need less evidence as the trees explain more.
    eases: bool = False


class BoostingLoop:
    """`scores` are float64 [outputs, rows], and are kept up to date. A row with no weight is only scored."""

    def __init__(
        self, params: IterationParams, rows: PoolRows, by_column: Array, scores: Array, baseline: Array
    ) -> None:
        self._params, self._rows, self._by_column, self.scores = params, rows, by_column, scores
        self._gradients, self._hessians = np.zeros((2, *scores.shape), np.float32)
        self._add(Ensemble.empty())
        self._code_counts = np.diff(params.encoding.code_offsets)
        # A column with one code, or with one and none missing, can split nothing.
        self._useful = np.flatnonzero(by_column.min(axis=1, initial=255) < by_column.max(axis=1, initial=0))
        # Always a float, or a large pool would compile `draw` a second time.
        self._wanted = float(min(params.row_share * np.count_nonzero(rows.weights), _MOST_SAMPLED_ROWS))
        even_chance = min(self._wanted / (int(np.count_nonzero(rows.weights)) or 1), 1)
        self._least_chance = np.float32(_LEAST_PART_OF_EVEN_CHANCE * even_chance * (params.objective.kind == TWEEDIE))
        stride = rows.count // _WEIGHED_ROWS + 1
        self._weight = max(math.fsum(rows.weights[::stride]) * stride, 1e-300)

        leaf_bytes = CELL_BYTES * int(self._code_counts[self._useful].sum()) or 1
        most_leaves = min(params.limits.max_leaves, max(params.histogram_bytes // leaf_bytes, 2))
        self._limits = params.limits._replace(max_leaves=most_leaves)
        is_large = rows.count >= _ROWS_WORTH_THREADS
        self._threads = max(2 * params.histogram_bytes // (most_leaves * leaf_bytes), 1) if is_large else 1
        self._buffers: queue.SimpleQueue[Array] = queue.SimpleQueue()
        self._buffer_size = most_leaves * leaf_bytes // 4

        self._probed = slice(None, None, rows.count // _PROBED_ROWS + 1)
        labels, weights = rows.labels[self._probed].copy(), rows.weights[self._probed].copy()
        gradients, _ = gradients_of(params.objective, constant_scores(baseline, len(labels)), labels, weights)
        self._first_errors = np.abs(gradients).sum(axis=1, dtype=np.float64)

    def iterate(self, number: int) -> NewTrees:
        """`number` decides the rows and columns that are drawn."""
        outputs = list(enumerate(self._params.outputs)) if len(self._useful) and self._wanted else []
        grown = map_in_threads(lambda placed: self._grow(number, *placed), outputs, self._threads)
        new = NewTrees.joined(tree for tree in grown if len(tree.trees.leaf))
        self._add(new.trees)
        return new

    def losses(self, rows: Array) -> Array:
        return row_losses(self._params.objective, self.scores, self._rows.labels, rows)

    def _add(self, trees: Ensemble) -> None:
        tests = Tests.of(trees, self._params.encoding)
        labelled = self._params.objective, self.scores, self._rows.labels, self._rows.weights

        def update(part: slice) -> None:
            add_scores_of(tests, self._by_column, part.start, part.stop, self.scores)
            fill_gradients(*labelled, part.start, part.stop, self._gradients, self._hessians)

        map_in_threads(update, even_ranges(self._rows.count, 2 * len(self.scores)))

    def _limits_for(self, output: int) -> Limits:
        errors = np.abs(self._gradients[output, self._probed]).sum(dtype=np.float64)
        hessian = np.abs(self._hessians[output, self._probed]).sum(dtype=np.float64)
        # Rounded, so that the last digit of a sum cannot change a tree.
        unexplained = round(min(errors / (self._first_errors[output] or 1), 1.0), 2)
        cubed = max(unexplained * unexplained * unexplained, 1e-3)
        share = _L2_SHARE_IN_NOISE * min(self._rows.count / _ROWS_FOR_THE_FULL_L2, 1)
        l2 = float(f"{share * cubed * unexplained * hessian * self._probed.step:.2e}") * self._params.adapts_l2
        strictness = min(max(2 * unexplained, _LEAST_STRICTNESS), 1) if self._params.eases else 1
        limits = self._limits
        return limits._replace(
            max_leaves=min(limits.max_leaves, int(_LEAVES_IN_NOISE / cubed)),
            l2=max(limits.l2, l2),
            evidence=limits.evidence * strictness,
            choice_cost=limits.choice_cost * strictness,
            least_share=limits.least_share * strictness,
        )

    def _grow(self, number: int, place: int, output: int) -> NewTrees:
        params, useful = self._params, self._useful
        key, *hashes = row_hashes(params.seed, number * len(params.outputs) + place, range(len(useful) + 1))
        chosen = np.sort(useful[np.argsort(hashes)[: math.ceil(params.column_share * len(useful))]])
        derivatives = self._gradients[output], self._hessians[output]
        sample = draw(self._rows.codes, *derivatives, chosen, self._wanted, self._least_chance, key)
        offsets = np.concatenate([[0], np.cumsum(self._code_counts[chosen])])
        by_column = params.encoding.categorical, params.directions, params.column_effects
        columns = Columns(offsets, *(array[chosen] for array in by_column))
        try:
            buffer = self._buffers.get_nowait()
        except queue.Empty:
            buffer = np.empty(self._buffer_size, np.int32)
        histograms = buffer[: self._limits.max_leaves * offsets[-1] * 4].reshape(self._limits.max_leaves, -1, 4)
        tree = GrownTree.first(*grow(sample, columns, self._limits_for(output), histograms))
        self._buffers.put(buffer)
        value, low, high = (exact(each * params.learning_rate) for each in (tree.value, tree.low, tree.high))
        trees = Ensemble(
            output=np.array([output], np.int32),
            leaf_count=np.array([len(value)], np.int32),
            leaf=tree.leaf,
            column=chosen[tree.place].astype(np.int32),
            cut=tree.cut,
            gain=np.minimum(tree.gain * params.learning_rate / self._weight, 1e30).astype(np.float32),
            right_codes=tree.right_codes,
            value=value,
            share=np.ones(len(value), np.float32),
        )
        return NewTrees(trees, np.array([number]), tree.hessian, low, high)
