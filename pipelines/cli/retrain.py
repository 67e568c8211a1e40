import shlex
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from incdt_core.store.versions import ModelStore
from incdt_pipelines.cli import options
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
            metavar="90d", help="Train again on only the latest days or weeks. Needs folders named like day=2026-04-01."
        ),
    ] = None,
    no_promote: Annotated[
        bool, Option("--no-promote", help="Store the new version without making it the current one.")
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
            help="Change a setting, such as gate_tolerance, on_drift, keep_versions or threshold. May be repeated.",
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
        from incdt_pipelines.jobs.retrain import Request, retrain_model

    columns = options.assigned(rename, "--rename"), split_names(ignore)
    request = Request(
        inputs, validation or (), where, full, not no_promote, rows_are_new, changes, work_dir, *columns, last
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
        "gate": training.gate.model_dump(mode="json") if is_made and training.gate else None,
        "drift": training.drift.model_dump(mode="json") if is_made and training.drift else None,
        "pruned": list(outcome.pruned),
        "seconds": round(time.monotonic() - started, 3),
    }
    return Output(facts, _lines(outcome, facts, model), outcome.status == "held back")


def _lines(outcome: "Outcome", facts: dict[str, Any], model: str) -> Iterator[str]:
    training, version = outcome.manifest.training, facts["version"]
    others = f"{counted(facts['learnt_files'], 'file')} learnt before"
    others += f", {len(facts['excluded_files']):,} excluded" if facts["excluded_files"] else ""
    if outcome.status == "nothing new":
        yield f"Nothing new ({others}). Version {version} stays current."
        return
    yield from summaries.overview_lines(facts)
    yield f"  {counted(len(facts['new_files']), 'new file')}; {others}"
    yield from summaries.notice_lines(facts)
    if training.drift:
        yield from drift_lines(training.drift)
    if training.gate:
        yield f"Gate: {training.gate.reason}"
    if outcome.pruned:
        yield f"Removed {counted(len(outcome.pruned), 'old version')}, to keep {training.settings.keep_versions}."
    took, folder = duration_text(facts["seconds"]), f"--model {shlex.quote(model)}"
    if outcome.status == "promoted":
        yield f"Promoted version {version} after {took}."
        return
    yield f"{outcome.status.capitalize()} version {version} after {took}. Version {facts['current']} stays current."
    yield f"  To use it: incdt promote {version} {folder}"
    blamed = training.gate.blamed if training.gate else ()
    if paths := [entry.path for entry in training.ledger if entry.checksum in blamed]:
        yield f"  To keep {listing(paths, 3)} out for good: incdt exclude --version {version} {folder}"
