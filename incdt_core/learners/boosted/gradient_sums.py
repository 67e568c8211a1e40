"""Sums the gradients of a round's rows in each leaf of the newest trees, and corrects those trees by the sums.

The sums are fixed-point integers, so they are the same in any order and grouping.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from incdt_core.learners.boosted.gradients import Objective, fill_gradients
from incdt_core.learners.boosted.new_trees import VALUE_UNIT, NewTrees
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.models.ensemble import MOST_LEAVES, Ensemble
from incdt_core.models.ensemble_predictor import SCORED_ROWS, Tests, add_values, find_leaves
from incdt_core.runtime.compilation import as_int64, inlined_kernel, kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding

# A row adds this much at most, so that 2^32 rows fit an int64.
_MOST_OF_A_ROW = 2.0**30
# A fresh row may pass the pool's largest gradient by this factor before it counts as no larger.
_HEADROOM = 16
# The first trees of all must lower the fresh rows' loss by this many standard errors.
_LEAST_EVIDENCE = 3.0
# Their scores and gradients stay in the processor's first cache.
_SUMMED_ROWS = 1024
# Rows take turns among this many copies of a leaf's sums, so that none waits for the row before it.
COPIES = 4


class Units(NamedTuple):
    """What 1 stands for in each kind of sum. They are powers of two."""

    gradient: float
    hessian: float
    square: float
    loss: float

    @classmethod
    def for_pool(cls, gradients: Array, hessians: Array, newest: Ensemble) -> Self:
        gradient = float(max(gradients.max(initial=0), -gradients.min(initial=0)))
        move = math.fsum(np.maximum.reduceat(np.abs(newest.value), newest.first_leaves[:-1]))
        largest = gradient, float(hessians.max(initial=0)), _HEADROOM * gradient**2, gradient * move
        return cls(*(math.ldexp(_HEADROOM / _MOST_OF_A_ROW, math.frexp(each)[1]) for each in largest))


class GradientSums(NamedTuple):
    class_rows: Array
    # int64 [leaves, 3]: the gradients, hessians and squared gradients of each leaf's rows, just before its tree.
    by_leaf: Array
    # int64 [iterations, 2]: the change in the rows' losses from the first new tree on, and the sum of its squares.
    changes: Array
    # int64 [leaves, cells, 4], after the newest trees, as `leaf_histograms` has them. A part may hold no leaves.
    histograms: Array

    @classmethod
    def total(cls, parts: Sequence["GradientSums"]) -> Self:
        filled = ([array for array in each if len(array)] or each[:1] for each in zip(*parts, strict=True))
        return cls(*(functools.reduce(np.add, each) for each in filled))

    def validated(self, new: NewTrees, design_effect: float, *, is_first: bool) -> Array:
        """bool [trees]: the iterations up to the lowest bound on the fresh rows' loss."""
        changes, squares = self.changes.T.astype(np.float64)
        spread = squares * _MOST_OF_A_ROW / _HEADROOM**2 - changes**2 / max(int(self.class_rows.sum()), 1)
        bounds = changes + _LEAST_EVIDENCE * np.sqrt(design_effect * np.maximum(spread, 0)) * is_first
        kept = len(bounds) - int(np.argmin(np.append(bounds[::-1], 0)))
        return np.unique(new.iteration, return_inverse=True)[1] < kept

    def leaf_totals(self, units: Units) -> Array:
        return self.by_leaf * np.array(units[:3])

    def corrected(
        self, new: NewTrees, units: Units, trust: float, encoding: Encoding, rows: PoolRows, hessians: Array
    ) -> Ensemble:
        """With each leaf's value moved towards that of the summed rows.

        `trust` is how much of the pool's hessians counts as evidence, and is 0 if the sums include the pool. `rows`
        stand for all, and show how much of a correction the earlier trees' corrections have made already.
        """
        trees, known = new.trees, trust * new.hessian
        gradients, summed, _ = self.leaf_totals(units).T
        rates, l2 = new.rate.repeat(trees.leaf_count), new.l2.repeat(trees.leaf_count)
        values = (known * trees.value - rates * gradients) / (summed + (known if trust else l2))
        _correct_in_turn(Tests.of(trees, encoding), rows.by_column(), hessians, new.rate, new.low, new.high, values)
        return trees._replace(value=values)

    def realised_share(self, new: NewTrees, units: Units) -> float:
        """How much the fresh rows gained from the new trees, over how much the pool's did."""
        promised = math.fsum(new.trees.gain) * int(self.class_rows.sum())
        return float(-self.changes[-1, 0] * units.loss / promised) if promised else 0.0


@inlined_kernel
def copy_of(leaf: int, row: int) -> np.uint64:
    return np.uint64(leaf) * np.uint64(COPIES) + np.uint64(row & (COPIES - 1))


