"""`--threshold`, `--cost`, `--holdout` and `predict --format csv`."""

import csv

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from sklearn.metrics import log_loss

from incdt_core import TreeClassifier, load_model
from incdt_core.rows.reservoir import RESERVOIR_FILE
from incdt_core.store.versions import ModelVersion
from incdt_schemas.storage.arrow_files import read_rows
from incdt_transforms import Train
from support import command, engines, streams, tables

OTHER_WAYS = ("--learner=boosted", "--keep-order", "--learner=c45")


def rows_of(seed, count=3000):
    random = np.random.default_rng(seed)
    x = random.random(count)
    label = np.where(random.random(count) < 0.6 * x**2, "yes", "no")
    return pa.table({"row": np.arange(count), "who": np.arange(count) // 3, "x": x, "label": label})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tables.write(tmp_path_factory.mktemp("control") / "rows.parquet", rows_of(0))


@pytest.mark.parametrize("learner", ["hoeffding", pytest.param("boosted", marks=pytest.mark.slow)])
def test_costs_decide_the_same_prediction_everywhere(path, tmp_path, learner):
    model, rows = tmp_path / "model", rows_of(1, 500)
    facts = command.train(path, model, "--learner", learner, "--columns", "x", "--cost", "fn=4,fp=1")
    assert (facts["threshold"], ModelVersion(model).manifest.format) == (0.2, 3)
    later, loaded = tables.write(tmp_path / "stream/later.parquet", rows), load_model(model)
    command.succeed("predict", later, "--model", model, "--output", tmp_path / "out")
    written = pq.read_table(tmp_path / "out")
    scores = written["probability_yes"].to_numpy()
    expected = np.where(scores >= 0.2, "yes", "no").tolist()
    assert written["prediction"].to_pylist() == expected != np.where(scores > 0.5, "yes", "no").tolist()
    accuracy = np.mean(rows["label"].to_numpy() == expected)
    assert command.succeed("evaluate", later, "--model", model)["accuracy"] == pytest.approx(accuracy)

    query = command.succeed("export", "--model", model, "--format", "sql", "--table", engines.TABLE)["text"]
    engines.assert_agrees(engines.in_duckdb(query, rows), written)
    command.succeed("export", "--model", model, "--format", "onnx", "--output", tmp_path / "m.onnx")
    content = (tmp_path / "m.onnx").read_bytes()
    engines.assert_agrees(engines.in_onnxruntime(content, rows, loaded.output_names), written)
    estimator = TreeClassifier.load(model)
    assert estimator.predict(rows).tolist() == expected
    assert [estimator.predict_one(row) for row in rows.select(["x"]).to_pylist()[:50]] == expected[:50]
    assert estimator.partial_fit(rows.select(["x"]), rows["label"]).model_.cut_off == loaded.cut_off

    command.succeed("stream", later.parent, "--model", model, "--output", tmp_path / "live", "--stop-after-idle", 0)
    assert streams.predictions(tmp_path / "live")["prediction"].to_pylist() == expected
    assert load_model(model).cut_off == loaded.cut_off


@pytest.mark.slow
def test_retraining_keeps_the_threshold_or_sets_another(path, tmp_path):
    command.train(path, model := tmp_path / "model", "--cost", "fn=3")
    changes = (([], 0.25), (["--set", "threshold=0.1"], 0.1), (["--set", "threshold=none"], None))
    for night, (options, threshold) in enumerate(changes, start=1):
        new = tables.write(tmp_path / f"{night}.parquet", rows_of(night, 90))
        assert command.succeed("retrain", new, "--model", model, *options)["threshold"] == threshold


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--threshold", 0], "greater than 0"),
        (["--threshold", 20], "less than 1"),
        (["--threshold", "nan"], "threshold"),
        (["--cost", "fn=-1"], "cost.fn"),
        (["--cost", "tp=1"], "'fn' or 'fp'"),
        (["--cost", "fn=2", "--threshold", 0.2], "Pass one of them"),
        (["--cost", "fn=2", "--task", "regression"], "--cost is for classes"),
        (["--holdout", 1], "less than 1"),
        (["--holdout", 1e-9], "drew no labelled row"),
        (["--holdout", 0.2, "--validation", "other"], "Pass one of them"),
    ],
)
def test_bad_settings_are_refused(path, tmp_path, options, reason):
    assert reason in command.refuse("train", path, "--label", "label", "--model", tmp_path / "model", *options)


