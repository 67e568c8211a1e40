"""Error-based pruning with subtree raising, from the leaves up."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from incdt_core.learners.published.c45.branching import (
    TOLERANCE,
    Groups,
    Table,
    branch_rows,
    branch_size,
    group_rows,
    weigh_classes,
)
from incdt_core.learners.published.c45.skeleton import ROOT, Skeleton, below, standing_test
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array

# The simpler tree wins unless it is expected to make this many more errors.
_SLACK = 0.1 + TOLERANCE
_UNKNOWN = -1


class _Pruner(NamedTuple):
    confidence: float
    z: float
    # For each pruned place: its estimated errors, and how many rows it had if all were whole. Raising only ever adds
    # rows to a place, so the same number of whole rows means the same rows, and the work need not be repeated.
    estimate: Array
    whole_rows: Array


def prune(table: Table, skeleton: Skeleton, confidence: float, raises_subtrees: bool) -> None:
    """Changes `skeleton.test_at`."""
    # J48 holds the confidence in 32 bits.
    confidence = float(np.float32(confidence))
    places, row_count = len(skeleton.test_at), len(table.labels)
    pruner = _Pruner(confidence, -NormalDist().inv_cdf(confidence), np.zeros(places), np.full(places, _UNKNOWN))
    rows = np.arange(row_count, dtype=np.int32)
    _prune(table, skeleton, pruner, ROOT, rows, np.ones(row_count), raises_subtrees)


@kernel
def _upper_errors(total: float, errors: float, z: float) -> float:
    """The top of Wilson's interval, with a correction for continuity."""
    if errors + 0.5 >= total:
        return max(total, errors)
    rate = (errors + 0.5) / total
    spread = z * math.sqrt(rate * (1 - rate) / total + z * z / (4 * total * total))
    return total * (rate + z * z / (2 * total) + spread) / (1 + z * z / total)


@kernel
def _leaf_estimate(table: Table, pruner: _Pruner, rows: Array, weights: Array) -> float:
    _, total, errors = weigh_classes(table, rows, weights)
    if total < TOLERANCE:
        return 0.0
    if errors >= 1:
        return _upper_errors(total, errors, pruner.z)
    # The normal approximation fails below one error; with none the binomial bound is exact.
    with_none = total * (1 - pruner.confidence ** (1 / total))
    return with_none + errors * (_upper_errors(total, 1.0, pruner.z) - with_none)


@kernel
def _whole_rows(weights: Array) -> int:
    fractions = 0
    for at in range(len(weights)):
        fractions += weights[at] != 1
    return _UNKNOWN if fractions else len(weights)


@kernel
def _is_pruned_on(pruner: _Pruner, place: int, weights: Array) -> bool:
    return pruner.whole_rows[place] == len(weights) and _whole_rows(weights) != _UNKNOWN


@kernel
def _raised_estimate(table: Table, skeleton: Skeleton, pruner: _Pruner, top: int, rows: Array, weights: Array) -> float:
    """The estimated errors of a test's subtree, were it given these rows."""
    estimate = 0.0
    path = [(top, group_rows(table, skeleton.column[top], skeleton.threshold[top], rows, weights), 0)]
    while len(path):
        parent, groups, branch = path.pop()
        if branch + 1 < len(groups.shares):
            path.append((parent, groups, branch + 1))
        if not branch_size(groups, branch):
            continue
        rows, weights = branch_rows(groups, branch)
        place = below(skeleton, parent, branch)
        test = standing_test(skeleton, place)
        if test == LEAF:
            estimate += _leaf_estimate(table, pruner, rows, weights)
        elif _is_pruned_on(pruner, place, weights):
            estimate += pruner.estimate[place]
        else:
            path.append((test, group_rows(table, skeleton.column[test], skeleton.threshold[test], rows, weights), 0))
    return estimate


@kernel
def _largest_branch(groups: Groups) -> int:
    """The last, among equals."""
    total = 0.0
    for weight in groups.weights:
        total += weight
    largest = 0
    for branch in range(len(groups.shares)):
        if (groups.shares[largest] - groups.shares[branch]) * total < TOLERANCE:
            largest = branch
    return largest


@kernel
def _prune(
    table: Table, skeleton: Skeleton, pruner: _Pruner, top: int, rows: Array, weights: Array, raising: bool
) -> None:
    test = skeleton.test_at[top]
    if test == LEAF:
        return
    # Each step of the path: a place, its rows, its next branch, and the estimate for the branches before that.
    path = [(top, group_rows(table, skeleton.column[test], skeleton.threshold[test], rows, weights), 0, 0.0)]
    while len(path):
        place, groups, branch, estimate = path.pop()
        if branch < len(groups.shares):
            if branch_size(groups, branch):
                rows, weights = branch_rows(groups, branch)
                child = below(skeleton, skeleton.test_at[place], branch)
                test = standing_test(skeleton, child)
                if test == LEAF:
                    estimate += _leaf_estimate(table, pruner, rows, weights)
                elif _is_pruned_on(pruner, child, weights):
                    estimate += pruner.estimate[child]
                else:
                    path.append((place, groups, branch + 1, estimate))
                    groups = group_rows(table, skeleton.column[test], skeleton.threshold[test], rows, weights)
                    path.append((child, groups, 0, 0.0))
                    continue
            path.append((place, groups, branch + 1, estimate))
            continue
        rows, weights = groups.rows, groups.weights
        as_leaf, as_raised = _leaf_estimate(table, pruner, rows, weights), math.inf
        # Raising a leaf is the same as becoming one.
        test = standing_test(skeleton, below(skeleton, skeleton.test_at[place], _largest_branch(groups)))
        if raising and test != LEAF:
            as_raised = _raised_estimate(table, skeleton, pruner, test, rows, weights)
        if as_leaf < min(estimate, as_raised) + _SLACK:
            skeleton.test_at[place], estimate = LEAF, as_leaf
        elif as_raised < estimate + _SLACK:
            skeleton.test_at[place] = test
            groups = group_rows(table, skeleton.column[test], skeleton.threshold[test], rows, weights)
            path.append((place, groups, 0, 0.0))
            continue
        pruner.estimate[place], pruner.whole_rows[place] = estimate, _whole_rows(weights)
        if len(path):
            parent, groups, branch, before = path.pop()
            path.append((parent, groups, branch, before + estimate))
