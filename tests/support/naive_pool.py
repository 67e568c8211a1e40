"""A pool's trees as nested tuples: a class, or (column, value, is_category, first, second)."""

import itertools
import math

import numpy as np

from incdt_core.learners.published.pools.nodes import NODE


def nested(nodes):
    """Reads the preorder alone, and checks each node's `end` against it."""

    def read(at):
        node = nodes[at]
        if node["column"] < 0:
            tree, end = int(node["value"]), at + 1
        else:
            first, middle = read(at + 1)
            second, end = read(middle)
            tree = int(node["column"]), float(node["value"]), bool(node["is_category"]), first, second
        assert node["end"] == end
        return tree, end

    return read(0)[0]


def flat(tree, room=255):
    listed = []

    def write(subtree):
        at = len(listed)
        listed.append(None)
        column, value, is_category, *children = (-1, subtree, False) if isinstance(subtree, int) else subtree
        for child in children:
            write(child)
        listed[at] = value, column, len(listed), is_category

    write(tree)
    nodes = np.zeros(room, NODE)
    nodes[: len(listed)] = listed
    return nodes


def classify(tree, points):
    """For points [columns, rows]."""
    if isinstance(tree, int):
        return np.full(points.shape[1], tree)
    column, value, is_category, first, second = tree
    takes_first = points[column] == value if is_category else points[column] <= value
    return np.where(takes_first, classify(first, points), classify(second, points))


def inner_nodes(tree, path=()):
    if not isinstance(tree, int):
        yield path, tree
        for branch in (0, 1):
            yield from inner_nodes(tree[3 + branch], (*path, branch))


def grid(tree, column_count):
    """A point in every cell that the tree can tell apart, with a missing value and an unseen category."""
    values = [{-1.0, math.inf} for _ in range(column_count)]
    for _, (column, value, *_) in inner_nodes(tree):
        values[column].add(value)
    return np.array(list(itertools.product(*values))).T


def _replaced(tree, path, new):
    if not path:
        return new
    at = 3 + path[0]
    return (*tree[:at], _replaced(tree[at], path[1:], new), *tree[at + 1 :])


def _smaller_trees(tree):
    inner = dict(inner_nodes(tree))
    for path, (column, value, is_category, *children) in inner.items():
        for child in children:
            yield _replaced(tree, path, child)
            for above in (path[:depth] for depth in range(len(path))):
                if inner[above][0] == column and not is_category:
                    moved = _replaced(tree, above, (column, value, *inner[above][2:]))
                    yield _replaced(moved, path, child)


def has_redundant_node(tree, column_count):
    """Tries every way to lose a test, and compares the classes everywhere."""
    points = grid(tree, column_count)
    classes = classify(tree, points)
    return any(np.array_equal(classes, classify(smaller, points)) for smaller in _smaller_trees(tree))
