"""Held-out rows choose how large the trees are, how much evidence a split needs, the L2 penalty and the learning rate.

A tree makes its best splits first. Each promises a gain, of which rows that the tree has not seen *realise* a share.
While the last splits realise nearly as large a share as the first, larger trees would pay, and the *level* rises.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from incdt_core.learners.boosted.new_trees import NewTrees
from incdt_core.learners.boosted.splitting import Limits
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array

TOP_LEVEL = 4
# By level, the part of its usual evidence that a split needs. A weak split can open the way to strong ones.
_EVIDENCE = (1.0, 0.5, 0.25, 0.1, 0.0)
# The last splits' share, over the first ones', that moves the level, and the standard errors by which it must do so.
_RATIO_TO_RISE = 0.6
_RATIO_TO_FALL = 0.4
_ERRORS_TO_RISE = 3.0
_ERRORS_TO_FALL = 1.0
# Each iteration's gains count this much less with every later one.
_FADING = 0.85
# The L2 penalty falls no lower than this many times its least.
_L2_OF_LARGE_TREES = 10.0
# The best single step is the realised share of Newton's. Large trees are dear, so they take this much of it.
_PART_OF_THE_BEST_RATE = 0.7
_FIRST, _LAST, _ALL = range(3)
_PROMISED, _REALISED, _VARIANCE = range(3)


class Capacity(NamedTuple):
    level: int
    # float64 [3, 3]: for the trees' first splits, their last and all, the gains and the variance of the realised one.
    gains: Array

    @classmethod
    def lowest(cls) -> Self:
        return cls(0, np.zeros((3, 3)))

    def after(self, new: NewTrees, weight: float, sums: Array, held_weight: float, design_effect: float) -> "Capacity":
        """`sums` is float64 [leaves, 3]: the gradients, hessians and squared gradients of rows that `new` has not seen.

        The weights are those of all the rows that it grew from, and of all those in `sums`.
        """
        trees = new.trees
        if not (trees.tree_count and held_weight):
            return self
        steps = trees.value / new.rate.repeat(trees.leaf_count)
        found = _split_gains(trees.first_leaves, trees.leaf, steps, new.hessian.copy(), sums.copy())
        found /= [weight, held_weight, held_weight**2 / design_effect]
        gains = self.gains * [_FADING, _FADING, _FADING**2] + found
        first, last = gains[_FIRST].tolist(), gains[_LAST].tolist()
        expected = max(first[_REALISED] / (first[_PROMISED] or 1), 0) * last[_PROMISED]
        error = math.sqrt(last[_VARIANCE])
        level = self.level
        if last[_REALISED] > _RATIO_TO_RISE * expected + _ERRORS_TO_RISE * error:
            level = min(level + 1, TOP_LEVEL)
        elif last[_REALISED] < _RATIO_TO_FALL * expected - _ERRORS_TO_FALL * error:
            level = max(level - 1, 0)
        if level != self.level:
            gains[:_ALL] = 0
        return Capacity(level, gains)

    def learning_rate(self, least: float, most: float) -> float:
        promised, realised, _ = self.gains[_ALL].tolist()
        rate = min(_PART_OF_THE_BEST_RATE * realised / (promised or 1), most) * self.level / TOP_LEVEL
        return max(round(rate, 2), least)

    def limits(self, limits: Limits, leaves: int, l2: float, strictness: float = 1.0) -> Limits:
        """From the leaves, the L2 penalty and the part of the evidence of the lowest level."""
        part = _EVIDENCE[self.level]
        return limits._replace(
            max_leaves=min(limits.max_leaves, leaves << self.level),
            l2=max(limits.l2, min(l2, _L2_OF_LARGE_TREES * limits.l2), l2 / 4**self.level),
            evidence=limits.evidence * strictness * part,
            choice_cost=limits.choice_cost * strictness * part,
            least_share=limits.least_share * strictness * part,
        )


@kernel
def _split_gains(first_leaves: Array, leaf: Array, steps: Array, hessians: Array, sums: Array) -> Array:
    """Undoes each tree's splits from the last, which spoils the three arrays by leaf."""
    gains = np.zeros((3, 3))
    for tree in range(len(first_leaves) - 1):
        first, count = first_leaves[tree], first_leaves[tree + 1] - first_leaves[tree] - 1
        for split in range(count - 1, -1, -1):
            left, right = first + leaf[first - tree + split], first + split + 1
            mean = (steps[left] * hessians[left] + steps[right] * hessians[right]) / (hessians[left] + hessians[right])
            for part, is_in in enumerate((4 * split < count, 2 * split >= count, True)):
                for side in (left, right):
                    move = (steps[side] - mean) * is_in
                    gains[part, _PROMISED] += move * move * hessians[side]
                    gains[part, _REALISED] -= move * sums[side, 0]
                    gains[part, _VARIANCE] += move * move * sums[side, 2]
            steps[left] = mean
            hessians[left] += hessians[right]
            for lane in range(3):
                sums[left, lane] += sums[right, lane]
    return gains
