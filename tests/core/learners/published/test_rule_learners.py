"""`stagger` and `aq11`."""

import numpy as np
import pyarrow as pa
import pytest

from support.command import refuse, train
from support.learning import facts_of, hits_ahead, learnt, online_for
from support.tables import generated, write

QUICK_TO_FORGET = {"stagger": {"fading": 0.2}, "aq11": {"lifetime": 50}}


@pytest.mark.parametrize("learner", ["stagger", "aq11"])
def test_it_recovers_after_each_change_of_the_stagger_concepts(learner):
    table = generated("stagger", 6000, period=2000)
    online = online_for(table, learner)
    hits = hits_ahead(online, table).reshape(3, 2000)
    assert (hits[1:, :20].mean(axis=1) < 0.8).all()
    assert (hits[:, -500:].mean(axis=1) > 0.99).all()
    assert facts_of(online).get("rows kept", 0) <= 27


@pytest.mark.parametrize("learner", ["stagger", "aq11"])
def test_it_follows_the_published_forty_rows_a_concept(learner):
    accuracies = np.zeros(3)
    for seed in range(8):
        table = generated("stagger", 120, seed, period=40)
        for concept in range(3):
            model = learnt(table[: 40 * concept + 40], learner, **QUICK_TO_FORGET[learner]).model()
            test = generated("stagger", 200, 99, concepts=str(concept + 1))
            accuracies[concept] += np.mean(model.predict(test)["prediction"].to_numpy() == test["label"].to_numpy()) / 8
    assert (accuracies > 0.8).all(), accuracies


def test_staggers_weights_are_sufficiency_and_necessity():
    random = np.random.default_rng(0)
    plan = random.choice(["a", "b"], 5000)
    label = random.random(5000) < np.where(plan == "a", 0.7, 0.2)
    model = learnt(pa.table({"plan": plan, "label": label}), "stagger", fading=0).model()
    ((rule),) = model.rules
    is_met = model.passed(rule, model.used_values(pa.table({"plan": plan}))) == 1
    assert rule.if_met == pytest.approx(is_met[label].mean() / is_met[~label].mean(), rel=0.002)
    assert rule.if_unmet == pytest.approx((~is_met)[label].mean() / (~is_met)[~label].mean(), rel=0.002)


@pytest.mark.parametrize("needs_any", [False, True])
def test_stagger_builds_the_concepts_own_feature(needs_any):
    """Green or a circle, and its opposite."""
    table = generated("stagger", 2000, concepts="2")
    table = table.set_column(3, "label", pa.array(table["label"].to_numpy() == needs_any))
    model = learnt(table, "stagger").model()
    best = model.rules[0]
    assert best.needs_any == needs_any
    assert np.array_equal(model.passed(best, model.used_values(table)) >= best.needed, table["label"].to_numpy())


def test_stagger_refuses_a_third_class_and_keeps_its_version(tmp_path):
    x = np.random.default_rng(0).random(9000)
    (tmp_path / "days").mkdir()
    train(
        write(tmp_path / "days/1.parquet", {"x": x, "label": (x > 0.5).astype(int)}), tmp_path / "m", learner="stagger"
    )
    write(tmp_path / "days/2.parquet", {"x": x, "label": (x * 3).astype(int)})
    assert "stagger learns two classes" in refuse("retrain", tmp_path / "days", "--model", tmp_path / "m")
    assert [path.name for path in (tmp_path / "m/versions").iterdir()] == ["000001"]


def test_aq11_keeps_few_rows_and_no_rule_covers_one_of_another_class():
    table = generated("agrawal", 5000, drift="none", concepts="2", perturbation=0)
    online = learnt(table, "aq11")
    model, state = online.model(), online.live()[0].state()
    assert len(state["row_label"]) < table.num_rows / 8
    values = state["row_values"].T[model.used_columns]
    for rule in model.rules:
        covered = state["row_label"][model.passed(rule, values) == rule.needed]
        assert set(covered) == {rule.probabilities.argmax()}
    test = generated("agrawal", 3000, 1, drift="none", concepts="2", perturbation=0)
    assert np.mean(model.predict(test)["prediction"].to_numpy() == test["label"].to_numpy()) > 0.95
