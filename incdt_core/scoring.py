"""Class probabilities of rows, from a finished tree."""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.coding import encode_rows
from incdt_core.compilation import inlined_kernel, kernel
from incdt_core.tree import EVERY_BRANCH, LEAF, NO_TABLE, TIE, Tree
from incdt_schemas.arrays import Array
from incdt_schemas.encoding import Batch, Encoding


class Credit(NamedTuple):
    """Asks a walk to credit each step's change in a class's probability to the column that was tested."""

    parent: Array  # int64 [nodes]
    classes: Array  # int64 [rows]
    by_column: Array  # float64 [used columns, rows], added to


def score(tree: Tree, encoding: Encoding, used_columns: Array, batch: Batch) -> Array:
    """float64 [rows, classes]. `used_columns` is sorted, and holds every column that the tree needs."""
    return score_values(tree, encoding, used_columns, encoding.values(batch, used_columns.tolist()))


def score_values(tree: Tree, encoding: Encoding, used_columns: Array, values: Array) -> Array:
    """The same from float64 [used columns, rows]."""
    probabilities, stops = walk(tree, encoding, used_columns, values)
    if bayes := tree.bayes:
        tables = np.where(tree.is_leaf[stops], bayes.table_of_node[stops], NO_TABLE)
        codes = encode_rows(encoding, values)
        _apply_bayes(codes, tables, encoding.code_offsets, bayes.cell_of_code, bayes.log_likelihood, probabilities)
    if not tree.has_fixed_scores:
        _level_ties(probabilities)
    return probabilities


def walk(
    tree: Tree, encoding: Encoding, used_columns: Array, values: Array, credit: Credit | None = None
) -> tuple[Array, Array]:
    """The probabilities before naive Bayes, and where each row stops: its leaf, or the node where it first spreads."""
    probabilities = np.zeros((values.shape[1], encoding.class_count))
    stops = np.empty(values.shape[1], dtype=np.int64)
    _score_rows(
        values,
        np.where(tree.is_leaf, LEAF, np.searchsorted(used_columns, tree.column)),
        encoding.categorical[used_columns],
        tree.first_child,
        tree.child_count,
        tree.threshold,
        tree.missing_branch,
        tree.unseen_branch,
        tree.first_category,
        tree.category_count,
        tree.category,
        tree.category_branch,
        tree.share,
        tree.probabilities,
        probabilities,
        stops,
        credit,
    )
    return probabilities, stops


@inlined_kernel
def _listed_branch(wanted: int, start: int, count: int, category: Array, branch: Array, otherwise: int) -> int:
    low, high = start, start + count
    while low < high:
        middle = (low + high) >> 1
        if category[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return branch[low] if low < start + count and category[low] == wanted else otherwise


@kernel
def _score_rows(
    values: Array,
    column: Array,
    categorical: Array,
    first_child: Array,
    child_count: Array,
    threshold: Array,
    missing_branch: Array,
    unseen_branch: Array,
    first_category: Array,
    category_count: Array,
    category: Array,
    category_branch: Array,
    share: Array,
    node_probabilities: Array,
    probabilities: Array,
    stops: Array,
    credit: Credit | None,
) -> None:
    """Adds to `probabilities` and fills `stops`. numba compiles the use of `credit` away where it is None."""
    pending_nodes = np.empty(len(column), np.int64)
    pending_weights = np.empty(len(column))
    for row in range(len(stops)):
        node, weight, pending, first_spread = 0, 1.0, 0, -1
        while True:
            if credit is not None and node:
                above, explained = credit.parent[node], credit.classes[row]
                change = node_probabilities[node, explained] - node_probabilities[above, explained]
                credit.by_column[column[above], row] += weight * change
            tested = column[node]
            if tested == LEAF:
                for label in range(probabilities.shape[1]):
                    probabilities[row, label] += weight * node_probabilities[node, label]
            else:
                value = values[tested, row]
                if math.isnan(value):
                    branch = missing_branch[node]
                elif categorical[tested]:
                    start, count = first_category[node], category_count[node]
                    branch = _listed_branch(int(value), start, count, category, category_branch, unseen_branch[node])
                else:
                    branch = np.int32(value > threshold[node])
                if branch != EVERY_BRANCH:
                    node = first_child[node] + branch
                    continue
                first_spread = node if first_spread < 0 else first_spread
                for child in range(first_child[node], first_child[node] + child_count[node]):
                    pending_nodes[pending] = child
                    pending_weights[pending] = weight * share[child]
                    pending += 1
            if pending == 0:
                break
            pending -= 1
            node, weight = pending_nodes[pending], pending_weights[pending]
        stops[row] = node if first_spread < 0 else first_spread


@kernel
def _level_ties(probabilities: Array) -> None:
    for row in range(len(probabilities)):
        highest = 0.0
        for label in range(probabilities.shape[1]):
            highest = max(highest, probabilities[row, label])
        for label in range(probabilities.shape[1]):
            if probabilities[row, label] >= highest - TIE:
                probabilities[row, label] = highest


@kernel
def _apply_bayes(
    codes: Array, tables: Array, offsets: Array, cell_of_code: Array, log_likelihood: Array, probabilities: Array
) -> None:
    """Turns the prior in `probabilities` into the posterior, for rows whose leaf has a table."""
    class_count = probabilities.shape[1]
    log_posterior = np.empty(class_count)
    for row in range(len(tables)):
        if tables[row] == NO_TABLE:
            continue
        for label in range(class_count):
            log_posterior[label] = math.log(max(probabilities[row, label], 1e-300))
        for column in range(len(offsets) - 1):
            cell = cell_of_code[offsets[column] + codes[row, column]]
            for label in range(class_count):
                log_posterior[label] += log_likelihood[tables[row], cell, label]
        softmax(log_posterior, probabilities[row])


@inlined_kernel
def softmax(logs: Array, probabilities: Array) -> None:
    """Fills `probabilities`, which may be `logs` itself."""
    highest, total = -math.inf, 0.0
    for label in range(len(logs)):
        highest = max(highest, logs[label])
    for label in range(len(logs)):
        probabilities[label] = math.exp(logs[label] - highest)
        total += probabilities[label]
    for label in range(len(logs)):
        probabilities[label] /= total
