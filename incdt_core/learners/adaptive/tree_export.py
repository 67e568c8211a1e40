"""The one finished tree that an adapting tree scores with."""

import numpy as np

from incdt_core.learners.adaptive.arena import TOP
from incdt_core.learners.adaptive.arena_memory import AdaptingTree
from incdt_core.learners.adaptive.leaf_models import Leaves
from incdt_core.models.tree import LEAF, NO_TABLE, BayesLeaves, NodeTests, Tree, build_tree
from incdt_core.models.tree_builder import add_upward, binary_shares
from incdt_schemas.columns.encoding import Encoding


def visible_tree(adapting: AdaptingTree, encoding: Encoding, leaves: Leaves) -> Tree:
    arena, order = adapting.arena, adapting.visible(adapting.root)
    nodes = arena.nodes[order]
    is_inner = (nodes["column"] != LEAF) & ~nodes["is_closed"]
    column = np.where(is_inner, nodes["column"], LEAF)
    tests = NodeTests.of_code_masks(column, nodes["threshold"], nodes["right_codes"], encoding.categorical)
    share = binary_shares(np.append(1, np.maximum(nodes["rows_by_side"][is_inner], 1)))
    counts = np.zeros((len(order), encoding.class_count), np.int64)
    probabilities = np.zeros(counts.shape)
    counts[~is_inner] = leaves.counts(arena, order[~is_inner])
    probabilities[~is_inner], has_table, tables = leaves.export(arena, order[~is_inner])
    # What an inner node has counted itself may be out of date, so it speaks for the leaves now below it.
    add_upward(tests.parent, counts, np.ones(len(order), np.int64))
    add_upward(tests.parent, probabilities, share)
    counts[0] = arena.counts[TOP]
    table_of_node = np.full(len(order), NO_TABLE, np.int32)
    table_of_node[np.flatnonzero(~is_inner)[has_table]] = np.arange(len(tables))
    bayes = BayesLeaves(table_of_node, leaves.cell_of_code, tables) if len(tables) else None
    return build_tree(tests, counts, share, probabilities, bayes)
