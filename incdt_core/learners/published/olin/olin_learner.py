"""Last's OLIN, and Cohen, Avrahami, Last and Kandel's IOLIN.

A network scores the next `step` rows. If it does much worse on them than on its own window, the concept has drifted:
window and step shrink. Otherwise both grow. Then the network is fitted to the new window.
"""

import functools
import math
from statistics import NormalDist
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from incdt_core.features.revision import Revision
from incdt_core.learners.protocols import Learner, Scores, Setup
from incdt_core.learners.published.kept_rows import checked_rows
from incdt_core.learners.published.olin.network import (
    NODE,
    Fitting,
    Sample,
    finish_tree,
    lone_root,
    stops_of,
    stored_nodes,
)
from incdt_core.learners.published.state_arrays import record_arrays, stored_counts
from incdt_core.models.tree import LEAF, Tree, parents_of
from incdt_core.models.tree_builder import smoothed
from incdt_core.rows.labelled import Rows
from incdt_core.runtime.logarithms import stable_log
from incdt_core.statistics.budget import too_little_memory
from incdt_core.statistics.split_tests import log_gamma_tail
from incdt_schemas.arrays import Array, Arrays, require
from incdt_schemas.records.settings import Settings

_STEP_GROWTH, _STEP_SHRINKAGE = 1.5, 0.25
# The error that the first window is sized to detect a network with.
_FIRST_ERROR = 0.25
_TALLIES = ("window", "step", "waiting", "drifts", "builds", "built_on")


class OlinSettings(Settings):
    significance: float = Field(default=0.001, gt=0, lt=1)
    drift_significance: float = Field(default=0.01, gt=0, lt=0.5)
    max_window: int = Field(default=2000, ge=2, le=10**6)
    min_step: int = Field(default=10, ge=1, le=10**6)
    max_step: int = Field(default=100, ge=1, le=10**6)

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if self.min_step > self.max_step:
            raise ValueError(f"min_step is {self.min_step}, above max_step of {self.max_step}. Lower it.")
        return self


