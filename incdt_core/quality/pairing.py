"""The losses that the gate compares, from labelled rows and their scores."""

import numpy as np
import pyarrow as pa

from incdt_core.models.model import Model
from incdt_core.quality.gate import FileScore
from incdt_core.quality.losses import (
    PairedLoss,
    as_sampled,
    bounded_log_losses,
    log_losses,
    losses_by_class,
    over_classes,
)
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import NO_LABEL, Batch, Label
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.columns.values import positions_among


def paired_loss(
    current: Model,
    candidate: Model,
    batch: Batch,
    of_current: Array,
    hashes: Array,
    metric: str,
    rates: dict[str, float],
) -> PairedLoss:
    """The candidate's loss against the current version's, on rows of a class that either knows."""
    old, new = current.encoding.label, candidate.encoding.label
    weights = _weights(old, batch)
    if old.regression:
        return _paired_targets(current, candidate.scores(batch), of_current, batch, weights, hashes)
    classes = list(dict.fromkeys([*old.classes, *new.classes]))
    labels = positions_among(batch[old.name], pa.array(classes), unknown=NO_LABEL, missing=NO_LABEL)
    is_known = labels != NO_LABEL
    of_candidate = as_sampled(candidate.scores(batch), new, rates)
    before = over_classes(of_current[is_known], old.classes, classes)
    after = over_classes(of_candidate[is_known], new.classes, classes)
    losses, baseline = (losses_by_class(metric, each) * weights[is_known] for each in (after, before))
    return PairedLoss.of(losses, baseline, labels[is_known], before, hashes[is_known])


def _weights(label: Label, batch: Batch) -> Array:
    """float64 [rows, 1]. Validation rows may come without the weights' column."""
    if label.weights and label.columns[-1] not in batch.schema.names:
        label = label.replace(weights=label.weights.replace(column=None, scale=1.0))
    return label.row_weights(batch, label.positions(batch[label.name]))[:, np.newaxis]


def _paired_targets(
    model: Model, scores: Array, baseline: Array, batch: Batch, weights: Array, hashes: Array
) -> PairedLoss:
    targets = targets_of(batch[model.encoding.label.name], model.encoding.label.name)[:, np.newaxis]
    (known,) = np.isfinite(targets[:, 0]).nonzero()
    own, other = ((model.regression_loss.of(targets, each) * weights)[known] for each in (scores, baseline))
    return PairedLoss.of(own, other, np.zeros(len(known), np.int64), np.zeros(own.shape), hashes[known])


def against_usual(model: Model, scores: Array, batch: Batch, hashes: Array) -> FileScore:
    label = model.encoding.label
    labels, weights = label.positions(batch[label.name]), _weights(label, batch)
    if label.regression:
        # Against a perfect model, the excess is the loss itself.
        perfect = targets_of(batch[label.name], label.name)[:, np.newaxis]
        usual = model.usual * model.exposures(batch)[:, np.newaxis]
        paired, alone = (_paired_targets(model, scores, each, batch, weights, hashes) for each in (usual, perfect))
        return FileScore(paired, 0, alone)
    scores, weights, is_known = scores[labels >= 0], weights[labels >= 0], labels >= 0
    losses, baseline = bounded_log_losses(scores, model.usual) * weights, log_losses(model.usual) * weights
    paired = PairedLoss.of(losses, baseline, labels[is_known], scores, hashes[is_known])
    return FileScore(paired, len(labels) - paired.rows)
