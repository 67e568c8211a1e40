"""What changes for stored statistics and values when an encoding is revised."""

from functools import cached_property

import numpy as np

from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, MOST_CODES, RARE_CODE, Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind


class Revision:
    """Carries statistics over to an encoding that has more classes, categories or columns, or new edges."""

    def __init__(self, old: Encoding, new: Encoding) -> None:
        self.old, self.new = old, new
        self.class_positions = np.array([new.label.classes.index(name) for name in old.label.classes], dtype=np.int64)
        # Columns whose codes changed their meaning.
        self.cleared = np.ones(len(new.columns), np.bool_)
        # Those whose histograms start again. The rows from before a column had values are still known to be missing.
        self.restarted = self.cleared.copy()
        for at, was in enumerate(old.columns):
            self.cleared[at] = (was.kind, was.edges) != (new.columns[at].kind, new.columns[at].edges)
            self.restarted[at] = self.cleared[at] and was.kind is not Kind.EMPTY

    @property
    def changes_codes(self) -> bool:
        old, new = self.old, self.new
        has_grown = old.class_count != new.class_count or old.code_offsets[-1] != new.code_offsets[-1]
        return bool(has_grown or self.cleared.any() or self.category_positions)

    @cached_property
    def category_positions(self) -> dict[int, Array]:
        """For each column that has gained categories: the new position of each old one. Their order is kept."""
        positions = {}
        for column, (was, now) in enumerate(zip(self.old.columns, self.new.columns, strict=False)):
            if len(was.categories) != len(now.categories):
                known = set(was.categories)
                positions[column] = np.flatnonzero([name in known for name in now.categories])
        return positions

    def renumber(self, values: Array) -> None:
        """Brings kept values, float64 [columns, rows], up to date in place."""
        for column, positions in self.category_positions.items():
            is_known = values[column] >= 0
            values[column, is_known] = positions[values[column, is_known].astype(np.int64)]

    def by_column(self, array: Array) -> Array:
        """For an array whose last axis is the columns. New ones come last, and hold 0."""
        return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, len(self.new.columns) - len(self.old.columns))])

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
        for position in np.flatnonzero(~self.restarted):
            old_start, old_stop = self.old.code_offsets[position : position + 2]
            start = self.new.code_offsets[position]
            revised[:, start : start + old_stop - old_start, channels] = histograms[:, old_start:old_stop]
        return revised


def recoded(codes: Array, old: Encoding, new: Encoding) -> Array:
    """uint8 [rows, columns] under any other encoding. Columns and categories go by name, and numbers by nearness."""
    if old is new:
        return codes
    place = {column.name: at for at, column in enumerate(old.columns)}
    found = codes if list(place) == [column.name for column in new.columns] else None
    if found is None:
        found = np.column_stack([codes, np.zeros(len(codes), np.uint8)])[
            :, [place.get(c.name, -1) for c in new.columns]
        ]
        found = np.ascontiguousarray(found)
    for at, now in enumerate(new.columns):
        was = old.columns[place[now.name]] if now.name in place else now
        if (was.kind, was.edges, was.categories) != (now.kind, now.edges, now.categories[: len(was.categories)]):
            found = found.copy() if found is codes else found
            found[:, at] = _new_codes(was, now)[found[:, at]]
    return found


def _new_codes(old: Column, new: Column) -> Array:
    """uint8 [old codes]. A number goes by its bin's middle."""
    if old.is_categorical and new.is_categorical:
        codes = (FIRST_CATEGORY_CODE + new.position_of_name.get(name, MOST_CODES) for name in old.categories)
        return np.array(
            [MISSING_CODE, RARE_CODE, *(each if each < MOST_CODES else RARE_CODE for each in codes)], np.uint8
        )
    if not old.finite_range or new.is_categorical:
        return np.zeros(MOST_CODES, np.uint8)
    ends = np.clip([old.finite_range[0], *old.edges, old.finite_range[1]], *old.finite_range)
    # Few values have a bin each, and an edge may be the value below it.
    is_value = np.isin(ends[1:], new.edges) & (ends[1:] == np.floor(ends[1:]))
    middles = np.where(is_value, ends[1:], ends[:-1] / 2 + ends[1:] / 2)
    return np.append(MISSING_CODE, 1 + np.searchsorted(new.edges, middles)).astype(np.uint8)
