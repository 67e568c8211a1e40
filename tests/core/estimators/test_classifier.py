import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.exceptions import NotFittedError

from incdt_core import TreeClassifier, load_model
from incdt_core.learners.registry import LEARNERS
from incdt_core.store.versions import ModelStore
from support.command import succeed, train
from support.tables import generated, write


@pytest.fixture(scope="module")
def frame():
    return generated("customers", 9000).to_pandas()


def plans(rows, seed=0):
    random = np.random.default_rng(seed)
    plan, spend = (
        random.choice(["a", "b", None], rows),
        np.where(random.random(rows) < 0.1, np.nan, random.random(rows)),
    )
    return pd.DataFrame({"plan": plan, "spend": spend, "unused": 1}), np.where((plan == "a") | (spend > 0.7), "y", "n")


@pytest.mark.parametrize(
    "settings",
    [
        *({"learner": name} for name in LEARNERS),
        {"head_rows": 2000, "round_growth": 0.6, "seed": 3},
        {"id": "customer_id", "bins": 16},
        {"keep_order": True},
        {"learner": "c45", "memory": "200KB"},
    ],
    ids=str,
)
@pytest.mark.some_cases
def test_fit_gives_the_commands_tree(frame, settings, tmp_path):
    frame = frame if settings.get("learner") in (None, "vfdt", "c45") else frame[:3000]
    frame.to_parquet(tmp_path / "frame.parquet", row_group_size=777)
    train(tmp_path / "frame.parquet", tmp_path / "model", **settings)
    fitted = TreeClassifier(**settings).fit(frame.drop(columns="label"), frame["label"])
    assert fitted.model_.fingerprint == load_model(tmp_path / "model").fingerprint
    assert fitted.model_.class_rows.sum() > 0


def test_every_kind_of_table_gives_one_tree():
    rows, labels = plans(2000)
    arrow = pa.Table.from_pandas(rows)
    named = [
        (rows, pd.Series(labels, dtype="category")),
        (rows.astype({"plan": "category", "spend": "Float64"}), list(labels)),
        (rows.assign(churn=labels), "churn"),
        (arrow, pa.array(labels)),
        (pa.concat_tables([arrow[:7], arrow[7:]]), labels),
        (arrow.to_batches()[0], labels),
        (pl.from_arrow(arrow).with_columns(pl.col("plan").cast(pl.Categorical)), pl.Series(labels)),
        (arrow.to_pydict(), labels),
    ]
    unnamed = [(rows.to_numpy(), labels), (rows.to_numpy().tolist(), labels), (pd.DataFrame(rows.to_numpy()), labels)]
    for group in (named, unnamed):
        fits = [TreeClassifier().fit(X, y) for X, y in group]
        assert len({fit.model_.fingerprint for fit in fits}) == 1
        for fit, (X, _) in zip(fits, group, strict=True):
            assert (fit.predict(X) == labels).mean() > 0.99
            assert (fit.predict(rows.to_numpy()) == fit.predict(rows)).all()


def test_named_columns_are_found_by_name():
    rows, labels = plans(2000)
    fit = TreeClassifier().fit(rows, labels)
    assert (fit.predict(rows[["unused", "spend", "plan"]].assign(extra=0)) == fit.predict(rows)).all()
    assert fit.feature_names_in_.tolist() == ["plan", "spend", "unused"]
    assert (fit.feature_importances_ > 0).tolist() == [True, True, False]
    assert fit.feature_importances_.sum() == pytest.approx(1)
    assert fit.notices_ == ['"unused" is left out: it is constant']


@pytest.mark.parametrize("classes", [[False, True], [-3, 10], [1.0, 2.0], ["no", "yes"]], ids=str)
def test_classes_keep_their_type_and_rows_without_one_are_skipped(classes):
    x = np.arange(200.0).reshape(-1, 1)
    fit = TreeClassifier().fit(x, [None if row % 10 == 0 else classes[row >= 100] for row in range(200)])
    predicted = fit.predict([[5], [150]]).tolist()
    assert predicted == fit.classes_.tolist() == classes
    assert type(predicted[0]) is type(classes[0])
    assert fit.model_.tree.counts[0].sum() == 180


