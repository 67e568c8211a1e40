"""What changes for stored statistics and values when an encoding is revised."""

from functools import cached_property

import numpy as np

from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding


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
        return bool(has_grown or self.cleared.any() or self.category_positions)

    @cached_property
    def category_positions(self) -> dict[int, Array]:
        """For each column that has gained categories: the new position of each old one. Their order is kept."""
        positions = {}
        for column, (was, now) in enumerate(zip(self.old.columns, self.new.columns, strict=True)):
            if len(was.categories) != len(now.categories):
                known = set(was.categories)
                positions[column] = np.flatnonzero([name in known for name in now.categories])
        return positions

    def renumber(self, values: Array) -> None:
        """Brings kept values, float64 [columns, rows], up to date in place."""
        for column, positions in self.category_positions.items():
            is_known = values[column] >= 0
            values[column, is_known] = positions[values[column, is_known].astype(np.int64)]

    def by_class(self, array: Array) -> Array:
        """For an array whose last axis is the classes, and then any other channels."""
        channels, count = self._channel_positions(array.shape[-1])
        revised = np.zeros((*array.shape[:-1], count), array.dtype)
        revised[..., channels] = array
        return revised

    def _channel_positions(self, count: int) -> tuple[Array, int]:
        """Where each channel goes, and how many there will be. With damped weights, a tree's channels come twice."""
        classes, added = self.old.class_count, self.new.class_count - self.old.class_count
        kinds = 2 if self.old.label.is_damped and count > classes else 1
        positions = np.append(self.class_positions, np.arange(classes, count // kinds) + added)
        width = count // kinds + added
        return np.concatenate([positions + kind * width for kind in range(kinds)]), kinds * width

    def histograms(self, histograms: Array) -> Array:
        """For an array [leaves, codes, classes]."""
        channels, count = self._channel_positions(histograms.shape[-1])
        revised = np.zeros((len(histograms), self.new.code_offsets[-1], count), histograms.dtype)
        for position in np.flatnonzero(~self.cleared):
            old_start, old_stop = self.old.code_offsets[position : position + 2]
            start = self.new.code_offsets[position]
            revised[:, start : start + old_stop - old_start, channels] = histograms[:, old_start:old_stop]
        return revised
