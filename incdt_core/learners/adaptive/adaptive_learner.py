"""The learner that we recommend under drift. Every change to its tree must first win a race on fresh rows.

A split races the leaf that it would replace. Where ADWIN sees the error rise, a new leaf races the subtree. When that
happens at the root, trees that were shelved at earlier alarms race too. Whichever leads is the one that scores.
"""

from typing import ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from incdt_core.learners.adaptive.adwin import ADWIN_FIELDS, ROSE, watch
from incdt_core.learners.adaptive.arena import (
    ALTERNATE,
    LEFT,
    NO_NODE,
    RIGHT,
    TOP,
    Arena,
    Fields,
    Layout,
    Record,
    Task,
    brier_loss,
    collapse,
    count_until_test,
    count_visit,
    cut,
    cut_link,
    finish_row,
    follow_child,
    lay_trail,
    must_return,
    new_leaf,
    pass_on,
    raise_alarm,
    release_slot,
    scoring_node,
    swap_with_alternate,
)
from incdt_core.learners.adaptive.arena_learner import Confidence, DriftLearner, RowCount
from incdt_core.learners.adaptive.direct_call import DirectCall
from incdt_core.learners.adaptive.leaf_models import Leaves
from incdt_core.learners.adaptive.linear_leaves import (
    FIRST_INTERCEPT_RATE,
    FIRST_RATE,
    LinearLayout,
    LinearLeaves,
    inherit,
    judge_and_learn,
    read_terms,
    score_terms,
)
from incdt_core.learners.adaptive.splitting import gains_at, split
from incdt_core.learners.protocols import Setup
from incdt_core.runtime.compilation import as_int64, cold_helper, hot_helper, hot_kernel
from incdt_core.statistics.split_tests import choose_by_evidence
from incdt_core.statistics.splits import NO_SPLIT
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import Settings

# The shelf hangs on TOP's right, newest first, and each tree on it is the alternate of the one before.
_SHELF = RIGHT
# A lead is a sum of differences in half the Brier score, so 1 is what one sure and wrong answer costs.
# A split starts ahead, so that it scores at once and stays where the leaf alone does no better.
_SPLIT_START, _SPLIT_WINS, _SPLIT_LOSES = 0.5, 5.0, -3.0
_ALTERNATE_TAKES_OVER, _ALTERNATE_LOSES = 0.2, -6.0
_SHELVED_WINS, _SHELVED_LOSES = 4.0, -4.0
# A race that is still open after this many rows goes to the leader.
_RACE_ROWS, _SHELF_RACE_ROWS = 2000, 500
# An alternate younger than this is not given up for a new one when the alarm goes on.
_FRESH_ROWS = 200
# A tree that held for fewer rows is not worth shelving.
_CONCEPT_ROWS = 2000
_MOST_FAILED_SPLITS = 10


class AdaptiveSettings(Settings):
    evidence: float = Field(default=5.0, ge=0)
    n_min: RowCount = 100
    drift_delta: Confidence = 0.002
    concepts: int = Field(default=8, ge=0, le=100)
    leaves: Literal["linear", "majority"] = "linear"


class _Rule(NamedTuple):
    evidence: float
    design_effect: float
    n_min: int
    drift_delta: float


