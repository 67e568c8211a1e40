"""How a tree's score depends on one column."""

import dataclasses

import numpy as np

from incdt_core.explain.effects import Effects, effects_of
from incdt_core.models.tree import EVERY_BRANCH
from incdt_core.models.tree_model import TreeModel
from incdt_core.models.tree_predictor import walk
from incdt_schemas.arrays import Array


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
