"""One dictionary's score, against that of a table."""

import collections
import datetime
import decimal
import functools
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from incdt_core import TreeClassifier, TreeRegressor
from incdt_core.models.cut_off import CutOff
from incdt_core.models.one_row import RowReader
from incdt_schemas import InputError
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind
from incdt_schemas.sources.frames import cells_to_arrow
from support.mixed import mixed
from support.random_models import random_ensemble, random_model, random_rows, random_rules

MODELS = {
    "tree": lambda: random_model(1, 200),
    "leaf": lambda: random_model(1, 1),
    "cut off": lambda: random_model(1, 40).with_cut_off(CutOff(1, 0.2)),
    "spreading": lambda: random_model(2, 40, spreads=True),
    "bayes": lambda: random_model(3, 9, bayes=True),
    "rules": lambda: random_rules(4, is_weighted=True),
    "ensemble": lambda: random_ensemble(5),
    "no trees": lambda: random_ensemble(5, 0),
}


@functools.cache
def boosted():
    return TreeClassifier("boosted", max_trees=20).fit(mixed(2000), "label")


@pytest.mark.parametrize("kind", MODELS)
def test_a_dictionary_scores_as_its_row_of_a_table_does(kind):
    model, table = MODELS[kind](), pa.Table.from_pylist(random_rows(300).to_pylist())
    as_json = json.loads(json.dumps(table.to_pylist(), default=lambda moment: moment.isoformat()))
    for rows in (table.to_pylist(), as_json):
        scores = [model.predict_proba_one(row) for row in rows]
        assert list(scores[0]) == model.classes
        np.testing.assert_allclose([list(each.values()) for each in scores], model.predict_proba(table), 1e-14)
        assert [model.predict_one(row) for row in rows] == model.predict(table)["prediction"].to_pylist()
    assert pickle.loads(pickle.dumps(model)).predict_proba_one(rows[0]) == scores[0]


@pytest.mark.parametrize("settings", [{}, {"learner": "boosted", "loss": "poisson", "max_trees": 20}])
def test_a_regression_gives_its_target(settings):
    estimator, rows = TreeRegressor(**settings).fit(mixed(2000, label="count"), "label"), mixed(50, 1)
    for scorer in (estimator, estimator.model_):
        assert [scorer.predict_one(row) for row in rows.to_pylist()] == pytest.approx(estimator.predict(rows), 1e-14)
    with pytest.raises(InputError, match="Call predict_one"):
        estimator.model_.predict_proba_one(rows.to_pylist()[0])


CELLS = [
    *(None, float("nan"), float("inf"), True, 0, 1, 7, -3, 7.0, 2.5, decimal.Decimal("2.50"), np.float32(0.1)),
    *("", " ", "NULL", "N/A", "NA", "7", "007", "+7", "7.0", "-2.5", "1e3", "1,5", "1.234", "TRUE", "yes", "No", "y"),
    *("gold", " gold", "Gold", "silver plus", "new-1", "it\u2019s", "01234", "1234", 1234, [1], {"a": 1}),
    *("2026-03-01", "2026-02-30", "2026-03-01T12:30", "2026-03-01 12:30:05.25", "2026-03-01T12:30:05Z", "20260301"),
    *("2026-03-01T12:30:05.123456789+05:30", "1969-12-31T23:59:59.5", "2026-W09-7", "31/01/2026", "01/02/2026"),
    *(datetime.date(2026, 3, 1), datetime.datetime(2026, 3, 1, 5), pd.Timestamp("2026-03-01 05:00", tz="Asia/Tokyo")),
    *(pd.NaT, pd.NA, np.datetime64("2026-03-01T05"), datetime.timedelta(hours=1)),
]
COLUMNS = [
    *(Column(name="x", kind=kind, source_kind=kind) for kind in Kind if kind is not Kind.CATEGORY),
    *(
        Column(name="x", kind=Kind.CATEGORY, source_kind=kind, categories=names)
        for kind, names in [
            (Kind.CATEGORY, ("gold", "silver plus ", "it's", "01234", "7.0", "2026-03-01 00:00:00")),
            (Kind.CATEGORY, ("Yes", "No")),
            (Kind.NUMBER, ("7", "1234", "2.5")),
            (Kind.BOOLEAN, ("true", "false")),
        ]
    ),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: f"{column.kind}{column.categories[:1]}")
def test_each_cell_is_read_or_refused_as_in_a_table(column):
    def outcome(read, cell):
        try:
            return str(float(read(cell)))
        except InputError:
            return "refused"

    reader = RowReader(Encoding(label=Label.of("label", pa.bool_(), []), columns=(column,)), [0])
    for cell in CELLS if column.kind is not Kind.EMPTY else CELLS[:9]:
        expected = outcome(lambda cell: column.values(column.conformed(cells_to_arrow([cell])))[0], cell)
        assert outcome(lambda cell: reader.values({"x": cell})[0], cell) == expected, repr(cell)


def test_a_model_needs_every_key_that_it_reads():
    model, row = boosted().model_, mixed(1).to_pylist()[0]
    misspelt = {key.replace("plan", "plans"): cell for key, cell in row.items()}
    for wrong in (misspelt, collections.defaultdict(int, misspelt)):
        with pytest.raises(InputError, match=r'no key "plan".*Did you mean "plans"'):
            model.predict_one(wrong)
    with pytest.raises(InputError, match=r"It also lacks .* for a missing value.$"):
        model.predict_one({"unheard of": 1})
    for wrong, message in (([1, 2], "not list"), (row | {"x": 10**400}, "too large"), (row | {"x": "a"}, '"x" holds')):
        with pytest.raises(InputError, match=message):
            model.predict_one(wrong)


def test_an_estimator_takes_an_absent_key_as_missing_unless_an_unknown_one_stands_in():
    estimator, row = boosted(), mixed(1).to_pylist()[0]
    absent = {key: cell for key, cell in row.items() if key != "plan"}
    assert estimator.predict_proba_one(absent) == estimator.predict_proba_one(row | {"plan": None, "request": 1})
    with pytest.raises(InputError, match='no key "plan"'):
        estimator.predict_one(absent | {"tariff": "plan 2"})


def test_while_learning_a_new_key_may_come_but_not_another_spelling():
    estimator = TreeClassifier()
    for row in range(300):
        estimator.learn_one({"support_calls": row % 2, "age": 1.5}, row % 2)
    assert estimator.predict_one({"support_calls": 1, "new": 1}) == 1
    with pytest.raises(InputError, match='no key "support_calls"'):
        estimator.predict_one({"supportCalls": 1, "age": 1.5})
