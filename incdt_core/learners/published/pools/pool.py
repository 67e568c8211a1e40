"""A pool's arrays: its trees, its window of recent rows, and how each tree does on them."""

from typing import NamedTuple

import numpy as np

from incdt_core.learners.published.pools.nodes import LARGEST, MISSING, NODE, STEP, leaf_of
from incdt_core.models.tree import LEAF, NodeTests, Tree, build_tree
from incdt_core.models.tree_builder import binary_shares
from incdt_core.runtime.compilation import hot_helper, hot_kernel
from incdt_schemas.arrays import Array

# Positions in `Pool.counters`.
ROWS_SEEN, BEST = range(2)


class Pool(NamedTuple):
    trees: Array  # NODE [trees, most nodes]
    health: Array  # float64 [trees]
    # The window is a ring: row r of the stream lies at r % window.
    values: Array  # float64 [columns, window], as `ordered` gives them
    labels: Array  # int32 [window]
    is_hit: Array  # bool [trees, window]
    hits: Array  # int64 [trees]
    counters: Array  # int64 [2]
    random: Array  # uint64 [1]
    categorical: Array  # bool [columns]
    path: Array  # STEP [most nodes], scratch
    class_count: int
    aims: bool
    merges: bool


class Shape(NamedTuple):
    trees: int
    nodes: int
    window: int

    def bytes_for(self, columns: int) -> int:
        """Of every array in a pool. They are all made at the start, and none grows."""
        of_tree = self.nodes * NODE.itemsize + self.window + 16
        return self.trees * of_tree + self.window * (8 * columns + 4) + self.nodes * STEP.itemsize + columns + 24


@hot_helper
def kept_rows(pool: Pool) -> int:
    return min(pool.counters[ROWS_SEEN], len(pool.labels))


@hot_kernel
def judge(pool: Pool, member: int) -> None:
    """Tests one tree on the whole window."""
    tree, is_hit, values, labels, hits = pool.trees[member], pool.is_hit[member], pool.values, pool.labels, 0
    for row in range(kept_rows(pool)):
        is_hit[row] = tree[leaf_of(tree, values, row)].value == labels[row]
        hits += is_hit[row]
    pool.hits[member] = hits


@hot_kernel
def elect(pool: Pool) -> int:
    """The best tree has the most hits, then the fewest nodes. In a tie, the one that was best stays so."""
    trees, hits, best = pool.trees, pool.hits, pool.counters[BEST]
    for member in range(len(hits)):
        if hits[member] > hits[best] or (hits[member] == hits[best] and trees[member, 0].end < trees[best, 0].end):
            best = member
    pool.counters[BEST] = best
    return best


@hot_kernel
def count_leaves(pool: Pool, counts: Array) -> None:
    """Fills int64 [most nodes, classes] with the window's rows at each leaf of the best tree."""
    tree, values, labels = pool.trees[pool.counters[BEST]], pool.values, pool.labels
    for node in range(tree[0].end):
        for label in range(pool.class_count):
            counts[node, label] = 0
    for row in range(kept_rows(pool)):
        counts[leaf_of(tree, values, row), labels[row]] += 1


@hot_kernel
def fill_probabilities(counts: Array, own_class: int, probabilities: Array) -> None:
    """One row is spread over all classes. A leaf's own class counts one row more than the commonest, so it leads."""
    most, total = 0, 0.0
    for label in range(len(counts)):
        most = max(most, counts[label])
    for label in range(len(counts)):
        probabilities[label] = (most + 1 if label == own_class else counts[label]) + 1 / len(counts)
        total += probabilities[label]
    for label in range(len(counts)):
        probabilities[label] /= total


def finish_tree(pool: Pool) -> Tree:
    """The best tree, as it is stored. Counts are those of the window."""
    nodes = pool.trees[pool.counters[BEST]]
    at_leaves = np.zeros((len(nodes), pool.class_count), np.int64)
    count_leaves(pool, at_leaves)
    columns, ends, order = nodes["column"].tolist(), nodes["end"].tolist(), [0]
    for node in order:
        if columns[node] != LEAF:
            order += [node + 1, ends[node + 1]]
    nodes = nodes[order]
    before = np.cumsum(np.vstack([np.zeros_like(at_leaves[:1]), at_leaves]), axis=0)
    counts = before[nodes["end"]] - before[order]
    inner, value, is_category = nodes["column"] != LEAF, nodes["value"], nodes["is_category"]
    rows = counts.sum(axis=1)
    probabilities = (counts + 1 / pool.class_count) / (rows[:, np.newaxis] + 1)
    for leaf in np.flatnonzero(~inner):
        fill_probabilities(counts[leaf], int(value[leaf]), probabilities[leaf])
    is_present = value != MISSING
    cut = np.where(value == LARGEST, np.inf, value)
    tests = NodeTests.of_one_value(nodes["column"], cut, is_present, is_category, is_category & is_present)
    return build_tree(tests, counts, binary_shares(rows), probabilities)
