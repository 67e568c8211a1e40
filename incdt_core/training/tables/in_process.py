"""Runs the steps of `incdt train` on a frame, one after another in this process, with no Beam."""

import dataclasses
import tempfile

import pyarrow as pa

from incdt_core.runtime.compiling_ahead import compiling_ahead
from incdt_core.store.versions import Trained
from incdt_core.training.tables.job import Plan, TrainingJob
from incdt_core.training.tables.later_rows import with_later_rows
from incdt_core.training.tables.result import collect
from incdt_core.training.tables.sorted_rows import shuffled_if_sorted
from incdt_core.training.tables.stages import run_alone, stages_of
from incdt_core.training.tables.validation import validated
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.frames import FrameTable


def train_frame(frame: pa.Table, settings: TrainSettings) -> Trained:
    with tempfile.TemporaryDirectory(prefix="incdt-") as folder, compiling_ahead(settings):
        job = TrainingJob(folder)
        # Set and not saved, since it holds the rows.
        job.plan = Plan.of(settings, FrameTable.of(frame)).holding_out()
        job.plan = shuffled_if_sorted(job)
        run_alone(stages_of(job, job.plan.settings, 1, range(job.plan.rounds + 1)))
        trained = validated(finished(job), job)
    # No later run can be given the same frame as a file, so it has no place in a ledger.
    return dataclasses.replace(trained, training=trained.training.replace(ledger=()))


def finished(job: TrainingJob) -> Trained:
    """What any run on a table has learnt."""
    return with_later_rows(collect(job), job, train_frame)
