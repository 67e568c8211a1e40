"""Changing a model that is in use, and the files under it."""

import json

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from incdt_core import TreeClassifier, load_model
from support.command import refuse, run, train
from support.days import day, replaced, with_shuffled_labels
from support.tables import write


def test_a_threshold_changes_with_no_new_rows(nights):
    nights.start()
    assert nights.retrain("--set", "threshold=0.15")["status"] == "promoted"
    scored = load_model(nights.model).predict(day(9))
    assert (
        scored["prediction"].to_pylist() == np.where(scored["probability_yes"].to_numpy() >= 0.15, "yes", "no").tolist()
    )
    assert nights.retrain("--set", "threshold=0.15")["status"] == "nothing new"


def test_a_fresh_start_takes_any_setting_and_the_gate_judges_it(nights):
    nights.start(n_min=50, seed=3)
    assert "--full" in refuse(*nights.retrain_arguments("--set", "learner=boosted"))
    settings = nights.retrain("--full", "--set", "learner=boosted", "--set", "max_trees=40")["settings"]
    assert (settings["learner"], settings["seed"], settings["round_growth"]) == ("boosted", 3, 0.5)
    assert nights.held_back("--full", "--set", "min_leaf_rows=5000")["current"] == 2


def test_junk_that_is_trained_into_a_live_folder_is_held_back(nights, tmp_path):
    nights.start()
    junk = write(tmp_path / "junk.parquet", with_shuffled_labels(day(1, 500)))
    outcome = run("train", junk, "--label", "label", "--model", nights.model, "--json")
    assert (outcome.status, json.loads(outcome.out)["status"], nights.run("describe")["version"]) == (3, "held back", 1)
    good = write(tmp_path / "good.parquet", day(2))
    assert train(good, nights.model, "--no-promote")["current"] == 1
    assert train(good, nights.model)["fingerprint"] == train(good, tmp_path / "other")["fingerprint"]
    assert nights.run("describe")["version"] == 4


def test_promote_mends_a_damaged_pointer_and_leaves_a_newer_one(nights):
    nights.start()
    pointer = nights.model / "current.json"
    pointer.write_text(pointer.read_text()[:20])
    assert "incdt promote" in refuse("describe", "--model", nights.model)
    nights.run("promote", 1)
    assert nights.run("describe")["version"] == 1
    pointer.write_text('{"format": 99}')
    assert "Upgrade" in refuse("promote", 1, "--model", nights.model)


@pytest.mark.parametrize("files", [1, 3])
def test_compacted_files_are_refused_and_expired_ones_are_not(nights, files):
    days = [day(seed) for seed in range(files + 1)]
    paths = [nights.add(table) for table in days]
    train(nights.data, nights.model)
    paths[0].unlink()
    nights.add(day(7))
    assert nights.retrain()["rows"] == 2000 * (files + 2)
    for path in paths[1:]:
        path.unlink()
    nights.add(pa.concat_tables(days[1:])[::-1])
    assert "count twice" in refuse(*nights.retrain_arguments())
    assert nights.retrain("--full")["rows"] == 2000 * (files + 1)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_files_of_rows_that_were_learnt_from_a_frame_are_refused(nights, method):
    getattr(TreeClassifier(), method)(day(0, 9000), "label").save(nights.model)
    old = nights.add(day(0, 9000))
    nights.add(day(1))
    assert "count twice" in refuse(*nights.retrain_arguments())
    assert nights.retrain("--rows-are-new", "--no-promote")["rows"] == 20_000
    old.unlink()
    assert nights.retrain()["rows"] == 11_000


@pytest.mark.parametrize("settings", [{}, {"head_rows": 1000}, {"learner": "boosted"}], ids=str)
@pytest.mark.some_cases
def test_a_new_column_is_used_from_its_first_night(nights, settings):
    def with_hint(seed):
        table = day(seed, 6000)
        hint = (np.array(table["label"]) == "yes") + np.random.default_rng(seed + 50).normal(0, 0.5, 6000)
        return table.append_column("hint", pa.array(hint)).append_column("key", pa.array(map(hex, range(6000))))

    def auc():
        later = with_hint(9)
        return roc_auc_score(np.array(later["label"]) == "yes", load_model(nights.model).predict_proba(later)[:, 1])

    nights.start(**settings)
    before = auc()
    nights.add(with_hint(1))
    assert nights.retrain()["columns"].keys() == {"amount", "plan", "noise", "hint"}
    assert auc() > before + 0.05
    nights.add(replaced(with_hint(2), "key", ["same"] * 6000))
    assert "key" not in nights.retrain()["columns"]
