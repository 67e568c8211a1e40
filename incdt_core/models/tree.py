"""The finished tree of any learner: flat arrays to store, score and describe."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, RARE_CODE
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.limits import MOST_DEPTH

LEAF = -1
# As a branch: the row goes down every branch, weighted by the branches' shares.
EVERY_BRANCH = -1
NO_TABLE = -1
# Computed probabilities this close differ by rounding alone. They count as equal, so every scorer predicts alike.
TIE = 2.0**-46


@dataclass(frozen=True, eq=False)
class BayesLeaves:
    """Naive Bayes tables. A leaf that has one multiplies its probabilities by a likelihood for each column."""

    table_of_node: Array  # int32 [nodes], NO_TABLE for none
    cell_of_code: Array  # int32 [codes of all columns]; neighbouring bins share a cell
    log_likelihood: Array  # float64 [tables, cells, classes]


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in breadth-first order, so `child_count` alone gives the shape and no cycle can be stored.

    A numeric test has two branches, and `value <= threshold` takes the first. A category test lists categories with
    their branches, and sends all others down `unseen_branch`.
    """

    column: Array  # int32 [nodes], LEAF for a leaf
    child_count: Array  # int32 [nodes]
    threshold: Array  # float64 [nodes], 0 unless the test is numeric
    missing_branch: Array  # int32 [nodes]
    unseen_branch: Array  # int32 [nodes], 0 unless the test is categorical
    category_count: Array  # int32 [nodes]: how many categories the node lists
    category: Array  # int32 [listed]: positions among the column's categories, rising within a node
    category_branch: Array  # int32 [listed]
    counts: Array  # int64 [nodes, classes]: rows known to have reached the node
    share: Array  # float64 [nodes]: the node's part of its parent's rows
    probabilities: Array  # float64 [nodes, classes]; for regression, each node's mean
    bayes: BayesLeaves | None = None

    @property
    def node_count(self) -> int:
        return len(self.column)

    @cached_property
    def is_leaf(self) -> Array:
        return self.column == LEAF

    @cached_property
    def first_child(self) -> Array:
        return 1 + np.cumsum(self.child_count, dtype=np.int64) - self.child_count

    @cached_property
    def first_category(self) -> Array:
        return np.cumsum(self.category_count, dtype=np.int64) - self.category_count

    @cached_property
    def parent(self) -> Array:
        """int64 [nodes]; the root's is 0."""
        return parents_of(self.child_count)

    @cached_property
    def levels(self) -> list[slice]:
        """The nodes at each depth."""
        levels = [slice(0, 1)]
        while (start := levels[-1].stop) < self.node_count:
            levels.append(slice(start, start + int(self.child_count[levels[-1]].sum())))
        return levels

    @property
    def depth(self) -> int:
        return len(self.levels) - 1

    @cached_property
    def reach(self) -> Array:
        """float64 [nodes]: the part of all rows that reaches each node."""
        reach = np.ones(self.node_count)
        for level in self.levels[1:]:
            reach[level] = reach[self.parent[level]] * self.share[level]
        return reach

    @cached_property
    def subtree_size(self) -> Array:
        """int64 [nodes]: each node and those below it."""
        return self.summed_upward(np.ones(self.node_count, np.int64))

    def summed_upward(self, by_node: Array) -> Array:
        """Each node's value plus those of all nodes below it. Nodes are the last axis."""
        sums = by_node.T.copy()
        for level in reversed(self.levels[1:]):
            np.add.at(sums, self.parent[level], sums[level])
        return sums.T

    @property
    def is_bayes_leaf(self) -> Array:
        return self.is_leaf & (self.bayes.table_of_node != NO_TABLE if self.bayes else False)

    @cached_property
    def spreads(self) -> Array:
        """bool [nodes]: whether the node's test sends some rows down every branch."""
        return ~self.is_leaf & ((self.missing_branch == EVERY_BRANCH) | (self.unseen_branch == EVERY_BRANCH))

    @cached_property
    def has_fixed_scores(self) -> bool:
        """Whether each row's probabilities are those stored with one leaf."""
        return not self.bayes and not self.spreads.any()

    def children(self, node: int) -> range:
        return range(self.first_child[node], self.first_child[node] + self.child_count[node])

    def listed_categories(self, node: int) -> tuple[Array, Array]:
        """The categories that a node lists, and the branch of each."""
        listed = slice(self.first_category[node], self.first_category[node] + self.category_count[node])
        return self.category[listed], self.category_branch[listed]

    def to_arrays(self) -> Arrays:
        arrays = {name: getattr(self, name) for name in _LAYOUT}
        if self.bayes:
            arrays |= {f"bayes_{name}": getattr(self.bayes, name) for name in _BAYES_LAYOUT}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, encoding: Encoding) -> Self:
        """Raises ValueError unless every index is in range, because the kernels trust them."""
        has_bayes = "bayes_table_of_node" in arrays
        bayes = BayesLeaves(**_typed(arrays, _BAYES_LAYOUT, "bayes_")) if has_bayes else None
        tree = cls(**_typed(arrays, _LAYOUT, ""), bayes=bayes)
        _check_shape(tree, encoding)
        _check_tests(tree, encoding)
        if tree.bayes:
            _check_bayes(tree.bayes, tree.node_count, encoding)
        return tree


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
    """A learner lists its nodes breadth first, with their tests and counts."""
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


