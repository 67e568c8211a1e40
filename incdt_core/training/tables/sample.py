"""Draws the reservoir during the one read of a table. Each task leaves its share in the work folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from incdt_core.features.category_counts import folds_of
from incdt_core.learners.sample_learner import SampleLearner
from incdt_core.models.model import Model
from incdt_core.quality.curve import sample_trial_points
from incdt_core.quality.drift import reference_rows
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir
from incdt_core.runtime.steps import Step, threads_within
from incdt_core.store.publishing import scoring_model, trained_from
from incdt_core.store.versions import Trained
from incdt_core.training.tables.checkpoints import LEARNING
from incdt_core.training.tables.deriving import Learnt
from incdt_core.training.tables.in_order import saved_progress
from incdt_core.training.tables.job import TrainingJob
from incdt_core.training.tables.whole_columns import Folding
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.label import NO_LABEL, UNKNOWN_CLASS
from incdt_schemas.errors import InputError
from incdt_schemas.records.reservoir_size import AUTO, ReservoirSize
from incdt_schemas.sources.table import Slice
from incdt_schemas.storage import files


class SampledBatch(NamedTuple):
    # The label, and then the encoding's columns.
    cells: pa.RecordBatch
    labels: Array
    hashes: Array
    is_judged: Array
    # What the encoded rows keep beside their classes, by name.
    tail: Arrays

    def slice(self, start: int, length: int) -> "SampledBatch":
        rows = slice(start, start + length)
        tail = {name: cells[rows] for name, cells in self.tail.items()}
        return SampledBatch(
            self.cells.slice(start, length), self.labels[rows], self.hashes[rows], self.is_judged[rows], tail
        )


def sampled_batches(job: TrainingJob, task: int, slices: list[Slice]) -> Iterator[tuple[Slice, SampledBatch]]:
    """A task's batches. Saves the task's sample after the last."""
    plan, label = job.plan, job.encoding.label
    columns = [label.name, *(column.sample_name for column in job.encoding.columns)]
    folding, learnt, derived = Folding.load(job), Learnt(job), [each.sample_name for each in job.encoding.derived]
    has_folds, kept = "fold" in plan.row_fields, [label.name, *job.encoding.inputs, *label.columns[1:]]
    needs_hashes = has_folds or plan.judged_share or derived
    sides = [plan.settings.id] if (needs_hashes or folding.columns) and plan.settings.id else []
    sides += [str(plan.settings.time)] if job.profile.ordering.starts else []
    reservoir = Reservoir(_size(job))
    reservoir.expect(job.survey.rows, pa.schema(plan.table.fields[name] for name in kept))
    for place, with_ids in plan.table.read(slices, list(dict.fromkeys([*kept, *sides])), as_dictionaries=True):
        labels, hashes = label.positions(with_ids.column(0)), plan.row_hashes(place)
        if (labels == UNKNOWN_CLASS).any():
            raise input_changed()
        is_judged, tail = np.zeros(with_ids.num_rows, np.bool_), {}
        if needs_hashes:
            held = plan.holdout_hashes(place, with_ids)
            is_judged = plan.is_judged(place.file, np.arange(place.rows.start, place.rows.stop), held)
            tail = {"fold": held.astype(np.uint8)} if has_folds else {}
            with_ids = learnt.of(with_ids, held, is_judged) if derived else with_ids
        batch = with_ids.select([*kept, *derived]) if sides else with_ids
        reservoir.offer(batch, hashes, labels != NO_LABEL)
        if not label.is_plain:
            outcomes = label.outcomes(batch, labels)
            tail |= {
                name: outcomes[:, at]
                for at, name in enumerate(("target", "weight"))
                if (label.regression, label.weights)[at]
            }
        if derived or not label.is_plain:
            batch = batch.select(columns)
        if folding.columns:
            batch = folding.applied(batch, folds_of(with_ids, plan.settings.id, job.profile.fold_key, hashes))
        yield place, SampledBatch(batch, labels, hashes, is_judged, tail)
    files.write(job.path(job.own("samples"), task), reservoir.to_bytes(compress=False))


def merged_samples(job: TrainingJob, task_count: int) -> Reservoir:
    """The tasks' samples, with that of the version which the run builds on."""
    merged = Reservoir.from_bytes(_size(job), job.earlier_raw_rows(RESERVOIR_FILE))
    if job.regrown_rows is not None and (job.encoding.derived or job.current.model.encoding.derived):
        # Their features have been chosen and worked out again.
        merged = Reservoir(merged.size)
        hashes = Reservoir.from_bytes(ReservoirSize(), job.earlier_raw_rows(RESERVOIR_FILE)).hashes
        merged.offer(Learnt(job).regrown(), hashes)
    offered_before = merged.offered
    for content in job.fetched(files.read, (job.path(job.own("samples"), task) for task in range(task_count))):
        merged.merge(Reservoir.from_bytes(merged.size, content))
    if merged.offered - offered_before != job.survey.rows:
        raise input_changed()
    return merged


