"""One scikit-learn classifier for every learner, which River's evaluation loops can run too."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from incdt_core.estimators.arguments import rows_and_labels, rows_of
from incdt_core.estimators.base import TreeEstimator
from incdt_core.models.description import percent
from incdt_core.scoring.evaluation import unmatched_labels
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import NO_LABEL
from incdt_schemas.errors import InputError


class TreeClassifier(ClassifierMixin, TreeEstimator):
    """A decision tree, or boosted trees, that can go on learning.

    X is a pandas, Polars or Arrow table, a numpy array, a list of rows or a dictionary of columns, with text and
    missing values as they are. A call that is refused leaves the model as it was.

    Parameters
    ----------
    learner : str, default="hoeffding"
        Any name that `incdt train --learner` takes.
    **settings
        The keys of `incdt train --set`, for the run and for the learner. None stands for a setting's default.

    Examples
    --------
    >>> model = TreeClassifier().fit({"days_idle": range(200)}, ["stays"] * 150 + ["leaves"] * 50)
    >>> model.partial_fit({"days_idle": [190]}, ["leaves"]).predict({"days_idle": [3, 180]}).tolist()
    ['stays', 'leaves']
    """

    _task = "classification"
    # River's loops read this.
    _multiclass = True

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learns more rows, in order. `classes` is optional: a class is learnt whenever it first comes."""
        return self._learn_more(X, y, classes, sample_weight)

    def predict_proba(self, X: Any) -> Array:
        """float64 [rows, classes], in the order of `classes_`."""
        return self._scores(rows_of(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label. `y` is as for `fit`, and may spell the classes in another way."""
        rows, labels, _ = rows_and_labels(X, y, self._task)
        label, predicted = self.model_.encoding.label, self.model_.choose(self._scores(rows))
        classes = label.positions(labels)
        if not (is_labelled := classes != NO_LABEL).any():
            raise InputError("Input y contains NaN or None in every row, so there is nothing to score.")
        if (classes < 0).all():
            warnings.warn(unmatched_labels(label), stacklevel=2)
        elif (share := np.mean(classes[is_labelled] < 0)) > 0:
            warnings.warn(f"{percent(share)} of y is none of the model's classes, and counts as wrong.", stacklevel=2)
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)[is_labelled]
        return float(np.average((predicted == classes)[is_labelled], weights=weights))

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, unless `threshold` or `cost` decides."""
        probabilities = self.predict_proba(X)
        return self.classes_[self.model_.choose(probabilities)]

    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        """By class. As in River, it is empty before the first row has been learnt."""
        return dict(zip(*self._fitted.score_record(x), strict=True)) if "_fitted" in vars(self) else {}

    def predict_one(self, x: Mapping[Any, Any]) -> Any:
        """As in River, it is None before the first row has been learnt."""
        if "_fitted" not in vars(self):
            return None
        if self._fitted.has_cut_off:
            model = self.model_
            classes, probabilities = self._fitted.score_record(x)
            return classes[model.choose(np.array([probabilities]))[0]]
        classes, probabilities = self._fitted.score_record(x)
        return classes[probabilities.index(max(probabilities))]

    @property
    def classes_(self) -> Array:
        return self.model_.encoding.label.typed_classes.to_numpy(zero_copy_only=False, writable=True)


with contextlib.suppress(ImportError):
    from river.base import Classifier

    # River's metrics ask for this class by name, and it is abstract, so no inheritance is needed.
    Classifier.register(TreeClassifier)
