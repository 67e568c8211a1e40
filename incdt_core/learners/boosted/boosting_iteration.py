"""Boosts on rows in memory. An *iteration* adds trees that grow from the same gradients: one for each class or more."""

import dataclasses
import math
import queue
from typing import NamedTuple

import numpy as np

from incdt_core.learners.boosted.capacity import Capacity
from incdt_core.learners.boosted.gradient_sampling import draw
from incdt_core.learners.boosted.gradient_sums import COPIES, copy_of
from incdt_core.learners.boosted.gradients import TWEEDIE, Objective, fill_gradients, gradients_of, row_losses
from incdt_core.learners.boosted.grower import GrownTree, grow
from incdt_core.learners.boosted.histograms import CELL_BYTES
from incdt_core.learners.boosted.new_trees import NewTrees, exact
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.learners.boosted.splitting import Columns, Limits
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_predictor import Tests, add_values, find_leaves
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.hashing import row_hashes
from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_schemas.arrays import Array, offsets_of
from incdt_schemas.columns.encoding import Encoding

# For a tree at the lowest level of `Capacity`. At the others, twice as many times the level.
_MOST_SAMPLED_ROWS = 200_000
# With more they overfit, and with fewer they miss columns that matter only together.
_COLUMN_SHARE_OF_LARGE_TREES = 0.75
# Where the trees leave nearly all of the label unexplained, effects are small and wide. Then a tree of the lowest level
# has about this many leaves, and their L2 penalty is this share of the sum of all hessians.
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
# Their scores and gradients stay in the processor's cache.
_UPDATED_ROWS = 16_384


def constant_scores(baseline: Array, rows: int) -> Array:
    """float64 [outputs, rows]."""
    return np.repeat(baseline[:, np.newaxis], rows, axis=1)


