import math

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from incdt_core.explain.explainer import TreeExplainer
from incdt_core.models.conditions import plain_words
from incdt_core.models.tree import EVERY_BRANCH, BayesLeaves
from incdt_core.models.tree_description import NodeRules
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind
from incdt_transforms import Predict
from support import command, tables
from support.random_models import chain_model, model_of, random_model, random_rows


def naive_explanation(model, values, label, node=0, weight=1.0):
    """The leaves that a row reaches, and each column's contribution."""
    tree, contributions = model.tree, np.zeros(len(values))
    if tree.is_leaf[node]:
        return [node], contributions
    value = values[tree.column[node]]
    if math.isnan(value):
        branch = tree.missing_branch[node]
    elif model.encoding.categorical[tree.column[node]]:
        branch = dict(zip(*tree.listed_categories(node), strict=True)).get(value, tree.unseen_branch[node])
    else:
        branch = int(value > tree.threshold[node])
    leaves = []
    for child in tree.children(node) if branch == EVERY_BRANCH else [tree.children(node)[branch]]:
        part = weight * tree.share[child] if branch == EVERY_BRANCH else weight
        below, added = naive_explanation(model, values, label, child, part)
        leaves += below
        contributions += added
        contributions[tree.column[node]] += part * (tree.probabilities[child, label] - tree.probabilities[node, label])
    return leaves, contributions


def contributions_of(explained):
    return np.column_stack([explained[name] for name in explained.column_names if name.startswith("contribution_")])


def meets(column, condition, value):
    if math.isnan(value):
        return condition.takes_missing
    return (
        (value in condition.categories) != condition.is_complement if column.is_categorical else condition.holds(value)
    )


@pytest.mark.parametrize("spreads", [False, True])
def test_leaves_and_contributions_match_a_naive_walk(spreads):
    model, rows = random_model(3, spreads=spreads), random_rows(400)
    explained = TreeExplainer(model, 1).predict(rows)
    naive = [naive_explanation(model, values, 1) for values in model.encoding.values(rows).T]
    assert explained["leaf"].to_pylist() == [leaves[0] if len(leaves) == 1 else None for leaves, _ in naive]
    assert bool(explained["leaf"].null_count) == spreads
    np.testing.assert_allclose(contributions_of(explained), [row[model.used_columns] for _, row in naive], atol=1e-14)


@pytest.mark.parametrize("explained_class", [None, 0])
@pytest.mark.parametrize("spreads", [False, True])
@pytest.mark.parametrize("bayes", [False, True])
def test_the_baseline_and_contributions_sum_to_the_score(explained_class, spreads, bayes):
    model, rows = random_model(4, spreads=spreads, bayes=bayes), random_rows(1000)
    explained, probabilities = TreeExplainer(model, explained_class).predict(rows), model.predict_proba(rows)
    total = explained["baseline"].to_numpy() + contributions_of(explained).sum(axis=1)
    np.testing.assert_allclose(
        total, probabilities.max(axis=1) if explained_class is None else probabilities[:, 0], atol=1e-9
    )
    assert explained.select(model.output_names) == model.predict(rows)


@pytest.mark.parametrize("spreads", [False, True])
def test_a_row_meets_the_rule_of_its_own_leaf_and_of_no_other(spreads):
    model, rows = random_model(5, spreads=spreads), random_rows(200)
    rules, columns = NodeRules(model.tree, model.encoding), model.encoding.columns
    leaves = TreeExplainer(model, 0).predict(rows)["leaf"].to_pylist()
    for values, own in zip(model.encoding.values(rows).T, leaves, strict=True):
        met = [
            leaf
            for leaf in np.flatnonzero(model.tree.is_leaf)
            if all(meets(columns[at], condition, values[at]) for at, condition in rules.conditions(leaf).items())
        ]
        assert met == ([] if own is None else [own])


