import time
from typing import Annotated

import typer

from incdt_core.store import ModelStore
from incdt_pipelines import summaries
from incdt_pipelines.commands import options
from incdt_pipelines.console import duration_text, show


def train(
    context: typer.Context,
    inputs: options.Inputs,
    model: options.ModelFolder,
    label: options.LabelName = None,
    learner: options.LearnerName = None,
    assignments: options.Assignments = None,
    config: options.Config = None,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    id_column: options.IdName = None,
    sampling_rate: options.SamplingRates = None,
    where: options.Where = None,
    validation: Annotated[list[str] | None, typer.Option(metavar="INPUT", help="Rows to judge the tree on.")] = None,
    memory: options.Memory = None,
    shards: options.Shards = None,
    seed: options.Seed = None,
    keep_order: options.KeepOrder = False,
    work_dir: Annotated[str | None, typer.Option(metavar="DIR", help="Where encoded rows wait between rounds.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Learn a tree from a table, and store it as the model's next version."""
    started = time.monotonic()
    settings = options.training_settings(
        config,
        assignments,
        sampling_rate,
        label=label,
        learner=learner,
        columns=columns,
        ignore=ignore,
        categorical=categorical,
        id=id_column,
        where=where,
        memory=memory,
        seed=seed,
        keep_order=keep_order,
    )
    from incdt_pipelines.runner import Runner
    from incdt_pipelines.training import train_table

    store = ModelStore(model)
    manifest = train_table(inputs, store, settings, Runner(context.obj, shards), validation or (), work_dir)
    seconds = time.monotonic() - started
    facts = summaries.version_facts(manifest, store.model(manifest)) | {"seconds": round(seconds, 3)}
    lines = [
        *summaries.overview_lines(facts),
        *summaries.importance_lines(facts, most=5),
        *summaries.notice_lines(facts),
        f"Stored in {model} after {duration_text(seconds)}, at {facts['rows'] / seconds:,.0f} rows/s",
    ]
    show(facts, lines, as_json=as_json)
