"""Lets all of a round's rows decide splits that the pool is too small to show.

The first splits of the latest tree make an *open tree*. Each shard keeps a histogram of gradients for each of its
leaves, and a leaf is split where the merged histogram shows a gain that chance is unlikely to give.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from incdt_core.learners.boosted.boosting_iteration import IterationParams
from incdt_core.learners.boosted.gradient_sampling import GRADIENT, HESSIAN, ROWS, SQUARE
from incdt_core.learners.boosted.gradient_sums import Units, fixed_lanes
from incdt_core.learners.boosted.grower import best_test
from incdt_core.learners.boosted.new_trees import exact
from incdt_core.learners.boosted.splitting import Columns
from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_predictor import Tests, find_leaves
from incdt_core.runtime.compilation import kernel, kernel_intrinsic
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE, MOST_CODES
from incdt_schemas.columns.encoding import Encoding

# A cell has the four lanes of a sample's, as int64.
_CELL_BYTES = 32
# The chance that noise alone splits any leaf in a round.
_FALSE_SPLITS = 0.01
_LANE_TOTAL = 2.0**30


def open_trees(trees: Ensemble, params: IterationParams, most_bytes: int) -> Ensemble:
    """One for each output, or none if a histogram for each would pass `most_bytes`."""
    outputs, limits = sorted(set(params.outputs)), params.limits
    leaf_bytes = _CELL_BYTES * int(params.encoding.code_offsets[-1])
    # Each leaf may be split once. A split of a monotone column would bind the values on both of its sides.
    leaves = min(most_bytes // max(leaf_bytes * len(outputs), 1), limits.max_leaves // 2)
    parts = []
    for output in outputs if leaves and leaf_bytes else ():
        is_latest = np.arange(trees.tree_count) == np.flatnonzero(trees.output == output).max(initial=-1)
        latest = trees.take(is_latest)
        depths, count = [0], 0
        for leaf, column in zip(latest.leaf[: leaves - 1].tolist(), latest.column.tolist(), strict=False):
            if depths[leaf] + 1 >= limits.max_depth or params.directions[column]:
                break
            depths[leaf] += 1
            depths.append(depths[leaf])
            count += 1
        by_split = latest.leaf, latest.column, latest.cut, 0 * latest.gain, latest.right_codes
        by_tree = np.array([output], np.int32), np.array([count + 1], np.int32)
        by_leaf = np.zeros(count + 1), np.ones(count + 1, np.float32)
        parts.append(Ensemble._make([*by_tree, *(array[:count] for array in by_split), *by_leaf]))
    return Ensemble.joined(parts)


def histograms_of(
    tests: Tests, encoding: Encoding, units: Units, codes: Array, by_column: Array, gradients: Array, hessians: Array
) -> Array:
    """int64 [leaves, cells, 4], for the open trees. A row with no hessian has no weight, and is left out."""
    histograms = np.zeros((len(tests.value), encoding.code_offsets[-1], 4), np.int64)
    leaves = np.empty(len(codes), np.uint8)
    for tree, output in enumerate(tests.output.tolist()):
        find_leaves(tests, tree, by_column, 0, leaves)
        own = histograms[tests.first_leaves[tree] :]
        _add_rows(units, codes, np.array(encoding.code_offsets), leaves, gradients[output], hessians[output], own)
    return histograms


def split_leaves(opened: Ensemble, histograms: Array, units: Units, params: IterationParams, trust: float) -> Ensemble:
    """The open trees in which the bound allows a split, with those splits. Only their new leaves have values.

    Earlier rows weigh `trust` times as much as those in the histograms, and showed nothing there.
    """
    encoding, parts = params.encoding, []
    # A gain by chance is the noise times a chi-square, and no test of any leaf should pass this one.
    bound = 2 * math.log(max(histograms[..., 0].size, 1) / _FALSE_SPLITS) * params.evidence
    limits = params.limits._replace(evidence=round(bound, 3), choice_cost=params.evidence)
    columns = Columns(
        np.array(encoding.code_offsets), encoding.categorical.copy(), params.directions, params.column_effects
    )
    sizes = np.array([units.gradient, units.hessian, 1.0, units.square])
    for tree, first in zip(opened.each(), opened.first_leaves.tolist(), strict=False):
        own, splits = histograms[first : first + len(tree.value)], []
        values = tree.value.tolist()
        for leaf, histogram in enumerate(own):
            # As a sample's are, so that one search serves both.
            totals = np.abs(histogram[: columns.offsets[1]]).sum(axis=0)
            totals[GRADIENT] = np.abs(histogram[:, GRADIENT]).sum()
            divisors = totals // int(_LANE_TOTAL) + 1
            cells = ((histogram + divisors // 2) // divisors).astype(np.int32)
            cells[:, ROWS] = np.maximum(cells[:, ROWS], histogram[:, ROWS] > 0)
            right_codes = np.zeros(MOST_CODES // 8, np.uint8)
            column, cut, gain, merit = best_test(cells, sizes * divisors, columns, limits, right_codes)
            if merit <= 0:
                continue
            sums = histogram[columns.offsets[column] : columns.offsets[column + 1]]
            goes_right = np.unpackbits(right_codes, bitorder="little")[MISSING_CODE : len(sums)].astype(np.bool_)
            sides = np.stack([sums[~goes_right].sum(axis=0), sums[goes_right].sum(axis=0)]) * sizes
            # Only the difference between the sides, and only as much of it as lies beyond the bound.
            steps = sides[:, GRADIENT].sum() / (sides[:, HESSIAN].sum() + limits.l2)
            steps = steps - sides[:, GRADIENT] / (sides[:, HESSIAN] + limits.l2)
            rate = merit / gain / (1 + trust)
            left, right = (rate * np.clip(steps, -_largest_step(params), _largest_step(params))).tolist()
            values[leaf] = left
            values.append(right)
            splits.append((leaf, column, cut, gain * rate / own[:, : columns.offsets[1], ROWS].sum(), right_codes))
        if splits:
            parts.append(_with_splits(tree, splits, np.array(values)))
    return Ensemble.joined(parts)


def _largest_step(params: IterationParams) -> float:
    """Newton's step overshoots for a rare class, and no learning rate shrinks this one."""
    return params.limits.largest_value / 5


