"""The commands `train` and `compile`."""

import contextlib
import shlex
import time
from typing import Annotated

from typer import Option

from incdt_core.learners.registry import resolve_settings
from incdt_core.store.versions import ModelStore
from incdt_pipelines.cli import options, setting_options
from incdt_pipelines.cli.command import BEAM_FLAGS, Output, runner_for
from incdt_pipelines.cli.start_up import importing
from incdt_pipelines.console import duration_text
from incdt_pipelines.reports import summaries


def train(
    inputs: options.Inputs,
    model: options.ModelFolder,
    settings: setting_options.ForTable,
    validation: Annotated[
        list[str] | None, Option(metavar="INPUT", help="Measure the finished model on this labelled table.")
    ] = None,
    no_promote: options.NoPromote = False,
    shards: options.Shards = None,
    work_dir: options.WorkFolder = None,
) -> Output:
    """Train a model on a table, and store it as a new version in the model's folder."""
    started = time.monotonic()
    with contextlib.ExitStack() as helpers:
        with importing():
            from incdt_core.runtime.compiling_ahead import compiling_ahead

            resolved = resolve_settings(settings)
            # Before Beam is imported, so that the helpers gain that time. Beam's flags may send the work elsewhere.
            if not BEAM_FLAGS.get():
                helpers.enter_context(compiling_ahead(resolved))
            from incdt_pipelines.jobs.train import train_table

            runner = runner_for(shards, *inputs, *validation or (), work_dir)
        store = ModelStore(model)
        manifest, status = train_table(
            inputs, store, resolved, runner, validation or (), work_dir, promotes=not no_promote
        )
    seconds = time.monotonic() - started
    gate, current = manifest.training.gate, store.current_version()
    facts = summaries.version_facts(manifest, store.model(manifest)) | {
        "status": status,
        "current": current,
        "gate": gate and gate.model_dump(mode="json"),
        "seconds": round(seconds, 3),
    }
    lines = [
        *summaries.overview_lines(facts),
        *summaries.importance_lines(facts, most=5),
        *summaries.notice_lines(facts),
        *([f"Gate: {gate.reason}"] if gate else []),
        f"Stored in {model} after {duration_text(seconds)}, at {manifest.training.rows / seconds:,.0f} rows/s",
    ]
    if status != "promoted":
        stays = f" Version {current} stays current." if current else ""
        lines.append(f"Version {manifest.version} is {status}.{stays}")
        lines.append(f"  To use it: incdt promote {manifest.version} --model {shlex.quote(model)}")
    return Output(facts, lines, status == "held back")


def compile(
    learner: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A learner to prepare; hoeffding by default. May be repeated."),
    ] = None,
) -> Output:
    """Compile incdt's inner loops for this machine now, so that no later command waits for that."""
    started = time.monotonic()
    from incdt_pipelines.jobs.compiling import compile_learners

    learners = list(dict.fromkeys(learner or ["hoeffding"]))
    folder, seconds = compile_learners(learners), time.monotonic() - started
    line = f"Ready for {', '.join(learners)} after {duration_text(seconds)}. The compiled code is in {folder}"
    return Output({"learners": learners, "folder": folder, "seconds": round(seconds, 3)}, [line])
