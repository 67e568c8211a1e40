"""IADEM, as section 5.2.4 of Khouzam's thesis gives it: when it expands a leaf, which one, and when it stops."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field

from incdt_core.learners.hoeffding.histogram_learner import REVIEW_ROWS, HistogramLearner
from incdt_core.learners.protocols import Scores, Setup
from incdt_core.learners.published.iadem.intervals import choose_expansion, error_intervals
from incdt_core.models.tree_predictor import score_rows
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.rule import Phase
from incdt_core.statistics.splits import ENTROPY, NO_SPLIT, ColumnGains, Splits, column_gains, fill_splits
from incdt_schemas.arrays import Array, Arrays, require, stored_array
from incdt_schemas.records.settings import Settings

# A leaf counts down from here and never arrives, so what it has lost is its rows since it was last tried.
_NEVER = 2**62
# A leaf is tried again once it has grown by this share.
_GROWTH_BETWEEN_TRIES = 1 / 16


class IademSettings(Settings):
    target_error: float = Field(default=0.0, ge=0, lt=1)
    confidence: float = Field(default=0.99, ge=0.5, lt=1)
    gamma: float = Field(default=0.5, ge=0, le=1)
    overlap: float = Field(default=0.4, gt=0, lt=0.5)
    n_min: int = Field(default=100, ge=1, le=10**15)
    leaves: Literal["majority", "naive-bayes"] = "majority"


@dataclass
class _NeverOnItsOwn:
    """No leaf asks for a test, since the whole tree's error decides which one expands."""

    has_bayes_leaves: bool
    criterion: int = ENTROPY
    # One row's weight never overturns a leaf's majority, which is what the bound is about.
    smoothing: float = 1.0

    def rows_until_test(self, rows: Array, phase: Phase) -> int:
        return _NEVER

    def choose(self, gains: ColumnGains, leaves: Array, dropped: Array, phase: Phase) -> tuple[Array, Array]:
        return np.full(len(leaves), NO_SPLIT), np.zeros(len(leaves))


class IademLearner(HistogramLearner):
    """It has no rounds, because each expansion needs the whole tree's counts."""

    settings_type = IademSettings

    @classmethod
    def split_rule(cls, setup: Setup) -> _NeverOnItsOwn:
        return _NeverOnItsOwn(IademSettings.parse(setup.settings.learner_settings).leaves == "naive-bayes")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.settings = IademSettings.parse(setup.settings.learner_settings)
        self._spread = math.log(2 / (1 - self.settings.confidence)) * setup.design_effect
        self._next_review = self.settings.n_min
        # Leaves whose rows differ in class and in no column, when they were last tried.
        self.noisy_leaves: set[int] = set()

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = super().restore(setup, state, state_format)
        noisy = stored_array(state, "noisy_leaves", np.int64, (None,))
        require(np.isin(noisy, learner.growing.leaves()), "noisy_leaves names no leaf")
        learner.noisy_leaves = set(noisy.tolist())
        return learner

    def state(self) -> Arrays:
        return super().state() | {"noisy_leaves": np.array(sorted(self.noisy_leaves), np.int64)}

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        rows_before = self.growing.rows_seen
        scores = super().score_then_learn(scored, learnt)
        if (taken := self.growing.rows_seen - rows_before) < len(learnt.labels):
            scores.probabilities[taken:] = score_rows(self.tree(), scored[taken:])
        return scores

    def facts(self) -> dict[str, int | float | str]:
        least, most = self.error_intervals(self.growing.leaves()).sum(axis=1).tolist()
        # The tables of a Bayes leaf move with every row, so no count bounds their error.
        error = "error" if self.settings.leaves == "majority" else "error without naive Bayes"
        return {f"{error} at most": min(most, 1.0), f"{error} at least": least, "confidence": self.settings.confidence}

    def error_intervals(self, leaves: Array) -> Array:
        tree = self.growing
        return error_intervals(leaves, tree.counts, tree.counted_since, tree.rows_seen, self._spread)

    @property
    def stop_reason(self) -> str | None:
        """Only at a review. One that stops is never passed, so the state needs no flag."""
        target, rows = self.settings.target_error, self.growing.rows_seen
        if not target or rows < self._next_review:
            return None
        if self.error_intervals(self.growing.leaves())[1].sum() <= target:
            return f"After {rows:,} rows the error is within target_error, {target:g}. Lower that to learn from more."
        noise = self.error_intervals(np.array(sorted(self.noisy_leaves), np.int64))[0].sum()
        if noise >= 2 * target:
            return (
                f"After {rows:,} rows an error of {noise:.3g} or more is noise that no column explains, which is over "
                f"twice target_error, {target:g}. Raise that, or set it to 0."
            )
        return None

    def _review(self) -> None:
        tree, settings = self.growing, self.settings
        # The bounds cost a step for each leaf, so a large tree waits longer.
        wait = max(settings.n_min, tree.node_count)
        self._next_review = tree.rows_seen + wait
        if tree.rows_seen % max(REVIEW_ROWS, 10 * wait) < wait:
            self._activate(tree.leaves())
        leaves = tree.leaves()
        least, most = self.error_intervals(leaves)
        # Until the error is known to be near the target or above it, more rows alone may bring the bound down.
        if least.sum() < (1 - settings.gamma) * settings.target_error:
            return
        untried = _NEVER - tree.rows_until_test[leaves]
        is_due = untried >= np.maximum(settings.n_min, _GROWTH_BETWEEN_TRIES * tree.counts[leaves].sum(axis=1))
        is_due &= self._slots.of_node[leaves] >= 0
        for leaf in leaves[is_due][np.argsort(-most[is_due], kind="stable")].tolist():
            if self._try_to_expand(leaf):
                return

    def _try_to_expand(self, leaf: int) -> bool:
        tree, encoding, slot = self.growing, self._encoding, self._slots.of_node[leaf : leaf + 1]
        tree.rows_until_test[leaf] = _NEVER
        layout = (encoding.code_offsets, encoding.categorical, ENTROPY, 1)
        gain, log_candidates = (
            array[0] for array in column_gains(self._slots.histograms, slot, self._slots.dropped, *layout)[:2]
        )
        self.noisy_leaves.discard(leaf)
        if (gain < 0).all():
            self.noisy_leaves.add(leaf)
        # Each column's best split is a virtual expansion, if it gains more than chance would. The gain is the exponent
        # of Chernoff's bound. Without this, intervals that are alike would split noise for ever.
        (columns,) = (gain > self._spread + log_candidates * self._setup.design_effect).nonzero()
        if not len(columns):
            return False
        splits = Splits.blank(len(columns), encoding.class_count)
        splits.leaf[:], splits.column[:] = leaf, columns
        fill_splits(self._slots.histograms, slot.repeat(len(columns)), *layout, splits)
        # A histogram may be younger than its leaf, and the unsplit leaf must stand on the same rows as the splits.
        unsplit = splits.child_counts[splits.child_counts.sum(axis=(1, 2)).argmax()].sum(axis=0)
        chosen = choose_expansion(splits.child_counts, unsplit, self._spread, self.settings.overlap)
        if chosen != NO_SPLIT:
            self._grow(splits.take(np.array([chosen])))
        return chosen != NO_SPLIT
