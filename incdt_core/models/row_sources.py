"""The derived features of one dictionary, without making a table of it."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.conforming import wrong_kind
from incdt_schemas.columns.derived.derivation import OF_DATES, Derivation
from incdt_schemas.columns.derived.keys import LARGEST_NUMBER, MISSING_NAME, joined_key, key_of
from incdt_schemas.columns.derived.label_statistics import Counts, word_score
from incdt_schemas.columns.derived.words import keys_in
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import to_text
from incdt_schemas.sources.frames import cells_to_arrow

_REMEMBERED_CELLS = 10_000


class RowSources:
    """Gives what `Sources` does. Threads may share one."""

    def __init__(self, encoding: Encoding, converter: Callable[[Column], Callable[[Any], float]]) -> None:
        self._encoding = encoding
        sources = {name for column in encoding.derived for name in column.sources}
        self._numbers = {name: converter(encoding.inputs[name]) for name in sources}
        self._conformed = functools.lru_cache(_REMEMBERED_CELLS, typed=True)(self._through_arrow)

    def features_of(self, row: Mapping[str, Any]) -> Callable[[Derivation], float]:
        statistics, keys, looked_up = self._encoding.statistics, dict[str, int](), dict[object, Array]()

        def feature(derivation: Derivation) -> float:
            if derivation.is_arithmetic:
                return self._calculated(derivation, row)
            assert statistics
            counts = statistics.counts_of(derivation)
            if counts.subject not in looked_up:
                looked_up[counts.subject] = self._looked_up(counts, row, keys)
            return float(looked_up[counts.subject][statistics.output_of(derivation)])

        return feature

    def _calculated(self, derivation: Derivation, row: Mapping[str, Any]) -> float:
        operands = [self._numbers[name](row[name]) for name in derivation.sources]
        if derivation.transform in OF_DATES:
            operands = [_floor(microseconds / 1e6) for microseconds in operands]
        return derivation.calculated(operands, _floor, lambda one, other: one / other if other else math.nan)

    def _looked_up(self, counts: Counts, row: Mapping[str, Any], keys: dict[str, int]) -> Array:
        assert self._encoding.statistics
        lookup = self._encoding.statistics.lookup(counts)
        if counts.of_words:
            terms, count = keys_in(self._name(counts.sources[0], row) or "")
            weights = lookup.values[lookup.positions(terms), 1:].sum(axis=0)
            return np.append(count, word_score(weights, np.array(count)))
        for name in counts.sources:
            if name not in keys:
                keys[name] = key_of(MISSING_NAME if (named := self._name(name, row)) is None else named)
        return lookup.values[lookup.position(joined_key([keys[name] for name in counts.sources]))]

    def _name(self, name: str, row: Mapping[str, Any]) -> str | None:
        """The cell as a conformed batch would name it."""
        column, cell = self._encoding.inputs[name], row[name]
        if not column.is_categorical:
            number = self._numbers[name](cell)
            return str(int(number)) if abs(number) < LARGEST_NUMBER and number == math.floor(number) else None
        if type(cell) is str:
            known = self._encoding.hashed_values(column)
            is_known = known is not None and known.position(key_of(cell)) >= 0
            if column.is_text or is_known or cell in column.position_of_name:
                return cell
        if type(cell).__hash__ is None:
            raise wrong_kind(name, f"a {type(cell).__name__}", column.kind)
        return None if cell is None else self._conformed(name, cell)

    def _through_arrow(self, name: str, cell: Any) -> str | None:
        cells: pa.Array = self._encoding.conformed_cells(self._encoding.inputs[name], cells_to_arrow([cell]))
        return to_text(cells)[0].as_py()


def _floor(number: float) -> float:
    return float(math.floor(number)) if math.isfinite(number) else number
