"""What `hat` and `efdt` share: they split by Hoeffding's bound, and their leaves count."""

from typing import Literal

from pydantic import Field

from incdt_core.learners.adaptive.arena_learner import Confidence, DriftLearner, RowCount
from incdt_core.learners.adaptive.counting_leaves import CountingLeaves
from incdt_core.statistics.split_tests import squared_bound_at_one_row
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import Settings


class BoundSettings(Settings):
    delta: Confidence = 1e-7
    tau: float = Field(default=0.05, ge=0, le=1)
    n_min: RowCount = 200
    leaves: Literal["adaptive-bayes", "majority"] = "adaptive-bayes"


class BoundLearner(DriftLearner):
    settings: BoundSettings

    def _make_leaves(self, encoding: Encoding) -> CountingLeaves:
        return CountingLeaves(encoding, has_bayes=self.settings.leaves != "majority")

    @property
    def _squared_bound(self) -> float:
        encoding, _, design_effect = self._setup
        return squared_bound_at_one_row(self.settings.delta, encoding.class_count, design_effect)
