"""Class probabilities of rows, from a finished tree."""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.features.arrow_cells import CellSources, load_values
from incdt_core.features.binning import encode_rows
from incdt_core.models.tree import EVERY_BRANCH, LEAF, NO_TABLE, TIE, Tree
from incdt_core.rows.labelled import Rows
from incdt_core.runtime.compilation import hot_kernel, inlined_kernel, kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.encoding import Encoding

_BLOCK_ROWS = 1024


class Credit(NamedTuple):
    """Asks a walk to credit each step's change in a class's probability to the column that was tested."""

    parent: Array  # int64 [nodes]
    classes: Array  # int64 [rows]
    by_column: Array  # float64 [used columns, rows], added to


class _Tests(NamedTuple):
    """A tree's arrays, with its columns numbered among the used ones."""

    column: Array
    categorical: Array
    first_child: Array
    threshold: Array
    missing_branch: Array
    unseen_branch: Array
    first_category: Array
    category_count: Array
    category: Array
    category_branch: Array


def _tests(tree: Tree, encoding: Encoding, used_columns: Array) -> _Tests:
    place = np.full(len(encoding.columns) + 1, LEAF)
    place[used_columns] = np.arange(len(used_columns))
    return _Tests(
        place[tree.column], encoding.categorical[used_columns], *(getattr(tree, name) for name in _Tests._fields[2:])
    )


def leaves_of(tree: Tree, encoding: Encoding, used_columns: Array, batch: Batch) -> Array:
    """uint32 [rows], for a tree that spreads no row. It reads Arrow's cells in place, which `walk` cannot."""
    columns = [encoding.columns[position] for position in used_columns]
    sources, leaves = CellSources(columns), np.zeros(batch.num_rows, np.uint32)
    cells = sources.locate(list(encoding.cells(batch, columns)))
    _descend(cells, _tests(tree, encoding, used_columns), leaves)
    return leaves


def score_values(tree: Tree, encoding: Encoding, used_columns: Array, values: Array) -> Array:
    """float64 [rows, classes], from float64 [used columns, rows]. `used_columns` rises, and holds all that are read."""
    probabilities, stops = walk(tree, encoding, used_columns, values)
    if bayes := tree.bayes:
        tables = np.where(tree.is_leaf[stops], bayes.table_of_node[stops], NO_TABLE)
        codes = encode_rows(encoding, values)
        _apply_bayes(codes, tables, encoding.code_offsets, bayes.cell_of_code, bayes.log_likelihood, probabilities)
    if not tree.has_fixed_scores:
        _level_ties(probabilities)
    return probabilities


def score_rows(tree: Tree, rows: Rows) -> Array:
    """The same from rows that a learner could learn."""
    return score_values(tree, rows.encoding, np.arange(len(rows.values)), rows.values)


def walk(
    tree: Tree, encoding: Encoding, used_columns: Array, values: Array, credit: Credit | None = None
) -> tuple[Array, Array]:
    """The probabilities before naive Bayes, and where each row stops: its leaf, or the node where it first spreads."""
    probabilities = np.zeros((values.shape[1], encoding.class_count))
    stops = np.empty(values.shape[1], dtype=np.int64)
    tests = _tests(tree, encoding, used_columns)
    _walk_rows(values, tests, tree.child_count, tree.share, tree.probabilities, probabilities, stops, credit)
    return probabilities, stops


@inlined_kernel
def _listed_branch(tests: _Tests, node: int, wanted: int) -> int:
    low = tests.first_category[node]
    high = stop = low + tests.category_count[node]
    while low < high:
        middle = (low + high) >> 1
        if tests.category[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return tests.category_branch[low] if low < stop and tests.category[low] == wanted else tests.unseen_branch[node]


@inlined_kernel
def _branch(tests: _Tests, node: int, tested: int | np.integer, value: float) -> int:
    if math.isnan(value):
        branch = tests.missing_branch[node]
    elif tests.categorical[tested]:
        branch = _listed_branch(tests, node, int(value))
    else:
        branch = np.int32(value > tests.threshold[node])
    return branch


@kernel
def _descend(sources: Array, tests: _Tests, nodes: Array) -> None:
    """Moves `nodes` down to leaves, where no row spreads. A block's rows go together, so that their loads overlap."""
    values, moving = np.empty((len(sources), _BLOCK_ROWS + 8)), np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(nodes), _BLOCK_ROWS):
        block = nodes[start : start + _BLOCK_ROWS]
        for column in range(len(sources)):
            load_values(sources[column], start, values[column, : len(block)])
        _descend_block(values, tests, moving, block)


@hot_kernel
def _descend_block(values: Array, tests: _Tests, moving: Array, nodes: Array) -> None:
    count = len(nodes)
    for row in range(count):
        moving[row] = row
    while count:
        kept = np.uint64(0)
        for at in range(count):
            moving[kept] = row = moving[at]
            kept += np.uint64(tests.column[nodes[np.uint32(row)]] != LEAF)
        count = int(kept)
        for at in range(count):
            node = nodes[moving[at]]
            tested = np.uint32(tests.column[node])
            nodes[moving[at]] = tests.first_child[node] + _branch(tests, node, tested, values[tested, moving[at]])


@kernel
def _walk_rows(
    values: Array,
    tests: _Tests,
    child_count: Array,
    share: Array,
    node_probabilities: Array,
    probabilities: Array,
    stops: Array,
    credit: Credit | None,
) -> None:
    """Adds to `probabilities` and fills `stops`. numba compiles the use of `credit` away where it is None."""
    column, first_child = tests.column, tests.first_child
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
                branch = _branch(tests, node, tested, values[tested, row])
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
