"""What follows from the settings and the number of rows: the budget, the learning rate and the limits of a tree."""

import dataclasses
import math

import numpy as np

from incdt_core.learners.boosted import gradients
from incdt_core.learners.boosted.boosting_iteration import IterationParams
from incdt_core.learners.boosted.early_stopping import Allowance
from incdt_core.learners.boosted.loss import Loss
from incdt_core.learners.boosted.settings import BoostedSettings
from incdt_core.learners.boosted.splitting import Limits
from incdt_core.learners.protocols import Setup
from incdt_core.models.ensemble import MOST_LEAVES
from incdt_core.rows.directions import directions_of, positive_position, require_fixed_positive
from incdt_core.rows.id_correlation import column_effects
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.limits import MOST_ROWS
from incdt_schemas.records.settings import TrainSettings

_LARGEST_VALUES = {gradients.CLASSES: 5.0, gradients.TWEEDIE: 2.0}
# From this many rows on, an iteration with one output grows two trees, which share its passes over the pool.
_ROWS_FOR_TWO_TREES = 200_000
_LOW_RATE = 0.05
_MOST_WORK_AT_THE_LOW_RATE = 100_000
# For large trees. A step's noise falls with the root of the rows.
_HIGHEST_RATE = 0.35
_ROWS_FOR_THE_HIGHEST_RATE = 1_000_000
# In iterations times the learning rate.
_BOOSTING_OF_A_LARGE_HEAD = 10
# For each output. At first any split pays, and large trees would leave noise behind. Later rows often want only these.
_SMALL_TREES = 16
_SMALL_TREES_OF_A_LARGE_HEAD = 64
_LEAST_SHARE_OF_GAIN = 0.0005
# The square of two standard errors.
_TAIL_COST = 4.0


def pool_row_bytes(encoding: Encoding) -> int:
    """While trees grow: the codes twice, the other fields, and two scores, a gradient and a hessian for each output."""
    return 2 * len(encoding.columns) + 17 + 24 * encoding.class_count


class Hyperparameters:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._label = setup.encoding.label
        self.settings = BoostedSettings.parse(setup.settings.learner_settings)
        self.loss = Loss(setup.encoding, setup.settings, self.settings.quantile)
        classes = setup.encoding.class_count
        # With two classes, only the second has trees.
        self._outputs = tuple(range(classes) if classes > 2 or self._label.regression else range(1, classes))
        # Five eighths of the budget are for the pool, a quarter for the trees, and the rest for rows that wait.
        self.most_rows = max(setup.settings.memory * 5 // 8 // pool_row_bytes(setup.encoding), 1)
        self.pool_rows = min(self.most_rows, setup.settings.head_rows)
        # Every night pays for the stored pool. One that only lasts for a table's passes may fill the budget.
        is_lowered = setup.settings.head_rows < TrainSettings.model_fields["head_rows"].default
        self.pool_rows_in_passes = self.pool_rows if is_lowered else self.most_rows
        self.most_model_bytes = setup.settings.memory // 4
        self.most_trees = self.settings.max_trees or MOST_ROWS
        self.small_trees: float = _SMALL_TREES

    def positive(self, class_rows: Array, is_followed: bool) -> int:
        """From the head's rows, where they leave no doubt which class all rows will show to be the rarer."""
        is_close = len(class_rows) < 2 or np.ptp(class_rows) < 4 * math.sqrt(class_rows.sum())
        if is_followed and is_close:
            self.require_positive()
        return positive_position(self._label, class_rows, self._setup.settings)

    def require_positive(self) -> None:
        require_fixed_positive(self._label, self._setup.settings)

    def trees_an_output(self, pool_rows: int) -> int:
        """In one iteration."""
        return 2 if pool_rows >= _ROWS_FOR_TWO_TREES and len(self._label.classes) <= 2 else 1

    def first_params(
        self, rows: int, positive: int, objective: gradients.Objective, is_followed: bool
    ) -> IterationParams:
        """For rows that are passed over many times. Subsampling rows and columns checks overfitting."""
        params = self.later_params(rows, positive, objective, strictness=1.0)
        if self.loss.is_logarithmic and not (is_followed or self.settings.learning_rate):
            # Claims are rare, so a large table of them is as noisy as a small one.
            params = dataclasses.replace(params, learning_rate=_LOW_RATE)
        limits = params.limits._replace(least_leaves=4)
        is_large = is_followed and rows >= _ROWS_FOR_TWO_TREES
        small_iterations = (_SMALL_TREES_OF_A_LARGE_HEAD if is_large else self.small_trees) / self.trees_an_output(rows)
        return dataclasses.replace(
            params,
            limits=limits,
            column_share=0.6,
            row_share=0.7,
            eases=not is_followed,
            small_iterations=small_iterations,
        )

    def later_params(
        self, pool_rows: int, positive: int, objective: gradients.Objective, strictness: float
    ) -> IterationParams:
        """The pool is a sample by gradient already, so a tree takes most of it."""
        settings, setup = self.settings, self._setup
        evidence = settings.evidence * strictness
        # The hessian of a row with a small mean, so that the penalty does not hold such rows back.
        l2_unit = float(f"{objective.softness ** (2 - objective.power):.3e}") if self.loss.is_logarithmic else 1.0
        limits = Limits(
            max_leaves=settings.max_leaves,
            least_leaves=0,
            max_depth=settings.max_depth or MOST_LEAVES,
            min_leaf_rows=settings.min_leaf_rows,
            l2=(settings.l2 or 1.0) * l2_unit,
            largest_value=_LARGEST_VALUES.get(self.loss.kind, math.inf),
            evidence=5 * evidence,
            choice_cost=evidence,
            least_share=_LEAST_SHARE_OF_GAIN * strictness,
            tail_cost=_TAIL_COST * min(settings.evidence, 1.0) * objective.is_heavy_tailed,
            # Fresh rows share their ids with the pool, so they cannot make up for the evidence that ids call for.
            shared_cost=1.0 if setup.settings.id is None else 1 / strictness,
        )
        return IterationParams(
            encoding=setup.encoding,
            objective=objective,
            limits=limits,
            learning_rate=self.learning_rate(pool_rows),
            highest_rate=settings.learning_rate
            or _HIGHEST_RATE * math.sqrt(min(pool_rows / _ROWS_FOR_THE_HIGHEST_RATE, 1)),
            evidence=settings.evidence,
            outputs=self._outputs * self.trees_an_output(pool_rows),
            directions=directions_of(setup.encoding, setup.settings, positive),
            design_effect=setup.design_effect,
            column_effects=column_effects(setup.encoding, setup.design_effect),
            seed=setup.settings.seed,
            column_share=0.85,
            row_share=3.0,
            histogram_bytes=self.most_model_bytes,
            adapts_l2=settings.l2 is None,
        )

    def first_allowance(self, params: IterationParams, rows: int, is_followed: bool) -> Allowance:
        # Fresh rows teach more than further passes over these.
        boosting = _BOOSTING_OF_A_LARGE_HEAD if is_followed and rows >= _ROWS_FOR_TWO_TREES else math.inf
        return Allowance(self.most_trees // max(len(params.outputs), 1), self.most_model_bytes, boosting)

    def learning_rate(self, pool_rows: int) -> float:
        """A lower rate is more accurate and takes more trees, of which many classes already need many."""
        if pool_rows * len(self._outputs) <= _MOST_WORK_AT_THE_LOW_RATE:
            return self.settings.learning_rate or _LOW_RATE
        return self.settings.learning_rate or (0.08 if len(self._outputs) == 1 else 0.15)
