"""The commands `retrain` and `backtest`."""

import shlex
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from incdt_core.learners.registry import resolve_settings
from incdt_core.store.versions import ModelStore
from incdt_pipelines.cli import options, setting_options
from incdt_pipelines.cli.command import Output, runner_for
from incdt_pipelines.cli.start_up import importing
from incdt_pipelines.console import counted, duration_text
from incdt_pipelines.reports import summaries
from incdt_pipelines.reports.retraining_summary import drift_lines
from incdt_schemas.errors import listing
from incdt_schemas.records.settings import split_names

if TYPE_CHECKING:
    from incdt_pipelines.jobs.retrain import Outcome


def retrain(
    inputs: options.Inputs,
    model: options.ModelFolder,
    validation: Annotated[
        list[str] | None,
        Option(
            metavar="INPUT",
            help="Compare the new version with the current one on this table, and not on a fifth of the new rows.",
        ),
    ] = None,
    where: options.Where = None,
    full: Annotated[bool, Option("--full", help="Forget what was learnt, and train again on all of INPUT.")] = False,
    last: Annotated[
        str | None,
        Option(
            metavar="90d",
            help="Train again on only the latest days or weeks. Needs --time, or folders like day=2026-04-01.",
        ),
    ] = None,
    no_promote: options.NoPromote = False,
    accept: Annotated[
        bool, Option("--accept", help="Take the new files as good, and those in quarantine too, however they look.")
    ] = False,
    rows_are_new: Annotated[
        bool,
        Option("--rows-are-new", help="If a learnt file has been overwritten, learn all of its rows as new ones."),
    ] = False,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change a setting, such as gate_tolerance, on_drift, keep_versions or threshold, or any with --full.",
        ),
    ] = None,
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Tell the model that a column has been renamed. May be repeated."),
    ] = None,
    ignore: Annotated[str, Option(metavar="A,B", help="Stop using these columns from now on.")] = "",
    shards: options.Shards = None,
    work_dir: options.WorkFolder = None,
) -> Output:
    """Learn the new files, and use the new version unless it scores worse or the new rows look broken."""
    started, changes = time.monotonic(), options.assigned(assignments)
    with importing():
        from incdt_pipelines.jobs.night import Request
        from incdt_pipelines.jobs.retrain import retrain_model

    columns = options.assigned(rename, "--rename"), split_names(ignore)
    request = Request(
        inputs, validation or (), where, full, not no_promote, rows_are_new, changes, work_dir, *columns, last, accept
    )
    runner, store = runner_for(shards, *inputs, *validation or (), model, work_dir), ModelStore(model)
    outcome = retrain_model(request, store, runner)
    training, is_made = outcome.manifest.training, outcome.status != "nothing new"
    new_paths = [file.path for file in outcome.files.new] if is_made else []
    facts = summaries.version_facts(outcome.manifest, store.model(outcome.manifest)) | {
        "status": outcome.status,
        "current": store.current_version(),
        "parent": training.parent,
        "new_files": new_paths,
        "learnt_files": len(outcome.files.learnt),
        "excluded_files": [file.path for file in outcome.files.excluded],
        "quarantined": list(outcome.quarantined),
        "gate": training.gate.model_dump(mode="json") if is_made and training.gate else None,
        "drift": training.drift.model_dump(mode="json") if is_made and training.drift else None,
        "pruned": list(outcome.pruned),
        "seconds": round(time.monotonic() - started, 3),
    }
    return Output(facts, _lines(outcome, facts, model), outcome.status == "held back" or bool(outcome.set_aside))


def backtest(
    inputs: options.Inputs,
    settings: setting_options.ForRowsInOrder,
    every: Annotated[
        str,
        Option(
            metavar="7d", help="The length of a period, or a number where --time holds numbers.", show_default=False
        ),
    ],
    first: Annotated[
        int | None, Option(metavar="N", min=1, help="How many periods the first model learns; a fifth by default.")
    ] = None,
    chart: Annotated[str | None, Option(metavar="FILE.svg", help="Draw the loss by period in this file.")] = None,
) -> Output:
    """Replay scheduled retraining on a table's past, and show each period's loss and what the gate decided."""
    with importing():
        from incdt_pipelines.jobs.backtest import backtest_table
        from incdt_pipelines.reports.backtest_periods import backtest_chart, backtest_lines

    runner, chart_path = runner_for(None), chart and options.output_file(chart, "--chart")
    result = backtest_table(inputs, resolve_settings(settings), runner, every, first)
    return Output(result, backtest_lines(result), side_files={chart_path: backtest_chart(result)} if chart_path else {})


def _lines(outcome: "Outcome", facts: dict[str, Any], model: str) -> Iterator[str]:
    training, version = outcome.manifest.training, facts["version"]
    others = f"{counted(facts['learnt_files'], 'file')} learnt before"
    others += f", {len(facts['excluded_files']):,} excluded" if facts["excluded_files"] else ""
    others += f", {len(outcome.quarantined):,} in quarantine" if outcome.quarantined else ""
    if outcome.status == "nothing new":
        yield f"Nothing new ({others}). Version {version} stays current."
        return
    yield from summaries.overview_lines(facts)
    yield f"  {counted(len(facts['new_files']), 'new file')}; {others}"
    yield from summaries.notice_lines(facts)
    if training.drift:
        yield from drift_lines(training.drift, facts["columns"])
    if training.gate:
        yield f"Gate: {training.gate.reason}"
    if outcome.pruned:
        yield f"Removed {counted(len(outcome.pruned), 'old version')}, to keep {training.settings.keep_versions}."
    took, folder = duration_text(facts["seconds"]), f"--model {shlex.quote(model)}"
    if outcome.status == "promoted":
        yield f"Promoted version {version} after {took}."
    else:
        yield f"{outcome.status.capitalize()} version {version} after {took}. Version {facts['current']} stays current."
        yield f"  To use it: incdt promote {version} {folder}"
    if event := outcome.set_aside:
        reason = "" if training.gate and event.reason == training.gate.reason else f" {event.reason}"
        yield f"Quarantined {listing((file.path for file in event.files), 3)}.{reason}"
        yield "  Later runs go on with the other files. To learn these after all, run again with --accept."
