"""Exports of boosted trees and of regression trees, run by other engines."""

import functools

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest

from incdt_core import TreeClassifier, TreeRegressor
from incdt_core.exports.dialects import DIALECTS
from incdt_core.exports.onnx_graph import to_onnx
from incdt_core.exports.sql import to_sql
from incdt_core.exports.text import to_rules
from support import engines
from support.mixed import mixed

CASES = {
    "two classes": ("two", {"learner": "boosted", "sampling_rates": {"false": 0.5}}),
    "three classes": ("three", {"learner": "boosted"}),
    "no trees": ("two", {"learner": "boosted", "columns": ["z"], "max_trees": 1, "learning_rate": 1e-9}),
    "amounts": ("amount", {"learner": "boosted"}),
    "counts": ("count", {"learner": "boosted", "loss": "poisson"}),
    "one tree": ("amount", {}),
}
ROWS = pa.concat_tables([mixed(300, 1), pa.table([[np.nan], [99], ["new"], [None], [True]], mixed(1).schema)])
ROWS = ROWS.append_column("row", [range(ROWS.num_rows)])


@functools.cache
def model_of(case):
    label, settings = CASES[case]
    settings = {"max_trees": 60, **settings} if settings else settings
    estimator = TreeRegressor if label in ("amount", "count") else TreeClassifier
    return estimator(**settings).fit(mixed(6000, label=label), "label").model_


def assert_same(found, model):
    expected = model.predict(ROWS)
    if model.classes:
        engines.assert_agrees(found, expected)
    else:
        np.testing.assert_allclose(found["prediction"], expected["prediction"], rtol=1e-12)


@pytest.mark.parametrize("engine", [engines.in_duckdb, engines.in_sqlite])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.some_cases
def test_sql_equals_predict(case, engine):
    assert_same(engine(to_sql(model_of(case), DIALECTS["ansi"], engines.TABLE), ROWS), model_of(case))


@pytest.mark.postgresql
@pytest.mark.parametrize("case", CASES)
def test_postgresql_equals_predict(case, postgresql):
    query = to_sql(model_of(case), DIALECTS["postgresql"], engines.TABLE)
    assert_same(engines.in_postgresql(postgresql, query, ROWS), model_of(case))


@pytest.mark.parametrize("case", CASES)
def test_onnx_equals_predict(case):
    model = model_of(case)
    onnx.checker.check_model(content := to_onnx(model, "1", 1), full_check=True)
    prediction, *others = onnxruntime.InferenceSession(content).run(None, model.onnx_inputs(ROWS))
    assert_same(pa.table([prediction, *(others[0].T if others else ())], names=model.output_names), model)


def test_rules_list_every_leaf_of_every_tree():
    assert to_rules(model := model_of("amounts"), "title").count("THEN ADD") == model.size.leaves
    assert to_rules(model := model_of("one tree"), "title").count("THEN label is") == model.size.leaves
