"""Draws the reservoir during the one read of a table. Each task leaves its share in the work folder."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from incdt_core.hashing import row_hashes
from incdt_core.learners import learner_type
from incdt_core.learners.reservoir_learner import ReservoirLearner, reservoir_size
from incdt_core.publishing import trained_from
from incdt_core.sampling.reservoir import RESERVOIR_FILE, Reservoir
from incdt_core.steps import Step
from incdt_core.store import Trained
from incdt_core.training.checkpoints import LEARNING
from incdt_core.training.in_order import saved_progress
from incdt_core.training.job import TrainingJob
from incdt_schemas import files
from incdt_schemas.arrays import Array
from incdt_schemas.encoding import NO_LABEL, UNKNOWN_CLASS
from incdt_schemas.errors import InputError
from incdt_schemas.reading.table import Slice
from incdt_schemas.reservoir_size import ReservoirSize


def sampled_batches(job: TrainingJob, task: int, slices: list[Slice]) -> Iterator[tuple[pa.RecordBatch, Array, Array]]:
    """A task's batches, label first, with their classes and hashes. Saves the task's sample after the last."""
    plan, label = job.plan, job.encoding.label
    columns = [label.name, *(column.name for column in job.encoding.columns)]
    reservoir = Reservoir(_size(job))
    reservoir.expect(job.survey.rows, pa.schema(plan.table.fields[name] for name in columns))
    for place, batch in plan.table.read(slices, columns):
        labels, hashes = label.positions(batch.column(0)), row_hashes(plan.settings.seed, place.file, place.rows)
        if (labels == UNKNOWN_CLASS).any():
            raise input_changed()
        reservoir.offer(batch, hashes, labels != NO_LABEL)
        yield batch, labels, hashes
    files.write(job.path("samples", task), reservoir.to_bytes(compress=False))


def merged_samples(job: TrainingJob, task_count: int) -> Reservoir:
    merged = Reservoir(_size(job))
    for task in range(task_count):
        merged.merge(Reservoir.from_bytes(merged.size, files.read(job.path("samples", task))))
    if merged.offered != job.survey.rows:
        raise input_changed()
    return merged


def input_changed() -> InputError:
    return InputError("An input file changed while it was being read. Run again once its writer has finished.")


def _size(job: TrainingJob) -> ReservoirSize:
    settings = job.plan.settings
    return reservoir_size(settings, learner_type(settings.learner), len(job.plan.features))


@dataclass
class SampleStep(Step[tuple[int, list[Slice]], None]):
    """The whole read of a learner that needs only the reservoir, and then its learning."""

    job: TrainingJob

    def is_done(self) -> bool:
        return saved_progress(self.job).current_version() is not None

    def tasks(self) -> list[tuple[int, list[Slice]]]:
        return list(enumerate(self.job.plan.table.tasks(len(self.job.encoding.columns))))

    def run(self, task: tuple[int, list[Slice]]) -> None:
        number, slices = task
        if not files.exists(self.job.path("samples", number)):
            rows = sum(batch.num_rows for batch, *_ in sampled_batches(self.job, number, slices))
            self.job.progress.mark(LEARNING, number, rows)

    def finish(self, results: list[None]) -> None:
        job, reservoir = self.job, merged_samples(self.job, len(results))
        chosen, rows = learner_type(job.plan.settings.learner), reservoir.offered
        assert issubclass(chosen, ReservoirLearner)
        learner = chosen.fitted(job.setup, reservoir)
        notices = learner.notices_after(job.profile.notices, rows, reservoir)
        trained = trained_from(learner, learner.setup, rows, job.plan.table.rows - rows, notices)
        raw_rows = {RESERVOIR_FILE: reservoir.to_bytes()}
        saved_progress(job).publish(Trained(trained.model, trained.training, trained.state, raw_rows))
