"""What follows from the settings and the label alone: the loss, the scale of the scores, the limits and the budget."""

import dataclasses
import math

import numpy as np

from incdt_core.learners.boosted import gradients
from incdt_core.learners.boosted.boosting_iteration import Recipe
from incdt_core.learners.boosted.gradients import Objective
from incdt_core.learners.boosted.grower import Limits
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.learners.boosted.settings import BoostedSettings
from incdt_core.learners.protocols import Setup
from incdt_core.models.ensemble import MOST_LEAVES, Ensemble
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.model import AmountLoss
from incdt_core.rows.directions import directions_of, positive_position
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError, quoted

_KINDS = {"squared": gradients.SQUARED, "poisson": gradients.POISSON, "quantile": gradients.QUANTILE}
_LARGEST_STEPS = {gradients.CLASSES: 5.0, gradients.POISSON: 2.0}
# From this many rows on, a step with one output grows two trees, which share its passes over the pool.
_ROWS_FOR_TWO_TREES = 200_000
_MOST_WORK_AT_THE_LOW_RATE = 100_000
# In steps times the learning rate.
_BOOSTING_OF_A_LARGE_HEAD = 10
_LEAST_SHARE_OF_GAIN = 0.0005
_TREES_AN_OUTPUT, _MOST_OUTPUTS_IN_FULL = 1000, 20
_MOST_ROWS_FOR_USUAL = 100_000


