"""Scores one dictionary at a time, and teaches a learner the ones in between, without making a table of any."""

import math
import operator
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from incdt_core.estimators.records import Record, RecordLayout, with_text_keys
from incdt_core.features.binning import fill_row
from incdt_core.models.model import Model
from incdt_core.models.one_row import NUMBER_TYPES, converter
from incdt_core.rows.labelled import Rows
from incdt_core.store.publishing import population_probabilities
from incdt_core.training.in_order.score_first import ScoringLearner
from incdt_schemas.columns.column import UNSEEN_CATEGORY
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind

Waiting = Sequence[tuple[Record, Any, str | None]]
# Takes a row and the columns that are read, some of which it may lack.
KeyCheck = Callable[[Mapping[str, Any], Iterable[str]], None]


class ModelScorer:
    """Scores with a finished model, until more than `lag_rows` rows wait."""

    taught_rows = 0
    has_stopped = False

    def __init__(self, model: Model, lag_rows: int, check_keys: KeyCheck) -> None:
        self._model, self._lag_rows, self.classes = model, lag_rows, model.classes
        self._check_keys = check_keys
        self._missing = dict.fromkeys(model.columns)

    def catch_up(self, waiting: Waiting) -> bool:
        return len(waiting) <= self._lag_rows

    def score(self, x: Mapping[Any, Any]) -> list[float]:
        if type(x) is not dict or not x.keys() >= self._missing.keys():
            x = with_text_keys(x)
            self._check_keys(x, self._missing)
            x = {**self._missing, **x}
        return self._model.score_one(x)


class LiveScorer:
    """Scores with the learner itself, for as long as its encoding holds."""

    def __init__(self, online: ScoringLearner, layout: RecordLayout, check_keys: KeyCheck) -> None:
        self._online, self.layout, self.taught_rows = online, layout, 0
        self._check_keys = check_keys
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

    def score(self, x: Mapping[Any, Any]) -> list[float]:
        if (record := self.layout.whole_record(x)) is None:
            x = with_text_keys(x)
            self._check_keys(x, [*self.layout.floats, *self.layout.others])
            record = self.layout.record(x)
        # With no record, a column of floats holds something else. The model reads that, or names the fault.
        probabilities = record and self._learner.score_row(self._row.of(record, is_scored=True))
        if probabilities is None:
            self._export = self._export or self._online.model()
            return self._export.score_one({name: x.get(name) for name in self._export.columns})
        if self._is_downsampled:
            probabilities = population_probabilities(probabilities[np.newaxis], self._label, self._online.settings)[0]
        return probabilities.tolist()


class _Row:
    """One `Rows` of one row, which is filled again for each record. A column that the layout lacks is missing."""

    def __init__(self, encoding: Encoding, layout: RecordLayout) -> None:
        columns = {column.name: column for column in encoding.columns if column.kind is not Kind.EMPTY}
        self._converters = [
            [converter(columns[name], is_scored=is_scored) if name in columns else _missing for name in layout.others]
            for is_scored in (False, True)
        ]
        numbers = {name for name, column in columns.items() if column.kind.family is Kind.NUMBER}
        self._not_numbers = [place for place, name in enumerate(layout.others) if name not in numbers]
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
            converters = self._converters[is_scored]
            cells = list(others)
            for place in self._not_numbers:
                cells[place] = converters[place](cells[place])
            # Whole numbers and booleans are their own values.
            if not NUMBER_TYPES.issuperset(map(type, cells)):
                cells = list(map(operator.call, converters, others))
            packed += self._pack_others(*cells)
        # The row that is learnt is most often the one that has just been scored.
        if packed != self._filled_from:
            self._cell_bytes[:] = self._filled_from = packed
            fill_row(*self._arguments)
        return self._rows


def _missing(cell: Any) -> float:
    return math.nan
