"""`boosted` as the drivers see it. In order, rows wait until they are enough for a round."""

import copy
from collections.abc import Iterable
from typing import NamedTuple, Self, cast

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.boosted import state as storing
from incdt_core.learners.boosted.booster import UNSETTLED, Booster
from incdt_core.learners.boosted.gradient_sums import Ballot, Vote
from incdt_core.learners.boosted.hyperparameters import Planner
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.learners.boosted.settings import BoostedSettings
from incdt_core.learners.protocols import Poll, Scores, Setup, VotingLearner
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.rows.labelled import Rows
from incdt_core.runtime.hashing import row_hashes, value_hashes
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError
from incdt_schemas.records.quality import CurvePoint
from incdt_schemas.records.settings import TrainSettings

# While the pool holds every row, it is learnt afresh once it has grown by this factor, and always while small.
_GROWTH_TO_START_AGAIN, _GROWTH_TO_START_AGAIN_IN_ORDER = 1.2, 2.0
_SMALL_ROWS = 8192
_LEAST_ROUND_ROWS = 16
_LEAST_POOL_ROWS = 100
_FOLD_SALT = 2**52


class BoostedPoll(NamedTuple):
    planner: Planner
    ballot: Ballot

    def to_arrays(self) -> Arrays:
        return self.ballot.to_arrays()

    def vote(self, codes: Array, outcomes: Array, folds: Array, first_position: int) -> Arrays:
        return self.ballot.count(self.planner.rows(codes, outcomes, folds), first_position)._asdict()

    def merged(self, votes: Iterable[Arrays]) -> Arrays:
        return Vote.merged((Vote(**vote) for vote in votes), self.planner.capacity)._asdict()


