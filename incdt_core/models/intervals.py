"""Prediction intervals by split conformal prediction, within groups of held-out rows that had similar predictions."""

from typing import NamedTuple, Self

import numpy as np

from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import Label
from incdt_schemas.errors import InputError
from incdt_schemas.records.held_out import HeldOutErrors

INTERVAL_NAMES = ("lower", "upper")
# The coverage at which `evaluate` measures intervals.
USUAL_COVERAGE = 0.9
# A group is large enough to have this many rows outside its interval.
_MISSES_A_GROUP = 20
# The parts of those that may lie below it. The shortest interval is taken, since errors are often skewed.
_PARTS_BELOW = np.array([0.5, 0.3, 0.7])
# Targets have a ceiling if this share of them lies within ten times as much of their range from the highest.
_SHARE_AT_A_CEILING = 0.002
# A target is 0 where this share of its prediction, which is the rounding of a float32, is all that is left.
_ROUNDING = 1e-6


def check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise InputError(
            f"The interval cannot be {coverage:g}. Pass the share of rows that it is to cover, such as 0.9."
        )


def are_enough(errors: HeldOutErrors | None, coverage: float) -> bool:
    """Whether each tail has room for a row."""
    return errors is not None and (len(errors.array) + 1) * (1 - coverage) > 2 - 1e-9


class Intervals(NamedTuple):
    """By group. Between two groups' predictions, the bounds follow a straight line."""

    predictions: Array
    lower: Array
    upper: Array
    # 0 if no target was negative.
    floor: float
    ceiling: float

    @classmethod
    def of(cls, errors: HeldOutErrors | None, coverage: float) -> Self:
        check_coverage(coverage)
        if errors is None or not are_enough(errors, coverage):
            raise InputError(
                f"This version has been measured on {len(errors.array) if errors else 0:,} rows that it had not "
                f"learnt, which is too few for an interval of {coverage:g}. Run `incdt retrain` with new rows."
            )
        predictions, residuals = errors.array.T
        targets = np.where(
            np.abs(predictions + residuals) <= _ROUNDING * np.abs(predictions), 0, predictions + residuals
        )
        floor, missed = 0.0 if targets.min() >= 0 else -np.inf, 1 - coverage
        group, found = _groups(predictions, missed), []
        for is_own in (group == number for number in np.unique(group)):
            # Where so many targets are 0, the lower bound is, and the upper one may miss all that is allowed.
            is_at_floor = np.mean(targets[is_own] == floor) >= missed / 2
            below = np.zeros(1) if is_at_floor else missed * _PARTS_BELOW
            middle = np.median(predictions[is_own])
            # At these ranks, a further row is as likely to fall outside as the shares say.
            bounds = middle + np.quantile(residuals[is_own], [below, below + coverage], method="weibull")
            lower, upper = bounds[:, np.argmin(bounds[1] - bounds[0])]
            found.append((middle, floor if is_at_floor else lower, upper))
        near = targets.max() - 10 * _SHARE_AT_A_CEILING * np.ptp(targets)
        has_ceiling = np.count_nonzero(targets > near) > _SHARE_AT_A_CEILING * len(targets) + 5
        predictions, lower, upper = np.array(found).T
        return cls(predictions, lower, upper, floor, targets.max() if has_ceiling else np.inf)

    def around(self, predictions: Array) -> tuple[Array, Array]:
        """Beyond the outer groups, the bounds keep their distance from the prediction."""
        beyond = predictions - predictions.clip(self.predictions[0], self.predictions[-1])
        lower, upper = (np.interp(predictions, self.predictions, bounds) for bounds in (self.lower, self.upper))
        lower = np.maximum(lower + beyond * (lower > self.floor), self.floor)
        return lower, np.maximum(np.minimum(upper + beyond, np.maximum(self.ceiling, predictions)), lower)


def _groups(predictions: Array, missed: float) -> Array:
    """int64 [rows]. Equal predictions share a group, and a group that they leave small joins its neighbour."""
    count = max(int(min(len(predictions) * missed / _MISSES_A_GROUP, len(predictions) ** (1 / 3))), 1)
    _, position, rows = np.unique(predictions, return_inverse=True, return_counts=True)
    group = ((np.cumsum(rows) - rows / 2) * count // len(predictions)).astype(np.int64)[position]
    (large,) = (np.bincount(group) >= len(predictions) / count / 2).nonzero()
    return np.searchsorted(large[:-1], group)


def errors_of_rates(label: Label, predictions: Array, targets: Array, weights: Array) -> HeldOutErrors | None:
    """From rows as a learner has them. Their exposures follow from their weights, unless those have another part."""
    if not (label.regression and weights.any()):
        return None
    exposures = np.ones(len(weights))
    if exposure := label.exposure:
        if not exposure.power or len(label.columns) > 1:
            return None
        exposures = (weights * exposure.scale) ** (1 / exposure.power)
    return HeldOutErrors.of((predictions * exposures)[weights > 0], (targets * exposures)[weights > 0])
