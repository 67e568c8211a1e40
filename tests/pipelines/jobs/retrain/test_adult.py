"""Adult, shuffled, as daily files."""

import numpy as np
import pytest

from support.command import succeed
from support.days import with_shuffled_labels
from support.tables import holdout, write

WAYS = pytest.mark.parametrize("settings", [{}, {"reservoir": "off"}], ids=["regrowing", "in rounds"])


def adult_days(count, folder):
    rows, test = holdout("adult")
    order = np.random.default_rng(count).permutation(rows.num_rows)
    return [rows.take(part) for part in np.array_split(order, count)], write(folder / "test.parquet", test)


@pytest.mark.slow
@WAYS
def test_six_days_learn_what_one_training_does_and_a_shuffled_seventh_is_held_back(nights, tmp_path, settings):
    days, test = adult_days(6, tmp_path)
    nights.start(days[0], **settings)
    for number, rows in enumerate(days[1:], start=2):
        if number == 4:
            nights.data = nights.data.rename(tmp_path / "moved")
        nights.add(rows)
        result = nights.retrain()
    at_once = succeed("train", nights.data, "--label", "label", "--model", tmp_path / "at-once")
    assert (result["rows"], result["class_rows"]) == (at_once["rows"], at_once["class_rows"])
    assert result["rows"] == sum(map(len, days))
    daily, single = (
        succeed("evaluate", test, "--model", model)["auc"] for model in (nights.model, tmp_path / "at-once")
    )
    print(f"AUC {daily:.4f} after six days, {single:.4f} after one training")
    assert daily > single - 0.01

    nights.add(with_shuffled_labels(days[2]))
    assert nights.held_back()["current"] == 6
    nights.add(with_shuffled_labels(days[3]))
    assert nights.held_back("--validation", test)["current"] == 6


@pytest.mark.thorough
@WAYS
def test_none_of_thirty_clean_days_is_held_back(nights, tmp_path, settings):
    days, test = adult_days(31, tmp_path)
    nights.start(days[0], **settings)
    for number, rows in enumerate(days[1:]):
        nights.add(rows)
        result = nights.retrain(*(["--validation", test] if number % 3 == 2 else []))
        assert (result["status"], result["gate"]["comparison"]["passed"], result["gate"]["collapse"]["passed"]) == (
            "promoted",
            True,
            True,
        )
        assert [shift for shift in result["drift"]["columns"] if shift["level"] != "none"] == []