class BoostedLearner(VotingLearner):
    settings_type = BoostedSettings
    abilities = frozenset({"regression", "weights", "monotone"})
    is_slow_to_start = True

    def __init__(self, setup: Setup) -> None:
        self._setup, self._booster = setup, Booster(setup)
        self._waiting = [PoolRows.empty(len(setup.encoding.columns))]
        self._waiting_rows = 0
        # The model with the waiting rows learnt, and the one that scores passing rows until the count beside it.
        self._preview: EnsembleModel | None = None
        self._scorer: tuple[EnsembleModel, int] | None = None
        if not setup.encoding.label.amount and self._booster.planner.settings.loss != "auto":
            raise InputError("The setting loss is for amounts. Pass --task regression, or leave it out.")

    @classmethod
    def resolve(cls, settings: TrainSettings) -> TrainSettings:
        """Every round passes over the pool, so there are fewer."""
        return (
            settings
            if "round_growth" in settings.model_fields_set
            else settings.model_copy(update={"round_growth": 0.5})
        )

    @classmethod
    def require_room(cls, memory: int, encoding: Encoding) -> None:
        if (needed := 2 * _LEAST_POOL_ROWS * Planner.row_bytes_of(encoding)) > memory:
            raise InputError(
                f"--memory of {memory:,} bytes cannot hold {_LEAST_POOL_ROWS} rows of this table for boosting, which "
                f"takes {needed:,}. Raise --memory, or use fewer columns."
            )

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = cls(setup)
        learner._booster = storing.restored(setup, state)
        learner._waiting = [storing.stored_rows(storing.under("waiting_", state), setup.encoding)]
        learner._waiting_rows = learner._waiting[0].count
        return learner

    def state(self) -> Arrays:
        return storing.state_of(self._booster) | storing.prefixed("waiting_", self._waiting_together()._asdict())

    @property
    def point(self) -> CurvePoint | None:  # type: ignore[override]
        return self._booster.point

    def learn_head(self, codes: Array, outcomes: Array, folds: Array, *, is_followed: bool) -> None:
        rows = self._booster.planner.rows(codes, outcomes, folds)
        rows = PoolRows.joined([self._take_waiting(), rows]) if self._waiting_rows else rows
        self._booster.point = self._preview = None
        _take_in(self._booster, rows, _GROWTH_TO_START_AGAIN, is_followed)

    def poll(self, fresh_rows: int) -> Poll:
        return BoostedPoll(self._booster.planner, self._booster.ballot(fresh_rows))

    @classmethod
    def stored_poll(cls, setup: Setup, arrays: Arrays) -> Poll:
        return BoostedPoll(Planner(setup), Ballot.from_arrays(arrays))

    def advance(self, poll: Poll, vote: Arrays) -> int:
        self._preview = None
        if voted := int(vote["class_rows"].sum()):
            self._booster.advance(cast(BoostedPoll, poll).ballot, Vote(**vote))
        return voted

    def learn(self, rows: Rows) -> None:
        booster, count = self._booster, len(rows.labels)
        if booster.positive == UNSETTLED:
            booster.planner.require_positive()
        first = booster.rows_seen + self._waiting_rows
        hashes = row_hashes(booster.planner.seed, _FOLD_SALT, range(first, first + count))
        if booster.planner.design_effect > 1:
            hashes = value_hashes(rows.values, np.arange(len(rows.values)))
        outcomes = np.column_stack([rows.labels, np.ones(count)]) if rows.outcomes is None else rows.outcomes
        fresh, self._preview = booster.planner.rows(rows.codes, outcomes, hashes.astype(np.uint8)), None
        while fresh.count:
            taken = fresh.between(0, self._round_rows() - self._waiting_rows)
            self._waiting.append(taken)
            self._waiting_rows, fresh = self._waiting_rows + taken.count, fresh.between(taken.count, None)
            if self._waiting_rows >= self._round_rows():
                _take_in(booster, self._take_waiting(), _GROWTH_TO_START_AGAIN_IN_ORDER)

    def _round_rows(self) -> int:
        """How many rows wait for a round. The first few only ever wait, since any model of them is learnt afresh."""
        seen, planner = self._booster.rows_seen, self._booster.planner
        wanted = max(int(seen * self._setup.settings.round_growth / 2), _SMALL_ROWS - seen)
        return max(
            min(wanted, planner.capacity // 4 if seen else planner.capacity), _LEAST_ROUND_ROWS, self._waiting_rows
        )

    def _waiting_together(self) -> PoolRows:
        self._waiting = [PoolRows.joined(self._waiting)]
        return self._waiting[0]

    def _take_waiting(self) -> PoolRows:
        rows = self._waiting_together()
        self._waiting, self._waiting_rows = [PoolRows.empty(rows.codes.shape[1])], 0
        return rows

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        """A model scores the rows up to the next round, or in a short stream until its rows have grown by a quarter."""
        scores, start = Scores.blank(len(learnt.labels), learnt.encoding.class_count), 0
        while start < len(learnt.labels):
            seen = self._booster.rows_seen + self._waiting_rows
            if not self._scorer or seen >= self._scorer[1]:
                until_round = max(self._round_rows() - self._waiting_rows, 1)
                self._scorer = self.model(learnt.encoding), seen + min(until_round, seen // 4 + 1)
            model, stop = self._scorer[0], min(start + self._scorer[1] - seen, len(learnt.labels))
            scores.probabilities[start:stop] = model.score_values(scored.values[model.used_columns, start:stop])
            self.learn(learnt[start:stop])
            start = stop
        return scores

    @property
    def rebuilds_tree(self) -> bool:
        return True

    def revise(self, revision: Revision) -> None:
        self._setup = self._setup._replace(encoding=revision.new)
        self._booster = storing.revised(self._booster, self._setup, revision)
        self._waiting = [storing.revised_rows(self._waiting_together(), revision)]
        self._preview = self._scorer = None

    def model(self, encoding: Encoding) -> EnsembleModel:
        """The waiting rows are learnt by a copy, so that asking for a model never changes a later one."""
        if self._preview is None:
            booster = copy.copy(self._booster)
            _take_in(booster, self._waiting_together(), _GROWTH_TO_START_AGAIN_IN_ORDER)
            self._preview = booster.model()
        return self._preview.under(encoding)

    @property
    def memory_bytes(self) -> int:
        booster = self._booster
        rows = booster.pool.count * booster.planner.row_bytes + sum(array.nbytes for array in self._waiting_together())
        return rows + booster.trees.nbytes + booster.block.trees.nbytes

    def why_unsplit(self, rows: int) -> str:
        return f"no trees did better on held-out rows than a constant does, in {rows:,} rows"

    def facts(self) -> dict[str, int | float | str]:
        trees = self.model(self._setup.encoding).trees.tree_count
        return {"trees": trees, "rows in the pool": self._booster.pool.count + self._waiting_rows}


def _take_in(booster: Booster, rows: PoolRows, growth: float, is_followed: bool = False) -> None:
    total = booster.rows_seen + rows.count
    is_due = total <= _SMALL_ROWS or total >= growth * booster.started_rows or not booster.trees.tree_count
    # The rows of a head are drawn by chance, and so may be a few more than the pool holds.
    is_whole = booster.holds_all and total <= 1.05 * booster.planner.capacity
    if rows.count and not booster.rows_seen:
        booster.start(rows, is_followed=is_followed)
    elif rows.count and is_whole and is_due:
        booster.start(PoolRows.joined([booster.pool, rows]), is_followed=is_followed)
    else:
        booster.absorb(rows)
