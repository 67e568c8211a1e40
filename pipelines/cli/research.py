"""The commands that study learners and store no model: `compare`, `prequential`, `experiment` and `generate`."""

import itertools
import json
from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from incdt_core.learners.registry import LEARNERS, resolve_settings
from incdt_core.research.generators import GENERATORS, make_generator
from incdt_core.research.generators.interface import LABEL
from incdt_pipelines.cli import options, setting_options
from incdt_pipelines.cli.command import BEAM_FLAGS, Output, runner_for
from incdt_pipelines.console import counted, size_text
from incdt_pipelines.experiments import EXPERIMENTS, find_experiment
from incdt_pipelines.experiments.interface import Request
from incdt_schemas.errors import InputError, listing, quoted
from incdt_schemas.records.settings import split_names
from incdt_schemas.storage import files


def compare(
    inputs: options.Inputs,
    settings: setting_options.ForComparison,
    learners: Annotated[str, Option(metavar="A,B", help=f"Two or more of {', '.join(LEARNERS)}.")] = (
        "hoeffding,vfdt,c45"
    ),
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change a setting for all learners, or with LEARNER.KEY for one. May be repeated.",
        ),
    ] = None,
    validation: Annotated[
        list[str] | None, Option(metavar="INPUT", help="Measure on this table, and not on a fifth of the input.")
    ] = None,
    chart: Annotated[str | None, Option(metavar="FILE.svg", help="Where to draw the learning curves.")] = None,
) -> Output:
    """Run several learners at equal memory over one read of a table, and compare their learning curves."""
    names = split_names(learners)
    if len(set(names)) != len(names) or len(names) < 2:
        raise InputError(f"--learners is {quoted(learners)}. Name two or more different learners, with commas.")
    settings_by_name = {
        name: resolve_settings(_assigned_to(name, names, assignments) | settings | {"learner": name}) for name in names
    }
    from incdt_pipelines.jobs.compare import compare_on_table
    from incdt_pipelines.reports import comparison

    runner = runner_for(None)
    chart_path = chart and options.output_file(chart, "--chart")
    result = compare_on_table(inputs, settings_by_name, runner, validation or ())
    budgets = " or ".join(dict.fromkeys(size_text(each.memory) for each in settings_by_name.values()))
    title = f"{result['rows']:,} rows in file order, {budgets} each, judged on {result['held_out_rows']:,} others"
    pairs = list(itertools.combinations(names, 2))
    lines = [title, "", *comparison.curve_lines(result), "", *comparison.difference_lines(result, pairs)]
    charts = {chart_path: comparison.comparison_chart(result, title)} if chart_path else {}
    return Output(result, [*lines, "", *comparison.verdict_lines(result)], side_files=charts)


# What decides the rows and columns that all learners share.
_SHARED_KEYS = ("label", "learner", "columns", "ignore", "categorical", "id", "where", "seed", "positive")


def _assigned_to(learner: str, learners: Sequence[str], assignments: Sequence[str] | None) -> dict[str, str]:
    """The settings for all, and then the learner's own."""
    for_all = {}
    own = {}
    for key, value in options.assigned(assignments).items():
        owner, dot, own_key = key.rpartition(".")
        if not dot:
            for_all[key] = value
        elif owner not in learners:
            raise InputError(f"--set {quoted(key)} names no learner of this run. They are {listing(learners)}.")
        elif own_key in _SHARED_KEYS:
            raise InputError(f"All learners share the setting {own_key}. Leave out {quoted(owner + dot)}.")
        elif owner == learner:
            own[own_key] = value
    return for_all | own


def prequential(
    inputs: options.Inputs,
    settings: setting_options.ForRowsInOrder,
    delay: Annotated[
        int, Option(metavar="N", min=0, help="Withhold each label until this many more rows have been scored.")
    ] = 0,
    window: Annotated[
        int | None, Option(metavar="N", min=1, help="Report the metrics for each window of this many rows.")
    ] = None,
    chart: Annotated[
        str | None,
        Option(metavar="FILE.svg", help="Draw the metrics over time, and any detected drift, in this file."),
    ] = None,
) -> Output:
    """Score each row in file order and then learn it, to see how a learner keeps up with a table that changes."""
    from incdt_pipelines.jobs.prequential import prequential_on_table
    from incdt_pipelines.reports.score_windows import prequential_chart, prequential_lines

    runner = runner_for(None)
    chart_path = chart and options.output_file(chart, "--chart")
    result = prequential_on_table(inputs, resolve_settings(settings), runner, delay, window)
    charts = {chart_path: prequential_chart(result)} if chart_path else {}
    return Output(result, prequential_lines(result), side_files=charts)


def experiment(
    name: Annotated[str, Argument(metavar="NAME", help=f"{', '.join(EXPERIMENTS)}.", show_default=False)],
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="INPUT", help="The table for real-data, or one or more for survey.", show_default=False),
    ] = None,
    label: Annotated[str | None, Option(metavar="COL", help="The column to predict in INPUT.")] = None,
    scale: Annotated[float, Option(metavar="SHARE", help="The share of the published size to run.")] = 1.0,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, max=2**62, help="Use this seed, and not the experiment's own.")
    ] = None,
    output: Annotated[str | None, Option(metavar="DIR", help="Where to write the charts and the JSON.")] = None,
) -> Output:
    """Repeat an experiment of the papers that incdt implements."""
    chosen = find_experiment(name)
    if not 0 < scale <= 1000:
        raise InputError(f"--scale is {scale}. Pass a number above 0 and up to 1000, such as 0.01 for a quick run.")
    takes_table = chosen.takes_table or (chosen.may_take_table and bool(inputs or label))
    if takes_table and not (inputs and label):
        raise InputError(f"The experiment {name} runs on your table. Pass INPUT and --label.")
    if not takes_table and (inputs or label):
        raise InputError(f"The experiment {name} makes its own rows. Leave out INPUT and --label.")
    folder = output and files.absolute(output)
    if folder and files.exists(folder):
        raise InputError(f"{output} is a file. Pass a folder as --output.")
    result = {
        "experiment": name,
        "scale": scale,
        **chosen.run(Request(scale, seed, inputs or (), label, BEAM_FLAGS.get())),
    }
    side_files = {}
    if folder:
        side_files = {files.join(folder, f"{stem}.svg"): svg for stem, svg in chosen.charts(result).items()}
        side_files[files.join(folder, f"{name}.json")] = json.dumps(result, allow_nan=False)
    return Output(result, [chosen.title, *chosen.lines(result)], side_files=side_files)


def generate(
    kind: Annotated[str, Argument(metavar="KIND", help=f"{', '.join(GENERATORS)}.", show_default=False)],
    rows: Annotated[int, Option(metavar="N", min=1, help="How many rows.", show_default=False)],
    output: Annotated[str, Option(metavar="DIR", help="A new folder for the files.", show_default=False)],
    seed: Annotated[
        int, Option(metavar="N", min=0, help="Another seed gives other rows that follow the same rule.")
    ] = 0,
    assignments: options.Assignments = None,
) -> Output:
    """Write a made-up table as Parquet."""
    from incdt_pipelines.jobs.generate import write_generated

    generator = make_generator(kind, seed, options.assigned(assignments))
    written = write_generated(generator, rows, output)
    facts = {"rows": rows, "files": written, "label": LABEL, **generator.facts()}
    return Output(facts, [f"Wrote {counted(rows, 'row')} to {output}; the class is in the column {LABEL}"])
