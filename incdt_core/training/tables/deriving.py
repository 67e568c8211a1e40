"""Chooses a table's derived features on a sample, and counts their label statistics over all its rows."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.derived.counting import (
    MOST_OUTCOMES,
    UNSETTLED_COUNTS_FILE,
    Counted,
    Tally,
    counted_in,
    counts_from_file,
    counts_to_file,
    joined_counts,
    settled,
    stored_counts,
)
from incdt_core.features.derived.learnt_values import Rows, Seen, with_learnt_values, with_unknown_values
from incdt_core.features.derived.ordering import FOLD_BITS, JUDGED_SLICE, Ordering, Places, copied_columns
from incdt_core.features.derived.selection import Trial, selected
from incdt_core.features.derived.upkeep import with_revised_bins, without_idle_text
from incdt_core.learners.forgetting.periods import Clock, share_of_a_period, statistics_half_life
from incdt_core.rows.clusters import LEAST_NOTABLE_EFFECT
from incdt_core.rows.id_correlation import known_id_hashes, with_id_correlations
from incdt_core.rows.labelled import Rows as LabelledRows
from incdt_core.rows.reservoir import joined_tables, with_columns
from incdt_core.runtime.hashing import hash_limit, row_hashes
from incdt_core.runtime.threads import read_ahead
from incdt_core.training.tables.job import Outline, Plan, Profile, TrainingJob
from incdt_core.training.tables.windows import even_windows
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import LEARNT, Column
from incdt_schemas.columns.derived.derivation import OF_NUMBERS, OF_VALUES
from incdt_schemas.columns.derived.label_statistics import Entries, LabelStatistics
from incdt_schemas.columns.derived.words import MOST_CHARACTERS
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import NO_LABEL
from incdt_schemas.columns.times import latest_of, times_of
from incdt_schemas.columns.values import without_dictionaries
from incdt_schemas.sources.table import Slice
from incdt_schemas.storage import files

_MOST_TRIED_ROWS = 131_072
_LEAST_TRIED_ROWS = 1024
# A larger table can pay for a larger sample, and gains from weaker features.
_ROWS_A_TRIED_ROW = 8
_ROWS_TO_REVISE_BINS = 8192
_MOST_TRIED_CELLS = 8_000_000
_MOST_TRIED_CHARACTERS = 8_000_000
# As a file's number, for the hashes of rows that come from the reservoir.
_REGROWN = 2**40 + 1
# And for those that draw a sample of the whole table.
_DRAWN = 2**40 + 2


class _Sample(NamedTuple):
    rows: pa.Table
    hashes: Array


def is_selection_due(job: TrainingJob) -> bool:
    """A model that goes on tries again when its rows have doubled, or a column has joined."""
    plan = job.plan
    has_doubled = plan.rows_before.bit_length() < (plan.rows_before + plan.table.rows).bit_length()
    return not plan.continues or has_doubled or not set(plan.features) <= job.current.model.encoding.inputs.keys()


def with_features(job: TrainingJob, outline: Outline) -> Outline:
    """`outline` has the inputs. With no `sample_rows`, only the features of the earlier version are derived."""
    plan, settings, profile = job.plan, job.plan.settings, outline.profile
    known = job.current.model.encoding if plan.builds_on_version else None
    encoding = _with_earlier_features(job, profile.encoding, known) if known else profile.encoding
    if not ((selects := outline.sample_rows > 0) or encoding.derived):
        return Outline(profile=profile.replace(encoding=encoding))
    wanted = max(outline.sample_rows, plan.table.rows // _ROWS_A_TRIED_ROW, _ROWS_TO_REVISE_BINS)
    sample = _sample(job, encoding, sample_rows := _affordable_rows(job, encoding, wanted))
    rows = with_learnt_values(encoding, sample.rows)
    encoding, of_sample = with_revised_bins(encoding, rows, settings), Counted()
    ordering = _ordering(job, encoding, sample.rows, has_earlier=not selects)
    if selects:
        trial, count = _trial(job, encoding, ordering, sample._replace(rows=rows)), len(encoding.columns)
        encoding, of_sample = selected(encoding, trial, settings, plan.table.fields)
        if plan.continues:
            encoding = encoding.with_columns(each.replace(has_missing=True) for each in encoding.columns[count:])
            ordering = _ordering(job, encoding, sample.rows, has_earlier=not of_sample)
    encoding, notices = without_idle_text(encoding, settings, known.inputs if known else ())
    ordering = ordering.replace(copied=tuple(name for name in ordering.copied if name in encoding.inputs))
    profile = profile.replace(encoding=encoding, notices=(*profile.notices, *notices), ordering=ordering)
    if not encoding.statistics:
        return Outline(profile=profile, sample_rows=sample_rows)
    statistics, shares = _aged(job, encoding.statistics, ordering, sample.rows)
    sampled = (each for each in statistics.counts if each.subject in of_sample)
    return Outline(
        profile=profile.replace(encoding=encoding.replace(statistics=statistics)),
        sample_rows=sample_rows,
        sampled=tuple(each.replace(entries=of_sample[each.subject].packed()) for each in sampled),
        shares=tuple(shares),
    )


def leave_statistics(job: TrainingJob, outline: Outline, task: int, slices: list[Slice]) -> None:
    tally = _tally(job, outline)[0]
    _add_rows(job, outline.profile, tally, slices)
    files.write(job.profiled_path("tallied", task), counts_to_file(tally.counted()))


def with_statistics(job: TrainingJob, outline: Outline, task_count: int) -> Profile:
    """With the label statistics of all rows, and what the ids then say of each derived feature."""
    settings, encoding, ordering = job.plan.settings, outline.profile.encoding, outline.profile.ordering
    if encoding.statistics:
        encoding = encoding.replace(statistics=_counted(job, outline, task_count))
    if settings.id is not None and job.survey.design_effect >= LEAST_NOTABLE_EFFECT and encoding.derived:
        sample = _sample(job, encoding, outline.sample_rows)
        learnt = Learnt(job, encoding, ordering).of(sample.rows, sample.hashes)
        ids = known_id_hashes(settings.seed, learnt[settings.id])
        encoding = encoding.with_columns(
            with_id_correlations(encoding, LabelledRows.of(encoding, learnt).codes, ids).derived
        )
    return outline.profile.replace(encoding=encoding)


class Learnt:
    """Gives the rows of a run the derived features with which they are learnt."""

    def __init__(self, job: TrainingJob, encoding: Encoding | None = None, ordering: Ordering | None = None) -> None:
        self._job = job
        self._encoding = encoding or job.encoding
        self._ordering = ordering or job.profile.ordering

    def of(self, rows: Rows, hashes: Array, is_judged: Array | None = None) -> Rows:
        """`hashes` are the plan's `holdout_hashes`. The rows have the time, if that orders them."""
        if not self._encoding.statistics:
            return with_learnt_values(self._encoding, rows)
        return with_learnt_values(self._encoding, rows, self._seen.by(self.places(rows, hashes, is_judged)))

    def places(self, rows: Batch, hashes: Array, is_judged: Array | None = None) -> Places:
        ordering, name = self._ordering, str(self._job.plan.settings.time)
        times = times_of(rows[name], name) if ordering.starts and name in rows.schema.names else None
        return ordering.places(ordering.clusters(self._encoding, rows, hashes), times, is_judged)

    def regrown(self) -> pa.Table:
        rows = _regrown(self._job, self._encoding)
        return self.of(rows, regrown_hashes(self._job))

    @cached_property
    def _seen(self) -> Seen:
        statistics = self._encoding.statistics
        assert statistics
        contents = (files.read(self._job.profiled_path("counted", at)) for at in range(len(statistics.counts)))
        entries = (Entries.unpacked(content, len(statistics.usual)) for content in contents)
        return Seen(statistics, dict(zip((each.subject for each in statistics.counts), entries, strict=True)))


