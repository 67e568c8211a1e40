"""Tree SHAP: exact SHAP values of an ensemble's margins, from what each leaf's path asks of each column.

A column that is left out sends a row down both branches, by their shares of the rows, as in Lundberg's Tree SHAP. A
leaf then adds its value times a product over its columns: of the share z for one that is left out, and otherwise of o,
which is 1 if the row passes and 0 if not. Column i's Shapley value in such a game is (o_i - z_i) times the integral,
over t from 0 to 1, of the other columns' product of z + (o - z) t. Gauss's rule integrates that polynomial exactly.
"""

from typing import NamedTuple

import numpy as np

from incdt_core.models.ensemble import MOST_LEAVES, Ensemble
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array

_BLOCK_ROWS = 256


class Paths(NamedTuple):
    """Leaf i has the entries `first[i]:first[i + 1]`, one for each column that its path tests."""

    output: Array  # by leaf
    value: Array
    first: Array
    column: Array  # by entry
    passing_codes: Array  # uint8 [entries, 32]: a bit for each code that passes all the column's tests
    # The product, over those tests, of the share of the rows that went this way.
    share: Array

    @classmethod
    def of(cls, trees: Ensemble) -> "Paths":
        shares = trees.share.astype(np.float64)
        entries = _entries(trees.first_leaves, trees.leaf, trees.column, trees.right_codes, shares, trees.depth())
        return cls(trees.output.repeat(trees.leaf_count), trees.value, *entries)


@kernel
def _entries(
    first_leaves: Array, split_leaf: Array, split_column: Array, right_codes: Array, leaf_shares: Array, depth: int
) -> tuple[Array, Array, Array, Array]:
    # The system commits memory only to the entries that are used.
    first, room = np.zeros(len(leaf_shares) + 1, np.int64), len(leaf_shares) * depth
    column, passing, share = np.empty(room, np.int32), np.empty((room, right_codes.shape[1]), np.uint8), np.empty(room)
    right_share = np.empty(MOST_LEAVES)
    for tree in range(len(first_leaves) - 1):
        first_split, shares = first_leaves[tree] - tree, leaf_shares[first_leaves[tree] : first_leaves[tree + 1]].copy()
        for split in range(len(shares) - 2, -1, -1):
            shares[split_leaf[first_split + split]] += shares[split + 1]
            right_share[split] = shares[split + 1] / shares[split_leaf[first_split + split]]
        for leaf in range(len(shares)):
            start = stop = first[first_leaves[tree] + leaf]
            # Undoes the splits from the last, following the leaf that holds this one's rows.
            holder = leaf
            for split in range(len(shares) - 2, -1, -1):
                at, is_right = first_split + split, holder == split + 1
                if not is_right and holder != split_leaf[at]:
                    continue
                entry, holder = start, int(split_leaf[at])
                while entry < stop and column[entry] != split_column[at]:
                    entry += 1
                if entry == stop:
                    column[entry], share[entry], stop = split_column[at], 1.0, stop + 1
                    passing[entry] = 255
                share[entry] *= right_share[split] if is_right else 1 - right_share[split]
                for byte in range(passing.shape[1]):
                    passing[entry, byte] &= right_codes[at, byte] if is_right else ~right_codes[at, byte]
            first[first_leaves[tree] + leaf + 1] = stop
    return first, column[: first[-1]], passing[: first[-1]], share[: first[-1]]


@kernel
def shapley_values(paths: Paths, signs: Array, points: Array, weights: Array, codes: Array) -> Array:
    """float64 [columns, rows], of the sum of the outputs' margins times their `signs`."""
    credits, passes = np.zeros(codes.shape), np.empty((2 * points.shape[1], _BLOCK_ROWS), np.uint8)
    all_products = np.empty(_BLOCK_ROWS)
    for start in range(0, codes.shape[1], _BLOCK_ROWS):
        products = all_products[: min(_BLOCK_ROWS, codes.shape[1] - start)]
        for leaf in range(len(paths.value)):
            first, value = paths.first[leaf], paths.value[leaf] * signs[paths.output[leaf]]
            count = paths.first[leaf + 1] - first if value else 0
            for at in range(count):
                column, entry = paths.column[first + at], first + at
                for row in range(np.uint64(len(products))):
                    code = codes[column, np.uint64(start) + row]
                    passes[at, row] = (paths.passing_codes[entry, np.uint64(code >> 3)] >> (code & 7)) & 1
            for point in range((count + 1) // 2):
                place = points[(count + 1) // 2, point]
                products[:] = value * weights[(count + 1) // 2, point]
                for at in range(count):
                    if_failed = paths.share[first + at] * (1 - place)
                    for row in range(len(products)):
                        products[row] *= if_failed + place if passes[at, row] else if_failed
                for at in range(count):
                    share, column = paths.share[first + at], paths.column[first + at]
                    if_passed, if_failed = (1 - share) / (share * (1 - place) + place), -1 / (1 - place)
                    for row in range(np.uint64(len(products))):
                        credits[column, np.uint64(start) + row] += products[row] * (
                            if_passed if passes[at, row] else if_failed
                        )
    return credits
