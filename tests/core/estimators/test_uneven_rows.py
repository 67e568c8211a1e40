"""Heavy tails, uneven weights, repeated ids and the positive class, against the truth that made the rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

from incdt_core import TreeClassifier, TreeRegressor

both_learners = pytest.mark.parametrize("learner", ["hoeffding", "boosted"])


def columns(rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(rows, 4)), columns=list("abcd")), random


NEW, _ = columns(4000, 99)


def boosted(**settings):
    return TreeRegressor("boosted", max_trees=150, **settings)


def auc(model, odds):
    labels = np.random.default_rng(7).random(len(NEW)) < expit(odds)
    return metrics.roc_auc_score(labels, model.predict_proba(NEW)[:, 1])


def test_boosting_finds_the_mean_under_log_normal_noise():
    X, random = columns(20_000, 1)
    y = np.exp(3 + X.a - X.b / 2 + 2 * random.normal(size=len(X)) - 2)
    assert metrics.r2_score(np.exp(3 + NEW.a - NEW.b / 2), boosted().fit(X, y).predict(NEW)) > 0.4


def test_a_heavy_tail_alone_grows_no_trees():
    X, random = columns(3000)
    assert boosted().fit(X, random.lognormal(0, 2, len(X))).facts_["trees"] == 0


@pytest.mark.filterwarnings("ignore:.*outweighs")
@pytest.mark.parametrize(("loss", "far"), [("squared", 1e4), ("squared", 1e9), ("quantile", 1e30)])
def test_one_far_label_spoils_no_boosted_model(loss, far):
    X, random = columns(2000)
    y = np.append(far, (10 + 3 * X.a + random.normal(size=len(X)))[1:])
    assert metrics.r2_score(10 + 3 * NEW.a, boosted(loss=loss).fit(X, y).predict(NEW)) > 0.97


def test_a_rare_segment_of_huge_labels_is_no_outlier():
    X, random = columns(4000)
    X["is_whale"] = np.arange(len(X)) % 200 == 0
    model = boosted().fit(X, np.where(X.is_whale, 10_000, 10) * random.gamma(20, 1 / 20, len(X)))
    assert model.predict(NEW.assign(is_whale=True)).mean() == pytest.approx(10_000, rel=0.15)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_quantile_is_exactly_zero_where_the_labels_are(sign):
    X, random = columns(3000)
    y = sign * np.where(X.a > 1, 100 + 10 * random.normal(size=len(X)), 0)
    predictions = boosted(loss="quantile").fit(X, y).predict(NEW)
    assert np.mean(predictions[NEW.a < 0.9] == 0) > 0.99
    assert np.median(predictions[NEW.a > 1.1]) == pytest.approx(sign * 100, rel=0.05)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_small_rates_are_fitted_beside_large_ones(loss):
    shops, rates = pd.DataFrame({"shop": list("abcd") * 500}), np.geomspace(1, 1e5, 4)
    y = np.random.default_rng(0).poisson(np.tile(rates, 500))
    model = TreeRegressor("boosted", loss=loss, learning_rate=0.2).fit(shops, y)
    np.testing.assert_allclose(model.predict(shops[:4]), rates, rtol=0.15)


@both_learners
@pytest.mark.parametrize("weights", ["one heavy", "log-normal"])
def test_uneven_weights_hide_no_signal(learner, weights):
    X, random = columns(3000)
    X, new = X.round(), NEW.round()
    heavy = np.append(2000, np.ones(len(X) - 1)) if weights == "one heavy" else random.lognormal(0, 3, len(X))
    model = TreeRegressor(learner).fit(X, X.a - X.b + 0.3 * random.normal(size=len(X)), heavy)
    assert metrics.r2_score(new.a - new.b, model.predict(new)) > 0.85


@pytest.mark.parametrize("way", [{}, {"head_rows": 1000}, {"keep_order": True}], ids=["head", "rounds", "order"])
def test_a_heavy_class_hides_no_signal_and_keeps_its_weight(way):
    X, random = columns(12_000)
    y = random.random(len(X)) < expit(X.a - 4)
    model = TreeClassifier(**way).fit(X, y, np.where(y, 1000, 1))
    assert auc(model, NEW.a - 4) > 0.65
    assert np.median(model.predict_proba(NEW)[:, 1]) == pytest.approx(expit(np.log(1000) - 4), abs=0.05)


def test_a_tree_with_damped_weights_takes_a_new_class():
    X, random = columns(9000)
    model = TreeClassifier().fit(X, np.where(X.a > 0, "b", "d"), weights := random.lognormal(0, 3, len(X)))
    model.partial_fit(X, np.select([X.a > 1, X.a > 0], ["a", "b"], "d"), sample_weight=weights)
    assert model.score(NEW[NEW.a < 0.9], np.where(NEW.a > 0, "b", "d")[NEW.a < 0.9]) > 0.97
    assert list(model.classes_) == ["a", "b", "d"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{}, {"keep_order": True}, {"learner": "boosted", "loss": "gamma"}])
@pytest.mark.slow
def test_the_label_of_a_row_with_no_weight_changes_nothing(settings):
    X, random = columns(1000)
    y, weights = np.exp(X.a + 0.1 * random.normal(size=len(X))), np.arange(len(X)) % 10 > 0
    first, second = (
        TreeRegressor(**settings).fit(X, np.where(weights, y, masked), 1.0 * weights).predict(NEW)
        for masked in (1, -1e12)
    )
    np.testing.assert_array_equal(first, second)
    assert metrics.r2_score(NEW.a, np.log(first)) > 0.7


def test_balanced_classes_make_no_ordinary_column_a_leak():
    X, random = columns(3000)
    model = TreeClassifier("boosted", class_weight="balanced")
    assert "leak" not in str(model.fit(X, random.random(len(X)) < expit(1.5 * X.a - 5)).notices_)
    assert "leak" in str(model.fit(X, X.a > 2).notices_)


@both_learners
@pytest.mark.parametrize("way", [{}, {"keep_order": True}], ids=["head", "order"])
@pytest.mark.slow
def test_a_column_that_varies_within_an_id_is_learnt_and_a_fixed_one_is_not(learner, way):
    X, random = columns(8000)
    shop = random.integers(0, 20, len(X))
    X = X.assign(d=random.normal(size=20)[shop], shop=shop)
    model = TreeClassifier(learner, id="shop", **way)
    model.fit(X, random.random(len(X)) < expit(random.normal(size=20)[shop] + 0.7 * X.a))
    assert auc(model, 0.7 * NEW.a) > 0.64
    assert [round(column.id_correlation) for column in model.model_.encoding.columns] == [0, 0, 0, 1]


def test_boosting_by_parts_learns_no_customer_by_heart():
    customers, random = columns(1000)
    y = random.random(len(customers)) < expit(customers.a)
    model = TreeClassifier("boosted", id="customer")
    for _ in range(12):
        model.partial_fit(customers.assign(d=random.normal(size=len(y)), customer=range(len(y))), y)
    truth = expit(NEW.a)
    assert np.abs(model.predict_proba(NEW)[:, 1] - truth).mean() < 0.08
    assert "12.0 rows per id" in str(model.notices_)


@both_learners
def test_the_copies_of_a_faulty_join_are_not_learnt_by_heart(learner):
    X, random = columns(1000)
    y = random.random(len(X)) < expit(X.a)
    copied = random.permutation(np.arange(len(X)).repeat(random.integers(1, 12, len(X))))
    model = TreeClassifier(learner).fit(X.iloc[copied], y.iloc[copied])
    assert np.abs(model.predict_proba(NEW)[:, 1] - expit(NEW.a)).mean() < 0.1


@both_learners
@pytest.mark.parametrize("names", [(0, 1), (False, True), ("No", "Yes")])
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_monotone_refers_to_yes_even_where_that_is_the_commoner_class(learner, names, learn):
    X, _ = columns(500)
    model = getattr(TreeClassifier(learner, monotone={"a": "up"}), learn)(X, np.where(X.a > -0.6, *names[::-1]))
    assert model.score(NEW, np.where(NEW.a > -0.6, *names[::-1])) > 0.95


@pytest.mark.parametrize("names", [("stayed", "churned", "chruned"), ("no", "yes", "yse")])
def test_a_mistyped_label_does_not_take_the_costs(names):
    X, random = columns(2000)
    y = np.where(random.random(len(X)) < expit(X.a - 1.5), names[1], names[0]).astype(object)
    y[5] = names[2]
    with pytest.warns(UserWarning, match="mistyped"):
        model = TreeClassifier(cost={"fn": 10, "fp": 1}).fit(X, y)
    assert np.mean(model.predict(NEW) == names[1]) > 0.5