class AdaptiveLearner(DriftLearner):
    settings_type = AdaptiveSettings
    settings: AdaptiveSettings
    node_fields: ClassVar[Fields] = [
        # Of a split: its children's lead over its own model, and the rows left of their race, or 0 once they have won.
        ("split_lead", np.float64),
        ("trial_rows", np.int64),
        ("failed_splits", np.int64),
        # The same of an alternate or a shelved tree, against the one in place.
        ("lead", np.float64),
        ("race_rows", np.int64),
        *ADWIN_FIELDS,
    ]

    def facts(self) -> dict[str, int | float | str]:
        concepts = {"concepts kept": len(self._shelved()), "concepts recalled": self.adapting.tally("recalls")}
        return super().facts() | concepts

    def _make_leaves(self, encoding: Encoding) -> LinearLeaves:
        return LinearLeaves(encoding, has_terms=self.settings.leaves == "linear")

    def _blank_node(self, leaves: Leaves) -> Array:
        blank = super()._blank_node(leaves)
        blank["rate"], blank["intercept_rate"] = FIRST_RATE, FIRST_INTERCEPT_RATE
        return blank

    def _set_up(self, setup: Setup) -> None:
        super()._set_up(setup)
        settings = self.settings
        self._rule = _Rule(settings.evidence, setup.design_effect, settings.n_min, settings.drift_delta)
        self._learning = DirectCall(_learn)

    def _run(self, task: Task) -> int:
        learn = self._learning.run if self._one_row and task is self._one_row.task else _learn
        position, has_concept_ended, recalled = learn(
            self.adapting.arena, self._layout, self._leaves.layout, self._rule, task
        )
        if has_concept_ended and self.settings.concepts:
            self._shelve()
        elif recalled != NO_NODE:
            self._recall(recalled)
        return position

    def _shelved(self) -> Array:
        newest = self.adapting.arena.nodes["links"][TOP, _SHELF]
        if newest == NO_NODE:
            return np.zeros(0, np.int64)
        return self.adapting.below(int(newest), np.array([False, False, True]))

    def _shelve(self) -> None:
        adapting, shelved = self.adapting, self._shelved()
        if len(shelved) >= self.settings.concepts:
            owner, link = (TOP, _SHELF) if len(shelved) == 1 else (int(shelved[-2]), ALTERNATE)
            cut(adapting.arena, owner, link)
        if (copy := adapting.copy_visible(adapting.root)) != NO_NODE:
            nodes = adapting.arena.nodes
            nodes["links"][copy, ALTERNATE], nodes["links"][TOP, _SHELF] = nodes["links"][TOP, _SHELF], copy
            # It has just been found out of date, and is the first to go if memory is short.
            nodes["race_rows"][copy], nodes["visits"][adapting.visible(copy)] = 0, 0

    def _recall(self, shelved: int) -> None:
        """A copy takes the root's place. The younger of the root and its alternate goes on racing against it."""
        adapting = self.adapting
        if (copy := adapting.copy_visible(shelved)) == NO_NODE:
            return
        nodes, root = adapting.arena.nodes, adapting.root
        links, lead, rival = nodes["links"], nodes["lead"][shelved], int(nodes["links"][root, ALTERNATE])
        nodes["lead"][root], nodes["race_rows"][root] = 0, _RACE_ROWS
        if rival != NO_NODE and nodes["born"][rival] > nodes["born"][root]:
            links[root, ALTERNATE], links[rival, ALTERNATE], root = NO_NODE, root, rival
        cut(adapting.arena, root, ALTERNATE)
        links[TOP, LEFT], links[copy, ALTERNATE] = copy, root
        nodes["lead"][[root, *self._shelved()]] -= lead
        copied = adapting.visible(copy)
        nodes["visits"][copied] = nodes["visits"][root]
        adapting.clock.recalls += 1


