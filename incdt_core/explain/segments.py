"""Groups of rows that a tree sets apart, and how many rows and positives each holds."""

import numpy as np

from incdt_core.models.tree import Tree
from incdt_core.models.tree_model import TreeModel
from incdt_core.rows.downsampling import kept_shares
from incdt_schemas.arrays import Array

# A rate from fewer training rows says little.
_LEAST_ROWS = 30


def learnt_rows(model: TreeModel, sampling_rates: dict[str, float]) -> Array:
    """float64 [nodes, classes]: the rows that the stored counts put in each leaf.

    A leaf's size comes from its reach, since a late leaf has counted only the rows since it was made. Downsampling is
    undone, as it is in the probabilities.
    """
    tree, label = model.tree, model.encoding.label
    counted = tree.counts.sum(axis=1, keepdims=True)
    uncounted = np.ones(tree.counts.shape) if label.regression else tree.probabilities.copy()
    mix = np.divide(tree.counts, counted, out=uncounted, where=counted > 0)
    rates = kept_shares(label, sampling_rates)
    return (tree.is_leaf * tree.reach * max(counted[0, 0], 1))[:, np.newaxis] * mix / rates


def learnt_stops(model: TreeModel, positive: int, sampling_rates: dict[str, float]) -> Array:
    """float64 [2, nodes]: the rows in each leaf, and the positive ones among them or the sum of their targets."""
    rows = learnt_rows(model, sampling_rates)
    each = model.tree.probabilities[:, 0] if model.encoding.label.regression else 1
    return np.stack([rows.sum(axis=1), rows[:, positive] * each])


def extreme_segments(tree: Tree, scores: Array, sizes: Array, least_size: float, most: int) -> list[int]:
    """The nodes that score furthest above the root, have the least size, and share no rows."""
    (candidates,) = np.nonzero((sizes >= least_size) & (tree.reach * tree.counts[0].sum() >= _LEAST_ROWS))
    candidates = candidates[scores[candidates] > scores[0]]
    chosen: list[int] = []
    is_taken, holds_chosen = np.zeros((2, tree.node_count), np.bool_)
    for node in candidates[np.argsort(-scores[candidates], kind="stable")].tolist():
        if len(chosen) == most:
            break
        if holds_chosen[node] or is_taken[node]:
            continue
        chosen.append(node)
        is_taken[node] = True
        for level in tree.levels[1:]:
            is_taken[level] |= is_taken[tree.parent[level]]
        while node:
            node = int(tree.parent[node])
            holds_chosen[node] = True
    return chosen
