"""How predicted targets and their errors are spread, in fine bins that merge in any grouping."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from incdt_schemas.arrays import Array
from incdt_schemas.columns.outcomes import TargetScale

# Bins are even near 0 and widen by 3% each far from it, so one set suits any size of error.
_BINS_A_UNIT = 32
_BINS_A_SIDE = 24 * _BINS_A_UNIT
_FINENESS = 256


@dataclass(frozen=True)
class ErrorCounts:
    regression: TargetScale
    # float64 [4, bins], by prediction: the weighted sums of 1, the prediction, the error and its square.
    # Predictions are taken from the label's middle, and an error is the prediction less the actual target.
    by_prediction: Array
    # float64 [bins]: the weight of the rows by their error.
    by_error: Array

    @classmethod
    def of(cls, target: TargetScale, predictions: Array, targets: Array, weights: Array) -> Self:
        def summed(numbers: Array, part: Array) -> Array:
            places = np.floor(np.arcsinh(numbers / target.scale * _FINENESS) * _BINS_A_UNIT) + _BINS_A_SIDE
            return np.bincount(places.clip(0, 2 * _BINS_A_SIDE - 1).astype(np.int64), part, 2 * _BINS_A_SIDE)

        errors, predictions = predictions - targets, predictions - target.middle
        parts = (weights, weights * predictions, weights * errors, weights * errors**2)
        return cls(target, np.stack([summed(predictions, part) for part in parts]), summed(errors, weights))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.regression, self.by_prediction + other.by_prediction, self.by_error + other.by_error)

    @property
    def edges(self) -> Array:
        """float64 [bins + 1]."""
        return np.sinh(np.arange(-_BINS_A_SIDE, _BINS_A_SIDE + 1) / _BINS_A_UNIT) * self.regression.scale / _FINENESS

    def groups(self, most: int) -> tuple[Array, Array, Array]:
        """For groups of about equal weight, by rising prediction: the mean prediction, the mean target and the RMSE."""
        weights = self.by_prediction[0]
        group = ((np.cumsum(weights) - weights / 2) / weights.sum() * most).astype(np.int64)
        sums = np.stack([np.bincount(group, part) for part in self.by_prediction])
        predicted, error, square = sums[1:, sums[0] > 0] / sums[0, sums[0] > 0]
        return predicted + self.regression.middle, predicted + self.regression.middle - error, np.sqrt(square)

    def share_below(self, errors: Array) -> Array:
        return np.interp(errors, self.edges, np.cumsum([0, *self.by_error]) / self.by_error.sum())

    def error_at(self, share: float) -> float:
        """The upper edge of the bin in which this share of the rows is reached."""
        return float(self.edges[1 + np.searchsorted(np.cumsum(self.by_error), share * self.by_error.sum())])
