"""What every kind of model can do. The store, scoring and summaries use nothing else."""

import abc
import copy
import hashlib
import html
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from incdt_core.models.cut_off import CutOff, predicted_classes
from incdt_core.models.intervals import INTERVAL_NAMES, Intervals
from incdt_core.models.one_row import RowReader
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.batches import Batch, cells_of
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.derived.keys import MISSING_NAME
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.unseen import LEAST_ROWS, Unseen
from incdt_schemas.columns.values import plain
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.held_out import HeldOutErrors
from incdt_schemas.records.manifest import Training
from incdt_schemas.records.settings import column_names
from incdt_schemas.sources.frames import frame_to_arrow

# An ONNX string cannot be null.
ONNX_MISSING_TEXT = MISSING_NAME
_NODES_IN_A_NOTEBOOK = 100
_CONVERTING = "Convert the rows with pyarrow.table(), or pass one dictionary to predict_one."
_NO_PROBABILITIES = "This is a regression model, which has no probabilities."


class Size(NamedTuple):
    nodes: int
    leaves: int
    depth: int


REGRESSION_LOSSES = ("squared", "poisson", "quantile", "tweedie", "gamma")


class RegressionLoss(NamedTuple):
    """What a regression model has learnt to keep low."""

    name: str = "squared"
    quantile: float = 0.5
    # Of a deviance: 1 for Poisson's, 2 for the gamma one, and between them for Tweedie's.
    power: float = 1.0
    # For a quantile of targets that are often 0: margins from this far below 0 up to 0 predict exactly 0.
    zero_width: float = 0.0

    @property
    def is_deviance(self) -> bool:
        return self.name not in ("squared", "quantile")

    def of(self, targets: Array, predictions: Array) -> Array:
        if not self.is_deviance:
            errors = predictions - targets
            return errors * ((errors > 0) - self.quantile) if self.name == "quantile" else errors**2
        targets, means, power = np.maximum(targets, 0), np.maximum(predictions, 1e-100), self.power
        if 1 < power < 2:
            of_means = means ** (1 - power) * (means / (2 - power) - targets / (1 - power))
            return 2 * (of_means + targets ** (2 - power) / ((1 - power) * (2 - power)))
        logs = np.log(np.maximum(targets, 1e-100) / means)
        return 2 * (means - targets + targets * logs if power == 1 else targets / means - 1 - logs)

    def with_exact_zeros(self, margins: Array) -> Array:
        return margins - margins.clip(-self.zero_width, 0) if self.zero_width else margins


