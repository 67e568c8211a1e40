"""The Tweedie and gamma losses, `--exposure` and `--interval`, through each command and export."""

import apache_beam as beam
import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to
from sklearn import metrics

from incdt_core import TreeRegressor, load_model
from incdt_core.exports.dialects import DIALECTS
from incdt_core.exports.onnx_graph import to_onnx
from incdt_core.exports.sql import to_sql
from incdt_schemas import InputError
from incdt_transforms import Predict
from support import command, engines, streams
from support.days import replaced, with_shuffled_labels
from support.tables import write

REGRESSION = ("--task", "regression")
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def claims(rows, seed=0, loss="poisson"):
    """Their mean is `years * exp(x / 2)`."""
    random = np.random.default_rng(seed)
    x, years = random.normal(size=rows), random.uniform(0.1, 3, rows)
    counts = random.poisson(mean := years * np.exp(x / 2))
    labels = {"tweedie": random.gamma(counts), "gamma": mean * random.exponential(size=rows)}.get(loss, counts)
    return pa.table({"x": x, "noise": random.normal(size=rows), "years": years, "label": labels})


def prices(rows, seed=0, noise=0.2):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return pa.table({"x": x, "label": np.exp(x + noise * random.normal(size=rows))})


def covered(output, rows):
    labels = rows["label"].to_numpy()
    return (output["lower"].to_numpy() <= labels) & (labels <= output["upper"].to_numpy())


@pytest.mark.parametrize("loss", POWERS)
def test_a_loss_with_an_exposure_finds_the_rate_and_is_measured_as_scikit_learn_does(loss, tmp_path):
    pyarrow.csv.write_csv(claims(3000, loss=loss), tmp_path / "rows.csv")
    model, rows = tmp_path / "model", claims(1000, 1, loss)
    command.train(tmp_path / "rows.csv", model, *REGRESSION, "--exposure", "years", learner="boosted", loss=loss)
    path = write(tmp_path / "test.parquet", rows)
    command.succeed("predict", path, "--model", model, "--output", tmp_path / "out", "--explain")
    output = pq.read_table(tmp_path / "out")
    predicted = output["prediction"].to_numpy()
    assert np.abs(np.log(predicted / rows["years"]) - rows["x"].to_numpy() / 2).mean() < 0.12
    parts = [output[name].to_numpy() for name in output.column_names if name.startswith(("baseline", "contribution_"))]
    np.testing.assert_allclose(np.exp(np.sum(parts, axis=0)), predicted, rtol=1e-6)
    np.testing.assert_allclose(output["contribution_years"], np.log(rows["years"]), atol=1e-6)
    deviance = metrics.mean_tweedie_deviance(rows["label"], predicted, power=POWERS[loss])
    assert command.succeed("evaluate", path, "--model", model)[f"{loss}_deviance"] == pytest.approx(deviance)
    assert "deviance" in command.run("evaluate", path, "--model", model).out
    command.succeed("report", path, "--model", model, "--output", tmp_path / "report.html")
    assert f"{loss.capitalize()} deviance" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
@pytest.mark.slow
def test_a_retraining_with_an_exposure_passes_a_good_day_and_holds_a_shuffled_one(learner, tmp_path):
    model, days = tmp_path / "model", tmp_path / "days"
    write(days / "0.parquet", claims(4000))
    command.train(days, model, *REGRESSION, "--exposure", "years", "--columns", "x", learner=learner)
    write(days / "1.parquet", claims(3000, 1).rename_columns({"years": "time"}))
    assert command.succeed("retrain", days, "--model", model, "--rename", "years=time")["current"] == 2
    assert load_model(model).predict_one({"x": 0, "time": 10}) == pytest.approx(10, rel=0.2)
    write(days / "2.parquet", with_shuffled_labels(claims(3000, 2)).rename_columns({"years": "time"}))
    command.run("retrain", days, "--model", model)
    assert load_model(model).version == 2


@pytest.mark.parametrize(
    "settings",
    [
        {"exposure": "years"},
        {"learner": "boosted", "exposure": "years", "loss": "tweedie", "max_trees": 30},
        {"learner": "boosted", "exposure": "years", "loss": "quantile", "max_trees": 30},
    ],
    ids=["tree", "tweedie", "quantile"],
)
def test_every_scorer_multiplies_by_the_exposure(settings):
    model, rows = TreeRegressor(**settings).fit(claims(1500), "label").model_, claims(200, 1)
    expected = model.predict(rows)["prediction"].to_numpy()
    doubled = model.predict(replaced(rows, "years", 2 * rows["years"].to_numpy()))["prediction"]
    np.testing.assert_allclose(doubled, 2 * expected)
    np.testing.assert_allclose([model.predict_one(row) for row in rows.to_pylist()], expected, rtol=1e-12)
    for engine in (engines.in_duckdb, engines.in_sqlite):
        found = engine(to_sql(model, DIALECTS["ansi"], engines.TABLE), rows.append_column("row", [range(len(rows))]))
        np.testing.assert_allclose(found["prediction"], expected, rtol=1e-12)
    (found,) = onnxruntime.InferenceSession(to_onnx(model, "1", 1)).run(None, model.onnx_inputs(rows))
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    assert model.predict(replaced(rows[:2], "years", [None, 0.0]))["prediction"].to_pylist() == [None, 0]


@pytest.mark.parametrize(
    ("column", "value", "loss", "words"),
    [
        ("years", -1.0, "poisson", "exposure .years. is missing, negative"),
        ("years", 0.0, "gamma", "although its exposure"),
        ("label", 0.0, "gamma", "0 or less"),
        ("label", -1.0, "tweedie", "negative values"),
    ],
)
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_an_impossible_row_is_refused(column, value, loss, words, learn):
    rows = claims(200, loss="gamma")
    rows = replaced(rows, column, [*rows[column].to_pylist()[1:], value])
    with pytest.raises(InputError, match=words):
        getattr(TreeRegressor("boosted", loss=loss, exposure="years"), learn)(rows, "label")


