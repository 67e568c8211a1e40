"""Feeds one read of the rows to every entrant, and keeps each one's model at fixed row counts."""

import abc
import collections
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.learners.protocols import Learner, Setup
from incdt_core.learners.registry import learner_type
from incdt_core.models.model import Model
from incdt_core.rows.labelled import Rows
from incdt_core.rows.reservoir import Reservoir
from incdt_core.runtime.hashing import row_hashes
from incdt_core.store.publishing import scoring_model
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_schemas.arrays import Array
from incdt_schemas.columns.values import to_text
from incdt_schemas.records.settings import TrainSettings


class SharedBatch:
    """Labelled rows that every entrant gets. What is worked out from them is worked out once."""

    def __init__(self, batch: pa.RecordBatch, seed: int, first_row: int, rows: Rows | None) -> None:
        self.batch = batch
        self.rows = rows
        self._seed = seed
        self._first_row = first_row

    @cached_property
    def hashes(self) -> Array:
        return row_hashes(self._seed, 0, range(self._first_row, self._first_row + self.batch.num_rows))


class Entrant(abc.ABC):
    """A learner as a race drives it."""

    def __init__(self, name: str, settings: TrainSettings) -> None:
        self.name = name
        self.settings = settings

    @abc.abstractmethod
    def learn(self, shared: SharedBatch) -> None: ...

    @abc.abstractmethod
    def standing(self) -> tuple[Model, int]:
        """The model so far, and the bytes that the learner holds."""


class TableEntrant(Entrant):
    """Learns as `incdt train --keep-order` does, with an encoding of its own."""

    def __init__(self, name: str, settings: TrainSettings, features: Sequence[str], design_effect: float = 1.0) -> None:
        super().__init__(name, settings)
        self._online = OnlineLearner(settings, features, design_effect=design_effect)

    def learn(self, shared: SharedBatch) -> None:
        self._online.learn(shared.batch, shared.hashes)

    def standing(self) -> tuple[Model, int]:
        return self._online.model(), self._online.memory_bytes


class EncodedEntrant(Entrant):
    """For rows whose encoding is known beforehand, so that a race encodes them once for all its entrants."""

    def __init__(self, name: str, setup: Setup, chosen: type[Learner] | None = None) -> None:
        super().__init__(name, setup.settings)
        chosen = chosen or learner_type(setup.settings.learner)
        self._setup = setup
        self._learner = chosen(setup)
        self._reservoir = Reservoir(chosen.reservoir_size(setup.settings, len(setup.encoding.columns)))

    def learn(self, shared: SharedBatch) -> None:
        if self._learner.reads_passing_rows:
            assert shared.rows
            self._learner.learn(shared.rows)
        else:
            self._reservoir.offer(shared.batch, shared.hashes)

    def standing(self) -> tuple[Model, int]:
        learner, setup = self._learner.settled(self._setup, lambda: self._reservoir, self._reservoir.offered)
        return scoring_model(learner, setup), learner.memory_bytes


class Standing(NamedTuple):
    model: Model
    memory_bytes: int
    # CPU time for this model: the learning so far and one export or fit, without the earlier checkpoints'.
    seconds: float


class Checkpoint(NamedTuple):
    rows: int
    rows_by_class: dict[str, int]
    standings: dict[str, Standing]


class Race:
    """Checkpoints fall at `first_checkpoint` rows, at each doubling of that, and at the end."""

    def __init__(
        self, entrants: Sequence[Entrant], first_checkpoint: int, encode: Callable[[pa.RecordBatch], Rows] | None = None
    ) -> None:
        self.entrants = entrants
        self.rows = 0
        self._encode = encode
        self._next_checkpoint = first_checkpoint
        self._checkpoints: list[Checkpoint] = []
        self._rows_by_class: collections.Counter[str] = collections.Counter()
        self._seconds = dict.fromkeys((entrant.name for entrant in entrants), 0.0)

    def run(self, batches: Iterable[pa.RecordBatch]) -> list[Checkpoint]:
        """Every row must have a label."""
        for batch in batches:
            while batch.num_rows:
                taken = batch.slice(0, self._next_checkpoint - self.rows)
                self._feed(taken)
                batch = batch.slice(taken.num_rows)
                if self.rows == self._next_checkpoint:
                    self._check()
                    self._next_checkpoint *= 2
        if self.rows and (not self._checkpoints or self._checkpoints[-1].rows < self.rows):
            self._check()
        return self._checkpoints

    def _feed(self, batch: pa.RecordBatch) -> None:
        settings = self.entrants[0].settings
        shared = SharedBatch(batch, settings.seed, self.rows, self._encode(batch) if self._encode else None)
        for entrant in self.entrants:
            started = time.process_time()
            entrant.learn(shared)
            self._seconds[entrant.name] += time.process_time() - started
        classes, rows = pc.value_counts(batch[settings.label]).flatten()
        self._rows_by_class.update(dict(zip(to_text(classes).to_pylist(), rows.to_pylist(), strict=True)))
        self.rows += batch.num_rows

    def _check(self) -> None:
        standings = {}
        for entrant in self.entrants:
            started = time.process_time()
            model, memory_bytes = entrant.standing()
            seconds = self._seconds[entrant.name] + time.process_time() - started
            standings[entrant.name] = Standing(model, memory_bytes, seconds)
        self._checkpoints.append(Checkpoint(self.rows, dict(self._rows_by_class), standings))
