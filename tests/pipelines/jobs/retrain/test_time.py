"""Forgetting, calibration, --time and backtest."""

import datetime
import shutil

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

from incdt_core import TreeClassifier, load_model
from support.command import refuse, run, succeed, train
from support.days import day, replaced, with_shuffled_labels
from support.tables import write

each_learner = pytest.mark.parametrize("learner", ["hoeffding", "boosted"])


def drifting(number, rows=2000):
    """The weight moves from one column to the other over eight days."""
    random = np.random.default_rng(number)
    a, b = random.normal(size=(2, rows))
    angle = number * np.pi / 14
    is_yes = random.random(rows) < 1 / (1 + np.exp(-2.5 * (a * np.cos(angle) + b * np.sin(angle))))
    when = [datetime.date(2026, 3, 1) + datetime.timedelta(number)] * rows
    return pa.table({"a": a, "b": b, "when": when, "label": np.where(is_yes, "yes", "no")})


def loss_on(table, model):
    return log_loss(np.array(table["label"]) == "yes", model.predict_proba(table)[:, 1])


def shuffled_days(count):
    table = pa.concat_tables(map(drifting, range(count)))
    return table.take(np.random.default_rng(0).permutation(len(table)))


@each_learner
@pytest.mark.slow
def test_nights_teach_the_model_to_forget_and_the_export_has_it(nights, tmp_path, learner):
    nights.start(drifting(0).drop_columns("when"), learner=learner)
    for number in range(1, 7):
        nights.add(drifting(number).drop_columns("when"))
        blend = nights.retrain()["blend"]
    train(nights.data, tmp_path / "plain", learner=learner)
    later, model = drifting(7), load_model(nights.model)
    assert blend["weights"]["1"] > 0.5
    assert loss_on(later, model) < 0.9 * loss_on(later, load_model(tmp_path / "plain"))
    query = run("export", "--model", nights.model, "--format", "sql", "--table", "later").out
    assert np.allclose(duckdb.sql(query).fetchnumpy()["probability_yes"], model.predict_proba(later)[:, 1], atol=1e-6)
    assert loss_on(later, load_model(nights.model, nights.retrain("--full")["version"])) < 1.1 * loss_on(later, model)


@each_learner
@pytest.mark.some_cases
def test_a_table_that_stays_the_same_keeps_the_plain_model(nights, learner):
    nights.start(day(0, 8000), learner=learner)
    for number in (1, 2):
        nights.add(day(number))
        assert nights.retrain()["blend"] is None


@each_learner
@pytest.mark.parametrize("half_life", ["auto", "1d"])
@pytest.mark.slow
def test_a_first_training_forgets_by_the_time_column(tmp_path, learner, half_life):
    table, later = shuffled_days(8), drifting(8)
    path, timed = write(tmp_path / "t.parquet", table), {"time": "when", "ignore": "when", "learner": learner}
    train(path, tmp_path / "plain", **timed, half_life="none")
    facts = train(path, tmp_path / "timed", "--shards", 3, **timed, half_life=half_life)
    assert loss_on(later, load_model(tmp_path / "timed")) < 0.9 * loss_on(later, load_model(tmp_path / "plain"))
    fitted = TreeClassifier(**timed, half_life=half_life).fit(table.drop_columns("label"), table["label"])
    assert fitted.model_.fingerprint == facts["fingerprint"]


