import numpy as np
import pyarrow.parquet as pq
import pytest

from incdt_core.explain.explainer import RulesExplainer
from incdt_core.exports.text import to_rules
from incdt_core.models.rules_model import RulesModel
from incdt_core.store.versions import ModelStore
from support.command import refuse, run, succeed, train
from support.random_models import random_rows, random_rules
from support.tables import generated, write

each_way = pytest.mark.parametrize("is_weighted", [False, True])


@each_way
@pytest.mark.parametrize("count", [0, 12])
def test_arrays_give_the_same_model(is_weighted, count):
    model, rows = random_rules(0, is_weighted=is_weighted, count=count), random_rows(300)
    copy = RulesModel.from_arrays(model.encoding, model.to_arrays())
    assert copy.fingerprint == model.fingerprint != random_rules(1, is_weighted=is_weighted).fingerprint
    assert np.array_equal(copy.predict_proba(rows), model.predict_proba(rows))


@pytest.mark.parametrize("name", ["column", "category", "category_count", "length", "probabilities", "prior", "if_met"])
def test_a_damaged_array_is_refused(name):
    model = random_rules(0, is_weighted=True)
    arrays = model.to_arrays()
    for damaged in (arrays[name][1:], arrays[name].astype(np.float32), 0 * arrays[name] - 5):
        with pytest.raises(ValueError):
            RulesModel.from_arrays(model.encoding, arrays | {name: damaged})


@each_way
@pytest.mark.parametrize("count", [0, 12])
@pytest.mark.parametrize("explained", [0, 1])
def test_contributions_sum_to_the_probability(is_weighted, count, explained):
    model, rows = random_rules(2, is_weighted=is_weighted, count=count), random_rows(300)
    table = RulesExplainer(model, explained).predict(rows)
    parts = [table[name].to_numpy() for name in table.column_names if name.startswith(("baseline", "contribution_"))]
    assert sum(parts) == pytest.approx(model.predict_proba(rows)[:, explained])


@each_way
def test_class_weights_multiply_the_probabilities(is_weighted):
    model, rows = random_rules(3, is_weighted=is_weighted), random_rows(100)
    weighted = model.predict_proba(rows) * [1, 9]
    assert model.reweighted(np.array([1, 9])).predict_proba(rows) == pytest.approx(weighted / weighted.sum(1)[:, None])


@each_way
def test_text_stays_text(is_weighted):
    model = random_rules(0, is_weighted=is_weighted, count=40)
    assert all(line[:2] in ("", "# ", "Ru", "  ") for line in to_rules(model, "title").splitlines())
    assert "<script>" not in model.html("title") and "&lt;" in model.html("title")


@pytest.mark.parametrize("learner", ["stagger", "aq11"])
def test_every_command_takes_it(learner, tmp_path):
    path, model = write(tmp_path / "t.parquet", generated("stagger", 1000, concepts="1")), tmp_path / "model"
    assert train(path, model, learner=learner)["kind"] == "rules"
    assert ModelStore(model).manifest().format == 3
    assert f"{learner} list of rules from 1,000 rows" in run("describe", "--model", model).out
    assert "\n  IF   " in succeed("export", "--model", model, "--format", "rules")["text"]
    assert "no tree to draw" in refuse("export", "--model", model, "--format", "dot")
    succeed("predict", path, "--model", model, "--explain", "--output", tmp_path / "out")
    assert any("size is" in rule for rule in pq.read_table(tmp_path / "out")["rule"].to_pylist())
    succeed("report", path, "--model", model, "--output", tmp_path / "page.html")
    assert "Rule 0" in (page := (tmp_path / "page.html").read_text()) and "Confusion matrix" in page
