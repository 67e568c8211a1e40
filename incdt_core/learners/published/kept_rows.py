"""What learners that keep raw rows have in common."""

import abc
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from incdt_core.features.bin_edges import readable_thresholds
from incdt_core.learners.protocols import Learner, Setup
from incdt_core.models.tree import Tree
from incdt_core.models.tree_limits import Limits, limited
from incdt_core.statistics.budget import too_little_memory
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind

DEFAULT_WINDOW = 200
Window = Annotated[int, Field(ge=2, le=10**7)]
# Nodes are numbered in 32 bits.
_MOST_ROWS = 2**29


class RowKeepingLearner(Learner):
    """Keeps rows until the budget is full, in the `values` and `labels` of a workspace that doubles as it fills."""

    uses_raw_values = True
    least_row_room: ClassVar[int] = 0
    _settings: Any
    _work: Any
    _finished: Tree | None

    @abc.abstractmethod
    def _least_bytes(self, rows: int) -> int: ...

    @abc.abstractmethod
    def _enlarge(self, row_room: int) -> None: ...

    @abc.abstractmethod
    def _unlimited_tree(self) -> Tree: ...

    def __init__(self, setup: Setup) -> None:
        self._settings = self.settings_type.parse(setup.settings.learner_settings)
        self._name = setup.settings.learner
        self._encoding = setup.encoding
        self._memory = int(setup.settings.memory)
        self._start_empty()

    def state(self) -> Arrays:
        return {
            "values": self._work.values[:, : self._kept].copy(),
            "labels": self._work.labels[: self._kept].copy(),
            "is_full": np.array(self._is_full),
        }

    @property
    def stop_reason(self) -> str | None:
        if not self._is_full:
            return None
        return (
            f"{self._name} keeps its rows, and --memory of {self._memory:,} bytes holds {self._kept:,} of them. "
            "The model is the tree of those rows. Raise --memory, or use --learner hoeffding."
        )

    def facts(self) -> dict[str, int | float | str]:
        return {"rows kept": self._kept}

    def tree(self) -> Tree:
        if self._finished is None:
            self._finished = limited(self._unlimited_tree(), Limits.of(dict(self._settings)))
        return self._finished

    def _start_empty(self) -> None:
        fixed = self._least_bytes(0)
        self._most_rows = min((self._memory - fixed) // (self._least_bytes(1) - fixed), _MOST_ROWS)
        if self._most_rows < 2:
            raise too_little_memory(self._memory, "two rows", self._least_bytes(2))
        self._kept = 0
        self._is_full = False
        self._finished = None

    def _room_for(self, rows: int) -> int:
        return min(max(1 << (rows - 1).bit_length(), self.least_row_room), self._most_rows)

    def _keep(self, values: Array, labels: Array) -> None:
        """Stores as many of the rows as fit. The tree takes them in later."""
        start = self._kept
        stop = min(start + len(labels), self._most_rows)
        self._is_full |= stop - start < len(labels)
        if stop > len(self._work.labels):
            self._enlarge(self._room_for(stop))
        if stop > start:
            self._work.values[:, start:stop] = values[:, : stop - start]
            self._work.labels[start:stop] = labels[: stop - start]
            self._kept = stop
            self._finished = None


def checked_rows(state: Arrays, encoding: Encoding) -> tuple[Array, Array]:
    """A state's `values`, float64 [columns, rows], and `labels`, int32 [rows]. Raises ValueError if they are amiss."""
    labels = stored_array(state, "labels", np.int32, (None,))
    values = stored_array(state, "values", np.float64, (len(encoding.columns), len(labels)))
    require(within(labels, 0, encoding.class_count), "a label names no class")
    for cells, column in zip(values, encoding.columns, strict=True):
        if column.is_categorical:
            require(np.isnan(cells) | np.isin(cells, range(len(column.categories))), "a value names no category")
    return values, labels


def thresholds_between(encoding: Encoding, column: Array, cut: Array, above_cut: Array) -> Array:
    """For tests whose rows lie up to `cut` and from `above_cut` on. `column` may be LEAF."""
    is_date = np.array([*(each.kind.family is Kind.TIMESTAMP for each in encoding.columns), False])[column]
    # A date reads best as one that occurs, and an infinite cut asks whether the value is present.
    return np.where(is_date | (cut == np.inf), cut, readable_thresholds(cut, above_cut)) + 0.0
