"""Runs the steps of `incdt train` on a frame, one after another in this process, with no Beam."""

import dataclasses
import tempfile
from typing import Any

import pyarrow as pa

from incdt_core.steps import MOST_READING_THREADS, Step
from incdt_core.store import Trained
from incdt_core.threads import map_in_threads
from incdt_core.training.encode import EncodeStep
from incdt_core.training.head_start import grow_head
from incdt_core.training.in_order import learn_in_order
from incdt_core.training.job import Plan, TrainingJob, is_learnt_from_sample, is_learnt_in_order
from incdt_core.training.lone_rounds import learn_rounds_alone
from incdt_core.training.profile import ProfileStep
from incdt_core.training.result import collect
from incdt_core.training.sample import SampleStep
from incdt_core.training.survey import SurveyStep
from incdt_schemas import files
from incdt_schemas.reading.frames import FrameTable
from incdt_schemas.settings import TrainSettings


def train_frame(frame: pa.Table, settings: TrainSettings) -> Trained:
    with tempfile.TemporaryDirectory(prefix="incdt-") as folder:
        job = TrainingJob(folder)
        files.write(job.path("frame"), b"")
        # Set and not saved, since it holds the rows.
        job.plan = Plan.of(settings, FrameTable.of(frame, job.path("frame")))
        _learn(job)
        trained = collect(job)
    # No later run can be given the same frame as a file, so it has no place in a ledger.
    return dataclasses.replace(trained, training=trained.training.replace(ledger=()))


def _learn(job: TrainingJob) -> None:
    plan = job.plan
    _run(SurveyStep(job))
    if is_learnt_from_sample(plan.settings):
        _run(ProfileStep(job), SampleStep(job))
    elif is_learnt_in_order(plan.settings):
        learn_in_order(job)
    else:
        _run(ProfileStep(job), EncodeStep(job))
        grow_head(job, shards=1)
        learn_rounds_alone(job)


def _run(*steps: Step[Any, Any]) -> None:
    for step in steps:
        step.finish(map_in_threads(step.run, step.tasks(), MOST_READING_THREADS))
