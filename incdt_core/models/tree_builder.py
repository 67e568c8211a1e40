"""The one place that makes a `Tree`. A learner lists its nodes breadth first, with their tests and counts."""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.models.tree import LEAF, BayesLeaves, Tree, parents_of
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import FIRST_CATEGORY_CODE, MISSING_CODE, RARE_CODE


class NodeTests(NamedTuple):
    """By node, as in `Tree`, but of any numeric type. What stands at a leaf, apart from its column, is ignored."""

    column: Array
    threshold: Array
    missing_branch: Array | int
    unseen_branch: Array
    # One entry for each listed category, in the order of their nodes.
    listing_node: Array
    category: Array
    category_branch: Array
    branch_count: Array | int = 2

    @classmethod
    def of_code_masks(cls, column: Array, threshold: Array, right_codes: Array, categorical: Array) -> Self:
        """`right_codes` has a bit for each code that goes right. Lists the categories that part from unseen ones."""
        (nodes,) = (column != LEAF).nonzero()
        nodes = nodes[categorical[column[nodes]]]
        side = np.unpackbits(right_codes[nodes], axis=1, bitorder="little")
        unseen_branch = np.zeros(len(column), np.int32)
        unseen_branch[nodes] = side[:, RARE_CODE]
        at, category = (side[:, FIRST_CATEGORY_CODE:] != side[:, [RARE_CODE]]).nonzero()
        missing_branch = (right_codes[:, 0] >> MISSING_CODE) & 1
        return cls(column, threshold, missing_branch, unseen_branch, nodes[at], category, 1 - unseen_branch[nodes[at]])

    @classmethod
    def of_one_value(
        cls, column: Array, value: Array, missing_branch: Array, is_category: Array, names_category: Array
    ) -> Self:
        """`value` is a threshold, or the one category that takes the first branch. A category test may name none."""
        (nodes,) = names_category.nonzero()
        threshold = np.where(is_category, 0.0, value)
        return cls(column, threshold, missing_branch, is_category, nodes, value[nodes], np.zeros(len(nodes)))

    @property
    def child_count(self) -> Array:
        return ((self.column != LEAF) * self.branch_count).astype(np.int32)

    @property
    def parent(self) -> Array:
        return parents_of(self.child_count)


def build_tree(
    tests: NodeTests, counts: Array, share: Array, probabilities: Array, bayes: BayesLeaves | None = None
) -> Tree:
    is_inner = tests.column != LEAF
    return Tree(
        column=tests.column.astype(np.int32),
        child_count=tests.child_count,
        threshold=np.where(is_inner, tests.threshold, 0.0),
        missing_branch=(is_inner * tests.missing_branch).astype(np.int32),
        unseen_branch=(is_inner * tests.unseen_branch).astype(np.int32),
        category_count=np.bincount(tests.listing_node, minlength=len(is_inner)).astype(np.int32),
        category=tests.category.astype(np.int32),
        category_branch=tests.category_branch.astype(np.int32),
        counts=counts.astype(np.int64),
        share=np.ascontiguousarray(share),
        probabilities=probabilities,
        bayes=bayes,
    )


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
