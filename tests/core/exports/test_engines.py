"""Exports against `Model.predict`, on the engines that they are for."""

import functools
import math
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
import sqlglot

from incdt_core.exports import onnx_operators, sql_writers
from incdt_core.exports.dialects import DIALECTS
from incdt_core.exports.onnx_graph import to_onnx
from incdt_core.exports.sql import to_sql
from incdt_core.exports.sql_writers import MOST_BLENDED_DEPTH
from incdt_core.models.tree import EVERY_BRANCH
from incdt_schemas.errors import InputError
from support import engines
from support.engines import TABLE, assert_agrees
from support.random_models import (
    AWKWARD_TEXT,
    POOLS,
    chain_model,
    model_of,
    random_ensemble,
    random_model,
    random_rows,
    random_rules,
)

KINDS = {
    "plain": {},
    "spreading": {"spreads": True},
    "bayes": {"bayes": True, "nodes": 14},
    "spreading bayes": {"spreads": True, "bayes": True, "nodes": 14},
}


@pytest.fixture(
    params=[
        "duckdb",
        "sqlite",
        pytest.param("postgresql, ansi", marks=pytest.mark.postgresql),
        pytest.param("postgresql", marks=pytest.mark.postgresql),
        "spark",
        "onnxruntime",
    ]
)
def scored(request, tmp_path):
    """Exports a model and scores rows with the export."""
    if request.param == "onnxruntime":
        return lambda model, rows: engines.in_onnxruntime(to_onnx(model, "1", 1), rows, model.output_names)
    if request.param == "spark":
        run = functools.partial(engines.in_spark, request.getfixturevalue("spark"), tmp_path)
    elif request.param.startswith("postgresql"):
        run = functools.partial(engines.in_postgresql, request.getfixturevalue("postgresql"))
    else:
        run = {"duckdb": engines.in_duckdb, "sqlite": engines.in_sqlite}[request.param]
    dialect = DIALECTS.get(request.param, DIALECTS["ansi"])
    return lambda model, rows: run(to_sql(model, dialect, TABLE), rows)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_random_rules_agree_on_every_row(scored, is_weighted):
    for seed, count in enumerate([0, 1, 4, 12, 12]):
        model, rows = random_rules(seed, is_weighted=is_weighted, count=count), random_rows(400, seed)
        assert_agrees(scored(model, rows), model.predict(rows))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.some_cases
def test_random_trees_agree_on_every_row(scored, kind):
    for seed in range(3):
        model, rows = random_model(seed, **KINDS[kind]), random_rows(600, seed)
        assert_agrees(scored(model, rows), model.predict(rows))


@pytest.mark.parametrize("count", [0, 40])
def test_random_ensembles_agree_on_every_row(scored, count, monkeypatch):
    monkeypatch.setattr(sql_writers, "_MOST_CASE_NODES", 0)
    monkeypatch.setattr(onnx_operators, "_BLOCK_CELLS", 1000)
    model, rows = random_ensemble(0, count), random_rows(301)
    assert_agrees(scored(model, rows), model.predict(rows))


@pytest.mark.postgresql
@pytest.mark.parametrize("dialect", ["ansi", "postgresql"])
def test_postgresql_has_no_long_expression_to_compile(postgresql, dialect):
    """A verbose plan shows every expression that the JIT may take, and none of those in VALUES."""
    for model in (random_ensemble(0, 200), random_model(0, 3000), random_model(0, 500, spreads=True)):
        query = to_sql(model, DIALECTS[dialect], TABLE)
        with engines.postgresql_with(postgresql, random_rows(1)) as cursor:
            plan = cursor.execute(f"EXPLAIN VERBOSE {query}").fetchall()
        assert len(query) > 100_000 > 10_000 > len(str(plan))


