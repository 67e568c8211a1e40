"""Bifet and Gavaldà's Hoeffding adaptive tree: where ADWIN sees the error rise, an alternate subtree starts."""

import math
from typing import NamedTuple

from incdt_core.learners.adaptive.adwin import ADWIN_FIELDS, ROSE, watch
from incdt_core.learners.adaptive.arena import (
    ALTERNATE,
    Arena,
    Layout,
    Record,
    Task,
    count_until_test,
    cut_link,
    finish_row,
    lay_trail,
    must_return,
    new_leaf,
    raise_alarm,
    release_slot,
    replace_with_alternate,
)
from incdt_core.learners.adaptive.arena_learner import Confidence, RowCount
from incdt_core.learners.adaptive.counting_leaves import BayesLayout, hand_down, score_ahead, visit
from incdt_core.learners.adaptive.splitting import column_by_bound, gains_at, split
from incdt_core.learners.published.hoeffding_bound_learner import BoundLearner, BoundSettings
from incdt_core.runtime.compilation import cold_helper, hot_helper, hot_kernel
from incdt_core.statistics.splits import NO_SPLIT


class HatSettings(BoundSettings):
    drift_delta: Confidence = 0.002
    swap_delta: Confidence = 0.05
    swap_rows: RowCount = 300


class _Rule(NamedTuple):
    squared_bound: float
    tau: float
    n_min: int
    drift_delta: float
    swap_surprise: float
    swap_rows: int


class HatLearner(BoundLearner):
    settings_type = HatSettings
    settings: HatSettings
    node_fields = ADWIN_FIELDS

    def _run(self, task: Task) -> int:
        settings = self.settings
        swapping = math.log(2 / settings.swap_delta), settings.swap_rows
        rule = _Rule(self._squared_bound, settings.tau, settings.n_min, settings.drift_delta, *swapping)
        return _learn(self.adapting.arena, self._layout, self._leaves.layout, rule, task)


@cold_helper
def _test(arena: Arena, layout: Layout, rule: _Rule, number: int) -> None:
    node = arena.nodes[number]
    column = column_by_bound(gains_at(arena, layout, node, rule.n_min)[0], rule.squared_bound, rule.tau)
    if column != NO_SPLIT and arena.clock[0].free_nodes >= 2:
        hand_down(arena, node, split(arena, layout, number, node, column), math.inf)
        release_slot(arena, node)


@hot_helper
def _compare(arena: Arena, rule: _Rule, step: Record) -> None:
    """Keeps one of a node and its alternate, once their windows' error rates differ beyond doubt."""
    node, alternate = arena.nodes[step.node], arena.nodes[arena.trail[step.alternate_step].node]
    rows, other_rows = node.window_rows + node.block_rows, alternate.window_rows + alternate.block_rows
    if min(rows, other_rows) <= rule.swap_rows:
        return
    error = (node.window_errors + node.block_errors) / rows
    lead = error - (alternate.window_errors + alternate.block_errors) / other_rows
    if lead**2 <= 2 * error * (1 - error) * rule.swap_surprise * (1 / rows + 1 / other_rows):
        return
    if lead > 0:
        replace_with_alternate(arena, step)
    else:
        cut_link(arena, step.node, ALTERNATE)


@hot_kernel
def _learn(arena: Arena, layout: Layout, bayes: BayesLayout, rule: _Rule, task: Task) -> int:
    for row in range(task.start, task.stop):
        score_ahead(arena, layout, bayes, task, row)
        label = task.learnt.labels[row]
        # Backwards, so that a node is done with before anything above it can free it.
        for at in range(lay_trail(arena, layout, task.learnt, row) - 1, -1, -1):
            step = arena.trail[at]
            node = arena.nodes[step.node]
            visit(arena, layout.offsets, bayes, task, step, row)
            if not step.child_step and count_until_test(arena, layout, node, task.learnt, row):
                _test(arena, layout, rule, step.node)
            if watch(node, step.is_wrong, rule.drift_delta) == ROSE and step.link != ALTERNATE:
                if at == 0:
                    raise_alarm(arena, task, row)
                # An alternate from before the change would be out of date too.
                cut_link(arena, step.node, ALTERNATE)
                if arena.clock[0].free_nodes:
                    new_leaf(arena, step.node, ALTERNATE)
            elif step.alternate_step:
                _compare(arena, rule, step)
        finish_row(arena, label)
        if must_return(arena, task):
            return row + 1
    return task.stop
