"""A model handler for Beam's RunInference."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from apache_beam.ml.inference.base import ModelHandler, PredictionResult

from incdt_core.models.model import Model
from incdt_core.scoring.predictor import Predictor
from incdt_core.store.following import Follower, check_refresh_seconds, ready_model
from incdt_core.store.versions import ModelStore, ModelVersion
from incdt_schemas.errors import InputError, require_known
from incdt_transforms.stages.elements import Row, is_batch, row_of, rows_to_score
from incdt_transforms.stages.metrics import NAMESPACE

# A table costs more than this many single rows, and only one of this size warns of unseen categories.
_LEAST_TABLE_ROWS = 20


class TreeModelHandler(ModelHandler):
    """Scores dictionaries or named tuples in Beam's RunInference, and follows promotions and rollbacks.

    A result's `inference` holds `prediction` and `probability_<class>`, and its `model_id` is the version's number.

    Parameters
    ----------
    model : str or path
        The model's folder.
    version : int, optional
        Keeps to this version, and follows nothing.
    refresh_seconds : float, default=60
        How often each worker looks for a new version, on its own clock.
    explain : bool, default=False
        Adds the columns of `incdt predict --explain` to the inference.
    **options
        Those of Beam's ModelHandler.

    Examples
    --------
    >>> from incdt_core import TreeClassifier
    >>> TreeClassifier().fit({"days_idle": range(200)}, ["stays"] * 150 + ["leaves"] * 50).save("churn")
    1
    >>> from apache_beam.ml.inference.base import RunInference
    >>> import apache_beam as beam
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     results = pipeline | beam.Create([{"days_idle": 180}]) | RunInference(TreeModelHandler("churn"))
    ...     _ = results | beam.Map(lambda result: print(result.inference["prediction"], result.model_id))
    leaves 1
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        version: int | None = None,
        refresh_seconds: float = 60,
        explain: bool = False,
        **options: Any,
    ) -> None:
        # Beam passes over options that it does not know.
        known = {*inspect.signature(ModelHandler.__init__).parameters, "env_vars"} - {"self", "kwargs"}
        for name in options:
            require_known("option of TreeModelHandler named", name, sorted(known))
        super().__init__(**options)
        check_refresh_seconds(refresh_seconds)
        self._store, self._version, self._refresh_seconds = ModelStore(model), version, refresh_seconds
        self._explain = explain
        # A wrong folder shows before the job starts.
        self._store.manifest(version)

    def load_model(self) -> Follower[Predictor]:
        refresh_seconds = self._refresh_seconds if self._version is None else None
        return Follower(ModelVersion(self._store.folder, self._version), self._predictor, refresh_seconds)

    def _predictor(self, stored: ModelVersion) -> Predictor:
        # These read the whole version, so that damage shows here.
        ready_model(stored)
        predictor = Predictor(stored, explains=self._explain)
        predictor.check()
        return predictor

    def run_inference(
        self, batch: Sequence[Any], model: Follower[Predictor], inference_args: Mapping[str, Any] | None = None
    ) -> Iterable[PredictionResult]:
        predictor = model.latest()
        rows = list(map(_record, batch))
        if self._explain or len(rows) >= _LEAST_TABLE_ROWS:
            inferences = predictor.predict(rows_to_score(rows, predictor.stored)).to_pylist()
        else:
            inferences = [_inference(predictor.stored.model, row) for row in rows]
        return [PredictionResult(*pair, str(predictor.stored.version)) for pair in zip(batch, inferences, strict=True)]

    def get_metrics_namespace(self) -> str:
        return NAMESPACE


def _inference(model: Model, row: Row) -> dict[str, Any]:
    scores = model.score_one(row)
    # A regression's one score is its prediction, and has no name of its own.
    return dict(zip(model.output_names, [model.prediction_of(scores), *scores], strict=False))


def _record(example: Any) -> Row:
    if is_batch(example):
        raise InputError(
            f"TreeModelHandler takes dictionaries or named tuples, not {type(example).__name__}. "
            "For Arrow batches, use incdt_transforms.Predict."
        )
    return row_of(example)
