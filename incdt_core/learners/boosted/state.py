"""A booster as arrays, and a booster under a revised encoding."""

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.boosted.booster import UNSETTLED, Booster
from incdt_core.learners.boosted.boosting_iteration import Block, exact
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.learners.protocols import Setup
from incdt_core.models.ensemble import Ensemble, number_masks
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.encoding import MOST_CODES, Column, Encoding
from incdt_schemas.limits import MOST_ROWS

_LARGEST = 1e30


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def stored_rows(arrays: Arrays, encoding: Encoding) -> PoolRows:
    labels = stored_array(arrays, "labels", np.float64, (None,))
    codes = stored_array(arrays, "codes", np.uint8, (len(labels), len(encoding.columns)))
    weights, folds = (
        stored_array(arrays, "weights", np.float64, labels.shape),
        stored_array(arrays, "folds", np.uint8, labels.shape),
    )
    require(codes.max(axis=0, initial=0) < np.diff(encoding.code_offsets), "a code is out of range")
    require(within(weights, 0, _LARGEST) & (np.abs(labels) < _LARGEST), "a row's label or weight is out of range")
    require(bool(encoding.label.amount) or np.isin(labels, range(encoding.class_count)), "a row has no class")
    return PoolRows(codes, labels, weights, folds)


def state_of(booster: Booster) -> Arrays:
    trees, *of_block = booster.block
    return {
        **prefixed("trees_", booster.trees.to_arrays(booster.encoding)),
        **prefixed("block_", trees.to_arrays(booster.encoding) | dict(zip(Block._fields[1:], of_block, strict=True))),
        **prefixed("pool_", booster.pool._asdict()),
        "baseline": booster.baseline,
        "class_rows": booster.class_rows,
        "counters": np.array([booster.step_count, booster.started_rows, booster.positive - UNSETTLED]),
        "factors": np.array([booster.pace, booster.strictness, booster.softness]),
    }


def restored(setup: Setup, state: Arrays) -> Booster:
    """Raises ValueError for arrays that the kernels cannot trust."""
    booster, encoding, of_block = Booster(setup), setup.encoding, under("block_", state)
    booster.trees, newest = (
        Ensemble.from_arrays(under("trees_", state), encoding),
        Ensemble.from_arrays(of_block, encoding),
    )
    steps = stored_array(of_block, "step", np.int64, newest.output.shape)
    curvature, low, high = (stored_array(of_block, name, np.float64, newest.value.shape) for name in Block._fields[2:])
    require(np.diff(steps) >= 0, "its steps are out of order")
    require(
        within(curvature, 1e-300, np.inf) & (low <= high) & (low < np.inf) & (high > -np.inf), "a leaf is out of range"
    )
    booster.block, booster.pool = (
        Block(newest, steps, curvature, low, high),
        stored_rows(under("pool_", state), encoding),
    )
    booster.baseline = stored_array(state, "baseline", np.float64, (encoding.class_count,))
    booster.class_rows = stored_array(state, "class_rows", np.int64, (encoding.class_count,))
    counters, factors = (
        stored_array(state, "counters", np.int64, (3,)),
        stored_array(state, "factors", np.float64, (3,)),
    )
    require(within(np.append(counters, booster.class_rows), 0, MOST_ROWS), "a count is out of range")
    require(within(factors, 1e-300, _LARGEST).all() and np.abs(booster.baseline) < _LARGEST, "a factor is out of range")
    require(booster.pool.count <= booster.rows_seen, "its pool has more rows than it has seen")
    (booster.step_count, booster.started_rows, positive), (booster.pace, booster.strictness, booster.softness) = (
        counters.tolist(),
        factors.tolist(),
    )
    require(positive <= encoding.class_count, "it names no positive class")
    booster.positive = positive + UNSETTLED
    return booster


def revised(booster: Booster, setup: Setup, revision: Revision) -> Booster:
    """Where a column's bins have moved, each threshold and each kept code goes to the nearest new one."""
    after = Booster(setup)
    after.trees, after.pool = _revised_trees(booster.trees, revision), revised_rows(booster.pool, revision)
    after.block = booster.block._replace(trees=_revised_trees(booster.block.trees, revision))
    after.class_rows, after.baseline = revision.by_class(booster.class_rows), revision.by_class(booster.baseline)
    # A new class starts as likely as one row makes it.
    after.baseline[revision.by_class(np.ones(revision.old.class_count)) == 0] = exact(
        np.round(-np.log1p(booster.rows_seen), 7)
    )
    after.step_count, after.softness = booster.step_count, booster.softness
    after.pace, after.strictness = booster.pace, booster.strictness
    # So that a pool which holds all rows is learnt afresh with the new class.
    after.started_rows = booster.started_rows if revision.old.class_count == revision.new.class_count else 0
    after.positive = booster.positive if revision.old.class_count == revision.new.class_count else UNSETTLED
    return after


def revised_rows(rows: PoolRows, revision: Revision) -> PoolRows:
    codes = rows.codes.copy() if revision.cleared.any() else rows.codes
    for position in np.flatnonzero(revision.cleared):
        codes[:, position] = _new_codes(revision.old.columns[position], revision.new.columns[position])[
            codes[:, position]
        ]
    if revision.new.label.amount:
        return rows._replace(codes=codes)
    return rows._replace(codes=codes, labels=revision.class_positions[rows.labels.astype(np.int64)].astype(np.float64))


def _new_codes(old: Column, new: Column) -> Array:
    """uint8 [old codes], by each bin's middle."""
    if not old.finite_range:
        return np.zeros(MOST_CODES, np.uint8)
    ends = np.clip([old.finite_range[0], *old.edges, old.finite_range[1]], *old.finite_range)
    # Few values have a bin each, and an edge may be the value below it.
    middles = np.where(
        np.isin(ends[1:], new.edges) & (ends[1:] == np.floor(ends[1:])), ends[1:], ends[:-1] / 2 + ends[1:] / 2
    )
    return np.append(0, 1 + np.searchsorted(new.edges, middles)).astype(np.uint8)


def _revised_trees(trees: Ensemble, revision: Revision) -> Ensemble:
    cut, right_codes, thresholds = trees.cut.copy(), trees.right_codes.copy(), trees.thresholds(revision.old)
    for position in np.flatnonzero(revision.cleared):
        (splits,), edges = (
            ((trees.column == position) & np.isfinite(thresholds)).nonzero(),
            np.array(revision.new.columns[position].edges),
        )
        cut[splits] = 1 + np.searchsorted(edges[:-1] / 2 + edges[1:] / 2, thresholds[splits])
        cut[(trees.column == position) & np.isinf(thresholds)] = MOST_CODES - 1
        is_own = trees.column == position
        right_codes[is_own] = number_masks(cut[is_own], trees.missing_goes_right[is_own])
    outputs = revision.class_positions[trees.output].astype(np.int32)
    return trees._replace(output=outputs, cut=cut, right_codes=right_codes)
