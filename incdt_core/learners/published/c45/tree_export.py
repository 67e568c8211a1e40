"""From a skeleton to the stored tree, with a leaf for every branch and the classes that reach each node."""

from collections.abc import Sequence

import numpy as np

from incdt_core.learners.published.c45.branching import TOLERANCE, Table, branch_rows, group_rows, weigh_classes
from incdt_core.learners.published.c45.skeleton import ROOT, Skeleton, below, standing_test
from incdt_core.models.tree import EVERY_BRANCH, LEAF, NodeTests, Tree, build_tree
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array

# What `_list_nodes` writes for a node, before its class weights.
_DEPTH, _TEST, _SHARE, _CLASSES = range(4)
# Enough to outlast the rounding of a sum over leaves, and too little to show in a score.
_TIE_LEAD = 1e-12


def finish_tree(table: Table, skeleton: Skeleton, class_order: Sequence[int]) -> Tree:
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
