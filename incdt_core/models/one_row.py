"""One dictionary's cells as the values that a model tests.

A table of one row costs about a millisecond. So the usual cells have short cuts, and only others pass through Arrow.
"""

import contextlib
import functools
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from incdt_core.models.row_sources import RowSources
from incdt_schemas.columns.column import UNSEEN_CATEGORY, Column
from incdt_schemas.columns.conforming import wrong_kind
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import InputError, correction, listing, quoted
from incdt_schemas.sources.frames import cells_to_arrow

NUMBER_TYPES = frozenset({int, bool, float, Decimal, np.int32, np.int64, np.float32, np.float64})
_NAME_TYPES = frozenset({str, np.str_, int, np.int32, np.int64})
_REMEMBERED_CELLS = 10_000
_JSON_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
# Python takes more spellings than a table does, such as weeks.
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d:\d\d)?)?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class RowReader:
    """Threads may share one."""

    def __init__(self, encoding: Encoding, used: Sequence[int]) -> None:
        self._encoding, self._used = encoding, used
        features = [encoding.columns[position] for position in used]
        self._names = [column.name for column in features if not column.derivation]
        self._converters = [converter(encoding.inputs[name], is_scored=True) for name in self._names]
        self._needed = [column.name for column in encoding.inputs_of(used)]
        self._derived = [place for place, each in enumerate(features) if each.derivation]
        derivations = [each.derivation for each in features if each.derivation]
        self._row_sources = RowSources(encoding, derivations, functools.partial(converter, is_scored=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return RowReader, (self._encoding, self._used)

    def values(self, row: Mapping[str, Any]) -> list[float]:
        if type(row) is not dict:
            if not hasattr(row, "keys"):
                raise InputError(f"Pass a dictionary of one row's values, not {type(row).__name__}.")
            # A subclass may make up a value for a key that it lacks.
            row = dict(row)
        try:
            values = list(map(operator.call, self._converters, map(row.__getitem__, self._names)))
            if self._derived:
                for place, value in zip(self._derived, self._row_sources.features_of(row), strict=True):
                    values.insert(place, value)
            return values
        except KeyError:
            require_keys(row, self._needed, "the model tests")
            raise
        except OverflowError:
            raise InputError("A row holds a number that is too large for a float. Correct it.") from None


def require_keys(row: Mapping[str, Any], names: Iterable[str], reason: str) -> None:
    """A renamed column would otherwise pass as a missing value, and spoil every score in silence."""
    if absent := [name for name in names if name not in row]:
        others = f" It also lacks {listing(absent[1:])}." if absent[1:] else ""
        advice = f"Pass None, or null in JSON, for a missing value. {correction(absent[0], map(str, row))}"
        raise InputError(f"A row has no key {quoted(absent[0])}, which {reason}.{others} {advice}".rstrip())


def converter(column: Column, *, is_scored: bool) -> Callable[[Any], float]:
    """Gives what `Column.values` does. A cell that `is_scored` is conformed first."""

    @functools.lru_cache(_REMEMBERED_CELLS, typed=True)
    def through_arrow(cell: Any) -> float:
        cells = cells_to_arrow([cell])
        return float(column.values(column.conformed(cells) if is_scored else cells)[0])

    def other(cell: Any) -> float:
        if cell is None or (type(cell) is float and cell != cell):
            return math.nan
        if type(cell).__hash__ is None:
            raise wrong_kind(column.name, f"a {type(cell).__name__}", column.kind)
        return through_arrow(cell)

    def number(cell: Any) -> float:
        if type(cell) in NUMBER_TYPES or (type(cell) is str and _JSON_NUMBER.fullmatch(cell)):
            return float(cell)
        return other(cell)

    def category(cell: Any) -> float:
        if type(cell) is str and cell in positions:
            return positions[cell]
        if type(cell) not in _NAME_TYPES:
            return other(cell)
        position = positions.get(name := str(cell), UNSEEN_CATEGORY)
        if position != UNSEEN_CATEGORY or not is_scored or column.known.is_plainly_new(name, not isinstance(cell, str)):
            return position
        return through_arrow(cell)

    def moment(cell: Any) -> float:
        if type(cell) is date:
            cell = cell.isoformat()
        if type(cell) is str and _ISO_TIME.fullmatch(cell):
            with contextlib.suppress(ValueError):
                cell = datetime.fromisoformat(cell)
        if not isinstance(cell, datetime) or cell != cell:
            return other(cell)
        return float(((cell if cell.tzinfo else cell.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND)

    def text(cell: Any) -> float:
        return UNSEEN_CATEGORY if type(cell) is str else other(cell)

    if column.is_text:
        return text
    positions = column.position_of_name
    return {Kind.NUMBER: number, Kind.CATEGORY: category, Kind.TIMESTAMP: moment}.get(column.kind.family, other)
