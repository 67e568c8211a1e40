"""VFDT as VFML runs it by default: leaves keep their rows while memory allows, and a split hands them down.

For experiments only. It cannot be stored, and its encoding cannot be revised.
"""

import numpy as np

from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.vfdt import VfdtLearner
from incdt_core.models.tree import LEAF
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.counting import NO_SLOT, GroupedRows, count_groups
from incdt_core.statistics.routing import CellTests, route
from incdt_core.statistics.rule import Phase
from incdt_schemas.arrays import Array


class CachingVfdt(VfdtLearner):
    """A new leaf starts with its parent's rows in its histogram, and is tested at once if they are enough."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # The first rows of the stream: a byte a cell, and the class. Empty once they no longer fit.
        self._codes = np.zeros((0, len(setup.encoding.columns)), np.uint8)
        self._labels = np.zeros(0, np.int32)
        self._row_bytes = len(setup.encoding.columns) + self._labels.itemsize
        self._is_caching = True

    @property
    def memory_bytes(self) -> int:
        return super().memory_bytes + self._is_caching * self.growing.rows_seen * self._row_bytes

    def learn(self, rows: Rows) -> None:
        if self._is_caching:
            self._codes = np.concatenate([self._codes, rows.codes])
            self._labels = np.concatenate([self._labels, rows.labels])
        super().learn(rows)
        self._free_cache_over_budget()

    def test_leaves(self, leaves: Array, phase: Phase) -> None:
        tree = self.growing
        while len(leaves):
            super().test_leaves(leaves, phase)
            self._free_cache_over_budget()
            parents = leaves[tree.column[leaves] != LEAF]
            if not (self._is_caching and len(parents)):
                return
            children = (tree.left_child[parents, np.newaxis] + np.arange(2)).ravel()
            children = children[self._slots.of_node[children] != NO_SLOT]
            self._replay_into(children)
            leaves = children[tree.counts[children].sum(axis=1) >= self._grower.first_wait(Phase.ROW_BY_ROW)]

    def _replay_into(self, children: Array) -> None:
        tree = self.growing
        codes, labels = self._codes[: tree.rows_seen], self._labels[: tree.rows_seen]
        slot_of_node = np.full(tree.node_count, NO_SLOT)
        slot_of_node[children] = self._slots.of_node[children]
        layout = RowLayout.plain(self._encoding.code_offsets)
        leaves = route(codes, CellTests.of(layout, tree.column, tree.right_codes), tree.left_child)
        # The split has handed the class counts down already.
        histograms = self._slots.histograms
        count_groups(GroupedRows.of(codes, labels, leaves, slot_of_node, len(histograms)), layout, histograms)
        tree.active_since[children] = 0

    def _free_cache_over_budget(self) -> None:
        if self._is_caching and self.memory_bytes > self._grower.budget.total_bytes:
            self._is_caching, self._codes, self._labels = False, self._codes[:0].copy(), self._labels[:0].copy()
