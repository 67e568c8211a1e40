"""A binary tree that only gains nodes, so that a node's number never changes."""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.models.tree import LEAF, NodeTests, Tree, build_tree
from incdt_core.models.tree_builder import add_upward, binary_shares
from incdt_core.statistics.budget import Budget, most_promising
from incdt_core.statistics.splits import MASK_BYTES, Splits
from incdt_core.statistics.targets import Target, target_of
from incdt_schemas.arrays import Array, Arrays, require, within
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.limits import MOST_ROWS

INACTIVE = -1
# A histogram that has counted this many telling rows, and shows no split, makes its leaf ever less promising.
_PATIENCE_ROWS = 1000
# The leaf's next turn comes once it can last this many times as long, so that the earlier ones have cost little.
_LONGER_TURN = 4


class Tuning(NamedTuple):
    """What a trial on the head's rows has shown."""

    # Splits pay on unseen rows even where they have little evidence.
    is_deep: bool = False
    smoothing_scale: float = 1.0


class GrowingTree:
    """The arrays have spare room at the end: only the first `node_count` entries are nodes."""

    column: Array  # int32, LEAF for a leaf
    left_child: Array  # int32; the right child follows it
    threshold: Array  # float64, for a numeric test
    right_codes: Array  # uint8 [nodes, 32]: a bit for each code that goes right
    # int64 [nodes, channels]. A split hands down the rows whose side is known, so each row stands at one node.
    counts: Array
    counted_since: Array  # int64: a leaf's counts hold all its rows from this row of the input on
    # int64: the same for its histogram. With none, INACTIVE less the rows of the input that its last turn lasted.
    active_since: Array
    rows_until_test: Array  # int64

    def __init__(self, arrays: Arrays, target: Target) -> None:
        self.target = target
        for name in _blank_nodes(0, 0):
            setattr(self, name, np.array(arrays[name], order="C"))
        self.node_count = len(self.column)
        self.rows_seen = int(target.rows(self.counts).sum())
        is_deep, smoothing_scale = arrays.get("tuning", Tuning())
        self.tuning = Tuning(bool(is_deep), float(smoothing_scale))

    @classmethod
    def root(cls, target: Target) -> Self:
        return cls(_blank_nodes(1, target.channel_count), target)

    @classmethod
    def from_arrays(cls, arrays: Arrays, encoding: Encoding) -> Self:
        """Raises ValueError unless every index is in range, because the kernels trust them."""
        nodes, target = len(arrays.get("column", ())), target_of(encoding)
        for name, blank in _blank_nodes(nodes, target.channel_count).items():
            found = arrays.get(name)
            require(found is not None and (found.dtype, found.shape) == (blank.dtype, blank.shape), f"{name} is wrong")
        tuning = arrays.get("tuning", np.ones(2))
        require(tuning.shape == (2,) and tuning.dtype == np.float64 and 1e-3 < tuning[1] < 1e3, "tuning is wrong")
        tree = cls(arrays, target)
        (inner,) = (tree.column != LEAF).nonzero()
        require(within(tree.column, LEAF, len(encoding.columns)), "a test names no column")
        require(tree.left_child[inner] > inner, "its nodes do not form a tree")
        require(nodes == 2 * len(inner) + 1, "its nodes do not form a tree")
        require(np.sort(tree.left_child[inner]) == np.arange(1, nodes, 2), "its nodes do not form a tree")
        require(target.are_possible(tree.counts), "a count is negative")
        require(
            tree.counts.sum(dtype=np.float64) <= MOST_ROWS
            if encoding.label.is_plain
            else within(target.rows(tree.counts), 0, MOST_ROWS),
            "its counts are too large",
        )
        require(within(tree.counted_since, 0, tree.rows_seen + 1), "a leaf counts from a row that never came")
        is_possible = within(tree.active_since, INACTIVE - tree.rows_seen, tree.rows_seen + 1)
        require(is_possible, "a leaf counts from a row that never came")
        return tree

    def to_arrays(self) -> Arrays:
        arrays = {name: getattr(self, name)[: self.node_count] for name in _blank_nodes(0, 0)}
        return arrays if self.tuning == Tuning() else arrays | {"tuning": np.array(self.tuning, np.float64)}

    def leaves(self) -> Array:
        return np.flatnonzero(self.column[: self.node_count] == LEAF)

    def active_leaves(self) -> Array:
        return np.flatnonzero(self.active_since[: self.node_count] > INACTIVE)

    def add_counts(self, leaves: Array, counts: Array) -> None:
        """The leaves must differ."""
        rows = self.target.rows(counts)
        self.counts[leaves] += counts
        self.rows_until_test[leaves] -= rows
        self.rows_seen += int(rows.sum())

    def grow(self, splits: Splits, encoding: Encoding, most: int, counted_since: Array | int) -> Splits:
        """Makes up to `most` of the splits, by merit, and returns those. The children are inactive.

        `counted_since` is the row from which each split's histogram counted.
        """
        counted_since = np.broadcast_to(counted_since, splits.leaf.shape)
        if len(splits.leaf) > most:
            chosen = np.sort(np.argsort(-splits.merit, kind="stable")[:most])
            splits, counted_since = splits.take(chosen), counted_since[chosen]
        parents, first = splits.leaf, self.node_count
        self._append_nodes(2 * len(parents))
        children = slice(first, self.node_count)
        self.column[parents] = splits.column
        self.left_child[parents] = np.arange(first, self.node_count, 2)
        edges = encoding.edges_by_code[splits.column, splits.last_left_code - 1]
        self.threshold[parents] = np.where(encoding.categorical[splits.column], 0.0, edges)
        self.right_codes[parents] = splits.right_codes
        self.active_since[parents] = INACTIVE
        self.counts[parents] -= splits.child_counts.sum(axis=1)
        self.counts[children] = splits.child_counts.reshape(-1, self.counts.shape[1])
        self.counted_since[children] = counted_since.repeat(2)
        return splits

    def take_back(self, is_undone: Array) -> Array:
        """Undoes the marked splits and those below, which no shard may have seen. Returns the nodes that remain."""
        is_kept, levels = np.ones(self.node_count, np.bool_), self.breadth_first_levels()
        undone_by_level = []
        for level in levels:
            undone = level[(self.column[level] != LEAF) & (is_undone[level] | ~is_kept[level])]
            is_kept[self.left_child[undone]] = is_kept[self.left_child[undone] + 1] = False
            undone_by_level.append(undone)
        for undone in reversed(undone_by_level):
            self.counts[undone] += self.counts[self.left_child[undone]] + self.counts[self.left_child[undone] + 1]
            self.column[undone] = LEAF
            self.left_child[undone] = self.threshold[undone] = self.right_codes[undone] = 0
        (kept,) = is_kept.nonzero()
        for name in _blank_nodes(0, 0):
            setattr(self, name, getattr(self, name)[kept])
        self.left_child[:], self.node_count = (np.cumsum(is_kept) - 1)[self.left_child], len(kept)
        return kept

    def activate(
        self, candidates: Array, budget: Budget, first_wait: Array | int, *, takes_turns: bool = False
    ) -> tuple[Array, Array]:
        """Keeps the most promising candidates active. Returns the leaves that start a histogram, and that lose one.

        Unless they take turns, a large leaf whose errors are all noise keeps its histogram for good.
        """
        promise_of = self._waning_promise if takes_turns else self._promise
        is_kept = most_promising(candidates, promise_of, budget.active_leaves(self.node_count))
        was_active = self.active_since[candidates] > INACTIVE
        started, stopped = candidates[is_kept & ~was_active], candidates[was_active & ~is_kept]
        self.active_since[stopped] = INACTIVE - (self.rows_seen - self.active_since[stopped]) * takes_turns
        self.active_since[started] = self.rows_seen
        self.rows_until_test[started] = first_wait
        return started, stopped

    def breadth_first_levels(self) -> list[Array]:
        levels = [np.zeros(1, np.int64)]
        while len(inner := levels[-1][self.column[levels[-1]] != LEAF]):
            levels.append((self.left_child[inner, np.newaxis] + np.arange(2)).ravel())
        return levels

    def finished(self, encoding: Encoding, smoothing: float, rakes: bool = False) -> Tree:
        order = np.concatenate(self.breadth_first_levels())
        column, counts = self.column[order], self.counts[order]
        tests = NodeTests.of_code_masks(column, self.threshold[order], self.right_codes[order], encoding.categorical)
        add_upward(tests.parent, counts, np.ones(len(order), np.int64))
        counts, probabilities = self.target.scored(tests.parent, counts, float(smoothing), rakes)
        return build_tree(tests, counts, binary_shares(counts.sum(axis=1)), probabilities)

    def _promise(self, leaves: Array) -> Array:
        return self.target.promise(leaves, self.counts, self.counted_since, self.rows_seen)

    def _waning_promise(self, leaves: Array) -> Array:
        """A gain that so many rows have not shown can only be small: at most in proportion to one over their number."""
        since = self.active_since[leaves]
        turn = np.where(since > INACTIVE, self.rows_seen - since, _LONGER_TURN * (INACTIVE - since))
        age = np.maximum(self.rows_seen - self.counted_since[leaves], 1)
        counted = self.target.telling_rows(self.counts[leaves]) / age * turn
        return self._promise(leaves) / np.maximum(counted / _PATIENCE_ROWS, 1)

    def _append_nodes(self, count: int) -> None:
        self.node_count += count
        if self.node_count > len(self.column):
            room = self.node_count + self.node_count // 16 - len(self.column)
            for name, blank in _blank_nodes(room, self.counts.shape[1]).items():
                setattr(self, name, np.concatenate([getattr(self, name), blank]))


def _blank_nodes(count: int, channel_count: int) -> Arrays:
    return {
        "column": np.full(count, LEAF, np.int32),
        "left_child": np.zeros(count, np.int32),
        "threshold": np.zeros(count),
        "right_codes": np.zeros((count, MASK_BYTES), np.uint8),
        "counts": np.zeros((count, channel_count), np.int64),
        "counted_since": np.zeros(count, np.int64),
        "active_since": np.full(count, INACTIVE, np.int64),
        "rows_until_test": np.zeros(count, np.int64),
    }
