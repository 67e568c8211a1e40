"""A node's table: its rows sorted by each column, missing last. Tables are a cache, so none decides the tree."""

import math

import numpy as np

from incdt_core.learners.published.iti.workspace import NONE, ROOT, Workspace, drop_tables, list_rows
from incdt_core.runtime.compilation import as_int64, inlined_kernel, kernel
from incdt_schemas.arrays import Array


@inlined_kernel
def sorted_rows(work: Workspace, number: int, column: int) -> Array:
    """With the spare room at its end."""
    node = work.nodes[number]
    start = node.table + column * node.table_room
    return work.tables[start : start + node.table_room]


@inlined_kernel
def _comes_after(value: float, other: float) -> bool:
    return value > other or (math.isnan(value) and not math.isnan(other))


@kernel
def make_table(work: Workspace, number: int, parent: int) -> None:
    """Picks the node's rows out of its parent's table. If there is no room, the other tables go first."""
    node, usage, columns = work.nodes[number], work.usage[0], len(work.categorical)
    room = min(node.rows + node.rows // 8 + 4, len(work.labels))
    if usage.table_cells + room * columns > len(work.tables):
        drop_tables(work)
    source = ROOT if work.nodes[parent].table == NONE else parent
    node.table, node.table_room = usage.table_cells, room
    usage.table_cells += room * columns
    list_rows(work, number)
    is_listed, rows = work.is_listed, np.uint64(node.rows)
    for row in work.listed_rows[: node.rows]:
        is_listed[row] = 1
    for column in range(columns):
        offered, picked = sorted_rows(work, source, column), sorted_rows(work, number, column)
        at, count = np.uint64(0), np.uint64(0)
        while count < rows:
            picked[count] = offered[at]
            count += is_listed[np.uint32(offered[at])]
            at += np.uint64(1)
    for row in work.listed_rows[: node.rows]:
        is_listed[row] = 0


@kernel
def insert_row(work: Workspace, number: int, row: int) -> None:
    """Before the node's `rows` counts the row. A table with no room left is dropped."""
    node = work.nodes[number]
    if node.rows == node.table_room:
        node.table = NONE
        return
    for column in range(len(work.categorical)):
        order, values = sorted_rows(work, number, column), work.values[column]
        low, high = 0, as_int64(node.rows)
        while low < high:
            middle = (low + high) >> 1
            if _comes_after(values[order[middle]], values[row]):
                high = middle
            else:
                low = middle + 1
        at = np.uint64(node.rows)
        while at > np.uint64(low):
            order[at] = order[at - np.uint64(1)]
            at -= np.uint64(1)
        order[low] = row


@kernel
def merge_into_root(work: Workspace, added: Array) -> None:
    """`added` is int64 [columns, rows]: rows that the root does not count yet, sorted by each column."""
    for column in range(len(work.categorical)):
        order, values = sorted_rows(work, ROOT, column), work.values[column]
        old = as_int64(work.nodes[ROOT].rows)
        for new in range(added.shape[1], 0, -1):
            row = added[column, new - 1]
            while old and _comes_after(values[order[old - 1]], values[row]):
                order[old + new - 1] = order[old - 1]
                old -= 1
            order[old + new - 1] = row
