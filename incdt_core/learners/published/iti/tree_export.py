"""The finished tree of a repaired workspace."""

import numpy as np

from incdt_core.learners.published.iti.splitting import NO_CATEGORY
from incdt_core.learners.published.iti.workspace import ROOT, Workspace
from incdt_core.learners.published.kept_rows import thresholds_between
from incdt_core.models.tree import LEAF, NodeTests, Tree, build_tree
from incdt_core.models.tree_builder import binary_shares, smoothed
from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding


def finish_tree(work: Workspace, encoding: Encoding, prune: bool) -> Tree:
    order, parent, is_inner = _breadth_first(work.nodes, prune)
    nodes, counts = work.nodes[order], work.counts[order].astype(np.int64)
    column = np.where(is_inner, nodes["column"], LEAF)
    # The appended entry answers for LEAF.
    is_category = np.append(encoding.categorical, False)[column]
    is_listing = is_category & (nodes["cut"] != NO_CATEGORY)
    threshold = thresholds_between(encoding, column, nodes["cut"], nodes["above_cut"])
    # Where no row lacked the value, one that does goes with most of the rows.
    is_right_heavier = 2 * work.nodes["rows"][np.where(is_inner, nodes["right"], ROOT)] > nodes["rows"]
    missing_goes_right = np.where(nodes["has_missing"], ~nodes["missing_goes_left"], is_right_heavier)
    value = np.where(is_category, nodes["cut"], threshold)
    tests = NodeTests.of_one_value(column, value, missing_goes_right, is_category, is_listing)
    # One added row never overturns a majority.
    return build_tree(tests, counts, binary_shares(counts.sum(axis=1)), smoothed(parent, counts, 1.0))


@kernel
def _breadth_first(nodes: Array, prune: bool) -> tuple[Array, Array, Array]:
    most = 2 * max(nodes[ROOT].rows, 1)
    order, parents, is_inner = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.bool_)
    order[0], parents[0], count, at = ROOT, 0, 1, 0
    while at < count:
        node = nodes[order[at]]
        is_inner[at] = node.column != LEAF and not (prune and node.is_pruned)
        if is_inner[at]:
            order[count], order[count + 1], parents[count], parents[count + 1] = node.left, node.right, at, at
            count += 2
        at += 1
    return order[:count], parents[:count], is_inner[:count]
