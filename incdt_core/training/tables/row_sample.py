"""A bounded sample of a table's labelled rows, on which the gate judges and recent models are fitted."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from incdt_core.features.batch_encoder import BatchEncoder
from incdt_core.features.derived.learnt_values import with_unknown_values
from incdt_core.features.row_layout import WORD_BYTES
from incdt_core.learners.forgetting.memory import forgets
from incdt_core.learners.forgetting.periods import Clock, Period
from incdt_core.learners.registry import learner_type
from incdt_core.learners.rounds import RoundsLearner
from incdt_core.rows.clusters import COPY_SAMPLE_FILE, ClusterSample
from incdt_core.rows.reservoir import joined_tables, with_columns
from incdt_core.runtime.hashing import value_hashes
from incdt_core.runtime.steps import Step, threads_within
from incdt_core.store.versions import ModelVersion
from incdt_core.training.tables.job import Plan, TrainingJob
from incdt_schemas import arrays
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import NO_LABEL, Label
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.columns.times import latest_of, times_of
from incdt_schemas.columns.values import is_present
from incdt_schemas.sources.table import Slice
from incdt_schemas.storage import files
from incdt_schemas.storage.arrow_files import read_rows, rows_to_bytes

SAMPLING = "sampling"
_MOST_ROWS = 250_000
_MOST_CELLS = 16_000_000
# Enough to judge a small file among large ones by itself.
_ROWS_OF_A_FILE = 2000


class RowSample(NamedTuple):
    table: pa.Table
    # By row: its file's position in the table, its own in that file, its rank from 0 to 1, and its holdout's hash.
    files: Array
    positions: Array
    ranks: Array
    hashes: Array
    # Whether a fair sample of all the files holds it.
    is_fair: Array
    # For regression: the lowest and the highest target of all rows in its batch.
    extremes: Array

    @classmethod
    def load(cls, job: TrainingJob, label: Label, name: str = "sample") -> Self:
        sample = cls._joined([job.path(name, "all")], job)
        return sample.take(label.positions(sample.table[label.name]) != NO_LABEL)

    @classmethod
    def _joined(cls, paths: Sequence[str], job: TrainingJob) -> Self:
        parts = list(job.fetched(lambda path: (files.read(path), files.read(f"{path}.npz")), paths))
        by_row = [arrays.unpack(content) for _, content in parts]
        table = joined_tables([read_rows(content) for content, _ in parts])
        return cls(table, *(np.concatenate([each[name] for each in by_row]) for name in cls._fields[1:]))

    def __bool__(self) -> bool:
        return self.table.num_rows > 0

    def save(self, path: str) -> None:
        files.write(f"{path}.npz", arrays.pack(dict(zip(self._fields[1:], self[1:], strict=True))))
        files.write(path, rows_to_bytes(self.table))

    def take(self, is_taken: Array) -> Self:
        return (
            self if is_taken.all() else type(self)(self.table.filter(is_taken), *(each[is_taken] for each in self[1:]))
        )

    def has_rows_of(self, other: Self) -> bool:
        return np.array_equal(self.files, other.files) and np.array_equal(self.positions, other.positions)

    def fair_part(self, of_files: Collection[int]) -> Self:
        return self.take(self.is_fair & np.isin(self.files, list(of_files)))

    def farthest(self, label: Label) -> float:
        return float(np.abs(self.extremes - label.regression.middle).max(initial=0)) if label.regression else 0.0

    def share_learnt_by(self, version: ModelVersion) -> float:
        """By their contents, which a run in rounds and a run in order hash in different ways."""
        encoding, training = version.model.encoding, version.manifest.training
        names = list(encoding.inputs)
        table = with_columns(self.table, names).select(names).combine_chunks()
        if not (names and table.num_rows):
            return 0.0
        # Derived features have no part in a row's hash.
        table = with_unknown_values(encoding, table).select([column.sample_name for column in encoding.columns])
        ways = [value_hashes(encoding.values(table), np.flatnonzero(encoding.identifying))]
        if issubclass(learner := learner_type(training.settings.learner), RoundsLearner):
            layout = learner.row_layout(encoding)
            cells = np.zeros((table.num_rows, layout.cell_count + -layout.cell_count % WORD_BYTES), np.uint8)
            ways.append(BatchEncoder(encoding, layout).encode(table.to_batches()[0], cells))
        stored = version.store.read_optional(version.manifest, COPY_SAMPLE_FILE)
        learnt = ClusterSample.from_bytes(COPY_SAMPLE_FILE, stored, encoding.label)
        return max(learnt.share_of(hashes, training.rows + training.skipped_rows) for hashes in ways)

    def period(self) -> Period:
        return Period(self.table, self.ranks, self.hashes.astype(np.uint8))


@dataclass
class SampleRowsStep(Step[tuple[int, list[Slice]], str]):
    job: TrainingJob
    # Beside those that the run itself reads.
    columns: Sequence[str] = ()
    # None for all of them.
    of_files: Collection[int] | None = None
    stem = "sample"

    def is_done(self) -> bool:
        return files.exists(self.job.path(self.stem, "all"))

    @property
    def most_threads(self) -> int:
        plan = self.job.plan
        return threads_within(plan.settings.memory, plan.table.reading_bytes(len(self._columns)))

    def tasks(self) -> list[tuple[int, list[Slice]]]:
        plan, wanted = self.job.plan, set(self._files)
        tasks = ([piece for piece in task if piece.file in wanted] for task in plan.table.tasks(len(plan.features)))
        return list(enumerate(filter(None, tasks)))

    def run(self, task: tuple[int, list[Slice]]) -> str:
        (number, slices), plan, parts = task, self.job.plan, []
        share = self._most_rows / max(sum(plan.table.files[at].rows for at in self._files), 1)
        least_rows = min(_ROWS_OF_A_FILE, self._most_rows / len(self._files))
        for place, batch in plan.table.read(slices, self._columns):
            ranks, is_labelled = plan.row_hashes(place) / 2**64, is_present(batch.column(0))
            is_fair = ranks < self._chances(batch, share)
            (taken,) = (is_labelled & (is_fair | (ranks < least_rows / plan.table.files[place.file].rows))).nonzero()
            extremes = np.zeros((len(taken), 2))
            if plan.settings.task == "regression" and len(taken):
                targets = targets_of(batch.column(0), plan.settings.label)
                extremes[:] = np.fmin.reduce(targets), np.fmax.reduce(targets)
            where = np.full(len(taken), place.file), place.rows.start + taken
            hashes = plan.holdout_hashes(place, batch)[taken]
            parts.append(RowSample(pa.table(batch.take(taken)), *where, ranks[taken], hashes, is_fair[taken], extremes))
        tables, *by_row = zip(*parts, strict=True)
        RowSample(pa.concat_tables(tables), *map(np.concatenate, by_row)).save(path := self.job.path(self.stem, number))
        self.job.progress.mark(SAMPLING, number, sum(len(piece.rows) for piece in slices))
        return path

    def finish(self, results: list[str]) -> None:
        RowSample._joined(results, self.job).save(self.job.path(self.stem, "all"))

    def _chances(self, batch: pa.RecordBatch, share: float) -> Array | float:
        return share

    @property
    def _files(self) -> Collection[int]:
        return range(len(self.job.plan.table.files)) if self.of_files is None else self.of_files

    @property
    def _columns(self) -> list[str]:
        plan, settings = self.job.plan, self.job.plan.settings
        names = [settings.label, *settings.side_columns, *plan.features, *self.columns]
        return [name for name in dict.fromkeys(names) if name in plan.table.fields and name not in plan.table.conflicts]

    @property
    def _most_rows(self) -> int:
        return min(_MOST_CELLS // len(self._columns), _MOST_ROWS)


def starts_in_time(plan: Plan) -> bool:
    """Whether a fresh start has a clock, by which to find its own later rows."""
    has_clock = plan.settings.time is not None or bool(plan.retraining and plan.retraining.nights)
    return has_clock and forgets(plan.settings) and not (plan.builds_on_version or plan.keeps_order)


class SampleTimesStep(SampleRowsStep):
    def is_done(self) -> bool:
        return not starts_in_time(self.job.plan) or super().is_done()


class SampleLatestStep(SampleTimesStep):
    """Where a half-life is set, a fair sample of a long table would hold few of the rows that still count."""

    stem = "latest"

    def is_done(self) -> bool:
        plan = self.job.plan
        return super().is_done() or plan.settings.half_life == "auto" or plan.table.rows <= self._most_rows

    def run(self, task: tuple[int, list[Slice]]) -> str:
        settings, fair = self.job.plan.settings, RowSample.load(self.job, self.job.survey.label).table
        self._clock = Clock.of(settings, fair.schema)
        self._now = latest_of(times := times_of(fair[settings.time], str(settings.time)))
        self._mean_chance = math.fsum(self._left(times)) / max(len(times), 1)
        return super().run(task)

    def _left(self, times: Array | float) -> Array:
        return np.exp2(-np.round(np.clip((self._now - times) / self._clock.half_lives[0], 0, 200), 3))

    def _chances(self, batch: pa.RecordBatch, share: float) -> Array | float:
        return self._left(self._clock.times(batch)) * min(share / max(self._mean_chance, 1e-300), 1)
