"""Why a row has its score: its leaf, the leaf's rule, and what each column added."""

import functools

import numpy as np
import pyarrow as pa

from incdt_core.explain.explainer import BaseExplainer, Explanation
from incdt_core.explain.tree.rules import Rules
from incdt_core.features.binning import encode_rows
from incdt_core.models.description import printable
from incdt_core.models.tree import NO_TABLE, BayesLeaves
from incdt_core.models.tree_model import TreeModel
from incdt_core.models.tree_predictor import Credit, walk
from incdt_schemas.arrays import Array

# Below this, a change in log odds is too small to divide by.
_LEAST_LOG_ODDS = 1e-6


class Explainer(BaseExplainer):
    model: TreeModel

    def __init__(self, model: TreeModel, explained_class: int | None) -> None:
        super().__init__(model, explained_class)
        self._rules, self._rule = Rules(model), functools.cache(self._write_rule)

    def explain(self, values: Array, probabilities: Array, classes: Array) -> Explanation:
        model, tree = self.model, self.model.tree
        credit = Credit(tree.parent, classes, np.zeros(values.shape))
        _, stops = walk(tree, model.encoding, model.used_columns, values, credit)
        if tree.bayes:
            self._credit_bayes(tree.bayes, values, stops, probabilities, credit)
        leaves = pa.array(stops, mask=~tree.is_leaf[stops])
        return Explanation(leaves, self._rules_of(values, stops), tree.probabilities[0, classes], credit.by_column)

    def _rules_of(self, values: Array, stops: Array) -> pa.Array:
        cases, case_of_row = np.unique(2 * stops + self._is_novel(values), return_inverse=True)
        rules = pa.array([self._rule(case // 2, bool(case % 2)) for case in cases.tolist()], pa.string())
        # As a dictionary, since a rule can be a hundred times the size of its row.
        return rules.dictionary_encode().take(case_of_row)

    def _write_rule(self, node: int, is_exact: bool) -> str:
        tree = self.model.tree
        clauses = self._rules.clauses(node, is_exact=is_exact)
        if not tree.is_leaf[node]:
            column = self.model.encoding.columns[tree.column[node]]
            lacking = "missing or unseen" if column.is_categorical else "missing"
            clauses.append(f"{printable(column.name)} is {lacking}, so every branch counts")
        return " and ".join(clauses) or "all rows"

    def _credit_bayes(self, bayes: BayesLeaves, values: Array, stops: Array, posterior: Array, credit: Credit) -> None:
        """Shares out the step from a leaf's prior to the posterior, in proportion to each column's log odds.

        For explained class c and another class k, with prior p, posterior q and summed log odds D of k against c,
        p[c] q[k] - q[c] p[k] sums over k to p[c] - q[c], and it is 0 where D is. So D's terms can divide it.
        """
        encoding, tree = self.model.encoding, self.model.tree
        (rows,) = np.nonzero(tree.is_leaf[stops] & (bayes.table_of_node[stops] != NO_TABLE))
        tables, prior, posterior = bayes.table_of_node[stops[rows]], tree.probabilities[stops[rows]], posterior[rows]
        explained = credit.classes[rows, np.newaxis]
        codes = encode_rows(encoding, values)[rows]

        def log_odds(column: int) -> Array:
            likelihoods = bayes.log_likelihood[
                tables, bayes.cell_of_code[encoding.code_offsets[column] + codes[:, column]]
            ]
            return likelihoods - np.take_along_axis(likelihoods, explained, axis=1)

        total = sum(map(log_odds, range(len(values))), np.zeros(prior.shape))
        after = np.take_along_axis(prior, explained, axis=1) * posterior
        before = np.take_along_axis(posterior, explained, axis=1) * prior
        slope = np.divide(after - before, total, out=(after + before) / 2, where=np.abs(total) > _LEAST_LOG_ODDS)
        for column, credited in enumerate(credit.by_column):
            credited[rows] -= (slope * log_odds(column)).sum(axis=1)
