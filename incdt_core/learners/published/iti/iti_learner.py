"""ITI, as section 5.2.3 of Khouzam's thesis gives it. It keeps its rows, and they are all of its state."""

from typing import Literal, Self

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.limits import SizeSettings
from incdt_core.learners.protocols import Scores, Setup
from incdt_core.learners.published.iti.repair import add_each, add_together
from incdt_core.learners.published.iti.splitting import NO_CATEGORY
from incdt_core.learners.published.iti.workspace import ROOT, Workspace, clear_tree
from incdt_core.learners.published.kept_rows import RowKeepingLearner, checked_rows, thresholds_between
from incdt_core.models.tree import LEAF, NodeTests, Tree, build_tree
from incdt_core.models.tree_builder import binary_shares, smoothed
from incdt_core.models.tree_predictor import score_rows
from incdt_core.rows.labelled import Rows
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array, Arrays, stored_array
from incdt_schemas.columns.encoding import Encoding

# The room for tables, in tables of every row. The least holds a few paths; the most holds a deep tree whole.
_LEAST_TABLES = 12
_MOST_TABLES = 48
_ROWS_SCORED_AHEAD = 64


class ItiSettings(SizeSettings):
    mode: Literal["lazy", "normal", "error-correcting", "batch"] = "lazy"
    prune: bool = True


class ItiLearner(RowKeepingLearner):
    settings_type = ItiSettings
    least_row_room = 64
    _work: Workspace

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = cls(setup)
        learner._keep(*checked_rows(state, setup.encoding))
        # With a larger budget it goes on.
        learner._is_full |= bool(stored_array(state, "is_full", np.bool_, ())) and learner._kept == learner._most_rows
        return learner

    @property
    def memory_bytes(self) -> int:
        row_room = len(self._work.labels)
        return self._bytes(row_room, self._tables(row_room))

    @property
    def rebuilds_tree(self) -> bool:
        return self._settings.mode == "batch"

    def learn(self, rows: Rows) -> None:
        if self._settings.mode == "error-correcting":
            self._learn_mistakes(rows)
            return
        self._keep(rows.values, rows.labels)
        if self._settings.mode == "normal":
            add_each(self._work, self._kept)

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        if self.rebuilds_tree:
            return super().score_then_learn(scored, learnt)
        scores = Scores.blank(len(learnt.labels), self._encoding.class_count)
        for row in range(len(learnt.labels)):
            if self._is_full:
                scores.probabilities[row:] = score_rows(self.tree(), scored[row:])
                break
            scores.probabilities[row] = score_rows(self.tree(), scored[row : row + 1])
            self.learn(learnt[row : row + 1])
        return scores

    def revise(self, revision: Revision) -> None:
        work = self._work
        self._encoding = revision.new
        self._finished = None
        revision.renumber(work.values[:, : self._kept])
        is_retyped = (revision.old.categorical != revision.new.categorical).any()
        if is_retyped or revision.old.class_count != revision.new.class_count:
            # The count of classes is in every description length, so no node would stay fresh.
            values, labels, was_full = work.values[:, : self._kept], work.labels[: self._kept], self._is_full
            self._start_empty()
            self._keep(values, revision.class_positions[labels])
            self._is_full |= was_full
            return
        for column, positions in revision.category_positions.items():
            cuts = work.nodes["cut"]
            is_moved = (work.nodes["column"] == column) & (cuts >= 0)
            cuts[is_moved] = positions[cuts[is_moved].astype(np.int64)]

    def _unlimited_tree(self) -> Tree:
        if self._settings.mode == "batch":
            clear_tree(self._work)
        add_together(self._work, self._kept)
        return _finished_tree(self._work, self._encoding, self._settings.prune)

    def _learn_mistakes(self, rows: Rows) -> None:
        start = 0
        while start < len(rows.labels) and not self._is_full:
            ahead = rows[start : start + _ROWS_SCORED_AHEAD]
            probabilities = score_rows(self.tree(), ahead)
            # A tie is no right answer, so the first row is always kept.
            own = probabilities[np.arange(len(ahead.labels)), ahead.labels]
            is_wrong = ((probabilities >= own[:, np.newaxis]).sum(axis=1) > 1) | (not self._kept)
            (wrong,) = is_wrong.nonzero()
            self._keep(ahead.values[:, wrong[:1]], ahead.labels[wrong[:1]])
            start += wrong[0] + 1 if len(wrong) else len(ahead.labels)

    def _start_empty(self) -> None:
        super()._start_empty()
        row_room, encoding = self._room_for(0), self._encoding
        self._work = Workspace.blank(encoding.categorical, encoding.class_count, row_room, self._tables(row_room))

    def _least_bytes(self, rows: int) -> int:
        return self._bytes(rows, _LEAST_TABLES)

    def _enlarge(self, row_room: int) -> None:
        self._work = self._work.enlarged(row_room, self._tables(row_room))

    def _tables(self, row_room: int) -> int:
        fixed = self._bytes(row_room, 0)
        return min((self._memory - fixed) // max(self._bytes(row_room, 1) - fixed, 1), _MOST_TABLES)

    def _bytes(self, row_room: int, tables: int) -> int:
        return Workspace.bytes_for(len(self._encoding.columns), self._encoding.class_count, row_room, tables)


def _finished_tree(work: Workspace, encoding: Encoding, prune: bool) -> Tree:
    order, is_inner = _breadth_first(work.nodes, prune)
    nodes, counts = work.nodes[order], work.counts[order].astype(np.int64)
    column = np.where(is_inner, nodes["column"], LEAF)
    # The appended entry answers for LEAF.
    is_category = np.append(encoding.categorical, False)[column]
    is_listing = is_category & (nodes["cut"] != NO_CATEGORY)
    threshold = thresholds_between(encoding, column, nodes["cut"], nodes["above_cut"])
    # Where no row lacked the value, one that does goes with most of the rows.
    is_right_heavier = 2 * work.nodes["rows"][np.where(is_inner, nodes["right"], ROOT)] > nodes["rows"]
    missing_goes_right = np.where(nodes["has_missing"], ~nodes["missing_goes_left"], is_right_heavier)
    value = np.where(is_category, nodes["cut"], threshold)
    tests = NodeTests.of_one_value(column, value, missing_goes_right, is_category, is_listing)
    # One added row never overturns a majority.
    return build_tree(tests, counts, binary_shares(counts.sum(axis=1)), smoothed(tests.parent, counts, 1.0))


@kernel
def _breadth_first(nodes: Array, prune: bool) -> tuple[Array, Array]:
    most = 2 * max(nodes[ROOT].rows, 1)
    order, is_inner = np.empty(most, np.int64), np.empty(most, np.bool_)
    order[0], count, at = ROOT, 1, 0
    while at < count:
        node = nodes[order[at]]
        is_inner[at] = node.column != LEAF and not (prune and node.is_pruned)
        if is_inner[at]:
            order[count], order[count + 1] = node.left, node.right
            count += 2
        at += 1
    return order[:count], is_inner[:count]
