"""Quality measures from tallies that merge in any grouping."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from incdt_core.models.cut_off import CutOff, predicted_classes
from incdt_core.models.intervals import USUAL_COVERAGE, are_enough
from incdt_core.models.model import Model
from incdt_core.quality.losses import log_losses, of_true_class
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import NO_LABEL, UNKNOWN_CLASS
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.errors import InputError, quoted

# A plain tree has one score a leaf. Naive Bayes has one a row, and past this many they are rounded to stay in memory.
_MOST_SCORES = 250_000
_STEPS_A_LOGIT = 1024


@dataclass(frozen=True)
class ScoreCounts:
    """The weight of positive and of negative rows at each distinct score, highest score first."""

    scores: Array
    positives: Array
    negatives: Array
    is_rounded: bool = False

    @classmethod
    def of(cls, scores: Array, positives: Array, negatives: Array, is_rounded: bool = False) -> Self:
        distinct, position = np.unique(-(_rounded(scores) if is_rounded else scores), return_inverse=True)
        if len(distinct) > _MOST_SCORES and not is_rounded:
            return cls.of(scores, positives, negatives, is_rounded=True)
        return cls(-distinct, np.bincount(position, positives), np.bincount(position, negatives), is_rounded)

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        joined = [
            np.concatenate([getattr(part, name) for part in parts]) for name in ("scores", "positives", "negatives")
        ]
        return cls.of(joined[0], joined[1], joined[2], any(part.is_rounded for part in parts))

    def auc(self) -> float | None:
        pairs = self.positives.sum() * self.negatives.sum()
        # A tie counts as half.
        return (
            float((self.negatives * (np.cumsum(self.positives) - self.positives / 2)).sum() / pairs) if pairs else None
        )

    def average_precision(self) -> float | None:
        if not self.positives.sum():
            return None
        has_hit = self.positives > 0
        precision = np.cumsum(self.positives)[has_hit] / np.cumsum(self.positives + self.negatives)[has_hit]
        return float((self.positives[has_hit] * precision).sum() / self.positives.sum())

    def deciles(self) -> list[dict[str, float]] | None:
        """From the highest scores down. A decile that cuts through a tie shares it in proportion."""
        if not self.positives.sum():
            return None
        rows, hits = np.cumsum([0, *(self.positives + self.negatives)]), np.cumsum([0, *self.positives])
        captured = np.interp(np.linspace(0, rows[-1], 11), rows, hits) / hits[-1]
        return [
            {
                "decile": decile,
                "positive_rate": float(10 * gained * hits[-1] / rows[-1]),
                "lift": float(10 * gained),
                "cumulative_lift": float(10 * captured[decile] / decile),
                "captured": float(captured[decile]),
            }
            for decile, gained in enumerate(np.diff(captured), start=1)
        ]


def _rounded(scores: Array) -> Array:
    clipped = np.clip(scores, 1e-12, 1 - 1e-12)
    logits = np.clip(np.round(np.log(clipped / (1 - clipped)) * _STEPS_A_LOGIT) / _STEPS_A_LOGIT, -25, 25)
    return 1 / (1 + np.exp(-logits))


@dataclass(frozen=True)
class Tally:
    rows: int
    skipped_rows: int
    loss: float
    # Weights by [actual class, predicted class]. The extra last row is for classes that the model does not know.
    confusion: Array
    ranking: ScoreCounts

    @classmethod
    def of(
        cls, probabilities: Array, labels: Array, weights: Array, positive: int, cut_off: CutOff | None = None
    ) -> Self:
        """`labels` are class positions, NO_LABEL or UNKNOWN_CLASS."""
        class_count, is_labelled = probabilities.shape[1], labels != NO_LABEL
        probabilities, labels, weights = probabilities[is_labelled], labels[is_labelled], weights[is_labelled]
        is_known = labels != UNKNOWN_CLASS
        cells = np.where(is_known, labels, class_count) * class_count + predicted_classes(probabilities, cut_off)
        is_positive = labels == positive
        return cls(
            rows=len(labels),
            skipped_rows=len(is_labelled) - len(labels),
            loss=float((weights * log_losses(of_true_class(probabilities, labels))).sum()),
            confusion=np.bincount(cells, weights, minlength=(class_count + 1) * class_count).reshape(-1, class_count),
            ranking=ScoreCounts.of(probabilities[:, positive], weights * is_positive, weights * ~is_positive),
        )

    @classmethod
    def merged(cls, tallies: Iterable[Self]) -> Self:
        parts = list(tallies)
        return cls(
            rows=sum(part.rows for part in parts),
            skipped_rows=sum(part.skipped_rows for part in parts),
            loss=sum(part.loss for part in parts),
            confusion=np.sum([part.confusion for part in parts], axis=0),
            ranking=ScoreCounts.merged([part.ranking for part in parts]),
        )

    def report(self, classes: list[Any], *, ranks: bool) -> dict[str, Any]:
        """A measure that these rows do not define is None. `ranks` adds those of the positive class."""
        known, weight = self.confusion[:-1], self.confusion.sum()
        report: dict[str, Any] = {
            "rows": self.rows,
            "skipped_rows": self.skipped_rows,
            "accuracy": _ratio(np.trace(known), weight),
            "log_loss": _ratio(self.loss, weight),
        }
        if ranks:
            ranking = self.ranking
            report |= {
                "auc": ranking.auc(),
                "average_precision": ranking.average_precision(),
                "lift": ranking.deciles(),
            }
        is_whole = np.array_equal(self.confusion, np.round(self.confusion)) and weight < 2**53
        confusion = (self.confusion.astype(np.int64) if is_whole else self.confusion).tolist()
        by_class = [
            {"class": name, "precision": _ratio(right, predicted), "recall": _ratio(right, actual)}
            for name, right, predicted, actual in zip(
                classes, np.diag(known), self.confusion.sum(axis=0), known.sum(axis=1), strict=True
            )
        ]
        return report | {"confusion_matrix": confusion[:-1], "unknown_classes": confusion[-1], "by_class": by_class}


@dataclass(frozen=True)
class RegressionTally:
    rows: int
    skipped_rows: int
    # Weighted sums of 1, the target and its square, both from the label's middle, and the error, its square and size.
    sums: Array
    # By the name of a further measure: its weighted sum, and the weight of the rows that it was taken on.
    others: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, predictions: Array, targets: Array, weights: Array, middle: float, model: Model | None = None) -> Self:
        """The `model` adds its own loss, and its coverage."""
        skipped_rows = np.count_nonzero(is_skipped := np.isnan(targets))
        predictions, targets, weights = (each[~is_skipped] for each in (predictions, targets, weights))
        own = _own_measures(model, predictions, targets) if model else {}
        others = {name: np.array([by_row @ weights, weights.sum()]) for name, by_row in own.items()}
        errors, targets = predictions - targets, targets - middle
        parts = np.stack([np.ones(len(targets)), targets, targets**2, errors, errors**2, np.abs(errors)])
        return cls(len(targets), int(skipped_rows), parts @ weights, others)

    @classmethod
    def merged(cls, tallies: Iterable[Self]) -> Self:
        parts = list(tallies)
        rows, skipped_rows, sums = zip(*((each.rows, each.skipped_rows, each.sums) for each in parts), strict=True)
        names = dict.fromkeys(name for part in parts for name in part.others)
        others = {name: np.sum([part.others[name] for part in parts if name in part.others], axis=0) for name in names}
        return cls(sum(rows), sum(skipped_rows), np.sum(sums, axis=0), others)

    def report(self, classes: list[Any], *, ranks: bool) -> dict[str, Any]:
        weight, targets, squares, errors, squared_errors, sizes = self.sums
        spread = squares - targets * (targets / weight) if weight else 0.0
        return {
            "rows": self.rows,
            "skipped_rows": self.skipped_rows,
            "rmse": _ratio(np.sqrt(squared_errors), np.sqrt(weight)),
            "mae": _ratio(sizes, weight),
            "r2": _ratio(spread - squared_errors, spread) if spread > 1e-12 * squares else None,
            "mean_error": _ratio(errors, weight),
        } | {name: _ratio(*sums) for name, sums in self.others.items()}


def _own_measures(model: Model, predictions: Array, targets: Array) -> dict[str, Array]:
    loss, found = model.regression_loss, {}
    if loss.is_deviance:
        found[f"{loss.name}_deviance"] = loss.of(targets, predictions)
    elif loss.name == "quantile":
        found = {"quantile_loss": loss.of(targets, predictions), "coverage": targets <= predictions}
    if are_enough(model.errors, USUAL_COVERAGE):
        lower, upper = model.intervals(USUAL_COVERAGE).around(predictions)
        found |= {"interval_coverage": (lower <= targets) & (targets <= upper), "interval_width": upper - lower}
    return found


AnyTally: TypeAlias = Tally | RegressionTally


def tally_of(model: Model, scores: Array, cells: pa.Array | pa.ChunkedArray, weights: Array, positive: int) -> AnyTally:
    label = model.encoding.label
    if label.regression:
        targets = targets_of(cells, label.name)
        if label.exposure and (np.isnan(scores[:, 0]) & ~np.isnan(targets)).any():
            raise InputError(
                f"The exposure {quoted(label.exposure.column)} is missing in some labelled rows. Fill it in."
            )
        return RegressionTally.of(scores[:, 0], targets, weights, label.regression.middle, model)
    return Tally.of(scores, label.positions(cells), weights, positive, model.cut_off)


def merged(tallies: Iterable[Any]) -> Any:
    """Tallies of one kind."""
    parts = list(tallies)
    return type(parts[0]).merged(parts)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) + 0.0 if whole else None
