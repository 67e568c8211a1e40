import functools
import json
import os
import runpy
from pathlib import Path

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import execution
from apache_beam.testing.util import assert_that, equal_to

from incdt_core import load_model
from incdt_core.store.versions import ModelStore
from incdt_schemas import InputError
from incdt_schemas.storage import local_disk
from incdt_transforms import Evaluate, LearnStream, Predict, ReadTable, Sample, Train, train
from support import streams
from support.command import refuse, succeed
from support.stores import FolderFileSystem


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
    assert not os.path.exists(f"{tmp_path}.private")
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
    with pytest.raises(Exception, match="named tuples, not str"), local_pipeline() as pipeline:
        _ = pipeline | beam.Create(["3,basic"]) | Predict(customers_model)
    with pytest.raises(InputError, match="A row has no key"), local_pipeline() as pipeline:
        _ = pipeline | beam.Create([{"age": 3}]) | Predict(customers_model)


def counters(result):
    found = result.metrics().query(MetricsFilter().with_namespace("incdt"))["counters"]
    return {counter.key.metric.name: counter.committed for counter in found}


def test_train_gives_one_tree_for_dictionaries_and_rows_in_any_order(tmp_path):
    rows = streams.rows(0, 1500).to_pylist()
    # Whole numbers in some rows, and a key that few rows have.
    rows = [row | {"x0": round(row["x0"])} if row["id"] < 50 else row for row in rows]
    rows[7]["rare"] = 1.5
    for elements in (rows, [beam.Row(**row) for row in reversed(rows)]):
        pipeline = local_pipeline()
        source = pipeline | beam.Impulse() | beam.FlatMap(lambda _, elements=elements: elements)
        _ = source | Train(tmp_path, label="label", id="id", head_rows=800, round_growth=1)
        result = pipeline.run()
    first, second = (succeed("describe", "--model", tmp_path, "--version", version) for version in (1, 2))
    assert (first["fingerprint"], first["rows"]) == (second["fingerprint"], 1500)
    assert load_model(tmp_path).encoding.columns[0].kind == "number"
    assert counters(result) == {"rows_learnt": 1500, "rounds": 1, "splits": first["leaves"] - 1}
    assert first["leaves"] > 1


def test_train_writes_few_files_and_publishes_once_whatever_is_repeated(tmp_path, monkeypatch):
    written, write, publish, promote = [], local_disk.writing, train._publish, ModelStore.promote

    def publish_thrice(*arguments):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(ModelStore, "promote", lambda *_: 1 / 0)
            publish(*arguments)
        assert ModelStore.promote is promote
        publish(*arguments)
        return publish(*arguments)

    monkeypatch.setattr(
        local_disk, "writing", lambda path, *more, **options: written.append(path) or write(path, *more, **options)
    )
    monkeypatch.setattr(
        train, "finished", functools.partial(repeating_once, train.finished, publish_thrice, tmp_path, [])
    )
    pipeline = local_pipeline()
    batches = pipeline | beam.Create(range(0, 2000, 10)) | beam.Map(streams.rows, 10)
    assert_that(batches | Train(tmp_path, label="label", id="id"), equal_to([1]))
    for _ in range(2):
        pipeline.run().wait_until_finish()
    assert len([path for path in written if "/spilled/" in path or "/table/" in path]) == 2 * 2
    assert ModelStore(tmp_path).versions() == [1]
    assert len(ModelStore(tmp_path).events()) == 1


def repeating_once(collect, publish_thrice, folder, calls, job):
    """Stands in for `collect`, from where it repeats the stage that called it."""
    calls.append(job)
    if len(calls) == 1:
        publish_thrice(None, job, ModelStore(folder))
    return collect(job)


