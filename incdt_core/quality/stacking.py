"""Fits a weighted sum of several models' margins, and an intercept, to rows that none of them has learnt.

With one model that is Platt's calibration. With several it is stacking, whose weights are never negative.
"""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.models.model import Model, RegressionLoss
from incdt_core.runtime.logarithms import stable_exp, stable_log
from incdt_schemas.arrays import Array

_MOST_STEPS = 25
_MOST_HALVINGS = 8
_LEAST_PROGRESS = 1e-9
_LEAST_PROBABILITY = 1e-15


class Link(NamedTuple):
    """Between a model's scores and its margins, on which models add up. Both are [rows, outputs]."""

    # None for classes, whose margins are log probabilities.
    loss: RegressionLoss | None
    is_logarithmic: bool

    @classmethod
    def of(cls, model: Model) -> Self:
        if not model.encoding.label.regression:
            return cls(None, True)
        return cls(model.regression_loss, getattr(model, "is_logarithmic", False))

    def margins(self, scores: Array) -> Array:
        if self.loss:
            return stable_log(np.maximum(scores, 1e-300)) if self.is_logarithmic else self._apart(scores)
        return self.centred(stable_log(np.maximum(scores, _LEAST_PROBABILITY)))

    def _apart(self, targets: Array) -> Array:
        """A quantile of targets that are often 0 is learnt with a gap around those."""
        return targets + (np.sign(targets) - 1) * (self.loss.zero_width if self.loss else 0) / 2

    def centred(self, margins: Array) -> Array:
        """Adding a number to all classes' margins changes nothing, so the first class has 0."""
        return margins if self.loss else margins - margins[..., :1]

    def scores(self, margins: Array) -> Array:
        if self.loss:
            return stable_exp(np.minimum(margins, 300)) if self.is_logarithmic else margins
        odds = stable_exp(margins - margins.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def losses(self, margins: Array, truths: Array) -> Array:
        scores = self.scores(margins)
        if self.loss:
            return self.loss.of(self._apart(truths), scores[:, 0])
        return -stable_log(np.maximum(scores[np.arange(len(truths)), truths.astype(np.int64)], 1e-300))


class Stack(NamedTuple):
    """A row's margins are its offsets, plus the intercepts, plus each part times its weight."""

    link: Link
    parts: Array  # [parts, rows, outputs]
    offsets: Array  # [rows, outputs]
    # The positions of the rows' classes, or their regression targets.
    truths: Array
    row_weights: Array

    def losses(self, coefficients: Array) -> Array:
        """For the parts' weights, followed by the intercepts."""
        return self.row_weights * self.link.losses(self._margins(coefficients), self.truths)

    def fitted(self, prior: Array, prior_rows: float, intercept_penalty: float) -> Array:
        """By Newton's method. The weights lean towards `prior` as so many rows would pull them.

        The intercepts lean towards 0 by that share of all rows' pull.
        """
        count = len(prior)
        centre = np.append(prior, np.zeros(self.offsets.shape[1]))
        # From half way, where the hessians of an overconfident model do not vanish.
        found = centre / 2
        gradient, hessian = self._derivatives(found)
        pulls = np.diag(hessian) + 1e-9 * np.diag(hessian).max() + 1e-300
        of_weights = np.full(count, pulls[:count].max() * prior_rows / len(self.truths))
        penalties = np.append(of_weights, pulls[count:] * intercept_penalty)

        def objective(coefficients: Array) -> float:
            return float(self.losses(coefficients).sum() + penalties @ (coefficients - centre) ** 2 / 2)

        lowest = objective(found)
        for _ in range(_MOST_STEPS):
            aim = _minimum(hessian + np.diag(penalties), hessian @ found - gradient + penalties * centre, count)
            tries = (found + (aim - found) / 2**halvings for halvings in range(_MOST_HALVINGS))
            lower = ((value, each) for each in tries if (value := objective(each)) < lowest * (1 - _LEAST_PROGRESS))
            if (better := next(lower, None)) is None:
                break
            lowest, found = better
            gradient, hessian = self._derivatives(found)
        return found

    def _margins(self, coefficients: Array) -> Array:
        count = len(self.parts)
        return self.offsets + coefficients[count:] + np.einsum("p,pro->ro", coefficients[:count], self.parts)

    def _derivatives(self, coefficients: Array) -> tuple[Array, Array]:
        margins, weights, parts = self._margins(coefficients), self.row_weights[:, np.newaxis], self.parts
        if self.link.loss:
            gradients, hessians = (weights * each[:, np.newaxis] for each in self._differences(margins))
            of_intercepts = hessians.sum(keepdims=True)
        else:
            scores = self.link.scores(margins)
            gradients = weights * (scores - (self.truths[:, np.newaxis] == np.arange(scores.shape[1])))
            hessians = weights * scores
            parts = parts - np.einsum("pro,ro->pr", parts, scores)[..., np.newaxis]
            of_intercepts = np.diag(hessians.sum(axis=0)) - np.einsum("ra,rb->ab", hessians, scores)
        weighted = parts * hessians
        crossed = weighted.sum(axis=1)
        hessian = np.block([[np.einsum("pro,qro->pq", weighted, parts), crossed], [crossed.T, of_intercepts]])
        return np.append(np.einsum("pro,ro->p", parts, gradients), gradients.sum(axis=0)), hessian

    def _differences(self, margins: Array) -> tuple[Array, Array]:
        """Finite ones serve every regression loss, and smooth the corner of a quantile's."""
        errors = np.abs(margins[:, 0] - self.truths)
        step = 0.01 if self.link.is_logarithmic else float(np.median(errors[errors > 0]) / 5) if errors.any() else 1.0
        below, here, above = (self.link.losses(margins + shift, self.truths) for shift in (-step, 0, step))
        return (above - below) / (2 * step), np.maximum(above - 2 * here + below, 0) / step / step


def _minimum(hessian: Array, pull: Array, count: int) -> Array:
    """Of a quadratic, whose first `count` variables may not be negative. The most negative leaves, and so on."""
    free, scales = np.arange(len(pull)), np.sqrt(np.diag(hessian))
    while True:
        own = scales[free]
        values = np.linalg.solve(hessian[np.ix_(free, free)] / own / own[:, np.newaxis], pull[free] / own) / own
        bounded = values[free < count]
        if not (bounded < 0).any():
            return np.bincount(free, values, len(pull))
        free = np.delete(free, bounded.argmin())
