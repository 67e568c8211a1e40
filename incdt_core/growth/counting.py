"""Routes encoded rows to their leaves and adds them to the leaves' histograms.

Rows are uint8 [rows, at least as many cells as columns], with int32 labels beside them.
"""

import numpy as np

from incdt_core.compilation import inlined_kernel, kernel
from incdt_core.threads import even_ranges, map_in_threads, thread_count, weighted_ranges
from incdt_core.tree import LEAF
from incdt_schemas.arrays import Array

NO_SLOT = -1
_WORK_TO_ROUTE_A_ROW = 50


@inlined_kernel
def goes_right(right_codes: Array, node: int | np.integer, code: int) -> int:
    return (right_codes[node, code >> 3] >> (code & 7)) & 1


def route(rows: Array, column: Array, left_child: Array, right_codes: Array, starts: Array | None = None) -> Array:
    """int32: each row's leaf, from the root or from `starts`. Codes pass only tests that their own encoding made."""
    leaves = np.zeros(len(rows), np.int32) if starts is None else starts.astype(np.int32)
    map_in_threads(
        lambda part: _route(rows[part], column, left_child, right_codes, leaves[part]),
        even_ranges(len(rows), _WORK_TO_ROUTE_A_ROW),
    )
    return leaves


def count_by_leaf(
    rows: Array, labels: Array, leaves: Array, slot_of_node: Array, offsets: Array, histograms: Array, counts: Array
) -> None:
    """Adds every row to its leaf's `counts`, and to its leaf's histogram if the leaf has a slot."""
    order, bounds = _group_by_slot(labels, leaves, slot_of_node, len(histograms), counts)
    count_groups(rows, labels, order, bounds[:-1], bounds[1:], offsets, histograms)


def count_groups(
    rows: Array, labels: Array, order: Array, starts: Array, stops: Array, offsets: Array, histograms: Array
) -> None:
    """Adds the rows `order[starts[i]:stops[i]]` to `histograms[i]`. Threads share no cell, so they need no copies."""
    column_count = len(offsets) - 1
    sizes = stops - starts
    tasks = []
    for groups in weighted_ranges(sizes * column_count):
        # A leaf that holds most of the rows is shared out by columns.
        ways = min(max(round(thread_count() * sizes[groups].sum() / max(sizes.sum(), 1)), 1), column_count)
        tasks += [(groups, column_count * way // ways, column_count * (way + 1) // ways) for way in range(ways)]

    def count(task: tuple[slice, int, int]) -> None:
        groups, first, last = task
        _count(rows, labels, order, starts[groups], stops[groups], offsets, first, last, histograms[groups])

    map_in_threads(count, tasks)


def partition(
    rows: Array, order: Array, starts: Array, stops: Array, nodes: Array, column: Array, right_codes: Array
) -> Array:
    """Reorders each node's range of `order`, left rows first. Returns where the right rows start."""
    middles = np.empty_like(starts)
    map_in_threads(
        lambda part: _partition(
            rows, order, starts[part], stops[part], nodes[part], column, right_codes, middles[part]
        ),
        weighted_ranges((stops - starts) * 10),
    )
    return middles


@kernel
def _route(rows: Array, column: Array, left_child: Array, right_codes: Array, nodes: Array) -> None:
    """Moves `nodes` down to leaves. A block of rows descends together, so that their loads overlap."""
    for start in range(0, len(rows), 16):
        is_moving = True
        while is_moving:
            is_moving = False
            for row in range(start, min(start + 16, len(rows))):
                node = np.uint32(nodes[row])
                if column[node] != LEAF:
                    nodes[row] = left_child[node] + goes_right(right_codes, node, rows[row, np.uint32(column[node])])
                    is_moving = True


@kernel
def _group_by_slot(
    labels: Array, leaves: Array, slot_of_node: Array, slot_count: int, counts: Array
) -> tuple[Array, Array]:
    """A counting sort, so that one leaf's histogram stays in cache while its rows are added."""
    bounds = np.zeros(slot_count + 2, np.int64)
    for row in range(len(leaves)):
        counts[leaves[row], labels[row]] += 1
        if slot_of_node[leaves[row]] != NO_SLOT:
            bounds[slot_of_node[leaves[row]] + 2] += 1
    for slot in range(slot_count):
        bounds[slot + 2] += bounds[slot + 1]
    order = np.empty(bounds[-1], np.int32)
    for row in range(len(leaves)):
        slot = slot_of_node[leaves[row]]
        if slot != NO_SLOT:
            order[bounds[slot + 1]] = row
            bounds[slot + 1] += 1
    return order, bounds[:-1]


@kernel
def _count(
    rows: Array,
    labels: Array,
    order: Array,
    starts: Array,
    stops: Array,
    offsets: Array,
    first_column: int,
    last_column: int,
    histograms: Array,
) -> None:
    # Unsigned indices spare numba's check for negative ones.
    class_count = np.uint64(histograms.shape[2])
    first, last = np.uint64(first_column), np.uint64(last_column)
    for group in range(len(starts)):
        cells = histograms[group].reshape(-1)
        for at in range(starts[group], stops[group]):
            row = np.uint64(order[at])
            label = np.uint64(labels[row])
            for column in range(first, last):
                cells[(np.uint64(offsets[column]) + rows[row, column]) * class_count + label] += 1


@kernel
def _partition(
    rows: Array,
    order: Array,
    starts: Array,
    stops: Array,
    nodes: Array,
    column: Array,
    right_codes: Array,
    middles: Array,
) -> None:
    for group in range(len(nodes)):
        node = nodes[group]
        # Stable, so that later passes read the rows in the order of memory.
        right = np.empty(stops[group] - starts[group], np.int32)
        middle, right_count = starts[group], 0
        for at in range(starts[group], stops[group]):
            row = order[at]
            side = goes_right(right_codes, node, rows[row, column[node]])
            order[middle], right[right_count] = row, row
            middle += 1 - side
            right_count += side
        for at in range(right_count):
            order[middle + at] = right[at]
        middles[group] = middle
