"""Cost-complexity pruning: the subtree with the fewest errors, when each leaf costs `complexity` errors more."""

import numpy as np

from incdt_core.learners.published.cart.grower import ROOT, Workspace, grown_at_once, listed_by, subtree
from incdt_core.learners.published.kept_rows import thresholds_between
from incdt_core.models.tree import LEAF, NodeTests, Tree, build_tree, parents_of
from incdt_core.models.tree_builder import add_upward, binary_shares, smoothed
from incdt_core.models.tree_predictor import walk
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding

UNPRUNED = -1.0
_FOLDS = 3
_MOST_VALIDATED_ROWS = 16_384
_COMPLEXITIES = (0.0, *(2 ** (power / 2) for power in range(-2, 15)))


def pruned_tree(work: Workspace, listed: Array, encoding: Encoding, complexity: float) -> Tree:
    order = subtree(work.nodes, ROOT)
    counts, is_inner = work.counts[order], work.nodes["column"][order] != LEAF
    errors = counts.sum(axis=1) - counts.max(axis=1)
    is_kept, is_inner = _prune(parents_of(2 * is_inner), is_inner, errors, complexity)
    nodes, counts, is_inner = work.nodes[order[is_kept]], counts[is_kept], is_inner[is_kept]
    column = np.where(is_inner, nodes["column"], LEAF)
    nodes["listed_count"] *= is_inner
    # The appended entry answers for LEAF.
    is_category = np.append(encoding.categorical, False)[column]
    threshold = np.where(is_category, 0.0, thresholds_between(encoding, column, nodes["cut"], nodes["above_cut"]))
    listing, categories = np.repeat(np.arange(len(nodes)), nodes["listed_count"]), listed_by(nodes, listed)
    tests = NodeTests(column, threshold, ~nodes["missing_goes_left"], is_category, listing, categories, 0 * categories)
    return build_tree(tests, counts, binary_shares(counts.sum(axis=1)), smoothed(tests.parent, counts, 1.0))


def validated_complexity(values: Array, labels: Array, encoding: Encoding) -> float:
    """The lowest of the complexities that make the fewest errors in a cross-validation."""
    rows, errors = np.arange(0, len(labels), -(-len(labels) // _MOST_VALIDATED_ROWS)), np.zeros(len(_COMPLEXITIES))
    for fold in range(_FOLDS if len(rows) >= _FOLDS else 0):
        held, learnt = rows[fold::_FOLDS], np.delete(rows, slice(fold, None, _FOLDS))
        grown = grown_at_once(values[:, learnt], labels[learnt], encoding.categorical, encoding.class_count)
        tree = pruned_tree(*grown, encoding, UNPRUNED)
        _, stops = walk(tree, encoding, np.arange(len(values)), np.ascontiguousarray(values[:, held]))
        held_counts = np.zeros(tree.counts.shape, np.int64)
        np.add.at(held_counts, (stops, labels[held]), 1)
        add_upward(tree.parent, held_counts, np.ones(tree.node_count, np.int64))
        predicted = np.arange(tree.node_count), tree.probabilities.argmax(axis=1)
        own_errors, held_errors = (counts.sum(axis=1) - counts[predicted] for counts in (tree.counts, held_counts))
        for at, complexity in enumerate(_COMPLEXITIES):
            is_kept, is_inner = _prune(tree.parent, ~tree.is_leaf, own_errors, complexity)
            errors[at] += held_errors[is_kept & ~is_inner].sum()
    return _COMPLEXITIES[errors.argmin()]


@kernel
def _prune(parent: Array, was_inner: Array, errors: Array, complexity: float) -> tuple[Array, Array]:
    """For nodes in breadth-first order: which stay in the tree, and which keep their test. A tie prunes."""
    cost_below, is_inner, is_kept = np.zeros(len(parent)), was_inner.copy(), was_inner.copy()
    for node in range(len(parent) - 1, -1, -1):
        as_leaf = errors[node] + complexity
        is_inner[node] = was_inner[node] and cost_below[node] < as_leaf - 1e-9
        cost_below[parent[node]] += cost_below[node] if is_inner[node] else as_leaf
    for node in range(len(parent)):
        is_kept[node] = node == 0 or (is_kept[parent[node]] and is_inner[parent[node]])
    return is_kept, is_inner
