"""Streams on real Flink and real S3, and the job graph that Dataflow would get. Its runner is never started."""

import time

import apache_beam as beam
import pytest
from apache_beam.portability.api import beam_runner_api_pb2

from incdt_core.learners.registry import resolve_settings
from incdt_core.training.streams.job import StreamJob
from incdt_core.training.streams.sources import inbox
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.jobs.stream import streaming_flags
from incdt_schemas.storage import files
from incdt_transforms.stages.inbox import BatchMessages, Spool
from incdt_transforms.stages.streams import add_stages, stream_pipeline
from incdt_transforms.stages.worker_cache import release
from support import command, streams

DATAFLOW_GRAPH_BYTES = 10_000_000
SUBSCRIPTION = "pubsub://projects/example/subscriptions/s"


def job_of(source, model, **options):
    settings = resolve_settings({"label": "label", "id": "id"})
    folders = dict.fromkeys(["dead_letters", "dead_records"], f"{model}.private/a/letters") | {
        "private": f"{model}.private/a"
    }
    return StreamJob(run="a", source=source, model=str(model), settings=settings, **folders, **options)


@pytest.mark.slow
@pytest.mark.flink
@pytest.mark.kafka
def test_a_stream_on_flink_recovers_from_a_killed_worker(flink_flags, kafka, tmp_path):
    streams.survive_worker_kills(streams.Topic(kafka, partitions=4), tmp_path, flink_flags, kills=1)


@pytest.mark.s3
def test_folder_store_and_output_on_s3(s3, s3_folder):
    source, model, output = (f"{s3_folder}/{name}" for name in ("input", "model", "output"))
    target = streams.Folder(source)
    arguments = [source, "--label", "label", "--id", "id", "--model", model, "--output", output]
    for first in (0, 900):
        for at in range(3):
            target.send(streams.rows(first + 300 * at, 300), with_bad_record=True)
        assert command.succeed("stream", *arguments, "--stop-after-idle", 0, "--", *s3.flags)["rows"] == first + 900
    assert streams.predictions(output)["id"].to_pylist() == list(range(1800))
    assert len(streams.dead_letters(model)) == 4


@pytest.mark.slow
@pytest.mark.s3
def test_on_s3_a_second_stream_takes_over_and_the_first_exits(s3, s3_folder):
    target, model = streams.Folder(f"{s3_folder}/input"), f"{s3_folder}/model"
    feeder, arguments = streams.Feeder(target, model, seconds_a_batch=1), streams.stream_arguments(target, s3_folder, 1)
    with streams.started(*arguments, "--", *s3.flags) as first, feeder.running():
        streams.wait_for(lambda: streams.live_status(model).get("version"), first)
        with streams.started(*arguments, "--", *s3.flags):
            assert first.wait(streams.PATIENCE_SECONDS) == 2
    command.succeed("stream", *arguments, "--stop-after-idle", 0, "--", *s3.flags)
    feeder.check(f"{s3_folder}/output")


@pytest.mark.usefixtures("untouched_gcs")
@pytest.mark.parametrize("source", ["gs://bucket/input", "kafka://broker:9092/topic", SUBSCRIPTION])
def test_the_graph_for_dataflow_is_small_streams_and_holds_no_secret(source, tmp_path):
    (config := tmp_path / "client").write_text("sasl.password=hunter2\n")
    runner = Runner()
    runner.is_local, runner.is_dataflow = False, True
    pipeline = beam.Pipeline(options=runner.options(streaming_flags(runner)))
    job = job_of(source, "gs://bucket/model", shards=1000, kafka_config=str(config))
    stream_pipeline(job, is_local=False)(pipeline)
    proto = pipeline.to_runner_api()
    assert proto.ByteSize() < DATAFLOW_GRAPH_BYTES / 100
    assert b"hunter2" not in proto.SerializeToString() + job.model_dump_json().encode()
    assert streaming_flags(runner) == ["--streaming"]
    by_name = {transform.unique_name: transform for transform in proto.components.transforms.values()}
    for name in ("Work", "Merge"):
        (read,) = (proto.components.pcollections[key] for key in by_name[name].inputs.values())
        payload = beam_runner_api_pb2.ParDoPayload.FromString(by_name[name].spec.payload)
        # Dataflow takes state only on key-value pairs, and no stage has a side input to outgrow its limit.
        assert proto.components.coders[read.coder_id].spec.urn == "beam:coder:kv:v1"
        assert read.is_bounded == beam_runner_api_pb2.IsBounded.UNBOUNDED
        assert payload.state_specs and not payload.side_inputs
    assert ("Subscribe" in by_name) == (source == SUBSCRIPTION)


def test_spooled_messages_are_learnt_and_then_removed(tmp_path):
    """All of the Pub/Sub path but the subscription. Two equal bundles are both learnt, as a redelivery would be."""
    job = job_of(SUBSCRIPTION, tmp_path / "model", idle_seconds=0)
    bundle = [*streams.messages(streams.rows(0, 300)), b"cut off"]
    for _ in range(2):
        Runner().run(lambda pipeline: pipeline | beam.Create(bundle) | beam.ParDo(BatchMessages()) | Spool(job))
    job.take_over()
    Runner().run(lambda pipeline: add_stages(pipeline, job, is_local=True))
    release(job)
    training = job.store.manifest().training
    assert (training.rows, training.ledger, len(streams.dead_letters(job.model))) == (600, (), 2)
    assert not files.list_files(job.watched_folder)


def test_a_trickle_of_messages_shares_a_file_and_a_full_inbox_holds_its_writer_up(tmp_path, monkeypatch):
    job, naps = job_of(SUBSCRIPTION, tmp_path / "model"), []
    monkeypatch.setattr(inbox, "MOST_FILES", 1)
    monkeypatch.setattr(inbox, "_SECONDS_BETWEEN_LOOKS", 0.0125)
    sleep = time.sleep

    def nap(seconds):
        if seconds == inbox._SECONDS_BETWEEN_LOOKS:
            naps.append(len(files.list_files(job.watched_folder)))
            files.remove_folder(job.watched_folder)
        sleep(seconds)

    monkeypatch.setattr(time, "sleep", nap)
    tables = [BatchMessages().table([message]) for message in streams.messages(streams.rows(0, 200))]
    for _ in range(2):
        Runner().run(lambda pipeline: pipeline | beam.Create(tables) | Spool(job))
    assert naps == [1]
    assert streams.predictions(job.watched_folder).num_rows == 200
