"""The one interface that tables, streams and estimators use to drive any learner."""

import abc
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from incdt_core.coding import encode_rows
from incdt_core.tree import Tree
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.encoding import Encoding
from incdt_schemas.settings import Settings, TrainSettings


class Setup(NamedTuple):
    """What a learner is made from."""

    encoding: Encoding
    settings: TrainSettings
    # How many rows are worth one independent row, where an id repeats.
    design_effect: float = 1.0


@dataclass(frozen=True)
class Rows:
    """Labelled rows, in order."""

    encoding: Encoding
    values: Array  # float64 [columns, rows]
    labels: Array  # int32 [rows]

    @cached_property
    def codes(self) -> Array:
        """uint8 [rows, columns]."""
        return encode_rows(self.encoding, self.values)


class Revision:
    """Carries statistics over to an encoding that has more classes, more categories or new edges."""

    def __init__(self, old: Encoding, new: Encoding) -> None:
        self.old, self.new = old, new
        self.class_positions = np.array([new.label.classes.index(name) for name in old.label.classes], dtype=np.int64)
        # Columns whose codes changed their meaning, so that their histograms start again.
        self.cleared = np.array(
            [(was.kind, was.edges) != (now.kind, now.edges) for was, now in zip(old.columns, new.columns, strict=True)],
            dtype=np.bool_,
        )

    @property
    def changes_codes(self) -> bool:
        old, new = self.old, self.new
        has_grown = old.class_count != new.class_count or old.code_offsets[-1] != new.code_offsets[-1]
        return bool(has_grown or self.cleared.any())

    def by_class(self, array: Array) -> Array:
        """For an array whose last axis is the classes."""
        revised = np.zeros((*array.shape[:-1], self.new.class_count), array.dtype)
        revised[..., self.class_positions] = array
        return revised

    def histograms(self, histograms: Array) -> Array:
        """For an array [leaves, codes, classes]."""
        revised = np.zeros((len(histograms), self.new.code_offsets[-1], self.new.class_count), histograms.dtype)
        for position in np.flatnonzero(~self.cleared):
            old_start, old_stop = self.old.code_offsets[position : position + 2]
            start = self.new.code_offsets[position]
            revised[:, start : start + old_stop - old_start, self.class_positions] = histograms[:, old_start:old_stop]
        return revised


class Learner(abc.ABC):
    """Learns rows in order. How the rows are cut into calls never changes the result."""

    settings_type: ClassVar[type[Settings]]
    # Raise it when `state` changes, and let `restore` read the older ones.
    state_format: ClassVar[int] = 1

    @abc.abstractmethod
    def __init__(self, setup: Setup) -> None: ...

    @classmethod
    @abc.abstractmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        """The learner that `state` came from. Raises ValueError for arrays that its kernels cannot trust."""

    @abc.abstractmethod
    def state(self) -> Arrays: ...

    @abc.abstractmethod
    def learn(self, rows: Rows) -> None: ...

    @abc.abstractmethod
    def revise(self, revision: Revision) -> None:
        """Later rows come in the new encoding."""

    @abc.abstractmethod
    def tree(self) -> Tree: ...

    @property
    @abc.abstractmethod
    def memory_bytes(self) -> int: ...

    def facts(self) -> dict[str, int | float | str]:
        """What only this learner can say of its tree, by a name in plain words. `describe` prints them."""
        return {}
