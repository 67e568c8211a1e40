"""Test-then-train, against asking for the finished model before every row."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from incdt_core.learners.hoeffding.hoeffding_learner import HoeffdingLearner
from incdt_core.learners.protocols import Learner
from incdt_core.learners.registry import resolve_settings
from incdt_core.training.in_order import schedule
from incdt_core.training.in_order.one_pass import OnePassLearner
from incdt_core.training.in_order.prequential import Prequential
from incdt_core.training.in_order.score_first import ScoringLearner
from incdt_schemas.columns.label import Label

LEARNERS = {
    "hoeffding": {"n_min": 10, "sampling_rates": {"b": 0.5}},
    "vfdt": {"learner": "vfdt", "n_min": 20, "tau": 0.4},
    "vfdt-bayes": {"learner": "vfdt", "n_min": 20, "tau": 0.3, "leaves": "naive-bayes"},
    "vfdt-drift": {"learner": "vfdt", "n_min": 20, "tau": 0.4, "delta": 0.01, "drift": True, "drift_window": 100},
    **{name: {"learner": name} for name in ("id4", "iolin", "aq11")},
}
LABEL = Label.of("label", pa.string(), ["a", "b", "early", "late"])


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_RECENT_ROWS", 300)
    monkeypatch.setattr(schedule, "_LEAST_REVISION_GAP", 128)


def messy_stream(rows=1500):
    """With gaps, a column that moves, a late category, a new class in the warm-up and another after it."""
    random, position = np.random.default_rng(1), np.arange(rows)
    x, rising = random.random(rows), random.random(rows) + position / 300
    shop = np.where(position > 500, random.choice(list("pqrs"), rows), random.choice(list("pqr"), rows))
    label = np.where((x > 0.4) ^ (shop == "q") ^ (position > 900), "a", "b").astype(object)
    label[(position > 70) & (x < 0.1)] = "early"
    label[(position > 600) & (shop == "s")] = "late"
    return pa.table({"label": label, "x": pa.array(x, mask=random.random(rows) < 0.1), "rising": rising, "shop": shop})


def new_learner(**settings):
    return ScoringLearner(resolve_settings({"label": "label", **settings}), ["x", "rising", "shop"])


def scores_in_batches(online, table, size, ahead=None):
    starts = range(0, table.num_rows, size)
    parts = [online.score_then_learn(table[at : at + size], LABEL, ahead and ahead[at : at + size]) for at in starts]
    return np.concatenate([part.probabilities for part in parts])


@pytest.mark.parametrize("delay", [0, 40])
@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.some_cases
def test_each_row_is_scored_by_the_model_of_the_rows_before_it(name, delay):
    table = messy_stream()
    learnt, ahead = table[: table.num_rows - delay], table[delay:]
    online, plain = new_learner(**LEARNERS[name]), new_learner(**LEARNERS[name])
    scores = scores_in_batches(online, learnt, 211, ahead if delay else None)
    first_of_class = [learnt["label"].to_pylist().index(name) for name in LABEL.classes]
    checked = {*range(1, 20), *range(20, learnt.num_rows, 23), 255, 256, 299, 300, 301, 383, 384, 385}
    for row in sorted(checked | {at + step for at in first_of_class for step in (0, 1)} - {0}):
        plain.learn(learnt[plain.rows : row])
        model = plain.model()
        expected = dict(zip(model.classes, model.predict_proba(ahead[row : row + 1])[0], strict=True))
        assert scores[row] == pytest.approx([expected.get(name, 0) for name in LABEL.classes], abs=1e-9), row
    plain.learn(learnt[plain.rows :])
    assert online.model().fingerprint == plain.model().fingerprint
    assert online.model().size.nodes > 3 or online.live()[0].facts()["subtrees pruned for drift"]


@pytest.mark.slow
def test_one_pass_replays_seldom_and_scores_the_same_once_warm():
    table, settings = messy_stream(), resolve_settings({"label": "label", "learner": "hat"})
    usual = scores_in_batches(new_learner(learner="hat"), table, 1500)
    whole, cut = (
        scores_in_batches(OnePassLearner(settings, ["x", "rising", "shop"]), table, size) for size in (1500, 7)
    )
    assert np.array_equal(whole, cut)
    # Both replay at rows 64 and 300, and only the usual one in between.
    assert np.array_equal(whole[64:80], usual[64:80])
    assert not np.array_equal(whole[80:300], usual[80:300])
    assert np.array_equal(whole[300:], usual[300:])


def test_the_default_lags_a_little_never_looks_ahead_and_ignores_batching(monkeypatch):
    table = messy_stream()
    exact = scores_in_batches(new_learner(), table, 1500)
    monkeypatch.setattr(HoeffdingLearner, "score_then_learn", Learner.score_then_learn)
    lagging = scores_in_batches(new_learner(), table, 1500)
    assert np.array_equal(lagging, scores_in_batches(new_learner(), table, 7))
    assert lagging[:64] == pytest.approx(exact[:64])
    assert 0 < np.abs(lagging - exact).mean() < 0.02
    relabelled = table.set_column(0, "label", pa.array(table["label"].to_pylist()[:1000] + ["a"] * 500))
    assert np.array_equal(lagging[:1001], scores_in_batches(new_learner(), relabelled, 1500)[:1001])


@pytest.mark.parametrize("delay", [0, 130])
def test_measures_match_scikit_learn_and_the_baselines_wait_for_labels_too(delay):
    table = messy_stream()
    labels = LABEL.positions(table["label"])
    scores = scores_in_batches(new_learner(), table[: 1500 - delay], 1500, table[delay:])
    scores = np.concatenate([np.full((delay, 4), 0.25), scores])
    known = [labels[: max(row - delay, 0)] for row in range(1500)]
    majority = np.array([np.bincount(past, minlength=1).argmax() for past in known])
    last = np.array([past[-1] if len(past) else 0 for past in known])

    run = Prequential(new_learner(), LABEL, positive=1, window=400, delay=delay)
    for start in range(0, 1500, 97):
        run.feed(table[start : start + 97])
        run.feed(table[:2].set_column(0, "label", pa.nulls(2, pa.string())))
    report = run.report()

    assert report["skipped_rows"] == 32
    assert [window["last_row"] for window in report["windows"]] == [400, 800, 1200, 1500]
    parts = [slice(0, 1500), *(slice(start, start + 400) for start in range(0, 1500, 400))]
    for measures, part in zip([report, *report["windows"]], parts, strict=True):
        truth, said = labels[part], scores[part].argmax(axis=1)
        accuracy, repeating = (truth == said).mean(), (truth == last[part]).mean()
        assert measures["accuracy"] == pytest.approx(accuracy)
        assert measures["kappa"] == pytest.approx(metrics.cohen_kappa_score(truth, said))
        assert measures["auc"] == pytest.approx(metrics.roc_auc_score(truth == 1, scores[part, 1]))
        of_truth = np.maximum(scores[part][np.arange(len(truth)), truth], 1e-15)
        assert measures["log_loss"] == pytest.approx(-np.log(of_truth).mean())
        assert measures["temporal_kappa"] == pytest.approx((accuracy - repeating) / (1 - repeating))
        assert measures["baselines"]["last_label"]["accuracy"] == pytest.approx(repeating)
        assert measures["baselines"]["majority"]["accuracy"] == pytest.approx((truth == majority[part]).mean())