@dataclasses.dataclass(frozen=True)
class IterationParams:
    encoding: Encoding
    objective: Objective
    limits: Limits
    # That of the lowest level, and the most for any.
    learning_rate: float
    highest_rate: float
    # The setting, which scales the bound for a split by all rows.
    evidence: float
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
    # The level rises only from this iteration on.
    small_iterations: float = 0

    def rate_at(self, capacity: Capacity) -> float:
        return capacity.learning_rate(self.learning_rate, self.highest_rate)

    def boosting_at(self, capacity: Capacity) -> float:
        """How far an iteration goes: the sum of its learning rates for one output."""
        return self.rate_at(capacity) * max(len(self.outputs) // max(len(set(self.outputs)), 1), 1)


class Holdout(NamedTuple):
    """The rows that a loop only scores, with their own weights."""

    positions: Array
    rows: PoolRows


class BoostingLoop:
    """`scores` are float64 [outputs, rows], and are kept up to date. A row with no weight is only scored.

    The rows of a `holdout` choose its `capacity`.
    """

    def __init__(
        self,
        params: IterationParams,
        rows: PoolRows,
        by_column: Array,
        scores: Array,
        baseline: Array,
        capacity: Capacity,
        holdout: Holdout | None = None,
    ) -> None:
        self._params, self._rows, self._by_column, self.scores = params, rows, by_column, scores
        self.capacity = capacity
        self._holdout = holdout
        self._derivatives = np.zeros((2, *scores.shape), np.float32)
        self._gradients, self._hessians = self._derivatives
        self._add([])
        self._code_counts = np.diff(params.encoding.code_offsets)
        # A column with one code, or with one and none missing, can split nothing.
        self._useful = np.flatnonzero(by_column.min(axis=1, initial=255) < by_column.max(axis=1, initial=0))
        self._row_count = int(np.count_nonzero(rows.weights))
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
        self._first_errors = np.abs(gradients).sum(axis=1, dtype=np.float64).tolist()

    @property
    def chooses_capacity(self) -> bool:
        return self._holdout is not None and math.isfinite(self._params.small_iterations)

    def iterate(self, number: int) -> NewTrees:
        """`number` decides the rows and columns that are drawn."""
        outputs = list(enumerate(self._params.outputs)) if len(self._useful) and self._row_count else []
        grown = map_in_threads(lambda placed: self._grow(number, *placed), outputs, self._threads)
        grown = [(tree, leaves) for tree, leaves in grown if len(tree.trees.leaf)]
        new = NewTrees.joined([tree for tree, _ in grown])
        if self._holdout and grown and (self.capacity.level or number >= self._params.small_iterations):
            self._judge(new, [leaves for _, leaves in grown], self._holdout)
        self._add(grown)
        return new

    def losses(self, rows: Array) -> Array:
        return row_losses(self._params.objective, self.scores, self._rows.labels, rows)

    def _add(self, grown: list[tuple[NewTrees, Array]]) -> None:
        labelled = self._params.objective, self.scores, self._rows.labels, self._rows.weights

        def update(part: slice) -> None:
            for start in range(part.start, part.stop, _UPDATED_ROWS):
                stop = min(start + _UPDATED_ROWS, part.stop)
                for new, leaves in grown:
                    add_values(new.trees.value, leaves[start:stop], self.scores[new.trees.output[0], start:])
                fill_gradients(*labelled, start, stop, self._gradients, self._hessians)

        map_in_threads(update, even_ranges(self._rows.count, 2 * len(self.scores)))

    def _judge(self, new: NewTrees, leaves: list[Array], holdout: Holdout) -> None:
        positions, rows = holdout
        scores = self.scores.take(positions, axis=1)
        gradients, hessians = gradients_of(self._params.objective, scores, rows.labels, rows.weights)
        sums = [
            leaf_sums(own.take(positions), gradients[output], hessians[output], count)
            for own, output, count in zip(leaves, new.trees.output, new.trees.leaf_count.tolist(), strict=True)
        ]
        weight = round(float(rows.weights.sum()), 3)
        self.capacity = self.capacity.after(new, self._weight, np.concatenate(sums), weight, self._params.design_effect)

    def _limits_for(self, output: int) -> Limits:
        errors, hessian = np.abs(self._derivatives[:, output, self._probed]).sum(axis=1, dtype=np.float64).tolist()
        # Rounded, so that the last digit of a sum cannot change a tree.
        unexplained = round(min(errors / (self._first_errors[output] or 1), 1.0), 2)
        cubed = max(unexplained * unexplained * unexplained, 1e-3)
        share = _L2_SHARE_IN_NOISE * min(self._rows.count / _ROWS_FOR_THE_FULL_L2, 1)
        l2 = float(f"{share * cubed * unexplained * hessian * self._probed.step:.2e}") * self._params.adapts_l2
        strictness = min(max(2 * unexplained, _LEAST_STRICTNESS), 1) if self._params.eases else 1
        return self.capacity.limits(self._limits, int(_LEAVES_IN_NOISE / cubed), l2, strictness)

    def _grow(self, number: int, place: int, output: int) -> tuple[NewTrees, Array]:
        """A tree, and each row's leaf in it."""
        params, useful, level = self._params, self._useful, self.capacity.level
        hashes = row_hashes(params.seed, number * len(params.outputs) + place, range(len(useful) + 1))
        share = _COLUMN_SHARE_OF_LARGE_TREES if level else params.column_share
        chosen = useful[hashes[1:].argsort()[: math.ceil(share * len(useful))]]
        chosen.sort()
        derivatives = self._gradients[output], self._hessians[output]
        # Always a float, or a large pool would compile `draw` a second time.
        wanted = float(min(params.row_share * self._row_count, _MOST_SAMPLED_ROWS * max(2 * level, 1)))
        least = _LEAST_PART_OF_EVEN_CHANCE * min(wanted / self._row_count, 1) * (params.objective.kind == TWEEDIE)
        sample = draw(self._by_column, *derivatives, chosen, wanted, np.float32(least), hashes[0])
        offsets = offsets_of(self._code_counts[chosen])
        columns = Columns(
            offsets, params.encoding.categorical[chosen], params.directions[chosen], params.column_effects[chosen]
        )
        try:
            buffer = self._buffers.get_nowait()
        except queue.Empty:
            buffer = np.empty(self._buffer_size, np.int32)
        histograms = buffer[: self._limits.max_leaves * offsets[-1] * 4].reshape(self._limits.max_leaves, -1, 4)
        limits, rate = self._limits_for(output), params.rate_at(self.capacity)
        tree = GrownTree.first(*grow(sample, columns, limits, histograms))
        self._buffers.put(buffer)
        value, low, high = exact(np.array([tree.value, tree.low, tree.high]) * rate)
        trees = Ensemble(
            output=np.array([output], np.int32),
            leaf_count=np.array([len(value)], np.int32),
            leaf=tree.leaf,
            column=chosen[tree.place].astype(np.int32),
            cut=tree.cut,
            gain=np.minimum(tree.gain * rate / self._weight, 1e30).astype(np.float32),
            right_codes=tree.right_codes,
            value=value,
            share=np.ones(len(value), np.float32),
        )
        leaves, hessian = np.empty(self._rows.count, np.uint8), tree.hessian
        find_leaves(Tests.of(trees, params.encoding), 0, self._by_column, 0, leaves)
        if self._row_count > _MOST_SAMPLED_ROWS:
            # A sample is enough to choose the splits. All rows say more of the values, and cost little.
            sums = leaf_sums(leaves, *derivatives, len(value))
            hessian = sums[:, 1] + limits.l2
            trees = trees._replace(value=np.clip(exact(-rate * sums[:, 0] / hessian), low, high))
        return NewTrees(trees, np.array([number]), hessian, low, high, np.array([rate]), np.array([limits.l2])), leaves


@kernel
def leaf_sums(leaves: Array, gradients: Array, hessians: Array, count: int) -> Array:
    """float64 [count, 3]: of the gradients, the hessians and the squared gradients."""
    sums = np.zeros((count * COPIES, 3))
    for row in range(len(leaves)):
        leaf, gradient = copy_of(leaves[row], row), np.float64(gradients[row])
        sums[leaf, 0] += gradient
        sums[leaf, 1] += hessians[row]
        sums[leaf, 2] += gradient * gradient
    return sums.reshape(count, COPIES, 3).sum(axis=1)
