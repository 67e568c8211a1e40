"""A grown tree's tests alone. Leaves are implied, since pruning can send rows down a branch that had none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from incdt_core.learners.published.c45.branching import TOLERANCE, Table, branch_rows, group_rows, weigh_classes
from incdt_core.models.tree import EVERY_BRANCH, LEAF, NodeTests, Tree, build_tree
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array

ROOT = 0
# As a place: a leaf that has no entry in the skeleton.
NOWHERE = -1
_BRANCH_BITS = 32
_COLLAPSE_SLACK = 1e-3
# What `_list_nodes` writes for a node, before its class weights.
_DEPTH, _TEST, _SHARE, _CLASSES = range(4)
# Enough to outlast the rounding of a sum over leaves, and too little to show in a score.
_TIE_LEAD = 1e-12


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
    key = test << _BRANCH_BITS | branch
    at = min(int(np.searchsorted(skeleton.keys, key)), len(skeleton.keys) - 1)
    return skeleton.place_of_key[at] if skeleton.keys[at] == key else NOWHERE


@kernel
def standing_test(skeleton: Skeleton, place: int) -> int:
    return LEAF if place == NOWHERE else skeleton.test_at[place]


def finish_tree(table: Table, skeleton: Skeleton, class_order: Sequence[int]) -> Tree:
    """The tree to store, with a leaf for every branch and the classes that reach each node."""
    row_count = len(table.labels)
    listed = _list_nodes(table, skeleton, ROOT, np.arange(row_count, dtype=np.int32), np.ones(row_count))
    listed = listed.reshape(-1, _CLASSES + table.class_count)
    listed = listed[np.argsort(listed[:, _DEPTH], kind="stable")]
    test, by_class = listed[:, _TEST].astype(np.int64), listed[:, _CLASSES:]
    inner = test != LEAF
    column = np.where(inner, skeleton.column[test], LEAF)
    branch_count, category_count = np.zeros((2, len(test)), np.int64)
    branch_count[inner] = table.branch_count[column[inner]]
    category_count[inner] = branch_count[inner] * table.categorical[column[inner]]
    # Each category has its own branch.
    node = np.repeat(np.arange(len(test)), category_count)
    category = np.arange(len(node)) - np.searchsorted(node, node)
    unseen_branch = np.where(category_count > 0, EVERY_BRANCH, 0)
    threshold = skeleton.threshold[test]
    tests = NodeTests(column, threshold, EVERY_BRANCH, unseen_branch, node, category, category, branch_count)
    is_empty = by_class.sum(axis=1, keepdims=True) < TOLERANCE
    probabilities = _probabilities(np.where(is_empty, by_class[tests.parent], by_class), np.asarray(class_order))
    return build_tree(tests, np.rint(by_class), listed[:, _SHARE], probabilities)


def _probabilities(by_class: Array, class_order: Array) -> Array:
    """Among classes that tie for first, the earliest in `class_order` gets a lead, since a prediction is an argmax."""
    by_class = by_class if by_class[ROOT].any() else np.ones_like(by_class)
    probabilities = by_class / by_class.sum(axis=1, keepdims=True)
    is_top = by_class[:, class_order] >= by_class.max(axis=1, keepdims=True) - TOLERANCE
    winner = class_order[is_top.argmax(axis=1)]
    overtaken = np.flatnonzero(winner != probabilities.argmax(axis=1))
    probabilities[overtaken, winner[overtaken]] = probabilities[overtaken].max(axis=1) + _TIE_LEAD
    probabilities[overtaken] /= probabilities[overtaken].sum(axis=1, keepdims=True)
    return probabilities


@kernel
def _list_nodes(table: Table, skeleton: Skeleton, place: int, rows: Array, weights: Array) -> Array:
    """Depth first, in one flat array."""
    listed = []
    path = []
    depth, share = 0, 1.0
    while True:
        test = standing_test(skeleton, place)
        for number in (float(depth), float(test), share):
            listed.append(number)
        for number in weigh_classes(table, rows, weights)[0]:
            listed.append(number)
        if test != LEAF:
            groups = group_rows(table, skeleton.column[test], skeleton.threshold[test], rows, weights)
            path.append((test, groups, 0, depth + 1))
        if not len(path):
            return np.array(listed)
        test, groups, branch, depth = path.pop()
        if branch + 1 < len(groups.shares):
            path.append((test, groups, branch + 1, depth))
        rows, weights = branch_rows(groups, branch)
        place, share = below(skeleton, test, branch), groups.shares[branch]
