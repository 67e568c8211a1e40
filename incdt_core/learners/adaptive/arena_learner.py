"""A learner whose tree lives in an arena of nodes, so that any part of it can be replaced."""

import abc
import functools
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from incdt_core.features.revision import Revision
from incdt_core.learners.adaptive.adwin import ADWIN_FIELDS, check_windows
from incdt_core.learners.adaptive.arena import NODE_FIELDS, TOP, Arena, Cells, Fields, Layout, Task
from incdt_core.learners.adaptive.arena_memory import AdaptingTree, ArenaBudget
from incdt_core.learners.adaptive.direct_call import DirectCall
from incdt_core.learners.adaptive.leaf_models import Leaves
from incdt_core.learners.adaptive.row_scoring import scoring_kernel
from incdt_core.learners.protocols import Learner, Scores, Setup
from incdt_core.models.tree import LEAF, NO_TABLE, BayesLeaves, NodeTests, Tree, build_tree
from incdt_core.models.tree_builder import add_upward, binary_shares
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.counting import NO_SLOT
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.encoding import Encoding

# Few enough that a histogram of 32-bit counts cannot overflow between two tests.
RowCount = Annotated[int, Field(ge=1, le=10**8)]
Confidence = Annotated[float, Field(gt=0, lt=1)]


class _OneRow(NamedTuple):
    """The task of learning a row that comes alone. It holds until the arena's arrays are replaced."""

    row: Rows
    arena: Arena
    task: Task


