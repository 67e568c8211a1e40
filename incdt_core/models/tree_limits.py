"""Cuts a finished tree back to a user's limits, and keeps the splits that explain the most."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from incdt_core.models.tree import LEAF, NO_TABLE, BayesLeaves, Tree
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.logarithms import stable_log
from incdt_schemas.arrays import Array

_LEAST_SCORE = 1e-12


class Limits(NamedTuple):
    max_leaves: int | None = None
    max_depth: int | None = None
    min_leaf_rows: int = 1

    @classmethod
    def of(cls, learner_settings: Mapping[str, Any]) -> Self:
        return cls(**{name: learner_settings[name] for name in cls._fields if name in learner_settings})


def limited(tree: Tree, limits: Limits) -> Tree:
    return tree if limits == Limits() else cut_back(tree, splits_within(tree, limits, tree.reach))[0]


def splits_within(tree: Tree, limits: Limits, mass: Array) -> Array:
    """bool [nodes]: the splits of the best tree within the limits. `mass` is each node's part of all rows' weight."""
    may_split = ~tree.is_leaf
    if limits.min_leaf_rows > 1:
        may_split[tree.parent[1:][tree.counts[1:].sum(axis=1) < limits.min_leaf_rows]] = False
    if limits.max_depth is not None and limits.max_depth < tree.depth:
        may_split[tree.levels[limits.max_depth].start :] = False
    if limits.max_leaves is None or limits.max_leaves >= tree.is_leaf.sum():
        return may_split
    gain = np.bincount(tree.parent, mass * _moves(tree), tree.node_count)
    return _best_splits(tree.first_child, np.where(may_split, tree.child_count, 0), gain, limits.max_leaves)


def _moves(tree: Tree) -> Array:
    """float64 [nodes]: how much better a node's scores suit its rows than its parent's do.

    Squared error alone slights the ranking among low rates, and log loss alone slights the large classes. So for
    classes both count, each as a share of the root's.
    """
    scores, above = tree.probabilities, tree.probabilities[tree.parent]
    squared = ((scores - above) ** 2).sum(axis=1)
    if scores.shape[1] == 1 or scores[0].max() >= 1:
        return squared
    logs = stable_log(np.maximum(scores, _LEAST_SCORE))
    logarithmic = (scores * (logs - logs[tree.parent])).sum(axis=1)
    moves = squared / (1 - (scores[0] ** 2).sum()) + logarithmic / -(scores[0] * logs[0]).sum()
    if scores.shape[1] == 2:
        return moves
    # Among more classes no threshold can be moved afterwards, so wrong predictions count as well.
    put_right = scores.max(axis=1) - scores[np.arange(len(scores)), above.argmax(axis=1)]
    return moves + put_right / (1 - scores[0].max())


def cut_back(tree: Tree, may_split: Array) -> tuple[Tree, Array]:
    """The tree of those splits, and for each old node the new one at which its rows end."""
    is_kept, end = np.ones(tree.node_count, np.bool_), np.arange(tree.node_count)
    for level in tree.levels[1:]:
        is_kept[level] = is_kept[tree.parent[level]] & may_split[tree.parent[level]]
        end[level] = np.where(is_kept[level], end[level], end[tree.parent[level]])
    splits = is_kept & may_split & ~tree.is_leaf
    is_listed = splits.repeat(tree.category_count)

    def of_tests(by_node: Array, at_leaf: int = 0) -> Array:
        return np.where(splits, by_node, at_leaf).astype(by_node.dtype)[is_kept]

    cut = Tree(
        column=of_tests(tree.column, LEAF),
        child_count=of_tests(tree.child_count),
        threshold=of_tests(tree.threshold),
        missing_branch=of_tests(tree.missing_branch),
        unseen_branch=of_tests(tree.unseen_branch),
        category_count=of_tests(tree.category_count),
        category=tree.category[is_listed],
        category_branch=tree.category_branch[is_listed],
        counts=tree.counts[is_kept],
        share=tree.share[is_kept],
        probabilities=tree.probabilities[is_kept],
        bayes=tree.bayes and _kept_tables(tree.bayes, is_kept),
    )
    return cut, (np.cumsum(is_kept) - 1)[end]


def _kept_tables(bayes: BayesLeaves, is_kept: Array) -> BayesLeaves | None:
    table_of_node = bayes.table_of_node[is_kept]
    has_table = table_of_node != NO_TABLE
    tables, table_of_node[has_table] = np.unique(table_of_node[has_table], return_inverse=True)
    return BayesLeaves(table_of_node, bayes.cell_of_code, bayes.log_likelihood[tables]) if len(tables) else None


@kernel
def _best_splits(first_child: Array, child_count: Array, gain: Array, most_leaves: int) -> Array:
    """A knapsack over subtrees. Taking the best split first would miss a weak split that has strong ones below it."""
    nodes = len(gain)
    # By node and number of leaves: the most that its subtree gains, and the same together with its earlier siblings.
    alone = [np.array([-np.inf, 0.0]) for _ in range(nodes)]
    joint = alone.copy()
    for node in range(nodes - 1, -1, -1):
        if not child_count[node]:
            continue
        so_far = np.zeros(1)
        for child in range(first_child[node], first_child[node] + child_count[node]):
            own = alone[child]
            both = np.full(min(len(so_far) + len(own) - 1, most_leaves + 1), -np.inf)
            for earlier in range(len(so_far)):
                for leaves in range(1, min(len(own), len(both) - earlier)):
                    both[earlier + leaves] = max(both[earlier + leaves], so_far[earlier] + own[leaves])
            joint[child] = so_far = both
        alone[node] = so_far + gain[node]
        alone[node][1] = 0.0
    splits, allowed = np.zeros(nodes, np.bool_), np.zeros(nodes, np.int64)
    allowed[0] = alone[0].argmax()
    for node in range(nodes):
        splits[node], left_over = allowed[node] > 1, allowed[node]
        if not splits[node]:
            continue
        for child in range(first_child[node] + child_count[node] - 1, first_child[node], -1):
            own, so_far, best = alone[child], joint[child - 1], -np.inf
            for leaves in range(max(left_over - len(so_far) + 1, 1), min(len(own), left_over)):
                if so_far[left_over - leaves] + own[leaves] > best:
                    best, allowed[child] = so_far[left_over - leaves] + own[leaves], leaves
            left_over -= allowed[child]
        allowed[first_child[node]] = left_over
    return splits
