"""VFDTc's answer to drift: an inner node whose classes are no longer as they were at its split becomes a leaf again."""

import abc
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.hoeffding.row_scoring import subtree_counts
from incdt_core.learners.hoeffding.tree_rounds import TreeRoundsLearner
from incdt_core.learners.protocols import Scores, Setup
from incdt_core.models.tree import LEAF, Tree
from incdt_core.models.tree_builder import binary_shares
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.splits import Splits
from incdt_schemas.arrays import Array, Arrays, narrowed, require, stored_array, within
from incdt_schemas.limits import MOST_ROWS
from incdt_schemas.records.settings import TrainSettings

_CHECKS_A_WINDOW = 4
_BY_NODE = ("at_split", "at_window", "given_up")


class DriftTest(NamedTuple):
    window: int
    delta: float


@dataclasses.dataclass
class _Watch:
    test: DriftTest
    # Each is int64 [nodes, classes]: the rows that a node was born with, those that it had when its parent's window
    # began, and those that it gave up when it was pruned.
    at_split: Array
    at_window: Array
    given_up: Array
    rows_until_check: int
    prunings: int = 0


class WatchfulLearner(TreeRoundsLearner):
    """Without a `drift_test`, it is its base class."""

    @classmethod
    @abc.abstractmethod
    def drift_test(cls, settings: TrainSettings) -> DriftTest | None: ...

    @classmethod
    def keeps_order(cls, settings: TrainSettings) -> bool:
        """Shards count on a tree that only grows, and know no latest rows."""
        return cls.drift_test(settings) is not None or super().keeps_order(settings)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        test, blank = self.drift_test(setup.settings), np.zeros((3, setup.encoding.class_count), np.int64)
        self._watch = test and _Watch(test, blank[:1], blank[1:2], blank[2:], test.window)

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = super().restore(setup, state, state_format)
        if watch := learner._watch:
            shape = learner.growing.node_count, setup.encoding.class_count
            counts = [stored_array(state, f"drift_{name}", np.int64, shape) for name in _BY_NODE]
            tallies = stored_array(state, "drift_tallies", np.int64, (2,))
            require(
                [within(each, 0, MOST_ROWS).all() for each in (*counts, tallies)] + [tallies[0] > 0],
                "a count is out of range",
            )
            learner._watch = _Watch(watch.test, counts[0], counts[1], counts[2], *tallies.tolist())
        return learner

    def state(self) -> Arrays:
        if not (watch := self._watch):
            return super().state()
        counts = {f"drift_{name}": getattr(watch, name).copy() for name in _BY_NODE}
        return super().state() | counts | {"drift_tallies": np.array([watch.rows_until_check, watch.prunings])}

    def facts(self) -> dict[str, int | float | str]:
        return super().facts() | ({"subtrees pruned for drift": self._watch.prunings} if self._watch else {})

    def tree(self) -> Tree:
        tree = super().tree()
        if not self._watch:
            return tree
        counts = tree.counts + self._watch.given_up[self._grower.finished(self.growing).grown]
        share = binary_shares(counts.sum(axis=1))
        return dataclasses.replace(tree, counts=np.vstack([counts[:1], tree.counts[1:]]), share=share)

    def learn(self, rows: Rows) -> None:
        if not self._watch:
            super().learn(rows)
            return
        for part in _parts(self._watch, len(rows.labels)):
            super().learn(rows[part])
            self._count(self._watch, part.stop - part.start)

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        if not self._watch:
            return super().score_then_learn(scored, learnt)
        scores = Scores.blank(len(learnt.labels), self._encoding.class_count)
        for part in _parts(self._watch, len(learnt.labels)):
            scores.probabilities[part] = super().score_then_learn(scored[part], learnt[part]).probabilities
            scores.alarms[part.stop - 1] = self._count(self._watch, part.stop - part.start)
        return scores

    def learn_row(self, row: Rows) -> None:
        if self._watch:
            self.learn(row)
        else:
            super().learn_row(row)

    def revise(self, revision: Revision) -> None:
        super().revise(revision)
        if watch := self._watch:
            counts = watch.at_split, watch.at_window, watch.given_up
            watch.at_split, watch.at_window, watch.given_up = map(revision.by_class, counts)

    def _grow(self, splits: Splits) -> None:
        super()._grow(splits)
        if watch := self._watch:
            born = self.growing.counts[len(watch.at_split) : self.growing.node_count]
            watch.at_split, watch.at_window = np.vstack([watch.at_split, born]), np.vstack([watch.at_window, born])
            watch.given_up = np.vstack([watch.given_up, 0 * born])

    def _count(self, watch: _Watch, rows: int) -> bool:
        """Checks every full window, if these rows reach the time for it. Whether a subtree went."""
        tree = self.growing
        watch.rows_until_check -= rows
        if watch.rows_until_check:
            return False
        watch.rows_until_check = max(watch.test.window // _CHECKS_A_WINDOW, tree.node_count)
        totals = subtree_counts(tree.column, tree.left_child, tree.counts, tree.node_count)[: tree.node_count]
        (inner,) = (tree.column[: tree.node_count] != LEAF).nonzero()
        children = tree.left_child[inner, np.newaxis] + np.arange(2)
        ever = totals + watch.given_up
        recent = (ever - watch.at_window)[children]
        is_full = recent.sum(axis=(1, 2)) >= watch.test.window
        inner, children, recent = inner[is_full], children[is_full], recent[is_full]
        watch.at_window[children] = ever[children]
        has_drifted = _differ(watch.at_split[children], recent, watch.test.delta, self._setup.design_effect).any(axis=1)
        if has_drifted.any():
            self._prune(watch, inner[has_drifted], recent[has_drifted].sum(axis=1), totals)
        return bool(has_drifted.any())

    def _prune(self, watch: _Watch, drifted: Array, recent: Array, totals: Array) -> None:
        """The new leaves keep their window's rows. Their older rows stand at their parents, and the root's nowhere."""
        old, count = self.growing, self.growing.node_count
        parent, is_kept = np.zeros(count, np.int64), np.ones(count, np.bool_)
        for level in old.breadth_first_levels():
            inner = level[old.column[level] != LEAF]
            children = old.left_child[inner, np.newaxis] + np.arange(2)
            parent[children], is_kept[children] = (
                inner[:, np.newaxis],
                (is_kept[inner] & ~np.isin(inner, drifted))[:, np.newaxis],
            )
        drifted, recent, arrays = drifted[is_kept[drifted]], recent[is_kept[drifted]], old.to_arrays()
        watch.prunings += len(drifted)
        watch.given_up[drifted] += totals[drifted] - recent
        if drifted[0] == 0:
            self._adopt(GrowingTree.root(old.target))
            self.growing.add_counts(drifted, recent)
        else:
            np.add.at(arrays["counts"], parent[drifted], totals[drifted] - recent)
            arrays["counts"][drifted], arrays["column"][drifted] = recent, LEAF
            arrays["right_codes"][drifted], arrays["counted_since"][drifted] = 0, old.rows_seen - recent.sum(axis=1)
            arrays["left_child"][:] = np.where(
                arrays["column"] == LEAF, 0, (np.cumsum(is_kept) - 1)[arrays["left_child"]]
            )
            active = old.active_leaves()
            slots = self._slots.of_node[active[is_kept[active]]]
            self.growing = GrowingTree({name: array[is_kept] for name, array in arrays.items()}, old.target)
            self._fill(
                self.growing.active_leaves(), narrowed(self._slots.histograms)[slots], self._slots.dropped[slots]
            )
        for name in _BY_NODE:
            setattr(watch, name, getattr(watch, name)[is_kept])
        self._one_row = None
        self._activate(self.growing.leaves())


def _parts(watch: _Watch, row_count: int) -> Iterator[slice]:
    """Each ends at a check, which must be made before the next is asked for."""
    start = 0
    while start < row_count:
        yield slice(start, start := min(start + watch.rows_until_check, row_count))


def _differ(then: Array, now: Array, delta: float, design_effect: float) -> Array:
    """Whether the share of some class has moved by more than Hoeffding's bound. Classes are the last axis."""
    rows_then, rows_now = (np.maximum(counts.sum(axis=-1, keepdims=True), 1e-9) for counts in (then, now))
    squared_bound = math.log(2 * then.shape[-1] / delta) / 2 * design_effect * (1 / rows_then + 1 / rows_now)
    return ((then / rows_then - now / rows_now) ** 2 > squared_bound).any(axis=-1)
