import json
import runpy
from pathlib import Path

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

from incdt_core import load_model
from incdt_schemas import InputError
from incdt_transforms import Evaluate, Predict, ReadTable, Train
from support.command import succeed


def local_pipeline():
    return beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner"]))


def test_the_example_trains_scores_and_evaluates(customers, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_pipeline.py"))
    example["main"](str(customers), str(tmp_path / "m"), str(tmp_path))
    facts, metrics = succeed("describe", "--model", tmp_path / "m"), json.loads((tmp_path / "metrics.json").read_text())
    assert (facts["rows"], metrics["rows"]) == (25_000, 5000)
    assert "charge_per_gb" in facts["columns"]
    assert metrics["auc"] > 0.7
    at_risk = [json.loads(line) for line in (tmp_path / "at-risk.jsonl").read_text().splitlines()]
    assert at_risk
    assert all(row["probability_churned"] > 0.1 for row in at_risk)


def test_train_gives_one_tree_for_any_order_of_batches_and_counts_equal_ones_twice(customers, tmp_path):
    starts = [*range(0, 30_000, 7000), 0]
    for version, (shards, ordered) in enumerate([(1, starts), (3, starts[::-1])], start=1):
        with local_pipeline() as pipeline:
            batches = pipeline | beam.Create(ordered) | beam.Map(lambda start: pq.read_table(customers)[start:][:7000])
            train = Train(tmp_path, label="label", shards=shards, head_rows=10_000, round_growth=1, max_rounds=3)
            assert_that(batches | train, equal_to([version]))
    first, second = (succeed("describe", "--model", tmp_path, "--version", version) for version in (1, 2))
    assert first["fingerprint"] == second["fingerprint"]
    assert (first["rows"], first["rounds"]) == (37_000, 2)
    assert not list(tmp_path.glob("_work/*"))
    log = succeed("versions", "--model", tmp_path)["log"]
    assert [(event["action"], event["previous"]) for event in log] == [("promote", None), ("promote", 1)]


def test_predict_and_evaluate_equal_the_model_and_the_command(customers, customers_model):
    expected = load_model(customers_model).predict(pq.read_table(customers), ["customer_id"])
    report = succeed("evaluate", customers, "--model", customers_model)
    with local_pipeline() as pipeline:
        batches = pipeline | ReadTable(customers)
        assert_that(batches | Predict(customers_model, keep=["customer_id"]), equal_to([expected]), label="predictions")
        measures = batches | Evaluate(customers_model) | beam.Map(lambda found: (found["auc"], found["lift"]))
        assert_that(measures, equal_to([(report["auc"], report["lift"])]), label="metrics")


def test_mistakes_are_refused_before_the_job_starts_or_by_name(customers, customers_model, tmp_path):
    with pytest.raises(InputError, match="no model in"):
        Predict(tmp_path)
    with pytest.raises(InputError, match="no version 99"):
        Evaluate(customers_model, version=99)
    with pytest.raises(InputError, match="whole number"):
        Predict(customers_model, version="1")
    with pytest.raises(InputError, match="head_rows"):
        Train(tmp_path, label="label", head_rows=0)
    with pytest.raises(InputError, match='no column "salary"'):
        ReadTable(customers, columns=["salary"])
    with pytest.raises(Exception, match="take Arrow tables"), local_pipeline() as pipeline:
        _ = pipeline | beam.Create([{"age": 3}]) | Predict(customers_model)
