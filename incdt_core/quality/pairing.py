"""The losses that the gate compares, from labelled rows and their scores."""

import numpy as np
import pyarrow as pa

from incdt_core.models.model import Model
from incdt_core.quality.losses import PairedLoss, as_sampled, losses_by_class, over_classes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.label import NO_LABEL, Label
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.columns.values import positions_among


def paired_loss(
    current: Model, candidate: Model, batch: Batch, hashes: Array, metric: str, rates: dict[str, float]
) -> PairedLoss:
    """The candidate's loss against the current version's, on rows of a class that either knows."""
    old, new = current.encoding.label, candidate.encoding.label
    before, after = (as_sampled(each.scores(batch), each.encoding.label, rates) for each in (current, candidate))
    if old.regression:
        truths = targets_of(batch[old.name], old.name)
        is_known = np.isfinite(truths + before[:, 0] + after[:, 0])
    else:
        classes = list(dict.fromkeys([*old.classes, *new.classes]))
        truths = positions_among(batch[old.name], pa.array(classes), unknown=NO_LABEL, missing=NO_LABEL)
        before, after = over_classes(before, old.classes, classes), over_classes(after, new.classes, classes)
        is_known = truths != NO_LABEL
    after, before, truths, weights, hashes = (
        each[is_known] for each in (after, before, truths, weights_in(old, batch), hashes)
    )
    return paired_scores(current, after, before, truths, weights, hashes, metric)


def paired_scores(
    current: Model, after: Array, before: Array, truths: Array, weights: Array, hashes: Array, metric: str
) -> PairedLoss:
    weights = weights[:, np.newaxis]
    if current.encoding.label.regression:
        own, other = (current.regression_loss.of(truths[:, np.newaxis], each) * weights for each in (after, before))
        return PairedLoss.of(own, other, np.zeros(len(truths), np.int64), np.zeros(own.shape), hashes)
    losses, baseline = (losses_by_class(metric, each) * weights for each in (after, before))
    return PairedLoss.of(losses, baseline, truths.astype(np.int64), before, hashes)


def weights_in(label: Label, batch: Batch) -> Array:
    """Validation rows may come without the weights' column."""
    if label.weights and label.weights.column not in (None, *batch.schema.names):
        label = label.replace(weights=label.weights.replace(column=None, scale=1.0))
    return label.row_weights(batch, label.positions(batch[label.name]))