def input_changed() -> InputError:
    return InputError("An input file changed while it was being read. Run again once its writer has finished.")


def _size(job: TrainingJob) -> ReservoirSize:
    size = job.plan.learner_type.reservoir_size(job.plan.settings, len(job.plan.features))
    if size.is_off and job.plan.learner_type.reads_passing_rows:
        # Drawn for the reference histograms, and not stored.
        return ReservoirSize(rows=reference_rows(len(job.plan.features)))
    if job.encoding.statistics and job.plan.settings.reservoir == AUTO:
        # Learnt values and pseudonyms make a row longer.
        return size._replace(bytes=2 * size.bytes)
    return size


@dataclass
class SampleStep(Step[tuple[int, list[Slice]], None]):
    """The whole read of a learner that needs only the reservoir, and then its learning."""

    job: TrainingJob

    @property
    def most_threads(self) -> int:
        plan = self.job.plan
        return threads_within(plan.settings.memory, plan.table.reading_bytes(len(plan.features)))

    def is_done(self) -> bool:
        return saved_progress(self.job).current_version() is not None

    def tasks(self) -> list[tuple[int, list[Slice]]]:
        return list(enumerate(self.job.plan.table.tasks(len(self.job.encoding.columns))))

    def run(self, task: tuple[int, list[Slice]]) -> None:
        number, slices = task
        if not files.exists(self.job.path("judged", number)):
            rows, judged = 0, []
            for _, batch in sampled_batches(self.job, number, slices):
                rows += len(batch.labels)
                judged.append(batch.hashes[batch.is_judged])
            files.write(self.job.path("judged", number), np.concatenate(judged).astype("<u8").tobytes())
            self.job.progress.mark(LEARNING, number, rows)

    def finish(self, results: list[None]) -> None:
        job, reservoir = self.job, merged_samples(self.job, len(results))
        rows = job.plan.rows_before + job.survey.rows
        if job.plan.judged_share:
            judged = b"".join(files.read(job.path("judged", task)) for task in range(len(results)))
            job.save_candidate(self._model_of(reservoir, ~np.isin(reservoir.hashes, np.frombuffer(judged, "<u8"))))
        learner = self._fitted(reservoir)
        notices = learner.notices_after(job.profile.notices, rows, reservoir)
        trained = trained_from(learner, learner.setup, rows, job.skipped_rows, notices)
        places, rates = np.arange(len(reservoir.hashes)), job.plan.settings.sampling_rates
        curve = sample_trial_points(reservoir.table, rates, lambda part: self._model_of(reservoir, places < part))
        training, raw_rows = trained.training.replace(curve=tuple(curve)), {RESERVOIR_FILE: reservoir.to_bytes()}
        saved_progress(job).publish(Trained(trained.model, training, trained.state, raw_rows))

    def _fitted(self, reservoir: Reservoir) -> SampleLearner:
        return cast(type[SampleLearner], self.job.plan.learner_type).fitted(self.job.setup, reservoir)

    def _model_of(self, reservoir: Reservoir, is_taken: Array) -> Model:
        """From some of the sample's rows, or from all if none is taken."""
        part = Reservoir(reservoir.size)
        part.offer(reservoir.table, reservoir.hashes, is_taken if is_taken.any() else None)
        learner = self._fitted(part)
        return scoring_model(learner, learner.setup)
