"""Measures a finished model on rows that it has not learnt: those of `--holdout`, or the table of `--validation`."""

import dataclasses
from collections.abc import Callable
from typing import Any

from incdt_core.runtime.steps import run_in_process
from incdt_core.scoring.table_steps import EvaluateStep
from incdt_core.store.versions import ModelStore, ModelVersion, Trained
from incdt_core.training.tables.job import TrainingJob
from incdt_schemas.errors import InputError
from incdt_schemas.sources.table import Table
from incdt_schemas.storage import files


def validated(
    trained: Trained, job: TrainingJob, table: Table | None = None, run: Callable[[Any], None] = run_in_process
) -> Trained:
    """With its measures on `table`, or else on the job's holdout, if it has one."""
    training = trained.training
    if (holdout := job.plan.table.holdout) and holdout.shows_held:
        # A window of time, which took the older rows for ones without a label.
        trained, holdout = dataclasses.replace(trained, training=(training := training.replace(skipped_rows=0))), None
    if holdout:
        table = job.plan.table.replace(holdout=holdout.replace(shows_held=True))
    if table is None:
        return trained
    # Workers load a model from a store, and this one is not yet in the user's.
    store = ModelStore(job.path("candidate"))
    stored = ModelVersion(store.folder, store.publish(Trained(trained.model, training, state={})).version)
    files.remove_folder(job.path("validation", "progress"))
    measures = EvaluateStep.for_validation(stored, table).result_on(table, job.path("validation"), run)
    del measures["version"]
    if holdout:
        if not measures["rows"]:
            raise InputError(f"--holdout {holdout.share:g} drew no labelled row. Raise it, or leave it out.")
        # Training took the held rows for ones without a label.
        training = training.replace(skipped_rows=training.skipped_rows - measures["rows"])
    return dataclasses.replace(trained, training=training.replace(metrics={"validation": measures}))
