"""Exports of models with derived features take the raw columns, and equal `predict`."""

import functools
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
import sqlglot

from incdt_core import TreeClassifier
from incdt_core.exports.dialects import DIALECTS
from incdt_core.exports.onnx_graph import to_onnx
from incdt_core.exports.sql import to_sql
from incdt_schemas.columns.derived.derivation import Transform
from incdt_schemas.errors import InputError
from support import engines
from support.days import replaced
from support.engines import TABLE, assert_agrees
from support.orders import orders

EVERYTHING = ("dates", "values", "amounts", "words")
AWKWARD_NOTES = ["", " ", "BROKEN\tbroken\nİ ΣΟΣ", "it's \\ 100% ${x}", "broken " * 3000, "很差很差 ดี", "!?", "💥👎"]


@functools.cache
def model_of(parts):
    return TreeClassifier("boosted", max_trees=30, learning_rate=0.3).fit(orders(9000, parts=parts), "label").model_


def rows_of(parts, is_zoned=True):
    rows = orders(300, 1, parts).add_column(0, "row", [range(300)])
    if "dates" in parts:
        ends = [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2024, 2, 29), datetime(1900, 3, 1, 5, 59, 59)]
        placed = pa.concat_arrays([pa.array(ends, pa.timestamp("us", "UTC")), rows["placed"].chunk(0)[3:]])
        rows = replaced(rows, "placed", placed if is_zoned else placed.cast(pa.timestamp("us")))
    if "values" in parts:
        rows = replaced(rows, "shop", ["new", "it's", "é", *rows["shop"].to_pylist()[3:]])
        rows = replaced(rows, "merchant_id", [1000.5, np.nan, np.inf, -7, *rows["merchant_id"].to_pylist()[4:]])
    if "amounts" in parts:
        rows = replaced(rows, "total", [0, np.nan, None, np.inf, *rows["total"].to_pylist()[4:]])
    if "words" in parts:
        rows = replaced(rows, "note", AWKWARD_NOTES + rows["note"].to_pylist()[len(AWKWARD_NOTES) :])
    return rows


def test_the_model_tests_every_kind_of_derived_feature():
    model = model_of(EVERYTHING)
    used = (model.encoding.columns[at].derivation for at in model.used_columns)
    derivations = [each for each in used if each]
    assert {each.transform for each in derivations} >= set(Transform) - {Transform.WORD_COUNT}
    assert ("merchant_id", "plan") in {each.sources for each in derivations}


@pytest.mark.parametrize("is_zoned", [False, True])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Lima"])
def test_duckdb_agrees_in_any_time_zone(zone, is_zoned):
    model, rows = model_of(EVERYTHING), rows_of(EVERYTHING, is_zoned)
    assert_agrees(engines.in_duckdb(to_sql(model, DIALECTS["ansi"], TABLE), rows, zone), model.predict(rows))


@pytest.mark.postgresql
@pytest.mark.parametrize(("zone", "dialect"), [("Asia/Tokyo", "ansi"), ("America/Lima", "postgresql")])
def test_postgresql_agrees_in_any_time_zone(postgresql, zone, dialect):
    model = model_of(EVERYTHING)
    for rows in rows_of(EVERYTHING), rows_of(EVERYTHING, is_zoned=False):
        found = engines.in_postgresql(postgresql, to_sql(model, DIALECTS[dialect], TABLE), rows, zone)
        assert_agrees(found, model.predict(rows))


def test_one_row_scores_as_a_batch_does():
    model, rows = model_of(EVERYTHING), rows_of(EVERYTHING)
    one_by_one = [list(model.predict_proba_one(row).values()) for row in rows.to_pylist()]
    np.testing.assert_allclose(one_by_one, model.predict_proba(rows), rtol=0, atol=1e-12)


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
def test_onnx_takes_dates_and_values(learner):
    parts = EVERYTHING[:3]
    model = model_of(parts) if learner == "boosted" else TreeClassifier().fit(orders(6000, parts=parts), "label").model_
    rows = rows_of(parts)
    assert_agrees(engines.in_onnxruntime(to_onnx(model, "1", 1), rows, model.output_names), model.predict(rows))


def test_bigquery_takes_dates_and_values_and_agrees_once_translated():
    model, rows = model_of(EVERYTHING[:3]), rows_of(EVERYTHING[:3])
    # BigQuery's own comparison with NaN is false.
    rows = rows[4:]
    query = to_sql(model, DIALECTS["bigquery"], TABLE)
    assert_agrees(
        engines.in_duckdb(sqlglot.transpile(query, "bigquery", "duckdb")[0], rows, "UTC"), model.predict(rows)
    )


def test_spark_takes_dates_and_values(spark, tmp_path):
    model = model_of(EVERYTHING[:3])
    for rows in rows_of(EVERYTHING[:3]), rows_of(EVERYTHING[:3], is_zoned=False):
        found = engines.in_spark(spark, tmp_path, to_sql(model, DIALECTS["spark"], TABLE), rows)
        assert_agrees(found, model.predict(rows))


def test_sqlite_takes_dates():
    model, rows = model_of(("dates",)), rows_of(("dates",))
    assert_agrees(engines.in_sqlite(to_sql(model, DIALECTS["sqlite"], TABLE), rows), model.predict(rows))


@pytest.mark.parametrize("way", ["onnx", "sqlite", "spark", "bigquery"])
def test_a_feature_that_cannot_be_written_is_refused_by_name(way):
    model = model_of(EVERYTHING)
    with pytest.raises(InputError, match=r"word \w+ of note.*derive=off"):
        to_onnx(model, "1", 1) if way == "onnx" else to_sql(model, DIALECTS[way], TABLE)
