"""A pool as the arrays of a learner's state, and back."""

import numpy as np

from incdt_core.learners.published.kept_rows import checked_rows
from incdt_core.learners.published.pools.nodes import LARGEST, MISSING, ordered
from incdt_core.learners.published.pools.pool import BEST, ROWS_SEEN, Pool, judge
from incdt_core.learners.published.state_arrays import stored_counts
from incdt_core.models.tree import LEAF
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.encoding import Encoding


def pool_arrays(pool: Pool) -> Arrays:
    """The trees follow one another in preorder. Their shapes and their hits are worked out again on loading."""
    nodes = pool.trees[np.arange(pool.trees.shape[1]) < pool.trees["end"][:, :1]]
    kept = min(pool.counters[ROWS_SEEN], len(pool.labels))
    values = pool.values[:, :kept]
    return {
        "node_column": nodes["column"].copy(),
        "node_value": nodes["value"].copy(),
        "health": pool.health.copy(),
        "values": np.where(values == MISSING, np.nan, values),
        "labels": pool.labels[:kept].copy(),
        "rows_seen": np.array(pool.counters[ROWS_SEEN]),
        "best": np.array(pool.counters[BEST]),
        "random": pool.random.copy(),
    }


def load_pool(pool: Pool, state: Arrays, encoding: Encoding) -> None:
    """Fills a blank pool. Raises ValueError for arrays that the kernels cannot trust."""
    values, labels = checked_rows(state, encoding)
    rows_seen = stored_counts(state, "rows_seen", ())
    require(len(labels) == min(rows_seen, len(pool.labels)), "its window has the wrong length")
    column = stored_array(state, "node_column", np.int32, (None,))
    value = stored_array(state, "node_value", np.float64, column.shape)
    _check_nodes(column, value, encoding)
    _load_trees(pool, column, value)
    pool.values[:, : len(labels)], pool.labels[: len(labels)] = ordered(values), labels
    pool.counters[:] = rows_seen, stored_array(state, "best", np.int64, ())
    pool.health[:] = stored_array(state, "health", np.float64, pool.health.shape)
    pool.random[:] = stored_array(state, "random", np.uint64, (1,))
    require(0 <= pool.counters[BEST] < len(pool.trees), "the best tree is not in the pool")
    require(within(pool.health, 0, np.inf), "a tree's health is out of range")
    for member in range(len(pool.trees)):
        judge(pool, member)


def _check_nodes(column: Array, value: Array, encoding: Encoding) -> None:
    require(within(column, LEAF, len(encoding.columns)), "a test names no column")
    # LEAF is -1, so a leaf finds the last entry.
    names = np.append(encoding.category_counts, encoding.class_count)[column]
    is_position = within(value, 0, names) & (value == np.floor(value))
    is_category = np.append(encoding.categorical, False)[column]
    is_valid_test = np.where(is_category, is_position | (value == MISSING), np.abs(value) <= LARGEST)
    require(np.where(column == LEAF, is_position, is_valid_test), "a node's class, category or threshold is wrong")


def _load_trees(pool: Pool, column: Array, value: Array) -> None:
    # From the back, a leaf is a whole subtree, and a test joins the two that follow it.
    ends: list[int] = []
    open_ends: list[int] = []
    for node, is_leaf in reversed(list(enumerate((column == LEAF).tolist()))):
        if is_leaf:
            open_ends.append(node + 1)
        elif len(open_ends) < 2:
            raise ValueError("its nodes do not form trees")
        else:
            open_ends.pop()
        ends.append(open_ends[-1])
    require(len(open_ends) == len(pool.trees), "it has the wrong number of trees")
    end = np.array(ends[::-1])
    is_category = np.append(pool.categorical, False)[column]
    start = 0
    for tree, stop in zip(pool.trees, reversed(open_ends), strict=True):
        require(stop - start <= len(tree), "a tree is too large")
        nodes = tree[: stop - start]
        nodes["column"], nodes["value"] = column[start:stop], value[start:stop]
        nodes["end"] = end[start:stop] - start
        nodes["is_category"] = is_category[start:stop]
        start = stop
