"""A rolling window, a hold on drift, a rebuild after a correction, and each version's measures."""

import numpy as np
import pytest

from incdt_pipelines.jobs.rolling_window import window_filter
from support.command import refuse, run, train
from support.days import day, replaced, with_shuffled_labels
from support.tables import write


def test_a_window_rolls_and_is_stored(nights):
    def add(number):
        write(nights.data / f"day=2024-03-{number:02d}/part.parquet", day(number, 500))

    for number in (1, 2, 3):
        add(number)
    train(nights.data, nights.model)
    add(4)
    assert nights.retrain("--last", "3d")["rows"] == 1500
    assert nights.retrain("--last", "3d")["status"] == nights.retrain()["status"] == "nothing new"
    wider = nights.retrain("--last", "1w")
    assert (wider["rows"], wider["settings"]["where"]) == (2000, "day>=2024-03-01")


def test_a_window_that_only_drops_rows_is_judged_too(nights):
    def fine(seed, rows):
        """Many narrow bands, which few rows cannot find."""
        table = day(seed, rows)
        return replaced(table, "label", np.where(table["amount"].to_numpy() * 40 // 1 % 2, "yes", "no"))

    write(nights.data / "day=2024-03-01/part.parquet", fine(1, 20_000))
    write(nights.data / "day=2024-03-02/part.parquet", fine(2, 300))
    train(nights.data, nights.model)
    gate = nights.held_back("--last", "1d")["gate"]
    assert ("the same score" in gate["reason"], gate["blamed"]) == (True, [])
    assert nights.run("versions")["quarantined"] == []


@pytest.mark.parametrize(
    ("folders", "stored", "expected"),
    [
        (["month=2024-01", "month=2024-02", "month=2024-03"], None, "month>=2024-02"),
        (["d=20240101", "d=20240331", "d=99991231"], "d>=20230101", "d>=20240216"),
        (
            ["m=2024-01/d=2024-01-01/shop=a b", "m=2024-03/d=2024-03-31/shop=c"],
            "shop='a b'",
            "shop='a b' and d>=2024-02-16",
        ),
    ],
)
def test_the_filter_of_a_window(tmp_path, folders, stored, expected):
    for folder in folders:
        write(tmp_path / folder / "part.parquet", day(0, 1))
    assert window_filter([str(tmp_path)], "45d", stored, is_stored=True) == expected


def test_a_window_needs_dates_and_days(nights):
    nights.start()
    for last, cause in (("90d", "partitions by date"), ("90", "cannot be read"), ("5h", "whole days")):
        assert cause in refuse(*nights.retrain_arguments("--last", last))


@pytest.mark.slow
def test_large_drift_holds_a_day_back_and_good_days_do_not_dilute_it(nights):
    nights.start(on_drift="hold", gate_metric="none")
    nights.add(day(1))
    assert nights.retrain()["status"] == "promoted"
    bad = nights.add(replaced(day(2, 300), "amount", np.zeros(300)))
    assert 'Column "amount" has drifted' in nights.held_back()["gate"]["reason"]
    nights.add(day(3, 10_000))
    later = nights.retrain()
    assert (later["status"], later["rows"], later["quarantined"]) == ("promoted", 14_000, [str(bad)])
    assert later["drift"]["columns"][0]["level"] == "none"


def test_a_corrected_file_rebuilds_if_asked_and_versions_shows_measures(nights, tmp_path):
    nights.start()
    second = nights.add(day(1))
    nights.retrain()
    write(second, day(2, 1000))
    assert "--full" in refuse(*nights.retrain_arguments())
    assert "day-001" in refuse("retrain", second, "--model", nights.model, "--set", "on_correction=rebuild")
    facts = nights.retrain("--set", "on_correction=rebuild", "--validation", write(tmp_path / "v.parquet", day(9)))
    assert (facts["status"], facts["rows"]) == ("promoted", 3000)
    measures = [entry["measures"] for entry in nights.run("versions")["versions"]]
    assert [each["source"] for each in measures] == ["curve", "gate", "validation"]
    assert measures[2]["auc"] == facts["metrics"]["validation"]["auc"]
    assert f"AUC {measures[2]['auc']:.4f}" in run("versions", "--model", nights.model).out


@pytest.mark.parametrize("name", ["day-001.parquet", "compacted.parquet"])
def test_a_fresh_start_is_not_compared_on_rows_that_the_current_version_has_learnt(nights, name):
    # This tree fits its own rows far better than others, so it would win any comparison on them.
    nights.start(learner="c45", prune=False)
    (nights.data / "day-001.parquet").unlink()
    write(nights.data / name, day(0)[1:])
    facts = nights.retrain("--full")
    assert (facts["status"], facts["rows"], facts["gate"]["comparison"]) == ("promoted", 1999, None)


def test_a_corrected_file_is_checked_for_a_collapse_and_new_files_are_still_compared(nights):
    nights.start()
    write(nights.data / "day-001.parquet", with_shuffled_labels(day(0)))
    assert "collapsed" in nights.held_back("--full")["gate"]["reason"]
    write(nights.data / "day-001.parquet", day(0)[1:])
    nights.add(day(1, 1000))
    assert nights.retrain("--full")["gate"]["comparison"]["rows"] == pytest.approx(200, abs=50)
