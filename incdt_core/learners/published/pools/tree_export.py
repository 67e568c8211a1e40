"""From a pool's best tree to the stored tree."""

import numpy as np

from incdt_core.learners.published.pools.nodes import LARGEST, MISSING
from incdt_core.learners.published.pools.pool import BEST, Pool, count_leaves, fill_probabilities
from incdt_core.models.tree import LEAF, NodeTests, Tree, build_tree
from incdt_core.models.tree_builder import binary_shares


def finish_tree(pool: Pool) -> Tree:
    """Counts are those of the window."""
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
