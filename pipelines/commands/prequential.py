from typing import Annotated

import typer

from incdt_pipelines.commands import options
from incdt_pipelines.console import say, show
from incdt_schemas import files


def prequential(
    context: typer.Context,
    inputs: options.Inputs,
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
    memory: options.Memory = None,
    seed: options.Seed = None,
    keep_order: Annotated[bool, typer.Option("--keep-order", help="Rows are always taken in file order here.")] = False,
    delay: Annotated[int, typer.Option(metavar="N", min=0, help="Rows that are scored before a label comes.")] = 0,
    window: Annotated[int | None, typer.Option(metavar="N", min=1, help="Rows in each window of the figures.")] = None,
    chart: Annotated[str | None, typer.Option(metavar="FILE.svg", help="Where to draw the windows and drifts.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Score each row in file order and then learn it, to see how a learner keeps up with a table that changes."""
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
    from incdt_pipelines.prequential import prequential_chart, prequential_lines, prequential_on_table
    from incdt_pipelines.runner import Runner

    runner = Runner(context.obj)
    options.check_chart(chart)
    result = prequential_on_table(inputs, settings, runner, delay, window)
    show(result, prequential_lines(result), as_json=as_json)
    if chart:
        files.write(files.absolute(chart), prequential_chart(result).encode())
        say(f"Drew {chart}")
