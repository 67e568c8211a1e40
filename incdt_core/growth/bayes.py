"""Naive Bayes tables from leaves' histograms."""

import numpy as np

from incdt_core.tree import NO_TABLE, BayesLeaves
from incdt_schemas.arrays import Array
from incdt_schemas.encoding import Encoding

# A leaf has too few rows to estimate 255 bins, so neighbours are pooled.
_NUMERIC_CELLS = 10


def bayes_leaves(encoding: Encoding, node_count: int, leaves: Array, histograms: Array, dropped: Array) -> BayesLeaves:
    """Tables for the given nodes of a finished tree, with Laplace's correction. A dropped column says nothing."""
    cells_by_column = []
    for column in encoding.columns:
        bins = column.code_count - 1
        pools = bins if column.is_categorical else min(bins, _NUMERIC_CELLS)
        cells_by_column.append(np.concatenate([[0], 1 + np.arange(bins) * pools // bins]))
    cell_offsets = np.cumsum([0, *(cells[-1] + 1 for cells in cells_by_column)])
    log_likelihood = np.zeros((len(leaves), cell_offsets[-1], encoding.class_count))
    for position, cells in enumerate(cells_by_column):
        codes = histograms[:, encoding.code_offsets[position] : encoding.code_offsets[position + 1]]
        counts = np.add.reduceat(codes, np.flatnonzero(np.diff(cells, prepend=-1)), axis=1, dtype=np.int64)
        # Cells that no row of the leaf fell in are left out, or they would favour whichever class is rarest there.
        is_seen = counts.any(axis=2, keepdims=True) & ~dropped[:, position, np.newaxis, np.newaxis]
        totals = counts.sum(axis=1, keepdims=True) + np.maximum(is_seen.sum(axis=1, keepdims=True), 1)
        table = log_likelihood[:, cell_offsets[position] : cell_offsets[position + 1]]
        table[:] = np.where(is_seen, np.log((counts + 1) / totals), 0.0)
    table_of_node = np.full(node_count, NO_TABLE, np.int32)
    table_of_node[leaves] = np.arange(len(leaves))
    cell_of_code = [cells + offset for cells, offset in zip(cells_by_column, cell_offsets, strict=False)]
    return BayesLeaves(table_of_node, np.concatenate([[], *cell_of_code]).astype(np.int32), log_likelihood)
