"""The whole job of `incdt stream`: check, start the pipeline, report on it, and stop it when it has flushed."""

import contextlib
import json
import re
import threading
import time
from typing import Any

from incdt_core.store.locks import streaming
from incdt_core.training.streams.job import PUBSUB, Status, StreamJob
from incdt_core.training.streams.sources.folder import require_folder
from incdt_core.training.streams.start_checks import begin
from incdt_pipelines.console import counted, duration_text, say
from incdt_pipelines.jobs.monitoring import reading_of, serving_metrics
from incdt_pipelines.jobs.runner import Runner, on_first_signal
from incdt_pipelines.jobs.running_pipeline import RunningPipeline
from incdt_pipelines.reports import summaries
from incdt_schemas.errors import InputError, JobError, quoted
from incdt_schemas.storage import files
from incdt_transforms.stages.streams import stream_pipeline
from incdt_transforms.stages.worker_cache import release

_SUBSCRIPTION = re.compile(r"projects/[a-z][-a-z0-9:.]{4,61}[a-z0-9]/subscriptions/[^/]+")
_SECONDS_BETWEEN_LINES = 5
_FLINK_DEFAULTS = {
    "checkpointing_interval": 10_000,
    "number_of_execution_retries": 100,
    "execution_retry_delay": 2000,
    # A message waits for the end of its bundle at each of three stages.
    "max_bundle_time_mills": 100,
}


def run_stream(job: StreamJob, runner: Runner, *, prometheus: str | None = None, json_lines: bool = False) -> Status:
    """Returns the last status, whose version has learnt all that was read."""
    check_source(job, runner)
    if job.labels:
        _check_labels(job, runner)
    store, signalled = job.store, threading.Event()
    serving = contextlib.nullcontext() if prometheus is None else serving_metrics(prometheus, job.status)
    with serving as page, on_first_signal(lambda _: signalled.set()), store.writing(), streaming(store):
        if page:
            say(f"Metrics are at {page}")
        begin(job)
        runner.take_over(job.model)
        if version := job.log.starting_version(job.log.commit()):
            say(f"Going on from version {version}.")
        pipeline = runner.start(stream_pipeline(job, runner.is_local), streaming_flags(runner))
        try:
            status = _follow(job, pipeline, signalled, json_lines)
        finally:
            # A local pipeline cannot be cancelled, only asked.
            with contextlib.suppress(InputError, OSError):
                job.ask_to_stop()
            pipeline.cancel()
            release(job)
        files.remove_folder(job.run_path())
    if status.version is None and status.skipped_rows and not job.labels:
        raise InputError(f"No row has a value in the label {quoted(job.settings.label)}. Check --label.")
    return status


def streaming_flags(runner: Runner) -> list[str]:
    """Defaults, which the user's own flags override."""
    if runner.is_local:
        return []
    flink = {} if runner.is_dataflow else _FLINK_DEFAULTS
    return ["--streaming", *(f"--{name}={value}" for name, value in flink.items())]


def check_source(job: StreamJob, runner: Runner) -> None:
    if job.kafka_config and not (job.is_from_kafka or (job.labels and job.of_labels.is_from_kafka)):
        raise InputError("--kafka-config was given, but the source is not kafka://HOST:PORT/TOPIC. Leave it out.")
    if job.where and (job.is_from_kafka or job.is_from_pubsub):
        raise InputError("--where selects a folder's partitions, and cannot filter messages. Leave it out.")
    if job.is_from_kafka:
        from incdt_core.training.streams.sources import kafka

        kafka.address_of(job.source)
        kafka.read_client_settings(job.kafka_config)
    elif job.is_from_pubsub:
        if not _SUBSCRIPTION.fullmatch(job.source.removeprefix(PUBSUB)):
            raise InputError("Write a Pub/Sub source as pubsub://projects/PROJECT/subscriptions/NAME.")
        if not runner.is_dataflow:
            raise InputError("Beam's Python source for Pub/Sub streams only on Dataflow. Pass --runner=DataflowRunner.")
    else:
        require_folder(job)


def _check_labels(job: StreamJob, runner: Runner) -> None:
    labels = job.of_labels
    if not job.settings.id:
        raise InputError("--labels joins rows and labels by their id. Pass --id; a model that exists must have one.")
    if job.is_from_pubsub or labels.is_from_pubsub:
        raise InputError(
            "--labels joins folders and Kafka topics, and not Pub/Sub. Write its messages to one of those."
        )
    if files.is_remote(job.private):
        raise InputError("Rows wait for --labels in a database. Pass a --model or a --private-dir on a disk.")
    if any(
        f"{one}/".startswith(f"{other}/") for one, other in [(job.source, labels.source), (labels.source, job.source)]
    ):
        raise InputError("--labels overlaps the source of the rows. Keep the labels in a folder or topic of their own.")
    check_source(labels if labels.is_from_kafka else labels.replace(kafka_config=None), runner)


def _follow(job: StreamJob, pipeline: RunningPipeline, signalled: threading.Event, json_lines: bool) -> Status:
    has_asked, last_line, shown, next_reading = False, time.monotonic(), None, 0.0
    while True:
        has_ended = pipeline.wait(1.0 if files.is_remote(job.model) else 0.2)
        if signalled.is_set() and not has_asked:
            say("Stopping: learning what has been read, and publishing it. Interrupt again to stop at once.")
            job.ask_to_stop()
            has_asked = True
        for note in job.take_notes():
            say(note)
        if failure := job.failure():
            raise InputError(failure)
        status = job.status()
        if json_lines and status and (status.is_finished or time.monotonic() >= next_reading):
            print(json.dumps(reading_of(status), allow_nan=False), flush=True)
            next_reading = time.monotonic() + _SECONDS_BETWEEN_LINES
        if status and status.is_finished:
            # The last version may have left some since they were taken.
            for note in job.take_notes():
                say(note)
            return status
        if has_ended:
            job.require_ownership()
            pipeline.raise_failure()
            raise JobError("The pipeline was stopped from outside. Run the stream again, and it goes on where it was.")
        if status and shown is None:
            last_line, shown = time.monotonic(), status
        if status and shown and (seconds := time.monotonic() - last_line) >= _SECONDS_BETWEEN_LINES:
            if (status.scored_rows, status.version) != (shown.scored_rows, shown.version):
                # Late labels bring rows to learn and none to score.
                rows = max(status.scored_rows - shown.scored_rows, status.rows - shown.rows, 0)
                say(_progress_line(status, rows / seconds))
            last_line, shown = time.monotonic(), status


def _progress_line(status: Status, rate: float) -> str:
    delay = status.window["delay_seconds"]
    waiting = {"file": status.backlog.files, "message": status.backlog.messages}
    lag = " and ".join(counted(count, noun) for noun, count in waiting.items() if count)
    parts = [
        f"version {status.version or 'none yet'}: {counted(status.rows, 'row')} learnt, {rate:,.0f} rows/s",
        *([summaries.window_text(status.window)] if status.window["rows"] else []),
        f"lag {lag or 'none'}" + ("" if delay is None else f", {duration_text(delay)}"),
        *([f"held, version {status.current} is current"] if status.is_held else []),
        *([f"{status.joins.waiting_rows:,} wait for a label"] if status.joins else []),
        *([counted(status.dead_letters, "dead letter")] if status.dead_letters else []),
    ]
    return "; ".join(parts)


def stream_facts(status: Status) -> dict[str, Any]:
    facts = status.model_dump(include={"scored_rows", "dead_letters", "window", "current", "holds", "is_held"})
    return facts | {"joins": status.joins and status.joins.model_dump(exclude={"expired_before"})}
