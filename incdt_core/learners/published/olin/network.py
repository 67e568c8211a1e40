"""An info-fuzzy network: a tree in which all tests of one level, or *layer*, read the same column."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.bin_edges import readable_thresholds
from incdt_core.learners.published.olin.layers import OUTSIDE, Ground, is_significant, offer
from incdt_core.models.tree import LEAF, parents_of
from incdt_core.models.tree_builder import add_upward
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.encoding import Encoding

NO_COLUMN = -1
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
        self._n_log_n = _n_log_n(len(sample.labels).bit_length())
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


@functools.lru_cache(maxsize=32)
def _n_log_n(bits: int) -> Array:
    return np.array([count * math.log(count) if count else 0.0 for count in range(1 << bits)])


def stored_nodes(state: Arrays, encoding: Encoding) -> Array:
    """Raises ValueError unless kernels can trust them."""
    nodes = np.zeros(len(stored_array(state, "node_value", np.float64, (None,))), NODE)
    for name in NODE.names or ():
        nodes[name] = stored_array(state, f"node_{name}", NODE[name].type, nodes.shape)
    arity, is_leaf = nodes["child_count"], nodes["column"] == LEAF
    require(np.where(is_leaf, arity == 0, within(arity, 2, len(nodes))), "a node has too few or too many children")
    require(arity.sum() == len(nodes) - 1, "its nodes do not form a tree")
    parent = parents_of(arity)[1:]
    require(nodes["layer"][0] == 0 and (parent < np.arange(1, len(nodes))).all(), "its nodes do not form a tree")
    require(nodes["layer"][1:] == nodes["layer"][parent] + 1, "a node is in the wrong layer")
    require([within(nodes[name], LEAF, len(encoding.columns)) for name in ("column", "runner_up")], "a column is wrong")
    require(within(nodes["default_branch"], 0, np.maximum(arity, 1)), "a branch is out of range")
    value, known = nodes["value"][1:], np.array([len(column.categories) for column in encoding.columns], np.int64)
    is_named = ~encoding.categorical[nodes["column"][parent]] | within(value, 0, known[nodes["column"][parent]])
    require(is_named | np.isnan(value), "a test names no category")
    is_rising = (value[:-1] < value[1:]) | (np.isnan(value[1:]) & ~np.isnan(value[:-1]))
    require(is_rising | (parent[:-1] != parent[1:]), "a node's branches are out of order")
    return nodes
