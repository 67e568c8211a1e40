"""A tree of histograms as a `RoundsLearner`: its head, and how it grows after each round."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.hoeffding.deepening import deepen
from incdt_core.learners.hoeffding.histogram_learner import HistogramLearner
from incdt_core.learners.hoeffding.leaf_counts import Proposal, TreeSnapshot, carried_by, fill_slots, leaves_of_block
from incdt_core.learners.protocols import Setup
from incdt_core.learners.rounds import CodedRows, RoundContext, RoundsLearner, RowRun
from incdt_core.quality.curve import point_of, trial_errors, trial_points
from incdt_core.statistics.counting import NO_SLOT
from incdt_core.statistics.grower import Grower
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.head import Head
from incdt_core.statistics.rule import Phase
from incdt_core.statistics.shipments import Shipment, unpack
from incdt_core.statistics.slots import Slots
from incdt_core.statistics.splits import Splits
from incdt_core.statistics.tuning import deep_grower, tuned
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.quality import CurvePoint

# Spare slots take no memory until they are used, but the system may refuse to promise too many.
_MOST_SPARE_BYTES = 1_000_000_000


class TreeRoundsLearner(HistogramLearner, RoundsLearner):
    # False where the blocks hold the histograms, and this learner only grows the tree.
    _has_histograms = True

    @classmethod
    def row_layout(cls, encoding: Encoding) -> RowLayout:
        return (RowLayout.packed if encoding.label.is_plain else RowLayout.plain)(encoding.code_offsets)

    @classmethod
    def row_fields(cls, *, continues: bool) -> tuple[str, ...]:
        return ("node",) if continues else ()

    @classmethod
    def takes_head(cls, *, continues: bool) -> bool:
        """A head grows from the root, and a stored tree has kept none of the rows that it grew from."""
        return not continues

    @property
    def rows_seen(self) -> int:
        return self.growing.rows_seen

    @property
    def split_count(self) -> int:
        return self.growing.node_count // 2

    def learn_head(self, rows: CodedRows, *, is_followed: bool) -> Iterable[CurvePoint]:
        layout = RowLayout.plain(self._encoding.code_offsets) if rows.is_plain else self.row_layout(self._encoding)
        tuning = tuned(rows.cells, rows.targets, layout, self._grower)
        # Weak splits wait for the last round, by when more rows can choose them.
        deep = deep_grower(self._grower) if tuning.is_deep and not is_followed else None

        def grown(cells: Array, targets: Array) -> Head:
            head = Head(cells, targets, layout, deep or self._grower)
            head.tree.tuning = tuning
            return head

        if self._encoding.label.regression:
            self._errors = trial_errors(rows.cells, rows.targets, layout, self._grower, lambda *part: grown(*part).tree)
        head = grown(rows.cells, rows.targets)
        self._adopt(head.tree)
        active = head.tree.active_leaves()
        self._slots = Slots(active, *head.statistics(active), head.tree.node_count)
        return trial_points(rows.cells, rows.targets, layout, self._grower, lambda *part: grown(*part).tree)

    def snapshot(self, round_rows: int) -> TreeSnapshot:
        return TreeSnapshot(self.growing, self._grower, self.row_layout(self._encoding))

    def advance(
        self, snapshot: TreeSnapshot, proposals: Sequence[Proposal], context: RoundContext
    ) -> Iterable[CurvePoint]:
        tree, grower = self.growing, self._grower
        slots = self._slots if self._has_histograms else None
        counts = np.zeros_like(tree.counts)
        for proposal in proposals:
            counts[proposal.leaves] = proposal.counts
        points = [point_of(tree, counts, grower)] if counts.any() else []
        # Each test is a chance of a false split, so a run of small days tests leaves no more often than a stream.
        pace = Phase.ROW_BY_ROW if context.is_small_addition else Phase.ROUNDS
        for proposal in proposals:
            tree.add_counts(proposal.leaves, proposal.counts)
            grower.wait(tree, proposal.tested, pace)
        grower.grow(tree, Splits.joined([proposal.splits for proposal in proposals]), self._revised_at, slots)
        if context.all_rows:
            deepen(tree, grower, self.row_layout(self._encoding), context.all_rows, slots)
        grower.activate(tree, tree.leaves(), Phase.ROUNDS, slots)
        return points

    def learn_round(self, rows: RowRun, context: RoundContext) -> Iterable[CurvePoint]:
        if not self._slots.histograms.flags.writeable:
            self._widen_slots()
        snapshot = self.snapshot(rows.count)
        return self.advance(snapshot, [snapshot.count_in_place(rows, self._slots)], context)

    def open_snapshot(self) -> TreeSnapshot:
        return TreeSnapshot(self.growing, self._grower, RowLayout.plain(self._encoding.code_offsets))

    def take(self, statistics: Shipment, revision: Revision) -> None:
        """A node that has split since the snapshot gains only totals."""
        shipment, tree, slots = statistics.revised(revision), self.growing, self._slots
        tree.add_counts(shipment.leaves, shipment.counts)
        unpack([shipment], tree.target, RowLayout.plain(self._encoding.code_offsets), slots.of_node, slots.histograms)
        self._test_due(shipment.leaves[slots.of_node[shipment.leaves] != NO_SLOT])

    @classmethod
    def restore_snapshot(cls, setup: Setup, layout: RowLayout, arrays: Arrays) -> TreeSnapshot:
        grower = Grower.of(setup.encoding, cls.split_rule(setup), setup.settings)
        return TreeSnapshot(GrowingTree(arrays, grower.target), grower, layout)

    def statistics_bytes(self, rounds: int) -> int:
        # A round at most doubles the leaves.
        budget = self._grower.budget
        return min(len(self.growing.leaves()) * 2**rounds * budget.histogram_bytes, budget.total_bytes)

    def checkpoint(self) -> Arrays:
        return self.growing.to_arrays() | {"revised_at": self._revised_at}

    def carried(self, block: int, block_count: int) -> Arrays:
        leaves = leaves_of_block(self.growing, block, block_count)
        slots = self._slots.of_node[leaves]
        return carried_by(leaves, self._slots.histograms[slots], self._slots.dropped[slots])

    @classmethod
    def from_checkpoint(cls, setup: Setup, checkpoint: Arrays, carried: Iterable[Arrays] | None) -> Self:
        """The histograms stay as narrow as they come until it learns, since most often it is only stored."""
        learner = cls(setup)
        learner._adopt(tree := GrowingTree(checkpoint, learner._grower.target))
        learner._revised_at = checkpoint["revised_at"]
        if carried is None:
            learner._has_histograms = False
            return learner
        blocks, active = list(carried), tree.active_leaves()
        shape = len(active), *blocks[0]["histograms"].shape[1:]
        histograms = np.zeros(shape, np.result_type(*(block["histograms"] for block in blocks)))
        dropped = np.zeros((len(active), len(setup.encoding.columns)), np.bool_)
        learner._slots = Slots(active, histograms, dropped, tree.node_count)
        while blocks:
            fill_slots(learner._slots, blocks.pop())
        histograms.flags.writeable = False
        return learner

    def _widen_slots(self) -> None:
        narrow, budget, node_count = self._slots, self._grower.budget, self.growing.node_count
        used = len(narrow.histograms)
        room = min(budget.active_leaves(node_count), used + _MOST_SPARE_BYTES // budget.histogram_bytes)
        self._slots = Slots(narrow.leaves(), *self._grower.blank_statistics(max(room, used)), node_count)
        self._slots.histograms[:used] = narrow.histograms
        self._slots.dropped[:used] = narrow.dropped