def test_columns_of_an_array_are_set_by_position():
    code = np.resize([5, 1, 9, 3], 400)
    fit = TreeClassifier(categorical=[1], ignore=[0]).fit(np.column_stack([code > 3, code]), code > 3)
    assert [(column.name, column.is_categorical) for column in fit.model_.encoding.columns] == [("x1", True)]


@pytest.mark.parametrize("learner", LEARNERS)
def test_partial_fit_in_any_batches_and_through_a_store_gives_one_tree(learner, tmp_path):
    rows, labels = plans(2500)
    whole = TreeClassifier(learner).partial_fit(rows, labels)
    # In the warm-up the bins are made again and again, which only raw rows can do exactly.
    pieces = TreeClassifier(learner, reservoir="16MB")
    pieces.partial_fit(rows[:1], labels[:1]).partial_fit(rows[1:900], labels[1:900])
    pieces.save(tmp_path)
    pieces = TreeClassifier.load(tmp_path).partial_fit(rows[900:1000], labels[900:1000])
    pieces = pickle.loads(pickle.dumps(pieces)).partial_fit(rows[1000:].to_numpy(), labels[1000:])
    assert pieces.model_.fingerprint == whole.model_.fingerprint
    assert pieces.get_params()["learner"] == learner


def test_partial_fit_goes_on_from_fit_and_meets_a_new_class():
    rows, labels = plans(2000)
    later = pd.DataFrame({"plan": ["c", "a"] * 10_000, "spend": 0.5, "unused": 1})
    fit = TreeClassifier().fit(rows, labels).partial_fit(later, ["paused", "y"] * 10_000)
    assert fit.predict(later[:2]).tolist() == ["paused", "y"]
    assert fit.model_.tree.counts[0].sum() == 22_000


def test_declared_classes_count_before_their_first_row():
    fit = TreeClassifier().partial_fit([[1.0], [2.0]], [0, 0], classes=[0, 1, 2])
    assert fit.predict_proba([[1.0]]).shape == (1, 3)
    with pytest.raises(ValueError, match="`classes` lacks"):
        fit.partial_fit([[1.0]], [7], classes=[0, 1, 2])


def test_the_commands_model_loads_learns_and_keeps_its_ledger(customers, customers_model, tmp_path):
    table, loaded = pq.read_table(customers), TreeClassifier.load(customers_model)
    assert (loaded.predict_proba(table) == load_model(customers_model).predict_proba(table)).all()
    assert loaded.get_params()["id"] == "customer_id"
    loaded.partial_fit(generated("customers", 500, seed=1), "label").save(tmp_path)
    before, after = (ModelStore(folder).manifest().training for folder in (customers_model, tmp_path))
    assert (after.rows, after.ledger) == (before.rows + 500, before.ledger)


