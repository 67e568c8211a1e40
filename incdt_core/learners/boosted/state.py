"""A booster as arrays, and a booster under a revised encoding."""

import numpy as np

from incdt_core.features.revision import Revision, recoded
from incdt_core.learners.boosted.booster import UNSETTLED, Booster
from incdt_core.learners.boosted.boosting_iteration import constant_scores
from incdt_core.learners.boosted.capacity import TOP_LEVEL, Capacity
from incdt_core.learners.boosted.early_stopping import FOLD_VALUES
from incdt_core.learners.boosted.new_trees import NewTrees, exact
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.learners.protocols import Setup
from incdt_core.models.ensemble import Ensemble, number_masks
from incdt_core.runtime.logarithms import stable_log
from incdt_schemas.arrays import Arrays, prefixed, require, stored_array, under, within
from incdt_schemas.columns.column import MOST_CODES
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.limits import MOST_ROWS

_LARGEST = 1e30
# The stored names of the other fields of `NewTrees`.
_OF_NEWEST = ("block_step", "block_curvature", "block_low", "block_high", "block_rate", "block_l2")
# In rows times splits. A smaller pool is scored again sooner than its scores are read.
_WORK_WORTH_STORING_SCORES = 2_000_000_000


def rows_to_arrays(prefix: str, rows: PoolRows) -> Arrays:
    return prefixed(prefix, rows._asdict())


def stored_rows(prefix: str, state: Arrays, encoding: Encoding) -> PoolRows:
    arrays = under(prefix, state)
    labels = stored_array(arrays, "labels", np.float64, (None,))
    codes = stored_array(arrays, "codes", np.uint8, (len(labels), len(encoding.columns)))
    weights = stored_array(arrays, "weights", np.float64, labels.shape)
    require(codes.max(axis=0, initial=0) < np.diff(encoding.code_offsets), "a code is out of range")
    require(within(weights, 0, _LARGEST) & (np.abs(labels) < _LARGEST), "a row's label or weight is out of range")
    require(bool(encoding.label.regression) or np.isin(labels, range(encoding.class_count)), "a row has no class")
    return PoolRows(codes, labels, weights, stored_array(arrays, "folds", np.uint8, labels.shape))


def state_of(booster: Booster) -> Arrays:
    return {
        **prefixed("trees_", booster.trees.to_arrays(booster.encoding)),
        **prefixed("block_", booster.newest.trees.to_arrays(booster.encoding)),
        **dict(zip(_OF_NEWEST, booster.newest[1:], strict=True)),
        **rows_to_arrays("pool_", booster.pool),
        "baseline": booster.baseline,
        "class_rows": booster.class_rows,
        "counters": np.array([booster.iteration_count, booster.started_rows, booster.positive - UNSETTLED]),
        "factors": np.array([booster.pace, booster.strictness, booster.softness]),
        "level": np.array(booster.capacity.level),
        "gains": booster.capacity.gains,
        "passes": np.array([booster.passes, booster.held_folds, booster.wants_pass]),
        "ceiling": np.array(booster.ceiling),
        **({"pool_scores": booster.pool_scores()[_first_scored(booster) :]} if _keeps_scores(booster) else {}),
    }


def _keeps_scores(booster: Booster) -> bool:
    return booster.pool.count * len(booster.trees.leaf) >= _WORK_WORTH_STORING_SCORES


def _first_scored(booster: Booster) -> int:
    """With two classes, the first has only its baseline."""
    return int(booster.trees.output.min())


def restored(setup: Setup, state: Arrays) -> Booster:
    """Raises ValueError for arrays that the kernels cannot trust."""
    booster, encoding = Booster(setup), setup.encoding
    booster.trees = Ensemble.from_arrays(under("trees_", state), encoding)
    booster.pool = stored_rows("pool_", state, encoding)
    booster.baseline = stored_array(state, "baseline", np.float64, (encoding.class_count,))
    booster.class_rows = stored_array(state, "class_rows", np.int64, (encoding.class_count,))
    counters = stored_array(state, "counters", np.int64, (3,))
    factors = stored_array(state, "factors", np.float64, (3,))
    require(within(np.append(counters, booster.class_rows), 0, MOST_ROWS), "a count is out of range")
    require(within(factors, 1e-300, _LARGEST).all() and np.abs(booster.baseline) < _LARGEST, "a factor is out of range")
    require(booster.pool.count <= booster.rows_seen, "its pool has more rows than it has seen")
    booster.iteration_count, booster.started_rows, positive = counters.tolist()
    booster.pace, booster.strictness, booster.softness = factors.tolist()
    require(positive <= encoding.class_count, "it names no positive class")
    booster.positive = positive + UNSETTLED
    booster.newest = _stored_newest(state, booster)
    # Format 2 has none of these.
    if "level" in state:
        booster.capacity = Capacity(
            int(stored_array(state, "level", np.int64, ())), stored_array(state, "gains", np.float64, (3, 3))
        )
        booster.passes, booster.held_folds, wants_pass = stored_array(state, "passes", np.int64, (3,)).tolist()
        booster.wants_pass, booster.ceiling = bool(wants_pass), float(stored_array(state, "ceiling", np.float64, ()))
        gains = booster.capacity.gains
        require(
            0 <= booster.capacity.level <= TOP_LEVEL and np.isfinite(gains) & (gains[:, 2:] >= 0), "it has no level"
        )
        require(1 <= booster.passes < MOST_ROWS and 0 <= booster.held_folds < FOLD_VALUES, "a count is out of range")
    if "pool_scores" in state and booster.trees.tree_count:
        booster.scores = constant_scores(booster.baseline, booster.pool.count)
        own = booster.scores[_first_scored(booster) :]
        own[:] = stored_array(state, "pool_scores", np.float64, own.shape)
        require(np.abs(own) < _LARGEST, "a score is out of range")
    return booster


