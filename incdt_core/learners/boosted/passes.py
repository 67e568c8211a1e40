"""Ends a pass over a table: grows the next trees, and decides by the pool's held-out rows whether another pass pays."""

import math

import numpy as np

from incdt_core.learners.boosted.booster import Booster
from incdt_core.learners.boosted.boosting_iteration import constant_scores
from incdt_core.learners.boosted.early_stopping import Allowance, boost_while_it_pays
from incdt_core.learners.boosted.gradients import row_losses
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_predictor import Tests, add_scores
from incdt_schemas.arrays import Array

# In iterations times the learning rate: the most between two passes, and the patience.
_BOOSTING_A_PASS = 30.0
_PATIENCE = 6.0
# Every pass makes the model slower, so the n-th needs a gain of n times this share of the lead over a constant.
_GAIN_WORTH_A_PASS = 0.003


def end_pass(booster: Booster, kept: Ensemble, passes_left: int) -> None:
    """`kept` are the trees that the last round's rows have corrected."""
    hyper, params, by_column = booster.hyper, booster.params(), booster.pool.by_column()
    held = np.flatnonzero(booster.pool.folds < booster.held_folds)
    iterations = (hyper.most_trees - booster.trees.tree_count) // max(len(params.outputs), 1)
    spare_bytes = hyper.most_model_bytes - booster.trees.nbytes
    kept_gain, needed = _gain_of(booster, kept, held)
    # A pool of most of the rows leaves little to correct.
    is_corrected = 2 * booster.pool.count < booster.rows_seen
    has_room = iterations > kept.tree_count and spare_bytes > kept.nbytes
    if passes_left and is_corrected and has_room and kept_gain > needed:
        # These trees soon overfit the pool, and show their worth only once all rows have given them their values.
        booster.grow_newest(by_column, _BOOSTING_A_PASS / 3)
        booster.wants_pass = True
        booster.thin_pool()
        return
    most = Allowance(iterations, spare_bytes, _BOOSTING_A_PASS, _PATIENCE)
    found = boost_while_it_pays(params, [booster.loop(by_column)], [held], booster.pool, most, booster.iteration_count)
    booster.iteration_count += found.iterations + 1
    booster.capacity = found.capacities[-1]
    new = found.new._replace(trees=booster.with_shares(found.new.trees))
    # The first trees of all must be told from noise.
    is_real = found.is_clear or bool(booster.trees.tree_count)
    booster.wants_pass = bool(passes_left and found.gain > needed and (found.is_clear if needed else is_real))
    if booster.wants_pass:
        booster.thin_pool()
    else:
        booster.held_folds = 0
        booster.shrink_pool()
    if booster.wants_pass and is_corrected:
        booster.newest = new
    elif is_real:
        add_scores(Tests.of(new.trees, booster.encoding), booster.pool.by_column(), booster.pool_scores())
        booster.trees = Ensemble.joined([booster.trees, new.trees])


def _gain_of(booster: Booster, kept: Ensemble, held: Array) -> tuple[float, float]:
    """What these trees have gained for the held-out rows, and the gain that another pass needs."""
    rows, objective = booster.pool.take(held), booster.params().objective

    def loss(scores: Array) -> float:
        losses = rows.weights * row_losses(objective, scores, rows.labels, np.arange(rows.count))
        # Rounded, so that the last digit of a logarithm cannot add a pass.
        return float(f"{losses.sum():.9e}")

    scores = booster.pool_scores().take(held, axis=1)
    after = loss(scores)
    add_scores(Tests.of(kept._replace(value=-kept.value), booster.encoding), rows.by_column(), scores)
    if booster.hyper.settings.passes != "auto":
        return loss(scores) - after, 0.0
    lead = loss(constant_scores(booster.loss.usual(booster.pool, booster.class_rows), rows.count)) - after
    # Trees grow on the pool, but a pass scores all rows with them.
    cost = (booster.passes + 1) * math.sqrt(booster.rows_seen / max(booster.pool.count, 1))
    return loss(scores) - after, _GAIN_WORTH_A_PASS * cost * max(lead, 0.0)
