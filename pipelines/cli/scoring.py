"""The commands that score a table: `predict` and `evaluate`."""

import enum
from functools import partial
from typing import Annotated

from typer import Option

from incdt_core.scoring.evaluation import Evaluation
from incdt_core.store.versions import ModelVersion
from incdt_pipelines.cli import options
from incdt_pipelines.cli.command import Output, runner_for
from incdt_pipelines.cli.start_up import importing
from incdt_pipelines.console import counted
from incdt_pipelines.reports.summaries import evaluation_lines
from incdt_schemas.records.settings import split_names


class Format(enum.StrEnum):
    PARQUET = "parquet"
    CSV = "csv"


def predict(
    inputs: options.Inputs,
    model: options.ModelFolder,
    output: Annotated[str, Option(metavar="PATH", help="The folder to write, or the CSV file.", show_default=False)],
    keep: Annotated[str, Option(metavar="A,B", help="Input columns to copy, such as the id.")] = "",
    explain: Annotated[
        bool, Option("--explain", help="Add each row's leaf, its rule, and what each column contributed.")
    ] = False,
    interval: options.Interval = None,
    form: Annotated[Format, Option("--format", help="A folder of Parquet, or one CSV file.")] = Format.PARQUET,
    version: options.Version = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier output.")] = False,
    where: options.Where = None,
    assignments: options.ReadingAssignments = None,
    shards: options.Shards = None,
) -> Output:
    """Write each row's prediction and class probabilities as Parquet or CSV."""
    runner = runner_for(shards, *inputs, model, output)
    with importing():
        from incdt_core.scoring.predictor import Predictor
        from incdt_pipelines.jobs.predict import predict_files
        from incdt_pipelines.jobs.scoring_input import ScoringInput

    predictor = Predictor(ModelVersion(model, version), split_names(keep), explain, interval)
    path = options.output_file(output) if form is Format.CSV else output
    rows = ScoringInput(inputs, runner, where, options.assigned(assignments))
    written = predict_files(rows, predictor, path, form.value, overwrite=overwrite)
    line = f"Wrote {counted(written['rows'], 'prediction')} by version {written['version']} to {output}"
    return Output(written, [line])


def evaluate(
    inputs: options.Inputs,
    model: options.ModelFolder,
    positive: Annotated[str | None, Option(metavar="CLASS", help="The class for AUC and lift.")] = None,
    weight: options.Weight = None,
    by: Annotated[
        str | None, Option(metavar="COL", help="Also measure the rows of each value of this column separately.")
    ] = None,
    version: options.Version = None,
    where: options.Where = None,
    assignments: options.ReadingAssignments = None,
    shards: options.Shards = None,
) -> Output:
    """Measure a model on labelled rows: accuracy, log loss, AUC, lift and the confusion matrix."""
    runner = runner_for(shards, *inputs, model)
    from incdt_core.scoring.table_steps import EvaluateStep
    from incdt_pipelines.jobs.scoring_input import ScoringInput

    evaluation = Evaluation(ModelVersion(model, version), positive, weight, by)
    rows = ScoringInput(inputs, runner, where, options.assigned(assignments))
    report = rows.evaluate(evaluation.stored, partial(EvaluateStep, evaluation))
    return Output(report, evaluation_lines(report))
