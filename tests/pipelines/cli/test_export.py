"""`incdt export` on trained models, against what `incdt predict` writes."""

import functools
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from incdt_core import TreeClassifier, load_model
from incdt_core.exports.text import to_dot, to_rules
from incdt_core.learners.registry import LEARNERS
from incdt_schemas.errors import InputError
from support import command, engines, tables
from support.command import run, succeed
from support.engines import TABLE, assert_agrees
from support.random_models import chain_model, random_model
from support.service_fixtures import program

SETTINGS = {"hoeffding": {}, "c45": {}, "vfdt": {"leaves": "naive-bayes", "tau": 0.1}}
CONTRACT, MONTHLY, CHURNED = "x'); DROP", '<script>"é"\\&lt;', "it's <b>"


def customers(rows, seed):
    table = tables.generated("customers", rows, seed, churn_rate=0.25, months=1).drop_columns(["customer_id"])
    renamed = {"monthly": MONTHLY, "churned": CHURNED}
    for name in ("contract", "label"):
        values = pa.array([renamed.get(value, value) for value in table[name].to_pylist()])
        table = table.set_column(table.column_names.index(name), name, values)
    return table.rename_columns({"contract": CONTRACT})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model of each learner, and rows with gaps in every column and an unseen category."""
    folder, random = tmp_path_factory.mktemp("exports"), np.random.default_rng(0)
    path, rows = tables.write(folder / "train.parquet", customers(4000, 0)), customers(1500, 1).to_pydict()
    rows[CONTRACT][::9] = ["unseen"] * len(rows[CONTRACT][::9])
    gappy = {name: pa.array(values, mask=random.random(1500) < 0.05) for name, values in rows.items()}
    tables.write(folder / "rows.parquet", {"row": range(1500), **gappy})
    for learner, settings in SETTINGS.items():
        assert command.train(path, folder / learner, "--learner", learner, **settings)["nodes"] > 1
    return folder


def exported(model, form, *arguments):
    outcome = command.run("export", "--model", model, "--format", form, *arguments)
    assert outcome.status == 0, outcome.err
    return outcome.out


@pytest.mark.postgresql
@pytest.mark.parametrize("learner", SETTINGS)
def test_every_engine_agrees_with_predict(folder, learner, postgresql, tmp_path):
    model, rows = folder / learner, pq.read_table(folder / "rows.parquet")
    command.succeed("predict", folder / "rows.parquet", "--model", model, "--output", tmp_path / "out")
    expected, query = pq.read_table(tmp_path / "out"), exported(model, "sql", "--table", TABLE)
    assert_agrees(engines.in_duckdb(query, rows), expected)
    assert_agrees(engines.in_sqlite(query, rows), expected)
    query = exported(model, "sql", "--table", f"pg_temp.{TABLE}", "--dialect", "postgresql")
    assert_agrees(engines.in_postgresql(postgresql, query, rows), expected)
    written = command.succeed("export", "--model", model, "--format", "onnx", "--output", tmp_path / "model.onnx")
    content = (tmp_path / "model.onnx").read_bytes()
    assert written["bytes"] == len(content)
    assert_agrees(engines.in_onnxruntime(content, rows, expected.column_names), expected)


@pytest.mark.parametrize("learner", sorted(LEARNERS.keys() - SETTINGS.keys()))
def test_every_other_learner_is_exported_and_reported(folder, learner, tmp_path):
    model, rows = tmp_path / "model", pq.read_table(folder / "rows.parquet")
    command.train(tables.write(tmp_path / "train.parquet", customers(1000, 0)), model, "--learner", learner)
    expected = load_model(model).predict(rows)
    assert_agrees(engines.in_sqlite(exported(model, "sql", "--table", TABLE), rows), expected)
    exported(model, "onnx", "--output", tmp_path / "model.onnx")
    assert_agrees(engines.in_onnxruntime((tmp_path / "model.onnx").read_bytes(), rows, expected.column_names), expected)
    command.succeed("report", "--model", model, "--output", tmp_path / "report.html")
    assert f"{learner} {load_model(model).noun}" in (tmp_path / "report.html").read_text()


def test_standard_output_is_utf8_in_any_locale(folder):
    arguments = command.command_line("export", "--model", folder / "c45", "--format", "sql")
    printed = subprocess.run(arguments, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}, check=True)
    assert printed.stdout.decode() == exported(folder / "c45", "sql")
    assert MONTHLY in printed.stdout.decode()


def test_rules_have_each_leaf_with_its_probabilities(folder, tmp_path):
    text = exported(folder / "hoeffding", "rules")
    rules = {int(leaf): rule for leaf, rule in re.findall(r"^Leaf (\d+):.*\n((?:  .*\n)+)", text, re.MULTILINE)}
    assert len(rules) == command.succeed("describe", "--model", folder / "hoeffding")["leaves"]
    command.succeed(
        "predict", folder / "rows.parquet", "--model", folder / "hoeffding", "--explain", "--output", tmp_path
    )
    for row in pq.read_table(tmp_path).to_pylist():
        assert f'THEN label is "{row["prediction"]}"' in rules[row["leaf"]]
        assert f'"{CHURNED}" {row[f"probability_{CHURNED}"]:.6g}' in rules[row["leaf"]]


def test_text_cannot_start_a_line_of_rules():
    lines = to_rules(random_model(0, 300), "title").splitlines()
    assert any("line\\nbreak" in line for line in lines)
    assert all(re.match(r"$|# |Leaf \d+: |  (IF|AND|THEN|WITH) ", line) for line in lines)


def test_graphviz_draws_every_node_and_keeps_text_as_text(folder):
    drawn = subprocess.run(
        [program("dot"), "-Tsvg"], input=exported(folder / "c45", "dot").encode(), capture_output=True, check=True
    )
    root = ElementTree.fromstring(drawn.stdout)
    nodes = [group for group in root.iterfind(".//{*}g") if group.get("class") == "node"]
    assert len(nodes) == command.succeed("describe", "--model", folder / "c45")["nodes"]
    texts = " ".join(text.text for text in root.iterfind(".//{*}text"))
    assert f'{CONTRACT} is "<script>\\"é\\"\\\\&lt;"' in texts
    assert CHURNED in texts


def test_rules_and_dot_take_any_depth():
    model = chain_model(1200)
    assert "  IF   1198 < x <= 1199\n" in to_rules(model, "title")
    assert to_dot(model, "1", "title").count(" -> ") == 2400


def test_rules_refuse_bayes_leaves_and_dot_marks_them():
    model = random_model(0, 9, bayes=True)
    with pytest.raises(InputError, match="naive Bayes"):
        to_rules(model, "title")
    assert to_dot(model, "no", "title").count("naive Bayes") == len(model.tree.bayes.log_likelihood)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["onnx"], "--output"),
        (["rules", "--table", "t"], "for --format sql"),
        (["sql", "--dialect", "postgres"], 'Did you mean "postgresql"'),
        (["sql", "--table", "a..b"], "not a table's name"),
        (["sql", "--table", ""], "not a table's name"),
        (["sql", "--output", "."], "is a folder"),
        (["sql", "--version", "9"], "no version 9"),
    ],
)
def test_bad_usage_is_refused(folder, arguments, reason):
    assert reason in command.refuse("export", "--model", folder / "hoeffding", "--format", *arguments)


def test_onnx_without_its_package_says_what_to_install(folder, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "incdt_core.exports.onnx_graph", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    arguments = ("--model", folder / "hoeffding", "--format", "onnx", "--output", tmp_path / "model.onnx")
    assert "pip install onnx" in command.refuse("export", *arguments)


@pytest.mark.parametrize("learner", ["boosted", "stagger"])
def test_descriptions_and_exports_speak_of_the_positive_class_where_it_is_the_first(tmp_path, learner):
    rows = pa.table({"row": range(600), "plan": ["a", "b", "b"] * 200, "label": ["churned", "stayed", "stayed"] * 200})
    estimator = TreeClassifier(learner, ignore=["row"], **{"max_trees": 3} if learner == "boosted" else {})
    estimator.fit(rows, "label").save(tmp_path)
    exported = functools.partial(succeed, "export", "--model", tmp_path, "--format")
    rules, risk = exported("rules")["text"], estimator.predict_proba(rows)[:, 0]
    assert "churned" in rules
    assert "stayed" not in rules + run("describe", "--model", tmp_path).out.partition("all rows")[2]
    exported("onnx", "--output", tmp_path / "m.onnx")
    assert {each.key: each.value for each in onnx.load(tmp_path / "m.onnx").metadata_props}["positive"] == '"churned"'
    if learner == "stagger":
        assert 0.4 < float(re.search(r"start at ([\d.]+)\.", rules)[1]) < 0.6
        return
    steps = re.findall(r'(?:Start .* at|IF plan is (?:"a"|not "b") THEN ADD) (\S+)', rules)
    assert sum(map(float, steps)) == pytest.approx(np.log(risk[0] / (1 - risk[0])))
    for query in (exported("sql", "--table", engines.TABLE)["text"], estimator.to_sql(engines.TABLE)):
        np.testing.assert_allclose(engines.in_duckdb(query, rows)["margin_churned"], np.log(risk / (1 - risk)))
