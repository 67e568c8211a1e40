"""The scores and the prediction of a tree, an ensemble or a list of rules, as SQL expressions."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from incdt_core.exports.bayes_bands import bands_of
from incdt_core.exports.dialects import Ansi, refusal
from incdt_core.exports.sql_conditions import ALWAYS, NEVER, ROWS, ColumnSql, any_of, case, chained, unless
from incdt_core.exports.sql_tables import TREE_TABLES
from incdt_core.models.conditions import Condition
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.rules import Rule
from incdt_core.models.rules_model import RulesModel
from incdt_core.models.tree import EVERY_BRANCH, NO_TABLE, BayesLeaves, Tree
from incdt_core.models.tree_description import branch_condition
from incdt_core.models.tree_model import TreeModel

# A blend nests once for each level of the tree.
MOST_BLENDED_DEPTH = 150
# SQLite's parser has room for this many levels inside VALUES, and for ten more outside.
_MOST_DEPTH_IN_VALUES = 50
# A product of likelihood ratios has to stay within a float64, which ends near e^709.
_MOST_LOG_ODDS = 600
# PostgreSQL refuses an EXP that overflows or underflows.
_LARGEST_EXPONENT = 700
# A compiler takes about a second for this much SQL.
_MOST_COMPILED_CHARACTERS = 2000
# A larger ensemble becomes tables, in the dialects that have them.
_MOST_CASE_NODES = 2000


class SqlWriter(abc.ABC):
    def __init__(self, model: Any, dialect: Ansi) -> None:
        self._model = model
        self._dialect = dialect
        self._columns = {int(at): ColumnSql(model.encoding, at, dialect) for at in model.used_columns}
        self._taken = functools.cache(self._write_taken)

    def helpers(self) -> dict[str, str]:
        """Sums that several outputs read, by the names of the columns that the query adds for them."""
        return {}

    @abc.abstractmethod
    def probability(self, label: int) -> str:
        """Or a regression's prediction."""

    def prediction(self, literals: list[str]) -> str:
        """One of the classes' literals. Asked only of a model with fixed scores."""
        raise NotImplementedError

    def whole(self, expression: str) -> str:
        """For an expression that stands alone in the SELECT."""
        is_long = len(expression) > _MOST_COMPILED_CHARACTERS
        return self._dialect.interpreted(expression) if is_long else expression

    def _double(self, number: float) -> str:
        return f"CAST({self._dialect.real(number)} AS {self._dialect.double})"

    def _routed(self, tree: Tree, node: int, value_of: Callable[[int], str], indent: str | None) -> str:
        """The value of a row's leaf, or NULL where the row spreads.

        One CASE runs down the largest branches and only the smaller ones nest, so that nesting grows with the
        logarithm of the tree's size and not with its depth.
        """
        choices = []
        while not tree.is_leaf[node]:
            *smaller, largest = _by_size(tree, node)
            for child in smaller:
                choices.append(
                    (self._taken(tree, child), self._routed(tree, child, value_of, indent and indent + "  "))
                )
            if tree.spreads[node]:
                choices.append((unless(self._taken(tree, largest)), "NULL"))
            node = largest
        return case(choices, value_of(node), indent)

    def _write_taken(self, tree: Tree, child: int) -> str:
        """True where the whole row goes from the child's parent to the child; otherwise false or unknown."""
        return self._columns[tree.column[tree.parent[child]]].meets(branch_condition(tree, self._model.encoding, child))


def _by_size(tree: Tree, node: int) -> list[int]:
    """Among equals, the child that takes missing values comes last, where ELSE spares it a longer condition."""
    with_missing = tree.first_child[node] + tree.missing_branch[node]
    return sorted(tree.children(node), key=lambda child: (tree.subtree_size[child], child == with_missing))


