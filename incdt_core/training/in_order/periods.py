"""Forgetting for a run in order, whose periods end at fixed row counts and so depend on no batch."""

import copy
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from incdt_core.learners.forgetting.kept_rows import KeptRows
from incdt_core.learners.forgetting.memory import Memory, most_kept_rows
from incdt_core.learners.forgetting.periods import Clock, keep_rows, statistics_half_life
from incdt_core.learners.protocols import Setup
from incdt_core.models.model import Model
from incdt_core.rows.labelled import Rows
from incdt_core.runtime.hashing import row_hashes
from incdt_core.training.in_order.schedule import is_regrouping_due, replay_span
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.settings import TrainSettings

_MOST_PERIOD_ROWS = 2**20
_MOST_LOOSE_PARTS = 256


class Periods:
    def __init__(self, memory: Memory, settings: TrainSettings) -> None:
        self._memory, self._settings = memory, settings
        self._open = [memory.open]
        self._clock: Clock | None = None

    @property
    def memory(self) -> Memory:
        memory = copy.copy(self._memory)
        memory.open = KeptRows.joined(self._open)
        return memory

    @property
    def is_blended(self) -> bool:
        return self._memory.weights is not None

    def blended(self, model: Model) -> Model:
        return self._memory.blended(model)

    def add(self, table: pa.Table, rows: Rows, rows_before: int, share: float = 1.0) -> None:
        """The rows may be a `share` of those that were learnt."""
        settings, memory = self._settings, self._memory
        if settings.half_life != "auto" and settings.time not in (None, *table.schema.names):
            raise InputError(
                f"A half_life needs the time {quoted(str(settings.time))} among the columns. Do not ignore it."
            )
        self._clock = self._clock or Clock.of(settings, table.schema)
        hashes = row_hashes(settings.seed, 0, range(rows_before, rows_before + table.num_rows))
        ranks = hashes / 2**64 * share
        kept = KeptRows.of(rows, hashes, ranks, self._clock.times(table))
        longest = min(max(len(replay_span(rows_before)), 1), _MOST_PERIOD_ROWS)
        most = max(most_kept_rows(settings, len(rows.encoding.columns)), memory.most_scored_rows)
        self._open.append(kept.take(np.flatnonzero(kept.ranks * longest < most)).under(rows.encoding, memory.encoding))
        if len(self._open) > _MOST_LOOSE_PARTS:
            self._open = [KeptRows.joined(self._open)]

    def is_due(self, rows_before: int, rows: int) -> bool:
        """At a revision. While nothing is gained by forgetting, periods are longer."""
        is_long = rows_before // _MOST_PERIOD_ROWS != rows // _MOST_PERIOD_ROWS
        return self.is_blended or is_long or is_regrouping_due(rows_before, rows)

    def end(self, setup: Setup, own_model: Callable[[], Model], *, is_scored: bool = True) -> None:
        memory = self._memory = self.memory
        if self._clock is None:
            return
        if is_scored and (len(memory.models) > 1 or self.is_blended or not memory.periods):
            some = memory.open.take(memory.scored_rows(memory.open.ranks))
            memory.note_rises(some.at_the_top(memory.encoding))
            memory.score(some, some.values(memory.encoding), 1.0)
        else:
            memory.periods += is_scored
        # Asking for the learner's own model may cost a round, so that waits for a period that will be scored.
        is_tried = memory.is_trial_due(setup) or not is_scored
        memory.follow(own_model() if is_tried else memory.first_under(setup.encoding))
        keep_rows(memory, memory.open, setup, self._clock, 1.0)
        memory.open = KeptRows.empty(memory.encoding)
        self._open = [memory.open]
        if is_tried:
            memory.fit_recent(setup, self._clock.half_lives)
            memory.choose(setup)

    @property
    def now(self) -> float:
        return self._memory.now

    def fading_since(self, before: float, schema: pa.Schema) -> tuple[float, float | None]:
        """The share of label statistics that is left, and the time if that is the clock."""
        half_life = statistics_half_life(self._settings, schema, self._memory.record(self._settings))
        is_timed = self._clock is not None and self._clock.column is not None
        # A clock of time starts at the first period's end.
        elapsed = 0.0 if is_timed and not before else max(self.now - before, 0)
        return 2 ** (-elapsed / half_life), self.now if is_timed else None

    def follow(self, model: Model) -> None:
        """For a model with a new class."""
        self._memory = self.memory
        self._memory.follow(model)
        self._open = [self._memory.open]
