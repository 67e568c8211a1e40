"""The unpruned tree. Large nodes are split one step at a time, until there are subtrees enough for every thread."""

from typing import NamedTuple

import numpy as np

from incdt_core.learners.published.c45.branching import Groups, Table, branch_rows, branch_size, group_rows
from incdt_core.learners.published.c45.sorted_columns import branch_entries, group_entries, sort_columns
from incdt_core.learners.published.c45.splitting import Rules, choose_test
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_schemas.arrays import Array

NO_PARENT = -1
# Every node that a row reaches. A parent stands before its children.
NODE = np.dtype([("parent", "i8"), ("branch", "i8"), ("column", "i8"), ("threshold", "f8"), ("errors", "f8")])

# Each step keeps its nodes' fractional rows in memory, so a deep or bushy top is left to the threads as it is.
_MOST_STEPS = 16
_MOST_NODES_A_STEP = 64


class _Bud(NamedTuple):
    """A branch that has yet to grow, with its parent's rows and entries."""

    parent: int
    branch: int
    groups: Groups
    entries: Array
    start: int


def grow_nodes(table: Table, rules: Rules) -> Array:
    """NODE [nodes]. Thresholds are midpoints. Only the nodes' order depends on the number of threads."""
    row_count = len(table.labels)
    bounds = np.array([0, row_count, row_count], np.int64)
    everything = Groups(np.arange(row_count, dtype=np.int32), np.ones(row_count), bounds, np.ones(1))
    large = [_Bud(NO_PARENT, 0, everything, sort_columns(table.values), 0)]
    parts = len(even_ranges(row_count, len(table.values)))
    small: list[_Bud] = []
    grown: list[Array] = []

    def grow(bud: _Bud, whole: bool) -> tuple[Array, list[_Bud]]:
        return _grow(table, rules, bud, whole)

    def size(bud: _Bud) -> int:
        return branch_size(bud.groups, bud.branch)

    for _ in range(_MOST_STEPS if parts > 1 else 0):
        if len(large) > _MOST_NODES_A_STEP:
            break
        buds: list[_Bud] = []
        for node, children in map_in_threads(lambda bud: grow(bud, False), large):
            buds += [child._replace(parent=len(grown)) for child in children]
            grown.append(node)
        large = [bud for bud in buds if size(bud) * parts > row_count]
        small += [bud for bud in buds if size(bud) * parts <= row_count]
    first = len(grown)
    for subtree, _children in map_in_threads(lambda bud: grow(bud, True), sorted(large + small, key=size)[::-1]):
        subtree["parent"][1:] += first
        first += len(subtree)
        grown.append(subtree)
    return grown[0] if len(grown) == 1 else np.concatenate(grown)


@kernel
def _grow(table: Table, rules: Rules, first: _Bud, whole: bool) -> tuple[Array, list[_Bud]]:
    """The nodes of a whole subtree, or its top node and the buds below it. Rearranges the bud's own entries."""
    weight_of_row, group_of_row = np.empty(len(table.labels)), np.empty(len(table.labels), np.int32)
    nodes, count, buds = np.empty(16, NODE), 0, [first]
    while len(buds) and (whole or count == 0):
        bud = buds.pop()
        rows, weights = branch_rows(bud.groups, bud.branch)
        entries, start = branch_entries(bud.entries, bud.start, bud.groups, bud.branch)
        column, midpoint, errors = choose_test(table, rules, rows, weights, entries, start, weight_of_row)
        if count == len(nodes):
            full, nodes = nodes, np.empty(2 * count, NODE)
            for at in range(count):
                nodes[at] = full[at]
        node = nodes[count]
        node.parent, node.branch, node.column = bud.parent, bud.branch, column
        node.threshold, node.errors = midpoint, errors
        if column != LEAF:
            groups = group_rows(table, column, midpoint, rows, weights)
            group_entries(entries, start, groups, group_of_row)
            for branch in range(len(groups.shares)):
                if branch_size(groups, branch):
                    buds.append(_Bud(count, branch, groups, entries, start))
        count += 1
    return nodes[:count], buds
