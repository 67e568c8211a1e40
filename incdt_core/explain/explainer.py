"""Why a row has its score, as `predict --explain` writes it for any kind of model."""

import abc
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.explain.tree_shap import Paths, shapley_values
from incdt_core.features.binning import encode_rows
from incdt_core.models.description import printable
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.kinds import for_kind
from incdt_core.models.model import Model, check_kept, ranked_class
from incdt_core.models.rules import Rule
from incdt_core.models.rules_model import NO_RULE, RulesModel
from incdt_core.models.tree import BayesLeaves
from incdt_core.models.tree_description import NodeRules
from incdt_core.models.tree_model import TreeModel
from incdt_core.models.tree_predictor import Credit, walk
from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import UNSEEN_CATEGORY
from incdt_schemas.records.manifest import Training

# Below this, a change in log odds is too small to divide by.
_LEAST_LOG_ODDS = 1e-6


class Explanation(NamedTuple):
    """By row. The baseline and the contributions sum to the explained score, or for an ensemble to its margin."""

    leaf: pa.Array
    rule: pa.Array
    baseline: Array
    contributions: Array  # float64 [used columns, rows]


class BaseExplainer(abc.ABC):
    """Explains the probability of one class, or with None that of each row's predicted class."""

    def __init__(self, model: Model, explained_class: int | None) -> None:
        self.model = model
        self._explained_class = explained_class

    @abc.abstractmethod
    def explain(self, values: Array, probabilities: Array, classes: Array) -> Explanation:
        """`values` are the model's `used_values`, and `classes` holds the class to explain for each row."""

    def _is_novel(self, values: Array) -> Array:
        """bool [rows]: whether a row has a category or a gap that training never saw, and so needs its rule exact."""
        is_novel = np.zeros(values.shape[1], np.bool_)
        for position, cells in zip(self.model.used_columns, values, strict=True):
            column = self.model.encoding.columns[position]
            if not column.has_missing:
                is_novel |= np.isnan(cells)
            if column.is_categorical and not column.is_hashed:
                is_novel |= cells == UNSEEN_CATEGORY
        return is_novel

    @property
    def output_names(self) -> list[str]:
        explained = [] if self.model.encoding.label.regression else ["explained_class"]
        return ["leaf", "rule", *explained, "baseline", *(f"contribution_{name}" for name in self.model.columns)]

    def predict(self, rows: Batch, keep: Sequence[str] = ()) -> pa.Table:
        """The model's prediction, then `output_names`."""
        check_kept(keep, self.model.output_names)
        probabilities, label = self.model.scores(rows), self.model.encoding.label
        predicted = self.model.predictions(rows, probabilities, keep)
        classes = self.model.choose(probabilities)
        if self._explained_class is not None:
            classes[:] = self._explained_class
        leaf, rule, baseline, contributions = self.explain(self.model.used_values(rows), probabilities, classes)
        if label.exposure:
            is_logarithmic = isinstance(self.model, EnsembleModel) and self.model.is_logarithmic
            with np.errstate(divide="ignore"):
                explained = np.log(probabilities[:, 0]) if is_logarithmic else probabilities[:, 0]
            contributions[self.model.exposure_place] = explained - baseline - contributions.sum(axis=0)
        added = [
            leaf,
            rule,
            *([] if label.regression else [label.typed_classes.take(classes)]),
            baseline,
            *self.model.encoding.by_input(contributions, self.model.used_columns.tolist()),
        ]
        return pa.table([*predicted.columns, *added], names=[*predicted.column_names, *self.output_names])


class TreeExplainer(BaseExplainer):
    """Gives a row's leaf, the leaf's rule, and what each test on the way added."""

    model: TreeModel

    def __init__(self, model: TreeModel, explained_class: int | None) -> None:
        super().__init__(model, explained_class)
        self._rules = NodeRules(model.tree, model.encoding)
        self._rule = functools.cache(self._write_rule)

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
        (rows,) = np.nonzero(tree.is_bayes_leaf[stops])
        tables, prior, posterior = bayes.table_of_node[stops[rows]], tree.probabilities[stops[rows]], posterior[rows]
        explained = credit.classes[rows, np.newaxis]
        codes = encode_rows(encoding, values)[rows]

        def log_odds(column: int) -> Array:
            cells = bayes.cell_of_code[encoding.code_offsets[column] + codes[:, column]]
            likelihoods = bayes.log_likelihood[tables, cells]
            return likelihoods - np.take_along_axis(likelihoods, explained, axis=1)

        total = sum(map(log_odds, range(len(values))), np.zeros(prior.shape))
        after = np.take_along_axis(prior, explained, axis=1) * posterior
        before = np.take_along_axis(posterior, explained, axis=1) * prior
        slope = np.divide(after - before, total, out=(after + before) / 2, where=np.abs(total) > _LEAST_LOG_ODDS)
        for column, credited in enumerate(credit.by_column):
            credited[rows] -= (slope * log_odds(column)).sum(axis=1)


