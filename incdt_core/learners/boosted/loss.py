"""The loss that is boosted: the scale of its labels and scores, and the best score that depends on no column."""

import math

import numpy as np

from incdt_core.learners.boosted import gradients
from incdt_core.learners.boosted.gradients import Objective
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.learners.boosted.settings import BoostedSettings
from incdt_core.learners.rounds import CodedRows
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.model import RegressionLoss
from incdt_core.runtime.logarithms import stable_log
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError, quoted

_KINDS = {"squared": gradients.SQUARED, "poisson": gradients.POISSON, "quantile": gradients.QUANTILE}
_MOST_ROWS_FOR_USUAL = 100_000


class Loss:
    def __init__(self, encoding: Encoding, settings: BoostedSettings) -> None:
        self._encoding = encoding
        self._label = encoding.label
        name = "squared" if settings.loss == "auto" else settings.loss
        self._stored = RegressionLoss(name, settings.quantile)
        self.kind = _KINDS[name] if self._label.regression else gradients.CLASSES

    def rows(self, coded: CodedRows) -> PoolRows:
        assert coded.folds is not None
        if self._label.is_plain:
            labels, weights = coded.targets.astype(np.float64), np.ones(coded.count)
        else:
            labels, weights = coded.targets.T.copy()
        if (target := self._label.regression) and self.kind == gradients.POISSON:
            labels += target.middle / target.scale
            if labels.min(initial=0) < 0:
                raise InputError(
                    f"The label {quoted(self._label.name)} has negative values, which loss=poisson cannot learn. "
                    "Choose another loss, or leave those rows out."
                )
        codes = np.ascontiguousarray(coded.cells[:, : len(self._encoding.columns)])
        return PoolRows(codes, labels, weights, np.ascontiguousarray(coded.folds))

    def true_values(self, labels: Array) -> Array:
        """The labels as the table held them. Classes stay positions."""
        if not (target := self._label.regression):
            return labels
        return labels * target.scale + (0 if self.kind == gradients.POISSON else target.middle)

    def class_rows(self, rows: PoolRows) -> Array:
        if self._label.regression:
            return np.array([rows.count])
        return np.bincount(rows.labels.astype(np.int64), minlength=len(self._label.classes))

    def objective(self, softness: float) -> Objective:
        return Objective(self.kind, self._stored.quantile, softness)

    def baseline(self, rows: PoolRows, class_rows: Array | None = None) -> Array:
        """float64 [outputs]: the best scores that do not depend on the row."""
        total = math.fsum(rows.weights) or 1.0
        if self.kind == gradients.CLASSES:
            count = len(self._label.classes)
            weights = np.bincount(rows.labels.astype(np.int64), rows.weights, count) * rows.count / total
            weights = class_rows if class_rows is not None and self._label.is_plain else weights
            return stable_log((weights + 1 / count) / (weights.sum() + 1))
        if self.kind == gradients.QUANTILE and rows.count:
            order = np.argsort(rows.labels, kind="stable")
            below = np.searchsorted(np.cumsum(rows.weights[order]), self._stored.quantile * total)
            return rows.labels[order[[min(int(below), rows.count - 1)]]]
        mean = np.array([math.fsum(rows.weights * rows.labels) / total])
        return stable_log(np.maximum(mean, 1e-12)) if self.kind == gradients.POISSON else mean

    def usual(self, pool: PoolRows, class_rows: Array) -> Array:
        """The baseline of all rows so far."""
        return self.baseline(pool.evenly(_MOST_ROWS_FOR_USUAL), class_rows)

    def softness(self, rows: PoolRows) -> float:
        if self.kind != gradients.QUANTILE or not rows.count:
            return 1.0
        errors = np.abs(rows.labels - self.baseline(rows))
        return float(np.median(errors[errors > 0]) if errors.any() else 1.0) / 20

    def margins(self, scores: Array) -> Array:
        """From the label's own scale to the model's."""
        target = self._label.regression
        if target and self.kind == gradients.POISSON:
            return scores + math.log(target.scale)
        return self.true_values(scores)

    def model(self, trees: Ensemble, baseline: Array, class_rows: Array, pool: PoolRows) -> EnsembleModel:
        target = self._label.regression
        if target and self.kind != gradients.POISSON:
            trees = trees._replace(value=trees.value * target.scale)
        usual = self.margins(self.usual(pool, class_rows))
        return EnsembleModel(self._encoding, trees, self.margins(baseline), usual, class_rows, self._stored)
