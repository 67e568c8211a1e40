"""Kernels that fill a tree that is being built: the counts, shares and probabilities of its breadth-first nodes."""

import numpy as np

from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array


@kernel
def add_upward(parent: Array, by_class: Array, weight: Array) -> None:
    """Adds each node's row of `by_class`, times the node's weight, to its parent's, from the leaves up."""
    for node in range(len(parent) - 1, 0, -1):
        for label in range(by_class.shape[1]):
            by_class[parent[node], label] += weight[node] * by_class[node, label]


@kernel
def binary_shares(rows: Array) -> Array:
    """float64 [nodes]: each node's part of the rows that it and its one sibling hold, or half if they hold none."""
    share = np.ones(len(rows))
    for left in range(1, len(rows), 2):
        both = rows[left] + rows[left + 1]
        for node in range(left, left + 2):
            share[node] = rows[node] / both if both else 0.5
    return share


@kernel
def smoothed(parent: Array, counts: Array, smoothing: float) -> Array:
    """Probabilities that add `smoothing` rows which follow the parent's. The root adds one row, spread evenly."""
    probabilities = np.full(counts.shape, 1 / counts.shape[1])
    for node in range(len(parent)):
        rows, added = 0, smoothing if node else 1.0
        for label in range(counts.shape[1]):
            rows += counts[node, label]
        for label in range(counts.shape[1]):
            prior = added * probabilities[parent[node], label]
            probabilities[node, label] = (counts[node, label] + prior) / (rows + added)
    return probabilities


@kernel
def raked(parent: Array, by_class: Array) -> Array:
    """A binary tree's totals, with the mix of classes that each node would have if no row had stayed above it.

    A row that came before a split is shared out as its class's later rows were. So a leaf that was born while one class
    was unusually common does not take that for its own rate.
    """
    factors, mixes = np.ones(by_class.shape), by_class.astype(np.float64)
    for node in range(1, len(parent)):
        above, sibling, total, estimate = parent[node], node + 1 if node % 2 else node - 1, 0.0, 0.0
        for label in range(by_class.shape[1]):
            below = by_class[node, label] + by_class[sibling, label]
            factors[node, label] = factors[above, label] * (by_class[above, label] / below if below else 1.0)
            total += by_class[node, label]
            estimate += by_class[node, label] * factors[node, label]
        for label in range(by_class.shape[1] if estimate else 0):
            mixes[node, label] = by_class[node, label] * factors[node, label] * (total / estimate)
    return mixes
