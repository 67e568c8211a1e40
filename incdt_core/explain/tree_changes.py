"""How one tree differs from an earlier one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from incdt_core.models.tree_model import TreeModel
from incdt_schemas.arrays import Array

NO_TWIN = -1


@dataclass(frozen=True)
class TreeChanges:
    # int64 [nodes]: the earlier tree's node that the same tests lead to, or NO_TWIN.
    twin: Array
    # The nodes with a twin where the trees part, the largest first: one of the two is a leaf, or their tests differ.
    partings: list[int]

    @classmethod
    def between(cls, earlier: TreeModel, model: TreeModel) -> Self:
        twin = np.full(model.tree.node_count, NO_TWIN)
        partings = []
        twin[0] = 0
        # A parent stands before its children, so each twin is known in time.
        for node in range(model.tree.node_count):
            if twin[node] == NO_TWIN:
                continue
            if _test_of(model, node) == _test_of(earlier, twin[node]):
                twin[model.tree.children(node)] = earlier.tree.children(twin[node])
            else:
                partings.append(node)
        return cls(twin, sorted(partings, key=lambda node: -model.tree.reach[node]))


def _test_of(model: TreeModel, node: int) -> tuple[object, ...]:
    """By names, since two versions may number their columns and categories differently."""
    tree = model.tree
    if tree.is_leaf[node]:
        return ()
    column = model.encoding.columns[tree.column[node]]
    listed = {column.categories[at]: branch for at, branch in zip(*tree.listed_categories(node), strict=True)}
    routes = (tree.child_count[node], tree.threshold[node], tree.missing_branch[node], tree.unseen_branch[node])
    return column.name, column.kind.family, listed, *routes
