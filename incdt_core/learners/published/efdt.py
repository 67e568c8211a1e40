"""Manapragada, Webb and Salehi's extremely fast decision tree: split as soon as it helps, and think again later."""

import math
from typing import NamedTuple

from incdt_core.learners.adaptive.arena import (
    Arena,
    Layout,
    Task,
    collapse,
    count_until_test,
    finish_row,
    lay_trail,
    must_return,
    raise_alarm,
)
from incdt_core.learners.adaptive.arena_learner import RowCount
from incdt_core.learners.adaptive.counting_leaves import BayesLayout, hand_down, score_ahead, visit
from incdt_core.learners.adaptive.splitting import best_column, gain_of_test, gains_at, split
from incdt_core.learners.published.hoeffding_bound_learner import BoundLearner, BoundSettings
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import cold_helper, hot_kernel
from incdt_core.statistics.splits import NO_SPLIT


class EfdtSettings(BoundSettings):
    recheck: RowCount = 2000


class _Rule(NamedTuple):
    squared_bound: float
    tau: float
    n_min: int
    recheck: int


class EfdtLearner(BoundLearner):
    settings_type = EfdtSettings
    settings: EfdtSettings
    inner_nodes_count = True

    def _run(self, task: Task) -> int:
        settings = self.settings
        rule = _Rule(self._squared_bound, settings.tau, settings.n_min, settings.recheck)
        return _learn(self.adapting.arena, self._layout, self._leaves.layout, rule, task)


@cold_helper
def _test(arena: Arena, layout: Layout, rule: _Rule, number: int) -> bool:
    """Puts the best test at a node if it beats the present one, which at a leaf is none. Whether a subtree went."""
    node = arena.nodes[number]
    is_inner = node.column != LEAF
    gains, _ = gains_at(arena, layout, node, rule.recheck if is_inner else rule.n_min)
    column, gain = best_column(gains)
    if column == NO_SPLIT:
        return False
    rows, tie_lead = gains.rows[0, column], 0.0
    if is_inner:
        present_gain, present_rows = gain_of_test(arena, layout, node)
        gain, rows, tie_lead = gain - present_gain, min(rows, present_rows), rule.tau / 2
    bound = math.sqrt(rule.squared_bound / max(rows, 1))
    if gain <= bound and not (bound < rule.tau and gain > tie_lead):
        return False
    if is_inner:
        collapse(arena, number)
        arena.clock[0].replacements += 1
    if arena.clock[0].free_nodes >= 2:
        hand_down(arena, node, split(arena, layout, number, node, column), math.inf)
        node.rows_until_test = rule.recheck
    return is_inner


@hot_kernel
def _learn(arena: Arena, layout: Layout, bayes: BayesLayout, rule: _Rule, task: Task) -> int:
    for row in range(task.start, task.stop):
        score_ahead(arena, layout, bayes, task, row)
        label = task.learnt.labels[row]
        for at in range(lay_trail(arena, layout, task.learnt, row) - 1, -1, -1):
            step = arena.trail[at]
            visit(arena, layout.offsets, bayes, task, step, row)
            is_due = count_until_test(arena, layout, arena.nodes[step.node], task.learnt, row)
            if is_due and _test(arena, layout, rule, step.node):
                raise_alarm(arena, task, row)
        finish_row(arena, label)
        if must_return(arena, task):
            return row + 1
    return task.stop
