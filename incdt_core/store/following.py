"""Opens a stored model for scoring, and follows its promotions and rollbacks."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, cast

import pyarrow as pa

from incdt_core.models.model import Model
from incdt_core.store.versions import ModelVersion
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.errors import InputError

Scorer = TypeVar("Scorer")
# A store that is out of reach is tried for minutes, and no request should wait for that.
_MOST_WAITING_SECONDS = 2
_logger = logging.getLogger("incdt.following")


class Follower(Generic[Scorer]):
    """What `load` makes of a store's current version. Threads may share it. With no `refresh_seconds` it stays."""

    def __init__(
        self, stored: ModelVersion, load: Callable[[ModelVersion], Scorer], refresh_seconds: float | None
    ) -> None:
        self._stored = stored
        self._load = load
        self._scorer = load(stored)
        self._refresh_seconds = float("inf") if refresh_seconds is None else refresh_seconds
        self._due = time.monotonic() + self._refresh_seconds
        self._starting = threading.Lock()
        self._refreshing = threading.Thread()

    def latest(self) -> Scorer:
        """The first caller who finds a refresh due waits for it. The others go on with the version in hand."""
        if time.monotonic() >= self._due:
            with self._starting:
                if self._refreshing.is_alive() or time.monotonic() < self._due:
                    return self._scorer
                self._refreshing = refreshing = threading.Thread(target=self._refresh, daemon=True)
                refreshing.start()
            refreshing.join(_MOST_WAITING_SECONDS)
        return self._scorer

    def _refresh(self) -> None:
        try:
            stored = ModelVersion(self._stored.store.folder)
            # Not by number, which starts again in a folder that has been replaced.
            if stored.manifest.created != self._stored.manifest.created:
                self._scorer = self._load(stored)
                self._stored = stored
        except (InputError, OSError) as error:
            _logger.warning("Still scoring with version %d. %s", self._stored.version, error)
        finally:
            self._due = time.monotonic() + self._refresh_seconds


def check_refresh_seconds(seconds: float) -> None:
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise InputError(f"refresh_seconds is {seconds!r}. Pass a number, 0 or more.")


@Model.register
class FollowedModel:
    """Stands for the current version. The methods that score are its own, so that one kept in a variable follows."""

    def __init__(self, folder: str | os.PathLike[str], refresh_seconds: float) -> None:
        stored = ModelVersion(folder)
        self._arguments = stored.store.folder, refresh_seconds
        self.current = Follower(stored, ready_model, refresh_seconds).latest

    def __reduce__(self) -> tuple[Any, ...]:
        return FollowedModel, self._arguments

    def __getattr__(self, name: str) -> Any:
        return getattr(self.current(), name)

    def predict(self, rows: Batch, *arguments: Any, **options: Any) -> pa.Table:
        return self.current().predict(rows, *arguments, **options)

    def predict_proba(self, rows: Batch) -> Array:
        return self.current().predict_proba(rows)

    def predict_one(self, row: Mapping[str, Any]) -> Any:
        return self.current().predict_one(row)

    def predict_proba_one(self, row: Mapping[str, Any]) -> dict[Any, float]:
        return self.current().predict_proba_one(row)


def _model_of(stored: ModelVersion) -> Model:
    stored.model.warns_of_unseen = True
    stored.model.version = stored.version
    return stored.model


def ready_model(stored: ModelVersion) -> Model:
    """It has scored a row, so that no request waits for its tables or its compiled code."""
    model = _model_of(stored)
    model.score_one(dict.fromkeys(model.columns))
    return model


def load_model(
    folder: str | os.PathLike[str], version: int | None = None, *, refresh_seconds: float | None = None
) -> Model:
    """Opens a stored model for scoring.

    Parameters
    ----------
    folder : str or path
        The model's folder, on a disk or in an object store.
    version : int, optional
        By default, the current one.
    refresh_seconds : float, optional
        Follows promotions and rollbacks, by looking for another current version this often.

    Examples
    --------
    >>> from incdt_core import TreeClassifier
    >>> TreeClassifier().fit({"days_idle": range(200)}, ["stays"] * 150 + ["leaves"] * 50).save("churn")
    1
    >>> load_model("churn").predict(pa.table({"days_idle": [3, 180]}))["prediction"].to_pylist()
    ['stays', 'leaves']
    >>> load_model("churn", refresh_seconds=60).predict_one({"days_idle": 180})
    'leaves'
    """
    if refresh_seconds is None:
        return _model_of(ModelVersion(folder, version))
    check_refresh_seconds(refresh_seconds)
    if version is not None:
        raise InputError("A fixed version cannot follow the current one. Pass version or refresh_seconds.")
    return cast(Model, FollowedModel(folder, refresh_seconds))
