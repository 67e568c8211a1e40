"""Options that several commands share."""

import os
import tomllib
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

from incdt_core.learners import LEARNERS, resolve_settings
from incdt_schemas import files
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.settings import ReadSettings, TrainSettings

Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Files, folders or globs.", show_default=False)]
ModelFolder = Annotated[str, Option("--model", metavar="DIR", help="The model's folder.", show_default=False)]
Version = Annotated[int | None, Option("--version", metavar="N", help="A stored version, in place of the current one.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Where = Annotated[str | None, Option(metavar="FILTER", help='Hive partitions to read, such as "month>=2026-01".')]
Shards = Annotated[int | None, Option(metavar="N", min=1, max=10_000, help="Parallel parts. Never changes the result.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting. May be repeated.")]
ReadingAssignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help=f"How text files are read: {', '.join(ReadSettings.model_fields)}."),
]

LabelName = Annotated[str | None, Option("--label", metavar="COL", help="The column to predict. Required.")]
LearnerName = Annotated[str | None, Option(metavar="NAME", help=f"{', '.join(LEARNERS)}. The first is the default.")]
Config = Annotated[str | None, Option(metavar="FILE.toml", help="Settings from a file. Options override them.")]
Columns = Annotated[str | None, Option(metavar="A,B", help="Learn from these columns only.")]
Ignore = Annotated[str | None, Option(metavar="A,B", help="Learn from all columns but these.")]
Categorical = Annotated[str | None, Option(metavar="A,B", help="Columns whose values are names, not amounts.")]
IdName = Annotated[str | None, Option("--id", metavar="COL", help="The customer's id. Never a feature.")]
SamplingRates = Annotated[
    list[str] | None,
    Option("--sampling-rate", metavar="CLASS=R", help="The share of a class that the input kept. May be repeated."),
]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Budget for the tree and its statistics; 256MB by default.")]
Seed = Annotated[int | None, Option(metavar="N", help="Decides which rows are learnt first; 0 by default.")]
KeepOrder = Annotated[bool, Option("--keep-order", help="Learn row by row, in file order.")]


def assigned(assignments: Sequence[str] | None, option: str = "--set", *, at_last_sign: bool = False) -> dict[str, str]:
    values = {}
    for assignment in assignments or ():
        key, sign, value = assignment.rpartition("=") if at_last_sign else assignment.partition("=")
        if not (key and sign):
            raise InputError(f"{option} {quoted(assignment)} cannot be read. Write a name, `=` and a value.")
        values[key] = value
    return values


def training_settings(
    config: str | None,
    assignments: Sequence[str] | None,
    sampling_rate: Sequence[str] | None,
    stored: TrainSettings | None = None,
    **options: Any,
) -> TrainSettings:
    """Named options override --set, which overrides the file, which overrides a model's stored settings."""
    given = {key: value for key, value in options.items() if value is not None and value is not False}
    if sampling_rate:
        given["sampling_rates"] = assigned(sampling_rate, "--sampling-rate", at_last_sign=True)
    asked = {**(_read_config(config) if config else {}), **assigned(assignments), **given}
    # Another learner would refuse the stored learner's own settings.
    is_same_learner = stored and asked.get("learner", stored.learner) == stored.learner
    kept = {} if stored is None else flat_settings(stored) if is_same_learner else {"label": stored.label}
    return resolve_settings(kept | asked)


def flat_settings(settings: TrainSettings) -> dict[str, Any]:
    """By the keys that --set takes."""
    return settings.model_dump(mode="json", exclude={"learner_settings"}) | settings.learner_settings


def _read_config(path: str) -> dict[str, Any]:
    if not files.exists(files.absolute(path)):
        raise InputError(f"There is no file {path}. Check --config.")
    try:
        return tomllib.loads(files.read(files.absolute(path)).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8 ({error}). Correct it there.") from error


def output_file(path: str) -> str:
    """The full path of a file that a command is about to write."""
    if path.endswith("/") or os.path.isdir(files.absolute(path)):
        raise InputError(f"{path} is a folder. Pass a file's name as --output.")
    return files.absolute(path)


def check_chart(chart: str | None) -> None:
    """Before the run, so that a wrong path does not cost one."""
    if (
        chart
        and (os.path.isdir(chart) or files.list_files(files.absolute(chart)))
        and not files.exists(files.absolute(chart))
    ):
        raise InputError(f"{chart} is a folder. Pass a file as --chart.")


def reach_remote_files(context: typer.Context, folder: str) -> None:
    """For a command that runs no pipeline, where Beam's flags can only say how to reach a remote folder."""
    if context.obj or files.is_remote(folder):
        from incdt_pipelines.runner import Runner

        Runner(context.obj)
