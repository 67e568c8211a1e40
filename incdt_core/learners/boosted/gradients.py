"""Each loss's gradients and hessians: its first and second derivatives by a row's raw scores.

Scores are float64 [outputs, rows]: log odds, a target in the label's own scale, or the log of one. With two classes
only the second has trees.
"""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.runtime.compilation import hot_kernel, inlined_kernel, kernel
from incdt_schemas.arrays import Array

# The Tweedie loss is on the log of the mean. With a power of 1 it is the Poisson loss, and with 2 the gamma loss.
CLASSES, SQUARED, TWEEDIE, QUANTILE = range(4)
_LARGEST_EXPONENT = 32.0
_LEAST_HESSIAN = 1e-12


class Objective(NamedTuple):
    kind: int
    quantile: float = 0.5
    # For a quantile: errors far smaller than this share one hessian. For the Tweedie loss: a small positive target.
    softness: float = 1.0
    power: float = 1.0
    # A target counts as no further from 0 than this.
    reach: float = math.inf
    is_heavy_tailed: bool = False


@inlined_kernel
def _exp(power: float) -> float:
    """To six digits. Unlike the system's, it is the same on every machine, and works on many rows at once."""
    x = min(max(power, -_LARGEST_EXPONENT), _LARGEST_EXPONENT) * (1 / 64)
    tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320))))
    root = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * tail)))
    for _ in range(6):
        root *= root
    return root


@inlined_kernel
def _clipped(target: float, reach: float) -> float:
    return min(max(target, -reach), reach)


def gradients_of(objective: Objective, scores: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """The gradients and hessians of all rows."""
    gradients, hessians = np.zeros((2, *scores.shape), np.float32)
    fill_gradients(objective, scores, labels, weights, 0, len(labels), gradients, hessians)
    return gradients, hessians


@hot_kernel
def fill_gradients(
    objective: Objective,
    scores: Array,
    labels: Array,
    weights: Array,
    start: int,
    stop: int,
    gradients: Array,
    hessians: Array,
) -> None:
    """Fills those rows of float32 [outputs, rows], times their weights."""
    outputs = len(scores)
    label, weight = labels[start:stop], weights[start:stop]
    score = scores[outputs - 1, start:stop]
    gradient, hessian = gradients[outputs - 1, start:stop], hessians[outputs - 1, start:stop]
    reach = objective.reach
    if objective.kind == SQUARED:
        for row in range(len(label)):
            gradient[row], hessian[row] = weight[row] * (score[row] - _clipped(label[row], reach)), weight[row]
    elif objective.kind == TWEEDIE:
        for row in range(len(label)):
            mean, factor = _exp(score[row]), weight[row] * _exp((1 - objective.power) * score[row])
            # The expected hessian, since a row's own is near 0 for a small target and would overshoot.
            gradient[row], hessian[row] = factor * (mean - min(label[row], reach)), factor * mean
    elif objective.kind == QUANTILE:
        for row in range(len(label)):
            error = score[row] - _clipped(label[row], reach)
            gradient[row] = weight[row] * ((1.0 if error > 0 else 0.0) - objective.quantile)
            # The loss's own hessian is 0, so this is that of a parabola which lies above it.
            hessian[row] = weight[row] * 0.5 / (abs(error) + objective.softness)
    elif outputs == 2:
        other = scores[0, start:stop]
        for row in range(len(label)):
            probability = 1 / (1 + _exp(other[row] - score[row]))
            gradient[row] = weight[row] * (probability - label[row])
            hessian[row] = weight[row] * max(probability * (1 - probability), _LEAST_HESSIAN)
    else:
        _fill_softmax(scores, label, weight, start, gradients, hessians)


@hot_kernel
def _fill_softmax(scores: Array, label: Array, weight: Array, start: int, gradients: Array, hessians: Array) -> None:
    stop = start + len(label)
    # The last class's hessians hold each row's highest score and then its total, until their own turn comes.
    shared = hessians[len(scores) - 1, start:stop]
    for row in range(len(label)):
        shared[row] = -np.inf
    for output in range(len(scores)):
        score = scores[output, start:stop]
        for row in range(len(label)):
            shared[row] = max(shared[row], np.float32(score[row]))
    for output in range(len(scores)):
        score, gradient = scores[output, start:stop], gradients[output, start:stop]
        for row in range(len(label)):
            gradient[row] = _exp(score[row] - shared[row])
    for output in range(len(scores)):
        gradient = gradients[output, start:stop]
        for row in range(len(label)):
            shared[row] = gradient[row] + (shared[row] if output else np.float32(0))
    for output in range(len(scores)):
        gradient, hessian = gradients[output, start:stop], hessians[output, start:stop]
        for row in range(len(label)):
            probability = np.float64(gradient[row] / shared[row])
            gradient[row] = weight[row] * (probability - (1.0 if label[row] == output else 0.0))
            hessian[row] = weight[row] * max(probability * (1 - probability), _LEAST_HESSIAN)


@inlined_kernel
def _half_deviance(score: float, label: float, power: float) -> float:
    if power == 1:
        return _exp(score) - label + (label * (math.log(label) - score) if label else 0.0)
    if power == 2:
        return label * _exp(-score) - 1 - math.log(max(label, 1e-300)) + score
    of_mean = _exp((1 - power) * score) * (_exp(score) / (2 - power) - label / (1 - power))
    return of_mean + label ** (2 - power) / ((1 - power) * (2 - power))


@kernel
def row_losses(objective: Objective, scores: Array, labels: Array, rows: Array) -> Array:
    losses = np.empty(len(rows))
    for at in range(len(rows)):
        score, label = scores[0, rows[at]], _clipped(labels[rows[at]], objective.reach)
        if objective.kind == SQUARED:
            losses[at] = (score - label) ** 2 / 2
        elif objective.kind == TWEEDIE:
            losses[at] = _half_deviance(score, label, objective.power)
        elif objective.kind == QUANTILE:
            losses[at] = (score - label) * ((1.0 if score > label else 0.0) - objective.quantile)
        else:
            total = 0.0
            for output in range(len(scores)):
                total += _exp(scores[output, rows[at]] - scores[int(label), rows[at]])
            losses[at] = math.log(total)
    return losses
