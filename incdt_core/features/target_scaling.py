"""Measures the scales of a label's targets and weights on a sample, and says where rows do not fit them."""

import numpy as np

from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import REGRESSION_CLASS, Batch, Label
from incdt_schemas.columns.outcomes import MOST_TARGET, MOST_WEIGHT, TargetScale, Weights, targets_of
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.settings import TrainSettings

_LEAST_ROWS_FOR_A_TAIL = 100


def regression_label(name: str, sample: Batch, extremes: Batch) -> Label:
    """Both tables hold labelled rows only. `extremes` has the lowest and the highest target of all."""
    target = TargetScale.of(*(targets_of(rows[name], name) for rows in (sample, extremes)))
    return Label(name=name, type="double", classes=(REGRESSION_CLASS,), amount=target)


def with_weights(label: Label, settings: TrainSettings, sample: Batch, extremes: Batch, class_rows: Array) -> Label:
    """The same, where `extremes` has the highest weight. Without weights in the settings, the label as it is."""
    if not settings.is_weighted:
        return label
    by_class = settings.class_weight or {}
    if by_class == "balanced":
        even = class_rows.sum() / np.count_nonzero(class_rows)
        by_class = {name: float(even / rows) for name, rows in zip(label.classes, class_rows, strict=True) if rows}
    weights = Weights(column=settings.weight, by_class=by_class, scale=1.0)
    unscaled = label.replace(weights=weights)
    usual, highest = (unscaled.row_weights(rows, unscaled.positions(rows[label.name])) for rows in (sample, extremes))
    return label.replace(weights=weights.scaled_for(usual, float(np.append(usual, highest).max(initial=0))))


def require_some_weight(label: Label, rows: Batch) -> None:
    if not label.row_weights(rows, label.positions(rows[label.name])).any():
        raise InputError("Every labelled row has a weight of zero, so there is nothing to learn. Check the weights.")


def limit_notices(label: Label, outcomes: Array) -> list[Notice]:
    """For rows that `Label.outcomes` has held at a limit."""
    notices = []
    if label.regression and (np.abs(outcomes[:, 0]) >= MOST_TARGET).any():
        notices.append((label.name, f"values over {MOST_TARGET * label.regression.scale:.3g} from its median"))
    if label.weights and (outcomes[:, 1] >= MOST_WEIGHT).any():
        notices.append((label.columns[-1], f"weights over {MOST_WEIGHT * label.weights.scale:.3g}"))
    remedy = "far beyond those of its first rows, so they were clipped. Train afresh to learn them in full"
    return [warning(f"has {found}, {remedy}", column=name) for name, found in notices]


def tail_notices(label: Label, sample: Batch, extremes: Batch, rows: int) -> list[Notice]:
    """Where one target outweighs the squared errors of all the others."""
    if not label.regression or rows < _LEAST_ROWS_FOR_A_TAIL or not sample.num_rows:
        return []
    usual, ends = (
        np.abs(targets_of(part[label.name], label.name) - label.regression.middle) for part in (sample, extremes)
    )
    others = usual[usual < ends.max()]
    if not others.any() or ends.max() ** 2 < rows * np.mean(others**2):
        return []
    text = (
        f"has a value {ends.max():.3g} from its median, which alone outweighs all other rows in the squared error. "
        f"If it is a fault, correct it. Otherwise predict the log of {quoted(label.name)}, or a quantile with `boosted`"
    )
    return [warning(text, column=label.name)]
