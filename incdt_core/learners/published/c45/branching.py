"""Weighted rows sent down a test's branches. A row that lacks the value goes down all of them, in fractions."""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array

# Weka takes numbers this close for equal, which decides ties and so the tree.
TOLERANCE = 1e-6


class Table(NamedTuple):
    values: Array  # float64 [columns, rows]
    labels: Array  # int32 [rows]
    categorical: Array  # bool [columns]
    branch_count: Array  # int64 [columns]
    class_count: int


class Groups(NamedTuple):
    """Rows in order of branch, then those that lack the value. Those are copied only when a branch is visited."""

    rows: Array  # int32
    weights: Array  # float64
    bounds: Array  # int64 [branches + 2]
    shares: Array  # float64 [branches]: each branch's part of the known weight


@kernel
def group_rows(table: Table, column: int, threshold: float, rows: Array, weights: Array) -> Groups:
    cells, is_categorical, branches = table.values[column], table.categorical[column], table.branch_count[column]
    group_at = np.empty(len(rows), np.int32)
    # A loop of its own, so that the processor overlaps these cache misses.
    for at in range(len(rows)):
        value = cells[rows[at]]
        group_at[at] = branches if math.isnan(value) else int(value) if is_categorical else int(value > threshold)
    # Shifted by one until the rows are placed, so that the cursors end as the bounds.
    bounds = np.zeros(branches + 3, np.int64)
    shares = np.zeros(branches + 1)
    for at in range(len(rows)):
        bounds[group_at[at] + 2] += 1
        shares[group_at[at]] += weights[at]
    known = 0.0
    for branch in range(branches):
        bounds[branch + 2] += bounds[branch + 1]
        known += shares[branch]
    for branch in range(branches):
        shares[branch] = shares[branch] / known if known >= TOLERANCE else 1 / branches
    grouped_rows, grouped_weights = np.empty(len(rows), np.int32), np.empty(len(rows))
    for at in range(len(rows)):
        place = bounds[group_at[at] + 1]
        bounds[group_at[at] + 1] = place + 1
        grouped_rows[place], grouped_weights[place] = rows[at], weights[at]
    return Groups(grouped_rows, grouped_weights, bounds[: branches + 2], shares[:branches])


@kernel
def branch_size(groups: Groups, branch: int) -> int:
    spread = groups.bounds[-1] - groups.bounds[-2] if groups.shares[branch] > TOLERANCE else 0
    return groups.bounds[branch + 1] - groups.bounds[branch] + spread


@kernel
def branch_rows(groups: Groups, branch: int) -> tuple[Array, Array]:
    """The rows that go down a branch, and their weights there."""
    start, stop, size = groups.bounds[branch], groups.bounds[branch + 1], branch_size(groups, branch)
    if size == stop - start:
        return groups.rows[start:stop], groups.weights[start:stop]
    rows, weights = np.empty(size, np.int32), np.empty(size)
    for at in range(stop - start):
        rows[at], weights[at] = groups.rows[start + at], groups.weights[start + at]
    for at in range(stop - start, size):
        source = len(groups.rows) - size + at
        rows[at], weights[at] = groups.rows[source], groups.weights[source] * groups.shares[branch]
    return rows, weights


@kernel
def weigh_classes(table: Table, rows: Array, weights: Array) -> tuple[Array, float, float]:
    """The weight of each class, of all classes, and of those that a leaf would get wrong."""
    by_class = np.zeros(table.class_count)
    for at in range(len(rows)):
        by_class[table.labels[rows[at]]] += weights[at]
    total, most = 0.0, 0.0
    for weight in by_class:
        total += weight
        most = max(most, weight)
    return by_class, total, total - most
