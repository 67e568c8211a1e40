"""The ONNX operators that score a tree, an ensemble or a list of rules, from each column's number or category code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from incdt_core.exports.bayes_bands import bands_of
from incdt_core.models.conditions import Condition
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.rules_model import RulesModel
from incdt_core.models.tree import EVERY_BRANCH, NO_TABLE, BayesLeaves
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, Column
from incdt_schemas.errors import InputError

# A file is one protocol buffer, which ends at 2 GB.
_MOST_TABLE_BYTES = 1_900_000_000
_NO_FORK = 0
_AT_MOST = 0
_BYTES_A_SPLIT = 80
_BLOCK_CELLS = 50_000


def refusal(reason: str) -> InputError:
    return InputError(f"This model cannot be written as ONNX: {reason}. Use --format sql or `incdt predict`.")


class Graph:
    """Collects operators. An input that is not the name of a value becomes a constant."""

    def __init__(self, names: Iterator[str], constants: list[TensorProto] | None = None) -> None:
        self.names = names
        self.ml_version = 2
        self.nodes: list[onnx.NodeProto] = []
        self.constants = [] if constants is None else constants

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.add_with_outputs(1, operator, *inputs, **attributes)[0]

    def add_with_outputs(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [next(self.names) for _ in range(count)]
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(self.names)))
        return self.constants[-1].name

    def cast(self, value: str, to: int = TensorProto.INT64) -> str:
        return self.add("Cast", value, to=to)

    def as_column(self, value: str) -> str:
        return self.add("Unsqueeze", value, [1])


@dataclass(frozen=True)
class _Automaton:
    """A tree as a table of transitions, through which a Loop moves all rows together, in float64.

    The tree operators of ONNX know neither nodes with many branches nor rows that take every branch.

    Each node is a state, and a leaf leads to itself. A value's slot among a node's transitions is a category's code.
    Numbers have two besides that for missing: at most the threshold, and above it.

    Where rows can spread, each node also has a fork state, numbered `nodes + node`. A row there moves to the node with
    its weight times the node's share, and leaves a copy of itself at the next sibling's fork state.
    """

    column: Array
    threshold: Array
    is_categorical: Array
    first_slot: Array
    target: Array
    factor: Array
    fork: Array


def _automaton(model: TreeModel) -> _Automaton:
    tree, encoding, nodes = model.tree, model.encoding, model.tree.node_count
    _check_size(model)
    targets = []
    for node in range(nodes):
        if tree.is_leaf[node]:
            targets.append(np.full(3, node))
            continue
        column = encoding.columns[tree.column[node]]
        branches = np.array([tree.missing_branch[node], 0, 1])
        if column.is_categorical:
            branches = np.full(FIRST_CATEGORY_CODE + len(column.categories), tree.unseen_branch[node])
            listed, listed_branches = tree.listed_categories(node)
            branches[MISSING_CODE] = tree.missing_branch[node]
            branches[FIRST_CATEGORY_CODE + listed] = listed_branches
        targets.append(tree.first_child[node] + np.where(branches == EVERY_BRANCH, nodes, branches))
    forks = np.arange(nodes if tree.spreads.any() else 0)
    targets += [np.full(3, node) for node in forks]
    has_sibling = forks + 1 < (tree.first_child + tree.child_count)[tree.parent[forks]]
    return _Automaton(
        column=np.pad(np.searchsorted(model.used_columns, tree.column), (0, len(forks))),
        threshold=np.pad(tree.threshold, (0, len(forks))),
        # The appended entry answers for leaves.
        is_categorical=np.pad(np.append(encoding.categorical, False)[tree.column], (0, len(forks))),
        first_slot=np.cumsum([0, *map(len, targets[:-1])]),
        target=np.concatenate(targets).astype(np.int32),
        factor=np.concatenate([np.ones(nodes), tree.share[forks]]),
        fork=np.concatenate([np.full(nodes, _NO_FORK), np.where(has_sibling, nodes + forks + 1, _NO_FORK)]),
    )


def _check_size(model: TreeModel) -> None:
    tree = model.tree
    slots = np.append(model.encoding.category_counts, 0)[tree.column].sum()
    likelihoods = tree.bayes.log_likelihood.nbytes if tree.bayes else 0
    if 4 * slots + 3 * tree.probabilities.nbytes + 120 * tree.node_count + likelihoods > _MOST_TABLE_BYTES:
        raise refusal("its tables would pass the format's limit of 2 GB")


def _tree_scores(graph: Graph, model: TreeModel, values: list[str]) -> str:
    tree, add = model.tree, graph.add
    shape = add("Shape", values[0])
    row_count = add("Squeeze", shape)
    own_rows = add("Range", 0, row_count, 1)
    cells = add("Concat", *values, axis=0)
    state, row, weight = _walk(graph, _automaton(model), cells, row_count, own_rows, bool(tree.spreads.any()))
    probabilities = add("Gather", tree.probabilities, state)
    is_whole: str | bool = True
    if tree.spreads.any():
        weighted = add("Mul", probabilities, graph.as_column(weight))
        zeros = add("Expand", 0.0, add("Concat", shape, [model.encoding.class_count], axis=0))
        places = add("Expand", graph.as_column(row), add("Shape", weighted))
        probabilities = add("ScatterElements", zeros, places, weighted, reduction="add")
        ones = add("Expand", 1, add("Shape", row))
        copies = add("ScatterElements", add("Expand", 0, shape), row, ones, reduction="add")
        # Copies are appended, so each row's first leaf is still in the row's own place.
        is_whole, state = add("Equal", copies, 1), add("Gather", state, own_rows)
    if not tree.bayes or not len(tree.bayes.log_likelihood):
        return probabilities
    has_table = add("And", add("Gather", tree.bayes.table_of_node != NO_TABLE, state), is_whole)
    return add("Where", graph.as_column(has_table), _posterior(graph, model, tree.bayes, values, state), probabilities)


def _walk(graph: Graph, automaton: _Automaton, cells: str, row_count: str, rows: str, spreads: bool) -> list[str]:
    """The leaf, the row and the weight of each row, and of each copy that spreading made."""
    body = Graph(graph.names, graph.constants)
    add = body.add
    _step, _goes_on, state, row, weight = inputs = [next(graph.names) for _ in range(5)]
    value = add("Gather", cells, add("Add", add("Mul", add("Gather", automaton.column, state), row_count), row))
    side = body.cast(add("Greater", value, add("Gather", automaton.threshold, state)), TensorProto.DOUBLE)
    slot = add("Where", add("Gather", automaton.is_categorical, state), value, add("Add", side, 1.0))
    slot = body.cast(add("Where", add("IsNaN", value), float(MISSING_CODE), slot))
    moved = body.cast(add("Gather", automaton.target, add("Add", add("Gather", automaton.first_slot, state), slot)))
    # A move is always to another state, so a sum of distances of 0 means that every row is at its leaf.
    distance = add("ReduceSum", add("Abs", add("Sub", moved, state)), keepdims=0)
    carried = [moved, add("Identity", row), add("Identity", weight)]
    if spreads:
        fork = add("Gather", automaton.fork, state)
        forks = add("Greater", fork, _NO_FORK)
        kept = (moved, row, add("Mul", weight, add("Gather", automaton.factor, state)))
        copied = (add("Compress", part, forks, axis=0) for part in (fork, row, weight))
        carried = [add("Concat", *pair, axis=0) for pair in zip(kept, copied, strict=True)]
    types = [TensorProto.INT64, TensorProto.BOOL, TensorProto.INT64, TensorProto.INT64, TensorProto.DOUBLE]
    shapes: list[list[None]] = [[], [], [None], [None], [None]]
    outputs = [add("Greater", distance, 0), *carried]
    loop = helper.make_graph(
        body.nodes,
        "step",
        list(map(helper.make_tensor_value_info, inputs, types, shapes)),
        list(map(helper.make_tensor_value_info, outputs, types[1:], shapes[1:])),
    )
    shape = graph.add("Shape", rows)
    start = (graph.add("Expand", 0, shape), rows, graph.add("Expand", 1.0, shape))
    return graph.add_with_outputs(3, "Loop", "", True, *start, body=loop)


def _posterior(graph: Graph, model: TreeModel, bayes: BayesLeaves, values: list[str], leaf: str) -> str:
    add = graph.add
    _, cell_count, class_count = bayes.log_likelihood.shape
    likelihoods = graph.constant(bayes.log_likelihood.reshape(-1, class_count))
    first_cell = add("Gather", np.maximum(bayes.table_of_node, 0).astype(np.int64) * cell_count, leaf)
    total = add("Gather", np.log(np.maximum(model.tree.probabilities, 1e-300)), leaf)
    for position, (column, value) in enumerate(zip(model.encoding.columns, values, strict=True)):
        bands = bands_of(bayes, model.encoding, position)
        if column.is_categorical:
            cell = add("Gather", np.array([bands.missing, *np.roll(bands.cells, 1)], np.int64), graph.cast(value))
        else:
            # The infinite edge keeps the list from being empty, and no value is above it.
            is_above = add("Greater", graph.as_column(value), np.append(bands.edges, np.inf))
            band = add("ReduceSum", graph.cast(is_above), [1], keepdims=0)
            cell = add("Where", add("IsNaN", value), bands.missing, add("Gather", bands.cells.astype(np.int64), band))
        total = add("Add", total, add("Gather", likelihoods, add("Add", first_cell, cell)))
    return add("Softmax", total, axis=1)


def _ensemble_scores(graph: Graph, model: EnsembleModel, values: list[str]) -> str:
    add = graph.add
    # The operator takes no tree without a split.
    bare = model.trees.take(model.trees.leaf_count == 1)
    baseline = model.baseline + np.bincount(bare.output, bare.value, len(model.baseline))
    if len(model.trees.leaf):
        margins = add("Add", _in_blocks(graph, model, values), baseline)
    else:
        margins = add("Expand", baseline, add("Concat", add("Shape", values[0]), [len(baseline)], axis=0))
    if width := model.regression_loss.zero_width:
        return add("Sub", margins, add("Min", add("Max", margins, -width), 0.0))
    if model.encoding.label.regression:
        return add("Exp", margins) if model.is_logarithmic else margins
    return add("Softmax", margins, axis=1)


def _in_blocks(graph: Graph, model: EnsembleModel, values: list[str]) -> str:
    """A Scan sums the trees for a block of rows at a time, since each row takes a cell for each test of a category."""
    add = graph.add
    body = Graph(graph.names, graph.constants)
    inputs = [next(graph.names) for _ in values]
    sums, cells_a_row = _summed_trees(body, model, inputs)
    graph.ml_version = 5
    step = helper.make_graph(
        body.nodes,
        "block",
        [helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None]) for name in inputs],
        [helper.make_tensor_value_info(sums, TensorProto.DOUBLE, [None, len(model.baseline)])],
    )
    rows = add("Shape", values[0])
    # A Scan needs at least one block, and blocks of one size.
    filled = add("Max", rows, [1])
    block = add("Min", filled, [_BLOCK_CELLS // cells_a_row + 1])
    padding = add("Concat", [0], add("Sub", add("Add", filled, add("Mod", add("Neg", filled), block)), rows), axis=0)
    blocks = [add("Reshape", add("Pad", value, padding), add("Concat", [-1], block, axis=0)) for value in values]
    scanned = add("Scan", *blocks, body=step, num_scan_inputs=len(blocks))
    return add("Slice", add("Reshape", scanned, [-1, len(model.baseline)]), [0], rows)


def _summed_trees(graph: Graph, model: EnsembleModel, values: list[str]) -> tuple[str, int]:
    """By the TreeEnsemble operator, which works in float64 from version 5. Also gives the number of its inputs."""
    trees, encoding = model.trees.take(model.trees.leaf_count > 1), model.encoding
    if len(trees.leaf) * _BYTES_A_SPLIT > _MOST_TABLE_BYTES:
        raise refusal("its trees would pass the format's limit of 2 GB")
    # Each distinct test of a category becomes an input of its own, which is 1 where the row goes right.
    inputs = []
    input_of_split = np.zeros(len(trees.leaf), np.int64)
    count = 0
    for position, value in zip(model.used_columns, values, strict=True):
        column = encoding.columns[position]
        (splits,) = (trees.column == position).nonzero()
        if not column.is_categorical:
            inputs.append(graph.as_column(value))
            input_of_split[splits], count = count, count + 1
            continue
        sides = np.unpackbits(trees.right_codes[splits], axis=1, count=column.code_count, bitorder="little")
        tests, test_of_split = np.unique(sides, axis=0, return_inverse=True)
        goes_right = graph.add("Gather", np.ascontiguousarray(tests.T), graph.cast(value))
        inputs.append(graph.cast(goes_right, TensorProto.DOUBLE))
        input_of_split[splits], count = count + test_of_split.ravel(), count + len(tests)
    roots, nodes = trees.children()
    is_leaf = (nodes < 0).astype(np.int64)
    children = np.where(is_leaf, ~nodes, nodes)
    sums = graph.add(
        "TreeEnsemble",
        graph.add("Concat", *inputs, axis=1),
        domain="ai.onnx.ml",
        n_targets=len(model.baseline),
        tree_roots=roots.tolist(),
        nodes_featureids=input_of_split.tolist(),
        nodes_modes=numpy_helper.from_array(np.full(len(trees.leaf), _AT_MOST, np.uint8)),
        nodes_splits=numpy_helper.from_array(trees.thresholds(encoding)),
        nodes_missing_value_tracks_true=(1 - trees.missing_goes_right).tolist(),
        nodes_truenodeids=children[:, 0].tolist(),
        nodes_trueleafs=is_leaf[:, 0].tolist(),
        nodes_falsenodeids=children[:, 1].tolist(),
        nodes_falseleafs=is_leaf[:, 1].tolist(),
        leaf_targetids=trees.output.repeat(trees.leaf_count).tolist(),
        leaf_weights=numpy_helper.from_array(trees.value),
    )
    return sums, count


def _rules_scores(graph: Graph, model: RulesModel, values: list[str]) -> str:
    add, shape = graph.add, graph.add("Shape", values[0])
    if not model.rules:
        return add("Gather", model.prior[np.newaxis], add("Expand", 0, shape))
    value_of = dict(zip(model.used_columns.tolist(), values, strict=False))
    counts = []
    for rule in model.rules:
        tests = [_passes(graph, model.encoding.columns[at], one, value_of[at]) for at, one in rule.conditions]
        terms = [graph.cast(test, TensorProto.DOUBLE) for test in tests] or [add("Expand", 1.0, shape)]
        counts.append(graph.as_column(add("Sum", *terms)))
    passed = add("Concat", *counts, axis=1)
    needed = np.array([max(rule.needed, 1) for rule in model.rules], np.float64)
    if not model.is_weighted:
        nearest = add("ArgMax", add("Div", passed, needed), axis=1, keepdims=0)
        return add("Gather", np.array([rule.probabilities for rule in model.rules]), nearest)
    if_met, if_unmet = np.log([(rule.if_met, rule.if_unmet) for rule in model.rules]).T
    weights = add("ReduceSum", add("Where", add("GreaterOrEqual", passed, needed), if_met, if_unmet), [1])
    return add("Softmax", add("Add", add("Mul", weights, [0.0, 1.0]), np.log(model.prior)), axis=1)


def _passes(graph: Graph, column: Column, condition: Condition, value: str) -> str:
    add = graph.add
    if column.is_categorical:
        by_slot = np.full(FIRST_CATEGORY_CODE + len(column.categories), condition.is_complement)
        by_slot[[FIRST_CATEGORY_CODE + at for at in condition.categories]] = not condition.is_complement
        by_slot[MISSING_CODE] = condition.takes_missing
        return add("Gather", by_slot, graph.cast(value))
    passes = add("And", add("LessOrEqual", value, condition.at_most), condition.is_complement)
    if condition.above is not None:
        passes = add("And", passes, add("Greater", value, condition.above))
    return add("Or", passes, add("IsNaN", value)) if condition.takes_missing else passes


SCORE_OPERATORS: dict[str, Callable[..., str]] = {
    "tree": _tree_scores,
    "ensemble": _ensemble_scores,
    "rules": _rules_scores,
}