class TreeWriter(SqlWriter):
    def __init__(self, model: TreeModel, dialect: Ansi) -> None:
        super().__init__(model, dialect)
        self._tree = model.tree
        if self._tree.spreads.any() and self._tree.depth > MOST_BLENDED_DEPTH:
            raise refusal(
                f"it spreads rows with missing values over every branch, which nests SQL as deep as the tree, and its "
                f"depth of {self._tree.depth:,} passes the limit of {MOST_BLENDED_DEPTH}"
            )

    def whole(self, expression: str) -> str:
        is_deep = self._tree.spreads.any() and self._tree.depth > _MOST_DEPTH_IN_VALUES
        return expression if is_deep and self._dialect.name in ("ansi", "sqlite") else super().whole(expression)

    def prediction(self, literals: list[str]) -> str:
        predicted = self._model.choose(self._tree.probabilities)
        return self._routed(self._tree, 0, lambda leaf: literals[predicted[leaf]], "  ")

    def probability(self, label: int) -> str:
        routed = self._routed(self._tree, 0, lambda leaf: self._leaf_probability(leaf, label), "  ")
        # The blend reads every node, so it is kept for the rows that need it.
        return f"COALESCE({routed},\n  {self._blended(0, label)})" if self._tree.spreads.any() else routed

    def _blended(self, node: int, label: int) -> str:
        """The sum, over the branches, of the row's weight in a branch times the branch's probability."""
        tree, real = self._tree, self._dialect.real
        if tree.is_leaf[node]:
            return real(tree.probabilities[node, label])
        # The deepest term goes first, where its brackets cost a parser least.
        inner = [child for child in reversed(_by_size(tree, node)) if not tree.is_leaf[child]]
        leaves = [child for child in tree.children(node) if tree.is_leaf[child]]
        terms = []
        for child in inner:
            weight = [(self._taken(tree, child), "1"), (self._spread(node), real(tree.share[child]))]
            terms.append(f"{self._blended(child, label)}\n  * {case(weight, '0')}")
        if leaves:
            mean = real(float(tree.share[leaves] @ tree.probabilities[leaves, label]))
            choices = [(self._taken(tree, leaf), self._blended(leaf, label)) for leaf in leaves]
            terms.append(case([*choices, (self._spread(node), mean)], "0"))
        return f"({chained(' + ', terms)})"

    def _spread(self, node: int) -> str:
        tree = self._tree
        spreads_missing = tree.missing_branch[node] == EVERY_BRANCH
        if self._model.encoding.categorical[tree.column[node]] and tree.unseen_branch[node] == EVERY_BRANCH:
            listed = frozenset(tree.listed_categories(node)[0].tolist())
            return self._columns[tree.column[node]].meets(Condition(spreads_missing, categories=listed))
        return unless(self._columns[tree.column[node]].present()) if spreads_missing else NEVER

    def _leaf_probability(self, leaf: int, label: int) -> str:
        bayes, prior = self._tree.bayes, self._tree.probabilities[leaf]
        if not bayes or bayes.table_of_node[leaf] == NO_TABLE or not prior[label]:
            return self._dialect.real(prior[label])
        odds = [self._odds(bayes, leaf, other, label) for other in np.flatnonzero(prior).tolist() if other != label]
        return f"1 / ({chained(' + ', ['1', *odds])})"

    def _odds(self, bayes: BayesLeaves, leaf: int, label: int, against: int) -> str:
        """Naive Bayes as a product of ratios, since EXP is not in every SQLite."""
        real, prior = self._dialect.real, self._tree.probabilities[leaf]
        table = bayes.log_likelihood[bayes.table_of_node[leaf]]
        log_odds = table[:, label] - table[:, against]
        extreme = abs(np.log(prior[label]) - np.log(prior[against]))
        factors = [self._double(prior[label] / prior[against])]
        for position, column in self._columns.items():
            bands = bands_of(bayes, self._model.encoding, position)
            extreme += np.abs(log_odds[[bands.missing, *bands.cells]]).max()
            if extreme > _MOST_LOG_ODDS:
                raise refusal("the odds in a naive Bayes leaf can pass the range of a SQL number")
            if self._model.encoding.categorical[position]:
                tests = [column.among([category]) for category in range(len(bands.cells) - 1)]
            else:
                tests = [column.compared(edge, is_above=False) for edge in bands.edges.tolist()]
            choices = zip([*tests, column.present()], map(real, np.exp(log_odds[bands.cells])), strict=True)
            factors.append(case(choices, real(np.exp(log_odds[bands.missing]))))
        return chained("\n  * ", [factor for factor in factors if factor != real(1)])


