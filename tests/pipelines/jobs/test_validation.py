"""`--validation` and `--holdout` weigh their rows alike."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from incdt_core import load_model
from support.command import run, succeed, train


def written(path, seed):
    """The heavy rows are the hard ones, so weights lower the AUC a lot."""
    random = np.random.default_rng(seed)
    x = random.normal(size=4000)
    rows = pa.table({"x": x, "w": np.where(abs(x) < 0.25, 50.0, 1.0), "label": 2 * x + random.logistic(size=4000) > 0})
    path.parent.mkdir(exist_ok=True)
    pq.write_table(rows, path)
    return rows


@pytest.mark.parametrize("command", ["train", "retrain", "stream"])
def test_validation_rows_count_by_their_weights(command, tmp_path):
    source = tmp_path / "source"
    model = tmp_path / "model"
    written(source / "day.parquet", 0)
    rows = written(tmp_path / "validation.parquet", 1)
    options = ["--label", "label", "--weight", "w", *(["--stop-after-idle", 0] if command == "stream" else [])]
    if command == "retrain":
        written(tmp_path / "first.parquet", 2)
        train(tmp_path / "first.parquet", model, "--weight", "w", gate_metric="none")
        options = []
    facts = succeed(command, source, "--model", model, "--validation", tmp_path / "validation.parquet", *options)
    measures = facts["validation"] if command == "stream" else facts["metrics"]["validation"]
    scores = load_model(model).predict_proba(rows)[:, 1]
    assert measures["auc"] == pytest.approx(roc_auc_score(rows["label"], scores, sample_weight=rows["w"]))
    assert measures["log_loss"] == pytest.approx(log_loss(rows["label"], scores, sample_weight=rows["w"]))


def test_validation_rows_without_the_weight_count_alike_and_a_warning_says_so(tmp_path):
    written(tmp_path / "day.parquet", 0)
    rows = written(tmp_path / "validation.parquet", 1).drop_columns("w")
    pq.write_table(rows, tmp_path / "validation.parquet")
    options = ["--label", "label", "--weight", "w", "--validation", tmp_path / "validation.parquet"]
    outcome = run("train", tmp_path / "day.parquet", "--model", tmp_path / "model", *options)
    scores = load_model(tmp_path / "model").predict_proba(rows)[:, 1]
    assert f"AUC {roc_auc_score(rows['label'], scores):.4f}" in outcome.out
    assert 'lack the weight "w"' in outcome.err
