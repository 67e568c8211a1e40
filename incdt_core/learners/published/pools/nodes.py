"""A pool's tree: nodes in preorder, and the edits that keep it free of redundant ones.

A test's first child follows it, and its second follows the first's subtree. `value <= threshold` takes the first
branch, and so does the one category that a test names. Missing is a value above every number, and a category.
"""

import math

import numpy as np

from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import as_int64, hot_helper, hot_kernel
from incdt_schemas.arrays import Array

# `value` is a threshold, a category or a leaf's class. `end` is the position after the node's subtree.
NODE = np.dtype([("value", "f8"), ("column", "i4"), ("end", "i2"), ("is_category", "?")], align=True)
# One test on the way to a region. `other` is where the second of two compared subtrees stood.
STEP = np.dtype([("node", "i4"), ("branch", "i4"), ("other", "i4")])
MISSING = math.inf
LARGEST = float(np.finfo(np.float64).max)
_BOTH = -1
_NO_NODE = -1


def ordered(values: Array) -> Array:
    """A new array of the values as these trees test them."""
    return np.ascontiguousarray(np.where(np.isnan(values), MISSING, np.clip(values, -LARGEST, LARGEST)))


@hot_helper
def child(tree: Array, node: int, branch: int) -> int:
    return as_int64(tree[node + 1].end) if branch else node + 1


@hot_helper
def branch_of(tree: Array, node: int, value: float) -> bool:
    return value != tree[node].value if tree[node].is_category else value > tree[node].value


@hot_helper
def leaf_of(tree: Array, values: Array, row: int) -> int:
    node = 0
    while tree[node].column != LEAF:
        node = child(tree, node, branch_of(tree, node, values[tree[node].column, row]))
    return node


@hot_helper
def set_node(tree: Array, node: int, column: int, value: float, is_category: bool, end: int) -> None:
    tree[node].column, tree[node].value, tree[node].is_category, tree[node].end = column, value, is_category, end


@hot_helper
def split_leaf(tree: Array, leaf: int, column: int, value: float, is_category: bool) -> None:
    """Both new leaves have the old one's class. The tree must have room for two more nodes."""
    for node in range(tree[0].end - 1, leaf, -1):
        tree[node + 2] = tree[node]
        tree[node + 2].end += 2
    for node in range(leaf):
        tree[node].end += 2 * (tree[node].end > leaf)
    for node in range(leaf + 1, leaf + 3):
        tree[node] = tree[leaf]
        tree[node].end = node + 1
    set_node(tree, leaf, column, value, is_category, leaf + 3)


@hot_kernel
def raise_child(tree: Array, node: int, branch: int) -> None:
    """Puts the subtree of one branch in the place of its test."""
    size, old_end, kept = tree[0].end, tree[node].end, child(tree, node, branch)
    kept_size = tree[kept].end - kept
    removed = old_end - node - kept_size
    for at in range(node):
        tree[at].end -= removed * (tree[at].end > node)
    for at in range(node, size - removed):
        shift = kept - node if at < node + kept_size else removed
        tree[at] = tree[at + shift]
        tree[at].end -= shift


@hot_kernel
def _forced_branch(tree: Array, node: int, path: Array, depth: int) -> int:
    """The branch that every row of the region `path[:depth]` takes at a test, or _BOTH."""
    test = tree[node]
    for at in range(depth):
        earlier, branch = tree[path[at].node], path[at].branch
        if earlier.column != test.column:
            continue
        if earlier.value == test.value:
            return branch
        if test.is_category:
            if branch == 0:
                return 1
        elif (earlier.value > test.value) == (branch == 1):
            return branch
    return _BOTH


@hot_kernel
def _agree(tree: Array, first: int, second: int, path: Array, depth: int) -> bool:
    """Whether two subtrees give the same class all over the region `path[:depth]`."""
    region_depth = depth
    while True:
        if tree[first].column == LEAF:
            first, second = second, first
        if tree[first].column != LEAF:
            branch = _forced_branch(tree, first, path, depth)
            if branch == _BOTH:
                path[depth].node, path[depth].branch, path[depth].other = first, 0, second
                depth += 1
            first = child(tree, first, branch == 1)
            continue
        if tree[first].value != tree[second].value:
            return False
        while depth > region_depth and path[depth - 1].branch == 1:
            depth -= 1
        if depth == region_depth:
            return True
        step = path[depth - 1]
        step.branch = 1
        first, second = child(tree, step.node, 1), as_int64(step.other)


@hot_helper
def _nearest_threshold(tree: Array, node: int, branch: int) -> int:
    """The test below a branch whose threshold on the same column lies next to the node's own, on that side."""
    test, top, nearest = tree[node], child(tree, node, branch), _NO_NODE
    if test.is_category:
        return nearest
    sign = 1.0 if branch else -1.0
    for below in range(top, tree[top].end):
        value = sign * tree[below].value
        is_beyond = tree[below].column == test.column and value > sign * test.value
        if is_beyond and (nearest == _NO_NODE or value < sign * tree[nearest].value):
            nearest = below
    return nearest


@hot_helper
def _remove_one_test(tree: Array, path: Array) -> bool:
    # Not a literal, for which numba would compile the kernels below a second time.
    depth = as_int64(0)
    for node in range(tree[0].end):
        if tree[node].column == LEAF:
            continue
        while depth and tree[path[depth - 1].node].end <= node:
            depth -= 1
        if depth:
            path[depth - 1].branch = node > path[depth - 1].node + 1
        forced = _forced_branch(tree, node, path, depth)
        if forced != _BOTH:
            raise_child(tree, node, forced)
            return True
        path[depth].node = node
        for branch in range(2):
            # The strip from the test to its neighbour, or else the whole branch, may do as well on the other side.
            nearest = _nearest_threshold(tree, node, branch)
            path[depth].branch, path[depth + 1].node, path[depth + 1].branch = branch, nearest, 1 - branch
            if not _agree(tree, node + 1, child(tree, node, 1), path, depth + 1 + (nearest != _NO_NODE)):
                continue
            if nearest == _NO_NODE:
                raise_child(tree, node, 1 - branch)
            else:
                tree[node].value = tree[nearest].value
                raise_child(tree, nearest, branch)
            return True
        depth += 1
    return False


@hot_kernel
def tidy(tree: Array, path: Array) -> None:
    """Removes every redundant test, and changes the class of no possible row. `path` is scratch, as long as `tree`.

    A test is redundant if one of its subtrees can take its place, also where a test above it on the same column has to
    take over its threshold for that. On one column this leaves no two neighbouring intervals of the same class.
    """
    while _remove_one_test(tree, path):
        pass
