"""A learner as a race drives it."""

import abc
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from incdt_core.learners.protocols import Learner, Setup
from incdt_core.learners.registry import learner_type
from incdt_core.models.model import Model
from incdt_core.rows.labelled import Rows
from incdt_core.rows.reservoir import Reservoir
from incdt_core.runtime.hashing import row_hashes
from incdt_core.store.publishing import scoring_model
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_schemas.arrays import Array
from incdt_schemas.records.settings import TrainSettings


class SharedBatch:
    """Labelled rows that every entrant gets. What is worked out from them is worked out once."""

    def __init__(self, batch: pa.RecordBatch, seed: int, first_row: int, rows: Rows | None) -> None:
        self.batch, self.rows, self._seed, self._first_row = batch, rows, seed, first_row

    @cached_property
    def hashes(self) -> Array:
        return row_hashes(self._seed, 0, range(self._first_row, self._first_row + self.batch.num_rows))


class Entrant(abc.ABC):
    def __init__(self, name: str, settings: TrainSettings) -> None:
        self.name, self.settings = name, settings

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
        self._setup, self._learner = setup, chosen(setup)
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
