"""What a user asks of the published tree: limits on its size, and scores that follow some columns one way.

The growing tree goes on beneath it, so a later version may spend its leaves elsewhere, or be given more.
"""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from incdt_core.models.tree import Tree
from incdt_core.models.tree_builder import add_upward
from incdt_core.models.tree_limits import Limits, cut_back, splits_within
from incdt_core.rows.directions import directions_of, positive_position
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.monotone import monotone_scores
from incdt_core.statistics.weighted import WEIGHT
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import TrainSettings


class Shaped(NamedTuple):
    tree: Tree
    # int64 [growing nodes]: the node of `tree` that each is, or has become a part of.
    node_of_grown: Array
    # int64 [nodes of `tree`]: the growing node that each is.
    grown: Array

    @classmethod
    def whole(cls, growing: GrowingTree, encoding: Encoding, smoothing: float, rakes: bool = False) -> Self:
        order = np.concatenate(growing.breadth_first_levels())
        return cls(growing.finished(encoding, smoothing, rakes), np.argsort(order), order)

    def cut_back(self, may_split: Array) -> Self:
        tree, end = cut_back(self.tree, may_split)
        return type(self)(tree, end[self.node_of_grown], self.grown[np.unique(end, return_index=True)[1]])


class Shape(NamedTuple):
    encoding: Encoding
    settings: TrainSettings
    limits: Limits

    @classmethod
    def of(cls, encoding: Encoding, settings: TrainSettings) -> Self | None:
        """None where nothing is asked. Refuses a column that cannot be monotone."""
        limits = Limits.of(settings.learner_settings)
        directions_of(encoding, settings, positive=0)
        return cls(encoding, settings, limits) if settings.monotone or limits != Limits() else None

    def applied(self, whole: Shaped, growing: GrowingTree) -> Shaped:
        mass = self._mass(whole, growing)
        if not self.settings.monotone:
            return whole.cut_back(splits_within(whole.tree, self.limits, mass[whole.grown]))
        if self.limits != Limits():
            # A split is worth only what it can keep once the scores are monotone.
            worth = self._monotone(whole, growing, mass)
            whole = whole.cut_back(splits_within(worth, self.limits, mass[whole.grown]))
        tree = self._monotone(whole, growing, mass)
        return whole._replace(tree=tree).cut_back(_parts_scores(tree))

    def _mass(self, whole: Shaped, growing: GrowingTree) -> Array:
        """float64 [growing nodes]: each one's part of the weight of all rows."""
        tree = whole.tree
        if self.encoding.label.is_plain:
            return tree.reach[whole.node_of_grown]
        # Rows that came before a split stand above it, and are shared out as the later ones were.
        weights = growing.counts[whole.grown][:, [WEIGHT]] + 1.0
        add_upward(tree.parent, weights, np.ones(tree.node_count))
        share = weights[:, 0] / np.maximum(np.bincount(tree.parent[1:], weights[1:, 0], 1)[tree.parent], 1)
        return dataclasses.replace(tree, share=share).reach[whole.node_of_grown]

    def _monotone(self, shaped: Shaped, growing: GrowingTree, mass: Array) -> Tree:
        tree, encoding = shaped.tree, self.encoding
        directions = directions_of(
            encoding, self.settings, positive_position(encoding.label, tree.counts[0], self.settings)
        )
        tests = growing.right_codes[shaped.grown], encoding.categorical
        scores = monotone_scores(tree, *tests, directions, mass[shaped.grown])
        by_class = [1 - scores, scores][-encoding.class_count :]
        return dataclasses.replace(tree, probabilities=np.column_stack(by_class))


def _parts_scores(tree: Tree) -> Array:
    """bool [nodes]: whether the leaves below differ in their scores."""
    scores = tree.probabilities[:, -1]
    lowest, highest = np.where(tree.is_leaf, scores, np.inf), np.where(tree.is_leaf, scores, -np.inf)
    for level in reversed(tree.levels[1:]):
        np.minimum.at(lowest, tree.parent[level], lowest[level])
        np.maximum.at(highest, tree.parent[level], highest[level])
    return lowest < highest
