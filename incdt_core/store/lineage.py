"""The one way to make a version from its parent."""

import dataclasses
from typing import Any

import numpy as np

from incdt_core.models.model import Model
from incdt_core.quality.curve import thinned
from incdt_core.store.versions import Trained
from incdt_schemas.columns.values import Kind
from incdt_schemas.records.manifest import Training

# These describe the child's own model and run. Every other field is inherited, so that a new one cannot be forgotten.
_OF_THE_RUN = (
    "settings",
    "rows",
    "skipped_rows",
    "memory_bytes",
    "state_format",
    "design_effect",
    "parent",
    "notices",
    "learner_facts",
    "errors",
    "metrics",
    "blend",
    "drift",
    "gate",
)


def child_of(parent: Trained | None, trained: Trained, /, **changes: Any) -> Trained:
    """`trained` as its learner gave it, with all else that the parent knew, and then with the `changes`."""
    own = trained.training
    if parent is None:
        return dataclasses.replace(trained, training=own.replace(**changes))
    before = parent.training
    columns = set(trained.model.encoding.inputs)
    newly_filled = sorted(_filled_columns(trained.model) - _filled_columns(parent.model))
    joined = {
        "positive": _positive(trained, settled_positive(parent.model, before)),
        # A later measure of one model takes the earlier one's place.
        "curve": thinned(list({(each.rows, each.method): each for each in (*before.curve, *own.curve)}.values())),
        # So that an estimator takes the same arrays after more learning.
        "frame_columns": before.frame_columns if columns <= set(before.frame_columns) else (),
        "filled_late": before.filled_late | dict.fromkeys(newly_filled, before.rows),
    }
    of_the_run = {name: getattr(own, name) for name in _OF_THE_RUN}
    return dataclasses.replace(trained, training=before.replace(**of_the_run | joined | changes))


def settled_positive(model: Model, training: Training) -> str | None:
    """The positive class for every later version. A model that has met one class alone has not settled it."""
    return training.positive if np.count_nonzero(model.class_rows) > 1 else None


def _filled_columns(model: Model) -> set[str]:
    return {name for name, column in model.encoding.inputs.items() if column.kind is not Kind.EMPTY}


def _positive(trained: Trained, settled: str | None) -> str:
    """The rarer class may change as rows come, and a score's meaning must not. The setting `positive` goes first."""
    label, named = trained.model.encoding.label, trained.training.settings.positive
    if settled is None or settled not in label.classes or (named is not None and label.find(named) is not None):
        return trained.training.positive
    return settled
