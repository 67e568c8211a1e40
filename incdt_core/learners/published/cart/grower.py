"""The unpruned tree over the kept rows: how a row joins it, and how a node is examined and grown again.

The tests' categories stand in one array, `listed`, which only gains entries here. A kernel that may lengthen it
returns it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from incdt_core.learners.published.cart.splitting import Split, best_split, lead_in_standard_errors
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import as_int64, hot_kernel, kernel
from incdt_schemas.arrays import Array
from incdt_schemas.limits import MOST_DEPTH

NONE = -1
ROOT = 0
NODE = np.dtype(
    [
        ("cut", np.float64),
        ("above_cut", np.float64),
        ("first_listed", np.int64),
        ("listed_count", np.int32),
        ("column", np.int32),
        # A free node's `left` is the next free one.
        ("left", np.int32),
        ("right", np.int32),
        ("depth", np.int32),
        ("rows", np.int32),
        ("examined_rows", np.int32),
        ("first_row", np.int32),
        ("missing_goes_left", np.bool_),
    ],
    align=True,
)
_USAGE = np.dtype([(name, np.int64) for name in ("rows", "nodes", "free_node", "listed", "regrowths")])


class Workspace(NamedTuple):
    values: Array  # float64 [columns, row room]
    labels: Array  # int32 [row room]
    categorical: Array  # bool [columns]
    next_row: Array  # int32 [row room]: of the same leaf
    nodes: Array  # NODE [2 * row room + 1]
    counts: Array  # int64 [nodes, classes]
    usage: Array  # _USAGE [1]

    @classmethod
    def blank(cls, categorical: Array, class_count: int, row_room: int) -> Self:
        nodes, usage = np.zeros(2 * row_room + 1, NODE), np.zeros(1, _USAGE)
        nodes["column"], nodes["first_row"], usage["nodes"], usage["free_node"] = LEAF, NONE, 1, NONE
        values, counts = np.zeros((len(categorical), row_room)), np.zeros((len(nodes), class_count), np.int64)
        return cls(
            values, np.zeros(row_room, np.int32), categorical, np.zeros(row_room, np.int32), nodes, counts, usage
        )

    def enlarged(self, row_room: int) -> Self:
        larger = self.blank(self.categorical, self.counts.shape[1], row_room)
        larger.values[:, : len(self.labels)] = self.values
        for name in ("labels", "next_row", "nodes", "counts", "usage"):
            getattr(larger, name)[: len(getattr(self, name))] = getattr(self, name)
        return larger


@hot_kernel
def _goes_left(value: float, is_category: bool, cut: float, above_cut: float, missing: bool, listed: Array) -> bool:
    if math.isnan(value):
        return missing
    if not is_category:
        return value <= cut or (value < above_cut and value <= cut / 2 + above_cut / 2)
    low, high = 0, len(listed)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if listed[middle] < value else (low, middle)
    return low < len(listed) and listed[low] == value


@hot_kernel
def _child(nodes: Array, number: int, value: float, is_category: bool, listed: Array) -> int:
    """A number that falls between the two sides joins the nearer, and narrows the gap."""
    node = nodes[number]
    own = listed[node.first_listed : node.first_listed + node.listed_count]
    is_left = _goes_left(value, is_category, node.cut, node.above_cut, node.missing_goes_left, own)
    if not is_category and node.cut < value < node.above_cut:
        node.cut, node.above_cut = (value, node.above_cut) if is_left else (node.cut, value)
    return as_int64(node.left if is_left else node.right)


@kernel
def subtree(nodes: Array, top: int) -> Array:
    """The numbers of a node and all below it, breadth first."""
    order, count, at = np.empty(len(nodes) if top == ROOT else 2 * nodes[top].rows + 1, np.int64), 1, 0
    order[0] = top
    while at < count:
        if nodes[order[at]].column != LEAF:
            order[count], order[count + 1] = nodes[order[at]].left, nodes[order[at]].right
            count += 2
        at += 1
    return order[:count]


@kernel
def _install(nodes: Array, usage: Array, number: int, split: Split, listed: Array) -> Array:
    node, start = nodes[number], usage[0].listed
    node.column, node.cut, node.above_cut = split.column, split.cut, split.above_cut
    node.missing_goes_left, node.first_listed, node.listed_count = split.missing_goes_left, start, len(split.categories)
    usage[0].listed += node.listed_count
    if usage[0].listed > len(listed):
        shorter, listed = listed, np.empty(2 * usage[0].listed, np.int32)
        for at in range(start):
            listed[at] = shorter[at]
    for at in range(node.listed_count):
        listed[start + at] = split.categories[at]
    return listed


@kernel
def _grow(work: Workspace, top: int, rows: Array, listed: Array) -> Array:
    """Batch CART below a node that has no children. Reorders `rows`."""
    nodes, usage, pending, count = work.nodes, work.usage[0], np.empty((len(rows) + 1, 3), np.int64), 1
    pending[0, 0], pending[0, 1], pending[0, 2] = top, 0, len(rows)
    while count:
        count -= 1
        number, start, stop = pending[count, 0], pending[count, 1], pending[count, 2]
        node, own, totals = nodes[number], rows[start:stop], work.counts[number]
        node.rows = node.examined_rows = len(own)
        node.column, node.first_row, node.listed_count = LEAF, NONE, 0
        for label in range(len(totals)):
            totals[label] = 0
        for row in own:
            totals[work.labels[row]] += 1
        split = best_split(work.values, work.labels, work.categorical, own, totals)
        if split.column == LEAF or node.depth == MOST_DEPTH:
            for row in own:
                work.next_row[row], node.first_row = node.first_row, row
            continue
        listed, middle = _install(nodes, work.usage, number, split, listed), start
        for side in range(2):
            child = usage.nodes if usage.free_node == NONE else usage.free_node
            usage.nodes += usage.free_node == NONE
            usage.free_node = NONE if usage.free_node == NONE else nodes[child].left
            node.left, node.right = (node.left, child) if side else (child, NONE)
            nodes[child].depth = node.depth + 1
        cells, is_category = work.values[split.column], work.categorical[split.column]
        for at in range(start, stop):
            if _child(nodes, number, cells[rows[at]], is_category, listed) == node.left:
                rows[at], rows[middle] = rows[middle], rows[at]
                middle += 1
        pending[count, 0], pending[count, 1], pending[count, 2] = node.left, start, middle
        pending[count + 1, 0], pending[count + 1, 1], pending[count + 1, 2] = node.right, middle, stop
        count += 2
    return listed


@kernel
def examine(work: Workspace, number: int, least_lead: float, listed: Array) -> Array:
    """Grows a node again if its best split parts the rows in another way, and leads by `least_lead` standard errors."""
    nodes, usage, below = work.nodes, work.usage[0], subtree(work.nodes, number)
    node, rows, count = nodes[number], np.empty(nodes[number].rows, np.int64), 0
    node.examined_rows = node.rows
    for other in below:
        row = nodes[other].first_row if nodes[other].column == LEAF else NONE
        while row != NONE:
            rows[count], row = row, work.next_row[row]
            count += 1
    if node.column == LEAF:
        return _grow(work, number, rows, listed)
    split = best_split(work.values, work.labels, work.categorical, rows, work.counts[number])
    lead = 0.0
    if split.column != LEAF:
        crossed, agreeing = np.zeros((2, 2, work.counts.shape[1]), np.int64), 0
        old_cells, old_is_category = work.values[node.column], work.categorical[node.column]
        cells, is_category = work.values[split.column], work.categorical[split.column]
        for row in rows:
            was_left = _child(nodes, number, old_cells[row], old_is_category, listed) == node.left
            is_left = _goes_left(
                cells[row], is_category, split.cut, split.above_cut, split.missing_goes_left, split.categories
            )
            crossed[as_int64(was_left), as_int64(is_left), work.labels[row]] += 1
            agreeing += was_left == is_left
        if agreeing == 0:
            node.left, node.right = node.right, node.left
        if agreeing == 0 or agreeing == len(rows):
            return _install(nodes, work.usage, number, split, listed)
        lead = lead_in_standard_errors(crossed)
    if lead <= least_lead:
        return listed
    usage.regrowths += 1
    for other in below[1:]:
        nodes[other].left, usage.free_node = usage.free_node, other
    return _grow(work, number, rows, listed)


@kernel
def add_rows(work: Workspace, stop: int, recheck: float, least_lead: float, listed: Array) -> Array:
    """Adds the kept rows before `stop` that the tree lacks. With an infinite `recheck`, it examines no node."""
    nodes, values, categorical, usage = work.nodes, work.values, work.categorical, work.usage[0]
    for row in range(usage.rows, stop):
        label = work.labels[row]
        # First the row joins each node of its path. Then those nodes are examined, from the top.
        for is_examining in range(2):
            number = as_int64(ROOT)
            while True:
                node = nodes[number]
                if is_examining:
                    is_due = node.rows - node.examined_rows > recheck * node.examined_rows
                    if is_due and work.counts[number, label] < node.rows:
                        listed = examine(work, number, least_lead, listed)
                else:
                    node.rows += 1
                    work.counts[number, label] += 1
                if node.column == LEAF:
                    break
                number = _child(nodes, number, values[node.column, row], categorical[node.column], listed)
            if not is_examining:
                work.next_row[row], nodes[number].first_row = nodes[number].first_row, row
    usage.rows = stop
    return listed


def catch_up(work: Workspace, listed: Array) -> Array:
    """Gives every node that has gained rows its best split."""
    pending = [ROOT]
    while pending:
        node = work.nodes[number := pending.pop()]
        if node["examined_rows"] < node["rows"]:
            listed = examine(work, number, -math.inf, listed)
        pending += [] if node["column"] == LEAF else [int(node["left"]), int(node["right"])]
    return listed


def grown_at_once(values: Array, labels: Array, categorical: Array, class_count: int) -> tuple[Workspace, Array]:
    work = Workspace.blank(categorical, class_count, len(labels))
    work.values[:], work.labels[:] = values, labels
    return work, examine(work, ROOT, 0.0, add_rows(work, len(labels), math.inf, 0.0, np.zeros(0, np.int32)))


def listed_by(nodes: Array, listed: Array) -> Array:
    """The categories of these nodes, one node after another."""
    counts = nodes["listed_count"]
    return listed[np.repeat(nodes["first_listed"] - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())]