def _stored_newest(state: Arrays, booster: Booster) -> NewTrees:
    trees = Ensemble.from_arrays(under("block_", state), booster.encoding)
    iteration = stored_array(state, _OF_NEWEST[0], np.int64, trees.output.shape)
    hessian, low, high = (stored_array(state, name, np.float64, trees.value.shape) for name in _OF_NEWEST[1:4])
    require(np.diff(iteration) >= 0, "its iterations are out of order")
    is_range = (low <= high) & (low < np.inf) & (high > -np.inf)
    require(within(hessian, 1e-300, np.inf) & is_range, "a leaf is out of range")
    # In format 2, all trees have the usual rate.
    rate, l2 = (
        stored_array(state, name, np.float64, iteration.shape) if name in state else np.full(len(iteration), usual)
        for name, usual in zip(_OF_NEWEST[4:], (booster.hyper.learning_rate(booster.pool.count), 1.0), strict=True)
    )
    require(within(rate, 1e-300, 2) & within(l2, 1e-300, np.inf), "a rate is out of range")
    return NewTrees(trees, iteration, hessian, low, high, rate, l2)


def revised(booster: Booster, revision: Revision) -> Booster:
    """Where a column's bins have moved, each threshold and each kept code goes to the nearest new one."""
    after = Booster(booster.setup._replace(encoding=revision.new))
    after.trees = revised_trees(booster.trees, revision)
    after.newest = booster.newest._replace(trees=revised_trees(booster.newest.trees, revision))
    after.pool = revised_rows(booster.pool, revision)
    after.class_rows = revision.by_class(booster.class_rows)
    after.baseline = revision.by_class(booster.baseline)
    # A new class starts as likely as one row makes it.
    is_new = revision.by_class(np.ones(revision.old.class_count)) == 0
    after.baseline[is_new] = exact(-stable_log(1 + booster.rows_seen))
    after.iteration_count = booster.iteration_count
    after.pace, after.strictness, after.softness = booster.pace, booster.strictness, booster.softness
    after.capacity, after.passes = booster.capacity, booster.passes
    after.point, after.errors = booster.point, booster.errors
    # With a new class, a pool that holds all rows is learnt afresh.
    if not is_new.any():
        after.started_rows = booster.started_rows
        after.positive = booster.positive
        # A kept score is that of the row's own values, and so is nearer the truth than one from its moved codes.
        columns = revision.old.columns, revision.new.columns
        has_same_kinds = all(columns[0][at].kind is columns[1][at].kind for at in np.unique(booster.trees.column))
        after.scores = booster.scores if has_same_kinds and _keeps_scores(booster) else None
    return after


def revised_rows(rows: PoolRows, revision: Revision) -> PoolRows:
    codes = recoded(rows.codes, revision.old, revision.new)
    if revision.new.label.regression:
        return rows._replace(codes=codes)
    return rows._replace(codes=codes, labels=revision.class_positions[rows.labels.astype(np.int64)].astype(np.float64))


def revised_trees(trees: Ensemble, revision: Revision) -> Ensemble:
    cut, right_codes, thresholds = trees.cut.copy(), trees.right_codes.copy(), trees.thresholds(revision.old)
    for position in np.flatnonzero(revision.cleared):
        is_own = trees.column == position
        splits = np.flatnonzero(is_own & np.isfinite(thresholds))
        edges = np.array(revision.new.columns[position].edges)
        cut[splits] = 1 + np.searchsorted(edges[:-1] / 2 + edges[1:] / 2, thresholds[splits])
        cut[is_own & np.isinf(thresholds)] = MOST_CODES - 1
        right_codes[is_own] = number_masks(cut[is_own], trees.missing_goes_right[is_own])
    outputs = revision.class_positions[trees.output].astype(np.int32)
    return trees._replace(output=outputs, cut=cut, right_codes=right_codes)
