"""`boosted` as the drivers see it. In order, rows wait until they are enough for a round."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Self, cast

from incdt_core.features.revision import Revision
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.boosted.booster import HISTOGRAM_BYTES_OF_A_STREAM, UNSETTLED, Booster
from incdt_core.learners.boosted.early_stopping import held_folds_for
from incdt_core.learners.boosted.hyperparameters import Hyperparameters, pool_row_bytes
from incdt_core.learners.boosted.passes import end_pass
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.learners.boosted.settings import BoostedSettings
from incdt_core.learners.boosted.snapshot import EnsembleSnapshot, RoundStatistics, with_folds
from incdt_core.learners.boosted.state import restored, revised, revised_rows, rows_to_arrays, state_of, stored_rows
from incdt_core.learners.protocols import Scores, Setup
from incdt_core.learners.rounds import CodedRows, RoundContext, RoundsLearner
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.rows.labelled import Rows
from incdt_schemas.arrays import Arrays
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError
from incdt_schemas.limits import MOST_ROWS
from incdt_schemas.records.held_out import HeldOutErrors
from incdt_schemas.records.quality import CurvePoint
from incdt_schemas.records.settings import TrainSettings

# While the pool holds every row, it is learnt afresh once it has grown by this factor, and always while small.
_GROWTH_TO_START_AGAIN = 1.2
_GROWTH_TO_START_AGAIN_IN_ORDER = 2.0
_SMALL_ROWS = 8192
_LEAST_ROUND_ROWS = 16
_LEAST_POOL_ROWS = 100
# For a model of recent rows. Later rows seldom reward more trees than these for each output.
_QUICK_LEARNING_RATE = 0.1
_QUICK_TREES = 150
# Many rows bear steps that are this many times as long, and so take as many times fewer.
_HASTE = 3
_ROWS_FOR_HASTE = 100_000
# For `passes=auto`. A smaller pool holds out too few rows to show what a pass has gained.
_MOST_PASSES = 20
_LEAST_POOL_ROWS_FOR_PASSES = 100_000


class BoostedLearner(RoundsLearner):
    settings_type = BoostedSettings
    abilities = frozenset({"regression", "weights", "monotone", "forgetting", "pool"})
    is_slow_to_start = True
    cells_to_score_a_row = 100

    def __init__(self, setup: Setup) -> None:
        self._booster = Booster(setup)
        # The next round's rows. Those that a shard has counted on the present trees come with their statistics.
        self._waiting: list[PoolRows | RoundStatistics] = []
        self._waiting_rows = 0
        # A copy that has learnt the waiting rows, and its model.
        self._preview: tuple[Booster, EnsembleModel] | None = None
        # The model that scores passing rows, and the row count until which it does.
        self._scorer: tuple[EnsembleModel, int] | None = None
        self._open: EnsembleSnapshot | None = None
        if not setup.encoding.label.regression and self._booster.hyper.settings.loss != "auto":
            raise InputError("The setting loss is for regression. Pass --task regression, or leave it out.")

    @classmethod
    def resolve(cls, settings: TrainSettings) -> TrainSettings:
        """Every round passes over the pool, so there are fewer."""
        if "round_growth" in settings.model_fields_set:
            return settings
        return settings.model_copy(update={"round_growth": 0.5})

    @classmethod
    def require_room(cls, memory: int, encoding: Encoding) -> None:
        if (needed := 2 * _LEAST_POOL_ROWS * pool_row_bytes(encoding)) > memory:
            raise InputError(
                f"--memory of {memory:,} bytes cannot hold {_LEAST_POOL_ROWS} rows of this table for boosting, which "
                f"takes {needed:,}. Raise --memory, or use fewer columns."
            )

    @classmethod
    def quick(cls, setup: Setup, rows: int) -> Self:
        encoding, settings = setup.encoding, setup.settings
        haste = _HASTE if rows >= _ROWS_FOR_HASTE else 1
        own, trees = settings.learner_settings, _QUICK_TREES // haste
        trees *= encoding.class_count if encoding.class_count > 2 else 1
        quick = {
            "learning_rate": own["learning_rate"] or _QUICK_LEARNING_RATE * haste,
            "max_trees": min(own["max_trees"] or trees, trees),
        }
        learner = cls(setup._replace(settings=settings.model_copy(update={"learner_settings": own | quick})))
        # Large trees fit single days, which a random holdout rewards and later rows do not.
        learner._booster.hyper.small_trees = math.inf
        return learner

    @classmethod
    def row_fields(cls, *, continues: bool) -> tuple[str, ...]:
        return ("fold",)

    @classmethod
    def most_passes(cls, settings: TrainSettings) -> int:
        passes = BoostedSettings.parse(settings.learner_settings).passes
        if passes == "auto":
            return _MOST_PASSES if settings.head_rows >= _LEAST_POOL_ROWS_FOR_PASSES else 1
        return passes

    def expect_passes(self) -> None:
        self._booster.held_folds = held_folds_for(self._booster.hyper.pool_rows)

    @property
    def wants_pass(self) -> bool:
        return self._booster.wants_pass

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = cls(setup)
        learner._booster = restored(setup, state)
        learner._wait(stored_rows("waiting_", state, setup.encoding))
        return learner

    def state(self) -> Arrays:
        return state_of(self._booster) | rows_to_arrays("waiting_", self._joined(self._waiting))

    @property
    def rows_seen(self) -> int:
        return self._booster.rows_seen + self._waiting_rows

    @property
    def split_count(self) -> int:
        return len(self._booster.trees.leaf) + len(self._booster.newest.trees.leaf)

    def learn_head(self, rows: CodedRows, *, is_followed: bool) -> Iterable[CurvePoint]:
        self._wait(self._booster.loss.rows(rows))
        self._learn_waiting(_GROWTH_TO_START_AGAIN, is_followed)
        return self._points(rows.count)

    def snapshot(self, round_rows: int) -> EnsembleSnapshot:
        return self._booster.snapshot(round_rows)

    def advance(
        self, snapshot: EnsembleSnapshot, proposals: Sequence[RoundStatistics], context: RoundContext
    ) -> Iterable[CurvePoint]:
        statistics = RoundStatistics.merged(proposals, self._booster.most_pool_rows).in_order()
        rows, is_pass = int(statistics.sums.class_rows.sum()), self.wants_pass
        if is_pass and rows != self.rows_seen:
            raise RuntimeError(f"The runner lost or repeated rows in pass {self._booster.passes + 1}.")
        self._preview = None
        grows = context.passes_left is None
        kept = self._booster.advance(snapshot, statistics, grows=grows) if rows else Ensemble.empty()
        if context.passes_left is not None:
            end_pass(self._booster, kept, context.passes_left)
        # The learning curve goes by rows, so only the last of the further passes has a point.
        return [] if is_pass and self.wants_pass else self._points(rows)

    def open_snapshot(self) -> EnsembleSnapshot | None:
        """Its shards offer every row, since the round's length decides the ceiling. With many classes, the rows' scores
        would outweigh their cells."""
        booster, encoding = self._booster, self._booster.encoding
        if not booster.rows_seen or encoding.class_count > max(len(encoding.columns), 2):
            return None
        if self._open is None:
            snapshot = booster.snapshot(self._round_rows(), HISTOGRAM_BYTES_OF_A_STREAM)
            unlimited = snapshot.frozen._replace(capacity=MOST_ROWS, ceiling=math.inf)
            self._open = dataclasses.replace(snapshot, frozen=unlimited)
        return self._open

    def take(self, statistics: RoundStatistics, revision: Revision) -> None:
        """Rows that were counted on other trees, or under other codes, are counted again in their round."""
        is_current = statistics.identity == self._booster.rows_seen and not revision.changes_codes
        at = next((at for at, part in enumerate(self._waiting) if isinstance(part, RoundStatistics)), None)
        if is_current and at is not None:
            # Only one part keeps sums, since each one's histograms are large.
            self._waiting[at] = cast(RoundStatistics, self._waiting[at]).with_sums_of(statistics)
            statistics = statistics.without_sums()
        self._wait(statistics if is_current else revised_rows(statistics.offered.rows, revision))
        self._learn_if_due()

    @classmethod
    def restore_snapshot(cls, setup: Setup, layout: RowLayout, arrays: Arrays) -> EnsembleSnapshot:
        return EnsembleSnapshot.from_arrays(setup, Hyperparameters(setup).loss, arrays)

    def statistics_bytes(self, rounds: int) -> int:
        encoding = self._booster.encoding
        return 2 * self._booster.most_pool_rows * (len(encoding.columns) + 8 * encoding.class_count + 41)

    def learn(self, rows: Rows) -> None:
        booster = self._booster
        if booster.positive == UNSETTLED:
            booster.hyper.require_positive()
        fresh = booster.loss.rows(with_folds(booster.setup, rows, self.rows_seen))
        while fresh.count:
            taken = fresh.between(0, self._round_rows() - self._waiting_rows)
            fresh = fresh.between(taken.count, None)
            self._wait(taken)
            self._learn_if_due()

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        """A model scores the rows up to the next round, or in a short stream until its rows have grown by a quarter."""
        scores = Scores.blank(len(learnt.labels), learnt.encoding.class_count)
        start = 0
        while start < len(learnt.labels):
            seen = self.rows_seen
            if not self._scorer or seen >= self._scorer[1]:
                until_round = max(self._round_rows() - self._waiting_rows, 1)
                self._scorer = self.model(learnt.encoding), seen + min(until_round, seen // 4 + 1)
            model, until = self._scorer
            stop = min(start + until - seen, len(learnt.labels))
            scores.probabilities[start:stop] = model.score_values(scored.values[model.used_columns, start:stop])
            self.learn(learnt[start:stop])
            start = stop
        return scores

    @property
    def rebuilds_tree(self) -> bool:
        return True

    def revise(self, revision: Revision) -> None:
        self._waiting = [revised_rows(self._joined(self._waiting), revision)]
        self._booster = revised(self._booster, revision)
        self._preview = self._scorer = self._open = None

    def model(self, encoding: Encoding) -> EnsembleModel:
        return self._previewed()[1].under(encoding)

    def held_out_errors(self) -> HeldOutErrors | None:
        return self._previewed()[0].errors

    def latest_point(self) -> CurvePoint | None:
        return self._previewed()[0].point

    @property
    def memory_bytes(self) -> int:
        booster = self._booster
        waiting = sum(array.nbytes for array in self._joined(self._waiting))
        rows = booster.pool.count * pool_row_bytes(booster.encoding) + waiting
        return rows + booster.trees.nbytes + booster.newest.trees.nbytes

    def why_unsplit(self, rows: int) -> str:
        return f"no trees did better on held-out rows than a constant does, in {rows:,} rows"

    def facts(self) -> dict[str, int | float | str]:
        trees = self._previewed()[1].trees.tree_count
        passes: dict[str, int | float | str] = {"passes": self._booster.passes} if self._booster.passes > 1 else {}
        return {"trees": trees, "rows in the pool": self._booster.pool.count + self._waiting_rows} | passes

    def _points(self, rows: int) -> list[CurvePoint]:
        return [self._booster.point] if rows and self._booster.point else []

    def _round_rows(self) -> int:
        """How many rows wait for a round. The first few only ever wait, since any model of them is learnt afresh."""
        seen, capacity = self._booster.rows_seen, self._booster.hyper.pool_rows
        wanted = max(int(seen * self._booster.setup.settings.round_growth / 2), _SMALL_ROWS - seen)
        return max(min(wanted, capacity // 4 if seen else capacity), _LEAST_ROUND_ROWS, self._waiting_rows)

    def _wait(self, part: PoolRows | RoundStatistics) -> None:
        self._waiting.append(part)
        self._waiting_rows += _rows_of(part).count
        self._preview = None

    def _learn_if_due(self) -> None:
        if self._waiting_rows >= self._round_rows():
            self._learn_waiting(_GROWTH_TO_START_AGAIN_IN_ORDER)

    def _learn_waiting(self, growth: float, is_followed: bool = False) -> None:
        self._teach(self._booster, growth, is_followed)
        self._waiting = []
        self._waiting_rows = 0
        self._preview = self._open = None

    def _previewed(self) -> tuple[Booster, EnsembleModel]:
        """The waiting rows are learnt by a copy, so that asking for a model never changes a later one."""
        if self._preview is None:
            booster = copy.copy(self._booster)
            self._teach(booster, _GROWTH_TO_START_AGAIN_IN_ORDER)
            self._preview = booster, booster.model()
        return self._preview

    def _teach(self, booster: Booster, growth: float, is_followed: bool = False) -> None:
        if not self._waiting_rows:
            return
        # Many small parts would each cost a call of every kernel.
        by_kind = itertools.groupby(self._waiting, lambda part: isinstance(part, PoolRows))
        self._waiting = [part for is_rows, parts in by_kind for part in ([self._joined(parts)] if is_rows else parts)]
        total = booster.rows_seen + self._waiting_rows
        is_due = total <= _SMALL_ROWS or total >= growth * booster.started_rows or not booster.trees.tree_count
        # The rows of a head are drawn by chance, and so may be a few more than the pool holds.
        is_whole = booster.holds_all and total <= 1.05 * booster.hyper.pool_rows
        if not booster.rows_seen or (is_whole and is_due):
            booster.start(self._joined([booster.pool, *self._waiting]), is_followed=is_followed)
        else:
            booster.learn_round(self._waiting)

    def _joined(self, parts: Iterable[PoolRows | RoundStatistics]) -> PoolRows:
        filled = [rows for rows in map(_rows_of, parts) if rows.count]
        if len(filled) == 1:
            return filled[0]
        return PoolRows.joined([PoolRows.empty(len(self._booster.encoding.columns)), *filled])


def _rows_of(part: PoolRows | RoundStatistics) -> PoolRows:
    return part if isinstance(part, PoolRows) else part.offered.rows
