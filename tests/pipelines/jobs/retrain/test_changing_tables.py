"""Columns that come, go and change their names, and codes that change their looks."""

import numpy as np
import pytest

from incdt_core import TreeClassifier, load_model
from support.command import refuse, run, succeed, train
from support.days import Nights, day

_OTHER_WAYS = [{"head_rows": 500}, {"keep_order": True}, {"learner": "c45"}]
WAYS = [{}, *(pytest.param(settings, marks=pytest.mark.slow) for settings in _OTHER_WAYS)]


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def test_a_new_column_is_missing_in_older_files(nights):
    nights.start()
    later = day(1)
    nights.add(later.append_column("hint", later["label"]))
    assert "hint" in nights.retrain()["importances"]
    result = nights.retrain("--full")
    assert "hint" in result["importances"]
    assert 'is not in "day-001.parquet", and is read as missing' in str(result["notices"])


@pytest.mark.parametrize("settings", WAYS, ids=str)
def test_a_renamed_column_is_learnt_as_if_it_had_kept_its_name(settings, nights, tmp_path):
    twin, names = Nights(tmp_path / "twin"), {"amount": "spent", "label": "left"}
    for each in (nights, twin):
        each.start(**settings)
    twin.add(day(1))
    twin.retrain()
    nights.add(day(1).rename_columns(names))
    assert "--rename" in refuse(*nights.retrain_arguments())
    assert "OLD=NEW" in refuse(*nights.retrain_arguments("--rename", "left=label"))
    nights.retrain("--rename", "amount=spent", "--rename", "label=left")
    model, expected = load_model(nights.model), load_model(twin.model).predict_proba(day(5))
    np.testing.assert_array_equal(model.predict_proba(day(5).rename_columns(names)), expected)
    np.testing.assert_array_equal(TreeClassifier.load(nights.model).predict_proba(day(5)), expected)
    assert nights.run("evaluate", nights.data)["rows"] == 4000
    assert nights.retrain("--full", "--rename", "amount=spent")["rows"] == 4000


@pytest.mark.parametrize("settings", WAYS, ids=str)
def test_a_lost_column_can_be_ignored_from_then_on(settings, nights, tmp_path):
    nights.start(**settings)
    path = nights.add(day(1).drop_columns(["plan"]))
    assert "--ignore plan" in refuse(*nights.retrain_arguments())
    assert 'Did you mean "noise"' in refuse(*nights.retrain_arguments("--ignore", "plan,nose"))
    result = nights.retrain("--ignore", "plan")
    assert ("plan" in load_model(nights.model).columns) == ("is ignored" in str(result["notices"]))
    assert nights.run("predict", path, "--output", tmp_path / "out")["rows"] == 2000
    assert TreeClassifier.load(nights.model).score(day(2).drop_columns(["plan"]), "label") > 0.8
    nights.add(day(2).drop_columns(["plan"]))
    assert nights.retrain()["rows"] == 6000
    assert "plan" not in nights.retrain("--full")["importances"]
    assert succeed("retrain", path, "--model", nights.model, "--full", "--set", "gate_metric=none")["rows"] == 2000


@pytest.mark.parametrize("settings", WAYS, ids=str)
def test_codes_stay_codes_whatever_a_day_holds(settings, tmp_path):
    model, paths = tmp_path / "model", [tmp_path / f"{number}.csv" for number in range(3)]
    days = ["90210,a\n10001,b\n", "90210,a\n10001,b\n02134,a\n", "90210.0,a\n10001.0,b\n"]
    for path, rows in zip(paths, days, strict=True):
        path.write_text("zip,label\n" + rows * 400)
    train(paths[0], model, "--categorical", "zip", gate_metric="none", **settings)
    for path in paths[1:]:
        succeed("retrain", path, "--model", model)
    assert set(load_model(model).encoding.columns[0].categories) == {"90210", "10001", "02134"}
    assert succeed("evaluate", *paths, "--model", model)["accuracy"] == 1


def test_train_keeps_excluded_files_out(nights):
    nights.start()
    bad = nights.add(day(1))
    nights.run("exclude", bad)
    outcome = run("train", nights.data, "--label", "label", "--model", nights.model)
    assert "Passing over excluded files" in outcome.err
    assert nights.run("describe")["rows"] == 2000
    assert "exclude --undo" in refuse("train", bad, "--label", "label", "--model", nights.model)
    nights.run("exclude", bad, "--undo")
    assert train(nights.data, nights.model)["rows"] == 4000
