"""Moves a binary tree's scores as little as it can, until they follow some columns one way only.

Two leaves are *neighbours* if a row can pass from one to the other by a change in one such column alone. Neighbours in
the wrong order share their mean. Nothing binds other leaves, so a split on the column caps little that is below it.
"""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.models.tree import LEAF, Tree
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE

_NONE = -1
_LEAST_MASS = 1e-300


class _Nodes(NamedTuple):
    column: Array
    threshold: Array
    right_codes: Array
    first_child: Array
    parent: Array


def monotone_scores(tree: Tree, right_codes: Array, categorical: Array, directions: Array, mass: Array) -> Array:
    """float64 [nodes], for the last class or the target. An inner node gets the mean of its leaves."""
    nodes = _Nodes(tree.column, tree.threshold, right_codes, tree.first_child, tree.parent)
    lower, higher = _neighbours(nodes, categorical, directions)
    mass = np.maximum(mass, _LEAST_MASS)
    scores = _pooled(tree.probabilities[:, -1].copy(), mass.copy(), _rising_leaves(nodes, directions), lower, higher)
    for level in reversed(tree.levels):
        inner = level.start + np.flatnonzero(~tree.is_leaf[level])
        left, right = tree.first_child[inner], tree.first_child[inner] + 1
        scores[inner] = scores[left] + (scores[right] - scores[left]) * (mass[right] / (mass[left] + mass[right]))
    return scores


@kernel
def _rising_leaves(nodes: _Nodes, directions: Array) -> Array:
    """The leaves in an order that has each after all neighbours which must not score higher."""
    leaves, waiting = [0][:0], [0]
    while waiting:
        node = waiting.pop()
        if nodes.column[node] == LEAF:
            leaves.append(node)
        else:
            falls = int(directions[nodes.column[node]] < 0)
            waiting.append(nodes.first_child[node] + 1 - falls)
            waiting.append(nodes.first_child[node] + falls)
    return np.array(leaves)


@kernel
def _share_a_value(nodes: _Nodes, first: int, second: int, column: int, is_categorical: bool, codes: Array) -> bool:
    """Whether some value of the column leads to both nodes. `codes` is room for a mask."""
    above, up_to = -math.inf, math.inf
    codes[:] = 255
    for start in (first, second):
        node = start
        while node:
            parent = nodes.parent[node]
            if nodes.column[parent] == column:
                is_right = node != nodes.first_child[parent]
                for byte in range(len(codes) if is_categorical else 1):
                    codes[byte] &= nodes.right_codes[parent, byte] ^ (0 if is_right else 255)
                above = max(above, nodes.threshold[parent]) if is_right else above
                up_to = up_to if is_right else min(up_to, nodes.threshold[parent])
            node = parent
    if is_categorical:
        return bool(codes.any())
    return above < up_to or up_to == -math.inf or bool(codes[0] >> MISSING_CODE & 1)


@kernel
def _neighbours(nodes: _Nodes, categorical: Array, directions: Array) -> tuple[Array, Array]:
    """Pairs of leaves, of which the first must not score higher. They touch at the threshold of the node above both."""
    lower, higher, codes = [0][:0], [0][:0], np.empty(nodes.right_codes.shape[1], np.uint8)
    for top in range(len(nodes.column)):
        ordered, cut = nodes.column[top], nodes.threshold[top]
        if ordered == LEAF or not directions[ordered] or cut == math.inf:
            continue
        waiting = [(nodes.first_child[top], nodes.first_child[top] + 1)]
        while waiting:
            left, right = waiting.pop()
            opens_left = nodes.column[left] != LEAF
            opened = left if opens_left else right
            column = nodes.column[opened]
            if column == LEAF:
                lower.append(left if directions[ordered] > 0 else right)
                higher.append(right if directions[ordered] > 0 else left)
                continue
            for side in range(2):
                child = nodes.first_child[opened] + side
                pair = (child, right) if opens_left else (left, child)
                if column == ordered:
                    # The row stands at the cut on its left, and just past it on its right.
                    is_open = side == (cut > nodes.threshold[opened] if opens_left else cut >= nodes.threshold[opened])
                else:
                    is_open = _share_a_value(nodes, pair[0], pair[1], column, categorical[column], codes)
                if is_open:
                    waiting.append(pair)
    return np.array(lower), np.array(higher)


@kernel
def _pool_of(pool: Array, node: int) -> int:
    while pool[node] != node:
        pool[node] = pool[pool[node]]
        node = pool[node]
    return node


@kernel
def _pooled(scores: Array, mass: Array, leaves: Array, lower: Array, higher: Array) -> Array:
    """Pools adjacent violators in a partial order: each leaf takes in the highest pool below it while that is higher.

    Overwrites `scores` and `mass`.
    """
    # Each pool has a linked list of the pairs in which it is the higher.
    pool, first_pair, next_pair = np.arange(len(scores)), np.full(len(scores), _NONE), np.full(len(lower), _NONE)
    for pair in range(len(lower)):
        next_pair[pair], first_pair[higher[pair]] = first_pair[higher[pair]], pair
    for leaf in leaves:
        while True:
            highest, last, pair = leaf, _NONE, first_pair[leaf]
            while pair != _NONE:
                other = _pool_of(pool, lower[pair])
                if other == leaf and last != _NONE:
                    next_pair[last] = next_pair[pair]
                else:
                    highest, last = other if scores[other] > scores[highest] else highest, pair
                pair = next_pair[pair]
            if highest == leaf:
                break
            next_pair[last], pool[highest] = first_pair[highest], leaf
            mass[leaf] += mass[highest]
            # Rounding must not lift the pool above leaves that were checked against it.
            mean = scores[leaf] + (scores[highest] - scores[leaf]) * (mass[highest] / mass[leaf])
            scores[leaf] = min(mean, scores[highest])
    for leaf in leaves:
        scores[leaf] = scores[_pool_of(pool, leaf)]
    return scores
