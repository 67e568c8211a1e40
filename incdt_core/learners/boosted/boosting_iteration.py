"""Boosts on rows in memory. A *step* adds trees that all grow from the same gradients: one for each class, at least."""

import dataclasses
import math
import queue
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from incdt_core.learners.boosted.gradient_sampling import draw
from incdt_core.learners.boosted.gradients import Objective, fill_gradients, row_losses
from incdt_core.learners.boosted.grower import CELL_BYTES, Columns, Grown, Limits, grow
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_predictor import Tests, add_scores_of
from incdt_core.runtime.hashing import row_hashes
from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding

_MOST_SAMPLED_ROWS = 200_000
# Where the trees leave nearly all of the label unexplained, effects are small and wide. Then a tree has about this many
# leaves, and their values lean towards 0 by this share of all curvature.
_LEAVES_IN_NOISE, _L2_SHARE_IN_NOISE = 24, 0.01
# Fewer rows cannot show such small effects, and the test of each split already keeps their trees small.
_ROWS_FOR_THE_FULL_L2 = 1_000_000
# Where no rounds follow, no votes can show that larger trees would pay. So once the trees explain over half of the
# label, their splits need less evidence.
_LEAST_STRICTNESS = 0.15
_PROBED_ROWS = 10_000
_ROWS_WORTH_THREADS = 20_000
# Values are whole multiples of this, so that their sums are exact in any order.
_VALUE_UNIT = 2.0**-28


def exact(values: Array) -> Array:
    return np.rint(values / _VALUE_UNIT) * _VALUE_UNIT


class Block(NamedTuple):
    """New trees, with what later rows need in order to correct them."""

    trees: Ensemble
    step: Array  # int64 [trees], rising
    # By leaf: the curvature behind its value, and the range in which the value keeps its tree monotone.
    curvature: Array
    low: Array
    high: Array

    @classmethod
    def joined(cls, parts: Iterable["Block"]) -> Self:
        trees, *others = zip((Ensemble.empty(), np.zeros(0, np.int64), *np.zeros((3, 0))), *parts, strict=True)
        return cls(Ensemble.joined(trees), *map(np.concatenate, others))


@dataclasses.dataclass(frozen=True)
class Recipe:
    encoding: Encoding
    objective: Objective
    limits: Limits
    rate: float
    # The output of each tree in a step.
    outputs: tuple[int, ...]
    directions: Array
    seed: int
    # Of the columns for each tree, and of the rows if all had the same gradient.
    column_share: float
    row_share: float
    # For the histograms of the trees that grow at once.
    room_bytes: int
    # Whether `limits.l2` is only the least, and grows with the noise.
    adapts_l2: bool
    # Whether splits need less evidence as the trees explain more.
    eases: bool = False


