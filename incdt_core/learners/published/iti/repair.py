"""Adds rows, and repairs the stale part of the tree from the top down."""

import math

import numpy as np

from incdt_core.learners.published.iti.restructuring import add_row, collapse, move_cut, transpose
from incdt_core.learners.published.iti.splitting import Search, best_column, new_search
from incdt_core.learners.published.iti.tables import make_table, merge_into_root, sorted_rows
from incdt_core.learners.published.iti.workspace import NONE, ROOT, Workspace
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import as_int64, kernel
from incdt_schemas.arrays import Array

# Past this many rows at once, making the tables on their paths again is cheaper than inserting into them.
_FEW_ROWS = 16


def add_each(work: Workspace, stop: int) -> None:
    """Adds the kept rows before `stop` that the tree lacks, with a repair after each."""
    _add_and_repair(work, stop, 1, True)


def add_together(work: Workspace, stop: int) -> None:
    """The same with one repair, after the last."""
    start = int(work.usage["rows"][0])
    is_few = stop - start <= _FEW_ROWS
    if not is_few:
        merge_into_root(work, np.ascontiguousarray(start + np.argsort(work.values[:, start:stop], axis=1)))
    _add_and_repair(work, stop, stop - start, is_few)


@kernel
def _add_and_repair(work: Workspace, stop: int, rows_a_repair: int, updates_tables: bool) -> None:
    # The casts matter: numba compiles a kernel again for each integer type, and each constant, that it is called with.
    usage, search = work.usage[0], new_search(work)
    pending, sides = np.empty((len(work.nodes), 2), np.int32), np.empty((len(work.nodes), 2), np.int32)
    while usage.rows < stop:
        for row in range(usage.rows, usage.rows + rows_a_repair):
            add_row(work, as_int64(ROOT), row, updates_tables)
        usage.rows += rows_a_repair
        _repair(work, search, pending, sides)


@kernel
def _repair(work: Workspace, search: Search, pending: Array, sides: Array) -> None:
    """Depth first, so that a table is still in the cache when its node's children pick from it."""
    pending[0, 0], pending[0, 1], count = ROOT, ROOT, 1
    while count:
        number, parent = as_int64(pending[count - 1, 0]), as_int64(pending[count - 1, 1])
        node = work.nodes[number]
        if not node.is_stale:
            # Its second visit: the children are done.
            _weigh(work, number)
            count -= 1
            continue
        _install_best_test(work, number, parent, search, sides)
        node.is_stale = False
        for child in (node.right, node.left):
            if node.column != LEAF and work.nodes[child].is_stale:
                pending[count, 0], pending[count, 1] = child, number
                count += 1


@kernel
def _install_best_test(work: Workspace, number: int, parent: int, search: Search, sides: Array) -> None:
    node, column = work.nodes[number], LEAF
    if work.counts[number].max() < node.rows:
        if node.table == NONE:
            make_table(work, number, parent)
        column = best_column(work, number, search)
    if column == LEAF:
        if node.column != LEAF:
            collapse(work, number)
        return
    offer = search.offers[column]
    if column != node.column or offer.cut != node.cut or offer.missing_goes_left != node.missing_goes_left:
        if column == node.column and not work.categorical[column]:
            move_cut(work, number, sorted_rows(work, number, column)[: node.rows], offer.cut, offer.missing_goes_left)
        else:
            transpose(work, number, column, offer.cut, offer.missing_goes_left, sides)
    node.column, node.cut, node.above_cut = column, offer.cut, offer.above_cut
    node.missing_goes_left, node.has_missing = offer.missing_goes_left, offer.has_missing
    node.test_bits = 1 + math.log2(len(work.categorical) * offer.tests)


@kernel
def _weigh(work: Workspace, number: int) -> None:
    """Virtual pruning: a node that is shorter to describe as a leaf is flagged, and keeps its subtree."""
    node, classes = work.nodes[number], work.counts.shape[1]
    exceptions = node.rows - work.counts[number].max()
    node.bits, node.is_pruned = 1 + math.log2(classes) + exceptions * math.log2(node.rows * max(classes - 1, 1)), False
    if node.column != LEAF:
        as_test = node.test_bits + work.nodes[node.left].bits + work.nodes[node.right].bits
        node.is_pruned = node.bits < as_test - 1e-9
        node.bits = min(node.bits, as_test)
