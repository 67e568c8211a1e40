"""Options that several commands share."""

import os
from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.storage import files

SET_HELP = "Change one of the settings that the manual's reference lists. May be repeated."
WHERE_HELP = 'Choose among folders named like month=2026-01, as in "month>=2026-01".'

Inputs = Annotated[list[str], Argument(metavar="INPUT", help="Files, folders or globs.", show_default=False)]
ModelFolder = Annotated[
    str, Option(metavar="DIR", help="The folder that holds the model and its versions.", show_default=False)
]
Version = Annotated[int | None, Option(metavar="N", help="Use this version of the model, and not the current one.")]
Where = Annotated[str | None, Option(metavar="FILTER", help=WHERE_HELP)]
NoPromote = Annotated[bool, Option("--no-promote", help="Store the new version without making it the current one.")]
Shards = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        max=10_000,
        help="How many pieces to divide the work into on a cluster. It never changes the result.",
    ),
]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help=SET_HELP)]
ReadingAssignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help=f"How text files are read: {', '.join(ReadSettings.model_fields)}."),
]
WorkFolder = Annotated[
    str | None,
    Option(
        metavar="DIR",
        help="The folder for temporary files, which take up to a byte for each cell of the table.",
    ),
]
Interval = Annotated[
    float | None,
    Option(
        metavar="SHARE", help="For regression, add lower and upper, which hold this share of the labels between them."
    ),
]
Weight = Annotated[
    str | None,
    Option(metavar="COL", help="A column of weights, such as the number of rows that each sampled row stands for."),
]


def assigned(assignments: Sequence[str] | None, option: str = "--set", *, at_last_sign: bool = False) -> dict[str, str]:
    values = {}
    for assignment in assignments or ():
        key, sign, value = assignment.rpartition("=") if at_last_sign else assignment.partition("=")
        if not (key and sign):
            raise InputError(f"{option} {quoted(assignment)} cannot be read. Write a name, `=` and a value.")
        values[key] = value
    return values


def output_file(path: str, option: str = "--output") -> str:
    """The full path of a file that a command will write. Ask before the run, so that a wrong path does not cost one."""
    if path.endswith("/") or os.path.isdir(files.absolute(path)):
        raise InputError(f"{path} is a folder. Pass a file's name as {option}.")
    return files.absolute(path)
