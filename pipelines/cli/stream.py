import enum
from typing import Annotated, Any

from typer import Argument, Option

from incdt_pipelines.cli import options, setting_options
from incdt_pipelines.cli.command import Output, runner_for
from incdt_pipelines.console import counted
from incdt_pipelines.reports import summaries
from incdt_schemas.errors import InputError
from incdt_schemas.records.durations import seconds_of
from incdt_schemas.records.settings import split_names
from incdt_schemas.storage import files

_SOURCES = "A folder, kafka://HOST:PORT/TOPIC or pubsub://projects/P/subscriptions/S."
_LABEL_WAIT = "45d"


class GateMode(enum.StrEnum):
    HOLD = "hold"
    WARN = "warn"
    OFF = "off"


def stream(
    source: Annotated[str, Argument(metavar="SOURCE", help=_SOURCES, show_default=False)],
    model: options.ModelFolder,
    settings: setting_options.ForRowsInOrder,
    output: Annotated[str | None, Option(metavar="DIR", help="The folder for the predictions.")] = None,
    keep: Annotated[str | None, Option(metavar="A,B", help="Columns to copy to the output; the id by default.")] = None,
    interval: options.Interval = None,
    stop_after_idle: Annotated[
        float | None,
        Option(metavar="SECONDS", min=0, help="Store the model and stop when no row has arrived for this long."),
    ] = None,
    no_promote: Annotated[
        bool, Option("--no-promote", help="Store new versions without making them the current one.")
    ] = False,
    gate: Annotated[
        GateMode | None,
        Option(
            help="What to do if the model suddenly scores far worse: keep the last good version current "
            "(hold), only warn, or not check. The default is hold, or warn for learners that follow "
            "drift."
        ),
    ] = None,
    labels: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="A folder or Kafka topic in which labels arrive later. They are joined to the rows by --id.",
        ),
    ] = None,
    label_wait: Annotated[
        str | None,
        Option(
            metavar="TIME", help=f"How long a row waits for its label before it is dropped; {_LABEL_WAIT} by default."
        ),
    ] = None,
    publish_every: Annotated[float, Option(metavar="SECONDS", min=0, help="How often to store a new version.")] = 10,
    keep_versions: Annotated[
        int, Option(metavar="N", min=1, help="How many of the stream's newest versions to keep.")
    ] = 10,
    poll_every: Annotated[float, Option(metavar="SECONDS", min=0.01, help="How often to check for new rows.")] = 0.2,
    window: Annotated[
        int, Option(metavar="ROWS", min=1, help="How many of the latest labelled rows the metrics cover.")
    ] = 10_000,
    dead_letters: Annotated[
        str | None,
        Option(metavar="DIR", help="Where to put records that cannot be read; in --private-dir by default."),
    ] = None,
    kafka_config: Annotated[
        str | None, Option(metavar="FILE", help="A file of Kafka client settings, with one KEY=VALUE on each line.")
    ] = None,
    shards: Annotated[
        int, Option(metavar="N", min=1, max=1000, help="How many workers of a cluster read and score in parallel.")
    ] = 1,
    validation: Annotated[
        list[str] | None,
        Option(metavar="INPUT", help="When the stream stops, measure its last version on this labelled table."),
    ] = None,
    work_dir: Annotated[
        str | None, Option(metavar="DIR", help="The folder for temporary copies of text files.")
    ] = None,
    private_dir: Annotated[
        str | None,
        Option(metavar="DIR", help="Where to keep the raw rows that the stream needs; MODEL.private by default."),
    ] = None,
    prometheus: Annotated[
        str | None,
        Option(
            metavar="[HOST:]PORT", help="Serve Prometheus metrics on this port; on 127.0.0.1 unless a host is named."
        ),
    ] = None,
    json_lines: Annotated[
        bool, Option("--json-lines", help="Print the stream's state as JSON every five seconds.")
    ] = False,
) -> Output:
    """Score rows as they arrive, learn from them, and keep storing new versions of the model."""
    from incdt_core.store.promotion import excluded_files
    from incdt_core.store.quarantine import quarantined_files
    from incdt_core.store.versions import ModelStore, ModelVersion
    from incdt_core.training.streams.start_checks import new_job
    from incdt_pipelines.jobs.scoring_input import ScoringInput
    from incdt_pipelines.jobs.stream import run_stream, stream_facts

    runner = runner_for(shards, source, labels, model, output, dead_letters, work_dir, private_dir, *validation or ())
    store = ModelStore(model)
    # It chooses this run's files, so it may differ from the model's, and is not stored.
    where = str(settings.pop("where", "")) or None
    if keep and not output:
        raise InputError("--keep was given without --output. Pass a folder for the predictions.")
    if label_wait and not labels:
        raise InputError("--label-wait was given without --labels. Pass the source of the labels.")
    job = new_job(
        model,
        settings,
        output,
        None if keep is None else split_names(keep),
        source=files.absolute(source),
        where=where,
        interval=interval,
        excluded=frozenset(
            [*excluded_files(events := store.events()), *(quarantined_files(events, ()) if gate != "off" else ())]
        ),
        dead_letters=files.absolute(dead_letters) if dead_letters else None,
        work_dir=work_dir and files.absolute(work_dir),
        private=private_dir,
        kafka_config=kafka_config and files.absolute(kafka_config),
        shards=shards,
        promotes=not no_promote,
        publish_seconds=publish_every,
        poll_seconds=poll_every,
        keep_versions=keep_versions,
        window_rows=window,
        idle_seconds=stop_after_idle,
        gate=gate and gate.value,
        labels=labels and files.absolute(labels),
        label_wait_seconds=seconds_of(label_wait or _LABEL_WAIT, "--label-wait"),
    )
    validation_rows = ScoringInput(validation, runner) if validation else None
    status = run_stream(job, runner, prometheus=prometheus, json_lines=json_lines)
    facts: dict[str, Any] = {"version": None, "rows": 0}
    lines = [f"No {'labelled ' if labels else ''}row has come, so there is no model yet."]
    if status.version is not None:
        manifest = store.manifest(status.version)
        facts = summaries.version_facts(manifest, store.model(manifest))
        lines = list(summaries.overview_lines(facts))
        if validation_rows:
            judged = facts["validation"] = validation_rows.validate(ModelVersion(model, status.version))
            lines.append(f"  on {counted(judged['rows'], 'validation row')}: {summaries.headline(judged)}")
        lines += summaries.notice_lines(facts)
        lines.append(
            f"Stored in {model}" + (", and not made current" if store.current_version() != status.version else "")
        )
    if status.dead_letters:
        lines.append(f"{counted(status.dead_letters, 'dead letter')} in {job.dead_records}")
    facts |= stream_facts(status)
    if joins := facts["joins"]:
        lines.append(
            f"Late labels: {', '.join(f'{count:,} ' + name.replace('_', ' ') for name, count in joins.items())}"
        )
    if status.is_held and (verdict := store.manifest(status.version).training.gate):
        lines.append(f"Held back, and version {status.current} stays current. {verdict.reason}")
    # With --json-lines, standard output holds nothing but JSON.
    return Output(facts, () if json_lines else lines, status.is_held)
