"""Trains on a PCollection inside a user's own pipeline."""

import dataclasses
import logging
import os
import uuid
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from incdt_core.learners.registry import learner_type, resolve_settings
from incdt_core.learners.rounds import RoundsLearner
from incdt_core.store.versions import ModelStore
from incdt_core.training.tables.gating import judged_training
from incdt_core.training.tables.in_process import finished
from incdt_core.training.tables.job import TrainingJob
from incdt_core.training.tables.validation import validated
from incdt_schemas.errors import InputError
from incdt_schemas.storage import files
from incdt_transforms.stages.spill import SpillTable
from incdt_transforms.stages.tables import LearnTable


class Train(beam.PTransform):
    """Trains on a bounded PCollection of Arrow batches, dictionaries or `beam.Row`s. Emits the new version's number.

    The same batches, or the same single rows, give the same model in any order and on any number of workers. Where the
    folder has a current version, the gate may hold the new one back, and logs a warning.

    Parameters
    ----------
    model : str or path
        The model's folder.
    label : str
        The column to predict.
    shards : int, default=1
        How many pieces to divide the work into. It never changes the model.
    work_dir : str or path, optional
        The folder for temporary files. By default, Beam's `temp_location`, or else one beside the model's.
    **settings
        The keys of `incdt train --set`.

    Examples
    --------
    >>> rows = [{"days_idle": days, "leaves": days >= 150} for days in range(200)]
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     _ = pipeline | beam.Create(rows) | Train("churn", label="leaves") | beam.Map(print)
    1
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        label: str,
        shards: int = 1,
        work_dir: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._settings = resolve_settings({"label": label, **settings})
        if self._settings.keep_order or self._settings.where:
            raise InputError("A PCollection has no order and no partitions. Leave out keep_order and where.")
        if shards < 1:
            raise InputError(f"shards is {shards}. Pass 1 or more.")
        self._store, self._shards, self._work_dir = ModelStore(model), shards, work_dir
        files.require_claims(self._store.folder)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        if not batches.is_bounded:
            raise InputError("Train needs all of its rows, and this PCollection has no end. Use LearnStream.")
        temp_location = batches.pipeline.options.view_as(GoogleCloudOptions).temp_location
        parent = files.absolute(self._work_dir or temp_location or self._store.work_folder)
        job = TrainingJob(files.join(parent, f"transform-{uuid.uuid4().hex}"))
        learner = learner_type(self._settings.learner)
        passes = learner.most_passes(self._settings) if issubclass(learner, RoundsLearner) else 1
        # A graph is fixed before the rows are counted, so it holds every round that a table might need.
        rounds, is_local = range(self._settings.max_rounds + passes), isinstance(batches.pipeline.runner, FnApiRunner)
        return (
            batches
            | "Spill" >> SpillTable(job, self._settings, self._shards)
            | LearnTable(job, self._settings, self._shards, rounds, has_one_worker=is_local)
            | "Publish" >> beam.Map(_publish, job, self._store)
            | "Commit" >> beam.Reshuffle()
            | "Clean" >> beam.Map(_clean, job, self._store)
        )


def _publish(_: Any, job: TrainingJob, store: ModelStore) -> int:
    """A runner may repeat this after any of its writes, and even after the work folder is gone."""
    trained = judged_training(validated(finished(job), job), job, store)
    run = job.folder.rpartition("/")[2]
    with store.writing():
        promoted = [event.version for event in store.events() if event.run == run]
        stored, mark = store.versions(), job.path("newest-version-before")
        if not files.exists(mark):
            files.write(mark, str(max(stored, default=0)).encode(), durable=True)
        newest_before = int(files.read(mark))
        own = (version for version in stored if version in promoted or version > newest_before)
        same = (version for version in own if store.manifest(version).fingerprint == trained.model.fingerprint)
        # The spilled files are about to go, so they have no place in a ledger.
        unlisted = dataclasses.replace(trained, training=trained.training.replace(ledger=()))
        version = next(same, None) or store.publish(unlisted, promote=False).version
        if (gate := store.manifest(version).training.gate) and not gate.passed:
            if version not in promoted:
                store.log(store.event("hold", version=version, reason=gate.reason, run=run))
            logging.getLogger(__name__).warning("Version %d is held back. %s", version, gate.reason)
        elif version not in promoted:
            store.promote(version, store.event("promote", version=version, reason="Trained in a pipeline.", run=run))
    return version


def _clean(version: int, job: TrainingJob, store: ModelStore) -> int:
    job.remove()
    store.remove_empty_work_folder()
    return version
