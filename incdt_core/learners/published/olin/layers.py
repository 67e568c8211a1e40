"""What one column would gain as the next layer of a network, and which of the last layer's nodes it would split.

A gain is rows times mutual information, in nats, so twice a gain is the statistic of a likelihood-ratio test.
"""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.runtime.compilation import as_int64, inlined_kernel, kernel
from incdt_core.statistics.split_tests import log_gamma_tail
from incdt_schemas.arrays import Array

OUTSIDE = -1
_TIE = 1e-9


class Ground(NamedTuple):
    """The rows of the window, as the last layer parts them."""

    labels: Array  # int32 [rows]
    node_of_row: Array  # int64 [rows]: a node's place in the layer, or OUTSIDE for a row that has stopped above it
    node_count: int
    class_count: int
    n_log_n: Array  # float64 [rows + 1]
    log_significance: float


@kernel
def offer(cells: Array, order: Array, is_category: bool, ground: Ground) -> tuple[float, Array]:
    """The sum of the significant gains, and float64 [branches, 3] for the nodes that split, in no order.

    A branch is its node, its category or the highest number that it took, and the next number of the window.
    NaN stands for missing, and infinity for the last interval. `order` sorts `cells`, with missing values last.
    """
    values, nodes, labels = np.empty(len(order)), np.empty(len(order), np.int64), np.empty(len(order), np.int64)
    rows = present = 0
    for row in order:
        if ground.node_of_row[row] != OUTSIDE:
            values[rows], nodes[rows], labels[rows] = cells[row], ground.node_of_row[row], ground.labels[row]
            rows, present = rows + 1, present + (not math.isnan(cells[row]))
    branches = np.empty((rows + 2 * ground.node_count, 3))
    if is_category:
        gain, count = _by_category(values[:rows], nodes, labels, ground, branches)
    else:
        gain, count = _by_intervals(values[:rows], present, nodes, labels, ground, branches)
    return gain, branches[:count]


@kernel
def is_significant(gain: float, branches: int, totals: Array, log_significance: float) -> bool:
    classes = 0
    for count in totals:
        classes += count > 0
    degrees = (branches - 1) * (classes - 1)
    return degrees > 0 and gain > _TIE and log_gamma_tail(degrees, gain) < log_significance


@kernel
def _entropy(counts: Array, n_log_n: Array) -> float:
    """Times the rows."""
    rows, terms = 0, 0.0
    for count in counts:
        rows, terms = rows + count, terms + n_log_n[count]
    return n_log_n[rows] - terms


@inlined_kernel
def _add_branch(branches: Array, count: int, node: int, value: float, following: float) -> int:
    branches[count, 0], branches[count, 1], branches[count, 2] = node, value, following
    return count + 1


@kernel
def _by_category(values: Array, nodes: Array, labels: Array, ground: Ground, branches: Array) -> tuple[float, int]:
    n_log_n, shape = ground.n_log_n, (ground.node_count, ground.class_count)
    totals, group = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    gains, arity, start, count = np.zeros(shape[0]), np.zeros(shape[0], np.int64), 0, 0
    for stop in range(1, len(values) + 1):
        totals[nodes[stop - 1], labels[stop - 1]] += 1
        group[nodes[stop - 1], labels[stop - 1]] += 1
        if stop < len(values) and (values[stop] == values[start] or math.isnan(values[start])):
            continue
        for at in range(start, stop):
            if group[nodes[at], labels[at]]:
                gains[nodes[at]] -= _entropy(group[nodes[at]], n_log_n)
                arity[nodes[at]] += 1
                count = _add_branch(branches, count, nodes[at], values[start], 0.0)
                for label in range(shape[1]):
                    group[nodes[at], label] = 0
        start = stop
    gain, kept = 0.0, 0
    for node in range(shape[0]):
        gains[node] += _entropy(totals[node], n_log_n)
        if is_significant(gains[node], arity[node], totals[node], ground.log_significance):
            gain += gains[node]
        else:
            arity[node] = 0
    for at in range(count):
        if arity[int(branches[at, 0])]:
            kept = _add_branch(branches, kept, int(branches[at, 0]), branches[at, 1], 0.0)
    return gain, kept


@kernel
def _by_intervals(
    values: Array, present: int, nodes: Array, labels: Array, ground: Ground, branches: Array
) -> tuple[float, int]:
    """Cuts an interval where all nodes together gain most, and then its halves if any node's gain is significant.

    The first cut is that between present and missing.
    """
    n_log_n, node_count, gain, count = ground.n_log_n, ground.node_count, 0.0, 0
    is_split, lacks_value = np.zeros(node_count, np.bool_), np.zeros(node_count, np.bool_)
    for at in range(present, len(values)):
        lacks_value[nodes[at]] = True
    pending, waiting = np.empty((len(values) + 2, 2), np.int64), 1
    pending[0, 0], pending[0, 1] = 0, len(values)
    while waiting:
        waiting -= 1
        start, stop = pending[waiting, 0], pending[waiting, 1]
        counts = np.zeros((3, node_count, ground.class_count), np.int64)
        totals, left, right = counts[0], counts[1], counts[2]
        cut = present if stop > present else _best_cut(values, nodes, labels, start, stop, ground)
        for at in range(start, stop):
            totals[nodes[at], labels[at]] += 1
            counts[1 + (at >= cut), nodes[at], labels[at]] += 1
        is_accepted = False
        for node in range(node_count):
            own = _entropy(totals[node], n_log_n) - _entropy(left[node], n_log_n) - _entropy(right[node], n_log_n)
            if is_significant(own, as_int64(2), totals[node], ground.log_significance):
                gain, is_accepted, is_split[node] = gain + own, True, True
                if stop <= present:
                    count = _add_branch(branches, count, node, values[cut - 1], values[cut])
        if is_accepted or stop > present:
            pending[waiting, 0], pending[waiting, 1] = start, cut
            pending[waiting + 1, 0], pending[waiting + 1, 1] = cut, stop
            waiting += 1 + (stop <= present)
    for node in range(node_count):
        if is_split[node]:
            count = _add_branch(branches, count, node, math.inf, math.inf)
        if is_split[node] and lacks_value[node]:
            count = _add_branch(branches, count, node, math.nan, math.nan)
    return gain, count


@kernel
def _best_cut(values: Array, nodes: Array, labels: Array, start: int, stop: int, ground: Ground) -> int:
    """The first row on the right, or `start` if no cut gains anything."""
    # The last count of a node is that of all its classes.
    n_log_n, counts = ground.n_log_n, np.zeros((2, ground.node_count, ground.class_count + 1), np.uint32)
    for at in range(start, stop):
        counts[1, nodes[at], labels[at]] += 1
        counts[1, nodes[at], ground.class_count] += 1
    gain, best_gain, best = 0.0, 0.0, start
    for at in range(start, stop - 1):
        for label, sign in ((labels[at], 1.0), (ground.class_count, -1.0)):
            left, right = counts[0, nodes[at], label], counts[1, nodes[at], label]
            gain += sign * (n_log_n[left + 1] - n_log_n[left] + n_log_n[right - 1] - n_log_n[right])
            counts[0, nodes[at], label], counts[1, nodes[at], label] = left + 1, right - 1
        if gain > best_gain + _TIE and values[at] != values[at + 1]:
            best_gain, best = gain, at + 1
    return best
