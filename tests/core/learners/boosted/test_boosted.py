import numpy as np
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, mean_poisson_deviance

from incdt_core import TreeClassifier, TreeRegressor, load_model
from support import command
from support.mixed import mixed
from support.tables import write
from support.ways import WAYS, in_rounds, positive_scores

HELD_OUT = mixed(20_000, seed=9)


def loss(estimator):
    return log_loss(HELD_OUT["label"], positive_scores(estimator, HELD_OUT))


@pytest.fixture(scope="module")
def peers_loss():
    def frame(table):
        return (
            table.drop_columns("label")
            .to_pandas(categories=["plan", "town"])
            .astype({"plan": "str", "town": "str"})
            .astype({"plan": "category", "town": "category"})
        )

    learnt = mixed(30_000)
    peer = HistGradientBoostingClassifier(random_state=0).fit(frame(learnt), learnt["label"].to_numpy())
    return log_loss(HELD_OUT["label"], peer.predict_proba(frame(HELD_OUT)))


@pytest.mark.parametrize("learn", WAYS)
@pytest.mark.some_cases
def test_every_way_of_learning_is_level_with_scikit_learns_boosting_on_all_rows(learn, peers_loss, tmp_path):
    assert loss(learn(mixed(30_000), tmp_path, learner="boosted")) < 1.015 * peers_loss


@pytest.mark.parametrize("label", ["three", "amount"])
def test_one_fingerprint_for_any_shards_threads_and_row_groups(label, tmp_path, monkeypatch):
    table, found = mixed(12_000, label=label), set()
    task = "regression" if label == "amount" else "classification"
    for shards, row_group in (1, 12_000), (3, 700), (5, 5000):
        monkeypatch.setenv("INCDT_THREADS", str(shards))
        path = write(tmp_path / f"{shards}/rows.parquet", table, row_group_size=row_group)
        facts = command.train(
            path, tmp_path / "model", "--shards", shards, learner="boosted", task=task, head_rows=4000
        )
        found.add(facts["fingerprint"])
        assert (facts["rows"], facts["rounds"]) == (12_000, 3)
    assert len(found) == 1


@pytest.mark.parametrize("settings", [{}, {"head_rows": 2000}, {"keep_order": True}])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in (1, 2))])
@pytest.mark.some_cases
def test_on_coin_flips_the_model_stays_at_the_class_shares(seed, settings):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(20_000, 5)), random.random(20_000) < 0.3
    scores = TreeClassifier("boosted", **settings).fit(X, y).predict_proba(X)[:, 1]
    assert np.ptp(scores) == 0
    assert scores[0] == pytest.approx(y.mean(), abs=0.003)


def test_two_flags_that_matter_only_together_are_learnt():
    X = np.random.default_rng(0).integers(0, 2, (4000, 6))
    assert TreeClassifier("boosted").fit(X, X[:, 0] ^ X[:, 1]).score(X, X[:, 0] ^ X[:, 1]) == 1


def test_copies_of_rows_do_not_pass_the_holdout(tmp_path):
    unique = mixed(3000)
    copied = TreeClassifier("boosted").fit(unique.take(np.arange(3000).repeat(5)), "label")
    assert loss(copied) < 1.05 * loss(TreeClassifier("boosted").fit(unique, "label"))


def test_the_pool_is_a_fair_sample_and_the_cap_holds(peers_loss, tmp_path):
    estimator = in_rounds(mixed(60_000), tmp_path, learner="boosted", head_rows=3000, max_trees=150)
    state = estimator._fitted.trained().state
    assert len(state["pool_weights"]) <= 3000
    assert state["pool_weights"].sum() == pytest.approx(60_000, rel=0.1)
    assert estimator.facts_["trees"] <= 150
    assert loss(estimator) < 1.05 * peers_loss


def test_a_quantile_covers_its_share_of_rows_at_every_spread():
    random = np.random.default_rng(0)
    X = random.integers(0, 3, (30_000, 1))
    y = 50 + random.normal(size=30_000) * 4.0 ** X[:, 0]
    is_below = y <= TreeRegressor("boosted", loss="quantile", quantile=0.9, head_rows=10_000).fit(X, y).predict(X)
    assert [is_below[X[:, 0] == group].mean() for group in range(3)] == pytest.approx([0.9] * 3, abs=0.02)