@cold_helper
def _test(arena: Arena, layout: Layout, rule: _Rule, number: int) -> None:
    node = arena.nodes[number]
    gains, rows = gains_at(arena, layout, node, rule.n_min)
    # Every look is another chance of a false split, so a leaf waits until it has grown.
    node.rows_until_test = max(rule.n_min, rows // 5)
    column = choose_by_evidence(gains, np.zeros(1, np.int64), rule.design_effect, rule.evidence, rule.evidence)[0][0]
    if column == NO_SPLIT or arena.clock[0].free_nodes < 2:
        return
    counts = split(arena, layout, number, node, column)
    release_slot(arena, node)
    for side in range(2):
        inherit(arena, number, node.links[side], counts[side])
    node.split_lead, node.trial_rows = _SPLIT_START, _RACE_ROWS


@hot_helper
def _race_split(arena: Arena, rule: _Rule, step: Record) -> None:
    """The step holds how the node's own model did, and ends with how the leader did."""
    node = arena.nodes[step.node]
    node.split_lead += step.loss - arena.trail[step.child_step].loss
    node.trial_rows -= 1
    if not node.is_closed:
        follow_child(arena, step)
    node.is_closed = node.split_lead <= 0
    if node.trial_rows and _SPLIT_LOSES < node.split_lead < _SPLIT_WINS:
        return
    node.trial_rows = 0
    if node.is_closed:
        collapse(arena, step.node)
        # Each failure makes the leaf wait four times as long before it tries again.
        node.failed_splits = min(node.failed_splits + 1, _MOST_FAILED_SPLITS)
        node.rows_until_test = min(rule.n_min << 2 * node.failed_splits, 10**8)


@hot_helper
def _race_alternate(arena: Arena, step: Record) -> None:
    rival = arena.trail[step.alternate_step]
    node, alternate = arena.nodes[step.node], arena.nodes[rival.node]
    alternate.lead += step.loss - rival.loss
    alternate.race_rows -= 1
    if alternate.lead > _ALTERNATE_TAKES_OVER:
        node.lead, node.race_rows = -alternate.lead, alternate.race_rows
        swap_with_alternate(arena, step)
    elif alternate.lead < _ALTERNATE_LOSES or alternate.race_rows <= 0:
        arena.clock[0].replacements += alternate.born < node.born
        cut_link(arena, step.node, ALTERNATE)


@hot_helper
def _challenge(arena: Arena, rule: _Rule, step: Record) -> None:
    """Starts a new leaf against a node whose error has risen."""
    node = arena.nodes[step.node]
    if step.alternate_step and arena.nodes[node.links[ALTERNATE]].born > arena.clock[0].rows - _FRESH_ROWS:
        return
    cut_link(arena, step.node, ALTERNATE)
    if arena.clock[0].free_nodes:
        arena.nodes[new_leaf(arena, step.node, ALTERNATE)].race_rows = _RACE_ROWS
    # What a leaf has counted is out of date too.
    release_slot(arena, node)
    node.failed_splits, node.rows_until_test = 0, rule.n_min


@hot_helper
def _race_shelf(
    arena: Arena, layout: Layout, linear: LinearLayout, term_count: int, task: Task, row: int, has_alarm: bool
) -> int:
    """Returns the shelved tree to recall, or NO_NODE. Shelved trees score, and do not learn."""
    number = as_int64(arena.nodes[TOP].links[_SHELF])
    leader, most_lead = NO_NODE, _SHELVED_WINS
    while number != NO_NODE:
        tree: Record = arena.nodes[number]
        if has_alarm and tree.race_rows <= 0:
            tree.lead, tree.race_rows = 0.0, _SHELF_RACE_ROWS
        elif tree.race_rows > 0:
            score_terms(arena, linear, scoring_node(arena, layout, number, task.learnt, row), term_count)
            tree.lead += arena.trail[0].loss - brier_loss(arena.probabilities, task.learnt.labels[row])
            tree.race_rows = tree.race_rows - 1 if tree.lead > _SHELVED_LOSES else 0
            if tree.lead > most_lead:
                leader, most_lead = number, tree.lead
        number = as_int64(tree.links[ALTERNATE])
    if leader != NO_NODE:
        arena.nodes[leader].race_rows = 0
    return leader


@hot_kernel
def _learn(arena: Arena, layout: Layout, linear: LinearLayout, rule: _Rule, task: Task) -> tuple[int, bool, int]:
    """Returns the next row; whether the tree should be shelved; and a shelved tree to recall, or NO_NODE."""
    clock = arena.clock[0]
    for row in range(task.start, task.stop):
        if task.scores_ahead:
            leaf = scoring_node(arena, layout, arena.nodes[TOP].links[LEFT], task.scored, row)
            score_terms(arena, linear, leaf, read_terms(layout.offsets, linear, task.scored, row))
            pass_on(arena, task, row)
        label = task.learnt.labels[row]
        term_count = read_terms(layout.offsets, linear, task.learnt, row)
        has_alarm = False
        # Backwards, so that a node is done with before anything above it can free it.
        for at in range(lay_trail(arena, layout, task.learnt, row) - 1, -1, -1):
            step = arena.trail[at]
            node = arena.nodes[step.node]
            if step.child_step and not node.trial_rows:
                follow_child(arena, step)
            else:
                judge_and_learn(arena, linear, term_count, task, step, row)
            count_visit(arena, step, label)
            if not step.child_step:
                if count_until_test(arena, layout, node, task.learnt, row):
                    _test(arena, layout, rule, step.node)
            elif node.trial_rows:
                _race_split(arena, rule, step)
            if watch(node, step.is_wrong, rule.drift_delta) == ROSE and step.link != ALTERNATE:
                has_alarm = at == 0
                _challenge(arena, rule, step)
            elif step.alternate_step:
                _race_alternate(arena, step)
        has_concept_ended = has_alarm and clock.rows - clock.last_alarm >= _CONCEPT_ROWS
        if has_alarm:
            raise_alarm(arena, task, row)
        recalled = _race_shelf(arena, layout, linear, term_count, task, row, has_alarm)
        finish_row(arena, label)
        if has_concept_ended or recalled != NO_NODE or must_return(arena, task):
            return row + 1, has_concept_ended, recalled
    return task.stop, False, NO_NODE
