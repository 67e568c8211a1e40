"""The kind of model that is a list of rules."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from incdt_core.models.conditions import Condition, clause
from incdt_core.models.description import outcome, percent
from incdt_core.models.model import Model, Size, reweighted
from incdt_core.models.rules import Rule, check_probabilities, rule_arrays, rules_from
from incdt_core.models.tree import TIE
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.limits import MOST_ROWS

NO_RULE = -1


class RulesModel(Model):
    """In a *weighted* list, which has two classes, every rule multiplies the prior odds.

    Otherwise a row takes the probabilities of the rule with the largest share of its conditions passed, and of the
    first among equals. Either list gives the prior if it is empty.

    Parameters
    ----------
    rules, is_weighted
        The rules in their order, and whether they multiply odds.
    prior, class_rows
        By class: the probabilities before any rule, and the rows that were learnt.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from incdt_core import TreeClassifier
    >>> rows = pa.table({"calls": [0, 1, 8, 9] * 500, "left": [False, False, True, True] * 500})
    >>> model = TreeClassifier("aq11").fit(rows, "left").model_
    >>> sorted(map(model.rule_text, model.rules))
    ['calls <= 4', 'calls > 4']
    """

    kind = method = "rules"
    noun = "list of rules"

    def __init__(
        self, encoding: Encoding, rules: Sequence[Rule], prior: Array, class_rows: Array, *, is_weighted: bool
    ) -> None:
        super().__init__(encoding)
        self.rules = list(rules)
        self.prior = prior
        self.class_rows = class_rows
        self.is_weighted = is_weighted and bool(rules)
        self.has_fixed_scores = not self.is_weighted

    @classmethod
    def from_arrays(cls, encoding: Encoding, arrays: Arrays) -> Self:
        rules = rules_from(arrays, encoding)
        classes = (encoding.class_count,)
        prior = stored_array(arrays, "prior", np.float64, classes)
        class_rows = stored_array(arrays, "class_rows", np.int64, classes)
        is_weighted = bool(stored_array(arrays, "is_weighted", np.bool_, ()))
        check_probabilities(prior)
        require(within(class_rows, 0, MOST_ROWS), "a count is out of range")
        require(not is_weighted or encoding.class_count == 2, "weighted rules need two classes")
        require(is_weighted or not any(rule.needs_any for rule in rules), "only a weighted rule has alternatives")
        return cls(encoding, rules, prior, class_rows, is_weighted=is_weighted)

    def to_arrays(self) -> Arrays:
        whole = {"prior": self.prior, "class_rows": self.class_rows, "is_weighted": np.array(self.is_weighted)}
        return rule_arrays(self.rules, self.encoding.class_count) | whole

    def _deciding(self) -> tuple[list[Any], list[Array]]:
        named: list[Any] = [self.kind, self.is_weighted, self.encoding.label.classes]
        for rule in self.rules:
            tests = [_named(self.encoding.columns[position], condition) for position, condition in rule.conditions]
            named.append([rule.needs_any, sorted(tests)])
        if self.is_weighted:
            return named, [self.prior, np.array([(rule.if_met, rule.if_unmet) for rule in self.rules])]
        return named, [rule.probabilities for rule in self.rules] or [self.prior]

    def passed(self, rule: Rule, values: Array) -> Array:
        """int64 [rows]: how many of a rule's conditions each row of `used_values` passes."""
        passed = np.zeros(values.shape[1], np.int64)
        for position, condition in rule.conditions:
            passed += condition.passed_by(values[np.searchsorted(self.used_columns, position)])
        return passed

    def leaves(self, values: Array) -> Array:
        if self.is_weighted:
            return np.column_stack([self.passed(rule, values) >= rule.needed for rule in self.rules]).astype(np.int64)
        return self.nearest(values)[0]

    def log_weights(self, rule: Rule, values: Array) -> Array:
        return np.log([rule.if_unmet, rule.if_met]).take(self.passed(rule, values) >= rule.needed)

    def nearest(self, values: Array) -> tuple[Array, Array]:
        """Each row's rule, or NO_RULE, and the share of its conditions that the row passes."""
        chosen, best = np.full(values.shape[1], NO_RULE), np.full(values.shape[1], -1.0)
        for number, rule in enumerate(self.rules):
            share = self.passed(rule, values) / rule.needed if rule.conditions else 1.0
            chosen[share > best] = number
            best = np.maximum(best, share)
        return chosen, best

    def score_values(self, values: Array) -> Array:
        if not self.is_weighted:
            # The appended entry answers for NO_RULE.
            return np.array([*(rule.probabilities for rule in self.rules), self.prior])[self.nearest(values)[0]]
        log_odds = np.full(values.shape[1], np.log(self.prior[1] / self.prior[0]))
        for rule in self.rules:
            log_odds += self.log_weights(rule, values)
        log_odds[np.abs(log_odds) <= 2 * TIE] = 0
        return np.exp(-np.logaddexp(0, np.column_stack([log_odds, -log_odds])))

    def reweighted(self, class_weights: Array) -> Self:
        *shares, prior = reweighted(np.array([*(rule.probabilities for rule in self.rules), self.prior]), class_weights)
        rules = [rule._replace(probabilities=own) for rule, own in zip(self.rules, shares, strict=True)]
        return type(self)(self.encoding, rules, prior, self.class_rows, is_weighted=self.is_weighted)

    @property
    def size(self) -> Size:
        """As of a tree whose root has each rule's conditions as a branch."""
        lengths = [len(rule.conditions) for rule in self.rules]
        return Size(1 + sum(lengths), max(len(lengths), 1), max(lengths, default=0))

    @cached_property
    def tests_by_column(self) -> Array:
        tested = np.array([position for rule in self.rules for position, _ in rule.conditions], np.int64)
        return np.bincount(tested, minlength=len(self.encoding.columns))

    @property
    def information_gained(self) -> Array:
        """In proportion to the columns' parts in all rules. Rules overlap, so the largest part sets the scale."""
        summed = np.zeros(len(self.encoding.columns))
        largest = 0.0
        for rule in self.rules:
            # A rule's counts may date from a time when a class was commoner than it is in the prior.
            met = rule.probabilities * min(rule.coverage, (self.prior / rule.probabilities).min())
            joint = np.array([met, self.prior - met]).clip(1e-12)
            information = max((joint * np.log(joint / np.outer(joint.sum(axis=1), self.prior))).sum(), 0.0)
            for position, _ in rule.conditions:
                summed[position] += information / len(rule.conditions)
                largest = max(largest, information / len(rule.conditions))
        return summed * largest / (summed.max(initial=0) or 1)

    def clauses(self, rule: Rule, *, is_exact: bool = False) -> list[str]:
        return [clause(self.encoding.columns[position], one, is_exact=is_exact) for position, one in rule.conditions]

    def rule_text(self, rule: Rule, *, is_exact: bool = False) -> str:
        return (" or " if rule.needs_any else " and ").join(self.clauses(rule, is_exact=is_exact)) or "any row"

    def weights_for(self, rule: Rule, label: int) -> tuple[float, float]:
        """What a weighted rule multiplies a class's odds by, if it is met and if it is not."""
        return (rule.if_met, rule.if_unmet) if label else (1 / rule.if_met, 1 / rule.if_unmet)

    def outline(self, positive: str, most_nodes: int | None = None) -> Iterator[str]:
        label = self.encoding.label
        nodes = 1
        way = "each rule multiplies those odds" if self.is_weighted else "a row takes the first rule that fits it best"
        yield f"all rows: {outcome(label, self.prior, positive)}{f'; {way}' if self.rules else ''}"
        for number, rule in enumerate(self.rules):
            nodes += len(rule.conditions)
            if number and most_nodes and nodes > most_nodes:
                yield f"└─ … {len(self.rules) - number:,} more rules"
                return
            effect = outcome(label, rule.probabilities, positive)
            if self.is_weighted:
                if_met, if_unmet = self.weights_for(rule, label.classes.index(positive))
                effect = f"times {if_met:.3g}, otherwise times {if_unmet:.3g}"
            joint = "└─" if number == len(self.rules) - 1 else "├─"
            yield f"{joint} {self.rule_text(rule)}: {effect} ({percent(rule.coverage)} of rows)"


def _named(column: Column, condition: Condition) -> tuple[Any, ...]:
    bounds = str(condition.above), condition.at_most
    names = sorted(column.categories[at] for at in condition.categories)
    return column.name, column.kind.family, condition.takes_missing, condition.is_complement, bounds, names
