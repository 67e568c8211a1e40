"""A fading sample of the rows so far, as codes."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.revision import recoded
from incdt_core.rows.labelled import Rows
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, MOST_CODES, UNSEEN_CATEGORY
from incdt_schemas.columns.encoding import Encoding

_MANY_BINS = 8


class KeptRows(NamedTuple):
    codes: Array  # uint8 [rows, columns]
    outcomes: Array  # as `Label.outcomes` gives them
    folds: Array
    # From 0 to 1, by hash. At an age of n half-lives, the rows whose rank is below 2^-n remain.
    ranks: Array
    times: Array

    @classmethod
    def of(cls, rows: Rows, folds: Array, ranks: Array, times: Array | float) -> Self:
        """Without the rows of classes that their encoding lacks."""
        outcomes = np.column_stack([rows.labels, np.ones(len(ranks))]) if rows.outcomes is None else rows.outcomes
        kept = cls(rows.codes, outcomes, folds.astype(np.uint8), ranks, np.broadcast_to(np.float64(times), ranks.shape))
        return kept.take(np.flatnonzero(rows.labels >= 0))

    @classmethod
    def empty(cls, encoding: Encoding) -> Self:
        codes = np.zeros((0, len(encoding.columns)), np.uint8)
        return cls(codes, np.zeros((0, 2)), np.zeros(0, np.uint8), np.zeros(0), np.zeros(0))

    @classmethod
    def joined(cls, parts: Iterable["KeptRows"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def from_arrays(cls, arrays: Arrays, encoding: Encoding) -> Self:
        """Raises ValueError for arrays that the kernels cannot trust."""
        codes = stored_array(arrays, "codes", np.uint8, (None, len(encoding.columns)))
        outcomes = stored_array(arrays, "outcomes", np.float64, (len(codes), 2))
        ranks, times = (stored_array(arrays, name, np.float64, (len(codes),)) for name in ("ranks", "times"))
        require(codes.max(axis=0, initial=0) < np.diff(encoding.code_offsets), "a code is out of range")
        require(within(np.abs(outcomes), 0, 2**30).all() and within(outcomes[:, 1], 0, 2**30), "a row is out of range")
        require(bool(encoding.label.regression) or np.isin(outcomes[:, 0], range(encoding.class_count)), "no class")
        return cls(codes, outcomes, stored_array(arrays, "folds", np.uint8, (len(codes),)), ranks, times)

    def take(self, rows: Array) -> Self:
        return type(self)(*(array.take(rows, axis=0) for array in self))

    def remaining(self, half_life: float, now: float, most_rows: int) -> Array:
        """The rising positions of the rows that this half-life has left, or of a fair sample of them."""
        keys = self.ranks * np.exp2(np.round(np.clip((now - self.times) / half_life, 0, 200), 3))
        ceiling = min(np.partition(keys, most_rows)[most_rows], 1) if len(keys) > most_rows else 1
        return np.flatnonzero(keys < ceiling)

    def under(self, old: Encoding, new: Encoding) -> Self:
        outcomes = self.outcomes.copy()
        if old.label.classes != new.label.classes:
            positions = np.array([new.label.classes.index(name) for name in old.label.classes])
            outcomes[:, 0] = positions[outcomes[:, 0].astype(np.int64)]
        return self._replace(codes=recoded(self.codes, old, new), outcomes=outcomes)

    def values(self, encoding: Encoding) -> Array:
        """float64 [columns, rows]: for each code, a value that has it."""
        by_code = np.minimum(np.roll(encoding.edges_by_code, 1, axis=1), np.finfo(np.float64).max)
        by_code[encoding.categorical] = np.maximum(np.arange(MOST_CODES) - FIRST_CATEGORY_CODE, UNSEEN_CATEGORY)
        by_code[:, MISSING_CODE] = np.nan
        return np.take_along_axis(by_code, self.codes.T.astype(np.int64), axis=1)

    def at_the_top(self, encoding: Encoding) -> set[str]:
        """The columns of numbers whose last bin, of many, holds most of the rows."""
        is_top = 2 * (self.codes == np.diff(encoding.code_offsets) - 1).sum(axis=0) > len(self.codes)
        return {
            each.name
            for each, top in zip(encoding.columns, is_top, strict=True)
            if top and len(each.edges) >= _MANY_BINS
        }

    def truths(self, encoding: Encoding) -> Array:
        """The positions of their classes, or their regression targets."""
        scale = encoding.label.regression
        return self.outcomes[:, 0] * scale.scale + scale.middle if scale else self.outcomes[:, 0]
