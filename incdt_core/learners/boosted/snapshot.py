"""The ensemble's side of a round: shards sum gradients on the frozen trees, and offer rows for the pool.

A row's key follows from its place in the round, so the rows that are offered are the same in any grouping.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

from incdt_core.learners.boosted.gradient_sums import COPIES, GradientSums, Units, sum_gradients
from incdt_core.learners.boosted.gradients import Objective, gradients_of
from incdt_core.learners.boosted.leaf_histograms import histograms_of
from incdt_core.learners.boosted.loss import Loss
from incdt_core.learners.boosted.pool import PoolRows, Priority, ceiling_for, row_priorities, sample_keys
from incdt_core.learners.protocols import Setup
from incdt_core.learners.rounds import CodedRows, RowRun, Snapshot
from incdt_core.models.ensemble_predictor import Tests, add_scores_of
from incdt_core.rows.labelled import Rows
from incdt_core.runtime.hashing import row_hashes, value_hashes
from incdt_core.runtime.threads import map_in_threads, thread_count
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.encoding import Encoding

_COUNTED_BYTES_AT_ONCE = 24_000_000
# With its copies, its gradient and its hessian.
_BYTES_A_SCORE = 40
# The scores of more classes would take far more of the disk than the rows do.
_MOST_CACHED_OUTPUTS = 16
_FOLD_SALT = 2**52
# Spreads positions over the blocks, in step with no pattern in the rows.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
# A block may hold this many rows beyond twice its share of the pool, and chance never fills that.
_SPARE_ROWS = 1000


class Offered(NamedTuple):
    """Fresh rows that may enter the pool."""

    codes: Array
    labels: Array
    weights: Array
    folds: Array
    scores: Array  # float64 [rows, outputs], without the newest trees
    priorities: Array
    keys: Array
    positions: Array

    @classmethod
    def none(cls, encoding: Encoding) -> Self:
        return cls(*PoolRows.empty(len(encoding.columns)), np.zeros((0, encoding.class_count)), *np.zeros((3, 0)))

    @property
    def rows(self) -> PoolRows:
        return PoolRows(*self[:4])

    def take(self, rows: Array) -> "Offered":
        return Offered(*(array.take(rows, axis=0) for array in self))

    def below(self, ceiling: float) -> "Offered":
        """With no ceiling, a row of no weight stays too, although its key is infinite."""
        (kept,) = (self.keys < ceiling).nonzero()
        return self if len(kept) == len(self.keys) or math.isinf(ceiling) else self.take(kept)


class RoundStatistics(NamedTuple):
    # The snapshot's.
    identity: int
    sums: GradientSums
    # All rows whose keys are below the ceiling. No more than `most_rows` are needed.
    offered: Offered
    ceiling: float
    most_rows: int
    # Evenly spaced rows for the learning curve: float64 [rows, 3 + outputs], the position, label, weight and scores.
    tested: Array

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in (*self.sums, *self.offered, self.tested))

    @classmethod
    def merged(cls, parts: Sequence["RoundStatistics"], most_rows: int) -> Self:
        identities, sums, offered, ceilings, _, tested = zip(*parts, strict=True)
        total = GradientSums.total(sums)
        rows = Offered(*map(np.concatenate, zip(*offered, strict=True))) if len(parts) > 1 else offered[0]
        ceiling = ceiling_for(rows.keys, most_rows, min(ceilings))
        return cls(identities[0], total, rows.below(ceiling), ceiling, most_rows, np.concatenate(tested))

    def with_sums_of(self, other: "RoundStatistics") -> "RoundStatistics":
        return self._replace(sums=GradientSums.total([self.sums, other.sums]))

    def without_sums(self) -> "RoundStatistics":
        return self._replace(sums=GradientSums(*(array[:0].copy() for array in self.sums)))

    def in_order(self) -> "RoundStatistics":
        """The rows as they stood in the round, whichever shard came first."""
        offered = self.offered
        if (np.diff(offered.positions) < 0).any():
            offered = offered.take(np.argsort(offered.positions))
        return self._replace(offered=offered, tested=self.tested[np.argsort(self.tested[:, 0], kind="stable")])


class GradientTally:
    """The sums and the tested rows travel in block 0, and the offered rows are dealt over all blocks."""

    def __init__(self, capacity: int, block_count: int) -> None:
        self._capacity, self._block_count = capacity, block_count
        self._parts: list[RoundStatistics] = []
        self._block_of_row: Array | None = None

    def add(self, part: RoundStatistics) -> None:
        # Only the first part keeps sums, since each one's histograms are large.
        if self._parts:
            self._parts[0], part = self._parts[0].with_sums_of(part), part.without_sums()
        self._parts.append(part)
        if sum(len(each.offered.keys) for each in self._parts) > 2 * self._capacity:
            self._parts = [RoundStatistics.merged(self._parts, self._capacity)]

    def shipment(self, block: int) -> RoundStatistics:
        if self._block_of_row is None:
            self._parts = [RoundStatistics.merged(self._parts, self._capacity)]
            spread = self._parts[0].offered.positions.astype(np.uint64) * _SPREAD >> np.uint64(32)
            self._block_of_row = spread % np.uint64(self._block_count)
        (whole,) = self._parts
        if self._block_count == 1:
            return whole
        if block:
            whole = whole.without_sums()._replace(tested=whole.tested[:0])
        most_rows = 2 * self._capacity // self._block_count + _SPARE_ROWS
        own = whole._replace(offered=whole.offered.take(np.flatnonzero(self._block_of_row == block)))
        return RoundStatistics.merged([own], most_rows)


class Frozen(NamedTuple):
    """What a snapshot stores."""

    rows_seen: int
    objective: Objective
    baseline: Array
    earlier: Tests
    newest: Tests
    opened: Tests
    histogram_bytes: int
    # int64 [iterations + 1]: the newest tree that each iteration starts at.
    iterations: Array
    units: Units
    priority: Priority
    capacity: int
    ceiling: float
    key: np.uint64
    tested_stride: int
    # The rows of lower folds are held out. In a further pass, they are the only ones that the trees have not seen.
    held_folds: int
    is_pass: bool


_NESTED: dict[str, Any] = {
    "objective": Objective,
    "earlier": Tests,
    "newest": Tests,
    "opened": Tests,
    "units": Units,
    "priority": Priority,
}


@dataclass
class EnsembleSnapshot(Snapshot):
    setup: Setup
    loss: Loss
    frozen: Frozen

    @property
    def identity(self) -> Hashable:
        return self.frozen.rows_seen

    def to_arrays(self) -> Arrays:
        fields = self.frozen._asdict()
        for name in _NESTED:
            fields |= {f"{name}.{field}": part for field, part in fields.pop(name)._asdict().items()}
        return {name: np.asarray(value) for name, value in fields.items()}

    @classmethod
    def from_arrays(cls, setup: Setup, loss: Loss, arrays: Arrays) -> Self:
        found: dict[str, Any] = {name: array if array.ndim else array[()] for name, array in arrays.items()}
        found |= {name: kind(*(found[f"{name}.{field}"] for field in kind._fields)) for name, kind in _NESTED.items()}
        return cls(setup, loss, Frozen(*(found[name] for name in Frozen._fields)))

    def coded(self, rows: Rows, position: int) -> CodedRows:
        return with_folds(self.setup, rows, position)

    def tally(self, shard_rows: int, block_count: int) -> GradientTally:
        return GradientTally(self.frozen.capacity, block_count)

    def count(self, rows: RowRun, tally: GradientTally) -> None:
        def counted(run: RowRun) -> RoundStatistics:
            statistics = self.statistics_of(self.loss.rows(run.read()), run.position, run)
            run.mark_counted()
            return statistics

        row_bytes = rows.row_bytes + _BYTES_A_SCORE * len(self.frozen.baseline)
        runs = rows.aligned_runs(max(_COUNTED_BYTES_AT_ONCE // row_bytes, 1))
        # A few at a time, so that the rows which they offer stay within the budget.
        for start in range(0, len(runs), step := 2 * thread_count()):
            some = runs[start : start + step]
            for part in map_in_threads(counted, some):
                tally.add(part)

    def merge(self, parts: Sequence[RoundStatistics]) -> RoundStatistics:
        return RoundStatistics.merged(parts, parts[0].most_rows)

    def statistics_of(self, rows: PoolRows, position: int, run: RowRun | None = None) -> RoundStatistics:
        """`position` is the first row's place in the round."""
        frozen, by_column = self.frozen, rows.by_column()
        is_cached = frozen.held_folds and len(frozen.baseline) <= _MOST_CACHED_OUTPUTS
        before = self._earlier_scores(by_column, run if is_cached else None)
        scores, is_held = before.copy(), rows.folds < frozen.held_folds
        gradients, hessians = np.zeros((2, *before.shape), np.float32)
        by_leaf = np.zeros((COPIES * len(frozen.newest.value), 3), np.int64)
        changes = np.zeros((len(frozen.iterations) - 1, 2), np.int64)
        trees, learnt = (frozen.objective, frozen.newest, frozen.iterations, frozen.units), rows.weights * ~is_held
        sum_gradients(*trees, by_column, rows.labels, learnt, scores, gradients, hessians, by_leaf, changes)
        opened = frozen.opened, self.setup.encoding, frozen.units
        histograms = histograms_of(*opened, rows.codes, by_column, gradients, hessians)
        sums = GradientSums(self.loss.class_rows(rows), by_leaf.reshape(-1, COPIES, 3).sum(axis=1), changes, histograms)
        if frozen.held_folds:
            gradients, hessians = gradients_of(frozen.objective, scores, rows.labels, rows.weights)
        priorities = row_priorities(frozen.priority, gradients, hessians, rows.weights)
        tested = np.arange(-position % frozen.tested_stride, rows.count, frozen.tested_stride)
        tested = tested[is_held[tested]] if frozen.is_pass else tested
        outcomes = np.column_stack([position + tested, rows.labels[tested], rows.weights[tested], scores.T[tested]])
        return self._placed(sums, rows, before.T, priorities, outcomes, position)

    def _earlier_scores(self, by_column: Array, run: RowRun | None) -> Array:
        """A pass leaves them with the `run`, so that the next scores only further trees. Their sums are exact."""
        earlier, count = self.frozen.earlier, by_column.shape[1]
        sums, first_tree = np.zeros((len(self.frozen.baseline), count)), 0
        cached = run.cached() if run else {}
        # Some trees may have made room for others since, or a runner may be repeating an earlier pass.
        if cached and cached["digest"] == self._digest(int(cached["trees"])):
            sums[cached["outputs"]], first_tree = cached["sums"], int(cached["trees"])
        add_scores_of(earlier.from_tree(first_tree), by_column, 0, count, sums)
        if run:
            outputs, trees = np.unique(earlier.output), len(earlier.output)
            run.cache(
                {"trees": np.array(trees), "digest": self._digest(trees), "outputs": outputs, "sums": sums[outputs]}
            )
        sums += self.frozen.baseline[:, np.newaxis]
        return sums

    def _digest(self, trees: int) -> Array:
        """Of that many of the earlier trees, or of all if they are fewer."""
        earlier = self.frozen.earlier
        values = earlier.value[: earlier.first_leaves[min(trees, len(earlier.output))]]
        return np.array(xxhash.xxh3_64_intdigest(values.tobytes()), np.uint64)

    def adopted(self, counted: RoundStatistics, position: int) -> RoundStatistics:
        """What a stream's shard counted on the open snapshot of the same trees, now that its rows have a place."""
        offered = counted.offered
        return self._placed(counted.sums, offered.rows, offered.scores, offered.priorities, counted.tested, position)

    def _placed(
        self, sums: GradientSums, rows: PoolRows, scores: Array, priorities: Array, tested: Array, position: int
    ) -> RoundStatistics:
        frozen = self.frozen
        keys = sample_keys(priorities, frozen.key, position)
        offered = Offered(*rows, scores, priorities, keys, np.arange(position, position + rows.count))
        ceiling = float(frozen.ceiling)
        return RoundStatistics(frozen.rows_seen, sums, offered.below(ceiling), ceiling, frozen.capacity, tested)


def with_folds(setup: Setup, rows: Rows, position: int) -> CodedRows:
    """For rows that come in order. The rows of an id share a fold, and so do the copies of a row."""
    if setup.design_effect > 1:
        hashes = value_hashes(rows.values, np.flatnonzero(rows.encoding.identifying | bool(setup.settings.id)))
    else:
        hashes = row_hashes(setup.settings.seed, _FOLD_SALT, range(position, position + len(rows.labels)))
    if rows.ids is not None:
        hashes = np.where(rows.ids != 0, rows.ids, hashes)
    return CodedRows(rows.codes, rows.targets, position, folds=hashes.astype(np.uint8))
