"""Ends a period: its rows judge the models, join the kept rows, and the recent models are fitted again."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from incdt_core.features.derived.learnt_values import without_learnt_values
from incdt_core.learners.forgetting.blending import staged_margins
from incdt_core.learners.forgetting.kept_rows import KeptRows
from incdt_core.learners.forgetting.memory import AUTO_HALF_LIVES, Memory, most_kept_rows
from incdt_core.learners.protocols import Setup
from incdt_core.models.model import Model
from incdt_core.rows.labelled import Rows
from incdt_core.rows.reservoir import with_columns
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.times import latest_of, length_of, times_of
from incdt_schemas.records.quality import Blend
from incdt_schemas.records.settings import TrainSettings

# A smaller night counts as a part of a period.
_ROWS_OF_A_PERIOD = 500
# Of the loss. What label statistics have forgotten is gone, so it takes more than a blend does.
_LEAST_SAVING_TO_FADE = 0.05


class Clock(NamedTuple):
    """What ages rows: the time column where a half-life is set in its units, and otherwise the count of periods."""

    half_lives: Sequence[float]
    column: str | None = None

    @classmethod
    def of(cls, settings: TrainSettings, schema: pa.Schema) -> Self:
        if settings.half_life == "auto":
            return cls(AUTO_HALF_LIVES)
        if settings.time is None:
            return cls([float(settings.half_life)] * len(AUTO_HALF_LIVES))
        half_life = length_of(settings.half_life, schema.field(settings.time).type, "half_life")
        return cls([half_life] * len(AUTO_HALF_LIVES), settings.time)

    def times(self, rows: Batch) -> Array | float:
        """Without a column, the period's end sets them."""
        return times_of(rows[self.column], self.column) if self.column else 0.0

    def placed(self, rows: KeptRows, now: float, periods: float) -> tuple[KeptRows, float]:
        """The rows with their times, and the clock after them."""
        if self.column:
            return rows, latest_of(np.append(rows.times, np.full(len(rows.times) if now else 0, now)))
        return rows._replace(times=np.full(len(rows.times), now + periods)), now + periods


class Period(NamedTuple):
    """A sample of a period's labelled rows."""

    table: pa.Table
    ranks: Array
    folds: Array

    def take(self, rows: Array) -> "Period":
        return Period(self.table.take(rows), self.ranks[rows], self.folds[rows])

    def unlearnt(self) -> "Period":
        """For a model that has not counted these rows, and so works their derived features out by itself."""
        return self._replace(table=without_learnt_values(self.table))

    def rows(self, encoding: Encoding) -> Rows:
        """A column that the table lacks is missing."""
        table = with_columns(self.table, encoding.inputs)
        return Rows.of(encoding, encoding.conformed(table, range(len(encoding.columns))))

    def kept(self, encoding: Encoding, clock: Clock) -> KeptRows:
        return KeptRows.of(self.rows(encoding), self.folds, self.ranks, clock.times(self.table))


def share_of_a_period(rows: int) -> float:
    return min(rows / _ROWS_OF_A_PERIOD, 1.0)


def statistics_half_life(settings: TrainSettings, schema: pa.Schema, blend: Blend | None) -> float:
    """On the `Clock`. Label statistics fade as the model does, which by default is once recent models outweigh it."""
    if settings.half_life not in ("auto", "none"):
        return Clock.of(settings, schema).half_lives[0]
    is_forgetting = (
        blend
        and blend.saved >= _LEAST_SAVING_TO_FADE
        and 2 * blend.weights.get("none", 0) < sum(blend.weights.values())
    )
    return AUTO_HALF_LIVES[-1] if is_forgetting else math.inf


def risen_in(rows: Rows) -> set[str]:
    """The columns in which most of the rows lie above all those that their encoding was made from."""
    columns = zip(rows.encoding.columns, rows.values, strict=True)
    return {
        each.name
        for each, values in columns
        if each.finite_range and 2 * (values > each.finite_range[1]).sum() > len(values)
    }


def score_period(memory: Memory, period: Period, stand_in: Model | None = None) -> None:
    label = memory.encoding.label
    known = period.take(np.flatnonzero(label.positions(period.table[label.name]) >= 0))
    some = known.take(memory.scored_rows(known.ranks))
    rows = (some if stand_in else some.unlearnt()).rows(memory.encoding)
    margins = staged_margins(stand_in, some.unlearnt().rows(stand_in.encoding).values) if stand_in else None
    memory.note_rises(risen_in(rows))
    memory.score(
        KeptRows.of(rows, some.folds, some.ranks, 0.0), rows.values, share_of_a_period(len(period.ranks)), margins
    )


def first_memory(model: Model, sample: pa.Table, rows: int) -> Memory:
    """For a model of `rows` rows with no clock. `sample` holds those with the lowest hashes, in their order."""
    memory, count = Memory.start(model), sample.num_rows
    period = Period(sample, np.arange(count) / rows, np.arange(count).astype(np.uint8))
    memory.kept = period.kept(ungrouped(model.encoding), Clock(AUTO_HALF_LIVES))
    return memory


def ungrouped(encoding: Encoding) -> Encoding:
    """Its groups have no members. They were made from the labels of all rows, which would so give themselves away."""
    emptied = ([group.replace(members=()) for group in column.groups] for column in encoding.columns)
    return encoding.with_columns(
        each.replace(groups=own) for each, own in zip(encoding.columns, emptied, strict=True) if own
    )


def keep_rows(memory: Memory, rows: KeptRows, setup: Setup, clock: Clock, periods: float) -> None:
    rows, now = clock.placed(rows, memory.now, periods)
    memory.keep(rows, now, clock.half_lives, most_kept_rows(setup.settings, len(memory.encoding.columns)))


def refit(memory: Memory, setup: Setup, clock: Clock) -> None:
    if memory.is_trial_due(setup):
        memory.fit_recent(setup, clock.half_lives)
    memory.choose(setup)


def end_period(
    memory: Memory, period: Period, model: Model, setup: Setup, is_judged: Array, *, is_change: bool, is_scored: bool
) -> None:
    """`model` has learnt the period. The recent models leave out the rows that the gate judges on, until the next one.

    After a real change, half of the period's rows fit the recent models, and the other half shows what they are worth.
    """
    clock, earlier = Clock.of(setup.settings, period.table.schema), memory.encoding
    # A row must have no say in its own group, so grouped columns are coded as they were before it.
    grouped = {column.name: column for column in earlier.inputs.values() if column.is_categorical}
    fair = model.encoding.with_columns(
        grouped[each.name] for each in model.encoding.columns if each.groups and each.name in grouped
    )

    def keep(is_taken: Array, periods: float) -> None:
        keep_rows(
            memory,
            period.take(np.flatnonzero(is_taken)).kept(fair, clock).under(fair, model.encoding),
            setup,
            clock,
            periods,
        )

    is_first = (period.folds % 2 == 0) & ~is_judged & is_change
    if is_change:
        memory.forget_all()
        memory.follow(memory.models[0])
        keep_rows(memory, period.take(np.flatnonzero(is_first)).kept(earlier, clock), setup, clock, 1.0)
        memory.fit_recent(setup, clock.half_lives)
    if is_scored or is_change:
        score_period(memory, period.take(np.flatnonzero(~is_first)))
    memory.follow(model)
    # What a run in order had left open.
    keep_rows(memory, memory.open, setup, clock, 0.0)
    memory.open = KeptRows.empty(model.encoding)
    keep(~is_first & ~is_judged, 0.0 if is_change else share_of_a_period(len(period.ranks)))
    refit(memory, setup, clock)
    keep(is_judged, 0.0)
