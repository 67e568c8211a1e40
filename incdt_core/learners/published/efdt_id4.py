"""Two trees whose inner nodes go on counting, and take another test when it has become better.

They are Manapragada, Webb and Salehi's extremely fast decision tree, and Schlimmer and Fisher's ID4.
"""

import math
from typing import NamedTuple

from incdt_core.learners.adaptive.arena import (
    Arena,
    Layout,
    Record,
    Task,
    collapse,
    count_until_test,
    finish_row,
    lay_trail,
    must_return,
    raise_alarm,
)
from incdt_core.learners.adaptive.arena_learner import Confidence, DriftLearner, RowCount
from incdt_core.learners.adaptive.counting_leaves import BayesLayout, CountingLeaves, hand_down, score_ahead, visit
from incdt_core.learners.adaptive.splitting import best_column, gain_of_test, gains_at, split
from incdt_core.learners.published.hoeffding_bound_learner import BoundLearner, BoundSettings
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import cold_helper, hot_kernel
from incdt_core.statistics.split_tests import log_gamma_tail
from incdt_core.statistics.splits import NO_SPLIT, TIE, ColumnGains
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import Settings

# New bins empty a column's counts. Its test then stands until it has this many rows again.
_ROWS_TO_JUDGE_A_TEST = 1000


class EfdtSettings(BoundSettings):
    recheck: RowCount = 2000


class _Rule(NamedTuple):
    n_min: int
    recheck: int
    # ID4's, whose log is below 0.
    log_significance: float = 0.0
    design_effect: float = 1.0
    # EFDT's.
    squared_bound: float = 0.0
    tau: float = 0.0


class EfdtLearner(BoundLearner):
    """It splits as soon as that helps, and thinks again later."""

    settings_type = EfdtSettings
    settings: EfdtSettings
    inner_nodes_count = True

    def _run(self, task: Task) -> int:
        settings = self.settings
        rule = _Rule(settings.n_min, settings.recheck, squared_bound=self._squared_bound, tau=settings.tau)
        return _learn(self.adapting.arena, self._layout, self._leaves.layout, rule, task)


class Id4Settings(Settings):
    significance: Confidence = 0.01
    n_min: RowCount = 1


class Id4Learner(DriftLearner):
    """It keeps counts and no rows, so a node that changes its test loses all below it."""

    settings_type = Id4Settings
    settings: Id4Settings
    inner_nodes_count = True

    def facts(self) -> dict[str, int | float | str]:
        return {"subtrees discarded": int(self.adapting.clock.replacements)}

    def _make_leaves(self, encoding: Encoding) -> CountingLeaves:
        return CountingLeaves(encoding, has_bayes=False)

    def _run(self, task: Task) -> int:
        settings = self.settings
        rule = _Rule(settings.n_min, settings.n_min, math.log(settings.significance), float(self._setup.design_effect))
        return _learn(self.adapting.arena, self._layout, self._leaves.layout, rule, task)


@cold_helper
def _id4_column(gains: ColumnGains, node: Record, rule: _Rule) -> int:
    """The column of highest gain, if that is significant and beats the node's own column. Otherwise NO_SPLIT."""
    gain, rows, best = gains.gain[0], gains.rows[0], 0
    for column in range(len(gain)):
        best = column if gain[column] > gain[best] + TIE else best
    if not len(gain) or gain[best] <= TIE or best == node.column:
        return NO_SPLIT
    if node.column != LEAF:
        is_judged = rows[node.column] >= min(rows[best], _ROWS_TO_JUDGE_A_TEST)
        if not is_judged or gain[best] <= gain[node.column] / rows[node.column] * rows[best] + TIE:
            return NO_SPLIT
    log_tail = log_gamma_tail(gains.classes[0, best] - 1, gain[best] / rule.design_effect)
    return best if log_tail + gains.log_candidates[0, best] < rule.log_significance else NO_SPLIT


@cold_helper
def _efdt_column(arena: Arena, layout: Layout, gains: ColumnGains, node: Record, rule: _Rule) -> int:
    """The column of highest gain, if that beats the node's test, or no test at a leaf, by Hoeffding's bound."""
    column, gain = best_column(gains)
    if column == NO_SPLIT:
        return NO_SPLIT
    rows, tie_lead = gains.rows[0, column], 0.0
    if node.column != LEAF:
        present_gain, present_rows = gain_of_test(arena, layout, node)
        gain, rows, tie_lead = gain - present_gain, min(rows, present_rows), rule.tau / 2
    bound = math.sqrt(rule.squared_bound / max(rows, 1))
    return column if gain > bound or (bound < rule.tau and gain > tie_lead) else NO_SPLIT


@cold_helper
def _test(arena: Arena, layout: Layout, rule: _Rule, number: int) -> bool:
    """Puts a better test at a node, if there is one. Whether a subtree went."""
    node = arena.nodes[number]
    is_inner = node.column != LEAF
    gains, _ = gains_at(arena, layout, node, rule.recheck if is_inner else rule.n_min)
    if rule.log_significance < 0:
        column = _id4_column(gains, node, rule)
        node.rows_until_test = rule.n_min
    else:
        column = _efdt_column(arena, layout, gains, node, rule)
    if column == NO_SPLIT:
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
