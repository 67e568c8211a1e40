"""An ensemble and its pool, which go from round to round: ballot, votes, advance."""

import math

import numpy as np

from incdt_core.learners.boosted import gradients
from incdt_core.learners.boosted.boosting_iteration import Block, Fitting, Recipe, exact
from incdt_core.learners.boosted.early_stopping import boost_afresh
from incdt_core.learners.boosted.gradient_sums import Ballot, Units, Vote, confirmed, realised_share
from incdt_core.learners.boosted.hyperparameters import Planner
from incdt_core.learners.boosted.pool import PoolRows, Priority, ceiling_for, keys_of, priorities
from incdt_core.learners.protocols import Setup
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.ensemble_predictor import Tests, add_scores, leaf_weights
from incdt_core.quality.curve import point_from_losses
from incdt_core.quality.losses import judged_losses
from incdt_core.runtime.hashing import row_hashes
from incdt_core.runtime.threads import map_in_threads
from incdt_schemas.arrays import Array
from incdt_schemas.records.quality import CurvePoint

# In steps times the learning rate, for each time that the rows grow by a factor of e.
_BOOSTING_A_GROWTH = 20.0
_MOST_PACE = 8.0
_LEAST_ROWS_OF_A_GROWING_CLASS = 100
# Fresh rows check a block, so its splits need only a part of the evidence that the first trees' did.
_FIRST_STRICTNESS, _LEAST_STRICTNESS = 0.4, 0.1
_AIMED_SHARE_OF_GAIN = 0.15
# The pool's rows chose a leaf, and so say less of its value than as many fresh ones.
_TRUST = 0.25
_VOTED_ROWS_AT_ONCE = 65_536
_MOST_TESTED_ROWS = 20_000
_MOST_ROWS_FOR_SHARES = 50_000
UNSETTLED = -1
_KEYS_OF_ROUNDS, _KEYS_OF_POOLS = 2**50, 2**51


