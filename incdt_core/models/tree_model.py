"""The kind of model that is one tree."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from incdt_core.models import tree_description
from incdt_core.models.model import Model, Size, reweighted
from incdt_core.models.tree import Tree
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.encoding import Encoding


class TreeModel(Model):
    """One decision tree. A row takes the scores of its leaf.

    Parameters
    ----------
    tree
        The nodes, as flat arrays.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from incdt_core import TreeClassifier
    >>> rows = pa.table({"calls": [0, 1, 8, 9] * 500, "left": [False, False, True, True] * 500})
    >>> model = TreeClassifier("hoeffding").fit(rows, "left").model_
    >>> model.size
    Size(nodes=3, leaves=2, depth=1)
    """

    kind = noun = "tree"

    def __init__(self, encoding: Encoding, tree: Tree) -> None:
        super().__init__(encoding)
        self.tree = tree
        self.class_rows = tree.counts[0]
        self.has_fixed_scores = tree.has_fixed_scores

    @classmethod
    def from_arrays(cls, encoding: Encoding, arrays: Arrays) -> Self:
        return cls(encoding, Tree.from_arrays(arrays, encoding))

    def to_arrays(self) -> Arrays:
        return self.tree.to_arrays()

    def _deciding(self) -> tuple[list[Any], list[Array]]:
        tree, encoding = self.tree, self.encoding
        inner = ~tree.is_leaf
        used = [encoding.columns[position] for position in self.used_columns]
        # Names, not positions: the order of a table's columns and of a column's categories decides nothing.
        rank_by_name = np.argsort(np.argsort(np.array([column.name for column in used], dtype=object)))
        named: list[Any] = [encoding.label.classes, sorted((column.name, column.kind.family) for column in used)]
        for node in np.flatnonzero(tree.category_count).tolist():
            names = encoding.columns[tree.column[node]].categories
            listed, branches = tree.listed_categories(node)
            named.append([node, sorted(zip((names[at] for at in listed), branches.tolist(), strict=True))])
        numbers = [
            tree.child_count,
            rank_by_name[np.searchsorted(self.used_columns, tree.column[inner])],
            tree.threshold[inner],
            tree.missing_branch[inner],
            tree.unseen_branch[inner],
            tree.share[tree.spreads[tree.parent]],
            tree.probabilities[tree.is_leaf],
        ]
        if tree.bayes:
            named.append([(column.name, column.edges, column.categories) for column in used])
            numbers += [tree.bayes.table_of_node, tree.bayes.cell_of_code, tree.bayes.log_likelihood]
        return named, numbers

    @cached_property
    def used_columns(self) -> Array:
        return np.arange(len(self.encoding.columns)) if self.tree.bayes else super().used_columns

    def _score(self, rows: Batch) -> Array:
        if not self.has_fixed_scores or not rows.num_rows:
            return super()._score(rows)
        from incdt_core.models.tree_predictor import leaves_of

        return self.tree.probabilities.take(leaves_of(self.tree, self.encoding, self.used_columns, rows), axis=0)

    def score_values(self, values: Array) -> Array:
        from incdt_core.models.tree_predictor import score_values

        return score_values(self.tree, self.encoding, self.used_columns, values)

    def score_row(self, values: list[float]) -> list[float]:
        """One path down one tree takes Python less time than calling a kernel would."""
        if not self.has_fixed_scores:
            return super().score_row(values)
        tests = self._row_tests
        node = 0
        while test := tests[node]:
            column, first_child, missing_branch, threshold, branches, unseen_branch = test
            if (value := values[column]) != value:
                node = first_child + missing_branch
            else:
                node = first_child + (value > threshold if branches is None else branches.get(value, unseen_branch))
        return self.tree.probabilities[node].tolist()

    @cached_property
    def _row_tests(self) -> list[tuple[Any, ...] | None]:
        tree = self.tree
        branches: list[dict[int, int] | None] = [None] * tree.node_count
        for node in np.flatnonzero(np.append(self.encoding.categorical, False)[tree.column]).tolist():
            branches[node] = dict(np.column_stack(tree.listed_categories(node)).tolist())
        arrays = np.searchsorted(self.used_columns, tree.column), tree.first_child, tree.missing_branch, tree.threshold
        tests = zip(*(array.tolist() for array in arrays), branches, tree.unseen_branch.tolist(), strict=True)
        return [None if is_leaf else test for is_leaf, test in zip(tree.is_leaf.tolist(), tests, strict=True)]

    def stops(self, values: Array) -> Array:
        from incdt_core.models.tree_predictor import walk

        return walk(self.tree, self.encoding, self.used_columns, values)[1]

    def reweighted(self, class_weights: Array) -> Self:
        probabilities = reweighted(self.tree.probabilities, class_weights)
        return type(self)(self.encoding, dataclasses.replace(self.tree, probabilities=probabilities))

    @property
    def usual(self) -> Array:
        return self.tree.probabilities[0] if self.encoding.label.regression else super().usual

    @property
    def leaf_rows(self) -> Array | None:
        """Not for a tree that is certain of anything, whose leaves have been fitted to their rows."""
        tree = self.tree
        is_telling = self.encoding.label.is_plain and not tree.bayes and tree.probabilities.all()
        return tree.counts[tree.is_leaf] if is_telling else None

    @property
    def size(self) -> Size:
        return Size(self.tree.node_count, int(self.tree.is_leaf.sum()), self.tree.depth)

    @property
    def tests_by_column(self) -> Array:
        return np.bincount(self.tree.column[~self.tree.is_leaf], minlength=len(self.encoding.columns))

    @property
    def information_gained(self) -> Array:
        return tree_description.information_gained(self.tree, self.encoding)

    def outline(self, positive: str, most_nodes: int | None = None) -> Iterator[str]:
        return tree_description.outline(self.tree, self.encoding, positive, most_nodes)

    def html(self, title: str, positive: str | None = None) -> str:
        return tree_description.tree_html(self.tree, self.encoding, title, positive)
