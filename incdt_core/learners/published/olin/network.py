"""An info-fuzzy network: a tree in which all tests of one level, or *layer*, read the same column."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.bin_edges import readable_thresholds
from incdt_core.learners.published.olin.layers import OUTSIDE, Ground, is_significant, offer
from incdt_core.learners.published.state_arrays import stored_records
from incdt_core.models.tree import LEAF, NodeTests, Tree, build_tree, parents_of
from incdt_core.models.tree_builder import add_upward
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.logarithms import n_log_n_table
from incdt_schemas.arrays import Array, Arrays, require, within
from incdt_schemas.columns.encoding import Encoding

NO_COLUMN = -1
_n_log_n = functools.lru_cache(maxsize=32)(n_log_n_table)
# In breadth-first order. A node's siblings rise by `value`, and the one for missing values, NaN, is the last.
NODE = np.dtype(
    [
        # The category that leads to the node, or the upper end of its interval.
        ("value", np.float64),
        ("layer", np.int64),
        ("column", np.int64),
        ("child_count", np.int64),
        # The branch with the most rows when the node split. It takes a value that has none of its own.
        ("default_branch", np.int64),
        # The column that was second best for the node's layer.
        ("runner_up", np.int64),
    ]
)


class Sample(NamedTuple):
    """The rows that a network is fitted to."""

    values: Array  # float64 [columns, rows]
    labels: Array  # int32 [rows]
    encoding: Encoding
    log_significance: float


def lone_root() -> Array:
    return np.array([(0.0, 0, LEAF, 0, 0, NO_COLUMN)], NODE)


@kernel
def stops_of(nodes: Array, categorical: Array, values: Array) -> Array:
    """int64 [rows]: the leaf of each row."""
    first_child, stops = np.ones(len(nodes) + 1, np.int64), np.zeros(values.shape[1], np.int64)
    for number in range(len(nodes)):
        first_child[number + 1] = first_child[number] + nodes[number].child_count
    for row in range(len(stops)):
        number = 0
        while nodes[number].column != LEAF:
            value, is_category = values[nodes[number].column, row], categorical[nodes[number].column]
            taken = first_child[number] + nodes[number].default_branch
            for child in range(first_child[number], first_child[number + 1]):
                own = nodes[child].value
                if (value == own if is_category else value <= own) or (math.isnan(value) and math.isnan(own)):
                    taken = child
                    break
            number = taken
        stops[row] = number
    return stops


class Fitting:
    """Changes a network's layers to suit a sample."""

    _stops: Array

    def __init__(self, nodes: Array, sample: Sample) -> None:
        self.nodes, self._sample = nodes.copy(), sample
        self._n_log_n = _n_log_n(1 << len(sample.labels).bit_length())
        self._order = functools.cache(lambda column: np.argsort(sample.values[column]))
        self._route()

    def counts(self) -> Array:
        """int64 [nodes, classes]."""
        shape = len(self.nodes), self._sample.encoding.class_count
        counts = np.bincount(self._stops * shape[1] + self._sample.labels, minlength=math.prod(shape)).reshape(shape)
        add_upward(parents_of(self.nodes["child_count"]), counts, np.ones(shape[0], np.int64))
        return counts

    def add_layer(self, among: Iterable[int] | None = None) -> bool:
        """Splits the last layer by the unused column that gains most, if any does. Whether it did."""
        (values, labels, encoding, log_significance), nodes = self._sample, self.nodes
        first, used = int(np.searchsorted(nodes["layer"], nodes["layer"][-1])), set(nodes["column"].tolist())
        places = np.maximum(self._stops - first, OUTSIDE)
        ground = Ground(labels, places, len(nodes) - first, encoding.class_count, self._n_log_n, log_significance)
        offers = {
            column: offer(values[column], self._order(column), encoding.categorical[column], ground)
            for column in (range(len(values)) if among is None else sorted(among))
            if column not in used
        }
        ranked = sorted((column for column in offers if offers[column][0]), key=lambda at: -round(offers[at][0], 6))
        if not ranked:
            return False
        column, (owners, value, following) = ranked[0], offers[ranked[0]][1].T
        children = lone_root().repeat(len(owners))
        if not encoding.categorical[column]:
            value = np.where(value < np.inf, readable_thresholds(value, following), value) + 0.0
        children["value"], children["layer"] = value[np.lexsort((value, owners))], nodes["layer"][-1] + 1
        last = nodes[first:]
        last["child_count"] = np.bincount(owners.astype(np.int64), minlength=len(last))
        last["column"][last["child_count"] > 0] = column
        last["runner_up"] = ranked[1] if len(ranked) > 1 else NO_COLUMN
        self.nodes = np.concatenate([nodes, children], dtype=NODE, casting="no")
        self._route()
        self._choose_default_branches(first, len(nodes))
        return True

    def drop_stale_splits(self) -> None:
        """Undoes each split of leaves that is no longer significant."""
        nodes, counts, parent = self.nodes, self.counts(), parents_of(self.nodes["child_count"])
        entropy = self._n_log_n[counts.sum(axis=1)] - self._n_log_n[counts].sum(axis=1)
        gains = entropy - np.bincount(parent[1:], entropy[1:], len(nodes))
        has_grandchildren = np.bincount(parent[1:], nodes["child_count"][1:], len(nodes)) > 0
        is_stale = (nodes["column"] != LEAF) & ~has_grandchildren
        for node in np.flatnonzero(is_stale).tolist():
            evidence = gains[node], nodes["child_count"][node], counts[node]
            is_stale[node] = not is_significant(*evidence, self._sample.log_significance)
        if is_stale.any():
            self._close(is_stale)

    def refit_last_layer(self) -> None:
        """Makes the last layer again, from its own column or the one that was second best."""
        is_above = self.nodes["layer"] == self.nodes["layer"][-1] - 1
        if is_above.any():
            columns = {int(self.nodes[name][is_above].max()) for name in ("column", "runner_up")}
            self._close(is_above)
            self.add_layer(columns - {NO_COLUMN})

    def _close(self, is_closed: Array) -> None:
        """For nodes whose children are leaves."""
        nodes, parent = self.nodes, parents_of(self.nodes["child_count"])
        is_kept = ~is_closed[parent]
        is_kept[0] = True
        for name, blank in (("column", LEAF), ("child_count", 0), ("default_branch", 0)):
            nodes[name][is_closed] = blank
        self.nodes = nodes[is_kept]
        self._stops = (np.cumsum(is_kept) - 1)[np.where(is_kept, np.arange(len(nodes)), parent)][self._stops]

    def _choose_default_branches(self, first: int, first_child: int) -> None:
        split = first + np.flatnonzero(self.nodes["child_count"][first:first_child])
        arity, rows = self.nodes["child_count"][split], np.bincount(self._stops, minlength=len(self.nodes))
        starts = np.cumsum(arity) - arity
        self.nodes["default_branch"][split] = np.lexsort((-rows[first_child:], split.repeat(arity)))[starts] - starts

    def _route(self) -> None:
        self._stops = stops_of(self.nodes, self._sample.encoding.categorical, self._sample.values)

    @classmethod
    def afresh(cls, sample: Sample) -> Self:
        fitting = cls(lone_root(), sample)
        while fitting.add_layer():
            pass
        return fitting


