"""The default learner. It splits when a G-test finds enough evidence against "no split"."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from incdt_core.compilation import kernel
from incdt_core.growth.rule import Phase
from incdt_core.growth.splits import ENTROPY, NO_SPLIT, TIE, ColumnGains
from incdt_core.learners.histogram_learner import HistogramLearner
from incdt_core.learners.interface import Setup
from incdt_schemas.arrays import Array
from incdt_schemas.settings import Settings


class HoeffdingSettings(Settings):
    root_evidence: float = Field(default=7.0, ge=0)
    head_evidence: float = Field(default=1.0, ge=0)
    evidence: float = Field(default=2.0, ge=0)
    smoothing: float = Field(default=5.0, gt=0)
    n_min: int = Field(default=50, ge=1, le=10**15)


@dataclass
class EvidenceRule:
    settings: HoeffdingSettings
    design_effect: float
    smoothing: float
    criterion: int = ENTROPY
    has_bayes_leaves: bool = False

    def rows_until_test(self, rows: Array, phase: Phase) -> Array | int:
        # Every look is another chance of a false split, so a leaf waits until it has grown, as it does in a round.
        return np.maximum(rows // 5, self.settings.n_min) if phase is Phase.ROW_BY_ROW else 1

    def choose(self, gains: ColumnGains, leaves: Array, dropped: Array, phase: Phase) -> tuple[Array, Array]:
        below_root = self.settings.head_evidence if phase is Phase.HEAD else self.settings.evidence
        return choose_by_evidence(gains, leaves, self.design_effect, self.settings.root_evidence, below_root)


class HoeffdingLearner(HistogramLearner):
    settings_type = HoeffdingSettings

    @classmethod
    def split_rule(cls, setup: Setup) -> EvidenceRule:
        settings = HoeffdingSettings.parse(setup.settings.learner_settings)
        return EvidenceRule(settings, setup.design_effect, settings.smoothing)


@kernel
def log_gamma_tail(degrees: int, x: float) -> float:
    """ln Q(degrees / 2, x), by the finite series that holds for whole and half-whole shapes."""
    if x <= 0:
        return 0.0
    if degrees % 2 == 0:
        shape, log_tail = 1.0, -x
    elif x < 500:
        shape, log_tail = 0.5, math.log(math.erfc(math.sqrt(x)))
    else:
        # erfc would underflow.
        shape, log_tail = 0.5, -x - 0.5 * math.log(math.pi * x) + math.log1p(-0.5 / x + 0.75 / x**2)
    while 2 * shape < degrees:
        log_term = shape * math.log(x) - x - math.lgamma(shape + 1)
        log_tail = max(log_tail, log_term) + math.log1p(math.exp(-abs(log_tail - log_term)))
        shape += 1
    return log_tail


@kernel
def choose_by_evidence(
    gains: ColumnGains, leaves: Array, design_effect: float, at_root: float, below_root: float
) -> tuple[Array, Array]:
    gain, log_candidates, _, classes = gains
    columns, merits = np.full(len(leaves), NO_SPLIT), np.zeros(len(leaves))
    for leaf in range(len(leaves)):
        best, best_evidence, splittable = NO_SPLIT, -math.inf, 0
        for column in range(gain.shape[1]):
            if gain[leaf, column] < 0:
                continue
            splittable += 1
            is_outdone = (
                best != NO_SPLIT
                and gain[leaf, column] <= gain[leaf, best]
                and classes[leaf, column] == classes[leaf, best]
                and log_candidates[leaf, column] >= log_candidates[leaf, best]
            )
            if is_outdone:
                continue
            log_tail = log_gamma_tail(classes[leaf, column] - 1, gain[leaf, column] / design_effect)
            evidence = -log_tail - log_candidates[leaf, column]
            if evidence > best_evidence + TIE:
                best, best_evidence = column, evidence
        merits[leaf] = best_evidence - math.log(max(splittable, 1))
        if merits[leaf] > (at_root if leaves[leaf] == 0 else below_root):
            columns[leaf] = best
    return columns, merits
