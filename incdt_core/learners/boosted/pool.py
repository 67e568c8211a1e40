"""Weighted rows that stand for all the rows learnt so far, and how a few are chosen from many."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from incdt_core.learners.boosted.gradient_sampling import fraction
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_schemas.arrays import Array

_TRANSPOSED_ROWS = 256


class PoolRows(NamedTuple):
    codes: Array  # uint8 [rows, columns]
    labels: Array  # float64: a class's position, or a target in the label's own scale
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

    def evenly(self, most: int) -> "PoolRows":
        return self.take(np.arange(0, self.count, self.stride_for(most)))

    def stride_for(self, most: int) -> int:
        return self.count // most + 1

    def between(self, start: int, stop: int | None) -> "PoolRows":
        return PoolRows(*(array[start:stop] for array in self))

    def by_column(self) -> Array:
        """uint8 [columns, rows]."""
        transposed = np.empty(self.codes.shape[::-1], np.uint8)
        parts = even_ranges(self.count, len(transposed))
        map_in_threads(lambda rows: _transpose(self.codes, rows.start, rows.stop, transposed), parts)
        return transposed


class Priority(NamedTuple):
    """The factors that make a row's priority for the pool from its gradients, its hessians and its weight."""

    of_gradient: float
    of_hessian: float
    of_weight: float

    @classmethod
    def balanced(cls, gradients: Array, hessians: Array, weights: Array, rows: int) -> Self:
        """So that the mean of `rows` rows, for which the pool stands, is 1.

        A row that is easy today may be hard for later trees, so its weight alone earns it a part.
        """
        totals = _sums(gradients, hessians, weights)
        return cls(
            *(share * rows / total if total else 0.0 for share, total in zip((0.6, 0.2, 0.2), totals, strict=True))
        )


@kernel
def _sums(gradients: Array, hessians: Array, weights: Array) -> tuple[float, float, float]:
    of_gradients, of_hessians = 0.0, 0.0
    for output in range(len(gradients)):
        for row in range(len(weights)):
            of_gradients += abs(gradients[output, row])
            of_hessians += hessians[output, row]
    return of_gradients, of_hessians, weights.sum()


@kernel
def row_priorities(priority: Priority, gradients: Array, hessians: Array, weights: Array) -> Array:
    priorities = weights * priority.of_weight
    for output in range(len(gradients)):
        gradient, hessian = gradients[output], hessians[output]
        for row in range(len(priorities)):
            priorities[row] += abs(gradient[row]) * priority.of_gradient + hessian[row] * priority.of_hessian
    return priorities


@kernel
def sample_keys(priorities: Array, key: np.uint64, first_position: int) -> Array:
    """The rows with the lowest keys are a priority sample (Duffield, Lund and Thorup, 2007)."""
    keys = np.empty(len(priorities))
    for row in range(len(priorities)):
        keys[row] = fraction(key, first_position + row) / priorities[row]
    return keys


def ceiling_for(keys: Array, capacity: int, ceiling: float) -> float:
    """No more than `capacity` keys lie below it."""
    return min(float(np.partition(keys, capacity)[capacity]), ceiling) if len(keys) > capacity else ceiling


@kernel
def _transpose(codes: Array, first: int, last: int, transposed: Array) -> None:
    for start in range(first, last, _TRANSPOSED_ROWS):
        block = codes[start : min(start + _TRANSPOSED_ROWS, last)]
        for column in range(len(transposed)):
            cells = transposed[column, start:]
            for row in range(len(block)):
                cells[row] = block[row, column]