def test_a_rule_merges_a_columns_tests_and_names_missing_values_where_the_row_has_one():
    explained = TreeExplainer(chain_model(1200), 1).predict(pa.table({"x": [-5, 1100.5, 9999, None]}))
    assert explained["rule"].to_pylist() == ["x <= 0", "1100 < x <= 1101", "x > 1199", "(x > 1199 or missing)"]
    explained = TreeExplainer(chain_model(3, EVERY_BRANCH), 1).predict(pa.table({"x": [math.nan]}))
    assert explained["rule"].to_pylist() == ["x is missing, so every branch counts"]


def test_conditions_on_categories_in_rules_and_in_plain_words():
    plan = Column(
        name="plan", kind=Kind.CATEGORY, source_kind=Kind.CATEGORY, categories=["a", "b", "c", "d"], has_missing=True
    )
    test = {"column": 0, "child_count": 2, "missing_branch": 1, "unseen_branch": 1}
    tests = [
        test | {"category": [0], "category_branch": [0]},
        {},
        test | {"category": [0, 1, 2], "category_branch": [0, 0, 0]},
        {},
        {},
    ]
    model = model_of(
        Encoding(label=Label.of("y", pa.string(), "ny"), columns=[plan]), tests, [1, *[0.5] * 4], [[1, 1]] * 5
    )
    rules = NodeRules(model.tree, model.encoding)
    assert [(*rules.clauses(node), plain_words(plan, rules.conditions(node)[0])) for node in range(1, 5)] == [
        ('plan is "a"', "is a"),
        ('(plan is not "a" or missing)', "is not a, or missing"),
        ('plan is in {"b", "c"}', "is b or c"),
        ('(plan is "d" or missing)', "is d, or missing"),
    ]
    explained = TreeExplainer(model, 1).predict(pa.table({"plan": ["d", "new"]}))
    assert explained["rule"].to_pylist() == ['(plan is "d" or missing)', '(plan is not in {"a", "b", "c"} or missing)']
    assert '└─ plan is "d" or missing' in list(model.outline("y"))[-1]


def test_a_bayes_leaf_credits_columns_in_proportion_to_their_log_odds():
    columns = [Column(name=name, kind=Kind.NUMBER, source_kind=Kind.NUMBER) for name in "abc"]
    encoding = Encoding(label=Label.of("y", pa.string(), "ny"), columns=columns)
    log_odds = np.array([[[-1, 1], [0, -0.5], [-3, -3]]], np.float64)
    bayes = BayesLeaves(np.zeros(1, np.int32), np.repeat(np.arange(3, dtype=np.int32), 2), log_odds)
    explained = TreeExplainer(model_of(encoding, [{}], [1], [[1, 1]], bayes), 1).predict(
        pa.table(dict.fromkeys("abc", (1,)))
    )
    change = 1 / (1 + math.exp(-1.5)) - 0.5
    np.testing.assert_allclose(contributions_of(explained), [[change * 2 / 1.5, change * -0.5 / 1.5, 0]])


def test_the_command_and_the_transform_explain_the_positive_class(tmp_path):
    rows = tables.generated("customers", 6000, churn_rate=0.2).append_column("rule", pa.nulls(6000, pa.int8()))
    path, model = tables.write(tmp_path / "rows.parquet", rows), tmp_path / "model"
    command.train(path, model)
    arguments = (path, "--model", model, "--explain", "--output", tmp_path / "out", "--keep")
    assert '"rule"' in command.refuse("predict", *arguments, "rule")
    command.succeed("predict", *arguments, "customer_id")
    written = pq.read_table(tmp_path / "out")
    assert set(written["explained_class"].to_pylist()) == {"churned"}
    total = written["baseline"].to_numpy() + contributions_of(written).sum(axis=1)
    np.testing.assert_allclose(total, written["probability_churned"], atol=1e-12)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        explained = pipeline | beam.Create([rows.slice(0, 20)]) | Predict(model, keep="customer_id", explain=True)
        assert_that(
            explained | beam.FlatMap(lambda table: table.to_pylist()), equal_to(written.slice(0, 20).to_pylist())
        )
