"""The first trees: boosted in memory until the loss of held-out rows stops falling."""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.learners.boosted.boosting_iteration import BoostingLoop, IterationParams, NewTrees, constant_scores
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.runtime.threads import map_in_threads
from incdt_schemas.arrays import Array

_FOLD_VALUES = 256
_FOLDS = 5
# In rows times trees an iteration. A small table is cross-validated, and a middling one is refitted with its holdout.
_MOST_WORK_TO_CROSS_VALIDATE = 15_000
_MOST_WORK_TO_REFIT = 100_000
_HOLDOUT_SHARE = 0.1
_MOST_HOLDOUT_ROWS = 30_000
# In iterations times the learning rate.
_PATIENCE = 2.0
# Over a stretch of that length, the holdout's loss must fall by this share.
_LEAST_PROGRESS = 0.0005
# The trees must beat a constant by this many standard errors, or there are none.
_LEAST_EVIDENCE = 3.0
_ROWS_WORTH_THREADS = 10_000


class Stopped(NamedTuple):
    """The trees up to the best iteration."""

    new: NewTrees
    iterations: int
    # The positions of the rows that were held out, and their scores, float64 [outputs, those rows].
    held_out: Array
    scores: Array
    # How many standard errors the held-out rows gained over a constant.
    evidence: float = 0.0


def boost_until_stopped(
    params: IterationParams, rows: PoolRows, baseline: Array, most_iterations: int, most_bytes: int
) -> Stopped:
    by_column = rows.by_column()

    def loop_over(is_learnt: Array | bool) -> BoostingLoop:
        weighted = rows._replace(weights=rows.weights * is_learnt)
        return BoostingLoop(params, weighted, by_column, constant_scores(baseline, rows.count), baseline)

    def search(masks: list[Array]) -> Stopped:
        loops = [loop_over(~mask) for mask in masks]
        return _search(params, loops, list(map(np.flatnonzero, masks)), rows.weights, most_iterations, most_bytes)

    work = rows.count * len(params.outputs)
    folds = [rows.folds % _FOLDS == fold for fold in range(_FOLDS)]
    needed = _LEAST_EVIDENCE * math.sqrt(params.limits.design_effect)
    held_share = min(_HOLDOUT_SHARE, _MOST_HOLDOUT_ROWS / rows.count)
    is_crossed = work <= _MOST_WORK_TO_CROSS_VALIDATE
    found = search(folds if is_crossed else [rows.folds < math.ceil(_FOLD_VALUES * held_share)])
    is_too_few = len(found.held_out) < held_share * rows.count / 2
    if not is_crossed and found.evidence < needed and (found.evidence > 0 or is_too_few):
        # A weak signal shows only in all the rows, and it takes few trees.
        found = search(folds)
        is_crossed = True
    if found.evidence < needed:
        return Stopped(NewTrees.joined([]), 0, found.held_out, constant_scores(baseline, len(found.held_out)))
    if not is_crossed and work > _MOST_WORK_TO_REFIT:
        return found
    # More rows bear more trees.
    iterations = min(math.ceil(found.iterations * (1 + (1 / _FOLDS if is_crossed else held_share))), most_iterations)
    return found._replace(new=NewTrees.joined(map(loop_over(True).iterate, range(iterations))), iterations=iterations)


def _search(
    params: IterationParams,
    loops: list[BoostingLoop],
    holdouts: list[Array],
    weights: Array,
    most_iterations: int,
    most_bytes: int,
) -> Stopped:
    """The loops iterate together. The trees that come back are the first one's."""
    held_out = np.concatenate(holdouts)
    weights = weights[held_out]
    threads = 1 + (len(held_out) >= _ROWS_WORTH_THREADS)
    trees_an_output = len(params.outputs) // len(set(params.outputs)) if params.outputs else 1
    patience = math.ceil(_PATIENCE / params.learning_rate / trees_an_output)

    def losses() -> Array:
        return weights * np.concatenate(list(map(BoostingLoop.losses, loops, holdouts)))

    def scores() -> Array:
        return np.hstack([loop.scores[:, own] for loop, own in zip(loops, holdouts, strict=True)])

    first_losses = losses()
    best, best_losses, best_scores = 0, first_losses, scores()
    lowest = [_total(first_losses)]
    grown: list[NewTrees] = []
    while len(grown) < most_iterations and most_bytes > 0:
        grown.append(map_in_threads(lambda loop: loop.iterate(len(grown)), loops, threads)[0])
        most_bytes -= grown[-1].trees.nbytes
        if (loss := _total(now := losses())) < lowest[-1] and most_bytes >= 0:
            best, best_losses, best_scores = len(grown), now, scores()
        lowest.append(min(loss, lowest[-1]))
        # A loss near 0 can go on falling by the same share for ever.
        least_fall = _LEAST_PROGRESS * (lowest[-1] + lowest[0] / 20)
        if len(grown) >= patience and lowest[-1 - patience] - lowest[-1] <= least_fall:
            break
    gained = first_losses - best_losses
    evidence = gained.sum() / max(math.sqrt(len(gained) * gained.var()), 1e-300) if best else 0.0
    return Stopped(NewTrees.joined(grown[:best]), best, held_out, best_scores, float(evidence))


def _total(losses: Array) -> float:
    # Rounded, so that the last digit of a sum cannot move the stop.
    return float(f"{losses.sum():.9e}")