def test_bigquery_takes_a_thousand_trees_as_tables_that_agree_once_translated(monkeypatch):
    pools = {name: POOLS[name] for name in ("count", "flag", "day", "code", "zoned")}
    large = random_ensemble(0, 1000, classes=["a", "b"], pools=pools, most_leaves=80)
    assert large.size.leaves > 40_000
    assert len(to_sql(large, DIALECTS["bigquery"], TABLE)) < 1_024_000
    monkeypatch.setattr(sql_writers, "_MOST_CASE_NODES", 0)
    model, rows = random_ensemble(1, 12, classes=["a", "b"], pools=pools, most_leaves=9), random_rows(100, pools=pools)
    assert_agrees(engines.in_duckdb_as_bigquery(to_sql(model, DIALECTS["bigquery"], TABLE), rows), model.predict(rows))


def test_each_kind_of_column_agrees_on_each_of_its_values(scored):
    for name, pool in POOLS.items():
        model = random_model(0, 60, spreads=True, classes=["a", "b"], pools={name: pool})
        rows = random_rows(150, pools={name: pool})
        assert_agrees(scored(model, rows), model.predict(rows))


def test_classes_that_tie_but_for_rounding_give_the_first(scored):
    counts, shares = [[5, 5], [1, 2], [4, 3]], [1, 3 / 10, 7 / 10]
    split = {"column": 0, "child_count": 2, "missing_branch": EVERY_BRANCH}
    model = model_of(chain_model(1).encoding, [split, {}, {}], shares, counts)
    first, second = (model.tree.probabilities[1:].T * shares[1:]).sum(axis=1)
    assert first < second
    rows = pa.table({"row": [0], "x": [math.nan]})
    assert model.predict(rows)["prediction"].to_pylist() == [0]
    assert_agrees(scored(model, rows), model.predict(rows))


@pytest.mark.parametrize("classes", [[True, False], [-1, 7, 2**40], [0.1, 2.0], ["only"]])
def test_predictions_keep_the_type_of_the_label(scored, classes):
    model, rows = random_model(1, 9, classes=classes), random_rows(50)
    assert_agrees(scored(model, rows), model.predict(rows))


def test_a_tree_of_one_leaf(scored):
    model, rows = random_model(0, 1), random_rows(5)
    assert_agrees(scored(model, rows), model.predict(rows))


def test_a_tree_deeper_than_a_thousand(scored):
    model, values = chain_model(1200), [None, math.nan, *np.arange(-1, 1202, 3.5)]
    rows = pa.table({"row": range(len(values)), "x": values})
    assert_agrees(scored(model, rows), model.predict(rows))


def test_a_deep_tree_that_spreads_rows(scored):
    model, rows = chain_model(50, EVERY_BRANCH), pa.table({"row": range(4), "x": [None, 0, 17.5, 99]})
    assert_agrees(scored(model, rows), model.predict(rows))


def test_sqlite_takes_the_depth_that_the_manual_promises():
    model, rows = chain_model(60, EVERY_BRANCH), pa.table({"row": range(3), "x": [None, 0, 17.5]})
    assert_agrees(engines.in_sqlite(to_sql(model, DIALECTS["ansi"], TABLE), rows), model.predict(rows))


def test_sql_names_its_limit_on_depth_and_onnx_has_none():
    rows = pa.table({"row": range(3), "x": [None, 0, 1100.5]})
    model = chain_model(MOST_BLENDED_DEPTH, EVERY_BRANCH)
    assert_agrees(engines.in_duckdb(to_sql(model, DIALECTS["ansi"], TABLE), rows), model.predict(rows))
    model = chain_model(1200, EVERY_BRANCH)
    with pytest.raises(InputError, match="depth of 1,200 passes the limit of 150"):
        to_sql(model, DIALECTS["ansi"], TABLE)
    assert_agrees(engines.in_onnxruntime(to_onnx(model, "1", 1), rows, model.output_names), model.predict(rows))


@pytest.mark.parametrize("engine", [engines.in_duckdb, engines.in_sqlite])
def test_ten_thousand_nodes(engine):
    model, rows = random_model(0, 10_000, classes=["a", "b"]), random_rows(300)
    assert_agrees(engine(to_sql(model, DIALECTS["ansi"], TABLE), rows), model.predict(rows))


