"""Hulten, Spencer and Domingos's CVFDT: a Hoeffding tree kept consistent with a sliding window of rows."""

import math
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from incdt_core.features.binning import encode_rows
from incdt_core.features.revision import Revision
from incdt_core.learners.adaptive.arena import (
    ALTERNATE,
    NO_NODE,
    TOP,
    Arena,
    Cells,
    Fields,
    Layout,
    Record,
    Task,
    add_to_histogram,
    count_until_test,
    cut_link,
    finish_row,
    lay_trail,
    must_return,
    new_leaf,
    raise_alarm,
    replace_with_alternate,
)
from incdt_core.learners.adaptive.arena_learner import Confidence, DriftLearner, RowCount
from incdt_core.learners.adaptive.arena_memory import stored_like
from incdt_core.learners.adaptive.counting_leaves import BayesLayout, CountingLeaves, hand_down, score_ahead, visit
from incdt_core.learners.adaptive.leaf_models import Leaves
from incdt_core.learners.adaptive.splitting import best_column, column_by_bound, gain_of_test, gains_at, split
from incdt_core.learners.protocols import Setup
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import as_int64, cold_helper, hot_helper, hot_kernel
from incdt_core.statistics.counting import NO_SLOT
from incdt_core.statistics.split_tests import squared_bound_at_one_row
from incdt_core.statistics.splits import NO_SPLIT
from incdt_schemas.arrays import Array, Arrays, require, within
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import Settings

# An alternate is dropped once it trails by this much more accuracy than it did at its best.
_MOST_SETBACK = 0.01


class CvfdtSettings(Settings):
    delta: Confidence = 0.01
    tau: float = Field(default=0.05, ge=0, le=1)
    n_min: RowCount = 300
    window: RowCount = 50_000
    check: RowCount = 10_000
    # The last rows before each check, on which alternates are compared.
    test_rows: RowCount = 1000

    @model_validator(mode="after")
    def _check_cycle(self) -> Self:
        if self.test_rows >= self.check:
            raise ValueError(f"test_rows ({self.test_rows}) must be fewer than check ({self.check}). Lower test_rows.")
        return self


class _Rule(NamedTuple):
    squared_bound: float
    tau: float
    n_min: int
    check: int
    test_rows: int