class Planner:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._label = setup, setup.encoding.label
        self.settings = BoostedSettings.parse(setup.settings.learner_settings)
        self.seed, self.design_effect = setup.settings.seed, setup.design_effect
        name = "squared" if self.settings.loss == "auto" else self.settings.loss
        self._loss = AmountLoss(name, self.settings.quantile)
        self._kind = _KINDS[name] if self._label.amount else gradients.CLASSES
        # Five eighths of the budget are for the pool, a quarter for the trees, and the rest for rows that wait.
        classes = setup.encoding.class_count
        self.row_bytes = self.row_bytes_of(setup.encoding)
        self.most_rows = max(setup.settings.memory * 5 // 8 // self.row_bytes, 1)
        self.capacity = min(self.most_rows, setup.settings.head_rows)
        self.most_trees = self.settings.max_trees or _TREES_AN_OUTPUT * min(
            max(classes * (classes > 2), 1), _MOST_OUTPUTS_IN_FULL
        )
        self.most_model_bytes = setup.settings.memory // 4

    @staticmethod
    def row_bytes_of(encoding: Encoding) -> int:
        """While trees grow: the codes twice, the other fields, and two scores and two derivatives for each output."""
        return 2 * len(encoding.columns) + 17 + 24 * encoding.class_count

    def rows(self, codes: Array, outcomes: Array, folds: Array) -> PoolRows:
        """From what `Label.outcomes` gives."""
        labels, amount = outcomes[:, 0].copy(), self._label.amount
        if amount and self._kind == gradients.POISSON:
            labels += amount.middle / amount.scale
            if labels.min(initial=0) < 0:
                raise InputError(
                    f"The label {quoted(self._label.name)} has negative amounts, which loss=poisson cannot learn. "
                    "Choose another loss, or leave those rows out."
                )
        return PoolRows(np.ascontiguousarray(codes), labels, outcomes[:, 1].copy(), np.ascontiguousarray(folds))

    def true_values(self, labels: Array) -> Array:
        amount = self._label.amount
        assert amount
        return labels * amount.scale + (0 if self._kind == gradients.POISSON else amount.middle)

    def class_rows(self, rows: PoolRows) -> Array:
        if self._label.amount:
            return np.array([rows.count])
        return np.bincount(rows.labels.astype(np.int64), minlength=len(self._label.classes))

    def objective(self, softness: float) -> Objective:
        return Objective(self._kind, self.settings.quantile, softness)

    def baseline(self, rows: PoolRows, class_rows: Array | None = None) -> Array:
        """float64 [outputs]: the best scores that do not depend on the row."""
        total = math.fsum(rows.weights) or 1.0
        if self._kind == gradients.CLASSES:
            count = len(self._label.classes)
            weights = np.bincount(rows.labels.astype(np.int64), rows.weights, count) * rows.count / total
            weights = class_rows if class_rows is not None and self._label.is_plain else weights
            return _rounded(np.log((weights + 1 / count) / (weights.sum() + 1)))
        if self._kind == gradients.QUANTILE and rows.count:
            order = np.argsort(rows.labels, kind="stable")
            below = np.searchsorted(np.cumsum(rows.weights[order]), self.settings.quantile * total)
            return rows.labels[order[[min(int(below), rows.count - 1)]]]
        mean = np.array([math.fsum(rows.weights * rows.labels) / total])
        return _rounded(np.log(np.maximum(mean, 1e-12))) if self._kind == gradients.POISSON else mean

    def usual(self, pool: PoolRows, class_rows: Array) -> Array:
        """The baseline of all rows so far."""
        return self.baseline(pool.take(np.arange(0, pool.count, pool.count // _MOST_ROWS_FOR_USUAL + 1)), class_rows)

    def softness(self, rows: PoolRows) -> float:
        if self._kind != gradients.QUANTILE or not rows.count:
            return 1.0
        errors = np.abs(rows.labels - self.baseline(rows))
        return float(np.median(errors[errors > 0]) if errors.any() else 1.0) / 20

    def positive(self, class_rows: Array, is_followed: bool) -> int:
        """From the head's rows, where they leave no doubt which class all rows will show to be the rarer."""
        is_close = len(class_rows) < 2 or np.ptp(class_rows) < 4 * math.sqrt(class_rows.sum())
        if is_followed and is_close:
            self.require_positive()
        return positive_position(self._label, class_rows, self._setup.settings)

    def require_positive(self) -> None:
        settings = self._setup.settings
        if settings.monotone and settings.positive is None and not self._label.amount:
            raise InputError(
                "--monotone refers to the positive class, and the first rows cannot show which class is the rarer. "
                "Name it, as in --set positive=CLASS."
            )

    def copies(self, pool_rows: int) -> int:
        """How many trees a step grows for each output."""
        return 2 if pool_rows >= _ROWS_FOR_TWO_TREES and len(self._label.classes) <= 2 else 1

    def first_recipe(self, rows: int, positive: int, softness: float, is_followed: bool) -> Recipe:
        """For rows that are passed over many times. Drawing rows and columns by chance checks overfitting."""
        recipe = self.later_recipe(rows, positive, softness, strictness=1.0)
        return dataclasses.replace(
            recipe,
            limits=recipe.limits._replace(least_leaves=4),
            column_share=0.6,
            row_share=0.7,
            eases=not is_followed,
        )

    def later_recipe(self, pool_rows: int, positive: int, softness: float, strictness: float) -> Recipe:
        """The pool is a sample by gradient already, so a tree takes most of it."""
        settings, setup, count = self.settings, self._setup, len(self._label.classes)
        outputs = range(count) if count > 2 or self._label.amount else range(1, count)
        evidence = settings.evidence * strictness * self.design_effect
        limits = Limits(
            max_leaves=settings.max_leaves,
            least_leaves=0,
            max_depth=settings.max_depth or MOST_LEAVES,
            min_leaf_rows=settings.min_leaf_rows,
            l2=settings.l2 or 1.0,
            largest_step=_LARGEST_STEPS.get(self._kind, math.inf),
            evidence=5 * evidence,
            choice_cost=evidence,
            least_share=_LEAST_SHARE_OF_GAIN * strictness,
            design_effect=self.design_effect,
        )
        return Recipe(
            encoding=setup.encoding,
            objective=self.objective(softness),
            limits=limits,
            rate=settings.learning_rate or _default_rate(pool_rows, len(outputs)),
            outputs=tuple(outputs) * self.copies(pool_rows),
            directions=directions_of(setup.encoding, setup.settings, positive),
            seed=self.seed,
            column_share=0.85,
            row_share=3.0,
            room_bytes=self.most_model_bytes,
            adapts_l2=settings.l2 is None,
        )

    def most_first_steps(self, recipe: Recipe, rows: int, is_followed: bool) -> int:
        most = self.most_trees // max(len(recipe.outputs), 1)
        if is_followed and rows >= _ROWS_FOR_TWO_TREES:
            # Fresh rows teach more than further passes over these.
            return min(most, math.ceil(_BOOSTING_OF_A_LARGE_HEAD / recipe.rate / self.copies(rows)))
        return most

    def margins(self, scores: Array) -> Array:
        """From the label's own scale to the model's."""
        amount = self._label.amount
        if amount and self._kind == gradients.POISSON:
            return scores + math.log(amount.scale)
        return self.true_values(scores) if amount else scores

    def model(self, trees: Ensemble, baseline: Array, class_rows: Array, pool: PoolRows) -> EnsembleModel:
        amount = self._label.amount
        if amount and self._kind != gradients.POISSON:
            trees = trees._replace(value=trees.value * amount.scale)
        usual = self.usual(pool, class_rows)
        return EnsembleModel(
            self._setup.encoding, trees, self.margins(baseline), self.margins(usual), class_rows, self._loss
        )


def _default_rate(pool_rows: int, outputs: int) -> float:
    """A lower rate is more accurate and takes more trees, of which many classes already need many."""
    if pool_rows * outputs <= _MOST_WORK_AT_THE_LOW_RATE:
        return 0.05
    return 0.08 if outputs == 1 else 0.15


def _rounded(logs: Array) -> Array:
    """So that the last digit of a logarithm cannot change a tree."""
    return np.round(logs, 7)
