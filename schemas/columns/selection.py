"""Which of a table's columns a run learns from, and how many bins they can have."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from incdt_schemas.columns.values import is_bytes, kind_of
from incdt_schemas.errors import InputError, quoted, suggestion
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.settings import TrainSettings


def left_out(column: str, reason: str) -> Notice:
    return Notice(topic="left_out", column=column, text=reason)


def named_columns(settings: TrainSettings) -> dict[str, Collection[str]]:
    """By the words that end the sentence "The input has no column X ..."."""
    return {
        "to use as the label": [settings.label],
        "to use as the id": [] if settings.id is None else [settings.id],
        "to use as the time": [] if settings.time is None else [settings.time],
        "to use as the weight": [] if settings.weight is None else [settings.weight],
        "to use as the exposure": [] if settings.exposure is None else [settings.exposure],
        "named in --monotone": list(settings.monotone),
        "named in --columns": settings.columns,
        "named in --ignore": settings.ignore,
        "named in --categorical": settings.categorical,
        "named in --text": settings.text,
    }


def choose_features(
    fields: Mapping[str, pa.Field], settings: TrainSettings, partition_keys: Collection[str] = ()
) -> tuple[list[str], list[Notice]]:
    """The columns to profile, in the table's order, and why others are left out."""
    settings = settings.among(fields)
    for role, names in named_columns(settings).items():
        for name in names:
            if name not in fields:
                raise InputError(f"The input has no column {quoted(name)} {role}. {suggestion(name, fields)}")
    features, notices = [], []
    named = {*settings.columns, *settings.categorical, *settings.text, settings.exposure}
    for name, field in fields.items():
        if name in (settings.label, settings.weight) or settings.drops(name):
            continue
        if name == settings.id:
            notices.append(left_out(name, "it is the id"))
        elif kind_of(field.type) is None:
            notices.append(left_out(name, _why_untestable(field.type)))
        elif name in partition_keys and name not in named:
            notices.append(left_out(name, "it is a partition key; name it in --categorical or --columns to use it"))
        elif name.startswith("__index_level_") and name not in named:
            notices.append(left_out(name, "it is the row index of pandas or R"))
        else:
            features.append(name)
    return features, notices


def _why_untestable(arrow_type: pa.DataType) -> str:
    if is_bytes(arrow_type):
        return "it holds bytes that are not text; name it in --categorical if they are codes"
    if pa.types.is_interval(arrow_type):
        return "it holds spans of months and days; convert them to days to use it"
    return "it is nested; flatten it to use it"


def affordable_bins(settings: TrainSettings, column_count: int, class_count: int) -> int:
    """The `bins` setting, lowered until the budget holds several leaves' histograms."""

    # Targets and weights take more sums than plain counts do.
    channels = 7 if settings.task == "regression" else max(class_count, 2) + 3 * settings.is_weighted

    def bins_for(leaves: int) -> int:
        return settings.memory // (leaves * 8 * max(column_count, 1) * channels) - 1

    return min(settings.bins, max(bins_for(8), min(bins_for(2), 16), 2))
