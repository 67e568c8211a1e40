"""A sum of small trees over codes, as flat arrays.

A tree is the list of its splits in the order in which they were made. It starts as leaf 0. Split i divides one leaf:
the rows that go left keep that leaf's number, and those that go right become leaf i + 1.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from incdt_core.models.tree import LEAF, NodeTests, Tree, build_tree
from incdt_schemas.arrays import Array, Arrays, offsets_of, require, stored_array, within
from incdt_schemas.columns.column import MISSING_CODE, MOST_CODES, RARE_CODE
from incdt_schemas.columns.encoding import Encoding

MOST_LEAVES = 256
_MASK_BYTES = MOST_CODES // 8
_LARGEST_VALUE = 1e200
_BY_TREE = {"output": np.int32, "leaf_count": np.int32}
_BY_SPLIT = {"leaf": np.uint8, "column": np.int32, "cut": np.uint8, "gain": np.float32}
_BY_LEAF = {"value": np.float64, "share": np.float32}


class Walk(NamedTuple):
    """Trees as tables to walk down. A node is a split's position among all splits, or `~` a leaf's among all leaves."""

    roots: Array  # int32 [trees]
    # int32 [splits, 4]: the column among the used ones, where its mask starts, the left node and the right node.
    splits: Array
    masks: Array  # uint8: the distinct masks end to end, each with a bit for each code that goes right


class Ensemble(NamedTuple):
    # By tree: the class whose score it adds to, or 0 for regression.
    output: Array
    leaf_count: Array
    # By split, tree after tree.
    leaf: Array
    column: Array
    cut: Array  # the last code of a number that goes left
    gain: Array  # the loss a row that the split saved when it was made
    right_codes: Array  # uint8 [splits, 32]: a bit for each code that goes right
    # By leaf, tree after tree.
    value: Array
    share: Array  # of all rows

    @classmethod
    def empty(cls) -> Self:
        arrays = {name: np.zeros(0, dtype) for name, dtype in (_BY_TREE | _BY_SPLIT | _BY_LEAF).items()}
        return cls(**arrays, right_codes=np.zeros((0, _MASK_BYTES), np.uint8))

    @classmethod
    def joined(cls, parts: Iterable["Ensemble"]) -> Self:
        return cls(*map(np.concatenate, zip(cls.empty(), *parts, strict=True)))

    @property
    def tree_count(self) -> int:
        return len(self.output)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    @property
    def first_leaves(self) -> Array:
        """int64 [trees + 1]. Tree t's first split is its first leaf less t."""
        return offsets_of(self.leaf_count)

    def take(self, is_taken: Array) -> "Ensemble":
        """The trees of a mask."""
        of_split, of_leaf = is_taken.repeat(self.leaf_count - 1), is_taken.repeat(self.leaf_count)
        masks = dict.fromkeys(_BY_TREE, is_taken) | dict.fromkeys(_BY_LEAF, of_leaf)
        return Ensemble(*(array[masks.get(name, of_split)] for name, array in zip(self._fields, self, strict=True)))

    def each(self) -> Iterable["Ensemble"]:
        """One ensemble for each tree."""
        for tree, (first, stop) in enumerate(itertools.pairwise(self.first_leaves.tolist())):
            parts = dict.fromkeys(_BY_TREE, slice(tree, tree + 1)) | dict.fromkeys(_BY_LEAF, slice(first, stop))
            splits = slice(first - tree, stop - tree - 1)
            yield Ensemble(*(array[parts.get(name, splits)] for name, array in zip(self._fields, self, strict=True)))

    def as_tree(self, encoding: Encoding) -> Tree:
        """For an ensemble of one tree. A node's score is the mean of its leaves' values, and it has no counts."""
        splits, leaves = map(np.array, nodes_of(self.leaf.tolist()))
        is_leaf = splits < 0
        # The appended entries answer for leaves.
        column = np.append(self.column, LEAF)[splits]
        threshold = np.append(self.thresholds(encoding), 0.0)[splits]
        code_counts = np.diff(encoding.code_offsets)[self.column]
        sides = np.unpackbits(self.right_codes, axis=1, bitorder="little")
        # A code that its column lacks names no category.
        sides = np.where(np.arange(MOST_CODES) < code_counts[:, np.newaxis], sides, sides[:, [RARE_CODE]])
        right_codes = np.packbits(np.pad(sides, ((0, 1), (0, 0))), axis=1, bitorder="little")[splits]
        tests = NodeTests.of_code_masks(column, threshold, right_codes, encoding.categorical)
        blank = np.zeros((len(splits), 1))
        tree = build_tree(tests, blank, blank[:, 0], blank)
        weights, sums = tree.summed_upward(is_leaf * self.share[leaves] * [np.ones(len(leaves)), self.value[leaves]])
        means = np.where(is_leaf, self.value[leaves], sums / weights)
        return dataclasses.replace(tree, share=weights / weights[tree.parent], probabilities=means[:, np.newaxis])

    def children(self) -> tuple[Array, Array]:
        """The nodes of a `Walk`: each tree's root, and int32 [splits, 2] for each split's left and right."""
        tree = np.arange(self.tree_count).repeat(self.leaf_count - 1)
        lefts = (self.first_leaves[tree] + self.leaf).tolist()
        rights = (np.arange(len(tree)) + tree + 1).tolist()
        # Undoing the splits from the last, this is the node that stands where each leaf's number began.
        nodes = list(range(-1, -1 - len(self.value), -1))
        children: list[int] = []
        for split in reversed(range(len(tree))):
            children += nodes[rights[split]], nodes[lefts[split]]
            nodes[lefts[split]] = split
        return np.array(nodes, np.int32)[self.first_leaves[:-1]], np.array(children[::-1], np.int32).reshape(-1, 2)

    def walk(self, masks: Sequence[bytes]) -> Walk:
        """`masks` has one for each split."""
        distinct = dict.fromkeys(masks)
        starts = dict(zip(distinct, itertools.accumulate(map(len, distinct), initial=0), strict=False))
        roots, children = self.children()
        column = np.unique(self.column, return_inverse=True)[1]
        splits = np.column_stack([column, [starts[mask] for mask in masks], children]).astype(np.int32)
        return Walk(roots, splits, np.frombuffer(b"".join(distinct), np.uint8).copy())

    def tree_means(self, by_leaf: Array) -> Array:
        """float64 [trees]: the mean over all rows."""
        tree = np.arange(self.tree_count).repeat(self.leaf_count)
        return np.bincount(tree, by_leaf * self.share, self.tree_count) / np.bincount(tree, self.share, self.tree_count)

    @property
    def missing_goes_right(self) -> Array:
        return (self.right_codes[:, 0] >> MISSING_CODE) & 1

    def depth(self) -> int:
        return int(self.depths().max(initial=0))

    def depths(self) -> Array:
        """int64 [trees]."""
        depths = np.zeros((self.tree_count, MOST_LEAVES), np.int64)
        first_splits = self.first_leaves[:-1]
        for split in range(self.leaf_count.max(initial=1) - 1):
            (trees,) = (self.leaf_count > split + 1).nonzero()
            leaves = self.leaf[first_splits[trees] - trees + split]
            depths[trees, leaves] = depths[trees, split + 1] = depths[trees, leaves] + 1
        return depths.max(axis=1)

    def to_arrays(self, encoding: Encoding) -> Arrays:
        """A number's mask follows from its cut, and so is not stored."""
        arrays = self._asdict()
        arrays["category_codes"] = arrays.pop("right_codes")[encoding.categorical[self.column]]
        return arrays | {"missing_goes_right": self.missing_goes_right}

    @classmethod
    def from_arrays(cls, arrays: Arrays, encoding: Encoding) -> Self:
        """Raises ValueError unless every index is in range, because the kernels trust them."""
        counts = stored_array(arrays, "leaf_count", np.int32, (None,))
        require(within(counts, 1, MOST_LEAVES + 1), "a tree has too few or too many leaves")
        leaves = int(counts.sum(dtype=np.int64))
        splits = leaves - len(counts)
        found = {
            name: stored_array(arrays, name, dtype, (length,))
            for layout, length in ((_BY_TREE, len(counts)), (_BY_SPLIT, splits), (_BY_LEAF, leaves))
            for name, dtype in layout.items()
        }
        require(within(found["output"], 0, encoding.class_count), "a tree names no class")
        require(within(found["column"], 0, len(encoding.columns)), "a test names no column")
        place = np.arange(splits) - (np.cumsum(counts - 1) - (counts - 1)).repeat(counts - 1)
        require(found["leaf"] <= place, "a split names no leaf")
        require(np.abs(found["value"]) < _LARGEST_VALUE, "a leaf's value is out of range")
        require(within(found["share"], 1e-30, 2) & within(found["gain"], 0, np.inf).all(), "a share is out of range")
        is_categorical = encoding.categorical[found["column"]]
        require(is_categorical | (found["cut"] > MISSING_CODE), "a threshold is out of range")
        right_codes = number_masks(found["cut"], stored_array(arrays, "missing_goes_right", np.uint8, (splits,)))
        shape = (int(is_categorical.sum()), _MASK_BYTES)
        right_codes[is_categorical] = stored_array(arrays, "category_codes", np.uint8, shape)
        return cls(**found, right_codes=right_codes)

    def thresholds(self, encoding: Encoding) -> Array:
        """float64 [splits]: 0 for a category's test, and infinity where only missing numbers go right."""
        edges = encoding.edges_by_code[self.column, self.cut.astype(np.int64) - 1]
        return np.where(encoding.categorical[self.column], 0.0, edges)


def number_masks(cuts: Array, missing_goes_right: Array) -> Array:
    codes = np.arange(MOST_CODES)
    masks = np.packbits(codes > codes[:, np.newaxis], axis=1, bitorder="little")[cuts]
    masks[:, 0] |= (missing_goes_right > 0).astype(np.uint8) << MISSING_CODE
    return masks


def nodes_of(split_leaves: Sequence[int]) -> tuple[list[int], list[int]]:
    """One tree's nodes, breadth first: the split at each or -1, and the leaf that each is or later becomes."""
    splits_of_leaf: dict[int, list[int]] = {}
    for split, leaf in reversed(list(enumerate(split_leaves))):
        splits_of_leaf.setdefault(leaf, []).append(split)
    splits, leaves = [], [0]
    for leaf in leaves:
        waiting = splits_of_leaf.get(leaf)
        splits.append(waiting.pop() if waiting else -1)
        leaves += [leaf, splits[-1] + 1] if splits[-1] >= 0 else []
    return splits, leaves
