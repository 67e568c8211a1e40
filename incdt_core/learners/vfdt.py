"""Domingos and Hulten's VFDT, as section 5.2.2 of Khouzam's thesis gives it."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from incdt_core.compilation import kernel
from incdt_core.growth.rule import Phase
from incdt_core.growth.splits import ENTROPY, GINI, NO_SPLIT, TIE, ColumnGains
from incdt_core.learners.histogram_learner import HistogramLearner
from incdt_core.learners.interface import Setup
from incdt_schemas.arrays import Array
from incdt_schemas.settings import Settings

# Below this, a gain is rounding error.
_LEAST_GAIN = 1e-10


class VfdtSettings(Settings):
    criterion: Literal["gain", "gini"] = "gain"
    delta: float = Field(default=1e-7, gt=0, lt=1)
    tau: float = Field(default=0.05, ge=0, le=1)
    n_min: int = Field(default=300, ge=1, le=10**15)
    drop_poor_attributes: bool = True
    leaves: Literal["majority", "naive-bayes"] = "majority"


def squared_bound_at_one_row(delta: float, class_count: int, design_effect: float) -> float:
    """Of Hoeffding's bound on information gain, which is in bits and ranges over log2(classes)."""
    return math.log2(max(class_count, 2)) ** 2 * -math.log(delta) / 2 * design_effect


class HoeffdingBoundRule:
    # One row's weight breaks ties by the parent, and never overturns a leaf's majority.
    smoothing = 1.0

    def __init__(self, settings: VfdtSettings, class_count: int, design_effect: float) -> None:
        self.settings = settings
        self.has_bayes_leaves = settings.leaves == "naive-bayes"
        self.criterion = ENTROPY if settings.criterion == "gain" else GINI
        self._unit = math.log(2) if self.criterion == ENTROPY else 1.0
        # Gini's range is 1, as is that of information gain between two classes.
        range_classes = class_count if self.criterion == ENTROPY else 2
        self._squared_bound_at_one_row = squared_bound_at_one_row(settings.delta, range_classes, design_effect)

    def rows_until_test(self, rows: Array, phase: Phase) -> int:
        return self.settings.n_min

    def choose(self, gains: ColumnGains, leaves: Array, dropped: Array, phase: Phase) -> tuple[Array, Array]:
        may_drop = self.settings.drop_poor_attributes
        return choose_by_bound(
            gains.gain, gains.rows, self._unit, self._squared_bound_at_one_row, self.settings.tau, may_drop, dropped
        )


class VfdtLearner(HistogramLearner):
    settings_type = VfdtSettings

    @classmethod
    def split_rule(cls, setup: Setup) -> HoeffdingBoundRule:
        settings = VfdtSettings.parse(setup.settings.learner_settings)
        return HoeffdingBoundRule(settings, setup.encoding.class_count, setup.design_effect)


@kernel
def choose_by_bound(
    gain: Array, rows: Array, unit: float, squared_bound: float, tau: float, may_drop: bool, dropped: Array
) -> tuple[Array, Array]:
    columns, merits = np.full(len(gain), NO_SPLIT), np.zeros(len(gain))
    for leaf in range(len(gain)):
        # Not splitting stands as a candidate with no gain.
        best, second, best_gain, second_gain = NO_SPLIT, NO_SPLIT, 0.0, 0.0
        for column in range(gain.shape[1]):
            if gain[leaf, column] < 0:
                continue
            mean_gain, tie = gain[leaf, column] / rows[leaf, column] / unit, TIE / rows[leaf, column]
            if mean_gain > max(best_gain + tie, _LEAST_GAIN):
                best, second, best_gain, second_gain = column, best, mean_gain, best_gain
            elif mean_gain > second_gain + tie:
                second, second_gain = column, mean_gain
        if best == NO_SPLIT:
            continue
        bound = math.sqrt(squared_bound / rows[leaf, best])
        if best_gain - second_gain > bound or bound < tau:
            columns[leaf], merits[leaf] = best, gain[leaf, best]
        elif may_drop:
            for column in range(gain.shape[1]):
                if column in (best, second) or rows[leaf, column] == 0:
                    continue
                # A revised column has seen fewer rows, and gets the wider bound of those.
                seen = min(rows[leaf, column], rows[leaf, best])
                shortfall = best_gain - max(gain[leaf, column], 0.0) / rows[leaf, column] / unit
                if shortfall > math.sqrt(squared_bound / seen):
                    dropped[leaf, column] = True
    return columns, merits
