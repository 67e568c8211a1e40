"""The loss that is boosted: the scale of its labels and scores, and the best score that depends on no column."""

import math

import numpy as np

from incdt_core.learners.boosted import gradients
from incdt_core.learners.boosted.gradients import Objective
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.learners.rounds import CodedRows
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.model import RegressionLoss
from incdt_core.runtime.logarithms import stable_log
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.outcomes import LARGEST_NUMBER
from incdt_schemas.records.settings import TrainSettings

_MOST_ROWS_FOR_USUAL = 100_000
# Fewer rows than this cannot have a leaf, so they count as no further out than so many times the last of them.
_LONE_ROWS = 5
_REACH_OF_LONE_ROWS = 8.0
_LEAST_ROWS_FOR_A_TAIL = 100
_KURTOSIS_OF_A_HEAVY_TAIL = 30.0
# On the label's scale. Tied zeros are learnt this far from all other targets, and whatever falls near them predicts 0.
# A quantile follows any such rising map.
_GAP_AROUND_ZERO = 1 / 8


class Loss:
    def __init__(self, encoding: Encoding, settings: TrainSettings, quantile: float) -> None:
        self._encoding = encoding
        self._label = encoding.label
        self.has_ids = settings.id is not None
        target, power = self._label.regression, settings.variance_power
        self.is_logarithmic = bool(target and power)
        self._gap = _GAP_AROUND_ZERO if target and target.has_tied_zeros else 0.0
        self._stored = RegressionLoss(
            settings.loss, quantile, power or 1.0, 2 * self._gap * target.scale if target else 0.0
        )
        of_regression = (
            gradients.TWEEDIE if power else gradients.QUANTILE if settings.loss == "quantile" else gradients.SQUARED
        )
        self.kind = of_regression if target else gradients.CLASSES

    def rows(self, coded: CodedRows) -> PoolRows:
        assert coded.folds is not None
        if self._label.is_plain:
            labels, weights = coded.targets.astype(np.float64), np.ones(coded.count)
        else:
            labels, weights = coded.targets.T.copy()
        if self.is_logarithmic:
            labels = np.maximum(labels - self._zero, 0)
        if self._gap:
            labels += (np.sign(labels - self._zero) - 1) * self._gap
        codes = np.ascontiguousarray(coded.cells[:, : len(self._encoding.columns)])
        return PoolRows(codes, labels, weights, np.ascontiguousarray(coded.folds))

    @property
    def _zero(self) -> float:
        """A target of 0, on the label's scale."""
        assert self._label.regression
        return -self._label.regression.middle / self._label.regression.scale

    def true_values(self, labels: Array) -> Array:
        """The labels as the table held them, or with an exposure their rates. Classes stay positions."""
        if not (target := self._label.regression):
            return labels
        return labels * target.scale if self.is_logarithmic else self._stored.with_exact_zeros(self.margins(labels))

    def true_weights(self, weights: Array) -> Array:
        """Under which the loss of a rate is that of the row's own label."""
        return weights * self._label.exposure.scale if self._label.exposure else weights

    def capped_weights(self, rows: PoolRows) -> Array:
        """So that a few heavy rows cannot decide when to stop."""
        label = self._label
        return np.minimum(rows.weights, label.damping_of(rows.labels)[0]) if label.is_damped else rows.weights

    def class_rows(self, rows: PoolRows) -> Array:
        if self._label.regression:
            return np.array([rows.count])
        return np.bincount(rows.labels.astype(np.int64), minlength=len(self._label.classes))

    def objective(self, softness: float, rows: PoolRows) -> Objective:
        """For boosting on these rows."""
        reach = self._reach(rows)
        is_heavy_tailed = False
        if rows.count >= _LEAST_ROWS_FOR_A_TAIL and (self._label.regression or self._label.is_damped):
            # For classes, only the weights can have a tail.
            targets = rows.labels.clip(-reach, reach)
            mean = (rows.weights * targets).sum() / max(rows.weights.sum(), 1e-300)
            sizes = targets - mean if self._label.regression else 1 / self._label.damping_of(targets)[1]
            squares = (rows.weights * sizes) ** 2
            is_heavy_tailed = (
                np.count_nonzero(rows.weights) * (squares**2).sum() > _KURTOSIS_OF_A_HEAVY_TAIL * squares.sum() ** 2
            )
        return Objective(self.kind, self._stored.quantile, softness, self._stored.power, reach, bool(is_heavy_tailed))

    def _reach(self, rows: PoolRows) -> float:
        if not self._label.regression or rows.count < _LEAST_ROWS_FOR_A_TAIL:
            return math.inf
        return _REACH_OF_LONE_ROWS * float(np.partition(np.abs(rows.labels), -_LONE_ROWS)[-_LONE_ROWS]) or math.inf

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
        reach = self._reach(rows)
        mean = np.array([math.fsum(rows.weights * rows.labels.clip(-reach, reach)) / total])
        return stable_log(np.maximum(mean, 1e-12)) if self.is_logarithmic else mean

    def usual(self, pool: PoolRows, class_rows: Array) -> Array:
        """The baseline of all rows so far."""
        return self.baseline(pool.evenly(_MOST_ROWS_FOR_USUAL), class_rows)

    def softness(self, rows: PoolRows) -> float:
        labels = rows.labels[rows.weights > 0]
        if self.is_logarithmic and labels.any():
            return min(float(np.quantile(labels[labels > 0], 0.01, method="lower")), 1.0)
        if self.kind != gradients.QUANTILE or not len(labels):
            return 1.0
        errors = np.abs(labels - self.baseline(rows))
        return float(np.median(errors[errors > 0]) if errors.any() else 1.0) / 20

    def margins(self, scores: Array) -> Array:
        """From the label's own scale to the model's."""
        if not (target := self._label.regression):
            return scores
        return scores + math.log(target.scale) if self.is_logarithmic else scores * target.scale + target.middle

    def model(self, trees: Ensemble, baseline: Array, class_rows: Array, pool: PoolRows) -> EnsembleModel:
        target, loss = self._label.regression, self._stored
        if target and not self.is_logarithmic:
            trees = trees._replace(value=trees.value * target.scale)
        if self._gap and pool.labels.min(initial=math.inf) > self._zero - 1.5 * self._gap:
            # No target is negative, so no prediction is.
            loss = loss._replace(zero_width=LARGEST_NUMBER)
        usual = self.margins(self.usual(pool, class_rows))
        return EnsembleModel(self._encoding, trees, self.margins(baseline), usual, class_rows, loss)
