"""Numbers in every spelling, rows in an unlucky order, and messages that must be true."""

import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from incdt_core import TreeClassifier, TreeRegressor, load_model
from incdt_core.training.tables import sorted_rows
from incdt_schemas.columns.conforming import fit
from incdt_schemas.columns.values import Kind
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.text import json_lines
from incdt_schemas.sources.text.conversion import convert
from incdt_schemas.sources.text.stream_rows import read_text
from support.command import succeed, train
from support.streams import put

POINTS = {
    " $-   ": 0,
    "$ -": 0,
    " -   ": 0,
    " $(1,234.50)": -1234.5,
    "$   1,234.50": 1234.5,
    "- $5": -5,
    "USD 7.5": 7.5,
}
COMMAS = {" -   €": 0, "(1.234,50 €)": -1234.5, "-  1.234,50 € ": -1234.5, "R$ 2,5": 2.5, "12,5 zł": 12.5, "-": None}


def converted(path, **settings):
    (file,) = find_inputs([str(path)]).files
    convert(file, target := f"{path}.parquet", Expected(ReadSettings(**settings)))
    return pq.read_table(target)


def texts(facts):
    return " ".join(notice["text"] for notice in facts["notices"])


@pytest.mark.parametrize("spelt", [POINTS, COMMAS])
def test_accountants_numbers(tmp_path, spelt):
    (path := tmp_path / "rows.csv").write_text("x,y\n" + "".join(f'"{cell}",1\n' for cell in spelt))
    assert converted(path)["x"].to_pylist() == list(spelt.values())
    assert fit(pa.array(list(spelt)), Kind.NUMBER).cells.to_pylist() == list(spelt.values())


def test_a_regression_target_may_spell_zero_as_a_dash():
    amounts = np.resize([0, 1250.5], 200)
    labels = [f" ${amount:,.2f} " if amount else " $-   " for amount in amounts]
    spelt, plain = (TreeRegressor().fit({"x": amounts}, y).model_.fingerprint for y in (labels, amounts))
    assert spelt == plain


@pytest.mark.parametrize("decimal", ["comma", None])
def test_json_floats_among_strings_keep_their_point(tmp_path, decimal):
    cells = {"x": [1.234, "2,5", 0.5, 1.5e-7, 7], "name": [1.5, "a", 2.25, "b", 7]}
    lines = [json.dumps(dict(zip(cells, row, strict=True))).encode() for row in zip(*cells.values(), strict=True)]
    (path := tmp_path / "rows.jsonl").write_bytes(b"\n".join(lines))
    expected = {"x": [1.234, 2.5, 0.5, 1.5e-7, 7], "name": ["1.5", "a", "2.25", "b", "7"]}
    assert converted(path, decimal=decimal).to_pydict() == expected
    parsed = json_lines.parse(pa.array(lines)).table
    read = read_text({name: parsed[name].combine_chunks() for name in cells}, Expected(ReadSettings(decimal=decimal)))
    assert pa.table(read.columns).to_pydict() == expected


def test_missing_is_idle_only_where_no_strings_are_read_as_numbers():
    x = np.arange(100) / 4
    used = TreeClassifier(missing="none").fit({"x": ["none", *map(str, x[1:])]}, x > 9)
    assert "had no effect" not in str(used.notices_)
    with pytest.warns(UserWarning, match="missing had no effect"):
        TreeClassifier(missing="none").fit({"x": x}, x > 9)


def classified(seed, count):
    chance = np.random.default_rng(seed)
    x = chance.normal(size=count)
    return pa.table({"x": x, "label": x + chance.normal(size=count) / 3 > 0.6})


@pytest.mark.parametrize("layout", ["one file", "a file for each class", "each file sorted"])
def test_adaptive_learns_a_table_that_is_sorted_by_class(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(sorted_rows, "_BYTES_AT_ONCE", 1)
    rows, fresh = classified(0, 6000), classified(1, 2000)
    parts = {
        "one file": [rows.sort_by("label")],
        "a file for each class": [rows.filter(np.array(rows["label"]) == label) for label in (False, True)],
        "each file sorted": [rows[:3000].sort_by("label"), rows[3000:].sort_by("label")],
    }[layout]
    for number, part in enumerate(parts):
        put(tmp_path / f"in/{number}.parquet", part)
    facts = train(tmp_path / "in", model := tmp_path / "model", learner="adaptive")
    assert "were shuffled" in texts(facts) and facts["class_rows"] == np.bincount(rows["label"]).tolist()
    assert np.mean(np.array(load_model(model).predict(fresh)["prediction"]) == fresh["label"]) > 0.88
    put(tmp_path / "in/9.parquet", classified(2, 3000).sort_by("label"))
    succeed("retrain", tmp_path / "in", "--model", model)
    assert np.mean(np.array(load_model(model).predict(fresh)["prediction"]) == fresh["label"]) > 0.88


def test_sorted_rows_that_must_keep_their_order_get_a_warning():
    rows = classified(0, 3000)
    assert TreeClassifier("adaptive").fit(rows.sort_by("label"), "label").score(rows, rows["label"]) > 0.88
    assert not TreeClassifier("adaptive").fit(rows, "label").notices_
    with pytest.warns(UserWarning, match="sorted by class"):
        TreeClassifier("adaptive").partial_fit(rows.sort_by("label"), "label")


@pytest.mark.parametrize("way", ["fit", "partial_fit"])
def test_unknown_categories_are_measured_against_the_training_rows(way):
    chance = np.random.default_rng(0)
    common = chance.random(6000) < 0.2
    rows = {"zip": np.where(common, "Z0", np.char.add("Z", chance.integers(1, 2000, 6000).astype(str)))}
    model = getattr(TreeClassifier(), way)(rows, chance.random(6000) < np.where(common, 0.9, 0.1))
    with warnings.catch_warnings(action="error"):
        model.predict(rows)
    with pytest.warns(UserWarning, match="does not know"):
        model.predict({"zip": np.char.lower(rows["zip"])})


def test_an_ensemble_with_no_trees_says_why(tmp_path):
    put(tmp_path / "rows.parquet", classified(0, 500).set_column(0, "x", classified(1, 500)["x"]))
    said = texts(train(tmp_path / "rows.parquet", tmp_path / "model", learner="boosted"))
    assert "tests no column" in said and "still uses" not in said


def test_the_files_of_partitions_are_told_apart(tmp_path):
    for day in (1, 2, 3):
        rows = classified(day, 50)
        put(tmp_path / f"in/day={day}/part.parquet", rows.append_column("nps", rows["x"]) if day == 3 else rows)
    said = texts(train(tmp_path / "in", tmp_path / "model"))
    assert '"day=1/part.parquet"' in said and '"day=2/part.parquet"' in said