class Model(abc.ABC):
    """A trained model, which scores Arrow tables and dictionaries. Get one from `load_model` or an estimator.

    docs/reference/python.md lists its public members. All else is internal.

    Parameters
    ----------
    encoding
        The label and the input columns, with their bins and categories.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from incdt_core import TreeClassifier
    >>> rows = pa.table({"calls": [0, 1, 8, 9] * 500, "left": [False, False, True, True] * 500})
    >>> model = TreeClassifier("hoeffding").fit(rows, "left").model_
    >>> model.classes, model.columns
    ([False, True], ['calls'])
    >>> model.predict(pa.table({"calls": [1, 8]}))["prediction"].to_pylist()
    [False, True]
    >>> model.predict_one({"calls": 8})
    True
    """

    # What a sentence calls a model of the kind, and what it says that the model predicts by.
    noun: ClassVar[str] = "model"
    method: ClassVar[str]
    # Names the model's stored file, and the kind's code in the layers above. See `kinds`.
    kind: ClassVar[str]
    # Set where users call the model themselves. A job adds up its batches, and reports once.
    warns_of_unseen = False
    # Its number, if `load_model` gave it.
    version: int | None = None
    regression_loss = RegressionLoss()
    # It follows from a version's settings, and changes no score.
    cut_off: CutOff | None = None
    # The version's too. Intervals are made from them.
    errors: HeldOutErrors | None = None
    # Whether a row's probabilities are looked up. If they are computed, those within `TIE` count as equal.
    has_fixed_scores = False
    # int64 [classes]: the rows that were learnt.
    class_rows: Array

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding

    @property
    def classes(self) -> list[Any]:
        """The classes in the label's own type, sorted. A regression model has none."""
        return self.encoding.label.typed_classes.to_pylist()

    @property
    def columns(self) -> list[str]:
        """The columns that scoring reads."""
        return [column.name for column in self.used_inputs]

    @cached_property
    def used_inputs(self) -> list[Column]:
        return self.encoding.inputs_of(self.used_columns)

    def predict_proba(self, rows: Batch) -> Array:
        """float64 [rows, classes] for an Arrow table or record batch."""
        if self.encoding.label.regression:
            raise InputError(f"{_NO_PROBABILITIES} Call predict.")
        return self.scores(rows)

    def predict_one(self, row: Mapping[str, Any]) -> Any:
        """The class or the target for one dictionary. It needs each of `columns`, with None for a missing value."""
        return self.prediction_of(self.score_one(row))

    def predict_proba_one(self, row: Mapping[str, Any]) -> dict[Any, float]:
        """Each class's probability for one dictionary."""
        if not self._classes:
            raise InputError(f"{_NO_PROBABILITIES} Call predict_one.")
        return dict(zip(self._classes, self.score_one(row), strict=True))

    def score_one(self, row: Mapping[str, Any]) -> list[float]:
        """One row of `scores`."""
        scores = self.score_row(values := self._reader.values(row))
        if not self.encoding.label.exposure:
            return scores
        return [scores[0] * self._checked(values[self.exposure_place])]

    def score_row(self, values: list[float]) -> list[float]:
        """One row of `score_values`. A kind overrides it where it has a quicker way."""
        return self.score_values(np.array(values, np.float64)[:, np.newaxis])[0].tolist()

    def prediction_of(self, scores: list[float]) -> Any:
        if not self._classes:
            # A row whose exposure is missing has no prediction.
            return scores[0] if scores[0] == scores[0] else None
        return self._classes[self.choose(np.array([scores]))[0] if self.cut_off else scores.index(max(scores))]

    def current(self) -> "Model":
        """The version that scores now, which stays the same whatever is promoted."""
        return self

    @cached_property
    def _classes(self) -> list[Any]:
        return self.classes

    @cached_property
    def _reader(self) -> RowReader:
        return RowReader(self.encoding, self.used_columns.tolist())

    def scores(self, rows: Batch) -> Array:
        """The probabilities, or float64 [rows, 1] of targets."""
        rows = self.conformed(arrow_rows(rows, _CONVERTING))
        if self.warns_of_unseen:
            self.warn_of_unseen(rows, stacklevel=4)
        return self.score_conformed(rows)

    def warn_of_unseen(self, rows: Batch, stacklevel: int) -> None:
        if rows.num_rows >= LEAST_ROWS:
            for text in self.unseen(rows).warnings(self.encoding):
                warnings.warn(text, stacklevel=stacklevel)

    def score_conformed(self, rows: Batch) -> Array:
        """`scores`, for rows that `conformed` gave."""
        scores = self._score(rows)
        return scores * self.exposures(rows)[:, np.newaxis] if self.encoding.label.exposure else scores

    def exposures(self, rows: Batch) -> Array:
        """float64 [rows], which are 1 for a model without any. `usual` and `score_values` are for an exposure of 1."""
        if (position := self.encoding.exposure_position) is None:
            return np.ones(rows.num_rows)
        column = self.encoding.columns[position]
        return self._checked(column.values(column.conformed(cells_of(rows, column.name))))

    @cached_property
    def exposure_place(self) -> int:
        """Among the used columns of a model that has an exposure."""
        return self.used_columns.tolist().index(self.encoding.exposure_position)

    def _checked(self, exposures: Any) -> Any:
        if np.any((exposures < 0) | np.isinf(exposures)):
            name = quoted(self.encoding.columns[self.used_columns[self.exposure_place]].name)
            raise InputError(f"The exposure {name} is negative or infinite in some rows. Correct them.")
        return exposures

    def intervals(self, coverage: float) -> Intervals:
        if not self.encoding.label.regression:
            raise InputError("Intervals are for regression, and this model predicts classes. Leave out the interval.")
        return _intervals(self.errors, coverage)

    def predict(self, rows: Batch, keep: Sequence[str] = (), interval: float | None = None) -> pa.Table:
        """The kept columns, `prediction` in the label's type, and `probability_<class>` for each class.

        For regression, `interval` adds `lower` and `upper`, which hold that share of the labels between them.
        """
        keep = column_names(keep)
        check_kept(keep, self.output_names)
        return self.with_interval(self.predictions(rows, self.scores(rows), keep), interval)

    def with_interval(self, predictions: pa.Table, coverage: float | None) -> pa.Table:
        """Puts `lower` and `upper` after `prediction`."""
        if coverage is None:
            return predictions
        check_kept(predictions.column_names, INTERVAL_NAMES)
        place = predictions.schema.get_field_index("prediction")
        bounds = self.intervals(coverage).around(predictions[place].to_numpy())
        for name, cells in zip(INTERVAL_NAMES, bounds, strict=True):
            predictions = predictions.add_column(place := place + 1, name, pa.array(cells, from_pandas=True))
        return predictions

    def predictions(self, rows: Batch, scores: Array, keep: Sequence[str] = ()) -> pa.Table:
        label = self.encoding.label
        predicted = [] if label.regression else [label.typed_classes.take(self.choose(scores))]
        # A row whose exposure is missing has no prediction.
        outputs = (pa.array(each, from_pandas=bool(label.exposure)) for each in scores.T)
        return pa.table(
            [*(cells_of(rows, name) for name in keep), *predicted, *outputs], names=[*keep, *self.output_names]
        )

    def choose(self, probabilities: Array) -> Array:
        """int64 [rows]: the position of the class that each row's probabilities predict."""
        return predicted_classes(probabilities, self.cut_off)

    def speaking_of(self, output: int) -> Self:
        """With the same scores, for a kind whose parts can be told in terms of either of two classes."""
        return self

    def with_cut_off(self, cut_off: CutOff | None) -> Self:
        if cut_off == self.cut_off:
            return self
        model = copy.copy(self)
        model.cut_off = cut_off
        return model

    def onnx_inputs(self, rows: Any) -> dict[str, Array]:
        """What the model's ONNX graph takes for these rows, which are a pandas, Polars or Arrow table."""
        table = frame_to_arrow(rows)
        inputs = {}
        for column in self.graph_columns:
            cells = self.encoding.conformed_cells(column, cells_of(table, column.name))
            if column.is_categorical:
                inputs[column.name] = plain(cells).fill_null(ONNX_MISSING_TEXT).to_numpy(zero_copy_only=False)
            else:
                inputs[column.name] = column.values(cells)
        return inputs

    @property
    def graph_columns(self) -> Sequence[Column]:
        """A model may read no column, but a graph needs one to count the rows."""
        return self.used_inputs or self.encoding.columns[:1]

    @property
    def output_names(self) -> list[str]:
        """The columns that `predict` adds."""
        label = self.encoding.label
        return ["prediction", *(f"probability_{name}" for name in label.classes if not label.regression)]

    def _repr_html_(self) -> str:
        return self.html("This model")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides a score, and of nothing else."""
        named, numbers = self._deciding()
        used = [self.encoding.columns[position] for position in self.used_columns]
        named += sorted((column.name, group.name, group.members) for column in used for group in column.groups)
        named += [["exposure", exposure.column]] if (exposure := self.encoding.label.exposure) else []
        if statistics := self.encoding.statistics:
            looked_up = (each.derivation for each in used if each.derivation and not each.derivation.is_arithmetic)
            for derivation in sorted(looked_up, key=lambda each: each.name):
                lookup = statistics.lookup(statistics.counts_of(derivation))
                numbers += [lookup.keys, lookup.values[:, statistics.output_of(derivation)]]
        digest = hashlib.sha256(json.dumps(named).encode())
        for array in numbers:
            # Adding 0.0 turns -0.0 into 0.0.
            digest.update((array + 0.0).astype("<f8").tobytes())
        return digest.hexdigest()[:32]

    @property
    def importances(self) -> dict[str, float]:
        """Each input column's share of the information that the model gains, largest first."""
        by_input, names = self.information_by_input, list(self.encoding.inputs)
        shares = by_input / (by_input.sum() or 1)
        return {names[at]: float(shares[at]) for at in np.argsort(-shares, kind="stable")}

    @property
    def information_by_input(self) -> Array:
        return self.encoding.by_input(self.information_gained, range(len(self.encoding.columns)))

    @cached_property
    def used_columns(self) -> Array:
        """int64: the rising positions of the features that scoring reads."""
        is_exposure = np.arange(len(self.encoding.columns)) == self.encoding.exposure_position
        return np.flatnonzero(self.tests_by_column | is_exposure)

    def used_values(self, rows: Batch) -> Array:
        """float64 [used columns, rows]."""
        return self.encoding.values(self.conformed(rows), self.used_columns.tolist())

    def conformed(self, rows: Batch) -> Batch:
        return self.encoding.conformed(rows, self.used_columns.tolist())

    def unseen(self, rows: Batch) -> Unseen:
        return Unseen.of(self.encoding, self.used_columns.tolist(), rows)

    def _score(self, rows: Batch) -> Array:
        return self.score_values(self.encoding.values(rows, self.used_columns.tolist()))

    def stops(self, values: Array) -> Array:
        """int64 [rows]: the node where each row of `used_values` stops, or 0 if no one node scores a row."""
        return np.zeros(values.shape[1], np.int64)

    def leaves(self, values: Array) -> Array:
        """int64 [rows], or [rows, parts] for a model whose parts add up: where each row of `used_values` ends."""
        return self.stops(values)

    @property
    def usual(self) -> Array:
        """float64 [classes]: what it would score every row that it learns from, if it had no tests."""
        weights = (self.class_rows + 1 / len(self.class_rows)) * self.encoding.label.class_weights
        return weights / (self.class_rows.sum() + 1 if self.encoding.label.is_plain else weights.sum())

    @property
    def leaf_rows(self) -> Array | None:
        """int64 [leaves, classes]: the rows that the leaves learnt, if those say how well the model does on others."""
        return None

    @classmethod
    @abc.abstractmethod
    def from_arrays(cls, encoding: Encoding, arrays: Arrays) -> Self:
        """Raises ValueError for arrays that scoring cannot trust."""

    @abc.abstractmethod
    def to_arrays(self) -> Arrays: ...

    @abc.abstractmethod
    def _deciding(self) -> tuple[list[Any], list[Array]]:
        """All that decides a score: what has names as JSON, and then the numbers."""

    @abc.abstractmethod
    def score_values(self, values: Array) -> Array:
        """float64 [rows, classes], from `used_values`. Import kernels inside it, since describing loads no numba."""

    @abc.abstractmethod
    def reweighted(self, class_weights: Array) -> Self:
        """The model whose probabilities are this one's times the weights, scaled to sum to 1."""

    @property
    @abc.abstractmethod
    def size(self) -> Size: ...

    @property
    @abc.abstractmethod
    def tests_by_column(self) -> Array:
        """int64 [columns]: how many of the model's tests read each."""

    @property
    @abc.abstractmethod
    def information_gained(self) -> Array:
        """float64 [columns]: nats a row."""

    @abc.abstractmethod
    def outline(self, positive: str, most_nodes: int | None = None) -> Iterator[str]:
        """The model as lines of text."""

    def html(self, title: str, positive: str | None = None) -> str:
        """The model as a notebook shows it."""
        label = self.encoding.label
        named = None if positive is None else label.find(positive)
        lines = "\n".join(self.outline(label.classes[-1 if named is None else named], _NODES_IN_A_NOTEBOOK))
        heading = f"<b>{html.escape(title)}</b> predicts {html.escape(label.name)} by {self.method}"
        return f'<div>{heading}<pre style="overflow-x:auto">{html.escape(lines)}</pre></div>'


# Batches and single rows ask for the same ones again and again.
_intervals = lru_cache(8)(Intervals.of)


def reweighted(probabilities: Array, class_weights: Array) -> Array:
    weighted = probabilities * class_weights
    return weighted / weighted.sum(axis=1, keepdims=True)


def check_kept(keep: Sequence[str], output_names: Sequence[str]) -> None:
    for position, name in enumerate(keep):
        if name in output_names or name in keep[:position]:
            raise InputError(f"The output would hold two columns named {quoted(name)}. Take one out of --keep.")


def arrow_rows(rows: Any, remedy: str) -> Batch:
    if not isinstance(rows, pa.Table | pa.RecordBatch):
        raise InputError(
            f"Models and transforms take Arrow tables or record batches, not {type(rows).__name__}. {remedy}"
        )
    return rows


def ranked_class(model: Model, training: Training) -> int | None:
    has_positive = model.encoding.class_count <= 2 or training.settings.positive is not None
    return model.encoding.label.classes.index(training.positive) if has_positive else None
