"""Sums the gradients of rows that the newest trees have not seen, by leaf, and corrects those trees by the sums.

The sums are fixed-point integers, so they are the same in any order and grouping.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from incdt_core.learners.boosted.boosting_iteration import NewTrees, exact
from incdt_core.learners.boosted.gradients import Objective, fill_gradients
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_predictor import SCORED_ROWS, Tests, add_values, find_leaves
from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_schemas.arrays import Array

# A row adds this much at most, so that 2^32 rows fit an int64.
_MOST_OF_A_ROW = 2.0**30
# A fresh row may pass the pool's largest gradient by this factor before it counts as no larger.
_HEADROOM = 16
# The first trees of all must lower the fresh rows' loss by this many standard errors.
_LEAST_EVIDENCE = 3.0


class Units(NamedTuple):
    """What 1 stands for in each kind of sum. They are powers of two."""

    gradient: float
    hessian: float
    loss: float

    @classmethod
    def for_pool(cls, gradients: Array, hessians: Array, newest: Ensemble) -> Self:
        gradient = float(max(gradients.max(initial=0), -gradients.min(initial=0)))
        move = math.fsum(np.maximum.reduceat(np.abs(newest.value), newest.first_leaves[:-1]))
        largest = gradient, float(hessians.max(initial=0)), gradient * move
        return cls(*(math.ldexp(_HEADROOM / _MOST_OF_A_ROW, math.frexp(each)[1]) for each in largest))


class GradientSums(NamedTuple):
    class_rows: Array
    # int64 [leaves, 2]: the gradients and hessians of each leaf's rows, just before its tree.
    by_leaf: Array
    # int64 [iterations, 2]: the change in the rows' losses from the first new tree on, and the sum of its squares.
    changes: Array

    def validated(
        self, new: NewTrees, units: Units, learning_rate: float, trust: float, design_effect: float, *, is_first: bool
    ) -> Ensemble:
        """The iterations up to the lowest bound on the fresh rows' loss, with each leaf's value moved towards theirs.

        `trust` is how much of the pool's hessians counts as evidence.
        """
        changes, squares = self.changes.T.astype(np.float64)
        spread = squares * _MOST_OF_A_ROW / _HEADROOM**2 - changes**2 / max(int(self.class_rows.sum()), 1)
        bounds = changes + _LEAST_EVIDENCE * np.sqrt(design_effect * np.maximum(spread, 0)) * is_first
        kept = len(bounds) - int(np.argmin(np.append(bounds[::-1], 0)))
        known = trust * new.hessian
        gradients, hessians = self.by_leaf[:, 0] * units.gradient, self.by_leaf[:, 1] * units.hessian
        values = (known * new.trees.value - learning_rate * gradients) / (known + hessians)
        corrected = new.trees._replace(value=np.clip(exact(values), new.low, new.high))
        return corrected.take(np.unique(new.iteration, return_inverse=True)[1] < kept)

    def realised_share(self, new: NewTrees, units: Units) -> float:
        """How much the fresh rows gained from the new trees, over how much the pool's did."""
        promised = math.fsum(new.trees.gain) * int(self.class_rows.sum())
        return float(-self.changes[-1, 0] * units.loss / promised) if promised else 0.0


@inlined_kernel
def _fixed(number: float, per_unit: float) -> int:
    return int(np.rint(min(max(number * per_unit, -_MOST_OF_A_ROW), _MOST_OF_A_ROW)))


@kernel
def sum_gradients(
    objective: Objective,
    tests: Tests,
    iterations: Array,
    units: Units,
    codes: Array,
    labels: Array,
    weights: Array,
    scores: Array,
    gradients: Array,
    hessians: Array,
    sums: Array,
    changes: Array,
) -> None:
    """Adds the trees to `scores`, leaves the gradients after them, and adds to `sums` and `changes`."""
    room = np.empty(SCORED_ROWS, np.uint8)
    all_changed = np.empty(SCORED_ROWS)
    whole = np.empty((SCORED_ROWS, 2), np.int64)
    all_moves = np.empty((len(scores), SCORED_ROWS))
    per_gradient, per_hessian, per_loss = 1 / units.gradient, 1 / units.hessian, 1 / units.loss
    for start in range(0, len(labels), SCORED_ROWS):
        stop = min(start + SCORED_ROWS, len(labels))
        leaves, changed = room[: stop - start], all_changed[: stop - start]
        fill_gradients(objective, scores, labels, weights, start, stop, gradients, hessians)
        changed[:] = 0
        for iteration in range(len(iterations) - 1):
            outputs = np.unique(tests.output[iterations[iteration] : iterations[iteration + 1]])
            for output in outputs:
                gradient, hessian = gradients[output, start:stop], hessians[output, start:stop]
                moves = all_moves[output]
                for row in range(len(leaves)):
                    whole[row, 0] = _fixed(gradient[row], per_gradient)
                    whole[row, 1] = _fixed(hessian[row], per_hessian)
                    moves[row] = 0
                for tree in range(iterations[iteration], iterations[iteration + 1]):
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
                    changed[row] += moves[row] * gradient[row] / 2
            fill_gradients(objective, scores, labels, weights, start, stop, gradients, hessians)
            # A move times the mean of the gradients before and after it is the change in the loss, with no logarithm.
            for output in outputs:
                gradient, moves = gradients[output, start:stop], all_moves[output]
                for row in range(len(leaves)):
                    changed[row] += moves[row] * gradient[row] / 2
            total, squares = 0, 0
            for row in range(len(leaves)):
                total += _fixed(changed[row], per_loss)
                squares += _fixed((changed[row] * per_loss) ** 2, _HEADROOM**2 / _MOST_OF_A_ROW)
            changes[iteration, 0] += total
            changes[iteration, 1] += squares
