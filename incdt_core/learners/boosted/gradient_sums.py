"""What rows that the trees have not seen say of the newest block, and which of them claim a place in the pool.

Sums are fixed-point integers and a row's key follows from its position, so votes merge exactly in any grouping.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from incdt_core.learners.boosted.boosting_iteration import Block, exact
from incdt_core.learners.boosted.gradients import Objective, fill_gradients
from incdt_core.learners.boosted.pool import PoolRows, Priority, ceiling_for, keys_of, priorities
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_predictor import SCORED_ROWS, Tests, add_scores_of, add_values, find_leaves
from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_schemas.arrays import Array, Arrays

# A row adds this much at most, so that 2^32 rows fit an int64.
_MOST_OF_A_ROW = 2.0**30
# A fresh row may pass the pool's largest derivative by this factor before it counts as no larger.
_HEADROOM = 16
# Until there are trees, a block must lower the fresh rows' loss by this many standard errors.
_LEAST_EVIDENCE = 3.0


class Units(NamedTuple):
    """What 1 stands for in each kind of sum. They are powers of two."""

    slope: float
    curve: float
    loss: float

    @classmethod
    def for_pool(cls, slopes: Array, curves: Array, block: Block) -> Self:
        slope, curve = float(max(slopes.max(initial=0), -slopes.min(initial=0))), float(curves.max(initial=0))
        largest = (
            slope,
            curve,
            slope * math.fsum(np.maximum.reduceat(np.abs(block.trees.value), block.trees.first_leaves[:-1])),
        )
        return cls(*(math.ldexp(_HEADROOM / _MOST_OF_A_ROW, math.frexp(each)[1]) for each in largest))


class Vote(NamedTuple):
    class_rows: Array
    # int64 [leaves, 2]: the slopes and curvatures of each leaf's rows, just before its tree.
    sums: Array
    # int64 [steps, 2]: the change in the rows' losses from the block's start, and the sum of its squares.
    changes: Array
    # The rows whose keys are below the ceiling, in their order, with their scores before the block.
    codes: Array
    labels: Array
    weights: Array
    folds: Array
    scores: Array  # float64 [rows, outputs]
    claims: Array
    keys: Array
    ceiling: Array
    # Evenly spaced rows for the learning curve: float64 [rows, 2 + outputs], the label, the weight and the scores.
    tested: Array

    @classmethod
    def merged(cls, votes: Iterable["Vote"], capacity: int) -> "Vote":
        """The votes come in the order of their rows."""
        waiting: list[Vote] = []
        for vote in votes:
            waiting.append(vote)
            if sum(len(each.keys) for each in waiting) > 2 * capacity:
                waiting = [cls._trimmed(waiting, capacity)]
        return cls._trimmed(waiting, capacity)

    @classmethod
    def _trimmed(cls, votes: list["Vote"], capacity: int) -> "Vote":
        class_rows, sums, changes, *by_row, ceilings, tested = zip(*votes, strict=True)
        *fields, keys = map(np.concatenate, by_row)
        ceiling = ceiling_for(keys, capacity, float(min(ceilings)))
        (kept,) = (keys < ceiling).nonzero()
        taken = (field if len(kept) == len(keys) else field.take(kept, axis=0) for field in (*fields, keys))
        totals = (np.sum(each, axis=0) for each in (class_rows, sums, changes))
        return cls(*totals, *taken, np.array(ceiling), np.concatenate(tested))  # type: ignore[call-arg]

    @property
    def rows(self) -> PoolRows:
        return PoolRows(self.codes, self.labels, self.weights, self.folds)


class Ballot(NamedTuple):
    """All that a shard needs in order to vote."""

    objective: Objective
    baseline: Array
    earlier: Tests
    newest: Tests
    # int64 [steps + 1]: the newest trees that each step starts at.
    steps: Array
    units: Units
    priority: Priority
    ceiling: float
    key: np.uint64
    tested_stride: int

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name, value in self._asdict().items():
            parts = value._asdict() if isinstance(value, tuple) else {"": value}  # type: ignore[attr-defined]
            arrays |= {f"{name}.{field}": np.asarray(part) for field, part in parts.items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Only for a run's own work folder, since it checks nothing."""
        found: dict[str, Any] = {name: array if array.ndim else array[()] for name, array in arrays.items()}
        kinds = {"objective": Objective, "earlier": Tests, "newest": Tests, "units": Units, "priority": Priority}
        whole = {name: kind(*(found[f"{name}.{field}"] for field in kind._fields)) for name, kind in kinds.items()}  # type: ignore[attr-defined]
        return cls(*(whole[name] if name in whole else found[f"{name}."] for name in cls._fields))

    def count(self, rows: PoolRows, first_position: int) -> Vote:  # type: ignore[override]
        """`first_position` is the first row's place in the round."""
        by_column, before = rows.by_column(), np.repeat(self.baseline[:, np.newaxis], rows.count, axis=1)
        add_scores_of(self.earlier, by_column, 0, rows.count, before)
        scores, (slopes, curves) = before.copy(), np.zeros((2, *before.shape), np.float32)
        sums, changes = np.zeros((len(self.newest.value), 2), np.int64), np.zeros((len(self.steps) - 1, 2), np.int64)
        _try_block(
            self.objective,
            self.newest,
            self.steps,
            self.units,
            by_column,
            rows.labels,
            rows.weights,
            scores,
            slopes,
            curves,
            sums,
            changes,
        )
        claims = priorities(self.priority, slopes, curves, rows.weights)
        keys = keys_of(claims, self.key, first_position)
        (kept,), tested = (
            (keys < self.ceiling).nonzero(),
            slice(-first_position % self.tested_stride, None, self.tested_stride),
        )
        is_classes = len(self.baseline) > 1
        return Vote(
            np.bincount(rows.labels.astype(np.int64), minlength=len(self.baseline))
            if is_classes
            else np.array([rows.count]),
            sums,
            changes,
            *rows.take(kept),
            before.T[kept],
            claims[kept],
            keys[kept],
            np.array(self.ceiling),
            np.column_stack([rows.labels[tested], rows.weights[tested], scores.T[tested]]),
        )


