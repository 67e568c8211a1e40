"""Measures the scales of a label's targets and weights on a sample, and says where rows do not fit them."""

import numpy as np

from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.label import REGRESSION_CLASS, Label
from incdt_schemas.columns.outcomes import (
    MOST_TARGET,
    MOST_WEIGHT,
    Damping,
    Exposure,
    TargetScale,
    Weights,
    numbers_in,
    outside_loss,
    rates_of,
    targets_of,
    weight_scale,
    weights_of,
)
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.settings import TrainSettings

_LEAST_ROWS_FOR_A_TAIL = 100
_LEAST_SHARE_OF_TIED_ZEROS = 0.01
# Kish's design effect: uneven weights make this many rows worth one.
_MOST_EFFECT_OF_WEIGHTS = 3.0
_MOST_RATIO_OF_CLASS_WEIGHTS = 1.5


def learnt_targets(settings: TrainSettings, rows: Batch) -> Array:
    """float64 [rows]: the targets, or with an exposure the rates. NaN where a row has no label or no weight."""
    targets = targets_of(rows[settings.label], settings.label)
    if settings.weight is not None:
        targets = np.where(weights_of(rows[settings.weight], settings.weight, ~np.isnan(targets)) > 0, targets, np.nan)
    return targets if settings.exposure is None else rates_of(targets, rows[settings.exposure], settings.exposure)[0]


def regression_label(settings: TrainSettings, sample: Batch, extremes: Batch) -> Label:
    """Both tables hold labelled rows only. `extremes` has the lowest and the highest target of all."""
    usual, ends = (_present(learnt_targets(settings, rows)) for rows in (sample, extremes))
    if settings.loss == "quantile" and len(usual):
        # Clipping a far target moves no quantile, so it must not coarsen the scale.
        is_tied = np.mean(usual == 0) >= _LEAST_SHARE_OF_TIED_ZEROS
        target = TargetScale.of(usual, usual[:0]).replace(has_tied_zeros=bool(is_tied))
    else:
        target = TargetScale.of(usual, ends if len(ends) else np.zeros(1))
    exposure = None if settings.exposure is None else _exposure(settings, settings.exposure, sample, extremes)
    return Label(name=settings.label, type="double", classes=(REGRESSION_CLASS,), amount=target, exposure=exposure)


def _exposure(settings: TrainSettings, name: str, sample: Batch, extremes: Batch) -> Exposure:
    """Under a loss on the log of the mean, its power makes a rate's weighted loss that of the row's own label."""
    labels = (targets_of(rows[settings.label], settings.label) for rows in (sample, extremes))
    power, middle = 2 - (settings.variance_power or 1), TargetScale.of(*labels).middle
    unscaled = Exposure(column=name, power=power, scale=1.0, middle=middle)
    usual, ends = (unscaled.weights(numbers_in(rows[name])[0]) for rows in (sample, extremes))
    return unscaled.replace(scale=weight_scale(usual, float(ends.max())))


def _present(targets: Array) -> Array:
    return targets[~np.isnan(targets)]


def with_weights(label: Label, settings: TrainSettings, sample: Batch, extremes: Batch, class_rows: Array) -> Label:
    """The same, where `extremes` has the highest weight. With no weights and no exposure, the label as it is."""
    if not (settings.is_weighted or label.exposure):
        return label
    parts = [(rows, label.positions(rows[label.name])) for rows in (sample, extremes)]
    weights = Weights(column=settings.weight, by_class={}, scale=1.0)
    by_class = settings.class_weight or {}
    if by_class == "balanced":
        has_weight = label.replace(weights=weights).row_weights(*parts[0]) > 0
        by_class = _balancing(label, class_rows, parts[0][1], has_weight)
    weights = weights.replace(by_class=by_class)
    usual, highest = (label.replace(weights=weights).row_weights(*part) for part in parts)
    weights = weights.replace(scale=weight_scale(usual, float(np.append(usual, highest).max(initial=0))))
    usual, ends = (np.column_stack([part[1], label.replace(weights=weights).outcomes(*part)[:, 1]]) for part in parts)
    # Only the heaviest, since how many extremes there are depends on the table's batches.
    unsampled = ends[ends[:, 1] > usual[:, 1].max(initial=0)]
    rows = np.vstack([usual, unsampled[np.argsort(unsampled[:, 1], kind="stable")[-1:]]])
    return label.replace(weights=weights.replace(damping=_damping(label, *rows.T)))


