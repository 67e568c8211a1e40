"""How much of the design effect falls on each column.

Rows of one id weaken a test of a column only as far as they are alike in that column too (Moulton, 1986). So a column
that is fixed for an id bears the whole effect, and one that varies freely within an id bears none.
"""

import numpy as np
import pyarrow as pa

from incdt_core.runtime.hashing import id_hashes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MOST_CODES
from incdt_schemas.columns.encoding import Encoding

_LEAST_PAIRS = 200


def known_id_hashes(seed: int, ids: pa.Array | pa.ChunkedArray) -> Array:
    """uint64 [rows], and 0 where the id is missing."""
    return np.where(np.asarray(ids.is_valid()), id_hashes(seed, ids), np.uint64(0))


def column_effects(encoding: Encoding, design_effect: float) -> Array:
    """float64 [columns]: how many rows are worth one in a test of each."""
    return design_effect - (design_effect - 1) * np.array([1 - each.id_correlation for each in encoding.columns])


def with_id_correlations(encoding: Encoding, codes: Array, ids: Array) -> Encoding:
    """From uint8 [rows, columns] and `known_id_hashes`. Where too few rows share an id, nothing changes."""
    codes = codes[ids != 0]
    _, cluster, sizes = np.unique(ids[ids != 0], return_inverse=True, return_counts=True)
    if (pairs := _pairs(sizes)) < 2 * _LEAST_PAIRS:
        return encoding
    measured = (
        (_agreement if column.is_categorical else _rank_correlation)(cells, cluster, pairs) if np.ptp(cells) else 1.0
        for column, cells in zip(encoding.columns, codes.T, strict=True)
    )
    return _with(encoding, np.fromiter(measured, np.float64))


def allowing_for_copies(encoding: Encoding, copies: float, design_effect: float) -> Encoding:
    """The copies of a row are alike in every column, so no column's effect may be lower than theirs."""
    least = (copies - 1) / (design_effect - 1) if copies > 1 else 0.0
    own = np.array([column.id_correlation for column in encoding.columns])
    return _with(encoding, np.maximum(own, least)) if (own < least).any() else encoding


def _with(encoding: Encoding, correlations: Array) -> Encoding:
    pairs = zip(encoding.columns, correlations.clip(0, 1).round(3).tolist(), strict=True)
    return encoding.with_columns(column.replace(id_correlation=correlation) for column, correlation in pairs)


def _pairs(sizes: Array) -> int:
    """In either order."""
    return int((sizes * (sizes - 1)).sum())


def _rank_correlation(codes: Array, cluster: Array, pairs: int) -> float:
    """Between two rows of one id."""
    rows = np.bincount(codes)
    ranks = (np.cumsum(rows) - rows / 2 - len(codes) / 2)[codes]
    squares = (ranks**2).sum()
    return ((np.bincount(cluster, ranks) ** 2).sum() - squares) / pairs / (squares / len(codes))


def _agreement(codes: Array, cluster: Array, pairs: int) -> float:
    """Cohen's kappa between two rows of one id."""
    chance = _pairs(np.bincount(codes)) / (len(codes) * (len(codes) - 1))
    same = _pairs(np.unique(cluster * MOST_CODES + codes, return_counts=True)[1]) / pairs
    return (same - chance) / (1 - chance)
