"""The derived features of one dictionary, without making a table of it."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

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

    def __init__(
        self,
        encoding: Encoding,
        derivations: Sequence[Derivation],
        converter: Callable[[Column], Callable[[Any], float]],
    ) -> None:
        self._encoding = encoding
        self._numbers = {name: converter(encoding.inputs[name]) for each in derivations for name in each.sources}
        self._conformed = functools.lru_cache(_REMEMBERED_CELLS, typed=True)(self._through_arrow)
        # Several features may come of one look-up. Each has its reader's place, and its own in what that gives.
        self._readers: list[Callable[[Mapping[str, Any]], Sequence[float]]] = []
        self._places: list[tuple[int, int]] = []
        readers: dict[object, int] = {}
        for derivation in derivations:
            statistics = None if derivation.is_arithmetic else encoding.statistics
            counts = statistics.counts_of(derivation) if statistics else None
            if (subject := counts.subject if counts else derivation.name) not in readers:
                readers[subject] = len(self._readers)
                self._readers.append(
                    self._reader(counts) if counts else functools.partial(self._calculated, derivation)
                )
            self._places.append((readers[subject], statistics.output_of(derivation) if statistics else 0))

    def features_of(self, row: Mapping[str, Any]) -> list[float]:
        found = [read(row) for read in self._readers]
        return [found[reader][output] for reader, output in self._places]

    def _calculated(self, derivation: Derivation, row: Mapping[str, Any]) -> list[float]:
        operands = [self._numbers[name](row[name]) for name in derivation.sources]
        if derivation.transform in OF_DATES:
            operands = [_floor(microseconds / 1e6) for microseconds in operands]
        return [derivation.calculated(operands, _floor, lambda one, other: one / other if other else math.nan)]

    def _reader(self, counts: Counts) -> Callable[[Mapping[str, Any]], list[float]]:
        assert self._encoding.statistics
        lookup, names = self._encoding.statistics.lookup(counts), counts.sources

        def of_words(row: Mapping[str, Any]) -> list[float]:
            terms, count = keys_in(self._name(names[0], row[names[0]]) or "")
            weights = lookup.values[lookup.positions(terms), 1:].sum(axis=0)
            return [float(count), *word_score(weights, np.array(count)).tolist()]

        @functools.lru_cache(_REMEMBERED_CELLS, typed=True)
        def of_cells(*cells: Any) -> list[float]:
            keys = [key_of(MISSING_NAME if named is None else named) for named in map(self._name, names, cells)]
            return lookup.values[lookup.position(joined_key(keys))].tolist()

        def of_values(row: Mapping[str, Any]) -> list[float]:
            try:
                return of_cells(*map(row.__getitem__, names))
            except TypeError:
                # The cache cannot hash a list, of which `_name` has a better thing to say.
                return of_cells.__wrapped__(*map(row.__getitem__, names))

        return of_words if counts.of_words else of_values

    def _name(self, name: str, cell: Any) -> str | None:
        """The cell as a conformed batch would name it."""
        column = self._encoding.inputs[name]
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
