"""Domingos and Hulten's VFDT, as section 5.2.2 of Khouzam's thesis gives it."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from incdt_core.learners.limits import TreeLimitSettings
from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.vfdt_drift import DriftTest, WatchfulLearner
from incdt_core.statistics.rule import Phase
from incdt_core.statistics.split_tests import choose_by_bound, squared_bound_at_one_row
from incdt_core.statistics.splits import ENTROPY, GINI, ColumnGains
from incdt_schemas.arrays import Array
from incdt_schemas.errors import quoted
from incdt_schemas.records.settings import TrainSettings


class VfdtSettings(TreeLimitSettings):
    criterion: Literal["gain", "gini"] = "gain"
    delta: float = Field(default=1e-7, gt=0, lt=1)
    tau: float = Field(default=0.05, ge=0, le=1)
    n_min: int = Field(default=300, ge=1, le=10**15)
    drop_poor_attributes: bool = True
    leaves: Literal["majority", "naive-bayes"] = "majority"
    drift: bool = False
    drift_window: int = Field(default=1000, ge=1, le=10**15)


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


class VfdtLearner(WatchfulLearner):
    settings_type = VfdtSettings

    @classmethod
    def drift_test(cls, settings: TrainSettings) -> DriftTest | None:
        own = VfdtSettings.parse(settings.learner_settings)
        return DriftTest(own.drift_window, own.delta) if own.drift else None

    @classmethod
    def split_rule(cls, setup: Setup) -> HoeffdingBoundRule:
        settings = VfdtSettings.parse(setup.settings.learner_settings)
        return HoeffdingBoundRule(settings, setup.encoding.class_count, setup.design_effect)

    def why_unsplit(self, rows: int) -> str:
        settings, gains = VfdtSettings.parse(self._setup.settings.learner_settings), self.root_gains()
        if rows < settings.n_min:
            return f"vfdt first tests for a split after n_min = {settings.n_min:,} rows, and there are {rows:,}"
        if gains is None or gains.gain.max() <= 0:
            return super().why_unsplit(rows)
        best = np.argsort(-gains.gain[0], kind="stable")[:2]
        first, *others = (quoted(self._encoding.columns[at].name) for at in best if gains.gain[0, at] > 0)
        return (
            f"vfdt waits until the best column, {first}, leads {others[0] if others else 'no split'} by Hoeffding's "
            f"bound, and {rows:,} rows have not shown that. Raise `tau` or `delta`, or use the default learner"
        )
