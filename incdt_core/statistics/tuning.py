"""Lets a trial decide how deep a head grows and how much its scores are smoothed.

Small trees are grown on some of the head's rows, and judged by their squared error on others.
"""

import dataclasses
import math

import numpy as np

from incdt_core.features.row_layout import RowLayout
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.hashing import mix
from incdt_core.statistics.grower import Grower
from incdt_core.statistics.growing_tree import GrowingTree, Tuning
from incdt_core.statistics.head import Head
from incdt_core.statistics.routing import CellTests, route
from incdt_core.statistics.rule import PruningRule
from incdt_core.statistics.shaping import Shaped
from incdt_schemas.arrays import Array

_SMOOTHING_SCALES = (1.0, 0.6, 2.0, 4.0, 8.0)
_LEAST_ROWS = 500
_MOST_CELLS = 1_000_000
_MOST_SCORED_ROWS = 30_000
# A deep tree is harder to read and slower to grow, so it must cut the error by this share, and beyond doubt.
_LEAST_GAIN = 0.01
_STANDARD_ERRORS = 2.0
# Rows of one customer on both sides would reward a tree that learns them by heart.
_MOST_DESIGN_EFFECT = 1.1


def deep_grower(grower: Grower) -> Grower | None:
    rule = grower.rule.deeper() if isinstance(grower.rule, PruningRule) else None
    return dataclasses.replace(grower, rule=rule) if rule else None


def tuned(rows: Array, labels: Array, layout: RowLayout, grower: Grower) -> Tuning:
    rule, deep = grower.rule, deep_grower(grower)
    if not isinstance(rule, PruningRule) or rule.design_effect > _MOST_DESIGN_EFFECT or not len(rows):
        return Tuning()
    # By a row's cells, so that neither the order of the rows nor copies of them can sway the trial.
    draws = _draws(rows, layout.cell_count)
    share = min(0.5, _MOST_CELLS / max(len(rows) * len(layout.columns), 1))
    is_learnt, is_scored = draws < share, draws >= max(share, 1 - _MOST_SCORED_ROWS / len(rows))
    if min(is_learnt.sum(), is_scored.sum()) < _LEAST_ROWS or not (deep or rule.is_smoothing_open):
        return Tuning()
    learnt, scored = (rows[is_learnt], labels[is_learnt], layout), (rows[is_scored], labels[is_scored], layout)
    scales = _SMOOTHING_SCALES if rule.is_smoothing_open else (1.0,)
    scale, errors = _best_smoothing(Head(*learnt, grower).tree, grower, scales, *scored)
    # A tree that wants more smoothing has too many splits already.
    if deep and scale <= 1:
        _, deep_errors = _best_smoothing(Head(*learnt, deep).tree, grower, (scale,), *scored)
        gains = errors - deep_errors
        doubt = _STANDARD_ERRORS * math.sqrt(math.fsum(gains**2))
        if math.fsum(gains) > max(doubt, _LEAST_GAIN * math.fsum(errors)):
            return Tuning(True, scale)
    return Tuning(False, scale)


def _best_smoothing(
    tree: GrowingTree, grower: Grower, scales: tuple[float, ...], rows: Array, labels: Array, layout: RowLayout
) -> tuple[float, Array]:
    """The first scale with the least error, and each row's error under it."""
    leaves = route(rows, CellTests.of(layout, tree.column, tree.right_codes), tree.left_child)
    label = grower.encoding.label
    truths, weights = (labels, 1.0) if label.is_plain else labels.T

    def errors_under(scale: float) -> Array:
        shaped = Shaped.whole(tree, grower.encoding, grower.rule.smoothing * scale)
        scores, nodes = shaped.tree.probabilities, shaped.node_of_grown[leaves]
        if label.regression:
            return weights * ((scores[nodes, 0] - label.regression.middle) / label.regression.scale - truths) ** 2
        return weights * ((scores**2).sum(axis=1)[nodes] - 2 * scores[nodes, truths.astype(np.int64)] + 1)

    return min(((scale, errors_under(scale)) for scale in scales), key=lambda tried: math.fsum(tried[1].tolist()))


@kernel
def _draws(rows: Array, cell_count: int) -> Array:
    """float64 [rows], spread evenly from 0 to 1. Rows with the same cells get the same."""
    factors = np.empty(cell_count, np.uint32)
    for cell in range(cell_count):
        factors[cell] = mix(np.uint64(cell + 1)) | np.uint64(1)
    draws = np.empty(len(rows))
    for row in range(len(rows)):
        total = np.uint32(0)
        for cell in range(cell_count):
            total = np.uint32(total + factors[cell] * rows[row, cell])
        draws[row] = mix(np.uint64(total)) / 2.0**64
    return draws
