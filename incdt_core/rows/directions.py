"""The positive class, and the way in which `--monotone` lets each column move its score."""

from collections.abc import Sequence

import numpy as np

from incdt_core.rows.downsampling import kept_shares
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.errors import InputError, listing, quoted, suggestion
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.settings import TrainSettings

# Pairs of names that say which class is the positive one: the second.
_NEGATIVE_AND_POSITIVE = (("0", "1"), ("-1", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"))
# A third class may be a mistyped label if it has no more rows than these, or than this share of the second's.
_MOST_MISTYPED_ROWS = 2
_MOST_MISTYPED_SHARE = 0.01


def fixed_positive(label: Label, settings: TrainSettings) -> int | None:
    """The positive class, where the setting or the classes' names decide it and no count of rows can."""
    named = None if settings.positive is None else label.find(settings.positive)
    return _second_of_pair(label, range(len(label.classes))) if named is None else named


def positive_position(label: Label, rows_by_class: Array, settings: TrainSettings) -> int:
    if (fixed := fixed_positive(label, settings)) is not None:
        return fixed
    real = np.flatnonzero(~_may_be_mistyped(rows_by_class)).tolist()
    if (second := _second_of_pair(label, real)) is not None:
        return second
    population = rows_by_class / kept_shares(label, settings.sampling_rates)
    return min(reversed(real), key=lambda position: population[position] or np.inf)


def require_fixed_positive(label: Label, settings: TrainSettings) -> None:
    """For a learner that must know the positive class before it has seen which class is the rarer."""
    names = {name.lower() for name in label.classes}
    is_named = settings.positive is not None or any(names <= set(pair) for pair in _NEGATIVE_AND_POSITIVE)
    if settings.monotone and not (is_named or label.regression):
        raise InputError(
            "--monotone refers to the positive class, and the first rows cannot show which class is the rarer. "
            "Name it, as in --set positive=CLASS."
        )


def mistyped_notices(label: Label, rows_by_class: Array, settings: TrainSettings) -> list[Notice]:
    """Where a threshold would otherwise have gone to the rarest class."""
    (mistyped,) = (_may_be_mistyped(rows_by_class) & (rows_by_class > 0)).nonzero()
    if not len(mistyped) or settings.decision_threshold is None or settings.positive is not None:
        return []
    names = listing((label.classes[at] for at in mistyped), 3)
    text = (
        f"has so few rows of {names} that it may be mistyped, and the threshold is for another class. "
        "Correct those labels, or name the class with --set positive=CLASS"
    )
    return [warning(text, column=label.name, cause="mistyped")]


def _may_be_mistyped(rows_by_class: Array) -> Array:
    second = np.sort(rows_by_class)[-2:][0]
    return (rows_by_class < second) & (rows_by_class <= max(_MOST_MISTYPED_ROWS, _MOST_MISTYPED_SHARE * second))


def _second_of_pair(label: Label, positions: Sequence[int]) -> int | None:
    by_name = {label.classes[at].lower(): at for at in positions}
    seconds = (by_name[pair[1]] for pair in _NEGATIVE_AND_POSITIVE if set(pair) == by_name.keys())
    return next(seconds, None) if len(positions) == 2 else None


def directions_of(encoding: Encoding, settings: TrainSettings, positive: int) -> Array:
    """int8 [columns]: 1 where the last class's score, or the target, may only rise with a column, and -1 for fall."""
    directions, columns = np.zeros(len(encoding.columns), np.int8), encoding.inputs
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
        directions[encoding.columns.index(columns[name])] = 1 if way == "up" else -1
    fixed = fixed_positive(encoding.label, settings)
    return directions if (positive if fixed is None else fixed) == encoding.class_count - 1 else -directions
