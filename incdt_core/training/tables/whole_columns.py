"""Reads a few columns in full, where windows of rows are not enough to give them their codes."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from incdt_core.features.category_counts import (
    CATEGORY_COUNTS_FILE,
    CategoryCounts,
    counts_from_bytes,
    counts_to_bytes,
    fold_key,
    folds_of,
)
from incdt_core.features.category_groups import Coding, FoldedCodes, coded_by_counts
from incdt_core.runtime.hashing import hash_limit, row_hashes
from incdt_core.runtime.threads import map_in_threads, read_ahead
from incdt_core.training.tables.job import Outline, Profile, TrainingJob
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.selection import affordable_bins
from incdt_schemas.columns.values import is_blank, without_dictionaries
from incdt_schemas.sources.table import Slice
from incdt_schemas.storage import files
from incdt_schemas.storage.arrow_files import read_rows, rows_to_bytes

_SAMPLE_ROWS = 1_000_000
# Each holds one column's counts.
_THREADS = 2
# As a file's number, for the hashes of rows that come from the reservoir.
_REGROWN = 2**40


def uniform_sample(job: TrainingJob, name: str) -> pa.Table:
    """The label and one column, in the rows with the lowest hashes."""
    limit, plan = hash_limit(_SAMPLE_ROWS / job.plan.table.rows), job.plan
    taken = (
        batch.filter(plan.row_hashes(place) <= limit) for place, batch in _batches(job, [name], plan.table.everything)
    )
    return pa.concat_tables(without_dictionaries(pa.Table.from_batches([batch])) for batch in taken)


def has_values(job: TrainingJob, name: str) -> bool:
    table = job.plan.table
    return not all(is_blank(batch[0]) for _, batch in table.read(table.everything, [name]))


def leave_counts(job: TrainingJob, outline: Outline, task: int, slices: list[Slice]) -> None:
    def leave(name: str) -> None:
        _add_counts(job, name, fold_key(outline.profile.encoding.columns), counts := CategoryCounts(), slices)
        files.write(_counts_path(job, name, task), rows_to_bytes(counts.settled()))

    map_in_threads(leave, outline.counted, _THREADS)


def code_by_counts(job: TrainingJob, outline: Outline, task_count: int) -> Profile:
    """Gives the counted columns their codes from the counts of all rows, and leaves the counts to be stored."""
    profile = outline.profile
    columns = [profile.encoding.inputs[name] for name in outline.counted]
    plan, label, key = job.plan, job.survey.label, fold_key(profile.encoding.columns)
    counts = counts_from_bytes(job.earlier_raw_rows(CATEGORY_COUNTS_FILE) if plan.continues else None, label)
    bins = affordable_bins(plan.settings, len(plan.features), len(label.classes))

    def coding_of(column: Column) -> Coding:
        own, strata = counts.setdefault(column.name, CategoryCounts()), label.strata
        for task in range(task_count):
            own.merge(read_rows(files.read(_counts_path(job, column.name, task))))
        if not task_count:
            _add_counts(job, column.name, key, own, plan.table.everything)
        if (regrown := job.regrown_rows) is not None:
            own.add(regrown[column.name], strata, strata.positions(regrown[label.name]), regrown_folds(job, key))
        coding = coded_by_counts(column, own, label, bins, is_new=not plan.continues)
        if coding.folded:
            files.write(_folded_path(job, column.name), rows_to_bytes(coding.folded.to_table()))
        if not coding.notice:
            del counts[column.name]
        return coding

    # Once the counts behind a column's groups have been deleted, the groups stay as they are.
    codings = map_in_threads(coding_of, [each for each in columns if not each.groups or each.name in counts], _THREADS)
    if counts:
        files.write(job.path(CATEGORY_COUNTS_FILE), counts_to_bytes(counts))
    recoded = {coding.column.name for coding in codings if len(coding.column.categories) > 1}
    kept = (notice for notice in profile.notices if notice.column not in recoded)
    return profile.replace(
        encoding=profile.encoding.with_columns(coding.column for coding in codings),
        notices=(*kept, *(coding.notice for coding in codings if coding.notice)),
        folded=tuple(coding.column.name for coding in codings if coding.folded),
        fold_key=key,
    )


def _add_counts(job: TrainingJob, name: str, key: Column | None, counts: CategoryCounts, slices: list[Slice]) -> None:
    plan, label = job.plan, job.survey.label.strata
    for place, batch in _batches(job, [name, *filter(None, [plan.settings.id, key.name if key else None])], slices):
        folds = folds_of(batch, plan.settings.id, key, plan.row_hashes(place))
        counts.add(batch[name], label, label.positions(batch.column(0)), folds)


def regrown_folds(job: TrainingJob, key: Column | None) -> Array:
    assert job.regrown_rows is not None
    return folds_of(job.regrown_rows, None, key, row_hashes(0, _REGROWN, range(job.regrown_rows.num_rows)))


class Folding(NamedTuple):
    """Replaces each value that belongs to a group by the group that the other folds give it."""

    columns: list[tuple[Column, FoldedCodes]]

    @classmethod
    def load(cls, job: TrainingJob) -> "Folding":
        folded = (column for column in job.encoding.columns if column.name in job.profile.folded)
        return cls(
            [(each, FoldedCodes.from_table(read_rows(files.read(_folded_path(job, each.name))))) for each in folded]
        )

    def applied(self, batch: pa.RecordBatch, folds: Array) -> pa.RecordBatch:
        for column, folded in self.columns:
            categories = folded.categories_of(column, batch[column.name], folds)
            batch = batch.set_column(batch.schema.get_field_index(column.name), column.name, categories)
        return batch


def _folded_path(job: TrainingJob, name: str) -> str:
    return job.profiled_path("folded", job.plan.features.index(name))


def _counts_path(job: TrainingJob, name: str, task: int) -> str:
    return job.profiled_path("categories", f"{job.plan.features.index(name)}-{task}")


def _batches(job: TrainingJob, names: list[str], slices: list[Slice]) -> Iterator[tuple[Slice, pa.RecordBatch]]:
    return read_ahead(job.plan.table.read(slices, [job.survey.label.name, *names], as_dictionaries=True))
