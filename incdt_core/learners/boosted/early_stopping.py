"""Boosts in memory until the loss of held-out rows stops falling."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from incdt_core.learners.boosted.boosting_iteration import BoostingLoop, Holdout, IterationParams, constant_scores
from incdt_core.learners.boosted.capacity import TOP_LEVEL, Capacity
from incdt_core.learners.boosted.gradients import TWEEDIE
from incdt_core.learners.boosted.loss import Loss
from incdt_core.learners.boosted.new_trees import NewTrees, exact
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.runtime.threads import map_in_threads
from incdt_schemas.arrays import Array

FOLD_VALUES = 256
_FOLDS = 5
# In rows times trees an iteration. A small table is cross-validated, and a middling one is refitted with its holdout.
_MOST_WORK_TO_CROSS_VALIDATE = 15_000
_MOST_WORK_TO_REFIT = 100_000
# The folds need only show how far to go, so they take up to three steps as one. Long steps stop a little too soon.
_MOST_HASTE = 3
_MOST_RATE_IN_HASTE = 0.16
_STRETCH_AFTER_HASTE = 1.15
_HOLDOUT_SHARE = 0.1
_MOST_HOLDOUT_ROWS = 30_000
# In iterations times the learning rate. Large trees take longer steps, so each level adds half as much.
_PATIENCE = 2.0
# Over a stretch of that length, the holdout's loss must fall by this share.
_LEAST_PROGRESS = 0.0005
# Beyond this many iterations that share grows with their cube. Such late gains seldom hold for later rows.
_PLAIN_ITERATIONS = 450
# Small trees cannot see columns that matter only together. So before it stops, boosting tries this many of the largest.
_PROBING_ITERATIONS = 3
# The trees must beat a constant by this many standard errors, or there are none.
_LEAST_EVIDENCE = 3.0
_ROWS_WORTH_THREADS = 10_000
# With fewer ids than these, a tenth of them says little, and a spread among them says nothing.
_LEAST_IDS_FOR_A_HOLDOUT = 128
_LEAST_IDS_FOR_A_SPREAD = 5
_BOLD_SHARE_OF_EVIDENCE = 0.25


class Stopped(NamedTuple):
    """The trees up to the best iteration."""

    new: NewTrees
    iterations: int
    # The positions of the rows that were held out, and their scores, float64 [outputs, those rows].
    held_out: Array
    scores: Array
    # Before each iteration up to the best, and after that one.
    capacities: list[Capacity]
    # What the held-out rows gained, in standard errors and in all, and the loss that is left.
    evidence: float = 0.0
    gain: float = 0.0
    loss: float = 0.0

    @property
    def is_clear(self) -> bool:
        return self.evidence >= _LEAST_EVIDENCE


class Allowance(NamedTuple):
    """How far boosting may go."""

    iterations: int
    bytes: int
    # In iterations times the learning rate.
    boosting: float = math.inf
    least_patience: float = 0.0
    # How many of the final model's iterations each of these stands for.
    haste: int = 1


def held_folds_for(rows: int, share: float | None = None) -> int:
    """A holdout is the rows whose fold is below this."""
    return math.ceil(FOLD_VALUES * (share or min(_HOLDOUT_SHARE, _MOST_HOLDOUT_ROWS / rows)))


def boost_until_stopped(
    params: IterationParams, loss: Loss, rows: PoolRows, baseline: Array, most: Allowance, held_folds: int
) -> Stopped:
    """The first trees. They never learn the rows of `held_folds`."""
    by_column, judged = rows.by_column(), rows._replace(weights=loss.capped_weights(rows))
    has_few_ids = params.design_effect > 1 and len(np.unique(rows.folds)) < _LEAST_IDS_FOR_A_HOLDOUT

    def loop_over(is_learnt: Array, params: IterationParams, is_fold: bool, is_refit: bool = False) -> BoostingLoop:
        weighted = rows._replace(weights=rows.weights * is_learnt)
        # The baseline of all rows knows the level of a few held-out ids, and trees could only lose against it.
        start = exact(loss.baseline(weighted)) if is_fold and has_few_ids else baseline
        # The loops of a cross-validation would not agree, and have too few rows to show that larger trees pay.
        held = np.flatnonzero(np.logical_not(is_learnt))
        holdout = Holdout(held, judged.take(held)) if len(held) and not (is_fold or is_refit) else None
        scores = constant_scores(start, rows.count)
        return BoostingLoop(params, weighted, by_column, scores, start, Capacity.lowest(), holdout)

    def search(masks: list[Array], params: IterationParams, haste: int) -> Stopped:
        params = dataclasses.replace(params, learning_rate=params.learning_rate * haste)
        allowed = most._replace(iterations=most.iterations // haste, bytes=most.bytes // haste, haste=haste)
        loops = [loop_over(~mask, params, len(masks) > 1) for mask in masks]
        return boost_while_it_pays(params, loops, list(map(np.flatnonzero, masks)), judged, allowed)

    work = rows.count * len(params.outputs)
    folds = [rows.folds % _FOLDS == fold for fold in range(_FOLDS)]
    # Where most labels are 0, the others hold all there is to learn. The holdout needs many, and gives them back.
    telling = np.count_nonzero(rows.labels)
    is_sparse = loss.is_logarithmic and params.eases and telling <= min(_MOST_WORK_TO_REFIT, rows.count / 2)
    held_share = 1 / _FOLDS if is_sparse else min(_HOLDOUT_SHARE, _MOST_HOLDOUT_ROWS / rows.count)
    holdout = [rows.folds < max(held_folds_for(rows.count, held_share), held_folds)]
    is_crossed = work <= (_MOST_WORK_TO_REFIT if has_few_ids else _MOST_WORK_TO_CROSS_VALIDATE)
    most_haste = min(int(_MOST_RATE_IN_HASTE / params.learning_rate), _MOST_HASTE, most.iterations)
    # One far target would throw a long step.
    haste = max(most_haste, 1) if is_crossed and not params.objective.is_heavy_tailed else 1
    found = search(folds if is_crossed else holdout, params, haste)
    is_doubtful = len(found.held_out) < held_share * rows.count / 2 or has_few_ids or params.objective.is_heavy_tailed
    is_hint = haste > 1 and found.evidence > _LEAST_EVIDENCE / 2 if is_crossed else found.evidence > 0 or is_doubtful
    if is_hint and not found.is_clear:
        # A weak signal shows only in all the rows and in short steps, and it takes few trees.
        is_crossed, haste = True, 1
        found = search(folds, params, haste)
    if params.objective.is_heavy_tailed and found.iterations and params.encoding.label.regression:
        # A tail hides a fall in the loss, but not that higher scores go with higher targets.
        evidence = _rank_evidence(found.scores[0], rows.take(found.held_out)) / math.sqrt(params.design_effect)
        found = found._replace(evidence=max(found.evidence, evidence))
    if found.evidence < _LEAST_EVIDENCE:
        constant = constant_scores(baseline, len(found.held_out))
        return Stopped(NewTrees.joined([]), 0, found.held_out, constant, [Capacity.lowest()])
    for bolder in _bolder(params, loss):
        if (tried := search(folds if is_crossed else holdout, bolder, haste)).loss >= found.loss:
            break
        found, params = tried, bolder
    if not (is_crossed or is_sparse) and work > _MOST_WORK_TO_REFIT:
        return found
    # More rows bear more trees.
    stretch = (1 + (1 / _FOLDS if is_crossed else held_share)) * (haste * _STRETCH_AFTER_HASTE if haste > 1 else 1)
    iterations = min(math.ceil(found.iterations * stretch), most.iterations)
    loop, grown = loop_over(rows.folds >= held_folds, params, is_fold=False, is_refit=True), []
    spare_bytes = most.bytes
    for number in range(iterations):
        loop.capacity = found.capacities[number * found.iterations // iterations]
        new = loop.iterate(number)
        if (spare_bytes := spare_bytes - new.trees.nbytes) < 0:
            break
        grown.append(new)
    return found._replace(new=NewTrees.joined(grown), iterations=len(grown))


def _bolder(params: IterationParams, loss: Loss) -> list[IterationParams]:
    """Ever less cautious ones. Each is taken if it lowers the held-out loss."""
    if params.design_effect > 1 and not loss.has_ids:
        # Copies share a fold, so the holdout can tell those of a faulty join from natural ones, which need no caution.
        even = np.ones_like(params.column_effects)
        return [dataclasses.replace(params, column_effects=even * share) for share in (1, _BOLD_SHARE_OF_EVIDENCE)]
    if loss.is_logarithmic and params.eases:
        # Rare claims leave nearly all of a deviance unexplained, which need not mean that effects are small.
        effects = params.column_effects * _BOLD_SHARE_OF_EVIDENCE
        return [dataclasses.replace(params, column_effects=effects, adapts_l2=False)]
    return []


def boost_while_it_pays(
    params: IterationParams,
    loops: list[BoostingLoop],
    holdouts: list[Array],
    rows: PoolRows,
    most: Allowance,
    first_iteration: int = 0,
) -> Stopped:
    """The loops iterate together. The trees that come back are the first one's."""
    held_out = np.concatenate(holdouts)
    weights, objective = rows.weights[held_out], params.objective
    threads = 1 + (len(held_out) >= _ROWS_WORTH_THREADS)

    def plain_losses() -> Array:
        return weights * np.concatenate(list(map(BoostingLoop.losses, loops, holdouts)))

    knee = _knee(plain_losses()) if objective.is_heavy_tailed else 0.0

    def losses() -> Array:
        """Beyond the knee a row's loss grows with its root, as Huber's does, so that no few rows decide."""
        plain = plain_losses()
        return np.where(plain > knee, 2 * np.sqrt(knee * np.abs(plain)) - knee, plain) if knee else plain

    def scores() -> Array:
        return np.hstack([loop.scores[:, own] for loop, own in zip(loops, holdouts, strict=True)])

    first_losses = losses()
    best, best_losses, best_scores = 0, first_losses, scores()
    lowest = [_total(first_losses)]
    grown: list[NewTrees] = []
    capacities, most_bytes, boosting = [loops[0].capacity], most.bytes, 0.0
    # The iteration from which the patience runs, and the losses from which large trees are being tried.
    patient_from, may_probe, before_probe = 0, loops[0].chooses_capacity, None
    while len(grown) < most.iterations and most_bytes > 0 and boosting < most.boosting:
        boosting += (step := params.boosting_at(loops[0].capacity))
        grown.append(map_in_threads(lambda loop: loop.iterate(first_iteration + len(grown)), loops, threads)[0])
        capacities.append(loops[0].capacity)
        most_bytes -= grown[-1].trees.nbytes
        if (loss := _total(now := losses())) < lowest[-1] and most_bytes >= 0 and before_probe is None:
            best, best_losses, best_scores = len(grown), now, scores()
        lowest.append(loss if best == len(grown) else lowest[-1])
        # A loss near 0 can go on falling by the same share for ever. But the first deviance is that of the large means
        # alone, and a tail's loss is no measure of what the other rows can gain.
        floor = 0 if objective.kind == TWEEDIE else lowest[0] / 20
        least_fall = 0 if objective.is_heavy_tailed else _LEAST_PROGRESS * (lowest[-1] + floor)
        least_fall *= max((most.haste * len(grown)) ** 3 / _PLAIN_ITERATIONS**3, 1)
        # The loss of a heavy tail wanders more.
        stretch = _PATIENCE * (1 + objective.is_heavy_tailed) * (1 + capacities[-1].level / 2) * math.sqrt(most.haste)
        patience = math.ceil(max(stretch, most.least_patience) / step)
        if before_probe is not None and len(grown) == patient_from + _PROBING_ITERATIONS:
            if _evidence(before_probe - now, rows.folds[held_out], params.design_effect) < _LEAST_EVIDENCE:
                break
            before_probe = None
        if len(grown) >= patient_from + patience and lowest[-1 - patience] - lowest[-1] <= least_fall:
            if not may_probe or capacities[-1].level == TOP_LEVEL:
                break
            patient_from, may_probe, before_probe = len(grown), False, now
            loops[0].capacity = Capacity.lowest()._replace(level=TOP_LEVEL)
    evidence = _evidence(first_losses - best_losses, rows.folds[held_out], params.design_effect) if best else 0.0
    new, gain = NewTrees.joined(grown[:best]), lowest[0] - lowest[-1]
    return Stopped(new, best, held_out, best_scores, capacities[: best + 1], evidence, gain, lowest[-1])


