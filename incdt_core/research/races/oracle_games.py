"""Learners playing the oracle game: each guesses a row's class, and then hears it."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.c45.fitting import C45Settings, grow_c45
from incdt_core.learners.published.pools.pool_learners import SlidingBoxLearner
from incdt_core.learners.published.pools.selection import evolve
from incdt_core.learners.registry import learner_type, resolve_settings
from incdt_core.models.tree_predictor import score_rows
from incdt_core.research.generators.interface import LABEL
from incdt_core.research.generators.oracle import Oracle, OracleSettings
from incdt_core.rows.labelled import Rows
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind

# The article's 3,000 rows at its quota of 100.
_SCORED_TURNS = 30
# Its pools start out trained. These turns fill the largest window, and are neither scored nor timed.
_OPENING_TURNS = 2


class Outcome(NamedTuple):
    is_hit: Array  # bool [scored rows]
    # Of this thread's CPU, which leaves out other processes and the progress display.
    seconds: float


class Game:
    """Drives learners directly, so that no reading or encoding is in their time."""

    def __init__(self, seed: int, **oracle_settings: int) -> None:
        settings = OracleSettings.parse({"concept_seed": seed, **oracle_settings})
        opening_rows, row_count = _OPENING_TURNS * settings.quota, (_OPENING_TURNS + _SCORED_TURNS) * settings.quota
        table = pa.Table.from_batches(Oracle(seed, settings).batches(range(row_count)))
        label = Label.of(LABEL, table[LABEL].type, map(str, range(settings.classes)))
        self.encoding = Encoding(label=label, columns=(Column(name="x", kind=Kind.NUMBER, source_kind=Kind.NUMBER),))
        rows = Rows(self.encoding, self.encoding.values(table), np.array(label.positions(table[LABEL])))
        self.seed = seed
        self.opening = rows[:opening_rows]
        self.scored = rows[opening_rows:]

    def setup(self, settings: Mapping[str, Any]) -> Setup:
        return Setup(self.encoding, resolve_settings({"label": LABEL, "seed": self.seed, **settings}))

    def play(self, settings: Mapping[str, Any]) -> Outcome:
        setup = self.setup(settings)
        learner = learner_type(setup.settings.learner)(setup)
        learner.learn(self.opening)
        started = time.thread_time()
        return self._outcome(learner.score_then_learn(self.scored, self.scored).probabilities, started)

    def fit_whole(self) -> Outcome:
        """The article's base: C4.5 learns all the scored rows at once, and then classifies the same rows."""
        started, rows = time.thread_time(), self.scored
        tree = grow_c45(self.encoding, rows.values, rows.labels, C45Settings())
        return self._outcome(score_rows(tree, rows), started)

    def _outcome(self, probabilities: Array, started: float) -> Outcome:
        seconds = time.thread_time() - started
        return Outcome(probabilities.argmax(axis=1) == self.scored.labels, seconds)


def convergence(seed: int, rows: int, generations: int) -> Array:
    """float64 [generations + 1, 2]: the best and the mean accuracy of a new pool on the rows of one oracle."""
    game = Game(seed, quota=rows)
    learner = SlidingBoxLearner(game.setup({"learner": "sliding-box", "window": rows, "first_generations": 0}))
    learner.learn(game.opening[:rows])
    history = []
    for _ in range(generations + 1):
        history.append((learner.pool.hits.max(), learner.pool.hits.mean()))
        evolve(learner.pool, 1)
    return np.array(history) / rows


def load_kernels() -> None:
    """So that compiling or loading them counts as no learner's time."""
    game = Game(0, quota=20)
    for name in ("health-point", "window-c45"):
        game.play({"learner": name, "window": 20})