def test_a_saved_model_serves_the_command(frame, tmp_path):
    fit, model = TreeClassifier().fit(frame, "label"), tmp_path / "model"
    assert [fit.save(model), fit.save(model)] == [1, 2]
    path = write(tmp_path / "rows.parquet", pa.Table.from_pandas(frame))
    succeed("predict", path, "--model", model, "--output", tmp_path / "scores")
    scores = pq.read_table(tmp_path / "scores")
    assert sorted(scores.column(scores.num_columns - 1).to_pylist()) == sorted(fit.predict_proba(frame)[:, -1])
    succeed("retrain", path, "--model", model, "--rows-are-new")
    assert ModelStore(model).manifest().training.rows == 2 * len(frame)
    # The identifier is no part of the tree, yet an array still has its column.
    array = frame.drop(columns="label").to_numpy()
    assert (TreeClassifier.load(model, version=1).predict(array) == fit.predict(frame)).all()


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, X, y: fit.predict(X.drop(columns="unused")), 'now missing: "unused"'),
        (lambda fit, X, y: fit.predict(X.to_numpy()[:, :2]), "X has 2 features, but TreeClassifier is expecting 3"),
        (lambda fit, X, y: fit.predict(X["spend"].to_numpy()), "Expected 2D array, got 1D"),
        (lambda fit, X, y: fit.predict(X.assign(spend="much")), '"spend" holds string'),
        (lambda fit, X, y: fit.partial_fit(X.drop(columns="plan"), y), 'now missing: "plan"'),
        (lambda fit, X, y: fit.partial_fit(X, y[1:]), "inconsistent numbers of samples"),
        (lambda fit, X, y: fit.partial_fit(X.assign(spend="much"), y), '"spend" holds string'),
        (lambda fit, X, y: fit.partial_fit(X.assign(plan=[[1]] * len(X)), y), '"plan" holds list'),
        (lambda fit, X, y: fit.partial_fit(X, (y == "y") + 5), '"label" now holds int64'),
        (lambda fit, X, y: fit.partial_fit(X, np.arange(len(X)).astype(str)), "looks like an id"),
        (lambda fit, X, y: fit.learn_one({"spend": "much"}, "y"), '"spend" holds string'),
        (lambda fit, X, y: fit.fit(X, X["spend"]), "Unknown label type: continuous"),
        (lambda fit, X, y: fit.fit(X, "churn"), 'X has no column "churn"'),
        (lambda fit, X, y: fit.fit(X[:0], y[:0]), "0 sample"),
        (lambda fit, X, y: fit.fit(X[["plan", "plan"]], y), '2 columns named "plan"'),
        (lambda fit, X, y: fit.set_params(evidnce=3), 'Did you mean "evidence"'),
    ],
)
@pytest.mark.some_cases
def test_a_refused_call_names_the_cause_and_changes_nothing(start, call, message):
    rows, labels = plans(1200)
    fit, untouched = (getattr(TreeClassifier(), start)(rows, labels) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        call(fit, rows, labels)
    for model in (fit, untouched):
        model.partial_fit(*plans(300, seed=1))
    assert fit.model_.fingerprint == untouched.model_.fingerprint


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize("settings", [{"learner": "oak"}, {"delta": 0.1}, {"memory": 1000}], ids=str)
def test_bad_settings_leave_it_unfitted(start, settings):
    estimator = TreeClassifier(**settings)
    with pytest.raises(ValueError, match=next(iter(settings))):
        getattr(estimator, start)(np.random.default_rng(0).random((500, 40)), [0, 1] * 250)
    for use in (lambda: estimator.predict([[1]]), lambda: estimator.feature_importances_, lambda: estimator.save("x")):
        with pytest.raises(NotFittedError):
            use()


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_a_learner_that_stops_warns(start):
    with pytest.warns(UserWarning, match="Learning has stopped. iti keeps its rows"):
        fit = getattr(TreeClassifier("iti", memory="100KB"), start)(*plans(2000))
    assert fit.facts_["rows kept"] < 2000


def test_a_notebook_shows_the_tree_with_text_as_text():
    fit = TreeClassifier().fit({"<b>": ["<script>", "x"] * 50}, ["<i>", "n"] * 50)
    for page in (fit._repr_mimebundle_()["text/html"], fit.model_._repr_html_()):
        assert "&lt;b&gt; is" in page
        assert "<script>" not in page and "<i>" not in page
    assert "text/plain" in TreeClassifier()._repr_mimebundle_()
    assert "own model" not in fit._repr_html_()
    assert "own model" in TreeClassifier("iadem", leaves="naive-bayes").partial_fit(*plans(200))._repr_html_()


def test_it_fits_without_beam_and_a_model_loads_without_numba(tmp_path):
    def modules_after(code):
        script = f"import sys, incdt_core; {code}; print(*sys.modules)"
        return set(subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout.split())

    fitting = modules_after(f"incdt_core.TreeClassifier().fit([[0], [1]], [0, 1]).save({str(tmp_path)!r})")
    assert b"sklearn" in fitting and b"apache_beam" not in fitting
    assert not {b"numba", b"sklearn"} & modules_after(f"incdt_core.load_model({str(tmp_path)!r})")