class EnsembleWriter(SqlWriter):
    """A margin is a sum of CASE expressions, or a walk through tables."""

    _model: EnsembleModel

    def helpers(self) -> dict[str, str]:
        label = self._model.encoding.label
        if label.regression:
            return {"margin": self._margin(0)} if self._model.regression_loss.zero_width else {}
        return {f"margin_{name}": self._margin(at) for at, name in enumerate(label.classes)}

    def probability(self, label: int) -> str:
        model = self._model
        if width := model.regression_loss.zero_width:
            margin, real = f"{ROWS}.{self._dialect.identifier('margin')}", self._dialect.real
            return case([(f"{margin} > 0", margin), (f"{margin} < {real(-width)}", f"{margin} + {real(width)}")], "0")
        if model.encoding.label.regression:
            return f"EXP({self._margin(0)})" if model.is_logarithmic else self._margin(0)
        margins = [f"{ROWS}.{self._dialect.identifier(f'margin_{name}')}" for name in model.encoding.label.classes]
        own = margins.pop(label)
        return f"1 / ({chained(' + ', ['1', *(_bounded_exp(f'{other} - {own}') for other in margins)])})"

    def _margin(self, output: int) -> str:
        trees = self._model.trees.take(self._model.trees.output == output)
        tables = TREE_TABLES.get(self._dialect.name)
        if tables and len(trees.leaf) and self._model.size.nodes > _MOST_CASE_NODES:
            terms = [tables(trees, self._model.encoding, self._columns, self._dialect).summed()]
        else:
            terms = [self._leaf_value(tree.as_tree(self._model.encoding)) for tree in trees.each()]
        return chained("\n  + ", [*terms, self._double(self._model.baseline[output])])

    def _leaf_value(self, tree: Tree) -> str:
        value = self._routed(tree, 0, lambda leaf: self._dialect.real(tree.probabilities[leaf, 0]), indent=None)
        return f"CAST({value} AS {self._dialect.double})"


def _bounded_exp(power: str) -> str:
    most = _LARGEST_EXPONENT
    bounds = [(f"{power} > {most}", str(most)), (f"{power} < {-most}", str(-most))]
    return f"EXP({case(bounds, power)})"


class RulesWriter(SqlWriter):
    _model: RulesModel

    def __init__(self, model: RulesModel, dialect: Ansi) -> None:
        super().__init__(model, dialect)
        self._tests = [[self._passes(*pair) for pair in rule.conditions] for rule in model.rules]
        self._scores = np.array([rule.probabilities for rule in model.rules] or [model.prior])

    def prediction(self, literals: list[str]) -> str:
        return self._of_nearest([literals[predicted] for predicted in self._model.choose(self._scores)])

    def probability(self, label: int) -> str:
        model, real = self._model, self._dialect.real
        if not model.is_weighted:
            return self._of_nearest([real(score) for score in self._scores[:, label]])
        # A product, since EXP is not in every SQLite.
        odds = model.prior[1 - label] / model.prior[label]
        weights = [model.weights_for(rule, 1 - label) for rule in model.rules]
        if abs(math.log(odds)) + np.abs(np.log(weights)).max(axis=1).sum() > _MOST_LOG_ODDS:
            raise refusal("the odds of its weighted rules can pass the range of a SQL number")
        factors = [self._double(odds)]
        for rule, tests, (if_met, if_unmet) in zip(model.rules, self._tests, weights, strict=True):
            factors.append(case([(_at_least(rule.needed, tests), real(if_met))], real(if_unmet)))
        return "1 / (1 + {})".format(chained("\n  * ", factors))

    def _of_nearest(self, outcomes: list[str]) -> str:
        """Tries every rule whole, and then in ever smaller parts."""
        steps = sorted(
            (-_share(rule, passed), number, passed)
            for number, rule in enumerate(self._model.rules)
            for passed in range(bool(rule.conditions), rule.needed + 1)
        )
        choices = [(_at_least(passed, self._tests[number]), outcomes[number]) for _, number, passed in steps]
        return case(choices, outcomes[0], indent="  ")

    def _passes(self, position: int, condition: Condition) -> str:
        column = self._columns[position]
        if self._model.encoding.categorical[position]:
            return column.meets(condition)
        if condition.takes_no_value:
            return unless(column.present()) if condition.takes_missing else NEVER
        if condition.above is None or condition.at_most == math.inf:
            return column.meets(condition)
        return f"({column.meets(condition)} AND {column.meets(dataclasses.replace(condition, above=None))})"


def _share(rule: Rule, passed: int) -> float:
    return passed / rule.needed if rule.conditions else 1.0


def _at_least(count: int, tests: list[str]) -> str:
    if count == len(tests):
        return chained(" AND ", tests) or ALWAYS
    return any_of(tests) if count == 1 else f"{chained(' + ', [case([(test, '1')], '0') for test in tests])} >= {count}"


SQL_WRITERS: dict[str, type[SqlWriter]] = {"tree": TreeWriter, "ensemble": EnsembleWriter, "rules": RulesWriter}
