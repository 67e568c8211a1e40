"""Two baselines: the thesis's C4.5 on a uniform sample, and that of Piël's article (section 3) on the latest rows."""

import dataclasses
from typing import Literal, Self

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.protocols import Learner, Scores, Setup
from incdt_core.learners.published.c45.fitting import C45Settings, grow_c45
from incdt_core.learners.published.kept_rows import DEFAULT_WINDOW, Window, checked_rows
from incdt_core.learners.published.state_arrays import stored_counts
from incdt_core.learners.sample_learner import SampleLearner
from incdt_core.models.tree import Tree
from incdt_core.models.tree_predictor import score_rows
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.budget import too_little_memory
from incdt_schemas.arrays import Array, Arrays, require
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind

_COUNTER_BYTES = 8


class C45Learner(SampleLearner):
    settings_type = C45Settings

    def fit(self, rows: Rows, class_order: list[int]) -> None:
        settings = C45Settings.parse(self.setup.settings.learner_settings)
        self._tree = grow_c45(rows.encoding, rows.values, rows.labels, settings, class_order)

    def tree(self) -> Tree:
        return self._tree


class WindowC45Settings(C45Settings):
    window: Window = DEFAULT_WINDOW
    # A boxed window moves by its whole length, an incremental one by a row.
    mode: Literal["boxed", "incremental"] = "boxed"


class WindowC45Learner(Learner):
    """Fits only when a tree is asked for. So a boxed window keeps the last box beside the one that is filling."""

    settings_type = WindowC45Settings
    uses_raw_values = True

    def __init__(self, setup: Setup) -> None:
        self._settings = WindowC45Settings.parse(setup.settings.learner_settings)
        self._encoding = setup.encoding
        self._is_boxed = self._settings.mode == "boxed"
        memory = int(setup.settings.memory)
        self._row_bytes = 8 * len(self._encoding.columns) + 4
        bytes_a_row = self._row_bytes * (1 + self._is_boxed)
        self._window = min(self._settings.window, (memory - _COUNTER_BYTES) // bytes_a_row)
        if self._window < 2:
            raise too_little_memory(memory, "a window of two rows", 2 * bytes_a_row + _COUNTER_BYTES)
        # Oldest first. The rows that the tree is learnt from are the first of them.
        self._values, self._labels = np.zeros((len(self._encoding.columns), 0)), np.zeros(0, np.int32)
        self._rows_seen = 0
        self._fit: Tree | None = None

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = cls(setup)
        learner._values, learner._labels = checked_rows(state, setup.encoding)
        learner._rows_seen = int(stored_counts(state, "rows_seen", ()))
        require(len(learner._labels) == learner._rows_seen - learner._box().start, "its window has the wrong length")
        return learner

    def state(self) -> Arrays:
        return {"values": self._values.copy(), "labels": self._labels.copy(), "rows_seen": np.array(self._rows_seen)}

    @property
    def memory_bytes(self) -> int:
        """The kept rows', as for `c45`."""
        return len(self._labels) * self._row_bytes + _COUNTER_BYTES

    def facts(self) -> dict[str, int | float | str]:
        return {"rows in a window": self._window}

    def learn(self, rows: Rows) -> None:
        old_box, first_new = self._box(), self._rows_seen
        self._rows_seen += len(rows.labels)
        box = self._box()
        old, new = slice(box.start - old_box.start, None), slice(max(box.start - first_new, 0), None)
        self._values = np.concatenate([self._values[:, old], rows.values[:, new]], axis=1)
        self._labels = np.concatenate([self._labels[old], rows.labels[new]], dtype=np.int32)
        self._fit = self._fit if box == old_box else None

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        start = 0
        scores = Scores.blank(len(learnt.labels), self._encoding.class_count)
        while start < len(learnt.labels):
            part = slice(start, start + self._rows_until_move())
            scores.probabilities[part] = score_rows(self.tree(), scored[part])
            self.learn(learnt[part])
            start = part.stop
        return scores

    def revise(self, revision: Revision) -> None:
        revision.renumber(self._values)
        self._labels = revision.class_positions[self._labels].astype(np.int32)
        self._encoding = revision.new
        self._fit = None

    def tree(self) -> Tree:
        if self._fit is None:
            size = len(self._box())
            self._fit = _fit(self._encoding, self._values[:, :size].copy(), self._labels[:size], self._settings)
        return self._fit

    def _box(self) -> range:
        """The rows of the stream that the tree is learnt from. The first box is learnt whenever its rows double."""
        stop = seen = self._rows_seen
        if self._is_boxed:
            stop = seen - seen % self._window if seen >= self._window else 1 << seen.bit_length() >> 1
        return range(max(stop - self._window, 0), stop)

    def _rows_until_move(self) -> int:
        if not self._is_boxed:
            return 1
        stop = self._box().stop
        return (stop + self._window if stop >= self._window else min(2 * stop or 1, self._window)) - self._rows_seen


def _fit(encoding: Encoding, values: Array, labels: Array, settings: C45Settings) -> Tree:
    """C4.5 heeds categories that no row has, so it is told only of those in the window. Renumbers `values`."""
    columns = list(encoding.columns)
    is_missing = np.isnan(values)
    positions = {}
    for at in np.flatnonzero(encoding.categorical | is_missing.all(axis=1)).tolist():
        present, values[at, ~is_missing[at]] = np.unique(values[at, ~is_missing[at]], return_inverse=True)
        positions[at] = present.astype(np.int32)
        names = tuple(columns[at].categories[position] for position in positions[at])
        columns[at] = columns[at].replace(categories=names, kind=Kind.CATEGORY if names else Kind.EMPTY)
    tree = grow_c45(encoding.replace(columns=tuple(columns)) if positions else encoding, values, labels, settings)
    listed = [positions[column] for column in tree.column[tree.category_count > 0].tolist()]
    return dataclasses.replace(tree, category=np.concatenate(listed)) if listed else tree
