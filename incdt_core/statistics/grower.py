"""Test, grow, activate: the one cycle by which the head, the rounds and learning in order all grow a tree."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_core.statistics.budget import Budget
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.rule import Phase, PruningRule, SplitRule
from incdt_core.statistics.shaping import Shape, Shaped
from incdt_core.statistics.slots import Slots
from incdt_core.statistics.splits import NO_SPLIT, Splits
from incdt_core.statistics.targets import Target, target_of
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import TrainSettings

_NO_ROWS = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Grower:
    """Holds no statistics, so workers may test some leaves each, and one of them grow the tree."""

    encoding: Encoding
    target: Target
    rule: SplitRule
    budget: Budget
    shape: Shape | None = None

    @classmethod
    def of(cls, encoding: Encoding, rule: SplitRule, settings: TrainSettings) -> Self:
        shape = Shape.of(encoding, settings)
        target = target_of(encoding, shape.limits.min_leaf_rows if shape else 1)
        return cls(encoding, target, rule, Budget.of(settings.memory, encoding), shape)

    @property
    def rakes(self) -> bool:
        """Whether scores allow for the rows that came before a node did. The published algorithms' do not."""
        return isinstance(self.rule, PruningRule)

    def smoothing(self, tree: GrowingTree) -> float:
        is_open = isinstance(self.rule, PruningRule) and self.rule.is_smoothing_open
        return self.rule.smoothing * (tree.tuning.smoothing_scale if is_open else 1.0)

    def finished(self, tree: GrowingTree) -> Shaped:
        """The tree as it is published."""
        whole = Shaped.whole(tree, self.encoding, self.smoothing(tree), self.rakes)
        return self.shape.applied(whole, tree) if self.shape else whole

    def blank_statistics(self, count: int) -> tuple[Array, Array]:
        """For that many leaves, their histograms and which columns they have dropped.

        The system commits memory to a histogram only once it is used.
        """
        histograms = np.zeros((count, self.encoding.code_offsets[-1], self.target.channel_count), np.int64)
        return histograms, np.zeros((count, len(self.encoding.columns)), np.bool_)

    def first_wait(self, phase: Phase) -> Array | int:
        """The rows that a new leaf needs before its first test."""
        return self.rule.rows_until_test(_NO_ROWS, phase)

    def test(self, phase: Phase, histograms: Array, dropped: Array, slots: Array, leaves: Array) -> Splits:
        """Proposes splits of the leaves whose statistics are at `slots`. Updates `dropped`."""
        target, searched = self.target, (self.encoding, self.rule.criterion)

        def test_some(part: slice) -> Splits:
            tested = slots[part]
            gains, now_dropped = target.gains(histograms, tested, dropped, *searched), dropped[tested]
            columns, merits = self.rule.choose(gains, leaves[part], now_dropped, phase)
            dropped[tested] = now_dropped
            (splitting,) = (columns != NO_SPLIT).nonzero()
            splits = Splits.blank(len(splitting), target.channel_count)
            if len(splitting):
                splits.leaf[:], splits.column[:] = leaves[part][splitting], columns[splitting]
                splits.merit[:] = merits[splitting]
                target.fill_splits(histograms, tested[splitting], *searched, splits)
            return splits

        if len(leaves) <= 1:
            return test_some(slice(None))
        work_a_leaf = 4 * histograms[0].size
        return Splits.joined(map_in_threads(test_some, even_ranges(len(leaves), work_a_leaf)))

    def wait(self, tree: GrowingTree, tested: Array, phase: Phase) -> None:
        """Sets the next test of leaves that have just had one."""
        tree.rows_until_test[tested] = self.rule.rows_until_test(self.target.rows(tree.counts[tested]), phase)

    def grow(self, tree: GrowingTree, splits: Splits, revised_at: Array, slots: Slots | None = None) -> Array:
        """Makes the splits that the budget has room for, and returns the children, which are not yet active.

        `revised_at` is the row from which each column's histograms count.
        """
        first_child = tree.node_count
        counted_since = np.maximum(tree.active_since[splits.leaf], revised_at[splits.column])
        made = tree.grow(splits, self.encoding, self.budget.spare_splits(tree.node_count), counted_since)
        if slots:
            slots.cover(len(tree.column))
            slots.release(made.leaf)
        return np.arange(first_child, tree.node_count)

    def activate(self, tree: GrowingTree, candidates: Array, phase: Phase, slots: Slots | None = None) -> None:
        """Keeps histograms for the most promising candidates, and for no others."""
        # The published algorithms split on a tie in the end, and so free a histogram without this.
        takes_turns = phase is Phase.ROW_BY_ROW and isinstance(self.rule, PruningRule)
        started, stopped = tree.activate(candidates, self.budget, self.first_wait(phase), takes_turns=takes_turns)
        if slots:
            slots.release(stopped)
            slots.give(started, self.budget.active_leaves(tree.node_count))