def parents_of(child_count: Array) -> Array:
    return np.concatenate([[0], np.repeat(np.arange(len(child_count)), child_count)])


_LAYOUT = {
    "column": (np.int32, 1),
    "child_count": (np.int32, 1),
    "threshold": (np.float64, 1),
    "missing_branch": (np.int32, 1),
    "unseen_branch": (np.int32, 1),
    "category_count": (np.int32, 1),
    "category": (np.int32, 1),
    "category_branch": (np.int32, 1),
    "counts": (np.int64, 2),
    "share": (np.float64, 1),
    "probabilities": (np.float64, 2),
}
_BAYES_LAYOUT = {"table_of_node": (np.int32, 1), "cell_of_code": (np.int32, 1), "log_likelihood": (np.float64, 3)}


def _typed(arrays: Arrays, layout: Mapping[str, tuple[type, int]], prefix: str) -> Arrays:
    return {name: stored_array(arrays, prefix + name, dtype, (None,) * ndim) for name, (dtype, ndim) in layout.items()}


def _check_shape(tree: Tree, encoding: Encoding) -> None:
    nodes = tree.node_count
    by_node = (tree.child_count, tree.threshold, tree.missing_branch, tree.unseen_branch, tree.category_count)
    require([len(array) == nodes for array in (*by_node, tree.share)], "its arrays differ in length")
    require(tree.counts.shape == tree.probabilities.shape == (nodes, encoding.class_count), "its classes do not match")
    require(np.where(tree.is_leaf, tree.child_count == 0, tree.child_count >= 2), "a node has too few children")
    require(tree.child_count.sum(dtype=np.int64) == nodes - 1, "its nodes do not form a tree")
    require(tree.is_leaf | (tree.first_child > np.arange(nodes)), "its nodes do not form a tree")
    deepest = nodes - 1
    depth = 0
    while deepest and depth <= MOST_DEPTH:
        deepest = tree.parent[deepest]
        depth = depth + 1
    require(depth <= MOST_DEPTH, f"its tree is deeper than the limit of {MOST_DEPTH:,} levels")
    require(tree.counts >= 0, "a count is negative")
    require((tree.share >= 0) & (tree.share <= 1 + 1e-9), "a share is out of range")
    if encoding.label.regression:
        require(np.abs(tree.probabilities) < 1e200, "a target is out of range")
        return
    require(tree.probabilities >= 0, "a probability is negative")
    require(np.abs(tree.probabilities.sum(axis=1) - 1) < 1e-6, "probabilities do not sum to 1")


def _check_tests(tree: Tree, encoding: Encoding) -> None:
    require(within(tree.column, LEAF, len(encoding.columns)), "a test names no column")
    inner = ~tree.is_leaf
    branches = tree.child_count[inner]
    require(encoding.categorical[tree.column[inner]] | (branches == 2), "a numeric test has more than two branches")
    require(~np.isnan(tree.threshold), "a threshold is not a number")
    for branch in (tree.missing_branch, tree.unseen_branch):
        require(within(branch[inner], EVERY_BRANCH, branches), "a branch is out of range")
    require((tree.category_count == 0) | (inner & (tree.category_count > 0)), "a category list is out of place")
    listed = tree.category_count.sum(dtype=np.int64)
    require(listed == len(tree.category) == len(tree.category_branch), "its category lists differ in length")
    node = np.repeat(np.arange(tree.node_count), tree.category_count)
    require(within(tree.category, 0, encoding.category_counts[tree.column[node]]), "a test names no category")
    require((np.diff(node) > 0) | (np.diff(tree.category) > 0), "a category list is out of order")
    require(within(tree.category_branch, 0, tree.child_count[node]), "a branch is out of range")


def _check_bayes(bayes: BayesLeaves, nodes: int, encoding: Encoding) -> None:
    tables, cells, classes = bayes.log_likelihood.shape
    sizes = (len(bayes.table_of_node), len(bayes.cell_of_code), classes)
    require(sizes == (nodes, encoding.code_offsets[-1], encoding.class_count), "its Bayes tables have the wrong size")
    require(within(bayes.table_of_node, NO_TABLE, tables), "a leaf names no Bayes table")
    require(within(bayes.cell_of_code, 0, cells), "a code names no Bayes cell")
    require(np.isfinite(bayes.log_likelihood), "a likelihood is not finite")
