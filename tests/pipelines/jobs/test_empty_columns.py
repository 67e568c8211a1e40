"""A column with no value gives the same result whatever type its writer gave it: that of a column of nulls."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from incdt_core import TreeClassifier, load_model
from support.command import refuse, succeed, train

pytestmark = pytest.mark.filterwarnings("ignore:.*is left out")
# Four days pass the row at which learning in order revises its columns.
ROWS = 1100
KINDS = {"coupon": "category", "spend": "number", "joined": "date", "is_new": "boolean"}
# As pandas and as Polars write NaN, and as a warehouse writes a column of no known type.
AS_DOUBLE = pa.nulls(ROWS, pa.float64())
AS_NAN = pa.array(np.full(ROWS, np.nan))
AS_TEXT = pa.nulls(ROWS, pa.string())
UNTYPED = pa.nulls(ROWS)


def day(seed, empty=None):
    random = np.random.default_rng(seed)
    x, *signs = random.integers(2, size=(5, ROWS))
    columns = {
        "coupon": np.where(signs[0], "spring", "loyal"),
        "spend": signs[1] * 9.5,
        "joined": np.datetime64("2026-01-01") + signs[2],
        "is_new": signs[3] > 0,
    }
    columns = columns if empty is None else dict.fromkeys(columns, empty)
    return pa.table({"x": x, **columns, "label": 2 * x + sum(signs) > 3})


def written(folder, *days):
    folder.mkdir(parents=True)
    for number, rows in enumerate(days):
        pq.write_table(rows, folder / f"{folder.name}-{number}.parquet")
    return folder


def learn_by(way, folder, days):
    """The model after each day has been learnt in turn."""
    model = folder / "model"
    if way == "one table":
        train(written(folder / "all", *days), model)
    elif way.endswith("partial_fit"):
        estimator = TreeClassifier()
        (estimator.fit if way.startswith("fit") else estimator.partial_fit)(days[0], "label")
        for rows in days[1:]:
            estimator.partial_fit(rows, "label")
        return estimator.model_
    elif way == "stream":
        for number, rows in enumerate(days):
            written(folder / "source" / f"day{number}", rows)
            succeed(
                "stream", folder / "source", "--model", model, "--label", "label", "--stop-after-idle", 0, "--gate=off"
            )
    else:
        options = {"regrow": {}, "continue": {"head_rows": 300}, "in order": {"keep_order": True}}[way]
        train(written(folder / "first", days[0]), model, gate_metric="none", **options)
        for number, rows in enumerate(days[1:]):
            succeed("retrain", written(folder / f"day{number}", rows), "--model", model)
    return load_model(model)


@pytest.mark.parametrize(
    "way", ["one table", "regrow", "continue", "in order", "partial_fit", "fit and partial_fit", "stream"]
)
@pytest.mark.slow
def test_days_with_empty_columns_are_learnt_before_and_after_the_first_values(way, tmp_path):
    typed = learn_by(way, tmp_path / "typed", [day(0, AS_DOUBLE), day(1), day(2, AS_NAN), day(3, AS_TEXT)])
    untyped = learn_by(way, tmp_path / "untyped", [day(0, UNTYPED), day(1), day(2, UNTYPED), day(3, UNTYPED)])
    assert typed.fingerprint == untyped.fingerprint
    assert typed.class_rows.sum() == 4 * ROWS
    kinds = {column.name: column.kind for column in typed.encoding.columns}
    assert kinds == {column.name: column.kind for column in untyped.encoding.columns}
    assert kinds.items() >= KINDS.items()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    train(written(folder / "first", *map(day, range(4))), folder / "model")
    assert set(load_model(folder / "model").columns) >= KINDS.keys()
    return folder / "model"


@pytest.mark.parametrize("empty", [AS_DOUBLE, AS_NAN, AS_TEXT, pa.nulls(ROWS, pa.date32())])
def test_empty_columns_are_scored_as_missing(empty, model, tmp_path):
    expected = load_model(model).predict(pa.concat_tables([day(5, UNTYPED), day(6)], promote_options="default"))
    assert load_model(model).predict(day(5, empty)) == expected[:ROWS]
    days = written(tmp_path / "days", day(5, empty), day(6))
    succeed("predict", days, "--model", model, "--output", tmp_path / "scores")
    assert pq.read_table(tmp_path / "scores") == expected
    right = np.equal(expected["prediction"], np.concatenate([day(5)["label"], day(6)["label"]]))
    assert succeed("evaluate", days, "--model", model)["accuracy"] == pytest.approx(right.mean())


def test_one_late_value_of_another_kind_is_still_refused(model, tmp_path):
    rows = pa.concat_tables([day(5, AS_NAN)] * 20 + [day(5, pa.array([None] * (ROWS - 1) + [1.5]))])
    assert "holds double" in refuse("retrain", written(tmp_path / "day", rows), "--model", model)


def test_a_day_without_labels_leaves_the_labels_type_alone(tmp_path):
    unlabelled = day(1).drop_columns("label").append_column("label", AS_DOUBLE)
    facts = train(written(tmp_path / "days", day(0), unlabelled), tmp_path / "model")
    assert (list(map(repr, facts["classes"])), facts["skipped_rows"]) == (["False", "True"], ROWS)