def test_the_query_returns_the_tables_columns_and_then_those_of_predict():
    model, rows = random_model(0, 20), random_rows(5)
    found = engines.in_duckdb(to_sql(model, DIALECTS["ansi"], TABLE), rows)
    assert found.column_names == rows.column_names + model.output_names


@pytest.mark.parametrize("kind", KINDS)
def test_bigquery_sql_parses_and_agrees_once_translated_for_duckdb(kind):
    """The nearest that a test comes to BigQuery. NaN is left out, since DuckDB orders it and BigQuery does not."""
    pools = {
        "it's <b>": POOLS['<script>"'],
        **{name: POOLS[name] for name in ("count", "flag", "day", "code", "zoned")},
    }
    model, rows = random_model(2, **KINDS[kind], classes=["<=50K", "o'k"], pools=pools), random_rows(300, pools=pools)
    (query,) = sqlglot.parse(to_sql(model, DIALECTS["bigquery"], TABLE), read="bigquery")
    texts = {literal.this for literal in query.find_all(sqlglot.exp.Literal) if literal.is_string}
    assert texts & set(AWKWARD_TEXT)
    assert_agrees(engines.in_duckdb(query.sql("duckdb"), rows), model.predict(rows))


def test_an_ensemble_in_onnx_takes_no_row_or_one():
    model = random_ensemble(0)
    for rows in map(random_rows, (0, 1)):
        assert_agrees(engines.in_onnxruntime(to_onnx(model, "1", 1), rows, model.output_names), model.predict(rows))


def test_onnx_takes_no_rows_and_names_other_classes_as_text():
    model = random_model(0, spreads=True, bayes=True, classes=[date(2026, 1, 1), date(2026, 1, 2)])
    content = to_onnx(model, "1", 1)
    assert engines.in_onnxruntime(content, random_rows(0), model.output_names).num_rows == 0
    found = engines.in_onnxruntime(content, random_rows(50), model.output_names)
    assert set(found["prediction"].to_pylist()) == {"2026-01-01", "2026-01-02"}


@pytest.mark.parametrize(
    ("dialect", "options", "reason"),
    [
        ("ansi", {"classes": ["yes", "Yes"]}, "would have one name"),
        ("postgresql", {"classes": ["a" * 60 + "b", "a" * 60 + "c"]}, "would have one name"),
        ("ansi", {"pools": {"prediction": POOLS["count"]}}, "would have one name"),
        ("ansi", {"pools": {"": POOLS["count"]}}, "name is empty"),
        ("ansi", {"pools": {"x": (pa.array(["a\0", "b"]), True)}}, "NUL"),
        ("ansi", {"pools": {"x": (pa.array([math.inf, 1.0]), True)}}, "no literal"),
        ("ansi", {"classes": [math.inf, 1.0]}, "no literal"),
        ("spark", {"classes": ["${a}", "b"]}, "Spark cannot take"),
        ("bigquery", {}, "BigQuery does not allow"),
        ("bigquery", {"nodes": 30_000, "classes": ["a", "b"], "pools": {"x": POOLS["count"]}}, "1,024,000 characters"),
        ("ansi", {"nodes": 3, "bayes": True, "pools": {f"x{at}": POOLS["count"] for at in range(1000)}}, "range"),
        ("onnx", {"pools": {"probabilities": POOLS["count"]}}, "cannot have the name"),
        ("onnx", {"pools": {"x": (pa.array(["<missing>", "b"]), True)}}, "marks missing text"),
    ],
)
def test_what_a_format_cannot_express_is_refused_with_the_reason(dialect, options, reason):
    model = random_model(0, **options)
    with pytest.raises(InputError, match=reason):
        to_onnx(model, "1", 1) if dialect == "onnx" else to_sql(model, DIALECTS[dialect], TABLE)
