"""The positive class, and the way in which `--monotone` lets each column move its score."""

import numpy as np

from incdt_core.rows.downsampling import kept_shares
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding, Label
from incdt_schemas.errors import InputError, quoted, suggestion
from incdt_schemas.records.settings import TrainSettings


def positive_position(label: Label, rows_by_class: Array, settings: TrainSettings) -> int:
    named = None if settings.positive is None else label.find(settings.positive)
    if named is not None:
        return named
    population = rows_by_class / kept_shares(label, settings.sampling_rates)
    # In a tie the last class wins, since `true`, `1` and `yes` sort last.
    return min(reversed(range(len(population))), key=lambda position: population[position] or np.inf)


def directions_of(encoding: Encoding, settings: TrainSettings, positive: int) -> Array:
    """int8 [columns]: 1 where the last class's score, or the target, may only rise with a column, and -1 for fall."""
    directions, columns = np.zeros(len(encoding.columns), np.int8), {each.name: each for each in encoding.columns}
    if settings.monotone and encoding.class_count > 2:
        raise InputError(
            f"--monotone needs two classes or a regression target, and {quoted(encoding.label.name)} has more."
        )
    for name, way in settings.monotone.items():
        if name not in columns:
            raise InputError(
                f"The model learns from no column {quoted(name)} for --monotone. {suggestion(name, columns)}"
            )
        if columns[name].is_categorical:
            raise InputError(f"Column {quoted(name)} holds categories, which have no order. Take it out of --monotone.")
        directions[list(columns).index(name)] = 1 if way == "up" else -1
    named = None if settings.positive is None else encoding.label.find(settings.positive)
    return directions if (positive if named is None else named) == encoding.class_count - 1 else -directions
