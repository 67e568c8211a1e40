"""A kind of model that is no tree goes through the store and the commands by its entries in their tables."""

import dataclasses
from types import SimpleNamespace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from incdt_core import load_model
from incdt_core.explain.explainer import EXPLAINERS, BaseExplainer, Explanation
from incdt_core.exports.sql_writers import SQL_WRITERS
from incdt_core.models.kinds import MODEL_KINDS
from incdt_core.models.model import Model, Size
from incdt_core.store.versions import ModelStore
from incdt_pipelines.reports.page import rendering
from incdt_pipelines.reports.page.model_sections import SUBJECTS
from incdt_pipelines.reports.page.subject import BaseSubject
from support.command import refuse, run, succeed, train
from support.tables import write

X = np.linspace(0.1, 0.9, 200)
TABLE = pa.table({"x": X, "label": X > 0.5})


class Slope(Model):
    """The second class's probability is the first column times a number."""

    kind = "slope"
    has_fixed_scores = False
    class_rows = np.array([100, 100])
    size = Size(1, 1, 0)
    tests_by_column = information_gained = np.ones(1, np.int64)
    reweighted = None

    def __init__(self, encoding, slope):
        super().__init__(encoding)
        self.slope = slope

    @classmethod
    def from_arrays(cls, encoding, arrays):
        return cls(encoding, arrays["slope"])

    def to_arrays(self):
        return {"slope": self.slope}

    def _deciding(self):
        return [], [self.slope]

    def score_values(self, values):
        return np.column_stack([1 - self.slope * values[0], self.slope * values[0]])

    def outline(self, positive, most_nodes=None):
        yield f"x times {self.slope[0]}"

    def html(self, title, positive=None):
        return title


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Version 1 is a tree, and version 2 a slope."""
    monkeypatch.setitem(MODEL_KINDS, Slope.kind, Slope)
    train(write(tmp_path / "rows.parquet", TABLE), tmp_path / "model")
    store = ModelStore(tmp_path / "model")
    trained = store.trained(store.manifest())
    store.publish(dataclasses.replace(trained, model=Slope(trained.model.encoding, np.array([0.75]))))
    return tmp_path / "model"


def test_it_is_stored_described_and_scored(model):
    assert load_model(model).predict_proba(TABLE)[:, 1] == pytest.approx(0.75 * X)
    assert "x times 0.75" in run("describe", "--model", model).out
    accuracy = np.mean((0.75 * X > 0.5) == (X > 0.5))
    assert succeed("evaluate", model.parent / "rows.parquet", "--model", model)["accuracy"] == pytest.approx(accuracy)


def test_its_own_class_explains_it(model, monkeypatch):
    class Explainer(BaseExplainer):
        def explain(self, values, probabilities, classes):
            rows = len(classes)
            return Explanation(pa.nulls(rows, pa.int64()), pa.array(["all"] * rows), np.zeros(rows), 0.75 * values)

    monkeypatch.setitem(EXPLAINERS, "slope", Explainer)
    succeed("predict", model.parent / "rows.parquet", "--model", model, "--explain", "--output", model.parent / "out")
    assert pq.read_table(model.parent / "out")["contribution_x"].to_numpy() == pytest.approx(0.75 * X)


def test_its_own_class_writes_its_sql(model, monkeypatch):
    writer = SimpleNamespace(helpers=dict, whole=str, probability=["1 - 0.75 * x", "0.75 * x"].__getitem__)
    monkeypatch.setitem(SQL_WRITERS, "slope", lambda model, dialect: writer)
    query = succeed("export", "--model", model, "--format", "sql")["text"]
    scored = duckdb.connect().register("input", TABLE).execute(query).fetchnumpy()
    assert scored["prediction"].tolist() == (0.75 * X > 0.5).tolist()


def test_its_own_sections_fill_its_report(model, monkeypatch):
    class Subject(BaseSubject):
        learnt_ranking = None

        def sections(self):
            return {"steepness": self.model.slope[0]}

    page = '{% extends "report.html" %}{% set base_rate = 0.5 %}{% block sections %}<{{ steepness }}>{% endblock %}'
    asset = rendering._asset
    monkeypatch.setattr(rendering, "_asset", lambda name: page if name == "slope.html" else asset(name))
    monkeypatch.setitem(SUBJECTS, "slope", Subject)
    succeed("report", model.parent / "rows.parquet", "--model", model, "--output", model.parent / "page.html")
    html = (model.parent / "page.html").read_text()
    assert "<0.75>" in html and "Confusion matrix" in html and "Changes since version 1" in html


def test_an_export_that_it_lacks_is_refused(model):
    assert "of the kind slope has no sql" in refuse("export", "--model", model, "--format", "sql")


def test_a_kind_that_this_release_lacks_is_refused(model, monkeypatch):
    monkeypatch.delitem(MODEL_KINDS, Slope.kind)
    assert "no model that this release knows" in refuse("describe", "--model", model)
