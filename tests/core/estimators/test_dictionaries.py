"""Learning from one dictionary at a time, as River does."""

import datetime
import pickle

import numpy as np
import pyarrow as pa
import pytest
from river import datasets, evaluate, metrics

from incdt_core import TreeClassifier
from incdt_core.learners.registry import LEARNERS
from incdt_core.training.in_order import schedule
from incdt_schemas import InputError
from incdt_schemas.sources.frames import records_to_arrow
from support.exemptions import TWO_CLASS_LEARNERS
from support.tables import generated


@pytest.mark.parametrize("metric", ["Accuracy", "ROCAUC"])
@pytest.mark.parametrize("delay", [None, 5])
def test_rivers_loop_runs_it(metric, delay):
    model, measure = TreeClassifier(), getattr(metrics, metric)()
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
    assert np.allclose([list(score.values()) for score in scores], whole.predict_proba(rows[:200]), rtol=0, atol=1e-9)


def mixed_rows(count):
    """Every kind of cell, with gaps, a late category, a late class and rows that have no label."""
    random, start = np.random.default_rng(0), datetime.date(2026, 1, 1)
    for row in range(count):
        x = {
            "amount": random.normal(),
            "visits": int(random.integers(5)),
            "plan": str(random.choice(list("abcd" if row > count // 2 else "abc"))),
            "code": int(random.integers(3)),
            "is_new": bool(random.integers(2)),
            "day": start + datetime.timedelta(int(random.integers(9))),
        }
        y = (x["amount"] > 0) + (x["plan"] in "ad") + (x["code"] == 1) + (random.random() < 0.1) > 1
        if row > 20 and random.random() < 0.2:
            x[str(random.choice(list(x)))] = random.choice([None, float("nan")])
        yield x, None if row % 37 == 36 else "late" if row % 250 == 249 else str(y)


@pytest.mark.parametrize(
    "settings",
    [
        *(pytest.param({"learner": each}, marks=[pytest.mark.slow] * (each == "boosted")) for each in LEARNERS),
        {"learner": "iadem", "leaves": "naive-bayes"},
        {"learner": "hoeffding", "sampling_rates": {"False": 0.1}, "n_min": 10},
    ],
    ids=str,
)
def test_a_prediction_is_that_of_a_table_of_every_earlier_row(settings, monkeypatch):
    # A short warm-up and frequent revisions, so that few rows pass through both.
    monkeypatch.setattr(schedule, "_MOST_RECENT_ROWS", 128)
    monkeypatch.setattr(schedule, "_LEAST_REVISION_GAP", 128)
    by_row, by_table = (TreeClassifier(categorical=["code"], **settings) for _ in range(2))
    stream, learnt = list(mixed_rows(450)), 0
    if settings["learner"] in TWO_CLASS_LEARNERS:
        stream = [(x, "True" if y == "late" else y) for x, y in stream]
    for row, (x, y) in enumerate(stream):
        # A learner that refits may lag by a thirty-second of its rows, so its predictions stand further apart.
        if settings["learner"] not in ("c45", "boosted") or row % 29 in (10, 28):
            scores = by_row.predict_proba_one(x)
        if row % 29 == 28:
            rows, labels = zip(*stream[learnt:row], strict=True)
            by_table.partial_fit(records_to_arrow(rows, x), labels)
            expected, learnt = by_table.predict_proba(records_to_arrow([x], x))[0], row
            assert scores == pytest.approx(dict(zip(by_table.classes_, expected, strict=True)), abs=1e-9)
        by_row.learn_one(x, y)
    rows, labels = zip(*stream[learnt:], strict=True)
    by_table.partial_fit(records_to_arrow(rows, rows[0]), labels)
    assert by_row.model_.fingerprint == by_table.model_.fingerprint
    assert by_row.model_.encoding.model_dump() == by_table.model_.encoding.model_dump()


def test_a_loop_follows_drift_as_batches_do_while_the_tree_outgrows_its_arrays(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_RECENT_ROWS", 128)
    random = np.random.default_rng(0)
    whole, flag, fraction = random.integers(40, size=7000), random.random(7000) < 0.5, random.random(7000)
    labels = (random.random(40) < 0.3)[whole] ^ (fraction > 0.8) ^ (np.arange(7000) > 2500)
    table = pa.table({"whole": whole, "flag": flag, "fraction": fraction})
    by_row = TreeClassifier("adaptive", n_min=20, evidence=1)
    for x, y in zip(table.to_pylist(), labels.tolist(), strict=True):
        by_row.predict_one(x)
        by_row.learn_one(x, y)
    by_table = TreeClassifier("adaptive", n_min=20, evidence=1).partial_fit(table, labels)
    assert by_row.model_.fingerprint == by_table.model_.fingerprint
    assert by_row.facts_ == by_table.facts_
    assert by_row.facts_["drifts"]
    assert by_row.model_.size.nodes > 32


def test_a_learner_that_refits_lags_by_a_thirty_second_of_its_rows():
    model, seen = TreeClassifier("c45"), []
    for row in range(200):
        model.learn_one({"x": 1.0}, row < 3)
        seen.append(model.predict_proba_one({"x": 1.0})[True])
    lags = [row - seen.index(score) for row, score in enumerate(seen)][3:]
    assert max(lags) == 192 // 32
    assert all(lag <= (row + 4) / 32 for row, lag in enumerate(lags))


def test_a_loop_goes_on_from_a_pickle_and_from_a_store(tmp_path):
    def scores(model, rows):
        return [(model.predict_proba_one(x), model.learn_one(x, y))[0] for x, y in rows]

    stream, model = list(mixed_rows(300)), TreeClassifier(categorical=["code"])
    scores(model, stream[:203])
    pickled = pickle.loads(pickle.dumps(model))
    model.save(tmp_path)
    expected = scores(model, stream[203:])
    assert scores(pickled, stream[203:]) == scores(TreeClassifier.load(tmp_path), stream[203:]) == expected


def test_a_wrong_cell_is_refused_in_the_midst_of_a_loop():
    model = TreeClassifier()
    for row in range(300):
        model.predict_one({"x": row % 2 + 0.5, "n": 1})
        model.learn_one({"x": row % 2 + 0.5, "n": 1}, row % 2)
    for wrong in ({"x": "high", "n": 1}, {"x": 0.5, "n": "one"}):
        with pytest.raises(InputError, match="holds string"):
            model.learn_one(wrong, 0)
    with pytest.raises(InputError, match='"x" holds string'):
        model.predict_one({"x": "high", "n": 1})
    assert model.model_.tree.counts[0].sum() == 300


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
