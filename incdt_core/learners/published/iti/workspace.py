"""ITI's rows and nodes in flat arrays, and the small operations on them."""

import math
from typing import NamedTuple, Self

import numpy as np

from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.runtime.logarithms import n_log_n_table
from incdt_schemas.arrays import Array

NONE = -1
ROOT = 0
# Entropies are whole numbers of these units, so that a sum is the same in any order.
UNITS_A_NAT = 2**26

NODE = np.dtype(
    [
        # A number goes left up to `cut`, which is a value that a row has. A category goes left if it equals `cut`.
        ("cut", np.float64),
        ("above_cut", np.float64),
        # Description lengths: of the test alone, and of the subtree as it is pruned.
        ("test_bits", np.float64),
        ("bits", np.float64),
        # Where the node's rows stand in `tables`, sorted by each column in turn, and the room for each column.
        ("table", np.int64),
        ("table_room", np.int32),
        ("column", np.int32),
        # A free node's `left` is the next free one.
        ("left", np.int32),
        ("right", np.int32),
        ("rows", np.int32),
        ("first_row", np.int32),
        ("missing_goes_left", np.bool_),
        ("has_missing", np.bool_),
        ("is_stale", np.bool_),
        ("is_pruned", np.bool_),
    ],
    align=True,
)
_USAGE = np.dtype([("rows", np.int64), ("nodes", np.int64), ("free_node", np.int64), ("table_cells", np.int64)])
_SPARE_NODES = 8


class Workspace(NamedTuple):
    values: Array  # float64 [columns, row room]
    labels: Array  # int32 [row room]
    categorical: Array  # bool [columns]
    links: Array  # int32 [row room, 2]: the previous and the next row of the same leaf
    nodes: Array  # NODE [node room]
    counts: Array  # int32 [node room, classes]
    # int64 [node room, columns]: no test of the column leaves less entropy than this in the node's children.
    least_entropy: Array
    tables: Array  # int32, for all nodes. The root's comes first, and all others can be made again from it.
    n_log_n: Array  # int64 [row room + 1]
    usage: Array  # _USAGE [1]
    # Scratch.
    listed_nodes: Array  # int32 [node room]
    listed_rows: Array  # int32 [row room]
    is_listed: Array  # uint8 [row room], all zero between uses

    @classmethod
    def blank(cls, categorical: Array, class_count: int, row_room: int, table_count: int) -> Self:
        """A leaf with no rows. It has space for `table_count` tables of every row, and needs two."""
        columns, node_room = len(categorical), 2 * row_room + _SPARE_NODES
        work = cls(
            values=np.zeros((columns, row_room)),
            labels=np.zeros(row_room, np.int32),
            categorical=categorical.copy(),
            links=np.zeros((row_room, 2), np.int32),
            nodes=np.zeros(node_room, NODE),
            counts=np.zeros((node_room, class_count), np.int32),
            least_entropy=np.zeros((node_room, columns), np.int64),
            tables=np.zeros(table_count * columns * row_room, np.int32),
            n_log_n=np.rint(n_log_n_table(row_room + 1) * UNITS_A_NAT).astype(np.int64),
            usage=np.zeros(1, _USAGE),
            listed_nodes=np.zeros(node_room, np.int32),
            listed_rows=np.zeros(row_room, np.int32),
            is_listed=np.zeros(row_room, np.uint8),
        )
        clear_tree(work)
        return work

    def enlarged(self, row_room: int, table_count: int) -> Self:
        """The same rows and tree, with only the root's table."""
        larger = self.blank(self.categorical, self.counts.shape[1], row_room, table_count)
        old_room = len(self.labels)
        larger.values[:, :old_room] = self.values
        for name in ("labels", "links", "nodes", "counts", "least_entropy", "usage"):
            getattr(larger, name)[: len(getattr(self, name))] = getattr(self, name)
        larger.root_table()[:, :old_room] = self.root_table()
        drop_tables(larger)
        return larger

    def root_table(self) -> Array:
        return self.tables[: self.values.size].reshape(self.values.shape)

    @staticmethod
    def bytes_for(columns: int, class_count: int, row_room: int, table_count: int) -> int:
        node_bytes = NODE.itemsize + 4 + 4 * class_count + 8 * columns
        return row_room * (25 + 8 * columns + 4 * columns * table_count) + (2 * row_room + _SPARE_NODES) * node_bytes


@kernel
def clear_tree(work: Workspace) -> None:
    """Leaves the values and labels, with none of them in the tree."""
    usage = work.usage[0]
    usage.rows, usage.nodes, usage.free_node = 0, 0, NONE
    new_leaf(work)
    drop_tables(work)


@kernel
def drop_tables(work: Workspace) -> None:
    for node in range(work.usage[0].nodes):
        work.nodes[node].table = NONE
    work.nodes[ROOT].table, work.nodes[ROOT].table_room = 0, len(work.labels)
    work.usage[0].table_cells = work.values.size


@kernel
def new_leaf(work: Workspace) -> int:
    usage = work.usage[0]
    if usage.free_node == NONE:
        number = usage.nodes
        usage.nodes += 1
    else:
        number = usage.free_node
        usage.free_node = work.nodes[number].left
    node = work.nodes[number]
    node.column, node.rows, node.first_row, node.table, node.is_stale = LEAF, 0, NONE, NONE, True
    for label in range(work.counts.shape[1]):
        work.counts[number, label] = 0
    for column in range(len(work.categorical)):
        work.least_entropy[number, column] = 0
    return number


@inlined_kernel
def free_node(work: Workspace, number: int) -> None:
    work.nodes[number].left = work.usage[0].free_node
    work.usage[0].free_node = number


@inlined_kernel
def passes(value: float, is_category: bool, cut: float, missing_goes_left: bool) -> bool:
    if math.isnan(value):
        return missing_goes_left
    return value == cut if is_category else value <= cut


@inlined_kernel
def child_for(work: Workspace, number: int, row: int) -> int:
    node = work.nodes[number]
    is_left = passes(work.values[node.column, row], work.categorical[node.column], node.cut, node.missing_goes_left)
    return node.left if is_left else node.right


@inlined_kernel
def link(links: Array, nodes: Array, leaf: int, row: int) -> None:
    following = nodes[leaf].first_row
    links[row, 0], links[row, 1], nodes[leaf].first_row = NONE, following, row
    if following != NONE:
        links[following, 0] = row


@inlined_kernel
def unlink(links: Array, nodes: Array, leaf: int, row: int) -> None:
    previous, following = links[row, 0], links[row, 1]
    if previous == NONE:
        nodes[leaf].first_row = following
    else:
        links[previous, 1] = following
    if following != NONE:
        links[following, 0] = previous


@kernel
def list_subtree(work: Workspace, top: int) -> int:
    """Fills `listed_nodes` breadth first, and returns their count."""
    nodes, listed = work.nodes, work.listed_nodes
    listed[0], count, at = top, 1, 0
    while at < count:
        node = nodes[listed[at]]
        if node.column != LEAF:
            listed[count], listed[count + 1] = node.left, node.right
            count += 2
        at += 1
    return count


@kernel
def list_rows(work: Workspace, top: int) -> int:
    """Fills `listed_rows` with the rows below a node, and `listed_nodes` too. Returns the count of nodes."""
    node_count, count = list_subtree(work, top), 0
    for at in range(node_count):
        node = work.nodes[work.listed_nodes[at]]
        row = node.first_row if node.column == LEAF else NONE
        while row != NONE:
            work.listed_rows[count] = row
            count += 1
            row = work.links[row, 1]
    return node_count
