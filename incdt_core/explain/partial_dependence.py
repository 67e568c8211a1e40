"""Partial dependence: how the mean score of a tree or an ensemble depends on one column."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from incdt_core.explain.tree_shap import Paths
from incdt_core.models.conditions import Condition
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.tree import EVERY_BRANCH
from incdt_core.models.tree_model import TreeModel
from incdt_core.models.tree_predictor import walk
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Column

# A column with more categories is judged by its first ones.
_MOST_CATEGORIES = 300

Effects = list[tuple[Condition, float]]


def effects_of(column: Column, thresholds: Array, score_of: Callable[[Array], Array], most: int) -> Effects:
    """The score for up to `most` values, and for a missing one. `thresholds` are those of the model's tests.

    Numbers stay in order. Categories run from the highest score to the lowest, and lose their middle if too many.
    """
    if column.is_categorical:
        values = np.arange(min(len(column.categories), _MOST_CATEGORIES))
        conditions = [Condition(False, categories=frozenset([at]), is_complement=False) for at in values.tolist()]
    else:
        ends = np.union1d(thresholds, [math.inf])
        kept = np.unique(np.linspace(0, len(ends) - 1, most).round().astype(np.int64))
        values = ends[kept]
        conditions = [Condition(False, float(ends[at - 1]) if at else None, float(ends[at])) for at in kept]
    *scores, if_missing = score_of(np.append(values, np.nan)).tolist()
    effects = list(zip(conditions, scores, strict=True))
    if column.is_categorical:
        effects.sort(key=lambda effect: -effect[1])
        del effects[most // 2 : max(len(effects) - most // 2, 0)]
    return effects + [(Condition(True, is_complement=False), if_missing)] * column.has_missing


def partial_dependence(model: TreeModel, position: int, label: int, most: int) -> Effects:
    """The mean score if every row had one value in a tested column.

    This is Friedman's weighted walk: a test of another column sends the row down every branch.
    """
    column, thresholds = model.encoding.columns[position], model.tree.threshold[model.tree.column == position]
    return effects_of(column, thresholds, lambda values: _mean_scores(model, position, values)[:, label], most)


def _mean_scores(model: TreeModel, position: int, values: Array) -> Array:
    tree = model.tree
    missing_branch = np.where(tree.column == position, tree.missing_branch, EVERY_BRANCH).astype(np.int32)
    rows = np.full((len(model.used_columns), len(values)), np.nan)
    rows[np.searchsorted(model.used_columns, position)] = values
    return walk(dataclasses.replace(tree, missing_branch=missing_branch), model.encoding, model.used_columns, rows)[0]


class EnsembleDependence:
    """Friedman's weighted walk, in which a test of another column sends the row down both branches."""

    def __init__(self, model: EnsembleModel) -> None:
        self._model = model
        self._paths = Paths.of(model.trees)
        self._leaf = np.arange(len(self._paths.value)).repeat(np.diff(self._paths.first))
        self._reach = np.exp(np.bincount(self._leaf, np.log(self._paths.share), len(self._paths.value)))
        self._thresholds = model.trees.thresholds(model.encoding)

    def margin_shifts(self, position: int, values: Array) -> Array:
        """float64 [outputs, values]: how far the mean margin moves if every row has that value in a tested column."""
        model, paths = self._model, self._paths
        rows = np.full((len(model.used_columns), len(values)), np.nan)
        rows[place := np.searchsorted(model.used_columns, position)] = values
        (entries,) = (paths.column == position).nonzero()
        leaves, passing, shares = self._leaf[entries], paths.passing_codes[entries], paths.share[entries]
        outputs = paths.output[leaves]
        weights = paths.value[leaves] * self._reach[leaves]
        shifts = [
            np.bincount(outputs, weights * ((passing[:, code >> 3] >> (code & 7) & 1) / shares - 1), len(model.usual))
            for code in model.codes_of(rows)[place].tolist()
        ]
        return np.column_stack(shifts)

    def effects(self, position: int, label: int, usual: Array, most: int) -> Effects:
        """The `usual` scores, moved by each value's shift of the margins."""
        model = self._model
        is_linear = model.encoding.label.regression and not model.is_logarithmic
        start = (usual if is_linear else np.log(np.maximum(usual, 1e-300)))[:, np.newaxis]
        return effects_of(
            model.encoding.columns[position],
            self._thresholds[model.trees.column == position],
            lambda values: model.outputs(start + self.margin_shifts(position, values))[:, label],
            most,
        )
