"""Opens a table for a job that reads it once, in file order, and stores no model: `compare` and `prequential`."""

import contextlib
from collections.abc import Iterator, Sequence

from incdt_core.training.tables.job import Plan, Survey, TrainingJob
from incdt_core.training.tables.survey import SurveyStep
from incdt_pipelines.jobs.input_table import open_table
from incdt_pipelines.jobs.runner import Runner
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import find_inputs


@contextlib.contextmanager
def planned_job(inputs: Sequence[str], settings: TrainSettings, runner: Runner) -> Iterator[TrainingJob]:
    found = find_inputs(inputs, settings.where).for_training(settings)
    with runner.scratch() as scratch:
        job = TrainingJob(scratch)
        job.save(Plan.of(settings, open_table(found, scratch, runner, Expected.of(settings))))
        yield job


def survey_of(job: TrainingJob, runner: Runner) -> Survey:
    runner.run_step(SurveyStep(job))
    return job.survey
