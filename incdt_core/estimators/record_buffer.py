"""Dictionaries that wait to become a table, since making one for each would cost far more than learning it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from incdt_core.estimators.records import Record, RecordLayout, column_of, with_text_keys
from incdt_schemas.columns.label import REGRESSION_CLASS
from incdt_schemas.columns.outcomes import LARGEST_NUMBER
from incdt_schemas.columns.values import to_text

_MOST_CELLS = 500_000


class WaitingRecords:
    """A dictionary may wait only if earlier ones have passed the checks with its keys, its types and its class."""

    def __init__(self, *, is_regression: bool = False) -> None:
        self._is_regression = is_regression
        self.layout = RecordLayout([], ())
        # Each with its label, and the name of its class or None.
        self.rows: list[tuple[Record, Any, str | None]] = []
        self.most_rows = 0
        self._passed_keys: set[str] = set()
        self._passed_cells: set[tuple[str, type]] = set()
        # Of the latest record's other cells that all had passed.
        self._usual_types: list[type] = []
        self._passed_labels: dict[tuple[Any, type], str | None] = {}

    def lay_out(self, features: Sequence[str], floats: Collection[str]) -> None:
        """Only while no row waits."""
        self.layout, self.most_rows = RecordLayout(features, floats), _MOST_CELLS // (len(features) + 1)
        self._usual_types = []

    def note_passed(self, x: Mapping[str, Any], y: Any, label: pa.Array) -> None:
        self._passed_keys.update(x)
        self._passed_cells.update(self._cell_types(tuple(map(x.get, self.layout.others))))
        if not self._is_regression and ((name := to_text(label)[0].as_py()) is not None or y is None):
            self._passed_labels[y, type(y)] = name

    def add(self, x: Mapping[Any, Any], y: Any) -> bool:
        """Whether it may wait."""
        try:
            class_name = self._passed_labels[y, type(y)]
        except (KeyError, TypeError):
            if not (self._is_regression and isinstance(y, int | float) and abs(y) <= LARGEST_NUMBER):
                return False
            y, class_name = float(y), REGRESSION_CLASS
        record = self.layout.whole_record(x)
        if record is None:
            x = with_text_keys(x)
            if not self._passed_keys.issuperset(x) or (record := self.layout.record(x)) is None:
                return False
        if (others := record[1]) and (types := list(map(type, others))) != self._usual_types:
            if self._passed_cells.issuperset(zip(self.layout.others, types, strict=True)):
                self._usual_types = types
            elif not self._passed_cells.issuperset(self._cell_types(others)):
                return False
        self.rows.append((record, y, class_name))
        return True

    def take(self, label: str, types: Mapping[str, pa.DataType]) -> pa.Table:
        """The rows, which wait no longer."""
        (records, labels, _), self.rows = zip(*self.rows, strict=True), []
        return pa.table({label: column_of(labels, types[label]), **self.layout.columns(records, types)})

    def _cell_types(self, others: Sequence[Any]) -> list[tuple[str, type]]:
        """A NaN is a gap, and does not show that its column takes floats."""
        return [
            (name, type(None if isinstance(cell, float) and cell != cell else cell))
            for name, cell in zip(self.layout.others, others, strict=True)
        ]