class OlinLearner(Learner):
    settings_type = OlinSettings
    uses_raw_values = True
    is_slow_to_start = True

    def __init__(self, setup: Setup) -> None:
        self._settings = OlinSettings.parse(setup.settings.learner_settings)
        self._setup = setup
        self._set_limits()
        # Oldest first: the network's window, then the rows that wait for the end of the step.
        self._values, self._labels = np.zeros((len(setup.encoding.columns), 0)), np.zeros(0, np.int32)
        self._class_rows = np.zeros(setup.encoding.class_count, np.int64)
        self._window = self._waiting = self._drifts = self._builds = self._built_on = 0
        self._step = 1
        self._adopt(lone_root(), self._class_rows[np.newaxis].copy())

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = cls(setup)
        classes = setup.encoding.class_count
        nodes = stored_nodes(state, setup.encoding)
        learner._values, learner._labels = checked_rows(state, setup.encoding)
        learner._class_rows = stored_counts(state, "class_rows", (classes,))
        tallies = stored_counts(state, "tallies", (len(_TALLIES),))
        for name, tally in zip(_TALLIES, tallies.tolist(), strict=True):
            setattr(learner, f"_{name}", tally)
        is_whole = learner._window + learner._waiting == len(learner._labels) and learner._waiting < learner._step
        require(is_whole, "its window has the wrong length")
        learner._adopt(nodes, stored_counts(state, "counts", (len(nodes), classes)))
        return learner

    def state(self) -> Arrays:
        return {
            "values": self._values.copy(),
            "labels": self._labels.copy(),
            "class_rows": self._class_rows.copy(),
            "counts": self._counts.copy(),
            "tallies": np.array([getattr(self, f"_{name}") for name in _TALLIES], np.int64),
            **record_arrays("node", self._nodes),
        }

    @property
    def memory_bytes(self) -> int:
        return min(len(self._labels), self._most_window + self._most_step) * self._row_bytes

    def facts(self) -> dict[str, int | float | str]:
        return {
            "rows in the window": self._window,
            "rows in a step": self._step,
            "layers": int(self._nodes["layer"][-1]),
            "drifts": self._drifts,
            "networks built": self._builds,
        }

    def learn(self, rows: Rows) -> None:
        self._learn(rows, None)

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        return self._learn(learnt, scored)

    def score_row(self, row: Rows) -> Array:
        return self._score(row.values)[0]

    def revise(self, revision: Revision) -> None:
        self._setup, nodes = self._setup._replace(encoding=revision.new), self._nodes
        self._set_limits()
        revision.renumber(self._values)
        self._labels = revision.class_positions[self._labels].astype(np.int32)
        self._class_rows = revision.by_class(self._class_rows)
        tested_above = np.append(LEAF, nodes["column"][parents_of(nodes["child_count"])[1:]])
        for column, positions in revision.category_positions.items():
            is_moved = (tested_above == column) & ~np.isnan(nodes["value"])
            nodes["value"][is_moved] = positions[nodes["value"][is_moved].astype(np.int64)]
        self._adopt(nodes, revision.by_class(self._counts))

    def tree(self) -> Tree:
        return finish_tree(self._nodes, self._counts, self._probabilities, self._setup.encoding, self._class_rows)

    def _refit(self, sample: Sample, has_drifted: bool) -> Fitting:
        self._builds = self._builds + 1
        self._built_on = self._window
        return Fitting.afresh(sample)

    def _set_limits(self) -> None:
        encoding, memory, settings = self._setup.encoding, int(self._setup.settings.memory), self._settings
        # A row's values, its place in each column's order, and two nodes.
        self._row_bytes = 16 * len(encoding.columns) + 4 + 2 * (NODE.itemsize + 16 * encoding.class_count)
        if (rows := memory // self._row_bytes) < 4:
            raise too_little_memory(memory, "a window of four rows", 4 * self._row_bytes)
        self._most_step = min(settings.max_step, rows // 2)
        self._least_step = min(settings.min_step, self._most_step)
        self._most_window = min(settings.max_window, rows - self._most_step)

    def _adopt(self, nodes: Array, counts: Array) -> None:
        self._nodes = nodes
        self._counts = counts
        self._probabilities = smoothed(parents_of(nodes["child_count"]), counts, 1.0)

    def _score(self, values: Array) -> Array:
        cells = np.require(values, requirements=("C", "W"))
        return self._probabilities[stops_of(self._nodes, self._setup.encoding.categorical, cells)]

    def _learn(self, learnt: Rows, scored: Rows | None) -> Scores:
        start = 0
        row_count = len(learnt.labels)
        class_count = len(self._class_rows)
        scores = Scores.blank(0 if scored is None else row_count, class_count)
        while start < row_count:
            part = slice(start, min(start + self._step - self._waiting, row_count))
            if scored is not None:
                scores.probabilities[part] = self._score(scored.values[:, part])
            self._values = np.concatenate([self._values, learnt.values[:, part]], axis=1)
            self._labels = np.concatenate([self._labels, learnt.labels[part]], dtype=np.int32)
            self._class_rows += np.bincount(learnt.labels[part], minlength=class_count)
            self._waiting, start = self._waiting + part.stop - start, part.stop
            if self._waiting == self._step and self._end_step() and scored is not None:
                scores.alarms[start - 1] = True
        return scores

    def _end_step(self) -> bool:
        """Whether the concept has drifted."""
        window, step, rows_seen = self._window, self._step, int(self._class_rows.sum())
        class_count = max(int(np.count_nonzero(self._counts[0])), 2)
        has_drifted = False
        if rows_seen <= self._window_to_detect(2, class_count, math.log2(class_count), _FIRST_ERROR):
            window = window + step
            step = min(rows_seen, self._least_step)
        else:
            leaves = self._counts[self._nodes["column"] == LEAF]
            own_error = 1 - leaves.max(axis=1).sum() / max(leaves.sum(), 1)
            error = np.mean(self._score(self._values[:, window:]).argmax(axis=1) != self._labels[window:])
            spread = math.sqrt(own_error * (1 - own_error) / max(window, 1) + error * (1 - error) / step)
            has_drifted = bool(error - own_error > -NormalDist().inv_cdf(self._settings.drift_significance) * spread)
            if has_drifted:
                shares = self._counts[0][self._counts[0] > 0] / self._counts[0].sum()
                arity = max(int(self._nodes["child_count"][0]), 2)
                entropy = -(shares * stable_log(shares)).sum() / math.log(2)
                window = max(self._window_to_detect(arity, class_count, entropy, own_error), self._least_step)
            else:
                window += step
            step = max(math.ceil(step * (_STEP_SHRINKAGE if has_drifted else _STEP_GROWTH)), self._least_step)
        self._window, self._step = min(window, len(self._labels), self._most_window), min(step, self._most_step)
        self._values = np.array(self._values[:, -self._window :], order="C")
        self._labels = self._labels[-self._window :]
        self._waiting = 0
        self._drifts = self._drifts + has_drifted
        sample = Sample(self._values, self._labels, self._setup.encoding, math.log(self._settings.significance))
        fitting = self._refit(sample, has_drifted)
        self._adopt(fitting.nodes, fitting.counts())
        return has_drifted

    def _window_to_detect(self, arity: int, class_count: int, entropy: float, error: float) -> int:
        """The rows in which a first layer is significant, by Fano's bound on the information of a network's error."""
        bits = entropy - _binary_entropy(error) - error * math.log2(class_count - 1)
        if bits <= 1e-9:
            # The network was no better than the commonest class, so its error says nothing.
            return self._window_to_detect(2, class_count, math.log2(class_count), _FIRST_ERROR)
        gain = _critical_gain((arity - 1) * (class_count - 1), self._settings.significance)
        return math.ceil(gain / math.log(2) / bits)


class IolinLearner(OlinLearner):
    """While the concept is stable, it mends its network and does not build another."""

    def _refit(self, sample: Sample, has_drifted: bool) -> Fitting:
        # Mending never moves the cuts of the upper layers, which a much smaller window has placed.
        if has_drifted or self._window >= 2 * self._built_on:
            return super()._refit(sample, has_drifted)
        fitting = Fitting(self._nodes, sample)
        fitting.drop_stale_splits()
        fitting.refit_last_layer()
        fitting.add_layer()
        return fitting


def _binary_entropy(share: float) -> float:
    return -sum(part * math.log2(part) for part in (share, 1 - share) if part > 0)


@functools.lru_cache(maxsize=1024)
def _critical_gain(degrees: int, significance: float) -> float:
    """Half the chi-square value that is passed with this chance."""
    low = 0.0
    high = degrees - 4 * math.log(significance) + 10
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if log_gamma_tail(int(degrees), middle) > math.log(significance) else (low, middle)
    return high
