"""Scores one dictionary at a time, without the cost of making a table of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from incdt_core.model import Model
from incdt_core.scoring import score_values
from incdt_schemas.encoding import UNSEEN_CATEGORY, Column
from incdt_schemas.reading.frames import cells_to_arrow
from incdt_schemas.values import Kind


class RecordScorer:
    def __init__(self, model: Model) -> None:
        self._model, self._classes, self.rows = model, model.classes, int(model.tree.counts[0].sum())
        self._columns = [model.encoding.columns[position] for position in model.used_columns]
        self._positions = {
            column.name: {name: at for at, name in enumerate(column.categories)}
            for column in self._columns
            if column.is_categorical
        }

    def score(self, x: Mapping[str, Any]) -> dict[Any, float]:
        model, values = self._model, np.empty((len(self._columns), 1))
        values[:, 0] = [self._value(column, x.get(column.name)) for column in self._columns]
        probabilities = score_values(model.tree, model.encoding, model.used_columns, values)
        return dict(zip(self._classes, probabilities[0].tolist(), strict=True))

    def _value(self, column: Column, cell: Any) -> float:
        if cell is None:
            return math.nan
        if column.kind is Kind.NUMBER and isinstance(cell, float | int):
            return cell
        if column.is_categorical and isinstance(cell, str):
            return self._positions[column.name].get(cell, UNSEEN_CATEGORY)
        return column.values(cells_to_arrow([cell]))[0]