@pytest.mark.slow
def test_a_tree_does_not_take_its_last_hours_for_the_future(nights):
    def night(number, has_storm=False):
        table = day(number, 4000).append_column("hour", pa.array(24 * number + np.arange(4000) * 24 // 4000))
        is_late = has_storm & (np.arange(4000) >= 3500)
        return replaced(table, "label", np.where(is_late, "yes", np.array(table["label"])))

    nights.start(night(0))
    for number in (1, 2, 3):
        nights.add(night(number, has_storm=number == 3))
        nights.retrain()
    # The plain tree has a loss of over 1 here, and a constant of 0.68.
    assert loss_on(night(4), load_model(nights.model)) < 0.55


def test_the_holdout_and_the_window_take_the_latest_rows(nights):
    nights.add(shuffled_days(8))
    facts = train(nights.data, nights.model, "--time", "when", "--holdout", 0.25)
    latest = pa.concat_tables([drifting(6), drifting(7)])
    assert (facts["rows"], facts["metrics"]["validation"]["rows"]) == (12_000, 4000)
    assert facts["metrics"]["validation"]["log_loss"] == pytest.approx(loss_on(latest, load_model(nights.model)))
    window = nights.retrain("--last", "3d")
    assert (window["rows"], window["skipped_rows"]) == (6000, 0)


@pytest.mark.slow
def test_a_renamed_column_keeps_its_place_in_the_recent_models(nights, tmp_path):
    nights.start(shuffled_days(6), time="when")
    unchanged = shutil.copytree(nights.model, tmp_path / "unchanged")
    succeed("retrain", write(tmp_path / "next.parquet", drifting(6)), "--model", unchanged)
    renamed = [drifting(number).rename_columns(["a", "c", "on", "label"]) for number in (6, 7)]
    nights.add(renamed[0])
    assert nights.retrain("--rename", "b=c", "--rename", "when=on")["blend"]
    assert loss_on(renamed[1], load_model(nights.model)) == loss_on(drifting(7), load_model(unchanged))


@pytest.mark.slow
def test_a_run_in_order_forgets_whatever_its_batches_and_restarts(tmp_path):
    table = pa.concat_tables(drifting(number, 4096) for number in range(8)).drop_columns("when")

    def learnt(cuts, **settings):
        model = TreeClassifier("boosted", reservoir="16MB", **settings)
        for start, stop in zip([0, *cuts], [*cuts, len(table)], strict=True):
            model.partial_fit(table[start:stop].drop_columns("label"), table["label"][start:stop])
            model.save(tmp_path / str((cuts, settings)))
            model = TreeClassifier.load(tmp_path / str((cuts, settings)))
        return model.model_

    whole, later = learnt([]), drifting(8)
    assert learnt([9000, 16_384, 22_222]).fingerprint == whole.fingerprint
    assert loss_on(later, whole) < 0.9 * loss_on(later, learnt([], half_life="none"))


@pytest.mark.slow
def test_backtest_gives_the_losses_and_decisions_of_real_nights(nights, tmp_path):
    days = [drifting(number, 1000) for number in range(5)]
    days[3] = with_shuffled_labels(days[3])
    path = write(tmp_path / "past.parquet", pa.concat_tables(days[::-1]))
    arguments = [path, "--label", "label", "--time", "when", "--every", "1d"]
    result = succeed("backtest", *arguments, "--chart", tmp_path / "chart.svg")
    nights.start(days[0], time="when")
    for table, period in zip(days[1:], result["periods"], strict=True):
        assert period["loss"] == pytest.approx(loss_on(table, load_model(nights.model)))
        assert period["frozen_loss"] == pytest.approx(loss_on(table, load_model(nights.model, 1)))
        nights.add(table)
        run(*nights.retrain_arguments())
    assert [period["fault"] for period in result["periods"]] == [None, None, "lost the lead", None]
    assert (result["periods"][0]["start"], result["promoted"]) == ("2026-03-02", 3)
    assert "quarantined" in (tmp_path / "chart.svg").read_text()


def test_bad_times_and_lengths_are_refused_by_name(tmp_path):
    table = shuffled_days(2)
    start = ["backtest", write(tmp_path / "t.parquet", table), "--label", "label"]
    assert "--time" in refuse(*start, "--every", "1d")
    assert "Lower --every" in refuse(*start, "--time", "when", "--every", "1w")
    assert "1,000 periods" in refuse(*start, "--time", "a", "--every", "0.0001")
    assert "must be a number" in refuse(*start, "--time", "a", "--every", "1d")
    assert "needs --time" in refuse(*start, "--every", "1d", "--set", "half_life=3d")
    start[1] = write(tmp_path / "u.parquet", replaced(table, "when", ["soon"] * len(table)))
    assert '"soon"' in refuse(*start, "--time", "when", "--every", "1d")


def test_a_nights_summary_counts_the_blends_trees_and_no_date_as_drift(nights):
    nights.start(pa.concat_tables([drifting(0, 800), drifting(1, 800)]), learner="boosted", time="when", half_life="1d")
    nights.add(drifting(2, 800))
    text = run(*nights.retrain_arguments()).out
    assert f"trees: {load_model(nights.model).trees.tree_count:,}\n" in text and "blend, chosen on" in text
    assert "0 of 2 columns moved, apart from dates" in text
