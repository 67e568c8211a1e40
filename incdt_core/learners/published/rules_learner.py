"""What `aq11` and `stagger` share: their model is a list of rules, and one kernel both scores and learns."""

import abc
from typing import Any

import numpy as np

from incdt_core.learners.protocols import Learner, Scores, Setup
from incdt_core.rows.labelled import Rows
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding


class RulesLearner(Learner):
    is_slow_to_start = True

    def __init__(self, setup: Setup) -> None:
        self._settings: Any = self.settings_type.parse(setup.settings.learner_settings)
        self._budget = int(setup.settings.memory)

    @abc.abstractmethod
    def _run(self, scored: Array, learnt: Rows) -> Array:
        """The probabilities of each row of values, just before the same row is learnt. Either may have no rows."""

    @classmethod
    def require_room(cls, memory: int, encoding: Encoding) -> None:
        """What it needs depends on its settings, so the learner refuses when it is made."""

    def learn(self, rows: Rows) -> None:
        self._run(rows.values[:, :0], rows)

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        return Scores(self._run(scored.values, learnt), np.zeros(len(learnt.labels), np.bool_))

    def score_row(self, row: Rows) -> Array:
        return self._run(row.values, row[:0])[0]
