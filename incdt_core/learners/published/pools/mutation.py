"""The article's two mutations, insertion and removal, and its two improvements: aiming them, and merging trees.

Its one column ran from 0 to 1. Here a row of the window stands in for its random point, so columns need no range.
"""

import math

import numpy as np

from incdt_core.learners.published.pools.nodes import (
    LARGEST,
    MISSING,
    branch_of,
    child,
    leaf_of,
    raise_child,
    set_node,
    split_leaf,
    tidy,
)
from incdt_core.learners.published.pools.pool import BEST, Pool, judge, kept_rows
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import as_int64, hot_helper, hot_kernel
from incdt_core.runtime.hashing import next_fraction
from incdt_schemas.arrays import Array

_AIMED_SHARE = 0.5
_NO_NODE = -1


@hot_helper
def _draw(random: Array, count: int) -> int:
    return int(next_fraction(random) * count)


@hot_kernel
def _cut_beside(pool: Pool, column: int, row: int, branch: int) -> float:
    """A random threshold between a row and its neighbour that sends the row down `branch`, or NaN if it has none."""
    cells, sign = pool.values[column], -1.0 if branch else 1.0
    own, nearest, is_found = sign * cells[row], math.inf, False
    for other in range(kept_rows(pool)):
        is_beyond = sign * cells[other] > own
        nearest = min(nearest, sign * cells[other] if is_beyond else math.inf)
        is_found |= is_beyond
    if not is_found:
        return math.nan
    lower, upper = min(cells[row], sign * nearest), max(cells[row], sign * nearest)
    if upper == MISSING:
        return LARGEST
    part = next_fraction(pool.random)
    cut = lower * (1 - part) + upper * part
    if lower == np.floor(lower) and upper == np.floor(upper):
        cut = np.floor(cut)
    return (cut if lower <= cut < upper else lower) + 0.0


@hot_helper
def _other_class(pool: Pool, label: float) -> float:
    return float((int(label) + 1 + _draw(pool.random, pool.class_count - 1)) % pool.class_count)


@hot_kernel
def _insert_test(pool: Pool, tree: Array, row: int, is_aimed: bool | np.bool_) -> bool:
    """Splits the row's leaf beside the row, whose side gets a new class. Fails for a full tree or a flat column."""
    if tree[0].end + 2 > len(tree) or not len(pool.values):
        return False
    column, branch = _draw(pool.random, len(pool.values)), _draw(pool.random, 2)
    value = _cut_beside(pool, column, row, branch)
    if math.isnan(value):
        branch = 1 - branch
        value = _cut_beside(pool, column, row, branch)
    if math.isnan(value):
        return False
    if pool.categorical[column]:
        value, branch = pool.values[column, row], 0
    leaf = leaf_of(tree, pool.values, row)
    label = float(pool.labels[row]) if is_aimed else _other_class(pool, tree[leaf].value)
    split_leaf(tree, leaf, column, value, pool.categorical[column])
    tree[leaf + 1 + branch].value = label
    return True


@hot_helper
def _move_threshold(pool: Pool, tree: Array, row: int) -> bool:
    """Moves a threshold on the row's path just past the row. It is an insertion of the class from across that test."""
    node, chosen, candidates = 0, _NO_NODE, 0
    while tree[node].column != LEAF:
        if not tree[node].is_category:
            candidates += 1
            chosen = node if _draw(pool.random, candidates) == 0 else chosen
        node = child(tree, node, branch_of(tree, node, pool.values[tree[node].column, row]))
    if chosen == _NO_NODE:
        return False
    column = as_int64(tree[chosen].column)
    cut = _cut_beside(pool, column, row, 1 - branch_of(tree, chosen, pool.values[column, row]))
    if not math.isnan(cut):
        tree[chosen].value = cut
    return not math.isnan(cut)


