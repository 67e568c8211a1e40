"""Trees that have just been grown, with what other rows need in order to correct them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from incdt_core.models.ensemble import Ensemble
from incdt_schemas.arrays import Array

# Values are whole multiples of this, so that their sums are exact in any order.
VALUE_UNIT = 2.0**-28


def exact(values: Array) -> Array:
    return np.rint(values / VALUE_UNIT) * VALUE_UNIT


class NewTrees(NamedTuple):
    trees: Ensemble
    iteration: Array  # int64 [trees], rising
    # By leaf: the sum of hessians behind its value, and the range in which the value keeps its tree monotone.
    hessian: Array
    low: Array
    high: Array
    # By tree: its learning rate and its L2 penalty.
    rate: Array
    l2: Array

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        trees, *others = zip((Ensemble.empty(), np.zeros(0, np.int64), *np.zeros((5, 0))), *parts, strict=True)
        return cls(Ensemble.joined(trees), *map(np.concatenate, others))
