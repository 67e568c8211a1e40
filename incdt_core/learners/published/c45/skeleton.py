"""A grown tree's tests alone. Leaves are implied, since pruning can send rows down a branch that had none."""

from typing import NamedTuple

import numpy as np

from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array

ROOT = 0
# As a place: a leaf that has no entry in the skeleton.
NOWHERE = -1
_BRANCH_BITS = 32
_COLLAPSE_SLACK = 1e-3


class Skeleton(NamedTuple):
    """A node of the grown tree is both a *place* and, unless it is a leaf, a *test* that can be raised to another."""

    test_at: Array  # int64 [nodes]: the test now at each place, or LEAF
    column: Array  # int64 [nodes], by test
    threshold: Array  # float64 [nodes], by test
    keys: Array  # int64 [nodes]: parent and branch in one number, rising
    place_of_key: Array  # int64 [nodes]


def skeleton_of(nodes: Array, values: Array, categorical: Array, collapse: bool) -> Skeleton:
    """From growing's nodes. Each threshold moves down from its midpoint to a number that `values` holds."""
    column, threshold = nodes["column"].copy(), nodes["threshold"].copy()
    keys = nodes["parent"] << _BRANCH_BITS | nodes["branch"]
    order = np.argsort(keys)
    is_test = column != LEAF
    if collapse:
        is_test &= _subtree_errors(nodes, order) < nodes["errors"] - _COLLAPSE_SLACK
    for tested in set(column[is_test].tolist()):
        if not categorical[tested]:
            cuts, ranked = is_test & (column == tested), np.sort(values[tested])
            threshold[cuts] = ranked[np.searchsorted(ranked, threshold[cuts], side="right") - 1]
    # Adding 0.0 turns -0.0, which sorts anywhere among the zeros, into 0.0.
    return Skeleton(np.where(is_test, np.arange(len(nodes)), LEAF), column, threshold + 0.0, keys[order], order)


@kernel
def _subtree_errors(nodes: Array, order: Array) -> Array:
    """Summed in order of branch, so that rounding does not depend on how the nodes are numbered."""
    errors = np.zeros(len(nodes))
    for at in range(len(order) - 1, 0, -1):
        node = nodes[order[at]]
        errors[node.parent] += node.errors if node.column == LEAF else errors[order[at]]
    return errors


@kernel
def below(skeleton: Skeleton, test: int, branch: int) -> int:
    """The place at the end of a test's branch, or NOWHERE."""
    key, low, high = test << _BRANCH_BITS | branch, 0, len(skeleton.keys) - 1
    while low < high:
        middle = (low + high) >> 1
        if skeleton.keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return skeleton.place_of_key[low] if skeleton.keys[low] == key else NOWHERE


@kernel
def standing_test(skeleton: Skeleton, place: int) -> int:
    return LEAF if place == NOWHERE else skeleton.test_at[place]
