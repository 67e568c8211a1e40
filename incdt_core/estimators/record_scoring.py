"""Scores one dictionary at a time, and teaches a learner the ones in between, without making a table of any."""

import functools
import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from incdt_core.estimators.records import Record, RecordLayout
from incdt_core.features.binning import fill_row
from incdt_core.models.model import Model
from incdt_core.rows.labelled import Rows
from incdt_core.store.publishing import population_probabilities
from incdt_core.training.in_order.score_first import ScoringLearner
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import UNSEEN_CATEGORY, Column, Encoding
from incdt_schemas.columns.values import Kind
from incdt_schemas.sources.frames import cells_to_arrow

Waiting = Sequence[tuple[Record, Any, str | None]]
_NUMBER_TYPES = frozenset({int, bool, float, np.int32, np.int64, np.float32, np.float64})
_REMEMBERED_NAMES = 10_000
_NAME_TYPES = frozenset({str, np.str_, int, np.int32, np.int64})


class ModelScorer:
    """Scores with a finished model, until more than `lag_rows` rows wait."""

    taught_rows = 0
    has_stopped = False

    def __init__(self, model: Model, lag_rows: int) -> None:
        self._model, self._lag_rows, self.classes = model, lag_rows, model.classes
        columns = [model.encoding.columns[position] for position in model.used_columns]
        self.layout = RecordLayout(model.columns, {column.name for column in columns if column.kind is Kind.NUMBER})
        self._row = _Row(model.encoding, self.layout)

    def catch_up(self, waiting: Waiting) -> bool:
        return len(waiting) <= self._lag_rows

    def score(self, record: Record) -> Array:
        return _scored_by(self._model, self._row.of(record, is_scored=True))


class LiveScorer:
    """Scores with the learner itself, for as long as its encoding holds."""

    def __init__(self, online: ScoringLearner, layout: RecordLayout) -> None:
        self._online, self.layout, self.taught_rows = online, layout, 0
        self._learner, encoding, self._rows_until_revision = online.live()
        self._row, self._label = _Row(encoding, layout), encoding.label
        self.classes = encoding.label.typed_classes.to_pylist()
        self._class_positions = {name: position for position, name in enumerate(encoding.label.classes)}
        self._is_downsampled = bool(online.settings.sampling_rates)
        # A learner of raw values must be told of a category before it meets one.
        self._open_columns = encoding.categorical if self._learner.uses_raw_values else None
        self._export: Model | None = None
        self.has_stopped = False

    def catch_up(self, waiting: Waiting) -> bool:
        """Teaches the rows that are new. False where they need a new encoding, and so must become a table first."""
        if len(waiting) > self._rows_until_revision:
            return False
        for record, _, class_name in waiting[self.taught_rows :]:
            if class_name is not None:
                row = self._row.of(record)
                if self._open_columns is not None and UNSEEN_CATEGORY in row.values[self._open_columns]:
                    return False
                row.labels[0] = self._class_positions[class_name]
                self._learner.learn_row(row)
                self.has_stopped = self._learner.stop_reason is not None
            self.taught_rows, self._export = self.taught_rows + 1, None
        return len(waiting) < self._rows_until_revision

    def score(self, record: Record) -> Array:
        row = self._row.of(record, is_scored=True)
        probabilities = self._learner.score_row(row)
        if probabilities is None:
            self._export = self._export or self._online.model()
            return _scored_by(self._export, row)
        if self._is_downsampled:
            return population_probabilities(probabilities[np.newaxis], self._label, self._online.settings)[0]
        return probabilities


def _scored_by(model: Model, row: Rows) -> Array:
    return model.score_values(row.values[model.used_columns])[0]


class _Row:
    """One `Rows` of one row, which is filled again for each record. A column that the layout lacks is missing."""

    def __init__(self, encoding: Encoding, layout: RecordLayout) -> None:
        columns = {column.name: column for column in encoding.columns if column.kind is not Kind.EMPTY}
        self._converters = [
            [_converter(columns.get(name), is_scored) for name in layout.others] for is_scored in (False, True)
        ]
        self._pack_others = struct.Struct(f"{len(layout.others)}d").pack
        places = {name: place for place, name in enumerate([*layout.floats, *layout.others]) if name in columns}
        # The last cell stays NaN.
        cells = np.full(len(layout.floats) + len(layout.others) + 1, np.nan)
        self._cell_bytes, self._filled_from = cells[:-1].data.cast("B") if len(cells) > 1 else bytearray(), b"?"
        self._rows = Rows(encoding, np.zeros((len(encoding.columns), 1)), np.zeros(1, np.int32))
        self._arguments = (
            cells,
            np.array([places.get(column.name, len(cells) - 1) for column in encoding.columns], np.int64),
            encoding.code_offsets,
            encoding.categorical,
            encoding.edges_by_code,
            self._rows.values,
            self._rows.codes,
        )

    def of(self, record: Record, *, is_scored: bool = False) -> Rows:
        packed, others = record
        if others:
            packed += self._pack_others(*map(operator.call, self._converters[is_scored], others))
        # The row that is learnt is most often the one that has just been scored.
        if packed != self._filled_from:
            self._cell_bytes[:] = self._filled_from = packed
            fill_row(*self._arguments)
        return self._rows


def _converter(column: Column | None, is_scored: bool) -> Callable[[Any], float]:
    """Gives what `Column.values` does, with short cuts for the usual cells. A scored cell is conformed first."""
    if column is None:
        return lambda cell: math.nan

    def through_arrow(cell: Any) -> float:
        return math.nan if cell is None or (type(cell) is float and cell != cell) else _value(column, cell, is_scored)

    def number(cell: Any) -> float:
        return cell if type(cell) in _NUMBER_TYPES else through_arrow(cell)

    def category(cell: Any) -> float:
        if type(cell) not in _NAME_TYPES:
            return through_arrow(cell)
        position = positions.get(str(cell), UNSEEN_CATEGORY)
        return respelled(cell) if is_scored and position == UNSEEN_CATEGORY else position

    respelled = functools.lru_cache(_REMEMBERED_NAMES, typed=True)(through_arrow)
    positions = column.position_of_name
    return category if column.is_categorical else number if column.kind.family is Kind.NUMBER else through_arrow


def _value(column: Column, cell: Any, is_scored: bool) -> float:
    cells = cells_to_arrow([cell])
    return column.values(column.conformed(cells) if is_scored else cells)[0]
