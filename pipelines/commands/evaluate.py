from typing import Annotated

import typer

from incdt_core.evaluation import Evaluation
from incdt_core.store import ModelVersion
from incdt_pipelines.commands import options
from incdt_pipelines.console import show
from incdt_pipelines.summaries import evaluation_lines


def evaluate(
    context: typer.Context,
    inputs: options.Inputs,
    model: options.ModelFolder,
    positive: Annotated[str | None, typer.Option(metavar="CLASS", help="The class for AUC and lift.")] = None,
    weight: options.Weight = None,
    by: Annotated[str | None, typer.Option(metavar="COL", help="Also report each value of this column.")] = None,
    version: options.Version = None,
    where: options.Where = None,
    assignments: options.ReadingAssignments = None,
    shards: options.Shards = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure a model on labelled rows: accuracy, log loss, AUC, lift and the confusion matrix."""
    from incdt_pipelines import scoring

    runner = options.runner_for(context, shards, *inputs, model)
    evaluation = Evaluation(ModelVersion(model, version), positive, weight, by)
    report = scoring.evaluate(inputs, evaluation, runner, where, overrides=options.assigned(assignments))
    show(report, evaluation_lines(report), as_json=as_json)