class DriftLearner(Learner):
    is_slow_to_start = True
    node_fields: ClassVar[Fields] = []
    # Whether inner nodes keep histograms too.
    inner_nodes_count: ClassVar[bool] = False

    settings: Any
    _one_row: _OneRow | None = None

    @abc.abstractmethod
    def _make_leaves(self, encoding: Encoding) -> Leaves: ...

    @abc.abstractmethod
    def _run(self, task: Task) -> int:
        """Learns at least one row from `task.start` on, and returns the next."""

    def __init__(self, setup: Setup) -> None:
        self.settings = self.settings_type.parse(setup.settings.learner_settings)
        self._set_up(setup)
        self.adapting = AdaptingTree.one_leaf(self._room, self._blank, setup.encoding, self._leaves)

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = cls(setup)
        learner.adapting = AdaptingTree.restore(learner._room, learner._blank, setup.encoding, learner._leaves, state)
        if ADWIN_FIELDS[0] in cls.node_fields:
            check_windows(learner.adapting.arena.nodes)
        return learner

    def state(self) -> Arrays:
        return self.adapting.state()

    @property
    def memory_bytes(self) -> int:
        return self.adapting.memory_bytes

    def tree(self) -> Tree:
        arena, encoding, leaves = self.adapting.arena, self._setup.encoding, self._leaves
        order = self.adapting.visible(self.adapting.root)
        nodes = arena.nodes[order]
        is_inner = (nodes["column"] != LEAF) & ~nodes["is_closed"]
        column = np.where(is_inner, nodes["column"], LEAF)
        tests = NodeTests.of_code_masks(column, nodes["threshold"], nodes["right_codes"], encoding.categorical)
        share = binary_shares(np.append(1, np.maximum(nodes["rows_by_side"][is_inner], 1)))
        counts = np.zeros((len(order), encoding.class_count), np.int64)
        probabilities = np.zeros(counts.shape)
        counts[~is_inner] = leaves.counts(arena, order[~is_inner])
        probabilities[~is_inner], has_table, tables = leaves.export(arena, order[~is_inner])
        # What an inner node has counted itself may be out of date, so it speaks for the leaves now below it.
        add_upward(tests.parent, counts, np.ones(len(order), np.int64))
        add_upward(tests.parent, probabilities, share)
        counts[0] = arena.counts[TOP]
        table_of_node = np.full(len(order), NO_TABLE, np.int32)
        table_of_node[np.flatnonzero(~is_inner)[has_table]] = np.arange(len(tables))
        bayes = BayesLeaves(table_of_node, leaves.cell_of_code, tables) if len(tables) else None
        return build_tree(tests, counts, share, probabilities, bayes)

    def facts(self) -> dict[str, int | float | str]:
        clock = self.adapting.clock
        last = {"row of the last drift": int(clock.last_alarm) + 1} if clock.alarms else {}
        return {"drifts": int(clock.alarms), **last, "subtrees replaced": int(clock.replacements)}

    def learn(self, rows: Rows) -> None:
        self._learn(rows, None)

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        return self._learn(learnt, scored)

    def learn_row(self, row: Rows) -> None:
        task = self._task_for(row)
        if self.adapting.is_ready_for(task):
            self._run(task)
        else:
            self.learn(row)

    def score_row(self, row: Rows) -> Array:
        arena = self.adapting.arena
        self._scoring.run(arena, self._layout, self._leaves.layout, self._task_for(row).learnt)
        return arena.probabilities

    def _task_for(self, row: Rows) -> Task:
        held = self._one_row
        if held is None or held.row is not row or held.arena is not self.adapting.arena:
            cells = Cells(row.values, row.codes, row.labels)
            scores = Scores.blank(1, row.encoding.class_count)
            task = Task(cells, cells, False, False, *scores, 0, 1, *self.adapting.least_free())
            held = self._one_row = _OneRow(row, self.adapting.arena, task)
        return held.task

    def revise(self, revision: Revision) -> None:
        old_leaves = self._leaves
        self._set_up(self._setup._replace(encoding=revision.new))
        self.adapting = self.adapting.revised(self._room, revision, old_leaves, self._leaves)

    def _tree_bytes(self, setup: Setup) -> int:
        return int(setup.settings.memory)

    def _set_up(self, setup: Setup) -> None:
        encoding, leaves = setup.encoding, self._make_leaves(setup.encoding)
        blank = self._blank_node(leaves)
        # First, since it may refuse.
        self._room = ArenaBudget.of(self._tree_bytes(setup), encoding, blank, leaves)
        self._setup = setup
        self._leaves = leaves
        self._blank = blank
        self._layout = Layout(encoding.code_offsets, encoding.categorical, encoding.edges_by_code)
        self._scoring = DirectCall(scoring_kernel(leaves.layout))

    def _blank_node(self, leaves: Leaves) -> Array:
        blank = np.zeros(1, _node_type(type(self), type(leaves)))
        blank["column"], blank["slot"], blank["rows_until_test"] = LEAF, NO_SLOT, self.settings.n_min
        return blank

    def _learn(self, learnt: Rows, scored: Rows | None) -> Scores:
        cells = Cells.of(learnt)
        row_count = len(learnt.labels)
        adapting = self.adapting
        is_ahead = scored is not None and scored is not learnt
        ahead = Cells.of(scored) if scored is not None and is_ahead else cells
        probabilities = np.empty((0 if scored is None else row_count, learnt.encoding.class_count))
        scores = Scores(probabilities, np.zeros(row_count, np.bool_))
        position = 0
        while position < row_count:
            rows_seen = adapting.tally("rows")
            if rows_seen >= adapting.tally("next_review"):
                adapting.review(inner_nodes_count=self.inner_nodes_count)
            adapting.grow()
            stop = min(row_count, position + adapting.tally("next_review") - rows_seen)
            task = Task(cells, ahead, is_ahead, scored is learnt, *scores, position, stop, *adapting.least_free())
            position = self._run(task)
        return scores


@functools.cache
def _node_type(learner: type[DriftLearner], leaves: type[Leaves]) -> np.dtype:
    # One object for each learner, since numba knows a record type by its identity.
    return np.dtype((np.record, [*NODE_FIELDS, *leaves.node_fields, *learner.node_fields]), align=True)
