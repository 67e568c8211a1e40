"""The head start: a tree grown level by level from rows held in memory."""

import math
from collections.abc import Iterator

import numpy as np

from incdt_core.features.row_layout import RowLayout
from incdt_core.runtime.compilation import kernel
from incdt_core.statistics.counting import GroupedRows
from incdt_core.statistics.grower import Grower
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.pairs import MOST_PAIRED_ROWS, is_worth_pairing, split_for_pair
from incdt_core.statistics.routing import CellTests, partition
from incdt_core.statistics.rule import Phase, PruningRule
from incdt_core.statistics.splits import Splits
from incdt_schemas.arrays import Array

# Histograms are counted and tested in batches that the processor's cache can hold.
_BATCH_BYTES = 16_000_000
# A prime, whose multiples spread over a leaf's rows and fall in step with no pattern in them.
_SPREAD = 2_654_435_761


class Head:
    """Grows on construction. Afterwards each leaf's rows are at hand, to fill its histogram."""

    def __init__(
        self,
        rows: Array,
        labels: Array,
        layout: RowLayout,
        grower: Grower,
        below: tuple[GrowingTree, Array] | None = None,
    ) -> None:
        """`below` is a tree to grow further, and each row's leaf in it. Those leaves must count just these rows."""
        self._rows, self._labels, self._layout, self._grower = rows, labels, layout, grower
        self._batch_leaves = max(_BATCH_BYTES // grower.budget.histogram_bytes, 1)
        self._pruning = grower.rule if isinstance(grower.rule, PruningRule) else None
        # For a node that is about to split, its histogram. For the larger child of one, its sibling and that histogram.
        self._kept: dict[int, Array] = {}
        self._subtractions: dict[int, tuple[int, Array]] = {}
        # Node i holds the rows `_order[_starts[i]:_stops[i]]`.
        if below:
            self.tree, leaves = below
            grouped = GroupedRows.of(rows, labels, leaves, np.arange(self.tree.node_count), self.tree.node_count)
            self._order, self._starts, self._stops = grouped.order, grouped.starts, grouped.stops
            self._grow(np.flatnonzero(self._stops > self._starts))
            return
        self._order = np.arange(len(rows), dtype=np.int32)
        self._starts, self._stops = np.array([0]), np.array([len(rows)])
        target, root = grower.target, np.zeros(1, np.int64)
        self.tree, totals = GrowingTree.root(target), np.zeros((1, target.channel_count), np.int64)
        target.add_to_nodes(labels, np.zeros(len(labels), np.int32), totals)
        self.tree.add_counts(root, totals)
        self._grow(root)
        grower.activate(self.tree, self.tree.leaves(), Phase.HEAD)
        self.tree.active_since[self.tree.active_leaves()] = 0

    def _grow(self, level: Array) -> None:
        tree, grower, target = self.tree, self._grower, self._grower.target
        # Half of the budget is kept for the histograms that learn from the rest of the table.
        most_splits = grower.budget.spare_splits(tree.node_count) // 2
        made = [Splits.blank(0, target.channel_count)]
        while len(level) and most_splits:
            counts = tree.counts[level]
            level = level[target.is_mixed(counts) & (target.rows(counts) >= grower.first_wait(Phase.HEAD))]
            made.append(tree.grow(self._test(level), grower.encoding, most_splits, counted_since=0))
            most_splits -= len(made[-1].leaf)
            level = self._hand_rows_down(made[-1].leaf)
        if rule := self._pruning:
            splits, (_, kept, sure) = Splits.joined(made), rule.head_bars
            is_undone = _fall_short(
                splits.leaf, splits.merit, tree.left_child, tree.node_count, rule.root_evidence, kept, sure
            )
            nodes = tree.take_back(is_undone)
            self._starts, self._stops, self._subtractions = self._starts[nodes], self._stops[nodes], {}

    def statistics(self, leaves: Array) -> tuple[Array, Array]:
        """The leaves' histograms, and their dropped columns, of which they have none."""
        histograms, dropped = self._grower.blank_statistics(len(leaves))
        starts, stops = self._starts[leaves], self._stops[leaves]
        slot_of = {leaf: slot for slot, leaf in enumerate(leaves.tolist())}
        derived = [
            (slot, *self._subtractions.pop(leaf)) for leaf, slot in slot_of.items() if leaf in self._subtractions
        ]
        for slot, sibling, _ in derived:
            # The sibling's rows are counted in its place, unless they are counted anyway.
            starts[slot] = self._stops[sibling] if sibling in slot_of else self._starts[sibling]
            stops[slot] = self._stops[sibling]
        grouped = GroupedRows(self._rows, self._labels, self._order, starts, stops)
        self._grower.target.add_to_histograms(grouped, self._layout, histograms)
        for slot, sibling, of_parent in derived:
            np.subtract(of_parent, histograms[slot_of.get(sibling, slot)], out=histograms[slot])
        return histograms, dropped

    def _test(self, level: Array) -> Splits:
        parts = [Splits.blank(0, self._grower.target.channel_count)]
        for leaves in self._batches(level):
            histograms, dropped = self.statistics(leaves)
            parts.append(self._grower.test(Phase.HEAD, histograms, dropped, np.arange(len(leaves)), leaves))
            if self._pruning:
                parts[-1] = self._with_pairs(self._pruning, parts[-1], leaves, histograms)
            # Only where the rows outweigh the histogram: then subtracting pays, and memory stays bounded by the head's.
            is_large = (self._stops[leaves] - self._starts[leaves]) * self._rows.shape[1] >= histograms[0].nbytes
            for slot in np.flatnonzero(is_large & np.isin(leaves, parts[-1].leaf)):
                self._kept[int(leaves[slot])] = histograms[slot].copy()
        return Splits.joined(parts)

    def _with_pairs(self, rule: PruningRule, splits: Splits, leaves: Array, histograms: Array) -> Splits:
        """A large leaf that has no sure split may have a pair of columns that is."""
        sizes, sure = self._stops[leaves] - self._starts[leaves], splits.leaf[splits.merit > rule.head_bars.sure]
        for slot in np.flatnonzero(is_worth_pairing(sizes, self.tree.rows_seen) & ~np.isin(leaves, sure)):
            leaf, size = leaves[slot], sizes[slot]
            taken = self._order[self._starts[leaf] + np.arange(min(size, MOST_PAIRED_ROWS)) * _SPREAD % size]
            sample = self._rows[taken], self._labels[taken], self._layout
            if len((split := split_for_pair(self._grower, rule, leaf, histograms[slot], *sample)).leaf):
                splits = Splits.joined([splits.take(splits.leaf != leaf), split])
        return splits

    def _batches(self, leaves: Array) -> Iterator[Array]:
        return (leaves[start : start + self._batch_leaves] for start in range(0, len(leaves), self._batch_leaves))

    def _hand_rows_down(self, parents: Array) -> Array:
        """Returns the children."""
        starts, stops = self._starts[parents], self._stops[parents]
        tests = CellTests.of(self._layout, self.tree.column[parents], self.tree.right_codes[parents])
        middles = partition(self._rows, self._order, starts, stops, tests)
        first_child = len(self._starts)
        self._starts = np.append(self._starts, np.column_stack([starts, middles]))
        self._stops = np.append(self._stops, np.column_stack([middles, stops]))
        self._subtractions = {}
        for at in np.flatnonzero(np.isin(parents, list(self._kept))).tolist():
            left, is_right_larger = first_child + 2 * at, int(stops[at] - middles[at] > middles[at] - starts[at])
            self._subtractions[left + is_right_larger] = left + 1 - is_right_larger, self._kept[int(parents[at])]
        self._kept = {}
        return np.arange(first_child, len(self._starts))


@kernel
def _fall_short(
    nodes: Array, merits: Array, left_child: Array, node_count: int, at_root: float, kept: float, sure: float
) -> Array:
    """bool [nodes of the tree]: the splits, among the rising `nodes`, that lack evidence even with those below them."""
    bars, surplus, falls_short = np.full(node_count, kept), np.zeros(node_count), np.zeros(node_count, np.bool_)
    bars[0] = at_root
    for at in range(len(nodes)):
        # Real effects fade by degrees. A weak split right below a very strong one is more often chance.
        left = left_child[nodes[at]]
        bars[left : left + 2] = max(kept, min(math.log(max(merits[at], 1e-9)) - 1, sure))
    for at in range(len(nodes) - 1, -1, -1):
        node, left = nodes[at], left_child[nodes[at]]
        surplus[node] = max(merits[at] - bars[node] + surplus[left] + surplus[left + 1], 0.0)
        falls_short[node] = not surplus[node]
    return falls_short
