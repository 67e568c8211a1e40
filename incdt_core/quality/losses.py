"""The loss of each row, and a mean over rows with its standard error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from incdt_core.models.model import Model
from incdt_core.rows.downsampling import kept_shares
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import Label

# Rows fall into groups by the hash of their id. The spread between groups allows for an id's rows being alike.
_GROUPS = 256
_LEAST_GROUPS = 30
_LEAST_PART_OF_SHARE = 0.01
_LEAST_PROBABILITY = 1e-15


def log_losses(probabilities: Array, floor: Array | float = _LEAST_PROBABILITY) -> Array:
    """What each probability costs if its class comes true. The floor keeps a certain mistake finite."""
    return -np.log(np.maximum(probabilities, floor))


def of_true_class(probabilities: Array, labels: Array) -> Array:
    """float64 [rows], from [rows, classes]. A class that the model does not know has a probability of 0."""
    return np.where(labels >= 0, probabilities[np.arange(len(labels)), np.maximum(labels, 0)], 0.0)


def losses_by_class(metric: str, probabilities: Array) -> Array:
    """float64 [rows, classes]: the loss that each row would have if it were of each class."""
    if metric == "brier":
        return (probabilities**2).sum(axis=1, keepdims=True) - 2 * probabilities + 1
    if metric == "error":
        return 1.0 * (np.arange(probabilities.shape[1]) != probabilities.argmax(axis=1)[:, np.newaxis])
    return log_losses(probabilities)


def bounded_log_losses(probabilities: Array, shares: Array) -> Array:
    """A leaf that is certain costs 35 nats for each row that it gets wrong, and a few such rows are no collapse."""
    return log_losses(probabilities, _LEAST_PART_OF_SHARE * shares)


def class_shares(class_rows: Array) -> Array:
    """float64 [classes]: what a model would say if it had no tests."""
    return (class_rows + 1 / len(class_rows)) / (class_rows.sum() + 1)


def judged_losses(model: Model, scores: Array, truths: Array, weights: Array, exposures: Array | float = 1.0) -> Array:
    """float64 [rows, 3], times the weights: the loss of the scores, that of the model's usual ones, and a bounded loss.

    `truths` are targets, or the positions of classes that the model knows.
    """
    if model.encoding.label.regression:
        own, usual = (model.regression_loss.of(truths, each) for each in (scores[:, 0], model.usual[0] * exposures))
        losses = np.column_stack([own, usual, own])
    else:
        labels = truths.astype(np.int64)
        of_truth = np.column_stack([scores[np.arange(len(labels)), labels], model.usual[labels]])
        losses = np.column_stack([log_losses(of_truth), bounded_log_losses(*of_truth.T)])
    return losses * weights[:, np.newaxis]


def as_sampled(probabilities: Array, label: Label, sampling_rates: dict[str, float]) -> Array:
    """A stored model speaks of the population, but the rows that it learns from are downsampled."""
    if not sampling_rates:
        return probabilities
    weighted = probabilities * kept_shares(label, sampling_rates)
    return weighted / weighted.sum(axis=1, keepdims=True)


def over_classes(probabilities: Array, own: Sequence[str], classes: Sequence[str]) -> Array:
    """The probabilities with a column for each of `classes`, which include the model's own."""
    widened = np.zeros((len(probabilities), len(classes)))
    widened[:, [classes.index(name) for name in own]] = probabilities
    return widened


@dataclass(frozen=True)
class PairedLoss:
    """Two losses of the same rows. Sums, so they merge in any grouping."""

    rows_by_group: Array
    excess_by_group: Array
    baseline_by_group: Array
    # The variance of the summed excess, if labels followed the current version's probabilities.
    chance_variance: float

    @classmethod
    def of(cls, losses: Array, baseline: Array, labels: Array, trusted: Array, hashes: Array) -> Self:
        """`losses`, `baseline` and the `trusted` probabilities are [rows, classes]."""
        excess, truth = losses - baseline, (np.arange(len(labels)), labels)
        groups = (hashes % np.uint64(_GROUPS)).astype(np.int64)
        weighted = trusted * excess
        return cls(
            np.bincount(groups, minlength=_GROUPS),
            np.bincount(groups, excess[truth], _GROUPS),
            np.bincount(groups, baseline[truth], _GROUPS),
            float((weighted * excess).sum() - (weighted.sum(axis=1) ** 2).sum()),
        )

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(_GROUPS, np.int64), np.zeros(_GROUPS), np.zeros(_GROUPS), 0.0)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.rows_by_group + other.rows_by_group,
            self.excess_by_group + other.excess_by_group,
            self.baseline_by_group + other.baseline_by_group,
            self.chance_variance + other.chance_variance,
        )

    @property
    def rows(self) -> int:
        return int(self.rows_by_group.sum())

    @property
    def is_enough(self) -> bool:
        """Whether there are enough independent rows for a standard error."""
        return bool(np.count_nonzero(self.rows_by_group) >= _LEAST_GROUPS)

    @property
    def baseline(self) -> float:
        return float(self.baseline_by_group.sum()) / self.rows

    @property
    def excess(self) -> float:
        return float(self.excess_by_group.sum()) / self.rows

    @property
    def standard_error(self) -> float:
        # Rows that happen to lack a rare class show far too little spread.
        return math.sqrt(max(self._variance(self.excess_by_group), self.chance_variance)) / self.rows

    @property
    def baseline_error(self) -> float:
        return math.sqrt(self._variance(self.baseline_by_group)) / self.rows

    def _variance(self, by_group: Array) -> float:
        """Of a sum over all rows."""
        groups = np.count_nonzero(self.rows_by_group)
        return float(((by_group - by_group.sum() / self.rows * self.rows_by_group) ** 2).sum() * groups / (groups - 1))
