"""After the last round, leaves grow further from all their own rows.

In a round a leaf gains one level, and its children start with empty histograms. That wastes little on a noisy table,
but much where the label follows from the columns. There, the rows of the leaves that err most are read again and kept.
"""

from collections.abc import Iterator

import numpy as np

from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.rounds import RowRun
from incdt_core.models.tree import LEAF
from incdt_core.statistics.counting import NO_SLOT
from incdt_core.statistics.grower import Grower
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.head import Head
from incdt_core.statistics.routing import CellTests, route
from incdt_core.statistics.shipments import COUNTED_BYTES_AT_ONCE
from incdt_core.statistics.slots import Slots
from incdt_core.statistics.tuning import deep_grower
from incdt_schemas.arrays import Array

_MOST_KEPT_ROWS = 1_000_000
# One worker reads the table again, which pays only if it can keep a fair share.
_LEAST_KEPT_SHARE = 1 / 16


def deepen(tree: GrowingTree, grower: Grower, layout: RowLayout, all_rows: RowRun, slots: Slots | None) -> None:
    """Does nothing unless the head's trial has called for it. The new leaves are not yet active."""
    room = min(grower.budget.total_bytes // all_rows.row_bytes, _MOST_KEPT_ROWS)
    deep = deep_grower(grower)
    if not deep or not tree.tuning.is_deep or room < _LEAST_KEPT_SHARE * tree.rows_seen:
        return
    # Every row now stands at its leaf, those too that came before the leaf did.
    tree.counts[:], tree.counted_since[:] = 0, 0
    for _, labels, leaves in _routed(tree, layout, all_rows):
        tree.target.add_to_nodes(labels, leaves, tree.counts)
    is_chosen = _most_in_error(tree, room)
    kept = ([part[is_chosen[batch[2]]] for part in batch] for batch in _routed(tree, layout, all_rows))
    rows, labels, leaves = map(np.concatenate, zip(*kept, strict=True))
    old_leaves = tree.leaves()
    active_since = tree.active_since[old_leaves]
    Head(rows, labels, layout, deep, below=(tree, leaves))
    # A leaf whose split was taken back goes on with its histogram.
    is_leaf = tree.column[old_leaves] == LEAF
    tree.active_since[old_leaves[is_leaf]] = active_since[is_leaf]
    if slots:
        slots.cover(len(tree.column))
        slots.release(old_leaves[~is_leaf & (slots.of_node[old_leaves] != NO_SLOT)])


def _most_in_error(tree: GrowingTree, room: int) -> Array:
    """bool [nodes]: the leaves with the highest error a row, as far as there is room for their rows."""
    leaves, target = tree.leaves(), tree.target
    leaves = leaves[target.is_mixed(tree.counts[leaves]) & (target.rows(tree.counts[leaves]) <= room)]
    rows = target.rows(tree.counts[leaves])
    order = np.argsort(-target.promise(leaves, tree.counts, tree.counted_since, tree.rows_seen) / rows, kind="stable")
    is_chosen = np.zeros(tree.node_count, np.bool_)
    is_chosen[leaves[order[np.cumsum(rows[order]) <= room]]] = True
    return is_chosen


def _routed(tree: GrowingTree, layout: RowLayout, all_rows: RowRun) -> Iterator[tuple[Array, Array, Array]]:
    """In batches, with their labels and their leaves."""
    tests = CellTests.of(layout, tree.column, tree.right_codes)
    for run in all_rows.runs(COUNTED_BYTES_AT_ONCE):
        rows = run.read()
        yield rows.cells, rows.targets, route(rows.cells, tests, tree.left_child)