def _with_splits(tree: Ensemble, splits: list[tuple[Any, ...]], values: Array) -> Ensemble:
    earlier = tree.leaf, tree.column, tree.cut, tree.gain, tree.right_codes
    by_split = (
        np.concatenate([old, np.array(new, old.dtype)])
        for old, new in zip(earlier, zip(*splits, strict=True), strict=True)
    )
    leaf_count = np.array([len(values)], np.int32)
    return Ensemble._make([tree.output, leaf_count, *by_split, exact(values), np.ones(len(values), np.float32)])


@kernel_intrinsic
def _add_lanes(_: Any, target: Any, gradient: Any, hessian: Any, square: Any) -> Any:
    """Adds one row to the cell at an address, as one vector."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.IntType(64), 4)([1] * 4)
        for lane, number in zip((GRADIENT, HESSIAN, SQUARE), arguments[1:], strict=True):
            lanes = builder.insert_element(lanes, number, ir.IntType(32)(lane))
        cell = builder.inttoptr(arguments[0], lanes.type.as_pointer())
        builder.store(builder.add(builder.load(cell, align=8), lanes), cell, align=8)

    return types.void(*[types.int64] * 4), emit


@kernel
def _add_rows(
    units: Units, codes: Array, offsets: Array, leaves: Array, gradients: Array, hessians: Array, histograms: Array
) -> None:
    for row in range(len(leaves)):
        if hessians[row] > 0:
            gradient, hessian, square = fixed_lanes(gradients[row], hessians[row], units)
            first = np.int64(histograms.ctypes.data) + leaves[row] * histograms.strides[0]
            for column in range(codes.shape[1]):
                _add_lanes(first + (offsets[column] + codes[row, column]) * _CELL_BYTES, gradient, hessian, square)
