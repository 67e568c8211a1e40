"""Weighted rows that stand for all the rows learnt so far, and how a few are chosen from many."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from incdt_core.learners.boosted.gradient_sampling import fraction
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_schemas.arrays import Array

_TURNED_ROWS = 256


class PoolRows(NamedTuple):
    codes: Array  # uint8 [rows, columns]
    labels: Array  # float64: a class's position, or an amount in the label's own scale
    weights: Array  # float64: the row's own, over its chance of being in the pool
    # uint8: equal for the rows of one id, so that a holdout never shares a customer with the other rows.
    folds: Array

    @classmethod
    def empty(cls, column_count: int) -> Self:
        return cls(np.zeros((0, column_count), np.uint8), np.zeros(0), np.zeros(0), np.zeros(0, np.uint8))

    @classmethod
    def joined(cls, parts: Iterable["PoolRows"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.labels)

    def take(self, rows: Array) -> "PoolRows":
        return PoolRows(*(array.take(rows, axis=0) for array in self))

    def between(self, start: int, stop: int | None) -> "PoolRows":
        return PoolRows(*(array[start:stop] for array in self))

    def by_column(self) -> Array:
        """uint8 [columns, rows]."""
        turned = np.empty(self.codes.shape[::-1], np.uint8)
        parts = even_ranges(self.count, len(turned))
        map_in_threads(lambda rows: _turn(self.codes, rows.start, rows.stop, turned), parts)
        return turned


class Priority(NamedTuple):
    """What a row's claim to a place in the pool is made of: its slopes, its curvatures and its weight."""

    of_slope: float
    of_curve: float
    of_weight: float

    @classmethod
    def balanced(cls, slopes: Array, curves: Array, weights: Array, rows: int) -> Self:
        """So that the mean of `rows` rows, for which the pool stands, is 1.

        A row that is easy today may be hard for later trees, so its weight alone earns it a part.
        """
        totals = _sums(slopes, curves, weights)
        return cls(
            *(share * rows / total if total else 0.0 for share, total in zip((0.6, 0.2, 0.2), totals, strict=True))
        )


@kernel
def _sums(slopes: Array, curves: Array, weights: Array) -> tuple[float, float, float]:
    of_slopes, of_curves = 0.0, 0.0
    for output in range(len(slopes)):
        for row in range(len(weights)):
            of_slopes, of_curves = of_slopes + abs(slopes[output, row]), of_curves + curves[output, row]
    return of_slopes, of_curves, weights.sum()


@kernel
def priorities(priority: Priority, slopes: Array, curves: Array, weights: Array) -> Array:
    claims = weights * priority.of_weight
    for output in range(len(slopes)):
        slope, curve = slopes[output], curves[output]
        for row in range(len(claims)):
            claims[row] += abs(slope[row]) * priority.of_slope + curve[row] * priority.of_curve
    return claims


@kernel
def keys_of(claims: Array, key: np.uint64, first_position: int) -> Array:
    """The rows with the lowest keys are a priority sample (Duffield, Lund and Thorup, 2007)."""
    keys = np.empty(len(claims))
    for row in range(len(claims)):
        keys[row] = fraction(key, first_position + row) / claims[row]
    return keys


def ceiling_for(keys: Array, capacity: int, ceiling: float) -> float:
    """No more than `capacity` keys lie below it."""
    return min(float(np.partition(keys, capacity)[capacity]), ceiling) if len(keys) > capacity else ceiling


@kernel
def _turn(codes: Array, first: int, last: int, turned: Array) -> None:
    for start in range(first, last, _TURNED_ROWS):
        block = codes[start : min(start + _TURNED_ROWS, last)]
        for column in range(len(turned)):
            cells = turned[column, start:]
            for row in range(len(block)):
                cells[row] = block[row, column]