def test_a_quantile_is_measured_by_its_own_loss_and_coverage(tmp_path):
    estimator = TreeRegressor("boosted", loss="quantile", quantile=0.9, learning_rate=0.2).fit(prices(1500), "label")
    estimator.save(tmp_path / "model")
    report = command.succeed(
        "evaluate", write(tmp_path / "t.parquet", rows := prices(2000, 1)), "--model", tmp_path / "model"
    )
    assert report["quantile_loss"] == pytest.approx(
        metrics.mean_pinball_loss(rows["label"], estimator.predict(rows), alpha=0.9)
    )
    assert report["coverage"] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
def test_intervals_cover_small_and_large_predictions_and_follow_a_retraining(learner, tmp_path):
    model, days = tmp_path / "model", tmp_path / "days"
    write(days / "0.parquet", prices(6000))
    command.train(days, model, *REGRESSION, learner=learner, gate_metric="none")
    path = write(tmp_path / "test.parquet", rows := prices(6000, 1))
    command.succeed("predict", path, "--model", model, "--output", tmp_path / "out", "--interval", 0.9)
    is_covered, is_large = covered(pq.read_table(tmp_path / "out"), rows), rows["x"].to_numpy() > 0
    assert [is_covered[is_large].mean(), is_covered[~is_large].mean()] == pytest.approx([0.9, 0.9], abs=0.04)
    assert command.succeed("evaluate", path, "--model", model)["interval_coverage"] == pytest.approx(is_covered.mean())
    write(days / "1.parquet", prices(3000, 2, noise=0.6))
    command.succeed("retrain", days, "--model", model)
    rows = prices(6000, 3, noise=0.6)
    assert covered(load_model(model).predict(rows, interval=0.9), rows).mean() == pytest.approx(0.9, abs=0.025)


def test_the_transform_takes_an_exposure_and_gives_intervals(tmp_path):
    TreeRegressor(exposure="years").fit(claims(1000), "label").save(tmp_path)
    expected = load_model(tmp_path).predict(rows := claims(5, 1), interval=0.8)
    assert expected.column_names == ["prediction", "lower", "upper"]
    with beam.Pipeline("FnApiRunner") as pipeline:
        scored = pipeline | beam.Create(rows.to_pylist()) | Predict(tmp_path, interval=0.8)
        assert_that(scored, equal_to(expected.to_pylist()))


def test_intervals_of_amounts_that_are_often_zero_start_at_zero():
    estimator = TreeRegressor("boosted", loss="tweedie", exposure="years").fit(claims(4000, loss="tweedie"), "label")
    lower, upper = estimator.predict_interval(rows := claims(4000, 1, "tweedie"), 0.8).T
    assert lower.min() == 0
    assert covered(pa.table({"lower": lower, "upper": upper}), rows).mean() == pytest.approx(0.8, abs=0.03)


def test_an_interval_that_cannot_be_had_is_refused(tmp_path, customers, customers_model):
    out = ("--output", tmp_path / "out")
    assert "for regression" in command.refuse("predict", customers, "--model", customers_model, *out, "--interval", 0.9)
    command.train(path := write(tmp_path / "t.parquet", prices(200)), tmp_path / "model", *REGRESSION)
    assert "such as 0.9" in command.refuse("predict", path, "--model", tmp_path / "model", *out, "--interval", 90)
    assert "too few" in command.refuse("predict", path, "--model", tmp_path / "model", *out, "--interval", 0.99)


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
@pytest.mark.slow
def test_a_stream_takes_an_exposure_and_writes_intervals(learner, tmp_path):
    model, rows = tmp_path / "model", claims(6000, 1, "tweedie")
    arguments = ["stream", tmp_path / "in", "--model", model, "--stop-after-idle", 0, "--output", tmp_path / "out"]
    arguments += ["--label", "label", *REGRESSION, "--learner", learner, "--exposure", "years", "--interval", 0.8]
    write(tmp_path / "in/0.parquet", claims(9000, loss="tweedie"))
    write(tmp_path / "in/1.parquet", replaced(claims(2, loss="gamma"), "years", [0.0, -1.0]))
    assert command.succeed(*arguments, "--keep", "label")["dead_letters"] == 2
    write(tmp_path / "in/2.parquet", rows)
    command.succeed(*arguments, "--keep", "label")
    output = streams.predictions(tmp_path / "out")[-len(rows) :]
    assert covered(output, output).mean() == pytest.approx(0.8, abs=0.03)
    assert np.mean(output["prediction"]) == pytest.approx(np.mean(rows["label"]), rel=0.05)


@pytest.mark.parametrize("shards", [1, 2])
def test_a_boosted_stream_learns_no_customer_by_heart(shards, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 1500))
    labels = random.random(1500) < 1 / (1 + np.exp(-x[0]))
    for month in range(8):
        cells = {"a": x[0], "b": x[1], "c": random.normal(size=1500), "customer": range(1500), "label": labels}
        write(tmp_path / f"in/{month}.parquet", pa.table(cells))
    options = ("--label", "label", "--id", "customer", "--learner", "boosted", "--shards", shards)
    command.succeed("stream", tmp_path / "in", "--model", tmp_path / "model", "--stop-after-idle", 0, *options)
    new = pa.table(dict(zip("abc", random.normal(size=(3, 2000)), strict=True)))
    chances = load_model(tmp_path / "model").predict_proba(new)[:, 1]
    assert np.abs(chances - 1 / (1 + np.exp(-new["a"].to_numpy()))).mean() < 0.07