def confirmed(
    block: Block, vote: Vote, units: Units, rate: float, trust: float, design_effect: float, *, is_first: bool
) -> Ensemble:
    """The steps up to the lowest bound on the fresh rows' loss, with each leaf's value moved towards theirs.

    `trust` is how much of the pool's curvature counts as evidence.
    """
    rows, (changes, squares) = int(vote.class_rows.sum()), vote.changes.T.astype(np.float64)
    errors = np.sqrt(design_effect * np.maximum(squares * _MOST_OF_A_ROW / _HEADROOM**2 - changes**2 / max(rows, 1), 0))
    bounds = changes + _LEAST_EVIDENCE * errors * is_first
    kept_steps = len(bounds) - int(np.argmin(np.append(bounds[::-1], 0)))
    known, slopes, curves = trust * block.curvature, vote.sums[:, 0] * units.slope, vote.sums[:, 1] * units.curve
    values = (known * block.trees.value - rate * slopes) / (known + curves)
    corrected = block.trees._replace(value=np.clip(exact(values), block.low, block.high))
    return corrected.take(np.unique(block.step, return_inverse=True)[1] < kept_steps)


def realised_share(block: Block, vote: Vote, units: Units) -> float:
    """How much the fresh rows gained from the block, over how much the pool's did."""
    promised = math.fsum(block.trees.gain) * int(vote.class_rows.sum())
    return float(-vote.changes[-1, 0] * units.loss / promised) if promised else 0.0


@inlined_kernel
def _fixed(number: float, per_unit: float) -> int:
    return int(np.rint(min(max(number * per_unit, -_MOST_OF_A_ROW), _MOST_OF_A_ROW)))


@kernel
def _try_block(
    objective: Objective,
    tests: Tests,
    steps: Array,
    units: Units,
    codes: Array,
    labels: Array,
    weights: Array,
    scores: Array,
    slopes: Array,
    curves: Array,
    sums: Array,
    changes: Array,
) -> None:
    """Adds the block to `scores`, leaves the derivatives after it, and adds to `sums` and `changes`."""
    room, all_changed, whole = (
        np.empty(SCORED_ROWS, np.uint8),
        np.empty(SCORED_ROWS),
        np.empty((SCORED_ROWS, 2), np.int64),
    )
    all_moves = np.empty((len(scores), SCORED_ROWS))
    per_slope, per_curve, per_loss = 1 / units.slope, 1 / units.curve, 1 / units.loss
    for start in range(0, len(labels), SCORED_ROWS):
        stop = min(start + SCORED_ROWS, len(labels))
        leaves, changed = room[: stop - start], all_changed[: stop - start]
        fill_gradients(objective, scores, labels, weights, start, stop, slopes, curves)
        changed[:] = 0
        for step in range(len(steps) - 1):
            outputs = np.unique(tests.output[steps[step] : steps[step + 1]])
            for output in outputs:
                slope, curve, moves = slopes[output, start:stop], curves[output, start:stop], all_moves[output]
                for row in range(len(leaves)):
                    whole[row, 0], whole[row, 1], moves[row] = (
                        _fixed(slope[row], per_slope),
                        _fixed(curve[row], per_curve),
                        0,
                    )
                for tree in range(steps[step], steps[step + 1]):
                    if tests.output[tree] == output:
                        find_leaves(tests, tree, codes, start, leaves)
                        add_values(tests.value[tests.first_leaves[tree] :], leaves, moves)
                        of_leaf = sums[tests.first_leaves[tree] :]
                        for row in range(len(leaves)):
                            of_leaf[leaves[row], 0] += whole[row, 0]
                            of_leaf[leaves[row], 1] += whole[row, 1]
                score = scores[output, start:stop]
                for row in range(len(leaves)):
                    score[row] += moves[row]
                    changed[row] += moves[row] * slope[row] / 2
            fill_gradients(objective, scores, labels, weights, start, stop, slopes, curves)
            # A move times the mean of the slopes before and after it is the change in the loss, with no logarithm.
            for output in outputs:
                slope, moves = slopes[output, start:stop], all_moves[output]
                for row in range(len(leaves)):
                    changed[row] += moves[row] * slope[row] / 2
            total, squares = 0, 0
            for row in range(len(leaves)):
                total += _fixed(changed[row], per_loss)
                squares += _fixed((changed[row] * per_loss) ** 2, _HEADROOM**2 / _MOST_OF_A_ROW)
            changes[step, 0] += total
            changes[step, 1] += squares