class Booster:
    """Its arrays are replaced and never changed, so a shallow copy can go on by itself."""

    def __init__(self, setup: Setup) -> None:
        self.planner, self.encoding = Planner(setup), setup.encoding
        self.pool = PoolRows.empty(len(self.encoding.columns))
        self.class_rows, self.baseline = (
            np.zeros(self.encoding.class_count, np.int64),
            np.zeros(self.encoding.class_count),
        )
        # The trees that fresh rows have voted on or a holdout has chosen, and the block that waits for the next vote.
        self.trees, self.block = Ensemble.empty(), Block.joined([])
        self.step_count = self.started_rows = 0
        # The class whose score `monotone` speaks of. It is settled once, so that no later tree turns the other way.
        self.positive = UNSETTLED
        # The length of the next block and the evidence for its splits, which follow the votes.
        # And for a quantile, the objective's softness.
        self.pace, self.strictness, self.softness = 1.0, _FIRST_STRICTNESS, 1.0
        # The pool's scores without the block. They are not stored.
        self._scores: Array | None = None
        self.point: CurvePoint | None = None

    @property
    def rows_seen(self) -> int:
        return int(self.class_rows.sum())

    @property
    def holds_all(self) -> bool:
        return self.pool.count == self.rows_seen

    def start(self, rows: PoolRows, *, is_followed: bool = False) -> None:
        """Forgets all, and learns these rows. It `is_followed` by rounds, which will add trees of their own."""
        planner, capacity = self.planner, self.planner.most_rows
        if rows.count > capacity:
            is_first = np.zeros(rows.count, np.bool_)
            is_first[np.argsort(row_hashes(planner.seed, _KEYS_OF_POOLS, range(rows.count)))[:capacity]] = True
            self.start(rows.take(np.flatnonzero(is_first)), is_followed=True)
            self.absorb(rows.take(np.flatnonzero(~is_first)))
            return
        self.pool, self.class_rows, self.started_rows = rows, planner.class_rows(rows), rows.count
        self.baseline, self.softness = exact(planner.baseline(rows)), planner.softness(rows)
        self.pace, self.strictness = 1.0, _FIRST_STRICTNESS
        if self.positive == UNSETTLED:
            self.positive = planner.positive(self.class_rows, is_followed)
        recipe = planner.first_recipe(rows.count, self.positive, self.softness, is_followed)
        most_steps = planner.most_first_steps(recipe, rows.count, is_followed)
        found = boost_afresh(recipe, rows, self.baseline, most_steps, planner.most_model_bytes, planner.design_effect)
        self.trees, self.block = self._with_shares(found.block.trees), Block.joined([])
        self.step_count, self._scores = found.steps, None
        self._note_point(rows.labels[found.held_out], rows.weights[found.held_out], found.scores, "trial")

    def absorb(self, rows: PoolRows) -> None:
        """One round, from rows in memory."""
        if rows.count:
            ballot, firsts = self.ballot(rows.count), range(0, rows.count, _VOTED_ROWS_AT_ONCE)
            votes = map_in_threads(
                lambda first: ballot.count(rows.between(first, first + _VOTED_ROWS_AT_ONCE), first), firsts
            )
            self.advance(ballot, Vote.merged(votes, self.planner.capacity))

    def ballot(self, fresh_rows: int) -> Ballot:
        slopes, curves = self._derivatives()
        total, steps = self.rows_seen + fresh_rows, np.unique(self.block.step, return_index=True)[1]
        return Ballot(
            self.planner.objective(self.softness),
            self.baseline,
            Tests.of(self.trees, self.encoding),
            Tests.of(self.block.trees, self.encoding),
            np.append(steps, self.block.trees.tree_count),
            Units.for_pool(slopes, curves, self.block),
            Priority.balanced(slopes, curves, self.pool.weights, self.rows_seen),
            # A few times the fresh rows' fair share of the pool.
            4 * self.planner.capacity / total if total > 2 * self.planner.capacity else math.inf,
            row_hashes(self.planner.seed, _KEYS_OF_ROUNDS + self.rows_seen, range(1))[0],
            fresh_rows // _MOST_TESTED_ROWS + 1,
        )

    def advance(self, ballot: Ballot, vote: Vote) -> None:
        """Settles the block by the vote, renews the pool, and grows the next block."""
        rows_before, block, planner = self.rows_seen, self.block, self.planner
        if self.positive == UNSETTLED:
            planner.require_positive()
        self._note_point(vote.tested[:, 0], vote.tested[:, 1], vote.tested[:, 2:].T, "next rows")
        trust = _TRUST * self.pool.count / rows_before
        rate = self._recipe().rate
        kept = confirmed(
            block, vote, ballot.units, rate, trust, planner.design_effect, is_first=not self.trees.tree_count
        )
        if block.trees.tree_count:
            self._adapt(kept.tree_count / block.trees.tree_count, realised_share(block, vote, ballot.units))
        scores = self._renew_pool(ballot, vote)
        self.class_rows, by_column = self.class_rows + vote.class_rows, self.pool.by_column()
        add_scores(Tests.of(kept, self.encoding), by_column, scores)
        self.trees, self._scores = Ensemble.joined([self.trees, kept]), scores
        if (is_new := (vote.class_rows == self.class_rows) & (vote.class_rows > 0)).any():
            self.baseline = np.where(is_new, exact(planner.usual(self.pool, self.class_rows)), self.baseline)
            self._scores = None
        if not self.trees.tree_count:
            self.baseline, self._scores = exact(planner.baseline(self.pool, self.class_rows)), None
        recipe = self._recipe()
        # A class that is new, or far commoner than it was, has as much to be learnt as a table that has grown so.
        fresh, seen = np.append(vote.class_rows, vote.class_rows.sum()), np.append(self.class_rows, self.rows_seen)
        is_telling = np.append(vote.class_rows >= _LEAST_ROWS_OF_A_GROWING_CLASS, True)
        growth = float((2 * fresh[is_telling] / (2 * seen - fresh)[is_telling]).max())
        steps = math.ceil(_BOOSTING_A_GROWTH * self.pace * growth / recipe.rate / planner.copies(self.pool.count))
        self._grow_block(recipe, by_column, min(steps, max(planner.most_trees // max(len(recipe.outputs), 1) // 4, 1)))

    def model(self) -> EnsembleModel:
        # The first trees of all wait for fresh rows, since only a holdout or a vote can tell them from noise.
        trees = Ensemble.joined([self.trees, self.block.trees]) if self.trees.tree_count else self.trees
        return self.planner.model(trees, self.baseline, self.class_rows, self.pool)

    def _recipe(self) -> Recipe:
        return self.planner.later_recipe(self.pool.count, self.positive, self.softness, self.strictness)

    def _adapt(self, kept_share: float, realised: float) -> None:
        """Blocks grow longer while fresh rows keep them, and their trees larger while the pool's gains come true."""
        self.pace = min(max(self.pace * (0.5 + 0.75 * kept_share), 1 / _MOST_PACE), _MOST_PACE)
        factor = min(max(1 + 2 * (_AIMED_SHARE_OF_GAIN - realised), 0.5), 1.25)
        self.strictness = min(max(self.strictness * factor, _LEAST_STRICTNESS), 1.0)

    def _pool_scores(self) -> Array:
        if self._scores is None:
            self._scores = np.repeat(self.baseline[:, np.newaxis], self.pool.count, axis=1)
            add_scores(Tests.of(self.trees, self.encoding), self.pool.by_column(), self._scores)
        return self._scores

    def _derivatives(self) -> tuple[Array, Array]:
        """Of the pool's rows, before the block: it was fitted to them, and would hide how hard they are."""
        pool, scores = self.pool, self._pool_scores()
        slopes, curves = np.zeros((2, *scores.shape), np.float32)
        objective = self.planner.objective(self.softness)
        gradients.fill_gradients(objective, scores, pool.labels, pool.weights, 0, pool.count, slopes, curves)
        return slopes, curves

    def _renew_pool(self, ballot: Ballot, vote: Vote) -> Array:
        """Returns its scores."""
        claims = priorities(ballot.priority, *self._derivatives(), self.pool.weights)
        keys = keys_of(claims, row_hashes(self.planner.seed, _KEYS_OF_POOLS + self.rows_seen, range(1))[0], 0)
        ceiling = ceiling_for(np.concatenate([keys, vote.keys]), self.planner.capacity, float(vote.ceiling))
        (old,), (new,) = (keys < ceiling).nonzero(), (vote.keys < ceiling).nonzero()
        scores = np.hstack([self._pool_scores().take(old, axis=1), vote.scores[new].T])
        pool = PoolRows.joined([self.pool.take(old), vote.rows.take(new)])
        chances = np.minimum(np.concatenate([claims[old], vote.claims[new]]) * ceiling, 1)
        self.pool = pool._replace(weights=pool.weights / chances)
        return np.ascontiguousarray(scores)

    def _grow_block(self, recipe: Recipe, by_column: Array, steps: int) -> None:
        fitting, blocks, room = (
            Fitting(
                recipe, self.pool, by_column, self._pool_scores().copy(), self.planner.usual(self.pool, self.class_rows)
            ),
            [],
            self.planner.most_model_bytes // 4,
        )
        for number in range(self.step_count, self.step_count + steps):
            blocks.append(fitting.step(number))
            room -= blocks[-1].trees.nbytes
            if room < 0 or (len(blocks) >= 3 and not any(block.trees.tree_count for block in blocks[-3:])):
                break
        self.step_count += len(blocks)
        block = Block.joined(blocks[: len(blocks) - (room < 0)])
        self.block = block._replace(trees=self._with_shares(block.trees))
        self._make_room()

    def _make_room(self) -> None:
        """Past the cap, the trees that move scores least give way. Their means stay in the baseline."""
        trees, newest = self.trees, self.block.trees
        spare_trees = self.planner.most_trees - newest.tree_count
        spare_bytes = self.planner.most_model_bytes - newest.nbytes
        if trees.tree_count <= spare_trees and trees.nbytes <= spare_bytes:
            return
        means = trees.tree_means(trees.value)
        order = np.argsort(means**2 - trees.tree_means(trees.value**2), kind="stable")
        sizes = np.cumsum(trees.leaf_count[order]) * math.ceil(trees.nbytes / max(len(trees.value), 1))
        is_kept = np.zeros(trees.tree_count, np.bool_)
        is_kept[order[: max(min(spare_trees, int(np.searchsorted(sizes, spare_bytes))), 0)]] = True
        self.baseline = self.baseline + exact(np.bincount(trees.output, means * ~is_kept, len(self.baseline)))
        self.trees, self._scores = trees.take(is_kept), None

    def _with_shares(self, trees: Ensemble) -> Ensemble:
        rows = self.pool.take(np.arange(0, self.pool.count, self.pool.count // _MOST_ROWS_FOR_SHARES + 1))
        weights = leaf_weights(Tests.of(trees, self.encoding), rows.by_column(), rows.weights)
        # A leaf that none of these rows reach still holds some.
        least = 1 / (2 * max(rows.count, 1))
        return trees._replace(share=np.maximum(weights / (math.fsum(rows.weights) or 1), least).astype(np.float32))

    def _note_point(self, labels: Array, weights: Array, scores: Array, method: str) -> None:
        model, label = self.model(), self.encoding.label
        outputs = model.outputs(self.planner.margins(scores))
        losses = judged_losses(model, outputs, self.planner.true_values(labels) if label.amount else labels, weights)
        self.point = point_from_losses(model, self.rows_seen, losses).replace(method=method) if len(labels) else None
