"""The default learner. It splits when there is enough evidence against "no split"."""

import dataclasses
from collections.abc import Callable
from typing import Self, cast

import numpy as np
from pydantic import Field

from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.hoeffding.tree_rounds import TreeRoundsLearner
from incdt_core.learners.limits import TreeLimitSettings
from incdt_core.learners.protocols import Setup
from incdt_core.rows.directions import require_fixed_positive
from incdt_core.rows.id_correlation import column_effects
from incdt_core.rows.labelled import Rows
from incdt_core.runtime.logarithms import stable_log
from incdt_core.statistics.counting import NO_SLOT
from incdt_core.statistics.pairs import is_worth_pairing, split_for_pair
from incdt_core.statistics.raw_routing import leaves_of_rows
from incdt_core.statistics.rule import HeadBars, Phase
from incdt_core.statistics.split_tests import choose_at_any_time, choose_by_evidence
from incdt_core.statistics.splits import ENTROPY, NO_SPLIT, ColumnGains
from incdt_schemas.arrays import Array

_SMOOTHING = 5.0
# Below an evidence of about 0.4, noise alone would give each leaf more than one new leaf, and so never stop.
_HEAD_BARS = HeadBars(grown=1.0, kept=1.5, sure=5.0)
_DEEP_BARS = HeadBars(grown=-2.0, kept=-0.5, sure=5.0)
# A false split near the root divides the most rows for good. This much more evidence fades out by the eighth node.
_MORE_FOR_FIRST_LEAVES = 2.0


class HoeffdingSettings(TreeLimitSettings):
    """None leaves a setting to the head's trial."""

    root_evidence: float = Field(default=7.0, ge=0)
    head_evidence: float | None = Field(default=None, ge=0)
    evidence: float = Field(default=2.0, ge=0)
    smoothing: float | None = Field(default=None, gt=0)
    n_min: int = Field(default=50, ge=1, le=10**15)


@dataclasses.dataclass
class EvidenceRule:
    settings: HoeffdingSettings
    design_effect: float
    # float64 [columns]: the design effect over each column's own. None where they are all the same.
    boosts: Array | None = None
    is_deep: bool = False
    criterion: int = ENTROPY
    has_bayes_leaves: bool = False

    def __post_init__(self) -> None:
        settings = self.settings
        # Scale the smoothing by the design effect.
        self.smoothing = (settings.smoothing or _SMOOTHING) * self.design_effect
        self.is_smoothing_open, self.root_evidence = settings.smoothing is None, settings.root_evidence
        if (bar := settings.head_evidence) is None:
            self.head_bars = _DEEP_BARS if self.is_deep else _HEAD_BARS
        else:
            self.head_bars = HeadBars(min(bar, _HEAD_BARS.grown), bar, bar)

    def deeper(self) -> Self | None:
        return dataclasses.replace(self, is_deep=True) if self.settings.head_evidence is None else None

    def rows_until_test(self, rows: Array, phase: Phase) -> Array | int:
        # A test takes time, and would say much the same until the leaf has grown.
        return np.maximum(rows // 5, self.settings.n_min) if phase is Phase.ROW_BY_ROW else 1

    def choose(self, gains: ColumnGains, leaves: Array, dropped: Array, phase: Phase) -> tuple[Array, Array]:
        if self.boosts is not None:
            gains = gains._replace(gain=gains.gain * self.boosts, rows=(gains.rows * self.boosts).astype(np.int64))
        if phase is Phase.HEAD:
            return choose_by_evidence(gains, leaves, self.design_effect, self.root_evidence, self.head_bars.grown)
        first = np.maximum(_MORE_FOR_FIRST_LEAVES - stable_log(np.maximum(leaves, 1)), 0)
        bars = np.where(leaves == 0, self.root_evidence, self.settings.evidence + first)
        return choose_at_any_time(gains, leaves, self.design_effect, bars)


class HoeffdingLearner(TreeRoundsLearner):
    settings_type = HoeffdingSettings
    abilities = frozenset({"regression", "weights", "monotone", "forgetting"})

    @classmethod
    def split_rule(cls, setup: Setup) -> EvidenceRule:
        encoding, settings, effect = setup
        boosts = effect / column_effects(encoding, effect)
        own = HoeffdingSettings.parse(settings.learner_settings)
        return EvidenceRule(own, effect, boosts if (boosts > 1).any() else None)

    def learn(self, rows: Rows) -> None:
        require_fixed_positive(self._encoding.label, self._setup.settings)
        super().learn(rows)

    def look_back(self, recent: Callable[[], Rows]) -> None:
        """Histograms show one column at a time. A large leaf that they have not split may have a pair of columns."""
        tree, rows, rule = self.growing, recent(), cast(EvidenceRule, self._rule)
        tests = (tree.column, tree.left_child, tree.threshold, tree.right_codes)
        leaves = leaves_of_rows(rows.values, rows.codes, self._encoding.categorical, *tests)
        layout = RowLayout.plain(self._encoding.code_offsets)
        for leaf in np.flatnonzero(is_worth_pairing(np.bincount(leaves), len(leaves))).tolist():
            slot, is_own = self._slots.of_node[leaf], leaves == leaf
            # A younger leaf may only be waiting for its rows.
            is_old = slot != NO_SLOT and tree.rows_seen - tree.active_since[leaf] >= len(leaves)
            if is_old:
                sample = rows.codes[is_own], rows.targets[is_own], layout
                split = split_for_pair(self._grower, rule, leaf, self._slots.histograms[slot], *sample)
                if len(split.leaf):
                    self._grow(split)

    def why_unsplit(self, rows: int) -> str:
        if self._setup.settings.monotone and self.growing.node_count > 1:
            return "its splits go against --monotone. Check the directions, and for classes which one is positive"
        gains, root = self.root_gains(), np.zeros(1, np.int64)
        if gains and self._rule.choose(gains, root, gains.gain < 0, Phase.ROW_BY_ROW)[0] != NO_SPLIT:
            return f"its next test for a split is not yet due after {rows:,} rows"
        effect = "explains the target" if self._encoding.label.regression else "separates the classes"
        least = cast(EvidenceRule, self._rule).settings.min_leaf_rows
        limit = f", with min_leaf_rows = {least:,} on each side" if least > 1 else ""
        return f"no column {effect} by more than chance would in {rows:,} rows{limit}"