@inlined_kernel
def _fixed(number: float, per_unit: float) -> int:
    # Processors convert many numbers at once to an int32, and few can to an int64.
    return as_int64(np.int32(np.rint(min(max(number * per_unit, -_MOST_OF_A_ROW), _MOST_OF_A_ROW))))


@inlined_kernel
def fixed_lanes(gradient: float, hessian: float, units: Units) -> tuple[int, int, int]:
    square = _fixed(np.float64(gradient) * gradient, 1 / units.square)
    return _fixed(gradient, 1 / units.gradient), _fixed(hessian, 1 / units.hessian), square


@kernel
def _correct_in_turn(
    tests: Tests, codes: Array, hessians: Array, rates: Array, low: Array, high: Array, values: Array
) -> None:
    """Every tree's sums were taken before any correction, so each would make the whole of one that they share."""
    leaves, moves = np.empty(codes.shape[1], np.uint8), np.zeros(hessians.shape)
    for tree in range(len(tests.output)):
        hessian, moved, first = hessians[tests.output[tree]], moves[tests.output[tree]], tests.first_leaves[tree]
        find_leaves(tests, tree, codes, 0, leaves)
        sums, changes = np.zeros((MOST_LEAVES, 2)), np.empty(MOST_LEAVES)
        for row in range(len(leaves)):
            sums[leaves[row], 0] += hessian[row] * moved[row]
            sums[leaves[row], 1] += hessian[row]
        for leaf in range(first, tests.first_leaves[tree + 1]):
            value = values[leaf] - rates[tree] * sums[leaf - first, 0] / max(sums[leaf - first, 1], 1e-300)
            values[leaf] = min(max(np.rint(value / VALUE_UNIT) * VALUE_UNIT, low[leaf]), high[leaf])
            changes[leaf - first] = values[leaf] - tests.value[leaf]
        add_values(changes, leaves, moved)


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
    most_trees = np.diff(iterations).max() if len(iterations) > 1 else 1
    step = max(min(len(labels), SCORED_ROWS, 16 * SCORED_ROWS // most_trees), 1)
    all_leaves = np.empty((most_trees, step), np.uint8)
    all_changed = np.empty(step)
    whole = np.empty((3, _SUMMED_ROWS), np.int64)
    all_moves = np.empty((len(scores), _SUMMED_ROWS))
    per_loss = 1 / units.loss
    for first_row in range(0, len(labels), step):
        last_row = min(first_row + step, len(labels))
        fill_gradients(objective, scores, labels, weights, first_row, last_row, gradients, hessians)
        all_changed[:] = 0
        for iteration in range(len(iterations) - 1):
            first_tree, last_tree = iterations[iteration], iterations[iteration + 1]
            outputs = np.unique(tests.output[first_tree:last_tree])
            for tree in range(first_tree, last_tree):
                find_leaves(tests, tree, codes, first_row, all_leaves[tree - first_tree, : last_row - first_row])
            for start in range(first_row, last_row, _SUMMED_ROWS):
                stop = min(start + _SUMMED_ROWS, last_row)
                changed = all_changed[start - first_row : stop - first_row]
                for output in outputs:
                    gradient, hessian = gradients[output, start:stop], hessians[output, start:stop]
                    moves = all_moves[output]
                    for row in range(len(changed)):
                        whole[0, row], whole[1, row], whole[2, row] = fixed_lanes(gradient[row], hessian[row], units)
                        moves[row] = 0
                    for tree in range(first_tree, last_tree):
                        if tests.output[tree] == output:
                            leaves = all_leaves[tree - first_tree, start - first_row : stop - first_row]
                            add_values(tests.value[tests.first_leaves[tree] :], leaves, moves)
                            of_leaf = sums[COPIES * tests.first_leaves[tree] :]
                            for row in range(len(leaves)):
                                leaf = copy_of(leaves[row], row)
                                of_leaf[leaf, 0] += whole[0, row]
                                of_leaf[leaf, 1] += whole[1, row]
                                of_leaf[leaf, 2] += whole[2, row]
                    score = scores[output, start:stop]
                    for row in range(len(changed)):
                        score[row] += moves[row]
                        changed[row] += moves[row] * gradient[row] / 2
                fill_gradients(objective, scores, labels, weights, start, stop, gradients, hessians)
                # A move times the mean of the gradients before and after it is the change in the loss.
                for output in outputs:
                    gradient, moves = gradients[output, start:stop], all_moves[output]
                    for row in range(len(changed)):
                        changed[row] += moves[row] * gradient[row] / 2
                total, squares = 0, 0
                for row in range(len(changed)):
                    total += _fixed(changed[row], per_loss)
                    squares += _fixed((changed[row] * per_loss) ** 2, _HEADROOM**2 / _MOST_OF_A_ROW)
                changes[iteration, 0] += total
                changes[iteration, 1] += squares
