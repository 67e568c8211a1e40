"""What a run in order remembers of all its rows so far, beside what its learner does."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from incdt_core.features.category_counts import (
    CATEGORY_COUNTS_FILE,
    CategoryCounts,
    counts_from_bytes,
    counts_to_bytes,
    fold_key,
    folds_of,
)
from incdt_core.features.category_groups import coded_by_counts, grouped_notice
from incdt_core.features.profiling import has_spare_codes
from incdt_core.learners.protocols import Setup
from incdt_core.learners.registry import learner_type
from incdt_core.rows.clusters import (
    COPY_SAMPLE_FILE,
    ID_SAMPLE_FILE,
    ClusterSample,
    copies_notice,
    id_notices,
    sampled_contents,
    sampled_ids,
)
from incdt_core.rows.id_correlation import allowing_for_copies, with_id_correlations
from incdt_core.rows.labelled import Rows, ids_in
from incdt_core.runtime.hashing import row_hashes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import UNSEEN_CATEGORY
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind, is_present
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.settings import TrainSettings


class Trace(NamedTuple):
    """What some rows add to a history. A shard can make it for the merger."""

    rows: int
    # The sampled rows' contents, hashed, and the names of their classes.
    contents: Array
    classes: pa.Array
    # The same for the sampled ids.
    ids: tuple[Array, pa.Array]
    # The label, and the columns that have run out of codes. And the rows' folds.
    crowded: pa.Table
    folds: Array

    @classmethod
    def of(cls, table: pa.Table, rows: Rows, bins: int | None, rows_before: int) -> Self:
        """`bins` is None where no values are grouped."""
        encoding, count = rows.encoding, table.num_rows
        contents, classes = sampled_contents(rows, rows_before + count)
        inputs = encoding.inputs.values()
        names = [each.name for each in inputs if each.is_categorical and bins and not has_spare_codes(each, bins)]
        folds = np.zeros(0, np.int64)
        if names:
            places = row_hashes(0, 0, range(rows_before, rows_before + count))
            folds = folds_of(table, None, fold_key(encoding.columns), places)
        return cls(
            count,
            contents,
            classes,
            sampled_ids(rows, rows_before + count),
            table.select([encoding.label.name, *names]),
            folds,
        )


class History:
    """Samples of contents and of ids, which show repeats, and the counts of columns with more values than codes."""

    def __init__(self) -> None:
        self.copies = ClusterSample(COPY_SAMPLE_FILE)
        self._ids: ClusterSample | None = None
        self._counts: dict[str, CategoryCounts] = {}

    @classmethod
    def from_files(cls, raw_rows: Mapping[str, bytes], label: Label) -> Self:
        history = cls()
        history.copies = ClusterSample.from_bytes(COPY_SAMPLE_FILE, raw_rows.get(COPY_SAMPLE_FILE), label)
        if ID_SAMPLE_FILE in raw_rows:
            history._ids = ClusterSample.from_bytes(ID_SAMPLE_FILE, raw_rows[ID_SAMPLE_FILE], label)
        history._counts = counts_from_bytes(raw_rows.get(CATEGORY_COUNTS_FILE), label)
        return history

    def to_files(self, rows: int) -> dict[str, bytes]:
        counts = {CATEGORY_COUNTS_FILE: counts_to_bytes(self._counts)} if self._counts else {}
        return {sample.name: sample.to_bytes(rows) for sample in (self.copies, self._ids) if sample} | counts

    def id_effect(self, label: Label, rows: int) -> tuple[float, float]:
        """Rows an id, and the design effect."""
        return self._ids.design_effect(label, rows) if self._ids else (1.0, 1.0)

    def allowed_for(self, setup: Setup, recent: pa.Table, rows: int) -> Setup:
        """With the design effect that so many rows have shown, if that is higher."""
        encoding = setup.encoding
        copies = self.copies.copy_effect(encoding, rows)
        effect = max(setup.design_effect, copies, self.id_effect(encoding.label, rows)[1])
        if effect > 1 and (ids := ids_in(recent)) is not None and learner_type(setup.settings.learner).reads_codes():
            encoding = with_id_correlations(encoding, Rows.of(encoding, recent).codes, ids)
        return Setup(allowing_for_copies(encoding, copies, effect), setup.settings, effect)

    def with_notices(
        self, notices: list[Notice], encoding: Encoding, settings: TrainSettings, rows: int
    ) -> list[Notice]:
        """Those of repeated ids and of copies take the place of earlier ones."""
        is_allowed_for = learner_type(settings.learner).reads_codes()
        if repeats := id_notices(settings, *self.id_effect(encoding.label, rows), is_allowed_for=is_allowed_for):
            notices = [*(each for each in notices if each.cause != "repeated_id"), *repeats]
        if (copies := self.copies.copy_effect(encoding, rows)) == 1:
            return notices
        notice = copies_notice(settings.learner, copies, is_allowed_for=is_allowed_for)
        return [*(each for each in notices if each.cause != "copies"), notice]

    def add(self, trace: Trace, encoding: Encoding, rows_before: int) -> None:
        self.copies.add(trace.contents, trace.classes, rows_before + trace.rows)
        if len(trace.ids[0]):
            self._ids = self._ids or ClusterSample(ID_SAMPLE_FILE)
            self._ids.add(*trace.ids, rows_before + trace.rows)
        if names := trace.crowded.schema.names[1:]:
            labels = encoding.label.strata.positions(trace.crowded.column(0))
            # Once the counts behind a column's groups have been deleted, the groups stay as they are.
            frozen = {column.name for column in encoding.columns if column.groups} - self._counts.keys()
            for name in set(names) - frozen:
                self._counts.setdefault(name, CategoryCounts()).add(
                    trace.crowded[name], encoding.label.strata, labels, trace.folds
                )

    def regrouped(self, encoding: Encoding, bins: int) -> Encoding:
        """Later rows are coded by these earlier ones alone, so no row has a say in its own group."""
        counted = (column for column in encoding.columns if column.name in self._counts)
        codings = [
            coded_by_counts(each, self._counts[each.name], encoding.label, bins, is_new=False) for each in counted
        ]
        grouped = [coding.column for coding in codings if coding.column.groups]
        return encoding.with_columns(grouped) if grouped else encoding


def with_group_notices(notices: Iterable[Notice], encoding: Encoding) -> list[Notice]:
    grouped = {column.name: column for column in encoding.columns if column.groups}
    kept = (notice for notice in notices if notice.cause != "merged_categories" or notice.column not in grouped)
    return [*kept, *map(grouped_notice, grouped.values())]


def has_new_values(encoding: Encoding, table: pa.Table, values: Array, bins: int, rows: slice = slice(None)) -> Array:
    """bool [rows]: whether a row holds a value that a revision would give a code. `values` are the table's."""
    values = values[:, rows]
    low, high = np.full((2, len(values), 1), [[[-np.inf]], [[np.inf]]])
    for at, column in enumerate(encoding.columns):
        if not column.derivation and has_spare_codes(column, bins):
            ends = (UNSEEN_CATEGORY + 1, np.inf) if column.is_categorical else column.finite_range
            low[at], high[at] = ends or (np.inf, -np.inf)
    is_new = (((values < low) | (values > high)) & np.isfinite(values)).any(axis=0)
    # A column that has no kind yet gives no values, so its cells must tell.
    for column in (each for each in encoding.columns if each.kind is Kind.EMPTY):
        is_new |= is_present(table[column.name])[rows]
    return is_new
