"""A sample of rows with two versions' scores, from which a report finds where the scores moved most."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from incdt_core.explain.score_moves import MoveSearch
from incdt_core.models.model import Model
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.label import NO_LABEL
from incdt_schemas.columns.outcomes import targets_of

MOST_COMPARED_ROWS = 30_000
_MOST_COLUMNS = 30


class ComparedRows(NamedTuple):
    """Rows lie along the last axis of each."""

    weights: Array
    values: Array
    # float64 [3, classes, rows]: the earlier score, the later one, and whether the row has the class, or its target.
    outcomes: Array
    # int64 [2, rows]: the node where each model stops, if it is a tree.
    stops: Array


@dataclass(frozen=True)
class Comparison:
    earlier: Model
    later: Model
    # The names of the classes to compare. Those that the earlier model does not know are passed over.
    wanted: Sequence[str]

    @property
    def classes(self) -> list[str]:
        return [name for name in self.wanted if name in self.earlier.encoding.label.classes]

    @property
    def columns(self) -> list[Column]:
        """The most important of the inputs that either model reads."""
        models = (self.earlier, self.later)
        by_name = {column.name: column for model in models for column in model.used_inputs if not column.is_text}
        importances = [model.importances for model in models]
        names = sorted(by_name, key=lambda name: -max(each.get(name, 0) for each in importances))
        return [by_name[name] for name in names[:_MOST_COLUMNS]]

    def rows_of(self, batch: Batch, weights: Array) -> ComparedRows:
        label = self.later.encoding.label
        labels = label.positions(batch[label.name])
        before, after = (
            model.scores(batch).T[[model.encoding.label.classes.index(name) for name in self.classes]]
            for model in (self.earlier, self.later)
        )
        if label.regression:
            actual = targets_of(batch[label.name], label.name)[np.newaxis]
        else:
            actual = np.array([labels == label.classes.index(name) for name in self.classes])
        columns = self.columns
        values = np.array([column.values(column.conformed(batch[column.name])) for column in columns])
        outcomes = np.stack([before, after, actual])
        # A row with no exposure has no score.
        is_kept = (labels != NO_LABEL) & (weights > 0) & np.isfinite(outcomes).all(axis=(0, 1))
        values = values.reshape(len(columns), batch.num_rows)
        stops = np.stack([model.stops(model.used_values(batch)) for model in (self.earlier, self.later)])
        return ComparedRows(*(each[..., is_kept] for each in (weights, values, outcomes, stops)))

    def moves(self, parts: Iterable[ComparedRows]) -> dict[str, Any] | None:
        """As JSON: the number of `rows`, and `by_class` the `mean_move` and the `groups`. None without rows."""
        if not (parts := [part for part in parts if len(part.weights)]):
            return None
        weights, values, outcomes, stops = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        search = MoveSearch(self.columns, values, weights)
        for model, its_stops in zip((self.earlier, self.later), stops, strict=True):
            if isinstance(model, TreeModel):
                search.add_nodes(model, its_stops)
        by_class = {
            name: {
                "mean_move": float(np.average(np.abs(after - before), weights=weights)),
                "groups": [move._asdict() for move in search.largest(before, after, actual)],
            }
            for name, (before, after, actual) in zip(self.classes, outcomes.swapaxes(0, 1), strict=True)
        }
        return {"rows": len(weights), "by_class": by_class}