class CvfdtLearner(DriftLearner):
    """Every node counts the rows of the window that came after it did. The window is a ring, in raw values."""

    settings_type = CvfdtSettings
    settings: CvfdtSettings
    inner_nodes_count = True
    node_fields: ClassVar[Fields] = [
        ("checked_cycle", np.int64),
        # Of an alternate: its rows in the present test, how many more of them it got right, and its best lead so far.
        ("tested_rows", np.int64),
        ("tested_lead", np.int64),
        ("best_lead", np.float64),
    ]

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        rows, columns = self._window_rows(setup), len(setup.encoding.columns)
        self._window = Cells(np.zeros((columns, rows)), np.zeros((rows, columns), np.uint8), np.zeros(rows, np.int32))

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        no_counts = _without_counts(state, setup.encoding)
        learner = super().restore(setup, no_counts, state_format)
        window, held = learner._window, learner._held_rows
        window.values[:, :held] = stored_like(state, "window_values", (len(window.values), held), window.values.dtype)
        window.labels[:held] = stored_like(state, "window_labels", (held,), window.labels.dtype)
        require(within(window.labels, 0, setup.encoding.class_count), "a row of the window has no class")
        learner._recount()
        return learner

    def state(self) -> Arrays:
        """Without histograms, which the window gives again."""
        state, window, held = super().state(), self._window, self._held_rows
        del state["histograms"]
        return {**state, "window_values": window.values[:, :held].copy(), "window_labels": window.labels[:held].copy()}

    @property
    def memory_bytes(self) -> int:
        return super().memory_bytes + sum(array.nbytes for array in self._window)

    def facts(self) -> dict[str, int | float | str]:
        return {**super().facts(), "rows that the window holds": len(self._window.labels)}

    def revise(self, revision: Revision) -> None:
        super().revise(revision)
        self._window.labels[:] = revision.class_positions[self._window.labels]
        self._recount()

    @property
    def _held_rows(self) -> int:
        return min(int(self.adapting.clock.rows), len(self._window.labels))

    def _window_rows(self, setup: Setup) -> int:
        """The window gets at most half of the budget."""
        return max(min(self.settings.window, setup.settings.memory // 2 // _row_bytes(setup.encoding)), 1)

    def _tree_bytes(self, setup: Setup) -> int:
        return max(int(setup.settings.memory) - self._window_rows(setup) * _row_bytes(setup.encoding), 0)

    def _make_leaves(self, encoding: Encoding) -> CountingLeaves:
        return CountingLeaves(encoding, has_bayes=False)

    def _blank_node(self, leaves: Leaves) -> Array:
        blank = super()._blank_node(leaves)
        blank["best_lead"] = -1
        return blank

    def _recount(self) -> None:
        arena, held = self.adapting.arena, self._held_rows
        self._window.codes[:held] = encode_rows(self._setup.encoding, self._window.values[:, :held].copy())
        arena.counts[TOP + 1 :], arena.histograms[:] = 0, 0
        _count_window(arena, self._layout, self._window)

    def _run(self, task: Task) -> int:
        settings, (encoding, _, design_effect), adapting = self.settings, self._setup, self.adapting
        squared_bound = squared_bound_at_one_row(settings.delta, encoding.class_count, design_effect)
        rule = _Rule(squared_bound, settings.tau, settings.n_min, settings.check, settings.test_rows)
        return _learn(adapting.arena, self._layout, self._leaves.layout, rule, task, self._window)


def _row_bytes(encoding: Encoding) -> int:
    return 9 * len(encoding.columns) + 4


def _without_counts(state: Arrays, encoding: Encoding) -> Arrays:
    slots = int(np.count_nonzero(state.get("node_slot", np.zeros(0)) != NO_SLOT))
    return {**state, "histograms": np.broadcast_to(0, (slots, encoding.code_offsets[-1], encoding.class_count))}


@hot_helper
def _count_held_row(arena: Arena, layout: Layout, window: Cells, number: int, weight: int) -> None:
    """Adds the stream's row of that number, or takes it away, at each node that was there when it came."""
    place = number % len(window.labels)
    for at in range(lay_trail(arena, layout, window, place)):
        held_by = arena.trail[at].node
        node = arena.nodes[held_by]
        if node.born <= number:
            arena.counts[held_by, window.labels[place]] += weight
        if node.slot != NO_SLOT and node.slot_since <= number:
            add_to_histogram(arena, layout, node.slot, window, place, weight)


@hot_kernel
def _count_window(arena: Arena, layout: Layout, window: Cells) -> None:
    rows = arena.clock[0].rows
    for number in range(max(rows - len(window.labels), 0), rows):
        _count_held_row(arena, layout, window, number, 1)


@hot_helper
def _slide(arena: Arena, layout: Layout, window: Cells, cells: Cells, row: int) -> None:
    """Puts the row in the window, in place of the oldest."""
    rows, place = arena.clock[0].rows, arena.clock[0].rows % len(window.labels)
    if rows >= len(window.labels):
        _count_held_row(arena, layout, window, rows - len(window.labels), -1)
    window.labels[place] = cells.labels[row]
    for column in range(len(layout.categorical)):
        window.values[column, place], window.codes[place, column] = cells.values[column, row], cells.codes[row, column]


@cold_helper
def _test(arena: Arena, layout: Layout, rule: _Rule, number: int) -> None:
    """Splits a leaf. At an inner node whose test is no longer the best, starts an alternate with the best."""
    node, clock, target = arena.nodes[number], arena.clock[0], as_int64(number)
    gains, _ = gains_at(arena, layout, node, rule.n_min)
    if node.column == LEAF:
        column = column_by_bound(gains, rule.squared_bound, rule.tau)
        if column == NO_SPLIT or clock.free_nodes < 2:
            return
    else:
        (column, gain), (present_gain, rows) = best_column(gains), gain_of_test(arena, layout, node)
        lead, bound = gain - present_gain, math.sqrt(rule.squared_bound / max(rows, 1))
        is_better = lead > bound or (bound < rule.tau and lead >= rule.tau / 2)
        if column == NO_SPLIT or not is_better or clock.free_nodes < 3:
            return
        target = as_int64(new_leaf(arena, number, ALTERNATE))
    # The children's first guess weighs one row, since rows that they did not count could never leave them.
    hand_down(arena, arena.nodes[target], split(arena, layout, target, node, column), 1.0)


@hot_helper
def _end_test(arena: Arena, step: Record) -> bool:
    """Whether the alternate took over."""
    alternate = arena.nodes[arena.nodes[step.node].links[ALTERNATE]]
    lead = alternate.tested_lead / alternate.tested_rows
    alternate.tested_rows = alternate.tested_lead = 0
    alternate.best_lead = max(alternate.best_lead, lead)
    if lead > 0:
        replace_with_alternate(arena, step)
    elif lead < alternate.best_lead - _MOST_SETBACK:
        cut_link(arena, step.node, ALTERNATE)
    return lead > 0


@hot_kernel
def _learn(arena: Arena, layout: Layout, bayes: BayesLayout, rule: _Rule, task: Task, window: Cells) -> int:
    for row in range(task.start, task.stop):
        score_ahead(arena, layout, bayes, task, row)
        label, (cycle, into_cycle) = task.learnt.labels[row], divmod(arena.clock[0].rows, rule.check)
        is_testing = into_cycle >= rule.check - rule.test_rows
        for at in range(lay_trail(arena, layout, task.learnt, row) - 1, -1, -1):
            step = arena.trail[at]
            node = arena.nodes[step.node]
            visit(arena, layout.offsets, bayes, task, step, row)
            is_due = count_until_test(arena, layout, node, task.learnt, row)
            if step.child_step:
                # A node is checked by the first row that reaches it in each cycle.
                is_due = cycle > node.checked_cycle and node.slot != NO_SLOT and step.link != ALTERNATE
                node.checked_cycle = cycle
            if step.alternate_step:
                rival = arena.trail[step.alternate_step]
                alternate = arena.nodes[rival.node]
                if is_testing:
                    alternate.tested_rows += 1
                    alternate.tested_lead += as_int64(step.is_wrong) - rival.is_wrong
                elif alternate.tested_rows and _end_test(arena, step):
                    raise_alarm(arena, task, row)
                    continue
            if is_due and node.links[ALTERNATE] == NO_NODE:
                _test(arena, layout, rule, step.node)
        _slide(arena, layout, window, task.learnt, row)
        finish_row(arena, label)
        if must_return(arena, task):
            return row + 1
    return task.stop
