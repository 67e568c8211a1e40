"""IADEM, as section 5.2.4 of Khouzam's thesis gives it."""

from typing import Self

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.protocols import Learner, Scores, Setup
from incdt_core.learners.published.iadem.expansion import ExpandingTree, IademSettings
from incdt_core.models.tree import Tree
from incdt_core.models.tree_predictor import score_rows
from incdt_core.rows.labelled import Rows
from incdt_schemas.arrays import Array, Arrays, require


class IademLearner(Learner):
    """It holds a histogram learner and is not one: each expansion needs the whole tree's counts, so shards cannot."""

    settings_type = IademSettings

    def __init__(self, setup: Setup) -> None:
        self._expanding = ExpandingTree(setup)

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = cls(setup)
        learner._expanding = expanding = ExpandingTree.restore(setup, state, state_format)
        noisy = state.get("noisy_leaves", np.zeros(()))
        require((noisy.dtype, noisy.ndim) == (np.int64, 1), "noisy_leaves is lost or mistyped")
        require(np.isin(noisy, expanding.growing.leaves()), "noisy_leaves names no leaf")
        expanding.noisy_leaves = set(noisy.tolist())
        return learner

    def state(self) -> Arrays:
        return self._expanding.state() | {"noisy_leaves": np.array(sorted(self._expanding.noisy_leaves), np.int64)}

    def learn(self, rows: Rows) -> None:
        self._expanding.learn(rows)

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        rows_before = self._expanding.growing.rows_seen
        scores = self._expanding.score_then_learn(scored, learnt)
        if (taken := self._expanding.growing.rows_seen - rows_before) < len(learnt.labels):
            scores.probabilities[taken:] = score_rows(self.tree(), scored[taken:])
        return scores

    def learn_row(self, row: Rows) -> None:
        self._expanding.learn_row(row)

    def score_row(self, row: Rows) -> Array:
        return self._expanding.score_row(row)

    def revise(self, revision: Revision) -> None:
        self._expanding.revise(revision)

    def tree(self) -> Tree:
        return self._expanding.tree()

    @property
    def memory_bytes(self) -> int:
        return self._expanding.memory_bytes

    @property
    def stop_reason(self) -> str | None:
        return self._expanding.stop_reason

    def facts(self) -> dict[str, int | float | str]:
        settings = self._expanding.settings
        least, most = self._expanding.error_intervals(self._expanding.growing.leaves()).sum(axis=1).tolist()
        # The tables of a Bayes leaf move with every row, so no count bounds their error.
        error = "error" if settings.leaves == "majority" else "error without naive Bayes"
        return {f"{error} at most": min(most, 1.0), f"{error} at least": least, "confidence": settings.confidence}