def _knee(losses: Array) -> float:
    """Ever further out in the tail as the rows grow, so that its bias fades."""
    beyond = max(math.isqrt(len(losses)) // 4, 5)
    return float(np.partition(losses, -beyond)[-beyond]) if len(losses) > beyond else 0.0


def _evidence(gains: Array, folds: Array, design_effect: float) -> float:
    """Their sum in standard errors. Where rows are not independent, their folds are."""
    variance = len(gains) * gains.var() * design_effect
    if design_effect > 1 and (groups := len(np.unique(folds))) >= _LEAST_IDS_FOR_A_SPREAD:
        variance = (np.bincount(folds, gains - gains.mean()) ** 2).sum() * groups / (groups - 1)
    return float(gains.sum() / max(math.sqrt(variance), 1e-300))


def _rank_evidence(scores: Array, rows: PoolRows) -> float:
    """Spearman's correlation of the scores and the targets, in standard errors."""

    def ranks(values: Array) -> Array:
        _, position, counts = np.unique(values[rows.weights > 0], return_inverse=True, return_counts=True)
        return (np.cumsum(counts) - counts / 2 - len(position) / 2)[position]

    products = ranks(scores) * ranks(rows.labels)
    return float(products.sum() / max(math.sqrt((products**2).sum()), 1e-300))


def _total(losses: Array) -> float:
    # Rounded, so that the last digit of a sum cannot move the stop.
    return float(f"{losses.sum():.9e}")
