"""Learning from one dictionary at a time, as River does."""

import datetime
import os

import numpy as np
import pyarrow as pa
import pytest

from incdt_core import TreeClassifier
from incdt_core.learners import LEARNERS
from support.tables import generated


@pytest.mark.parametrize("metric", ["Accuracy", "ROCAUC"])
@pytest.mark.parametrize("delay", [None, 5])
def test_rivers_loop_runs_it(metric, delay):
    if not os.environ.get("CI"):
        pytest.importorskip("river", reason="River is missing. Run scripts/fetch_peers.sh")
    from river import datasets, evaluate, metrics

    model, measure = TreeClassifier(lag_rows=20), getattr(metrics, metric)()
    assert evaluate.progressive_val_score(datasets.Phishing(), model, measure, delay=delay).get() > 0.8


@pytest.mark.parametrize("learner", LEARNERS)
def test_dictionaries_give_the_tree_and_scores_of_a_table(learner):
    table = generated("customers", 1500).drop_columns("customer_id")
    rows, by_row = table.drop_columns("label"), TreeClassifier(learner)
    for x, y in zip(rows.to_pylist(), table["label"].to_pylist(), strict=True):
        by_row.learn_one(x, y)
    whole = TreeClassifier(learner).partial_fit(table, "label")
    assert by_row.model_.fingerprint == whole.model_.fingerprint
    scores = [by_row.predict_proba_one(x) for x in rows[:200].to_pylist()]
    assert list(scores[0]) == whole.classes_.tolist()
    assert np.array_equal([list(score.values()) for score in scores], whole.predict_proba(rows[:200]))


def test_a_prediction_knows_every_earlier_row_unless_it_may_lag():
    exact, lagging = TreeClassifier(), TreeClassifier(lag_rows=5)
    seen, lags = [], []
    for row in range(120):
        for model in (exact, lagging):
            model.learn_one({"x": 1.0}, row % 3 == 0)
        seen.append(exact.predict_proba_one({"x": 1.0}))
        assert seen[-1][True] == pytest.approx((row // 3 + 1 + 0.5 ** bool(row)) / (row + 2))
        lags.append(seen[::-1].index(lagging.predict_proba_one({"x": 1.0})))
    assert max(lags) == 5


def test_before_the_first_row_it_answers_as_river_does():
    model = TreeClassifier()
    model.learn_one({"x": 1}, None)
    assert (model.predict_proba_one({"x": 1}), model.predict_one({"x": 1})) == ({}, None)


def test_keys_may_come_and_go_and_types_may_widen():
    random, model, day = np.random.default_rng(0), TreeClassifier(), datetime.date(2026, 1, 1)
    model.learn_one({0: 1, "label": None}, "no")
    for _ in range(600):
        x = {0: random.choice([1, 2.5, True, 2**70]), "label": day} | ({"flag": "on"} if random.random() < 0.5 else {})
        model.learn_one(x, "yes" if "flag" in x else "no")
    assert [model.predict_one(x) for x in ({"flag": "on"}, {}, {0: 3, "never": 1})] == ["yes", "no", "no"]
    assert model.feature_names_in_.tolist() == ["0", "label", "flag"]
    assert model.model_.tree.counts[0].sum() == 601


def test_a_key_that_comes_after_the_warm_up_is_named_once():
    model = TreeClassifier().partial_fit(pa.table({"x": np.arange(9000.0)}), np.arange(9000) % 2)
    with pytest.warns(UserWarning, match='"late" came too late') as caught:
        for late in (1, 2.5, "text"):
            model.learn_one({"x": 1.0, "late": late}, 0)
    assert len(caught) == 1
    assert model.model_.tree.counts[0].sum() == 9003


def test_a_dictionary_may_be_changed_after_it_is_learnt():
    model, x = TreeClassifier(), {}
    for row in range(400):
        x["x"] = row % 2
        model.learn_one(x, row % 2)
    assert [model.predict_one({"x": value}) for value in (0, 1)] == [0, 1]