class Fitting:
    """`scores` are float64 [outputs, rows], and are kept up to date. A row with no weight is only scored."""

    def __init__(self, recipe: Recipe, rows: PoolRows, by_column: Array, scores: Array, baseline: Array) -> None:
        self._recipe, self._rows, self._by_column, self.scores = recipe, rows, by_column, scores
        self.slopes, self.curves = np.zeros((2, *scores.shape), np.float32)
        self._code_counts = np.diff(recipe.encoding.code_offsets)
        # A column with one code, or with one and none missing, can split nothing.
        self._useful = np.flatnonzero(by_column.min(axis=1, initial=255) < by_column.max(axis=1, initial=0))
        # Always a float, or a large pool would compile `draw` a second time.
        self._wanted = float(min(recipe.row_share * np.count_nonzero(rows.weights), _MOST_SAMPLED_ROWS))
        self._weight = max(math.fsum(rows.weights[:: self._stride]) * self._stride, 1e-300)
        leaf_bytes = CELL_BYTES * int(self._code_counts[self._useful].sum()) or 1
        most_leaves = min(recipe.limits.max_leaves, max(recipe.room_bytes // leaf_bytes, 2))
        self._limits = recipe.limits._replace(max_leaves=most_leaves)
        is_large = rows.count >= _ROWS_WORTH_THREADS
        self._threads = max(2 * recipe.room_bytes // (most_leaves * leaf_bytes), 1) if is_large else 1
        self._rooms: queue.SimpleQueue[Array] = queue.SimpleQueue()
        self._room_size = most_leaves * leaf_bytes // 4
        self._add(Ensemble.empty())
        self._probed = slice(None, None, rows.count // _PROBED_ROWS + 1)
        labels, weights = rows.labels[self._probed].copy(), rows.weights[self._probed].copy()
        constant, (slopes, curves) = (
            np.repeat(baseline[:, np.newaxis], len(labels), axis=1),
            np.zeros((2, len(baseline), len(labels)), np.float32),
        )
        fill_gradients(recipe.objective, constant, labels, weights, 0, len(labels), slopes, curves)
        self._first_errors = np.abs(slopes).sum(axis=1, dtype=np.float64)

    @property
    def _stride(self) -> int:
        return self._rows.count // 50_000 + 1

    def step(self, number: int) -> Block:
        """`number` decides the rows and columns that are drawn."""
        outputs = list(enumerate(self._recipe.outputs)) if len(self._useful) and self._wanted else []
        grown = map_in_threads(lambda placed: self._grow(number, *placed), outputs, self._threads)
        block = Block.joined(tree for tree in grown if len(tree.trees.leaf))
        self._add(block.trees)
        return block

    def losses(self, rows: Array) -> Array:
        return row_losses(self._recipe.objective, self.scores, self._rows.labels, rows)

    def _add(self, trees: Ensemble) -> None:
        tests, rows = Tests.of(trees, self._recipe.encoding), self._rows

        def update(part: slice) -> None:
            add_scores_of(tests, self._by_column, part.start, part.stop, self.scores)
            derivatives = (self.slopes, self.curves)
            fill_gradients(
                self._recipe.objective, self.scores, rows.labels, rows.weights, part.start, part.stop, *derivatives
            )

        map_in_threads(update, even_ranges(rows.count, 2 * len(self.scores)))

    def _limits_for(self, output: int) -> Limits:
        errors, curvature = (
            np.abs(each[output, self._probed]).sum(dtype=np.float64) for each in (self.slopes, self.curves)
        )
        # Rounded, so that the last digit of a sum cannot change a tree.
        left = round(min(errors / (self._first_errors[output] or 1), 1.0), 2)
        limits, cubed = self._limits, max(left * left * left, 1e-3)
        share = _L2_SHARE_IN_NOISE * min(self._rows.count / _ROWS_FOR_THE_FULL_L2, 1)
        l2 = float(f"{share * cubed * left * curvature * self._probed.step:.2e}") * self._recipe.adapts_l2
        strictness = min(max(2 * left, _LEAST_STRICTNESS), 1) if self._recipe.eases else 1
        limits = limits._replace(
            **{name: getattr(limits, name) * strictness for name in ("evidence", "choice_cost", "least_share")}
        )
        return limits._replace(max_leaves=min(limits.max_leaves, int(_LEAVES_IN_NOISE / cubed)), l2=max(limits.l2, l2))

    def _grow(self, number: int, place: int, output: int) -> Block:
        recipe, useful = self._recipe, self._useful
        key, *hashes = row_hashes(recipe.seed, number * len(recipe.outputs) + place, range(len(useful) + 1))
        chosen = np.sort(useful[np.argsort(hashes)[: math.ceil(recipe.column_share * len(useful))]])
        sample = draw(self._rows.codes, self.slopes[output], self.curves[output], chosen, self._wanted, key)
        offsets = np.concatenate([[0], np.cumsum(self._code_counts[chosen])])
        columns = Columns(offsets, recipe.encoding.categorical[chosen], recipe.directions[chosen])
        try:
            room = self._rooms.get_nowait()
        except queue.Empty:
            room = np.empty(self._room_size, np.int32)
        histograms = room[: self._limits.max_leaves * offsets[-1] * 4].reshape(self._limits.max_leaves, -1, 4)
        tree = Grown.first(*grow(sample, columns, self._limits_for(output), histograms))
        self._rooms.put(room)
        trees = Ensemble(
            output=np.array([output], np.int32),
            leaf_count=np.array([len(tree.step)], np.int32),
            leaf=tree.leaf,
            column=chosen[tree.place].astype(np.int32),
            cut=tree.cut,
            gain=np.minimum(tree.gain * recipe.rate / self._weight, 1e30).astype(np.float32),
            right_codes=tree.right_codes,
            value=exact(tree.step * recipe.rate),
            share=np.ones(len(tree.step), np.float32),
        )
        return Block(
            trees, np.array([number]), tree.curvature, exact(tree.low * recipe.rate), exact(tree.high * recipe.rate)
        )
