"""An ensemble and its pool, which go from round to round."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from incdt_core.learners.boosted.boosting_iteration import BoostingLoop, Holdout, IterationParams, constant_scores
from incdt_core.learners.boosted.capacity import Capacity
from incdt_core.learners.boosted.early_stopping import (
    FOLD_VALUES,
    boost_until_stopped,
)
from incdt_core.learners.boosted.gradient_sums import GradientSums, Units
from incdt_core.learners.boosted.gradients import Objective, gradients_of
from incdt_core.learners.boosted.hyperparameters import Hyperparameters
from incdt_core.learners.boosted.leaf_histograms import open_trees, split_leaves
from incdt_core.learners.boosted.new_trees import NewTrees, exact
from incdt_core.learners.boosted.pool import PoolRows, Priority, ceiling_for, row_priorities, sample_keys
from incdt_core.learners.boosted.snapshot import EnsembleSnapshot, Frozen, Offered, RoundStatistics
from incdt_core.learners.protocols import Setup
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.ensemble_predictor import Tests, add_scores, leaf_weights
from incdt_core.models.intervals import errors_of_rates
from incdt_core.quality.curve import point_from_losses
from incdt_core.quality.losses import judged_losses
from incdt_core.runtime.hashing import row_hashes
from incdt_core.runtime.threads import map_in_threads
from incdt_schemas.arrays import Array
from incdt_schemas.records.held_out import HeldOutErrors, latest_errors
from incdt_schemas.records.quality import CurvePoint

# In iterations times the learning rate, for each time that the rows grow by a factor of e.
_BOOSTING_A_GROWTH = 20.0
_MOST_PACE = 8.0
_LEAST_ROWS_OF_A_GROWING_CLASS = 100
# Fresh rows validate the newest trees, so their splits need only a part of the evidence that the first trees' did.
_FIRST_STRICTNESS = 0.4
_LEAST_STRICTNESS = 0.1
_AIMED_SHARE_OF_GAIN = 0.15
# The pool's rows chose a leaf, and so say less of its value than as many fresh ones.
_TRUST = 0.25
_COUNTED_ROWS_AT_ONCE = 65_536
_MOST_TESTED_ROWS = 20_000
_MOST_ROWS_FOR_SHARES = 50_000
_MOST_ROWS_FOR_CORRECTING = 100_000
# A table's shard ships its histograms once a round, in one record. A stream's ships them with every unit.
_HISTOGRAM_BYTES_OF_A_TABLE = 3_000_000
HISTOGRAM_BYTES_OF_A_STREAM = 250_000
_KEYS_OF_ROUNDS = 2**50
_KEYS_OF_POOLS = 2**51
UNSETTLED = -1


class Booster:
    """Its arrays are replaced and never changed, so a shallow copy can go on by itself."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.encoding = setup.encoding
        self.hyper = Hyperparameters(setup)
        self.loss = self.hyper.loss
        self.pool = PoolRows.empty(len(self.encoding.columns))
        self.class_rows = np.zeros(self.encoding.class_count, np.int64)
        self.baseline = np.zeros(self.encoding.class_count)
        # The trees that fresh rows or a holdout have validated, and those that wait for the next round's rows.
        self.trees = Ensemble.empty()
        self.newest = NewTrees.joined([])
        self.iteration_count = self.started_rows = 0
        # The class whose score `monotone` speaks of. It is settled once, so that no later tree turns the other way.
        self.positive = UNSETTLED
        # How many iterations a round adds, and the evidence for their splits. Both follow what fresh rows validate.
        self.pace = 1.0
        self.strictness = _FIRST_STRICTNESS
        self.softness = 1.0
        self.capacity = Capacity.lowest()
        # Until a table's last pass has ended, no tree learns the rows of lower folds than this.
        self.held_folds = 0
        self.passes = 1
        self.wants_pass = False
        # That of the pool's keys when it was last renewed.
        self.ceiling = math.inf
        # The pool's, without the newest trees. None until they are needed.
        self.scores: Array | None = None
        # These are not stored: the last loss and errors on unseen rows.
        self.point: CurvePoint | None = None
        self.errors: HeldOutErrors | None = None

    @property
    def rows_seen(self) -> int:
        return int(self.class_rows.sum())

    @property
    def holds_all(self) -> bool:
        return self.pool.count == self.rows_seen

    @property
    def most_pool_rows(self) -> int:
        return self.hyper.pool_rows_in_passes if self.held_folds else self.hyper.pool_rows

    @property
    def _is_filling(self) -> bool:
        """Whether the pool of a table's passes still has room. Trees of fewer rows would leave more noise behind."""
        return bool(self.held_folds) and self.holds_all and self.most_pool_rows > self.hyper.pool_rows

    def start(self, rows: PoolRows, *, is_followed: bool = False) -> None:
        """Forgets all, and learns these rows. It `is_followed` by rounds, which will add trees of their own."""
        hyper = self.hyper
        if rows.count > hyper.most_rows:
            is_first = np.zeros(rows.count, np.bool_)
            is_first[np.argsort(self._hashes(_KEYS_OF_POOLS, rows.count))[: hyper.most_rows]] = True
            self.start(rows.take(np.flatnonzero(is_first)), is_followed=True)
            self.learn_round([rows.take(np.flatnonzero(~is_first))])
            return
        self.pool = rows
        self.class_rows = self.loss.class_rows(rows)
        self.started_rows = rows.count
        self.baseline = exact(self.loss.baseline(rows))
        self.softness = self.loss.softness(rows)
        self.pace = 1.0
        self.strictness = _FIRST_STRICTNESS
        if self.positive == UNSETTLED:
            self.positive = hyper.positive(self.class_rows, is_followed)
        params = hyper.first_params(rows.count, self.positive, self._objective(), is_followed)
        most = hyper.first_allowance(params, rows.count, is_followed)
        if self.held_folds and math.isfinite(most.boosting):
            params = dataclasses.replace(params, highest_rate=params.learning_rate)
        found = boost_until_stopped(params, self.loss, rows, self.baseline, most, self.held_folds)
        self.capacity = found.capacities[-1]
        self.trees = self.with_shares(found.new.trees)
        self.newest = NewTrees.joined([])
        self.iteration_count = found.iterations
        self.scores = self.errors = None
        self._note_point(rows.labels[found.held_out], rows.weights[found.held_out], found.scores, "trial")

    def learn_round(self, parts: Sequence[PoolRows | RoundStatistics]) -> None:
        """From rows in memory, of which a stream's shards may have counted some."""
        runs: list[tuple[PoolRows | RoundStatistics, int]] = []
        position = 0
        for part in parts:
            if isinstance(part, RoundStatistics):
                runs.append((part, position))
                position += part.offered.rows.count
            else:
                firsts = range(0, part.count, _COUNTED_ROWS_AT_ONCE)
                runs += [(part.between(first, first + _COUNTED_ROWS_AT_ONCE), position + first) for first in firsts]
                position += part.count
        if not position:
            return
        snapshot = self.snapshot(position, HISTOGRAM_BYTES_OF_A_STREAM)

        def counted(part: PoolRows | RoundStatistics, first: int) -> RoundStatistics:
            return snapshot.statistics_of(part, first) if isinstance(part, PoolRows) else snapshot.adopted(part, first)

        self.advance(snapshot, snapshot.merge(map_in_threads(lambda run: counted(*run), runs)))

    def snapshot(self, round_rows: int, histogram_bytes: int = _HISTOGRAM_BYTES_OF_A_TABLE) -> EnsembleSnapshot:
        gradients, hessians = self._pool_gradients()
        capacity, total = self.most_pool_rows, self.rows_seen + round_rows
        # A few times the fresh rows' fair share of the pool. A pass offers the rows that made it, and a few more.
        ceiling = 1.1 * self.ceiling if self.wants_pass else 4 * capacity / total if total > 2 * capacity else math.inf
        unseen_rows = round_rows * self.held_folds // FOLD_VALUES if self.wants_pass else round_rows
        frozen = Frozen(
            rows_seen=self.rows_seen,
            objective=self._objective(),
            baseline=self.baseline,
            earlier=Tests.of(self.trees, self.encoding),
            newest=Tests.of(self.newest.trees, self.encoding),
            opened=Tests.of(self._open_trees(histogram_bytes), self.encoding),
            histogram_bytes=histogram_bytes,
            iterations=np.append(np.unique(self.newest.iteration, return_index=True)[1], self.newest.trees.tree_count),
            units=Units.for_pool(gradients, hessians, self.newest.trees),
            priority=Priority.balanced(gradients, hessians, self.pool.weights, self.rows_seen),
            capacity=capacity,
            ceiling=ceiling,
            key=self._hashes(_KEYS_OF_ROUNDS + self.rows_seen, self.passes + self.wants_pass)[-1],
            tested_stride=unseen_rows // _MOST_TESTED_ROWS + 1,
            held_folds=self.held_folds,
            is_pass=self.wants_pass,
        )
        return EnsembleSnapshot(self.setup, self.loss, frozen)

    def advance(self, snapshot: EnsembleSnapshot, statistics: RoundStatistics, *, grows: bool = True) -> Ensemble:
        """Corrects the newest trees by the round's rows, renews the pool, and grows the next. Returns those it kept."""
        sums, is_pass = statistics.sums, self.wants_pass
        if self.positive == UNSETTLED:
            self.hyper.require_positive()
        tested = statistics.tested
        self._note_point(tested[:, 1], tested[:, 2], tested[:, 3:].T, "trial" if is_pass else "next rows")
        kept = self._kept_trees(snapshot.frozen, sums)
        self._renew_pool(snapshot.frozen.priority, statistics.offered, statistics.ceiling, is_whole=is_pass)
        self.passes += is_pass
        self.class_rows = self.class_rows + (0 if is_pass else sums.class_rows)
        by_column = self.pool.by_column()
        add_scores(Tests.of(kept, self.encoding), by_column, self.pool_scores())
        self.trees, self.newest = Ensemble.joined([self.trees, kept]), NewTrees.joined([])
        if not is_pass and (is_new := (sums.class_rows == self.class_rows) & (sums.class_rows > 0)).any():
            self._set_baseline(np.where(is_new, exact(self.loss.usual(self.pool, self.class_rows)), self.baseline))
        if not self.trees.tree_count:
            self._set_baseline(exact(self.loss.baseline(self.pool, self.class_rows)))
        if grows:
            self.grow_newest(by_column, 0.0 if self._is_filling else self._boosting_after(sums.class_rows))
        self._make_room()
        return kept

    def model(self) -> EnsembleModel:
        # The first trees of all wait for fresh rows, since only unseen rows can tell them from noise.
        trees = Ensemble.joined([self.trees, self.newest.trees]) if self.trees.tree_count else self.trees
        return self.loss.model(trees, self.baseline, self.class_rows, self.pool)

    def _hashes(self, salt: int, count: int) -> Array:
        return row_hashes(self.setup.settings.seed, salt, range(count))

    def _objective(self) -> Objective:
        return self.loss.objective(self.softness, self.pool)

    def params(self) -> IterationParams:
        # Before a pass, the pool is only a part of what it will be.
        rows = min(self.rows_seen, self.most_pool_rows) if self.wants_pass else self.pool.count
        return self.hyper.later_params(rows, self.positive, self._objective(), self.strictness)

    def _set_baseline(self, baseline: Array) -> None:
        if self.scores is not None:
            self.scores = self.scores + (baseline - self.baseline)[:, np.newaxis]
        self.baseline = baseline

    def _open_trees(self, histogram_bytes: int) -> Ensemble:
        """None while the pool holds all rows, and so shows as much as they do."""
        most_bytes = (
            0 if self.holds_all and not self.wants_pass else min(histogram_bytes, self.setup.settings.memory // 64)
        )
        latest = self.newest.trees if self.newest.trees.tree_count else self.trees
        return open_trees(latest, self.params(), most_bytes)

    def _kept_trees(self, frozen: Frozen, sums: GradientSums) -> Ensemble:
        """Those of the newest that the round's rows bear out, and those that these rows have split."""
        newest, units, effect = self.newest, frozen.units, self.setup.design_effect
        rows = self.pool.evenly(_MOST_ROWS_FOR_CORRECTING)
        scores = np.ascontiguousarray(self.pool_scores()[:, :: self.pool.stride_for(_MOST_ROWS_FOR_CORRECTING)])
        _, hessians = gradients_of(frozen.objective, scores, rows.labels, rows.weights)
        trust = 0.0 if self.wants_pass else _TRUST * self.pool.count / self.rows_seen
        kept = sums.corrected(newest, units, trust, self.encoding, rows, hessians)
        share_of_rows = int(sums.class_rows.sum()) / self.rows_seen
        if newest.trees.tree_count and not self.wants_pass:
            kept = kept.take(sums.validated(newest, effect, is_first=not self.trees.tree_count))
            self._adapt(kept.tree_count / newest.trees.tree_count, sums.realised_share(newest, units))
            if not self.held_folds:
                self.capacity = self.capacity.after(newest, 1.0, sums.leaf_totals(units), share_of_rows, effect)
        # The histograms were taken after all of the newest trees.
        if kept.tree_count < newest.trees.tree_count:
            return kept
        opened = self._open_trees(frozen.histogram_bytes)
        split = split_leaves(opened, sums.histograms, units, self.params(), trust / share_of_rows)
        has_room = self.trees.nbytes + kept.nbytes + split.nbytes <= self.hyper.most_model_bytes
        has_room &= self.trees.tree_count + kept.tree_count + split.tree_count <= self.hyper.most_trees
        return Ensemble.joined([kept, self.with_shares(split)]) if has_room and split.tree_count else kept

    def _adapt(self, kept_share: float, realised: float) -> None:
        """Rounds add more trees while fresh rows keep them, and larger ones while the pool's gains come true."""
        self.pace = min(max(self.pace * (0.5 + 0.75 * kept_share), 1 / _MOST_PACE), _MOST_PACE)
        factor = min(max(1 + 2 * (_AIMED_SHARE_OF_GAIN - realised), 0.5), 1.25)
        self.strictness = min(max(self.strictness * factor, _LEAST_STRICTNESS), 1.0)

    def _boosting_after(self, fresh_class_rows: Array) -> float:
        """A class that is new, or far commoner than it was, has as much to be learnt as a table that has grown so."""
        fresh = np.append(fresh_class_rows, fresh_class_rows.sum())
        seen = np.append(self.class_rows, self.rows_seen)
        is_telling = np.append(fresh_class_rows >= _LEAST_ROWS_OF_A_GROWING_CLASS, True)
        growth = float((2 * fresh[is_telling] / (2 * seen - fresh)[is_telling]).max())
        return _BOOSTING_A_GROWTH * self.pace * growth

    def pool_scores(self) -> Array:
        if self.scores is None:
            self.scores = constant_scores(self.baseline, self.pool.count)
            add_scores(Tests.of(self.trees, self.encoding), self.pool.by_column(), self.scores)
        return self.scores

    def _pool_gradients(self) -> tuple[Array, Array]:
        """Without the newest trees: they were fitted to these rows, and would hide how hard they are."""
        return gradients_of(self._objective(), self.pool_scores(), self.pool.labels, self.pool.weights)

    def _renew_pool(self, priority: Priority, offered: Offered, ceiling: float, *, is_whole: bool = False) -> None:
        """Where the rows were offered by the whole table, none of the pool's own stays."""
        if is_whole:
            self.pool, self.scores = self.pool.take(np.arange(0)), np.zeros((len(self.baseline), 0))
        priorities = row_priorities(priority, *self._pool_gradients(), self.pool.weights)
        keys = sample_keys(priorities, self._hashes(_KEYS_OF_POOLS + self.rows_seen, 1)[0], 0)
        self.ceiling = ceiling = ceiling_for(np.concatenate([keys, offered.keys]), self.most_pool_rows, ceiling)
        old, new = np.flatnonzero(keys < ceiling), np.flatnonzero(offered.keys < ceiling)
        scores = np.empty((len(self.baseline), len(old) + len(new)))
        scores[:, : len(old)] = self.pool_scores().take(old, axis=1)
        scores[:, len(old) :] = offered.scores.take(new, axis=0).T
        pool = PoolRows.joined([self.pool.take(old), offered.rows.take(new)])
        chances = np.minimum(np.concatenate([priorities[old], offered.priorities[new]]) * ceiling, 1)
        self.pool, self.scores = pool._replace(weights=pool.weights / chances), scores

    def shrink_pool(self) -> None:
        if self.pool.count > self.most_pool_rows:
            priority = Priority.balanced(*self._pool_gradients(), self.pool.weights, self.rows_seen)
            self._renew_pool(priority, Offered.none(self.encoding), math.inf)

    def thin_pool(self) -> None:
        """A pass draws a new one, so only as much is saved as balances its priorities and corrects its trees."""
        stride = self.pool.stride_for(_MOST_ROWS_FOR_CORRECTING)
        self.scores = np.ascontiguousarray(self.pool_scores()[:, ::stride])
        pool = self.pool.evenly(_MOST_ROWS_FOR_CORRECTING)
        self.pool = pool._replace(weights=pool.weights * stride)

    def loop(self, by_column: Array) -> BoostingLoop:
        pool, holdout = self.pool, None
        if self.held_folds:
            held = np.flatnonzero(pool.folds < self.held_folds)
            holdout = Holdout(held, pool.take(held))
            pool = pool._replace(weights=pool.weights * (pool.folds >= self.held_folds))
        usual = self.loss.usual(self.pool, self.class_rows)
        return BoostingLoop(self.params(), pool, by_column, self.pool_scores().copy(), usual, self.capacity, holdout)

    def grow_newest(self, by_column: Array, boosting: float) -> None:
        params = self.params()
        # A small round adds its iteration only now and then, or many nights would pile up trees.
        chance = int(self._hashes(_KEYS_OF_ROUNDS + self.rows_seen, 1)[0]) % 1000 / 1000
        if boosting <= chance * params.boosting_at(self.capacity):
            return
        loop = self.loop(by_column)
        spare_bytes = self.hyper.most_model_bytes // 4
        grown: list[NewTrees] = []
        while boosting > 0 and len(grown) < max(self.hyper.most_trees // max(len(params.outputs), 1) // 4, 1):
            boosting -= params.boosting_at(loop.capacity)
            grown.append(loop.iterate(self.iteration_count + len(grown)))
            spare_bytes -= grown[-1].trees.nbytes
            if spare_bytes < 0 or (len(grown) >= 3 and not any(new.trees.tree_count for new in grown[-3:])):
                break
        self.iteration_count += len(grown)
        self.capacity = loop.capacity
        newest = NewTrees.joined(grown[: len(grown) - (spare_bytes < 0)])
        self.newest = newest._replace(trees=self.with_shares(newest.trees))

    def _make_room(self) -> None:
        """Past the cap, the trees that move scores least give way. Their means stay in the baseline."""
        trees = self.trees
        spare_trees = self.hyper.most_trees - self.newest.trees.tree_count
        spare_bytes = self.hyper.most_model_bytes - self.newest.trees.nbytes
        if trees.tree_count <= spare_trees and trees.nbytes <= spare_bytes:
            return
        means = trees.tree_means(trees.value)
        order = np.argsort(means**2 - trees.tree_means(trees.value**2), kind="stable")
        sizes = np.cumsum(trees.leaf_count[order]) * math.ceil(trees.nbytes / max(len(trees.value), 1))
        is_kept = np.zeros(trees.tree_count, np.bool_)
        is_kept[order[: max(min(spare_trees, int(np.searchsorted(sizes, spare_bytes))), 0)]] = True
        self._set_baseline(self.baseline + exact(np.bincount(trees.output, means * ~is_kept, len(self.baseline))))
        if self.scores is not None:
            dropped = trees._replace(value=-trees.value).take(~is_kept)
            add_scores(Tests.of(dropped, self.encoding), self.pool.by_column(), self.scores)
        self.trees = trees.take(is_kept)

    def with_shares(self, trees: Ensemble) -> Ensemble:
        rows = self.pool.evenly(_MOST_ROWS_FOR_SHARES)
        weights = leaf_weights(Tests.of(trees, self.encoding), rows.by_column(), rows.weights)
        # A leaf that none of these rows reach still holds some.
        least = 1 / (2 * max(rows.count, 1))
        return trees._replace(share=np.maximum(weights / (math.fsum(rows.weights) or 1), least).astype(np.float32))

    def _note_point(self, labels: Array, weights: Array, scores: Array, method: str) -> None:
        model = self.model()
        outputs, truths = model.outputs(self.loss.margins(scores)), self.loss.true_values(labels)
        losses = judged_losses(model, outputs, truths, self.loss.true_weights(weights))
        self.errors = latest_errors(self.errors, errors_of_rates(self.encoding.label, outputs[:, 0], truths, weights))
        self.point = point_from_losses(model, self.rows_seen, losses).replace(method=method) if len(labels) else None
