"""The options that stand for settings of training. A command takes some of them, as one dictionary."""

import inspect
import tomllib
from typing import Annotated, Any

from typer import Option

from incdt_core.learners.registry import LEARNERS
from incdt_pipelines.cli.options import SET_HELP, WHERE_HELP, assigned
from incdt_schemas.errors import InputError
from incdt_schemas.storage import files

# Each option's type, what its help calls the value, and the help.
_OPTIONS: dict[str, tuple[Any, str | None, str]] = {
    "label": (str, "COL", "The column to predict. Required, unless a setting names it."),
    "learner": (
        str,
        "NAME",
        "The algorithm. The default, hoeffding, grows one tree, and boosted grows boosted trees. "
        f"The choices are {', '.join(LEARNERS)}.",
    ),
    "task": (str, "NAME", "classification, which is the default, or regression to predict a number."),
    "set": (list[str], "KEY=VALUE", SET_HELP),
    "config": (str, "FILE.toml", "Read settings from this file. Options override them."),
    "columns": (str, "A,B", "Learn from these columns only."),
    "ignore": (str, "A,B", "Learn from all columns but these."),
    "categorical": (str, "A,B", "Treat these columns as categories, even if they hold numbers."),
    "text": (str, "A,B", "Read these columns as words, where incdt does not see that they are."),
    "id": (
        str,
        "COL",
        "The column that identifies a customer. It is not used as a feature, and rows that share an id are not "
        "treated as independent.",
    ),
    "time": (
        str,
        "COL",
        "The column or partition key that orders the rows in time: a date, a timestamp or a number. The model is "
        "then sized, calibrated and measured on the latest rows.",
    ),
    "sampling_rate": (
        list[str],
        "CLASS=R",
        "If a class was downsampled, the share of it that was kept. Probabilities are corrected for that. "
        "May be repeated.",
    ),
    "weight": (str, "COL", "A column that holds each row's weight. It is not used as a feature."),
    "exposure": (
        str,
        "COL",
        "For regression, a column that holds each row's time at risk. Predictions are in proportion to it.",
    ),
    "monotone": (
        list[str],
        "COL=up|down",
        "Let the score only rise (up) or only fall (down) as this column rises. May be repeated.",
    ),
    "threshold": (
        float,
        "P",
        "Predict the positive class (1, true or yes, or else the rarer class) when its probability is at least P.",
    ),
    "cost": (str, "fn=A,fp=B", "Set the threshold from the costs of a false negative and a false positive."),
    "where": (str, "FILTER", WHERE_HELP),
    "memory": (
        str,
        "SIZE",
        "The most memory for a model and its statistics; 256MB by default. The process needs up to 1 GB plus three "
        "times this.",
    ),
    "seed": (int, "N", "The seed for shuffling and sampling rows; 0 by default."),
    "keep_order": (bool, None, "Learn the rows one by one in file order, without shuffling."),
    "holdout": (
        float,
        "SHARE",
        "Set this share of the rows aside, and measure the finished model on them. With --id, whole ids are set aside.",
    ),
}
ForTable = Annotated[dict[str, Any], tuple(_OPTIONS)]
ForRowsInOrder = Annotated[dict[str, Any], tuple(key for key in _OPTIONS if key != "holdout")]
ForComparison = Annotated[
    dict[str, Any], ("label", "columns", "ignore", "categorical", "id", "where", "memory", "seed")
]


def parameter(key: str) -> inspect.Parameter:
    value_type, metavar, help_text = _OPTIONS[key]
    option = Option(f"--{key.replace('_', '-')}", metavar=metavar, help=help_text)
    annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def asked(options: dict[str, Any]) -> dict[str, Any]:
    """By the keys that --set takes. Named options override --set, which overrides the file."""
    given = {key: value for key, value in options.items() if value is not None}
    if rates := given.pop("sampling_rate", None):
        given["sampling_rates"] = assigned(rates, "--sampling-rate", at_last_sign=True)
    if directions := given.pop("monotone", None):
        given["monotone"] = assigned(directions, "--monotone", at_last_sign=True)
    config = given.pop("config", None)
    return (_read_config(config) if config else {}) | assigned(given.pop("set", None)) | given


def _read_config(path: str) -> dict[str, Any]:
    if not files.exists(files.absolute(path)):
        raise InputError(f"There is no file {path}. Check --config.")
    try:
        return tomllib.loads(files.read(files.absolute(path)).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8 ({error}). Correct it there.") from error
