"""Learning curves from a race's checkpoints, with intervals on the differences between learners.

Each measure is a mean over held-out rows, or is treated as one through each row's influence on it, which for AUC is
DeLong's method. Two learners are scored on the same rows, so the interval comes from the differences row by row.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.models.model import Model
from incdt_core.quality.losses import log_losses, of_true_class
from incdt_core.research.races.race import Checkpoint
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import to_text

# Of the normal distribution, for an interval of 95%.
_QUANTILE = 1.959964
_NO_CLASS = -1


class Measure(NamedTuple):
    value: float
    # float64 [rows], summing to 0: how far each row moves the value.
    influence: Array


def measures(model: Model, held_out: pa.Table, positive: str | None) -> dict[str, Measure]:
    """Every row has a label. A class that the model has not met gets a probability of 0."""
    label, probabilities = model.encoding.label, model.predict_proba(held_out)
    labels = label.positions(held_out[label.name])
    found = {
        "accuracy": _mean((probabilities.argmax(axis=1) == labels).astype(np.float64)),
        "log_loss": _mean(log_losses(of_true_class(probabilities, labels))),
    }
    if positive is not None:
        own = Label.of(label.name, label.arrow_type, [*label.classes, positive])
        is_positive = own.positions(held_out[label.name]) == own.classes.index(positive)
        has_met = positive in label.classes
        if 0 < is_positive.sum() < len(labels):
            scores = probabilities[:, label.classes.index(positive)] if has_met else np.zeros(len(labels))
            found["auc"] = _auc(scores, is_positive)
    return found


def difference(first: Measure, second: Measure, groups: Array | None = None) -> dict[str, float]:
    """`groups` numbers the rows' ids, since one customer's rows are not independent."""
    influence = first.influence - second.influence
    influence = influence if groups is None else np.bincount(groups, influence)
    variance = float((influence**2).sum()) * len(influence) / max(len(influence) - 1, 1)
    lead, margin = first.value - second.value, _QUANTILE * math.sqrt(variance)
    return {"difference": lead, "low": lead - margin, "high": lead + margin}


def judge(
    checkpoints: Sequence[Checkpoint], held_out: pa.Table, positive: str | None = None, id_column: str | None = None
) -> dict[str, Any]:
    """As JSON: each learner's curve, and the curve of each pair's differences. `positive` adds AUC for that class."""
    names = list(checkpoints[0].standings)
    groups = None if id_column is None else _groups(held_out[id_column])
    curves: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    differences: dict[tuple[str, str], list[dict[str, Any]]] = {pair: [] for pair in itertools.combinations(names, 2)}
    for rows, _, standings in checkpoints:
        measured = {name: measures(standing.model, held_out, positive) for name, standing in standings.items()}
        for name, (model, memory_bytes, seconds) in standings.items():
            curves[name].append(
                {
                    "rows": rows,
                    **{key: measure.value + 0.0 for key, measure in measured[name].items()},
                    "nodes": model.size.nodes,
                    "memory_bytes": int(memory_bytes),
                    "seconds": round(seconds, 3),
                    "rows_by_class": dict(zip(model.encoding.label.classes, model.class_rows.tolist(), strict=True)),
                }
            )
        for (first, second), points in differences.items():
            by_measure = {key: difference(own, measured[second][key], groups) for key, own in measured[first].items()}
            points.append({"rows": rows, **by_measure})
    return {
        "rows": checkpoints[-1].rows,
        "held_out_rows": held_out.num_rows,
        "positive": positive,
        "stream": [{"rows": rows, "rows_by_class": by_class} for rows, by_class, _ in checkpoints],
        "curves": curves,
        "differences": [{"learner": pair[0], "minus": pair[1], "curve": curve} for pair, curve in differences.items()],
    }


def _mean(by_row: Array) -> Measure:
    return Measure(float(by_row.mean()), (by_row - by_row.mean()) / len(by_row))


def _auc(scores: Array, is_positive: Array) -> Measure:
    def share_below(wanted: Array, others: Array) -> Array:
        others = np.sort(others)
        return (np.searchsorted(others, wanted, "left") + np.searchsorted(others, wanted, "right")) / (2 * len(others))

    of_positives = _mean(share_below(scores[is_positive], scores[~is_positive]))
    influence = np.empty(len(scores))
    influence[is_positive] = of_positives.influence
    influence[~is_positive] = -_mean(share_below(scores[~is_positive], scores[is_positive])).influence
    return Measure(of_positives.value, influence)


def _groups(ids: pa.ChunkedArray) -> Array:
    """A row without an id is a customer of its own, as it was when it was held out."""
    encoded = to_text(ids).dictionary_encode()
    groups, has_no_id = np.array(encoded.indices.fill_null(0)), np.asarray(encoded.is_null())
    groups[has_no_id] = len(encoded.dictionary) + np.arange(np.count_nonzero(has_no_id))
    return groups