class EnsembleExplainer(BaseExplainer):
    model: EnsembleModel

    def __init__(self, model: EnsembleModel, explained_class: int | None) -> None:
        super().__init__(model, explained_class)
        paths = Paths.of(model.trees)
        outputs = len(model.baseline)
        self._paths = paths._replace(column=np.searchsorted(model.used_columns, paths.column))
        self._means = model.baseline + np.bincount(
            model.trees.output, model.trees.tree_means(model.trees.value), outputs
        )
        most = (int(np.diff(paths.first).max(initial=0)) + 1) // 2
        # Row n holds the rule of n points, moved to the range from 0 to 1.
        self._points, self._weights = np.zeros((2, most + 1, most))
        for count in range(1, most + 1):
            points, weights = np.polynomial.legendre.leggauss(count)
            self._points[count, :count], self._weights[count, :count] = (points + 1) / 2, weights / 2

    def explain(self, values: Array, probabilities: Array, classes: Array) -> Explanation:
        """With two classes the margin is the explained class's log odds against the other."""
        codes = self.model.codes_of(values)
        contributions = np.zeros(values.shape)
        baseline = self._means[classes]
        for output in np.unique(classes).tolist():
            (rows,) = (classes == output).nonzero()
            signs = np.eye(len(self._means))[output]
            if len(self._means) == 2:
                signs, baseline[rows] = 2 * signs - 1, self._means[output] - self._means[1 - output]
            contributions[:, rows] = self._shapley_values(codes[:, rows], signs)
        return Explanation(
            pa.nulls(len(classes), pa.int64()), pa.nulls(len(classes), pa.string()), baseline, contributions
        )

    def _shapley_values(self, codes: Array, signs: Array) -> Array:
        def of_part(rows: slice) -> Array:
            return shapley_values(self._paths, signs, self._points, self._weights, np.ascontiguousarray(codes[:, rows]))

        return np.hstack(map_in_threads(of_part, even_ranges(codes.shape[1], len(self._paths.column))))


class RulesExplainer(BaseExplainer):
    """Gives the rule that decided a row's score, and each column's part in the step from the prior."""

    model: RulesModel

    def explain(self, values: Array, probabilities: Array, classes: Array) -> Explanation:
        model, baseline = self.model, self.model.prior[classes]
        step = probabilities[np.arange(len(classes)), classes] - baseline
        if model.is_weighted:
            chosen, is_met, logs = self._by_weight(values)
            total = logs.sum(axis=0)
            slope = np.where(classes, 1, -1) * baseline * (1 - baseline)
            contributions = logs * np.divide(step, total, out=slope, where=np.abs(total) > _LEAST_LOG_ODDS)
        else:
            chosen, share = model.nearest(values)
            parts = np.array([*map(self._parts, model.rules), np.zeros(len(values))])
            is_met = share == 1
            contributions = parts[chosen].T * step
            # A rule without conditions is what all rows start from.
            baseline = baseline + step * ~parts[chosen].any(axis=1)
        lead = "not: " if model.is_weighted else "nearest to: "
        texts = [
            prefix + model.rule_text(rule, is_exact=is_exact)
            for rule in model.rules
            for prefix in (lead, "")
            for is_exact in (False, True)
        ]
        cases = np.where(chosen == NO_RULE, len(texts), 4 * chosen + 2 * is_met + self._is_novel(values))
        rules = pa.array([*texts, "all rows"]).dictionary_encode().take(cases)
        return Explanation(pa.array(chosen, mask=chosen == NO_RULE), rules, baseline, contributions)

    def _by_weight(self, values: Array) -> tuple[Array, Array, Array]:
        """The rule that moves each row's odds most, whether the row meets it, and the log odds by column."""
        model = self.model
        rows = values.shape[1]
        logs = np.zeros(values.shape)
        chosen = np.zeros(rows, np.int64)
        is_met = np.zeros(rows, np.bool_)
        strongest = np.full(rows, -1.0)
        for number, rule in enumerate(model.rules):
            weights = model.log_weights(rule, values)
            logs += np.outer(self._parts(rule), weights)
            leads = np.abs(weights) > strongest
            chosen[leads], strongest[leads] = number, np.abs(weights[leads])
            is_met[leads] = model.passed(rule, values)[leads] >= rule.needed
        return chosen, is_met, logs

    def _parts(self, rule: Rule) -> Array:
        """float64 [used columns]: a rule's conditions have equal parts in it."""
        used = self.model.used_columns
        places = np.searchsorted(used, [position for position, _ in rule.conditions])
        return np.bincount(places, minlength=len(used)) / max(len(places), 1)


EXPLAINERS: dict[str, Any] = {"tree": TreeExplainer, "ensemble": EnsembleExplainer, "rules": RulesExplainer}


def explainer_of(model: Model, training: Training) -> BaseExplainer:
    """Explains the positive class where the model has two classes or was told one, as `evaluate` ranks by it."""
    return for_kind(model, EXPLAINERS, "explainer")(model, ranked_class(model, training))
