"""The scikit-learn regressor, which River's evaluation loops can run too."""

import contextlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from incdt_core.estimators.arguments import rows_and_labels, rows_of
from incdt_core.estimators.base import TreeEstimator
from incdt_core.models.intervals import USUAL_COVERAGE
from incdt_schemas.arrays import Array
from incdt_schemas.columns.values import to_numbers


class TreeRegressor(RegressorMixin, TreeEstimator):
    """A regression tree, or boosted trees, that can go on learning.

    X is as for `TreeClassifier`. A row whose y is None or NaN is skipped.

    Parameters
    ----------
    learner : str, default="hoeffding"
        `hoeffding` for one tree, or `boosted`.
    **settings
        The keys of `incdt train --set`, for the run and for the learner. None stands for a setting's default.

    Examples
    --------
    >>> model = TreeRegressor().fit({"seats": range(400)}, [10.0] * 200 + [20.0] * 200)
    >>> model.predict({"seats": [3, 380]}).round().tolist()
    [10.0, 20.0]
    """

    _task = "regression"

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learns more rows, in order."""
        return self._learn_more(X, y, None, sample_weight)

    def predict(self, X: Any) -> Array:
        return self._scores(rows_of(X))[:, 0]

    def predict_interval(self, X: Any, coverage: float = USUAL_COVERAGE) -> Array:
        """float64 [rows, 2]: a lower and an upper bound, which hold that share of the targets between them."""
        predictions = self.predict(X)
        return np.column_stack(self.model_.intervals(coverage).around(predictions))

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        """As in River, it is 0 before the first row has been learnt."""
        return self._fitted.score_record(x)[1][0] if "_fitted" in vars(self) else 0.0

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a target. `y` is as for `fit`."""
        rows, labels, _ = rows_and_labels(X, y, self._task)
        is_labelled = ~np.isnan(targets := to_numbers(labels))
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)[is_labelled]
        return float(r2_score(targets[is_labelled], self._scores(rows)[is_labelled, 0], sample_weight=weights))


with contextlib.suppress(ImportError):
    from river.base import Regressor

    Regressor.register(TreeRegressor)
