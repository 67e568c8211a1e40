"""Naive Bayes tables from leaves' histograms."""

import itertools
import math

import numpy as np

from incdt_core.models.tree import NO_TABLE, BayesLeaves
from incdt_core.models.tree_predictor import softmax
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.logarithms import stable_log
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding

# A leaf has too few rows to estimate 255 bins, so neighbours share a cell.
_NUMERIC_CELLS = 10


def bayes_cells(encoding: Encoding, numeric_cells: int = _NUMERIC_CELLS) -> tuple[Array, Array]:
    """int32: the cell of every code of every column. And int64 [columns + 1]: where each column's cells start."""
    cells_by_column = []
    for column in encoding.columns:
        bins = column.code_count - 1
        cells = bins if column.is_categorical else min(bins, numeric_cells)
        cells_by_column.append(np.concatenate([[0], 1 + np.arange(bins) * cells // bins]))
    cell_offsets = np.cumsum([0, *(cells[-1] + 1 for cells in cells_by_column)])
    cell_of_code = [cells + offset for cells, offset in zip(cells_by_column, cell_offsets, strict=False)]
    return np.concatenate([[], *cell_of_code]).astype(np.int32), cell_offsets


def bayes_leaves(encoding: Encoding, node_count: int, leaves: Array, histograms: Array, dropped: Array) -> BayesLeaves:
    """Tables for the given nodes of a finished tree, with Laplace's correction. A dropped column says nothing."""
    cell_of_code, cell_offsets = bayes_cells(encoding)
    log_likelihood = np.zeros((len(leaves), cell_offsets[-1], encoding.class_count))
    for position, (start, stop) in enumerate(itertools.pairwise(encoding.code_offsets)):
        codes, cells = histograms[:, start:stop], cell_of_code[start:stop]
        counts = np.add.reduceat(codes, np.flatnonzero(np.diff(cells, prepend=-1)), axis=1, dtype=np.int64)
        # Cells that no row of the leaf fell in are left out, or they would favour whichever class is rarest there.
        is_seen = counts.any(axis=2, keepdims=True) & ~dropped[:, position, np.newaxis, np.newaxis]
        totals = counts.sum(axis=1, keepdims=True) + np.maximum(is_seen.sum(axis=1, keepdims=True), 1)
        table = log_likelihood[:, cell_offsets[position] : cell_offsets[position + 1]]
        table[:] = np.where(is_seen, stable_log((counts + 1) / totals), 0.0)
    table_of_node = np.full(node_count, NO_TABLE, np.int32)
    table_of_node[leaves] = np.arange(len(leaves))
    return BayesLeaves(table_of_node, cell_of_code, log_likelihood)


@kernel
def apply_histogram(
    codes: Array, histogram: Array, dropped: Array, offsets: Array, cell_of_code: Array, probabilities: Array
) -> None:
    """Turns one row's prior into its posterior, as the table that `bayes_leaves` makes of the histogram would."""
    class_count = len(probabilities)
    in_cell, totals = np.zeros((2, class_count), np.int64)
    for label in range(class_count):
        probabilities[label] = math.log(max(probabilities[label], 1e-300))
    for column in range(len(dropped)):
        if dropped[column]:
            continue
        own_cell, last_seen, seen_cells, is_seen = cell_of_code[offsets[column] + codes[column]], -1, 0, False
        for label in range(class_count):
            in_cell[label] = totals[label] = 0
        for code in range(offsets[column], offsets[column + 1]):
            cell = cell_of_code[code]
            for label in range(class_count):
                if histogram[code, label]:
                    totals[label] += histogram[code, label]
                    in_cell[label] += histogram[code, label] * (cell == own_cell)
                    seen_cells += cell != last_seen
                    last_seen, is_seen = cell, is_seen or cell == own_cell
        for label in range(class_count if is_seen else 0):
            probabilities[label] += math.log((in_cell[label] + 1) / (totals[label] + seen_cells))
    softmax(probabilities, probabilities)
