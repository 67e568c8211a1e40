"""What learners of one tree of histograms share. A subclass supplies the rule by which a leaf splits."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.hoeffding.row_scoring import (
    RowScoring,
    learn_row,
    score_and_learn_until_test,
    score_row,
    subtree_counts,
)
from incdt_core.learners.protocols import Learner, Scores, Setup
from incdt_core.models.intervals import errors_of_rates
from incdt_core.models.tree import LEAF, Tree
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.bayes import apply_histogram, bayes_cells, bayes_leaves
from incdt_core.statistics.counting import NO_SLOT, GroupedRows
from incdt_core.statistics.grower import Grower
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.raw_routing import leaves_of_rows
from incdt_core.statistics.row_by_row import NO_LEAF, learn_until_test
from incdt_core.statistics.rule import Phase, SplitRule
from incdt_core.statistics.slots import Slots
from incdt_core.statistics.splits import ColumnGains, Splits
from incdt_core.statistics.weighted import WeightedSums
from incdt_schemas.arrays import Array, Arrays, narrowed, require
from incdt_schemas.records.held_out import HeldOutErrors, latest_errors

# Inactive leaves are reconsidered this often, or less often in a tree so large that ranking them would dominate.
REVIEW_ROWS = 10_000
REVIEW_ROWS_A_NODE = 10
_LEAST_STRIDE, _MOST_STRIDE = 64, 8192
_NO_LEAVES = np.zeros(0, np.int64)


class _OneRow(NamedTuple):
    """What rows that come alone need. It holds for one encoding and one shape of the tree."""

    # The kernels' arguments: the tests, and each node's rows with all below it.
    route: tuple[Array, Array, Array, Array, Array, Array]
    probabilities: Array  # float64 [1, classes]
    cell_of_code: Array | None


class HistogramLearner(Learner):
    growing: GrowingTree
    _slots: Slots
    _one_row: _OneRow | None = None
    # The tree's rows and nodes for which `_one_row` is right.
    _one_row_at = (0, 0)
    _errors: HeldOutErrors | None = None

    def __init__(self, setup: Setup) -> None:
        self._set_up(setup)
        self._adopt(GrowingTree.root(self._grower.target))
        self._activate(self.growing.leaves())

    @classmethod
    @abc.abstractmethod
    def split_rule(cls, setup: Setup) -> SplitRule: ...

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        encoding = setup.encoding
        growing = GrowingTree.from_arrays(state, encoding)
        active, columns = growing.active_leaves(), len(encoding.columns)
        require(growing.column[active] == LEAF, "an inner node has a histogram")
        shapes = {
            "histograms": (len(active), encoding.code_offsets[-1], growing.target.channel_count),
            "dropped": (len(active), columns),
            "revised_at": (columns,),
            "next_review": (),
        }
        for name, shape in shapes.items():
            require(name in state and state[name].shape == shape, f"{name} has the wrong shape")
            is_possible = growing.target.are_possible(state[name]) if name == "histograms" else state[name] >= 0
            require(np.can_cast(state[name].dtype, np.int64) and np.all(is_possible), f"{name} is wrong")
        require(state["revised_at"] <= growing.rows_seen, "a column counts from a row that never came")
        learner = cls(setup)
        learner._adopt(growing)
        learner._fill(active, state["histograms"], state["dropped"])
        learner._revised_at, learner._next_review = state["revised_at"].astype(np.int64), int(state["next_review"])
        return learner

    def state(self) -> Arrays:
        slots = self._slots.of_node[self.growing.active_leaves()]
        return {
            **{name: array.copy() for name, array in self.growing.to_arrays().items()},
            "histograms": narrowed(self._slots.histograms)[slots],
            "dropped": self._slots.dropped[slots],
            "revised_at": self._revised_at.copy(),
            "next_review": np.array(self._next_review),
        }

    @property
    def memory_bytes(self) -> int:
        return self._grower.budget.used_bytes(self.growing.node_count, len(self.growing.active_leaves()))

    def tree(self) -> Tree:
        tree, _, grown = self._grower.finished(self.growing)
        if not self._rule.has_bayes_leaves:
            return tree
        slot_of_node = self._slots.of_node[grown]
        (leaves,) = (slot_of_node != NO_SLOT).nonzero()
        histograms, dropped = (
            narrowed(self._slots.histograms)[slot_of_node[leaves]],
            self._slots.dropped[slot_of_node[leaves]],
        )
        return dataclasses.replace(
            tree, bayes=bayes_leaves(self._encoding, tree.node_count, leaves, histograms, dropped)
        )

    def learn(self, rows: Rows) -> None:
        if self._encoding.label.is_plain:
            self._learn(rows, learn_until_test)
        else:
            self._learn_in_strides(rows)

    def _learn_in_strides(self, rows: Rows) -> None:
        """For any target. Leaves are tested at fixed row counts, between which the order of the rows cannot matter."""
        tree, start = self.growing, 0
        while start < len(rows.labels):
            stride = min(max(1 << tree.rows_seen.bit_length() >> 7, _LEAST_STRIDE), _MOST_STRIDE)
            part = rows[start : start + stride - tree.rows_seen % stride]
            tests, slots = (tree.column, tree.left_child, tree.threshold, tree.right_codes), self._slots
            leaves, sums = (
                leaves_of_rows(part.values, part.codes, self._encoding.categorical, *tests),
                np.zeros_like(tree.counts),
            )
            self._note_errors(part, leaves)
            tree.target.add_to_nodes(part.targets, leaves, sums)
            tree.add_counts(reached := np.unique(leaves), sums[reached])
            grouped = GroupedRows.of(part.codes, part.targets, leaves, slots.of_node, len(slots.histograms))
            tree.target.add_to_histograms(grouped, RowLayout.plain(self._encoding.code_offsets), slots.histograms)
            if tree.rows_seen % stride == 0:
                self._test_due(tree.active_leaves())
            start += len(part.labels)

    def _note_errors(self, rows: Rows, leaves: Array) -> None:
        """Of the leaves' means before they learn the rows. Only the later half of all rows speak for the tree."""
        label, sums = self._encoding.label, self.growing.counts[leaves]
        if not label.regression:
            return
        totals, weights = WeightedSums(label).totals(sums)[:, 0], WeightedSums(label).weights(sums)
        means = totals / np.where(weights > 0, weights, np.nan)
        means, targets = np.stack([means, rows.targets[:, 0]]) * label.regression.scale + label.regression.middle
        if errors := latest_errors(self._errors, errors_of_rates(label, means, targets, rows.targets[:, 1])):
            self._errors = HeldOutErrors(pairs=errors.pairs[-8 * (self.growing.rows_seen // 2 + len(leaves)) :])

    def held_out_errors(self) -> HeldOutErrors | None:
        return self._errors

    @property
    def rebuilds_tree(self) -> bool:
        """The kernels for one row know only plain classes, and the tree as it grows."""
        return not self._encoding.label.is_plain or self._grower.shape is not None

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        if self.rebuilds_tree:
            return super().score_then_learn(scored, learnt)
        tree, rule = self.growing, self._rule
        scores = Scores.blank(len(learnt.labels), self._encoding.class_count)
        cell_of_code = bayes_cells(self._encoding)[0] if rule.has_bayes_leaves else np.zeros(0, np.int32)
        totals = subtree_counts(tree.column, tree.left_child, tree.counts, tree.node_count)
        totalled_nodes = tree.node_count

        def until_test(*arguments: Any) -> tuple[int, int]:
            nonlocal totals, totalled_nodes
            if len(totals) < len(tree.counts):
                totals = np.concatenate([totals, np.zeros_like(tree.counts[len(totals) :])])
            # A split hands counts down to new leaves, and leaves their parent's total as it was.
            new, totalled_nodes = slice(totalled_nodes, tree.node_count), tree.node_count
            totals[new] = tree.counts[new]
            scoring = RowScoring(
                scored.values,
                scored.codes,
                self._smoothing,
                self._factors,
                cell_of_code,
                self._slots.dropped,
                totals,
                scores.probabilities,
            )
            return score_and_learn_until_test(scoring, *arguments)

        self._learn(learnt, until_test)
        return scores

    def learn_row(self, row: Rows) -> None:
        tree = self.growing
        if tree.rows_seen >= self._next_review:
            self.learn(row)
            return
        leaf = learn_row(
            row.values,
            row.codes,
            0,
            *self._for_one_row().route,
            row.labels,
            self._encoding.code_offsets,
            self._slots.of_node,
            tree.counts,
            tree.rows_until_test,
            self._slots.histograms,
        )
        tree.rows_seen += 1
        self._one_row_at = tree.rows_seen, tree.node_count
        if leaf != NO_LEAF:
            self.test_leaves(np.array([leaf]), Phase.ROW_BY_ROW)

    def score_row(self, row: Rows) -> Array:
        route, filled, cell_of_code = self._for_one_row()
        leaf = score_row(row.values, row.codes, 0, *route, self._smoothing, self._factors, filled)
        if cell_of_code is not None and (slot := self._slots.of_node[leaf]) != NO_SLOT:
            layout = (self._encoding.code_offsets, cell_of_code)
            apply_histogram(row.codes[0], self._slots.histograms[slot], self._slots.dropped[slot], *layout, filled[0])
        return filled[0]

    def _for_one_row(self) -> _OneRow:
        tree, encoding, held = self.growing, self._encoding, self._one_row
        if held is None or self._one_row_at != (tree.rows_seen, tree.node_count):
            totals = subtree_counts(tree.column, tree.left_child, tree.counts, tree.node_count)
            route = (encoding.categorical, tree.column, tree.left_child, tree.threshold, tree.right_codes, totals)
            if held is None:
                cell_of_code = bayes_cells(encoding)[0] if self._rule.has_bayes_leaves else None
                held = _OneRow(route, np.empty((1, encoding.class_count)), cell_of_code)
            held = self._one_row = held._replace(route=route)
            self._one_row_at = tree.rows_seen, tree.node_count
        return held

    def _learn(self, rows: Rows, until_test: Callable[..., tuple[int, int]]) -> None:
        tree, position, row_count = self.growing, 0, len(rows.labels)
        while position < row_count:
            if tree.rows_seen >= self._next_review:
                if self.stop_reason:
                    return
                self._review()
            start = position
            position, leaf = until_test(
                rows.values,
                rows.codes,
                rows.labels,
                start,
                min(row_count, start + self._next_review - tree.rows_seen),
                self._encoding.code_offsets,
                self._encoding.categorical,
                tree.column,
                tree.left_child,
                tree.threshold,
                tree.right_codes,
                self._slots.of_node,
                tree.counts,
                tree.rows_until_test,
                self._slots.histograms,
            )
            tree.rows_seen += position - start
            if leaf != NO_LEAF:
                self.test_leaves(np.array([leaf]), Phase.ROW_BY_ROW)

    def _test_due(self, active: Array) -> None:
        tree = self.growing
        if len(due := active[tree.rows_until_test[active] <= 0]):
            self.test_leaves(due, Phase.ROW_BY_ROW)
        if tree.rows_seen >= self._next_review:
            self._review()

    def root_gains(self) -> ColumnGains | None:
        """For a tree of one leaf. None if that keeps no histogram."""
        slots = self._slots
        if slots.of_node[0] == NO_SLOT:
            return None
        searched = self._encoding, self._rule.criterion
        return self._grower.target.gains(slots.histograms, slots.of_node[:1], slots.dropped, *searched)

    def test_leaves(self, leaves: Array, phase: Phase) -> None:
        """Splits those of the active leaves that pass the rule, and sets the others' next test."""
        slots = self._slots
        splits = self._grower.test(phase, slots.histograms, slots.dropped, slots.of_node[leaves], leaves)
        self._grower.wait(self.growing, leaves, phase)
        if len(splits.leaf):
            self._grow(splits)

    def _grow(self, splits: Splits) -> None:
        children = self._grower.grow(self.growing, splits, self._revised_at, self._slots)
        self._activate(np.append(self._slots.leaves(), children))

    def revise(self, revision: Revision) -> None:
        tree = self.growing
        tree.counts = revision.by_class(tree.counts)
        self._revised_at: Array = revision.by_column(self._revised_at)
        self._revised_at[revision.restarted] = tree.rows_seen
        self._set_up(self._setup._replace(encoding=revision.new))
        tree.target = self._grower.target
        # Larger histograms may mean fewer of them.
        self._grower.activate(tree, tree.active_leaves(), Phase.ROW_BY_ROW)
        active = tree.active_leaves()
        slots = self._slots.of_node[active]
        histograms = narrowed(self._slots.histograms)[slots]
        dropped = revision.by_column(self._slots.dropped[slots]) & ~revision.cleared
        del self._slots
        self._fill(active, revision.histograms(histograms), dropped)

    def _set_up(self, setup: Setup) -> None:
        self._setup, self._encoding, self._one_row = setup, setup.encoding, None
        self._rule = self.split_rule(setup)
        self._grower = Grower.of(setup.encoding, self._rule, setup.settings)
        self._factors = np.ones(setup.encoding.class_count * self._grower.rakes)

    def _adopt(self, growing: GrowingTree) -> None:
        self.growing, self._smoothing = growing, self._grower.smoothing(growing)
        # The row at which each column's histograms last started again.
        self._revised_at = np.zeros(len(self._encoding.columns), np.int64)
        self._next_review = growing.rows_seen + REVIEW_ROWS
        self._slots = Slots(_NO_LEAVES, *self._grower.blank_statistics(0), len(growing.column))

    def _fill(self, leaves: Array, histograms: Array, dropped: Array) -> None:
        copies = np.array(histograms, np.int64, order="C"), np.array(dropped, np.bool_, order="C")
        self._slots = Slots(leaves, *copies, len(self.growing.column))

    def _review(self) -> None:
        """Revives inactive leaves that have become more promising than active ones."""
        self._activate(self.growing.leaves())
        self._next_review = self.growing.rows_seen + max(REVIEW_ROWS, REVIEW_ROWS_A_NODE * self.growing.node_count)

    def _activate(self, candidates: Array) -> None:
        self._grower.activate(self.growing, candidates, Phase.ROW_BY_ROW, self._slots)
