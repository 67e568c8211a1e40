"""A model handler for Beam's RunInference."""

import inspect
import logging
import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from apache_beam.ml.inference.base import ModelHandler, PredictionResult

from incdt_core.scoring.predictor import Predictor
from incdt_core.store.versions import ModelStore, ModelVersion
from incdt_schemas.errors import InputError, require_known
from incdt_transforms.stages.elements import Row, is_batch, row_of, rows_to_score
from incdt_transforms.stages.metrics import NAMESPACE

_logger = logging.getLogger(__name__)


class FollowedModel:
    """A worker's copy of a store's current version, or of one fixed version. The worker's threads share it."""

    def __init__(self, store: ModelStore, version: int | None, refresh_seconds: float, explain: bool) -> None:
        self._explain = explain
        self._store, self._follows, self._refresh_seconds = store, version is None, refresh_seconds
        self._loaded, self._checked_at = self._load(version), time.monotonic()
        self._lock = threading.Lock()

    def latest(self) -> Predictor:
        with self._lock:
            if self._follows and time.monotonic() - self._checked_at >= self._refresh_seconds:
                self._checked_at = time.monotonic()
                try:
                    if self._store.current_version() != self._loaded.stored.version:
                        self._loaded = self._load(None)
                except (InputError, OSError) as error:
                    # A store that is damaged or out of reach must not stop a job that has a whole model.
                    _logger.warning("Still scoring with version %d. %s", self._loaded.stored.version, error)
            return self._loaded

    def _load(self, version: int | None) -> Predictor:
        predictor = Predictor(ModelVersion(self._store.folder, version), explains=self._explain)
        # This reads the whole version, so that damage shows here.
        predictor.check()
        predictor.stored.model.warns_of_unseen = True
        return predictor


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
        if not refresh_seconds >= 0:
            raise InputError(f"refresh_seconds is {refresh_seconds}. Pass 0 or more.")
        self._store, self._version, self._refresh_seconds = ModelStore(model), version, refresh_seconds
        self._explain = explain
        # A wrong folder shows before the job starts.
        self._store.manifest(version)

    def load_model(self) -> FollowedModel:
        return FollowedModel(self._store, self._version, self._refresh_seconds, self._explain)

    def run_inference(
        self, batch: Sequence[Any], model: FollowedModel, inference_args: Mapping[str, Any] | None = None
    ) -> Iterable[PredictionResult]:
        predictor = model.latest()
        inferences = predictor.predict(rows_to_score(list(map(_record, batch)), predictor.stored)).to_pylist()
        return [PredictionResult(*pair, str(predictor.stored.version)) for pair in zip(batch, inferences, strict=True)]

    def get_metrics_namespace(self) -> str:
        return NAMESPACE


def _record(example: Any) -> Row:
    if is_batch(example):
        raise InputError(
            f"TreeModelHandler takes dictionaries or named tuples, not {type(example).__name__}. "
            "For Arrow batches, use incdt_transforms.Predict."
        )
    return row_of(example)
