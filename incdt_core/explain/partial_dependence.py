"""Partial dependence: how the mean score of a tree or an ensemble depends on one column."""

import dataclasses
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from incdt_core.explain.tree_shap import Paths
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.tree import EVERY_BRANCH
from incdt_core.models.tree_model import TreeModel
from incdt_core.models.tree_predictor import walk
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import Column

# A column with more categories is judged by its first ones.
_MOST_CATEGORIES = 300
_BITS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, np.newaxis], axis=1, bitorder="little")


class Dependence(NamedTuple):
    """The mean scores if every row had one value in a tested column."""

    # The categories' positions, or the upper end of each range that the model's tests cut. The last value is NaN.
    values: Array
    scores: Array  # float64 [values, outputs]


def _values_to_try(column: Column, thresholds: Array) -> Array:
    if column.is_categorical:
        return np.append(np.arange(min(len(column.categories), _MOST_CATEGORIES)), np.nan)
    return np.append(np.union1d(thresholds, [math.inf]), np.nan)


def tree_dependence(model: TreeModel, position: int) -> Dependence:
    """Friedman's weighted walk, in which a test of another column sends the row down every branch."""
    tree = model.tree
    values = _values_to_try(model.encoding.columns[position], tree.threshold[tree.column == position])
    missing_branch = np.where(tree.column == position, tree.missing_branch, EVERY_BRANCH).astype(np.int32)
    rows = np.full((len(model.used_columns), len(values)), np.nan)
    rows[np.searchsorted(model.used_columns, position)] = values
    spreading = dataclasses.replace(tree, missing_branch=missing_branch)
    return Dependence(values, walk(spreading, model.encoding, model.used_columns, rows)[0])


class EnsembleDependence:
    """The same walk for each of an ensemble's trees."""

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
        leaves = self._leaf[entries]
        outputs = paths.output[leaves].astype(np.int64)
        output_count = len(model.baseline)
        means = paths.value[leaves] * self._reach[leaves]
        if_passed = means / paths.share[entries]
        # Summing by each byte of the masks serves eight codes at once.
        by_byte = [
            np.bincount(256 * outputs + byte, if_passed, 256 * output_count).reshape(output_count, 256)
            for byte in paths.passing_codes[entries].T
        ]
        by_code = np.hstack([sums @ _BITS_OF_BYTE for sums in by_byte])
        return by_code[:, model.codes_of(rows)[place]] - np.bincount(outputs, means, output_count)[:, np.newaxis]

    def among_rows(self, positions: Iterable[int], rows: Batch, weights: Array) -> dict[int, Dependence]:
        """The rows' mean scores, once each has traded its own value's shift of the margins for that of another."""
        model, used = self._model, self._model.used_columns.tolist()
        cells = model.used_values(rows)
        margins = model.margins(model.codes_of(cells))
        return {at: self._of(at, margins - self.margin_shifts(at, cells[used.index(at)]), weights) for at in positions}

    def around(self, positions: Iterable[int], usual: Array) -> dict[int, Dependence]:
        """Without rows, the `usual` scores stand for all. That overstates large effects on a probability."""
        is_linear = self._model.encoding.label.regression and not self._model.is_logarithmic
        start = (usual if is_linear else np.log(np.maximum(usual, 1e-300)))[:, np.newaxis]
        return {at: self._of(at, start, np.ones(1)) for at in positions}

    def _of(self, position: int, margins: Array, weights: Array) -> Dependence:
        """`margins` are float64 [outputs, rows], without the column's own part."""
        model = self._model
        values = _values_to_try(model.encoding.columns[position], self._thresholds[model.trees.column == position])
        shifts = self.margin_shifts(position, values).T[..., np.newaxis]
        return Dependence(
            values, np.array([weights @ model.outputs(margins + each) for each in shifts]) / weights.sum()
        )
