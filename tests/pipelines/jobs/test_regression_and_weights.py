"""`--task regression` and `--weight`, through each command."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn import metrics

from incdt_core import TreeClassifier, TreeRegressor, load_model
from incdt_schemas import InputError
from support import command, streams
from support.days import replaced, with_shuffled_labels
from support.mixed import mixed
from support.tables import write

both_learners = pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
each_way = pytest.mark.parametrize(
    "way", [{}, {"head_rows": 2500}, {"keep_order": True}], ids=["head", "rounds", "order"]
)


def amounts(rows, seed=0):
    return mixed(rows, seed, "amount")


@both_learners
def test_evaluate_predict_and_explain_agree_with_scikit_learn(learner, tmp_path):
    pyarrow.csv.write_csv(amounts(6000), tmp_path / "rows.csv")
    model, rows = tmp_path / "model", amounts(2000, 1)
    path = write(tmp_path / "test.parquet", rows)
    facts = command.train(tmp_path / "rows.csv", model, "--task", "regression", "--validation", path, learner=learner)
    command.succeed("predict", path, "--model", model, "--output", tmp_path / "out", "--explain")
    output = pq.read_table(tmp_path / "out")
    truth, predicted = rows["label"].to_numpy(), output["prediction"].to_numpy()
    report = command.succeed("evaluate", path, "--model", model, "--weight", "z", "--by", "plan")
    for key, measure in {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }.items():
        assert report[key] == pytest.approx(measure(truth, predicted, sample_weight=rows["z"]))
        assert facts["metrics"]["validation"][key] == pytest.approx(measure(truth, predicted))
    assert report["r2"] > 0.55
    parts = [output[name].to_numpy() for name in output.column_names if name.startswith(("baseline", "contribution_"))]
    np.testing.assert_allclose(np.sum(parts, axis=0), predicted, rtol=1e-6)
    assert "RMSE" in command.run("evaluate", path, "--model", model).out
    assert "a number" in command.run("describe", "--model", model).out
    with pytest.raises(InputError, match="no probabilities"):
        load_model(model).predict_proba(rows)
    with pytest.raises(InputError, match="TreeRegressor"):
        TreeClassifier.load(model)


@both_learners
@pytest.mark.parametrize("head_rows", [2000, 100_000])
@pytest.mark.slow
def test_retraining_promotes_a_good_day_measures_drift_and_holds_a_shuffled_one(learner, head_rows, tmp_path):
    days, model = tmp_path / "days", tmp_path / "model"
    write(days / "0.parquet", amounts(4000))
    command.train(days, model, task="regression", learner=learner, head_rows=head_rows)
    write(days / "1.parquet", amounts(3000, 1))
    facts = command.succeed("retrain", days, "--model", model)
    assert (facts["status"], facts["rows"]) == ("promoted", 7000)
    assert TreeRegressor.load(model).score(amounts(3000, 7), "label") > 0.55
    bad = with_shuffled_labels(amounts(3000, 2))
    write(days / "2.parquet", replaced(bad, "label", bad["label"].to_numpy() + 150))
    outcome = command.run("retrain", days, "--model", model)
    assert outcome.status == 3
    assert "Quarantined" in outcome.out
    assert TreeRegressor.load(model, 3)._fitted.trained().training.drift.classes.level == "large"


@pytest.mark.parametrize(("factor", "status"), [(100, 3), (0.01, 3), (3, 3), (1.02, 0)])
def test_a_day_of_amounts_in_another_unit_is_held_back(factor, status, tmp_path):
    days, model, day = tmp_path / "days", tmp_path / "model", amounts(1000, 1)
    write(days / "0.parquet", amounts(4000))
    command.train(days, model, task="regression")
    write(days / "1.parquet", replaced(day, "label", day["label"].to_numpy() * factor))
    assert command.run("retrain", days, "--model", model).status == status
    # Only a change that is too small for one of unit can be borne out by the next night.
    write(days / "2.parquet", replaced(later := amounts(1000, 2), "label", later["label"].to_numpy() * factor))
    assert command.run("retrain", days, "--model", model).status == (0 if factor == 3 else status)


@both_learners
def test_a_stream_scores_amounts_and_sets_bad_amounts_and_weights_aside(learner, tmp_path):
    rows = amounts(10_000).append_column("w", [np.ones(10_000)])
    streams.put(tmp_path / "in/0.parquet", rows[:9000])
    arguments = [tmp_path / "in", "--model", tmp_path / "m", "--output", tmp_path / "out", "--stop-after-idle", 0]
    command.succeed(
        "stream", *arguments, "--label", "label", "--task", "regression", "--weight", "w", "--learner", learner
    )
    records = rows[9000:].to_pylist()
    for at, fault in enumerate([{"label": "dear"}, {"w": -1}, {"w": None}]):
        records[at] |= fault
    streams.put(tmp_path / "in/1.jsonl", "".join(f"{json.dumps(each)}\n" for each in records).encode())
    facts = command.succeed("stream", *arguments)
    assert (facts["rows"], facts["dead_letters"]) == (9997, 3)
    assert facts["metrics"]["stream"]["r2"] > 0.4
    assert "w" not in facts["columns"]
    assert streams.predictions(tmp_path / "out")["prediction"].type == pa.float64()


@both_learners
@each_way
@pytest.mark.parametrize(("offset", "factor"), [(0, 1e-12), (1e15, 1e3), (0, 1e90)])
@pytest.mark.some_cases
def test_the_unit_of_an_amount_changes_nothing(learner, way, offset, factor):
    random = np.random.default_rng(0)
    X = random.integers(0, 4, (9000, 1))
    y = np.array([1, 5, 2, 9])[X[:, 0]] + random.normal(size=9000)
    predicted = TreeRegressor(learner, **way).fit(X, offset + factor * y).predict([[0], [1], [2], [3]])
    assert (predicted - offset) / factor == pytest.approx([1, 5, 2, 9], abs=0.2)


@both_learners
@each_way
@pytest.mark.some_cases
def test_huge_amounts_in_one_segment_neither_overflow_nor_drown_the_total(learner, way):
    random = np.random.default_rng(0)
    X = (random.random((12_000, 1)) < 0.02).astype(int)
    y = np.where(X[:, 0], 1e14, 1) * random.lognormal(0, 0.3, 12_000)
    small, huge = TreeRegressor(learner, **way).fit(X, y).predict([[0], [1]])
    assert huge == pytest.approx(1e14 * np.exp(0.045), rel=0.1)
    assert abs(small) < 1e-3 * huge


def test_amounts_that_outgrow_their_scale_or_outweigh_all_others_are_named():
    X, y = np.zeros((9000, 1)), np.append(np.arange(8999) % 7, 1e12)
    assert any("were clipped" in notice for notice in TreeRegressor().partial_fit(X, y).notices_)
    assert any("outweighs all other rows" in notice for notice in TreeRegressor().fit(X, y).notices_)


@both_learners
@each_way
@pytest.mark.some_cases
def test_weights_give_each_groups_weighted_mean_and_share(learner, way):
    random = np.random.default_rng(0)
    X, coin = random.integers(0, 2, (12_000, 1)), random.random(12_000) < 0.5
    weights = np.where(coin == X[:, 0], 3e6, 1e6)
    means = TreeRegressor(learner, **way).fit(X, coin * 100, sample_weight=weights).predict([[0], [1]])
    shares = TreeClassifier(learner, **way).fit(X, coin, sample_weight=weights).predict_proba([[0], [1]])[:, 1]
    assert means / 100 == pytest.approx([0.25, 0.75], abs=0.03)
    assert shares == pytest.approx([0.25, 0.75], abs=0.03)


@both_learners
@pytest.mark.parametrize("class_weight", ["balanced", {True: 9}])
def test_class_weights_raise_a_rare_class_and_keep_it_positive(learner, class_weight):
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (8000, 1))
    y = random.random(8000) < np.where(X[:, 0], 0.15, 0.05)
    estimator = TreeClassifier(learner, class_weight=class_weight).fit(X, y)
    assert estimator.predict_proba([[0], [1]])[:, 1] == pytest.approx([9 / 28, 27 / 44], abs=0.04)
    assert estimator.model_.class_rows[1] == pytest.approx(y.sum(), abs=1)


@pytest.mark.parametrize("keep_order", [False, True])
def test_uneven_weights_are_no_evidence(keep_order):
    random = np.random.default_rng(0)
    X, weights = random.random((20_000, 5)), random.lognormal(0, 1, 20_000)
    for estimator, y in (TreeClassifier, random.random(20_000) < 0.3), (TreeRegressor, random.normal(size=20_000)):
        assert estimator(keep_order=keep_order).fit(X, y, sample_weight=weights).model_.size.nodes == 1


def test_a_weighted_regression_tree_is_the_same_for_any_shards_and_batches(tmp_path):
    table = amounts(12_000).append_column("w", [np.arange(12_000) % 5])
    path, options = write(tmp_path / "rows.parquet", table), {"task": "regression", "weight": "w", "head_rows": 3000}
    assert (
        len({command.train(path, tmp_path / "m", "--shards", shards, **options)["fingerprint"] for shards in (1, 3)})
        == 1
    )
    # By default a saved model has only its rows in bins, from which its warm-up cannot be replayed to the bit.
    whole = TreeRegressor(weight="w").partial_fit(table, "label")
    estimator = TreeRegressor(weight="w", reservoir="16MB")
    for start in range(0, 12_000, 2999):
        estimator.partial_fit(table.slice(start, 2999), "label").save(tmp_path / "saved")
        estimator = TreeRegressor.load(tmp_path / "saved")
    assert estimator.model_.fingerprint == whole.model_.fingerprint


@both_learners
def test_the_regressor_learns_one_row_at_a_time(learner):
    estimator, rows = TreeRegressor(learner), amounts(1500)
    for row in rows.to_pylist():
        estimator.learn_one(row, row.pop("label"))
    assert estimator.model_.fingerprint == TreeRegressor(learner).partial_fit(rows, "label").model_.fingerprint
    assert estimator.predict_one(row) == estimator.predict(rows)[-1]


def test_many_categories_are_grouped_by_their_amounts():
    random = np.random.default_rng(0)
    zips, level = random.integers(0, 2000, 60_000), random.normal(size=2000)
    table = pa.table({"zip": zips, "label": level[zips] + random.normal(0, 0.7, 60_000)})
    assert TreeRegressor(categorical=["zip"]).fit(table[:50_000], "label").score(table[50_000:], "label") > 0.55


@pytest.mark.parametrize("order", [[], ["--keep-order"]])
@pytest.mark.parametrize(
    ("column", "cell", "options", "cause"),
    [
        ("w", -1.0, [], 'holds "-1"'),
        ("w", np.inf, [], 'holds "inf"'),
        ("w", None, [], "holds nothing"),
        ("label", "dear", [], '"dear", which is no regression target'),
        ("label", np.inf, [], "no regression target"),
        ("w", 1.0, ["--learner", "c45"], "c45 cannot learn a regression"),
        ("w", 1.0, ["--set", "positive=1"], "is for classes"),
    ],
)
def test_bad_input_is_refused_with_its_cause(column, cell, options, cause, order, tmp_path):
    table = amounts(300).append_column("w", [np.ones(300)])
    cells = [str(each) if isinstance(cell, str) else each for each in table[column].to_pylist()]
    path = write(tmp_path / "rows.parquet", replaced(table, column, [*cells[:-1], cell]))
    arguments = ["--label", "label", "--model", tmp_path / "m", "--task", "regression", "--weight", "w"]
    assert cause in command.refuse("train", path, *arguments, *options, *order)


def test_a_fractional_label_without_the_task_names_the_option(tmp_path):
    path = write(tmp_path / "rows.parquet", amounts(300))
    assert "--task regression" in command.refuse("train", path, "--label", "label", "--model", tmp_path / "m")
