"""A network as a finished tree, whose numeric tests have two branches and so must nest to give several intervals."""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.models.tree import LEAF, NodeTests, Tree, build_tree
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding


class _Part(NamedTuple):
    """A node of the tree: one of the network's, or those of its children that a numeric test has yet to tell apart."""

    node: int
    children: range


def finish_tree(nodes: Array, counts: Array, probabilities: Array, encoding: Encoding, class_rows: Array) -> Tree:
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