@hot_helper
def _remove_leaf(pool: Pool, tree: Array, row: int, is_aimed: bool) -> None:
    """Gives a leaf another class, or leaves its rows to its sibling. Unaimed, it takes a random path to the leaf."""
    node, parent, branch = 0, _NO_NODE, 0
    while tree[node].column != LEAF:
        branch = int(branch_of(tree, node, pool.values[tree[node].column, row])) if is_aimed else _draw(pool.random, 2)
        parent, node = node, child(tree, node, branch)
    if parent != _NO_NODE and _draw(pool.random, 2):
        raise_child(tree, parent, 1 - branch)
    else:
        tree[node].value = float(pool.labels[row]) if is_aimed else _other_class(pool, tree[node].value)


@hot_helper
def _random_miss(pool: Pool, member: int) -> int:
    is_hit, passed = pool.is_hit[member], _draw(pool.random, kept_rows(pool) - pool.hits[member])
    row = 0
    while is_hit[row] or passed:
        passed -= not is_hit[row]
        row += 1
    return row


@hot_kernel
def breed(pool: Pool, parent: int, member: int) -> None:
    """Replaces `member` with a mutation of another tree, and tests it on the window."""
    source, tree, rows = pool.trees[parent], pool.trees[member], kept_rows(pool)
    for node in range(source[0].end):
        tree[node] = source[node]
    is_aimed = pool.aims and pool.hits[parent] < rows and next_fraction(pool.random) < _AIMED_SHARE
    row = _random_miss(pool, parent) if is_aimed else _draw(pool.random, rows)
    is_inserted = False
    if _draw(pool.random, 2):
        is_moved = _draw(pool.random, 2) == 1 and _move_threshold(pool, tree, row)
        is_inserted = is_moved or _insert_test(pool, tree, row, is_aimed)
    if not is_inserted:
        _remove_leaf(pool, tree, row, is_aimed)
    tidy(tree, pool.path)
    judge(pool, member)


@hot_kernel
def plant(pool: Pool) -> None:
    """Fills the pool with random trees: a leaf of any class, then up to as many insertions as there are classes."""
    for member in range(len(pool.trees)):
        tree = pool.trees[member]
        set_node(tree, 0, LEAF, float(_draw(pool.random, pool.class_count)), False, 1)
        for _ in range(_draw(pool.random, pool.class_count + 1)):
            _insert_test(pool, tree, _draw(pool.random, kept_rows(pool)), np.bool_(False))
        tidy(tree, pool.path)
        judge(pool, member)


@hot_helper
def _are_equivalent(pool: Pool, first: Array, second: Array) -> bool:
    """Whether two trees differ in thresholds alone, and send each row of the window to the same leaf."""
    for node in range(first[0].end):
        one, other = first[node], second[node]
        is_threshold = one.column != LEAF and not one.is_category and LARGEST not in (one.value, other.value)
        if one.column != other.column or not (is_threshold or one.value == other.value):
            return False
    row, rows = 0, kept_rows(pool)
    while row < rows and leaf_of(first, pool.values, row) == leaf_of(second, pool.values, row):
        row += 1
    return row == rows


@hot_kernel
def merge_into_best(pool: Pool, newborn_health: float) -> bool:
    """The best tree takes the mean thresholds and the health of its equivalents, whose places go to mutations of it."""
    best, trees, hits, merged = pool.counters[BEST], pool.trees, pool.hits, 0
    tree = trees[best]
    for member in range(len(trees)):
        if member == best or hits[member] != hits[best] or not _are_equivalent(pool, tree, trees[member]):
            continue
        merged += 1
        for node in range(tree[0].end):
            own, other = tree[node].value, trees[member, node].value
            mean = own * (merged / (merged + 1)) + other / (merged + 1)
            # Rounding must not carry a threshold past a row, or change a class or a category.
            tree[node].value = min(max(mean, min(own, other)), max(own, other))
        tidy(tree, pool.path)
        pool.health[best] += pool.health[member]
        pool.health[member] = newborn_health
        breed(pool, best, member)
    return merged > 0
