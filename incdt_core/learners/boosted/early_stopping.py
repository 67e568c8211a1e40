"""The first trees: boosted in memory until rows that were held out stop gaining."""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.learners.boosted.boosting_iteration import Block, Fitting, Recipe
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.runtime.threads import map_in_threads
from incdt_schemas.arrays import Array

_FOLD_VALUES = 256
_FOLDS = 5
# In rows times trees a step. A small table is cross-validated, and a middling one is learnt again with its holdout.
_MOST_WORK_TO_CROSS_VALIDATE = 15_000
_MOST_WORK_TO_LEARN_AGAIN = 100_000
_HOLDOUT_SHARE = 0.1
_MOST_HOLDOUT_ROWS = 30_000
# In steps times the learning rate.
_PATIENCE = 2.0
# Over a stretch of that length, the holdout's loss must fall by this share.
_LEAST_PROGRESS = 0.0005
# The trees must beat a constant by this many standard errors, or there are none.
_LEAST_EVIDENCE = 3.0
_ROWS_WORTH_THREADS = 10_000


class Start(NamedTuple):
    block: Block
    steps: int
    # The positions of the rows that were held out, and their scores, float64 [outputs, those rows].
    held_out: Array
    scores: Array


class _Search(NamedTuple):
    start: Start
    # How many standard errors the held-out rows gained over a constant.
    evidence: float


def boost_afresh(
    recipe: Recipe, rows: PoolRows, baseline: Array, most_steps: int, most_bytes: int, design_effect: float
) -> Start:
    by_column, work = rows.by_column(), rows.count * len(recipe.outputs)

    def fitting(is_learnt: Array | bool) -> Fitting:
        scores = np.repeat(baseline[:, np.newaxis], rows.count, axis=1)
        return Fitting(recipe, rows._replace(weights=rows.weights * is_learnt), by_column, scores, baseline)

    def search(masks: list[Array]) -> _Search:
        trials, holdouts = [fitting(~mask) for mask in masks], [np.flatnonzero(mask) for mask in masks]
        return _search(recipe, trials, holdouts, rows.weights, most_steps, most_bytes)

    folds, needed = [rows.folds % _FOLDS == fold for fold in range(_FOLDS)], _LEAST_EVIDENCE * math.sqrt(design_effect)
    held_share = min(_HOLDOUT_SHARE, _MOST_HOLDOUT_ROWS / rows.count)
    is_crossed = work <= _MOST_WORK_TO_CROSS_VALIDATE
    found, evidence = search(folds if is_crossed else [rows.folds < math.ceil(_FOLD_VALUES * held_share)])
    is_too_few = len(found.held_out) < held_share * rows.count / 2
    if not is_crossed and evidence < needed and (evidence > 0 or is_too_few):
        # A weak signal shows only in all the rows, and it takes few trees.
        (found, evidence), is_crossed = search(folds), True
    if evidence < needed:
        return Start(
            Block.joined([]), 0, found.held_out, np.repeat(baseline[:, np.newaxis], len(found.held_out), axis=1)
        )
    if not is_crossed and work > _MOST_WORK_TO_LEARN_AGAIN:
        return found
    # More rows bear more trees.
    steps = min(math.ceil(found.steps * (1 + (1 / _FOLDS if is_crossed else held_share))), most_steps)
    return found._replace(block=Block.joined(map(fitting(True).step, range(steps))), steps=steps)


def _search(
    recipe: Recipe, trials: list[Fitting], holdouts: list[Array], weights: Array, most_steps: int, most_bytes: int
) -> _Search:
    """The trials go step by step together. The trees that come back are the first one's."""
    held_out = np.concatenate(holdouts)
    weights, threads = weights[held_out], 1 + (len(held_out) >= _ROWS_WORTH_THREADS)

    def losses() -> Array:
        return weights * np.concatenate(list(map(Fitting.losses, trials, holdouts)))

    def scores() -> Array:
        return np.hstack([trial.scores[:, own] for trial, own in zip(trials, holdouts, strict=True)])

    first_losses, patience = (
        losses(),
        math.ceil(_PATIENCE / recipe.rate / (len(recipe.outputs) // len(set(recipe.outputs)) if recipe.outputs else 1)),
    )
    lowest, steps, best_losses, best_scores = [_total(first_losses)], 0, first_losses, scores()
    blocks: list[Block] = []
    while len(blocks) < most_steps and most_bytes > 0:
        blocks.append(map_in_threads(lambda trial: trial.step(len(blocks)), trials, threads)[0])
        most_bytes -= blocks[-1].trees.nbytes
        if (loss := _total(now := losses())) < lowest[-1] and most_bytes >= 0:
            steps, best_losses, best_scores = len(blocks), now, scores()
        lowest.append(min(loss, lowest[-1]))
        # A loss near 0 can go on falling by the same share for ever.
        least_fall = _LEAST_PROGRESS * (lowest[-1] + lowest[0] / 20)
        if len(blocks) >= patience and lowest[-1 - patience] - lowest[-1] <= least_fall:
            break
    gained = first_losses - best_losses
    evidence = gained.sum() / max(math.sqrt(len(gained) * gained.var()), 1e-300) if steps else 0.0
    return _Search(Start(Block.joined(blocks[:steps]), steps, held_out, best_scores), float(evidence))


def _total(losses: Array) -> float:
    # Rounded, so that the last digit of a logarithm cannot move the stop.
    return float(f"{losses.sum():.9e}")