def _balancing(label: Label, class_rows: Array, sampled: Array, has_weight: Array) -> dict[str, float]:
    """A row with no weight does not count. `sampled` are the classes of the sample's rows."""
    counted, all_rows = (np.bincount(each, minlength=len(class_rows)) for each in (sampled[has_weight], sampled))
    rows = class_rows * np.where(all_rows > 0, counted / np.maximum(all_rows, 1), 1)
    even = rows.sum() / max(np.count_nonzero(rows), 1)
    return {name: float(even / own) for name, own in zip(label.classes, rows, strict=True) if own}


def _damping(label: Label, positions: Array, weights: Array) -> dict[str, Damping]:
    found, is_capped = {}, False
    for position in np.unique(positions[weights > 0]).astype(np.int64):
        own, cap = weights[(positions == position) & (weights > 0)], MOST_WEIGHT
        # The margin keeps the last digit of a sum from deciding.
        while len(own) * (own**2).sum() > (_MOST_EFFECT_OF_WEIGHTS + 1e-9) * own.sum() ** 2:
            cap, is_capped = own.max() / 2, True
            own = np.minimum(own, cap)
        found[label.classes[position]] = Damping(cap=cap, mean=weight_scale(own, own.min()))
    means = [each.mean for each in found.values()] or [1.0]
    return found if is_capped or max(means) > _MOST_RATIO_OF_CLASS_WEIGHTS * min(means) else {}


def require_some_weight(label: Label, rows: Batch) -> None:
    if not label.outcomes(rows, label.positions(rows[label.name]))[:, 1].any():
        what = "a weight or an exposure" if label.exposure else "a weight"
        raise InputError(f"Every labelled row has {what} of zero, so there is nothing to learn. Check the weights.")


def require_learnable(settings: TrainSettings, targets: Array) -> None:
    if outside_loss(targets, settings.variance_power).any():
        found = "values of 0 or less" if settings.loss == "gamma" else "negative values"
        raise InputError(
            f"The label {quoted(settings.label)} has {found}, which loss={settings.loss} cannot learn. "
            "Choose another loss, or leave those rows out."
        )


def limit_notices(label: Label, settings: TrainSettings, outcomes: Array) -> list[Notice]:
    """For rows that `Label.outcomes` has held at a limit."""
    notices = []
    if label.regression and settings.loss != "quantile" and (np.abs(outcomes[:, 0]) >= MOST_TARGET).any():
        notices.append((label.name, f"values over {MOST_TARGET * label.regression.scale:.3g} from its median"))
    if label.weights and (outcomes[:, 1] >= MOST_WEIGHT).any():
        notices.append((label.columns[-1], f"weights over {MOST_WEIGHT * label.weights.scale:.3g}"))
    remedy = "far beyond those of its first rows, so they were clipped. Train afresh to learn them in full"
    return [warning(f"has {found}, {remedy}", column=name) for name, found in notices]


def tail_notices(label: Label, settings: TrainSettings, sample: Batch, extremes: Batch, rows: int) -> list[Notice]:
    """Where one target outweighs the squared errors of all the others."""
    if not label.regression or label.exposure or settings.loss != "squared" or rows < _LEAST_ROWS_FOR_A_TAIL:
        return []
    usual, ends = (
        np.abs(_present(learnt_targets(settings, part)) - label.regression.middle) for part in (sample, extremes)
    )
    others = usual[usual < ends.max()]
    if not others.any() or ends.max() ** 2 < rows * np.mean(others**2):
        return []
    text = (
        f"has a value {ends.max():.3g} from its median, which alone outweighs all other rows in the squared error. "
        "If it is a fault, correct it. Otherwise try `boosted` with the loss tweedie, gamma or quantile"
    )
    return [warning(text, column=label.name)]