def regrown_hashes(job: TrainingJob) -> Array:
    assert job.regrown_rows is not None
    return row_hashes(job.plan.settings.seed, _REGROWN, range(job.regrown_rows.num_rows))


def _is_counted_again(job: TrainingJob, encoding: Encoding, column: Column) -> bool:
    """Where the model is grown again. A stored sample has no words and no ids, and its numbers only by their bins."""
    of_values = column.derivation is not None and column.derivation.transform in OF_VALUES
    are_names = all(name in encoding.inputs and encoding.inputs[name].is_categorical for name in column.sources)
    return of_values and are_names and job.plan.settings.id is None


def _with_earlier_features(job: TrainingJob, encoding: Encoding, known: Encoding) -> Encoding:
    if job.plan.continues:
        new = (column for column in encoding.columns if column.name not in known.inputs)
        columns = (*(encoding.inputs.get(each.name, each) for each in known.columns), *new)
        return encoding.replace(columns=columns, statistics=known.statistics)
    usable = {name for name in encoding.inputs if not job.plan.settings.drops(name)}
    kept = [each for each in known.derived if usable >= set(each.sources) and not _is_counted_again(job, known, each)]
    statistics = known.statistics
    if statistics:
        derivations = (each.derivation for each in kept if each.derivation and not each.derivation.is_arithmetic)
        subjects = {statistics.counts_of(each).subject for each in derivations}
        counts = tuple(each for each in statistics.counts if each.subject in subjects)
        statistics = statistics.replace(counts=counts) if counts else None
    return encoding.replace(columns=(*encoding.columns, *kept), statistics=statistics)


