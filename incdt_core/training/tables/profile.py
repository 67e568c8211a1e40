"""Settles the encoding from windows of rows. Each task takes some columns, so no sample is ever shipped."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.features import profiling
from incdt_core.features.bin_edges import balancing_weights
from incdt_core.features.binning import encode_rows
from incdt_core.features.derived import candidates, ratios
from incdt_core.features.profile_check import Spans
from incdt_core.rows.clusters import LEAST_NOTABLE_EFFECT
from incdt_core.rows.id_correlation import known_id_hashes, with_id_correlations
from incdt_core.rows.reservoir import joined_tables
from incdt_core.runtime.hashing import row_hashes
from incdt_core.runtime.steps import Step, threads_within
from incdt_core.training.tables.count_steps import CountCategoriesStep
from incdt_core.training.tables.deriving import is_selection_due
from incdt_core.training.tables.job import Outline, Profile, TrainingJob
from incdt_core.training.tables.whole_columns import has_values, uniform_sample
from incdt_core.training.tables.windows import TextRoom, sample_windows
from incdt_schemas import arrays
from incdt_schemas.columns.column import UNSEEN_CATEGORY, Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import NO_LABEL
from incdt_schemas.columns.selection import affordable_bins
from incdt_schemas.columns.values import Kind, is_blank, kind_of, to_numbers, without_dictionaries
from incdt_schemas.sources.table import Slice
from incdt_schemas.storage import files

_CELLS_A_TASK = 8_000_000
_LEAST_TASKS = 8
_MOST_GLANCED_CELLS = 2_000_000
_COPIES_TO_SORT_A_COLUMN = 6
_LEAST_ROWS_TO_MOVE_EDGES = 256
# Too few to look like an identifier, however few rows show them.
_MOST_EARLY_VALUES = 64
# A column is in order if it moves one way this often, and the other way a hundred times more seldom.
_LEAST_STEPS_IN_ORDER = 16
# By the plan's features.
SPANS_FILE = "spans.npz"


class Findings(NamedTuple):
    """For one column."""

    profile: profiling.Profile
    spans: Spans | None = None
    # Whether it is a column of categories whose values must be counted over all rows.
    needs_counts: bool = False
    # The rows on which to try features that are derived from it. 0 where there are none to try.
    trial_rows: int = 0
    # A few of its labelled rows, label first, if it is an amount. Every task takes the same ones.
    glance: pa.Table | None = None


@dataclass
class ProfileStep(Step[tuple[str, ...], list[Findings]]):
    job: TrainingJob
    shards: int = 1

    @property
    def name(self) -> str:
        return "DraftProfile" if self.job.is_draft else "Profile"

    @property
    def most_threads(self) -> int:
        plan, columns = self.job.plan, max(map(len, self.tasks()), default=0)
        rows = sum(len(window.rows) for window in sample_windows(plan, self.job.survey))
        sample_bytes = 8 * rows * (2 * columns + _COPIES_TO_SORT_A_COLUMN)
        return threads_within(plan.settings.memory, plan.table.reading_bytes(columns) + sample_bytes)

    def is_done(self) -> bool:
        return self.job.has(Profile)

    def tasks(self) -> list[tuple[str, ...]]:
        features = self.job.plan.features
        rows = sum(len(window.rows) for window in sample_windows(self.job.plan, self.job.survey))
        count = min(max(math.ceil(rows * len(features) / _CELLS_A_TASK), _LEAST_TASKS, self.shards), len(features))
        return [features[len(features) * task // count : len(features) * (task + 1) // count] for task in range(count)]

    def run(self, task: tuple[str, ...]) -> list[Findings]:
        windows = sample_windows(self.job.plan, self.job.survey)
        early, known = self._settled_early(task, windows)
        found = {name: early[name] for name in known}
        if others := [name for name in task if name not in known]:
            samples, whole = self._samples(others, windows)
            for sample in samples:
                findings, first = self._findings(sample, sample.name in whole), early.get(sample.name)
                # What a file's footer happens to tell must not change the result.
                is_as_first = (
                    first and sample.name not in self.job.inspection.misled and _have_same_values(first, findings)
                )
                found[sample.name] = early[sample.name] if is_as_first else self._with_glance(findings, sample)
        return self._with_id_correlations([found[name] for name in task], windows)

    def _with_id_correlations(self, found: list[Findings], windows: list[Slice]) -> list[Findings]:
        plan, survey = self.job.plan, self.job.survey
        columns = tuple(each.profile.column for each in found if each.profile.column)
        if plan.settings.id is None or survey.design_effect < LEAST_NOTABLE_EFFECT or not columns:
            return found
        encoding, codes, ids = Encoding(label=survey.label, columns=columns), [], []
        for _, batch in plan.table.read(windows, [plan.settings.id, *(column.name for column in columns)]):
            codes.append(encode_rows(encoding, encoding.values(batch)))
            ids.append(known_id_hashes(plan.settings.seed, batch.column(0)))
        measured = iter(with_id_correlations(encoding, np.concatenate(codes), np.concatenate(ids)).columns)
        profiles = (each.profile._replace(column=each.profile.column and next(measured)) for each in found)
        return [each._replace(profile=profile) for each, profile in zip(found, profiles, strict=True)]

    def _settled_early(self, names: Sequence[str], windows: list[Slice]) -> tuple[dict[str, Findings], set[str]]:
        """Flags and small counts as the first window shows them, and those to which the other windows can add nothing.

        Parquet cannot skip to a window, so they would cost up to a whole decoding of these columns.
        """
        plan, fields = self.job.plan, self.job.plan.table.fields
        whole = [name for name in names if pa.types.is_integer(fields[name].type) or fields[name].type == pa.bool_()]
        whole = [name for name in whole if not profiling.is_named_category(fields[name], plan.settings.categorical)]
        if plan.builds_on_version or not whole or sum(len(window.rows) for window in windows) == plan.table.rows:
            return {}, set()
        found, bounds = {}, {}
        for sample in self._samples(whole, windows[:1])[0]:
            seen = np.unique(to_numbers(sample.cells))
            if 0 < len(seen) <= min(sample.bins, _MOST_EARLY_VALUES) and seen[-1] - seen[0] == len(seen) - 1:
                bounds[sample.name] = int(seen[0]), int(seen[-1])
                profile = profiling.profile_column(sample, is_whole_table=False)
                assert profile.column
                found[sample.name] = Findings(profile, Spans.of(profile.column, sample.cells, is_settled=True))
        return found, plan.table.known_within(windows, bounds) - set(self.job.inspection.misled)

    def _findings(self, sample: profiling.Sample, is_whole_table: bool) -> Findings:
        job, is_misled = self.job, sample.name in self.job.inspection.misled
        needs_check = job.is_draft and not is_whole_table
        is_sparse = not is_whole_table and is_blank(sample.cells) and has_values(job, sample.name)
        if is_misled or is_sparse or (needs_check and _is_in_order(sample)):
            (sample,), needs_check = self._labelled(uniform_sample(job, sample.name)), False
        known = job.current.model.encoding.inputs if job.plan.continues else {}
        if earlier := known.get(sample.name):
            profile = profiling.Profile(_revised(earlier, sample))
        else:
            profile = profiling.profile_column(sample, is_whole_table=is_whole_table)
            if known and profile.column:
                # It is missing in all the rows that came before it.
                profile = profile._replace(column=profile.column.replace(has_missing=True))
        if (column := profile.column) is None:
            return Findings(profile)
        is_tried = self._selects and candidates.is_free(column, job.plan.settings)
        trial_rows = candidates.trial_rows(column, sample.cells, job.survey.label, sample.labels) if is_tried else 0
        if column.is_hashed:
            return Findings(profile, trial_rows=trial_rows)
        if column.is_categorical and job.plan.rounds_learner:
            is_full = not profiling.has_spare_codes(column, sample.bins)
            if is_misled or column.groups or (is_full and UNSEEN_CATEGORY in column.values(sample.cells)):
                return Findings(profile, needs_counts=True, trial_rows=trial_rows)
        return Findings(profile, Spans.of(column, sample.cells) if needs_check else None, trial_rows=trial_rows)

    def _with_glance(self, findings: Findings, sample: profiling.Sample) -> Findings:
        plan, column = self.job.plan, findings.profile.column
        if not (column and ratios.is_amount(column, plan.settings)) or plan.continues:
            return findings
        most = min(ratios.GLANCED_ROWS, _MOST_GLANCED_CELLS // len(plan.features))
        glance = pa.table([sample.labels, sample.cells], [plan.settings.label, sample.name])
        return findings._replace(glance=glance.take(np.arange(0, len(glance), len(glance) // most + 1)))

    def _trial_rows(self, encoding: Encoding, found: list[Findings]) -> int:
        trial_rows = max((each.trial_rows for each in found), default=0)
        glances = [each.glance for each in found if each.glance]
        if trial_rows or not glances:
            return trial_rows
        rows = pa.table({name: each[name] for each in glances for name in each.schema.names})
        # The glance has neither weights nor exposures.
        unweighted = encoding.replace(label=encoding.label.replace(weights=None, exposure=None))
        has_ratios = ratios.ratios_among(unweighted, rows, self.job.plan.settings, row_hashes(0, 0, range(len(rows))))
        return candidates.USUAL_TRIAL_ROWS if has_ratios else 0

    @cached_property
    def _selects(self) -> bool:
        return self.job.plan.settings.derives and is_selection_due(self.job)

    def _samples(self, names: Sequence[str], windows: list[Slice]) -> tuple[list[profiling.Sample], set[str]]:
        """The windows' labelled rows, and the columns for which those are the whole table."""
        plan, label = self.job.plan, self.job.survey.label
        room = TextRoom(name for name in names if plan.table.fields[name].type == pa.string())
        batches = (batch for _, batch in plan.table.read(windows, [label.name, *names], as_dictionaries=True))
        # A slice keeps its whole batch alive, so windows are copied out.
        copies = (pa.Table.from_batches([pa.concat_batches([room.fitted(batch)])]) for batch in batches)
        sample = pa.concat_tables(map(without_dictionaries, copies))
        shorter = {
            name: self._labelled(sample.select([label.name, name])[:rows])[0] for name, rows in room.ends.items()
        }
        whole = set(names) - set(shorter) if sample.num_rows == plan.table.rows else set()
        return [shorter.get(each.name, each) for each in self._labelled(sample)], whole

    def _labelled(self, sample: pa.Table) -> list[profiling.Sample]:
        """For each column after the first, which is the label."""
        plan, label, names = self.job.plan, self.job.survey.label, sample.schema.names[1:]
        if (regrown := self.job.regrown_rows) is not None:
            sample = joined_tables([regrown.select(sample.schema.names), sample])
        labels = label.positions(sample[label.name])
        if (labels == NO_LABEL).any():
            sample, labels = sample.filter(labels != NO_LABEL), labels[labels != NO_LABEL]
        weights = balancing_weights(labels.astype(np.int64))
        bins = affordable_bins(plan.settings, len(plan.features), len(label.classes))
        named = {field.name for field in sample.schema if profiling.is_named_category(field, plan.settings.categorical)}
        # A column that the version learnt as categories stays one, however many values it has come to hold.
        earlier = self.job.current.model.encoding.inputs.values() if plan.builds_on_version else ()
        named |= {column.name for column in earlier if column.is_categorical}
        text = {*plan.settings.text, *(column.name for column in earlier if column.is_text)}
        shared = {"derives": plan.settings.derives, "labels": sample[label.name]}
        return [
            profiling.Sample(
                name, sample[name], weights, name in named, bins, name == plan.settings.exposure, name in text, **shared
            )
            for name in names
        ]

    def finish(self, results: list[list[Findings]]) -> None:
        job, found = self.job, list(itertools.chain.from_iterable(results))
        encoding = Encoding(
            label=job.survey.label, columns=tuple(filter(None, (each.profile.column for each in found)))
        )
        profile = Profile(encoding=encoding, notices=tuple(filter(None, (each.profile.notice for each in found))))
        if job.is_draft:
            spans = Spans.joined([each.spans for each in found])
            files.write(job.path(SPANS_FILE), arrays.pack(spans._asdict()))
        counted = tuple(each.profile.column.name for each in found if each.needs_counts and each.profile.column)
        trial_rows = self._trial_rows(encoding, found) if job.plan.settings.derives else 0
        CountCategoriesStep(job, self.shards).start(Outline(profile=profile, counted=counted, sample_rows=trial_rows))


def _revised(column: Column, sample: profiling.Sample) -> Column:
    # New edges clear a column's histograms, which a handful of rows must not bring about.
    if column.edges and len(sample.cells) < _LEAST_ROWS_TO_MOVE_EDGES:
        return column
    return profiling.revise_column(column, sample)


def _have_same_values(first: Findings, second: Findings) -> bool:
    one, other = first.profile.column, second.profile.column
    return one is not None and other is not None and one == other.replace(match_chance=one.match_chance)


def _is_in_order(sample: profiling.Sample) -> bool:
    """Windows of a column by which the table is sorted miss all the values between them."""
    if sample.as_category or kind_of(sample.cells.type) is Kind.CATEGORY:
        return False
    values = to_numbers(sample.cells)
    rises, falls = int((values[1:] > values[:-1]).sum()), int((values[1:] < values[:-1]).sum())
    return max(rises, falls) >= max(_LEAST_STEPS_IN_ORDER, 100 * min(rises, falls))