@pytest.mark.parametrize("options", [[], *(pytest.param([way], marks=pytest.mark.slow) for way in OTHER_WAYS)])
def test_a_holdout_is_whole_customers_that_are_never_learnt(path, tmp_path, options):
    rows, model = rows_of(0), tmp_path / "model"
    facts = command.train(path, model, "--holdout", 0.2, "--id", "who", "--columns", "x", *options, reservoir="16MB")
    stored = ModelVersion(model)
    learnt = read_rows(stored.store.read_optional(stored.manifest, RESERVOIR_FILE))
    is_held, measured = ~np.isin(rows["x"], learnt["x"]), facts["metrics"]["validation"]
    assert (facts["rows"], facts["skipped_rows"], measured["rows"]) == ((~is_held).sum(), 0, is_held.sum())
    assert 0.16 < is_held.mean() < 0.24
    assert set(is_held.reshape(-1, 3).sum(axis=1)) == {0, 3}
    held = rows.filter(is_held)
    assert measured["log_loss"] == pytest.approx(log_loss(held["label"], stored.model.predict_proba(held)))


@pytest.mark.slow
def test_a_holdout_is_the_same_in_the_estimator_and_in_any_row_groups(tmp_path):
    rows = rows_of(0).select(["x", "label"])
    path = tables.write(tmp_path / "rows.parquet", rows, row_group_size=700)
    facts = command.train(path, tmp_path / "model", "--holdout", 0.3, "--shards", 3)
    fitted = TreeClassifier(holdout=0.3).fit(rows, "label")
    assert fitted.model_.fingerprint == facts["fingerprint"]
    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | beam.Create([rows]) | Train(tmp_path / "piped", label="label", holdout=0.3, max_rounds=1)
    assert 800 < ModelVersion(tmp_path / "piped").manifest.training.metrics["validation"]["rows"] < 1000
    refused = ("--label", "label", "--set", "holdout=0.3")
    assert "holds none out" in command.refuse("stream", tmp_path, "--model", tmp_path / "new", *refused)
    assert "holds none out" in command.refuse("prequential", path, *refused)


def test_csv_holds_the_same_predictions_and_no_formula(tmp_path):
    safe = ["plain", "-5", 'a, "b"\nc', "a-b", "é"]
    guarded = {"=1+1": "'=1+1", "@a": "'@a", " +a": " '+a", "-2+3": "'-2+3", "\t=a": "'\t'=a", "a;=b": "a;'=b"}
    notes, rows = ([*safe, *guarded] * 300)[:3000], rows_of(0)
    labels = np.where(rows["label"].to_numpy() == "yes", "=yes()", "no")
    columns = {"=note": notes, "x": rows["x"], "label": labels, "nested": [[1]] * 3000}
    path, model, output = tables.write(tmp_path / "rows.parquet", columns), tmp_path / "model", tmp_path / "out.csv"
    command.train(path, model, "--columns", "x")
    arguments = ("predict", path, "--model", model, "--format", "csv", "--explain", "--output")
    assert command.succeed(*arguments, output, "--keep", "=note")["rows"] == 3000
    with output.open(newline="") as file:
        written = list(csv.DictReader(file))
    expected = load_model(model).predict(rows)
    assert [row["'=note"] for row in written] == [guarded.get(note, note) for note in notes]
    assert [float(row["probability_no"]) for row in written] == expected["probability_no"].to_pylist()
    assert {row["explained_class"] for row in written} == {"'=yes()"}
    assert "--overwrite" in command.refuse(*arguments, output)
    assert "CSV cannot" in command.refuse(*arguments, output, "--overwrite", "--keep", "nested")
    assert "among the input" in command.refuse(*arguments, path, "--overwrite")
    assert "is a folder" in command.refuse(*arguments, tmp_path)