def _regrown(job: TrainingJob, encoding: Encoding) -> pa.Table:
    """With the learnt values that stand."""
    assert job.regrown_rows is not None
    standing = encoding.replace(
        columns=tuple(each for each in encoding.derived if not _is_counted_again(job, encoding, each))
    )
    kept = {each.sample_name for each in standing.columns}
    names = [name for name in job.regrown_rows.schema.names if name in kept or not name.startswith(LEARNT)]
    # A ratio that is new tonight is near enough when it is worked out from the bins.
    unknown = [each for each in standing.columns if each.derivation and each.derivation.transform not in OF_NUMBERS]
    return with_unknown_values(standing.replace(columns=tuple(unknown)), job.regrown_rows.select(names))


def _columns(plan: Plan, encoding: Encoding) -> list[str]:
    return list(dict.fromkeys([encoding.label.name, *encoding.inputs, *plan.settings.side_columns]))


def _read(job: TrainingJob, slices: list[Slice], names: list[str]) -> Iterator[tuple[pa.RecordBatch, Array, Array]]:
    """Batches, with their holdout hashes and whether the gate judges on each row."""
    plan = job.plan
    for place, batch in read_ahead(plan.table.read(slices, names, as_dictionaries=True)):
        hashes = plan.holdout_hashes(place, batch)
        yield batch, hashes, plan.is_judged(place.file, np.arange(place.rows.start, place.rows.stop), hashes)


