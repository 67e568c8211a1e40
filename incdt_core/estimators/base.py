"""What the classifier and the regressor share: settings, learning, storing and what they tell of their model."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from incdt_core.estimators.arguments import (
    aligned,
    is_named,
    labels_of,
    rows_and_labels,
    rows_of,
    settings_of,
    unused_name,
    weights_for,
    with_labels,
)
from incdt_core.estimators.fitted import Fitted, warn_of
from incdt_core.estimators.records import with_text_keys
from incdt_core.explain.explainer import explainer_of
from incdt_core.exports import sql, text
from incdt_core.exports.dialects import DIALECTS
from incdt_core.learners.foreign_names import advice_for
from incdt_core.learners.registry import LEARNERS, learner_type
from incdt_core.models.model import Model, ranked_class
from incdt_core.store import promotion
from incdt_core.store.versions import ModelStore
from incdt_core.training.tables.in_process import train_frame
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.errors import InputError, quoted, require_known, suggestion
from incdt_schemas.records.reservoir_size import OFF
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.frames import records_to_arrow

_RUN_SETTINGS = [key for key in TrainSettings.model_fields if key not in ("label", "task", "where", "learner_settings")]


class TreeEstimator(BaseEstimator):
    _task: ClassVar[str]
    # River's loops read this.
    _supervised = True

    def __init__(self, learner: str = "hoeffding", **settings: Any) -> None:
        self.learner = learner
        # A clone passes None for every setting that was not given.
        known = self.get_params() if settings else {}
        for key, value in settings.items():
            if value is not None or key not in known:
                setattr(self, key, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every setting of the run and of the chosen learner."""
        is_known = isinstance(self.learner, str) and self.learner in LEARNERS
        own = learner_type(self.learner).settings_type.model_fields if is_known else {}
        given = {key: value for key, value in vars(self).items() if not key.startswith("_") and not key.endswith("_")}
        return dict.fromkeys([*_RUN_SETTINGS, *own]) | given

    def set_params(self, **params: Any) -> Self:
        """The learner may change in the same call as its settings. They take effect at the next `fit`."""
        known = type(self)(params.get("learner", self.learner)).get_params() | self.get_params()
        for key in params.keys() - known.keys():
            remedy = advice_for(key) or suggestion(key, known)
            raise InputError(f"Invalid parameter {quoted(key)} for estimator {self!r}. {remedy}")
        for key, value in params.items():
            setattr(self, key, value)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **refused: Any) -> Self:
        """Learns afresh, as `incdt train` would from the same rows in one file.

        Parameters
        ----------
        X : table or array of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), or the name of a column of X
        sample_weight : array-like of shape (n_samples,), optional
        **refused
            Any other argument, such as LightGBM's `eval_set`, raises a TypeError that says what to use in its place.
        """
        for key in refused:
            remedy = f"{advice_for(key)} Settings go to {type(self).__name__}() or set_params.".lstrip()
            raise TypeError(f"fit takes no argument {quoted(key)}. {remedy}")
        rows, labels, label = rows_and_labels(X, y, self._task)
        if labels.is_null(nan_is_null=True).false_count == 0:
            raise InputError("Input y contains NaN or None in every row, so there is nothing to learn.")
        settings, weighted = self._weighted(rows, label, sample_weight)
        trained = train_frame(with_labels(weighted, labels, label), settings)
        warn_of(trained.training.notices, trained.training.settings)
        self._fitted = Fitted(trained.training.settings, rows.schema.names, trained)
        return self

    def _learn_more(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        rows, labels, label = rows_and_labels(X, y, self._task)
        if self.__sklearn_is_fitted__():
            self._fitted.learn(rows, labels, classes, weights_for(sample_weight, rows))
        else:
            settings, weighted = self._weighted(rows, label, sample_weight)
            self._fitted = Fitted.from_first_rows(settings, weighted, labels, classes, rows.schema.names)
        return self

    def _weighted(self, rows: pa.Table, label: str, sample_weight: Any) -> tuple[TrainSettings, pa.Table]:
        """The settings, and the rows with `sample_weight` as one more column."""
        parameters, weights = self.get_params() | {"task": self._task}, weights_for(sample_weight, rows)
        if weights is None:
            return settings_of(parameters, label, rows.schema.names), rows
        if parameters["weight"] is not None:
            raise InputError("Both sample_weight and the setting weight were given. Pass one of them.")
        name = unused_name("sample_weight", [label, *rows.schema.names])
        return settings_of(parameters | {"weight": name}, label, rows.schema.names), rows.append_column(name, weights)

    def _scores(self, rows: pa.Table) -> Array:
        return self.model_.score_conformed(self._readable(rows))

    def _readable(self, rows: pa.Table) -> Batch:
        model = self.model_
        needed = list(model.encoding.inputs)
        conformed = model.conformed(aligned(rows, self._fitted.columns, needed, self._fitted.settings))
        model.warn_of_unseen(conformed, stacklevel=5)
        return conformed

    def explain(self, X: Any) -> pa.Table:
        """What `incdt predict --explain` writes: each row's prediction, its rule, and what each column added."""
        rows = self._readable(rows_of(X))
        return explainer_of(self.model_, self._fitted.trained().training).predict(rows)

    def apply(self, X: Any) -> Array:
        """int64: the number of each row's leaf. For boosted trees it is [rows, trees]."""
        rows = self._readable(rows_of(X))
        return self.model_.leaves(self.model_.used_values(rows))

    def rules(self) -> list[str]:
        """Each leaf's rule, as `incdt export --format rules` writes it, the highest score first."""
        return text.rule_texts(self.model_, ranked_class(self.model_, self._fitted.trained().training))

    def to_sql(self, table: str = "input", dialect: str = "ansi") -> str:
        """One SELECT that scores `table`, as `incdt export --format sql` writes it."""
        require_known("dialect", dialect, DIALECTS)
        model = self.model_.speaking_of(ranked_class(self.model_, self._fitted.trained().training) or 0)
        return sql.to_sql(model, DIALECTS[dialect], table, f"incdt model, fingerprint {self.model_.fingerprint}.")

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        """Learns one row. A key that it lacks is a missing value."""
        if "_fitted" in vars(self):
            self._fitted.learn_record(x, y)
            return
        x, labels = with_text_keys(x), labels_of([y], self._task)
        if not labels.null_count:
            settings = settings_of(self.get_params() | {"task": self._task}, unused_name("label", list(x)), list(x))
            self._fitted = Fitted.from_first_rows(settings, records_to_arrow([x], x), labels, None)
            self._fitted.learns_records = True

    def save(self, folder: str | os.PathLike[str]) -> int:
        """Adds a version to the model store in `folder`, makes it the current one, and returns its number."""
        trained, store = self._learnt().trained(), ModelStore(folder)
        # These belong to the run that made the loaded version, and to its store.
        training = trained.training.replace(parent=None, drift=None, gate=None)
        # A pickle keeps the latest rows all the same, since it must go on exactly as this estimator would.
        raw_rows = {} if training.settings.reservoir == OFF else trained.raw_rows
        with store.writing():
            stored = dataclasses.replace(trained, training=training, raw_rows=raw_rows)
            version = store.publish(stored, promote=False).version
            promotion.promote(store, version, "Saved in Python.")
        return version

    @classmethod
    def load(cls, folder: str | os.PathLike[str], version: int | None = None) -> Self:
        """The current version of a model store, or the one named, whoever trained it. It can go on learning."""
        store = ModelStore(folder)
        trained = store.trained(store.manifest(version))
        settings = trained.training.settings
        if settings.task != cls._task:
            wanted = "TreeRegressor" if settings.task == "regression" else "TreeClassifier"
            raise InputError(f"The model in {folder} was trained for {settings.task}. Open it with {wanted}.load().")
        defaults = learner_type(settings.learner).settings_type().model_dump(mode="json")
        own = {key: value for key, value in settings.learner_settings.items() if value != defaults.get(key)}
        estimator = cls(**settings.model_dump(include=set(_RUN_SETTINGS), exclude_defaults=True), **own)
        estimator._fitted = Fitted.of(trained)
        if trained.training.frame_columns and settings.weight not in trained.training.frame_columns:
            # Its weights came as sample_weight.
            estimator.set_params(weight=None)
        return estimator

    @property
    def model_(self) -> Model:
        return self._learnt().model()

    @property
    def n_leaves_(self) -> int:
        """Of all its trees together."""
        return self.model_.size.leaves

    @property
    def n_features_in_(self) -> int:
        return len(self._learnt().columns)

    @property
    def feature_names_in_(self) -> Array:
        if not is_named(columns := self._learnt().columns):
            raise AttributeError("feature_names_in_ is defined only where X had names for its columns.")
        return np.array(columns, dtype=object)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the information that the splits gain, in the order of X."""
        shares = self.model_.importances
        return np.array([shares.get(name, 0.0) for name in self._fitted.columns])

    @property
    def facts_(self) -> dict[str, int | float | str]:
        """What only this learner can say of its tree, such as IADEM's bound on the error."""
        return dict(self._learnt().trained().training.learner_facts)

    @property
    def notices_(self) -> list[str]:
        """Which columns were left out and why, and other warnings."""
        return list(map(str, self._learnt().trained().training.notices))

    def _learnt(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            # It builds the estimator's tags, which is too slow for every prediction.
            check_is_fitted(self)
        return self._fitted

    @property
    def _raw_memory_usage(self) -> int:
        """For River's `show_memory`."""
        return self._learnt().trained().training.memory_bytes

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        defaults = {"learner": "hoeffding"}
        shown = (
            f"{key}={value!r}" for key, value in self.get_params().items() if repr(value) != repr(defaults.get(key))
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _repr_html_(self) -> str | None:
        if not self.__sklearn_is_fitted__():
            return None
        return self.model_.html(repr(self), self._fitted.trained().training.positive)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = self._repr_html_()
        return {"text/html": html, "text/plain": repr(self)} if html else super()._repr_mimebundle_(**options)