def test_rows_from_beams_own_reader_are_scored_evaluated_and_sampled(customers, customers_model, tmp_path):
    table, path = pq.read_table(customers)[:5000], str(tmp_path / "rows.parquet")
    pq.write_table(table, path)
    expected = load_model(customers_model).predict(table, ["customer_id"]).to_pylist()
    report, ids = succeed("evaluate", path, "--model", customers_model), table["customer_id"].to_pylist()
    with local_pipeline() as pipeline:
        rows = pipeline | beam.io.ReadFromParquet(path)
        predicted = rows | Predict(customers_model, keep=["customer_id"]) | beam.combiners.ToList()
        assert_that(predicted | "Same" >> beam.Map(expected.__eq__), equal_to([True]), label="predictions")
        as_rows = rows | beam.Map(lambda row: beam.Row(**row))
        measures = as_rows | Evaluate(customers_model) | beam.Map(lambda found: (found["rows"], found["auc"]))
        assert_that(measures, equal_to([(5000, report["auc"])]), label="metrics")
        sample = rows | Sample(100) | beam.Map(lambda rows: sum(map(ids.__contains__, rows["customer_id"].to_pylist())))
        assert_that(sample, equal_to([100]), label="sample")


def test_rows_keep_their_windows_and_a_window_may_have_no_label(customers, customers_model):
    rows = pq.read_table(customers)[:30].to_pylist()
    timed = [
        beam.window.TimestampedValue(row | {"label": None} if at >= 20 else row, at) for at, row in enumerate(rows)
    ]
    with local_pipeline() as pipeline:
        windowed = (
            pipeline | beam.Impulse() | beam.FlatMap(lambda _: timed) | beam.WindowInto(beam.window.FixedWindows(20))
        )
        measures = (
            windowed | Evaluate(customers_model) | beam.Map(lambda found: (found["rows"], found["accuracy"] is None))
        )
        assert_that(measures, equal_to([(20, False), (0, True)]), label="metrics")
        times = windowed | Predict(customers_model) | beam.Map(lambda _, at=beam.DoFn.TimestampParam: int(at))
        assert_that(times, equal_to(range(30)), label="times")


def test_sample_shuffles_little_more_than_the_sample(monkeypatch):
    shuffled, append = [], execution.GroupingBuffer.append
    monkeypatch.setattr(
        execution.GroupingBuffer, "append", lambda self, data: shuffled.append(len(data)) or append(self, data)
    )
    with local_pipeline() as pipeline:
        _ = pipeline | beam.Create(range(0, 100_000, 10_000)) | beam.Map(streams.rows, 10_000) | Sample(100)
    assert 0 < sum(shuffled) < streams.rows(0, 100_000).nbytes / 50


def test_learn_stream_learns_and_predicts_each_row_once_and_goes_on_in_the_next_pipeline(tmp_path):
    model, output = tmp_path / "model", tmp_path / "output"
    bad = streams.rows(2000, 1).to_pylist()[0] | {"x0": "abc"}
    for elements in (streams.rows(0, 1000).to_batches(100), [*streams.rows(1000, 1000).to_pylist(), bad]):
        pipeline = local_pipeline()
        source = pipeline | beam.Impulse() | beam.FlatMap(lambda _, elements=elements: elements)
        versions = source | LearnStream(model, label="label", id="id", output=output)
        _ = versions | beam.combiners.Top.Largest(1) | beam.Map(lambda top: (tmp_path / "last").write_text(str(*top)))
        result = pipeline.run()
    manifest = ModelStore(model).manifest()
    assert (manifest.training.rows, manifest.version) == (2000, int((tmp_path / "last").read_text()))
    assert streams.predictions(output)["id"].to_pylist() == list(range(2000))
    assert [letter["record"]["id"] for letter in streams.dead_letters(model)] == [2000]
    assert counters(result).items() >= {"rows_learnt": 1000, "rows_scored": 1000, "dead_letters": 1}.items()
    assert not list(model.glob("stream/inbox/*"))
    with pytest.raises(InputError, match="cannot change"):
        LearnStream(model, label="c0")


def test_a_model_on_a_store_with_no_conditional_write_is_refused_before_any_work(customers, tmp_path):
    model = f"{FolderFileSystem.scheme()}://{tmp_path}"
    for transform in (Train, LearnStream):
        with pytest.raises(InputError, match="no conditional write"):
            transform(model, label="label")
    assert "no conditional write" in refuse("train", customers, "--label", "label", "--model", model)
    assert not list(tmp_path.iterdir())
