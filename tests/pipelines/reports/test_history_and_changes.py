"""The report on a model that has been retrained for some nights, with weights and a threshold."""

import re

import numpy as np
import pytest
from sklearn import metrics

from incdt_core import load_model
from incdt_core.models.description import number_text, percent
from support import command, tables
from support.days import Nights, day, replaced, with_shuffled_labels
from support.plain_words import meeting


def weighted_day(seed):
    return day(seed).append_column("weight", [np.random.default_rng(seed + 100).integers(1, 5, 2000) * 1.0])


def changed_day(seed):
    """The plan `family` now says yes more often."""
    rows = weighted_day(seed)
    is_turned = (rows["plan"].to_numpy() == "family") & (np.arange(2000) % 2 == 0)
    return replaced(rows, "label", np.where(is_turned, "yes", rows["label"]))


GOOD, BROKEN = changed_day(1), with_shuffled_labels(changed_day(2))


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Version 2 is promoted, version 3 is held back, and version 4 learns one of two files."""
    nights = Nights(tmp_path_factory.mktemp("nights"))
    nights.start(weighted_day(0), weight="weight", threshold=0.3)
    nights.add(GOOD)
    nights.retrain()
    tables.write(nights.data / "<img src=x onerror=alert(1)>.parquet", BROKEN)
    nights.held_back()
    nights.add(changed_day(3))
    nights.add(with_shuffled_labels(changed_day(4)))
    nights.held_back()
    return nights


def test_history_has_each_nights_loss_and_marks_the_quarantined_ones(opened, nights):
    page = opened(nights.model)
    chart = page.locator("#history svg.chart:visible")
    points = chart.locator("circle title").all_text_contents()
    for name, version, night, rows in (("the current version", 1, 1, GOOD), ("on rows not learnt", 2, 2, BROKEN)):
        scores = load_model(nights.model, version).predict_proba(rows)
        (shown,) = (found[1] for text in points if (found := re.fullmatch(f"{name}: (.*) at {night}", text)))
        expected = metrics.log_loss(rows["label"], scores, sample_weight=rows["weight"])
        assert float(shown) == pytest.approx(expected, rel=1e-3)
    assert chart.locator(".mark title").all_text_contents() == ["quarantined"] * 2
    third, second = page.locator("#history .segment").all_inner_texts()
    assert all(words in third for words in ("Night 3", "day-004.parquet", "other files were learnt"))
    assert all(words in second for words in ("Night 2", "<img src=x onerror=alert(1)>", "collapsed"))


def test_a_held_back_version_is_measured_by_weight_at_its_threshold(opened, nights, tmp_path):
    rows = changed_day(5)
    page = opened(nights.model, tables.write(tmp_path / "rows.parquet", rows), "--version", 3, "--weight", "weight")
    scores, weights = load_model(nights.model, 3).predict_proba(rows)[:, 1], rows["weight"].to_numpy()
    is_yes = rows["label"].to_numpy() == "yes"
    assert page.inner_text("h1 .badge") == "held back"
    assert "from a score of 30%" in page.inner_text("header")
    assert percent(np.average(is_yes, weights=weights)) in page.inner_text(".tile:has-text('Base rate')")
    assert f"{metrics.roc_auc_score(is_yes, scores, sample_weight=weights):.3f}" in page.inner_text(".tiles")
    assert page.is_visible("#cut-own")
    assert page.inner_text("#cut-caught") == percent(metrics.recall_score(is_yes, scores >= 0.3, sample_weight=weights))
    assert not re.search(r"\d rows", page.inner_text("#segments"))


def test_the_moves_are_those_of_the_rows_and_no_plan_moved_more(opened, nights, tmp_path):
    rows = changed_day(5)
    page = opened(nights.model, tables.write(tmp_path / "rows.parquet", rows), "--against", 1, "--weight", "weight")
    frame = rows.to_pandas()
    scores = np.column_stack([load_model(nights.model, at).predict_proba(rows)[:, 1] for at in (1, 4)])

    def means(members):
        return np.average(scores[members], axis=0, weights=frame["weight"][members])

    moves = []
    for group in page.locator("#moves .segment").all():
        before, after = means(meeting(frame, group.locator(".clause").all_inner_texts()))
        assert f"{percent(before)} → {percent(after)}" in group.inner_text()
        moves.append(round(abs(after - before), 9))
    assert moves == sorted(moves, reverse=True)
    assert moves[0] >= max(abs(np.diff(means(frame["plan"] == plan))[0]) for plan in set(frame["plan"])) > 0.1
    assert "plan is family" in opened(nights.model, "--against", 1).inner_text("#moves .segment >> nth=0")


@pytest.mark.slow
def test_a_regressions_gate_line_gives_the_rmse(opened, tmp_path):
    def prices(seed):
        rows = day(seed)
        return replaced(rows, "label", 4e5 * rows["amount"].to_numpy() + np.random.default_rng(9).normal(0, 5e4, 2000))

    nights = Nights(tmp_path)
    nights.start(prices(0), task="regression")
    nights.add(prices(1))
    later = tables.write(tmp_path / "later.parquet", prices(2))
    nights.retrain("--validation", later)
    rmse = number_text(command.succeed("evaluate", later, "--model", nights.model, "--version", 1)["rmse"])
    line = opened(nights.model).inner_text("#changes > p")
    assert re.search(rf"RMSE on 2,000 validation rows is \d\d,\d{{3}}, and version 1's is {rmse}\.", line)