def test_poisson_predictions_are_positive_and_keep_the_total():
    learnt, held_out = mixed(15_000, label="count"), mixed(10_000, 1, "count")
    predicted = TreeRegressor("boosted", loss="poisson", head_rows=6000).fit(learnt, "label").predict(held_out)
    counts = held_out["label"].to_numpy()
    assert predicted.min() > 0
    assert predicted.sum() == pytest.approx(counts.sum(), rel=0.03)
    assert mean_poisson_deviance(counts, predicted) < 0.7 * mean_poisson_deviance(
        counts, np.full(10_000, counts.mean())
    )


def test_a_class_that_comes_after_the_pool_is_full_is_predicted():
    x = np.random.default_rng(0).random(41_000)
    x[40_000:] += 2
    y = np.digitize(x, [0.5, 1.5])
    estimator = TreeClassifier("boosted", head_rows=5000, learning_rate=0.3).fit(x[:40_000, None], y[:40_000])
    assert estimator.partial_fit(x[40_000:, None], y[40_000:]).predict([[0.2], [0.8], [2.5]]).tolist() == [0, 1, 2]


def test_one_class_beyond_the_pool_is_learnt():
    X = np.random.default_rng(0).random((3000, 1))
    assert set(TreeClassifier("boosted", head_rows=500).fit(X, ["a"] * 3000).predict(X)) == {"a"}


def test_monotone_keeps_its_class_when_that_becomes_the_commoner_one():
    random = np.random.default_rng(0)
    x = random.random(9000)
    y = random.random(9000) < np.where(np.arange(9000) < 2000, 0.1, 0.6) + 0.3 * x
    estimator = TreeClassifier("boosted", monotone={0: "up"}).fit(x[:2000, None], y[:2000])
    steps = np.diff(estimator.partial_fit(x[2000:, None], y[2000:]).predict_proba(np.sort(x)[:, None])[:, 1])
    assert steps.min() >= 0 and steps.sum() > 0.1


def test_limits_hold_in_every_tree():
    model = TreeClassifier("boosted", max_leaves=5, max_depth=3, head_rows=3000).fit(mixed(9000), "label").model_
    assert (model.trees.leaf_count.max(), model.size.depth) == (5, 3)


@pytest.mark.parametrize("way", ["up", "down"])
def test_monotone_holds_in_every_bin_through_rounds_and_retraining(way, tmp_path):
    def day(seed, reach):
        random = np.random.default_rng(seed)
        x, other = random.uniform(0, reach, (2, 6000))
        rising = np.sin(3 * x) + (x if way == "up" else -x) * (other > 1) + random.logistic(size=6000)
        return pa.table(
            {"x": x, "other": other, "label": np.where(rising > np.quantile(rising, 0.7), "gone", "stayed")}
        )

    write(tmp_path / "days/0.parquet", day(0, 3))
    options = {"learner": "boosted", "head_rows": 2000, "gate_metric": "none"}
    command.train(tmp_path / "days", tmp_path / "model", "--monotone", f"x={way}", **options)
    write(tmp_path / "days/1.parquet", day(1, 5))
    command.succeed("retrain", tmp_path / "days", "--model", tmp_path / "model")
    for version in 1, 2:
        model = load_model(tmp_path / "model", version)
        x, other = np.meshgrid(*([*column.edges, 99] for column in model.encoding.columns))
        scores = model.predict_proba(pa.table({"x": x.ravel(), "other": other.ravel()}))[:, 0].reshape(x.shape)
        steps = np.diff(scores, axis=1) * (1 if way == "up" else -1)
        assert steps.min() > -1e-12
        assert steps.sum(axis=1).max() > 0.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "loss=poisson"], "--task regression"),
        (["--task", "regression", "--set", "loss=poisson"], "negative values"),
        (["--monotone", "plan=up"], "no order"),
        (["--monotone", "x=up", "--keep-order"], "--set positive"),
        (["--monotone", "y=up"], 'no column "y"'),
    ],
)
def test_settings_that_do_not_fit_the_table_are_refused(options, cause, tmp_path):
    table = mixed(500)
    path = write(tmp_path / "rows.parquet", table.set_column(4, "label", pa.array(np.arange(500) % 2 - 1)))
    assert cause in command.refuse(
        "train", path, "--label", "label", "--model", tmp_path / "m", "--learner", "boosted", *options
    )