def stored_nodes(state: Arrays, encoding: Encoding) -> Array:
    """Raises ValueError unless kernels can trust them."""
    nodes = stored_records(state, "node", NODE)
    arity, is_leaf = nodes["child_count"], nodes["column"] == LEAF
    require(np.where(is_leaf, arity == 0, within(arity, 2, len(nodes))), "a node has too few or too many children")
    require(arity.sum() == len(nodes) - 1, "its nodes do not form a tree")
    parent = parents_of(arity)[1:]
    require(nodes["layer"][0] == 0 and (parent < np.arange(1, len(nodes))).all(), "its nodes do not form a tree")
    require(nodes["layer"][1:] == nodes["layer"][parent] + 1, "a node is in the wrong layer")
    require([within(nodes[name], LEAF, len(encoding.columns)) for name in ("column", "runner_up")], "a column is wrong")
    require(within(nodes["default_branch"], 0, np.maximum(arity, 1)), "a branch is out of range")
    value, tested = nodes["value"][1:], nodes["column"][parent]
    is_named = ~encoding.categorical[tested] | within(value, 0, encoding.category_counts[tested])
    require(is_named | np.isnan(value), "a test names no category")
    is_rising = (value[:-1] < value[1:]) | (np.isnan(value[1:]) & ~np.isnan(value[:-1]))
    require(is_rising | (parent[:-1] != parent[1:]), "a node's branches are out of order")
    return nodes


class _Part(NamedTuple):
    """A node of the tree: one of the network's, or those of its children that a numeric test has yet to tell apart."""

    node: int
    children: range


def finish_tree(nodes: Array, counts: Array, probabilities: Array, encoding: Encoding, class_rows: Array) -> Tree:
    """A tree's numeric tests have two branches, and so must nest to give several intervals."""
    first_child, values = (1 + np.cumsum(nodes["child_count"]) - nodes["child_count"]).tolist(), nodes["value"].tolist()

    def whole(node: int) -> _Part:
        return _Part(node, range(first_child[node], first_child[node] + nodes["child_count"][node]))

    parts, tests, listed = [whole(0)], [], []
    for number, (node, children) in enumerate(parts):
        column, default = int(nodes["column"][node]), first_child[node] + int(nodes["default_branch"][node])
        if column == LEAF:
            tests.append((LEAF, 0.0, 0, 0, 0))
            continue
        has_missing = math.isnan(values[children[-1]])
        taking_missing = children[-1] if has_missing else default
        if encoding.categorical[column]:
            tests.append((column, 0.0, children.index(taking_missing), children.index(default), len(children)))
            listed += [(number, values[child], at) for at, child in enumerate(children[: len(children) - has_missing])]
            parts += map(whole, children)
            continue
        middle = len(children) - 1 if has_missing else len(children) // 2
        tests.append((column, values[children[middle - 1]], int(taking_missing >= children[middle]), 0, 2))
        parts += [
            whole(side[0]) if len(side) == 1 else _Part(node, side) for side in (children[:middle], children[middle:])
        ]
    columns, thresholds, missing, unseen, arity = map(np.array, zip(*tests, strict=True))
    listing, category, branch = np.array(listed, np.int64).reshape(-1, 3).T
    node_tests = NodeTests(columns, thresholds, missing, unseen, listing, category, branch, arity)
    part_counts, scores = counts[[part.node for part in parts]], probabilities[[part.node for part in parts]]
    for number, part in enumerate(parts):
        if part != whole(part.node):
            part_counts[number] = counts[part.children].sum(axis=0)
            scores[number] = np.average(probabilities[part.children], 0, counts[part.children].sum(axis=1) + 1e-9)
    rows, parent = part_counts.sum(axis=1), node_tests.parent
    share = np.where(rows[parent] > 0, rows / np.maximum(rows[parent], 1), 1 / np.maximum(arity[parent], 1))
    part_counts[0], share[0] = class_rows, 1.0
    return build_tree(node_tests, part_counts, share, scores)