def _affordable_rows(job: TrainingJob, encoding: Encoding, wanted_rows: int) -> int:
    """For a sample. Many columns and long text make it smaller."""
    plan = job.plan
    most = min(wanted_rows, _MOST_TRIED_CELLS // (len(encoding.columns) + 4 * min(encoding.class_count, MOST_OUTCOMES)))
    if text := [name for name, column in encoding.inputs.items() if column.is_text]:
        lengths = [
            np.minimum(pc.binary_length(cells.cast(pa.string())).fill_null(0), MOST_CHARACTERS).sum()
            for _, batch in plan.table.read(plan.table.first_rows(_LEAST_TRIED_ROWS), text)
            for cells in batch.columns
        ]
        most = min(most, _MOST_TRIED_CHARACTERS * min(plan.table.rows, _LEAST_TRIED_ROWS) // int(1 + sum(lengths)))
    return int(np.clip(most, _LEAST_TRIED_ROWS, _MOST_TRIED_ROWS))


def _sample(job: TrainingJob, encoding: Encoding, most: int) -> _Sample:
    """Of labelled rows."""
    plan, label, parts = job.plan, encoding.label, []
    # Windows that have missed a part of the table would miss it again.
    windows = plan.table.everything if job.inspection.misled else even_windows(plan, most)
    limit = hash_limit(most / plan.table.rows if job.inspection.misled else 1.0)
    inputs = encoding.replace(columns=tuple(encoding.inputs.values()))
    places = range(0)
    for batch, hashes, is_judged in _read(job, windows, _columns(plan, encoding)):
        places = range(places.stop, places.stop + batch.num_rows)
        is_drawn = row_hashes(plan.settings.seed, _DRAWN, places) <= limit
        is_taken = (label.positions(batch.column(0)) != NO_LABEL) & ~is_judged & is_drawn
        taken = with_learnt_values(inputs, pa.table(batch.filter(is_taken)))
        parts.append((without_dictionaries(taken), hashes[is_taken]))
    tables, all_hashes = zip(*parts, strict=True)
    return _Sample(pa.concat_tables(tables).combine_chunks(), np.concatenate(all_hashes))


def _ordering(job: TrainingJob, encoding: Encoding, sample: pa.Table, *, has_earlier: bool) -> Ordering:
    """Rows see each other by fold only where no time orders them, and earlier nights have too little to show.

    Statistics that are new tonight have no earlier rows.
    """
    plan, name, has_ids = job.plan, job.plan.settings.time, job.plan.settings.id is not None
    if name is not None:
        times = times_of(sample[name], name)
        if job.regrown_rows is not None and name in job.regrown_rows.schema.names:
            times = np.append(times, times_of(job.regrown_rows[name], name))
        if (ordering := Ordering.of_times(times, has_ids=has_ids)).starts:
            return ordering
    if plan.continues and plan.rows_before >= plan.table.rows and has_earlier:
        return Ordering(has_ids=has_ids)
    return Ordering(by_fold=True, has_ids=has_ids, copied=() if has_ids else copied_columns(encoding, sample))


def _trial(job: TrainingJob, encoding: Encoding, ordering: Ordering, sample: _Sample) -> Trial:
    rows, exact, hashes = sample.rows, sample.rows, sample.hashes
    if job.regrown_rows is not None:
        earlier = with_columns(_regrown(job, encoding)[:_MOST_TRIED_ROWS], rows.schema.names).select(rows.schema.names)
        names = [name for name, each in encoding.inputs.items() if each.is_categorical and job.plan.settings.id is None]
        rough = with_columns(earlier.select([encoding.label.name, *names]), rows.schema.names).select(rows.schema.names)
        rows, exact = (joined_tables([each, sample.rows]).combine_chunks() for each in (earlier, rough))
        hashes = np.concatenate([regrown_hashes(job)[: earlier.num_rows], hashes])
    places = Learnt(job, encoding, ordering).places(rows, hashes)
    return Trial(
        rows, exact, places, ordering.clusters(encoding, rows, hashes), bool(ordering.starts), not job.plan.continues
    )


def _tally(job: TrainingJob, outline: Outline) -> tuple[Tally, Counted]:
    """An empty one, and the counts of earlier rows."""
    statistics = outline.profile.encoding.statistics
    assert statistics
    sampled = {each.subject: statistics.entries_of(each) for each in outline.sampled}
    earlier = joined_counts(stored_counts(statistics), _unsettled(job, chosen_anew=sampled))
    return Tally(statistics, job.plan.settings.memory, earlier | sampled, outline.profile.ordering.part_count), earlier


def _add_rows(job: TrainingJob, profile: Profile, tally: Tally, slices: list[Slice]) -> None:
    encoding, ordering = profile.encoding, profile.ordering
    assert encoding.statistics
    learnt, sources = (
        Learnt(job, encoding, ordering),
        [name for each in encoding.statistics.counts for name in each.sources],
    )
    names = list(dict.fromkeys([encoding.label.name, *sources, *ordering.copied, *job.plan.settings.side_columns]))
    for batch, hashes, is_judged in _read(job, slices, names):
        tally.add(counted_in(encoding, batch, learnt.places(batch, hashes, is_judged).parts))


def _counted(job: TrainingJob, outline: Outline, task_count: int) -> LabelStatistics:
    """Leaves the entries by part in the work folder, and the statistics of the gate's candidate."""
    plan, encoding, ordering = job.plan, outline.profile.encoding, outline.profile.ordering
    assert encoding.statistics
    tally, earlier = _tally(job, outline)
    for task in range(task_count):
        tally.add(counts_from_file(files.read(job.profiled_path("tallied", task)), encoding.statistics))
    if not task_count:
        _add_rows(job, outline.profile, tally, plan.table.everything)
    if job.regrown_rows is not None:
        regrown = _regrown(job, encoding)
        tally.add(
            counted_in(encoding, regrown, Learnt(job, encoding, ordering).places(regrown, regrown_hashes(job)).parts)
        )
    found = joined_counts(earlier, tally.counted())
    for at, entries in enumerate(found.values()):
        files.write(job.profiled_path("counted", at), entries.packed())
    settle = partial(
        settled, encoding.statistics, memory=plan.settings.memory, has_ids=ordering.has_ids, shares=outline.shares
    )
    if plan.judged_share:
        unjudged = {subject: each.take(each.parts >> FOLD_BITS != JUDGED_SLICE) for subject, each in found.items()}
        job.save_unjudged(settle(unjudged))
    return settle(found)


def _unsettled(job: TrainingJob, chosen_anew: Counted) -> Counted:
    """The file follows the earlier version's statistics. One that is chosen anew counts its rows itself."""
    content = job.earlier_raw_rows(UNSETTLED_COUNTS_FILE)
    if not (content and (statistics := job.current.model.encoding.statistics)):
        return {}
    found = counts_from_file(content, statistics)
    return {subject: entries for subject, entries in found.items() if subject not in chosen_anew}


def _aged(
    job: TrainingJob, statistics: LabelStatistics, ordering: Ordering, sample: pa.Table
) -> tuple[LabelStatistics, list[float]]:
    """With the time of the latest rows, and the share of each slice that its age leaves."""
    plan, settings = job.plan, job.plan.settings
    blend = job.current.manifest.training.blend if plan.builds_on_version else None
    if math.isinf(half_life := statistics_half_life(settings, sample.schema, blend)):
        return statistics, []
    clock = Clock.of(settings, sample.schema)
    if not (clock.column and sample.num_rows):
        return statistics, [2 ** (-share_of_a_period(job.survey.rows) / half_life)] * (not clock.column)
    latest = latest_of(np.asarray(clock.times(sample)))
    before = latest if statistics.time is None else statistics.time
    now = max(latest, before)
    return statistics.replace(time=now), [2 ** -max((now - end) / half_life, 0) for end in (before, *ordering.starts)]
