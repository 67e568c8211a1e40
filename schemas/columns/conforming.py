"""Types incoming cells by the kind that their column has had, for tables, the estimators and streams alike.

`conform` refuses a column with a cell that does not fit. `fit` finds such cells instead, as one must not stop a stream.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.arrays import Array
from incdt_schemas.columns import spellings
from incdt_schemas.columns.values import Kind, is_blank, kind_of, plain, to_text
from incdt_schemas.errors import InputError, quoted

_NUMBERS = (pa.int64(), pa.float64(), pa.bool_())
_TIMES = (pa.timestamp("us"), pa.timestamp("us", "UTC"))
_TYPES_OF_KIND = {
    Kind.NUMBER: _NUMBERS,
    Kind.BOOLEAN: (pa.bool_(), *_NUMBERS[:2]),
    Kind.DATE: (pa.date32(), *_TIMES),
    Kind.TIMESTAMP: _TIMES,
}
_JUDGED_CELLS = 256
# With more strays than this, text that mostly looks like numbers is taken to be names, as ticket codes are.
_STRAY_SHARE = 0.02
_NO_ROWS = np.zeros(0, np.int64)


class Fitted(NamedTuple):
    cells: pa.Array
    # int64: the rows whose cells did not fit, and are now missing.
    misfits: Array = _NO_ROWS


def likeliest_kind(cells: pa.Array) -> Kind:
    """The kind of a column of text, going by its first cells."""
    judged = cells.drop_null()[:_JUDGED_CELLS]
    if spellings.convert(judged, pa.null()) is not None:
        # They all spell "missing", so the rare values further on decide.
        judged = pc.unique(cells).drop_null()[:_JUDGED_CELLS]
    if (kind := kind_of(spellings.narrowest(judged, pa.null()).type)) and kind is not Kind.CATEGORY:
        return kind
    allowed = max(int(_STRAY_SHARE * len(judged)), len(judged) >= 10)
    for arrow_type in (pa.bool_(), pa.float64(), pa.date32(), *_TIMES):
        strays = _strays(judged, arrow_type, allowed)
        if len(strays) <= allowed:
            fitting = spellings.convert(_without(judged, strays), arrow_type)
            if fitting is not None and len(fitting) - fitting.null_count > 4 * len(strays):
                return kind_of(arrow_type) or Kind.CATEGORY
    return Kind.CATEGORY


def fit(cells: pa.Array | pa.ChunkedArray, kind: Kind) -> Fitted:
    """Cells of the kind's family. Text is converted, and anything can be a category."""
    cells = plain(cells)
    if (converted := _as_kind(cells, kind, is_known=kind is Kind.BOOLEAN)) is not None:
        return Fitted(converted)
    return _fit_each(cells, kind) if cells.type == pa.string() else _none_fit(cells)


def conform(cells: pa.Array | pa.ChunkedArray, kind: Kind, name: str) -> pa.Array | pa.ChunkedArray:
    """As `fit`, where every cell must fit."""
    if (converted := _as_kind(cells, kind, is_known=True)) is not None:
        return converted
    if kind_of(cells.type) is not Kind.CATEGORY:
        raise wrong_kind(name, str(cells.type), kind)
    distinct = plain(cells).unique().drop_null()
    strays = max((_strays(distinct, arrow_type, 0) for arrow_type in _TYPES_OF_KIND[kind]), key=lambda at: at.sum())
    shown = quoted(distinct[int(strays[0]) if len(strays) else 0].as_py()[:60])
    raise wrong_kind(name, f"string, such as {shown}", kind)


def wrong_kind(name: str, held: str, kind: Kind) -> InputError:
    return InputError(
        f"Column {quoted(name)} holds {held}, but the model learnt it as a {kind}. "
        "Convert the column, or train a new model."
    )


def _as_kind(cells: pa.Array | pa.ChunkedArray, kind: Kind, *, is_known: bool) -> pa.Array | pa.ChunkedArray | None:
    """None where a cell does not fit. If the kind `is_known`, `007` is a number and `yes` is true."""
    found = kind_of(cells.type)
    if found is Kind.EMPTY or (found is not None and found.family is kind.family):
        return cells
    if kind is Kind.EMPTY or is_blank(cells):
        return pa.nulls(len(cells))
    if kind is Kind.CATEGORY:
        return None if found is None else to_text(cells)
    if found is not Kind.CATEGORY:
        return None
    attempts = (spellings.convert(plain(cells), arrow_type, is_known=is_known) for arrow_type in _TYPES_OF_KIND[kind])
    return next((converted for converted in attempts if converted is not None), None)


def fit_type(cells: pa.Array | pa.ChunkedArray, arrow_type: pa.DataType) -> Fitted:
    """Cells of exactly this type, with nothing lost. A label needs that, since predictions take its type."""
    cells = plain(cells)
    if cells.type == arrow_type:
        return Fitted(cells)
    if kind_of(cells.type) is None:
        return Fitted(pa.nulls(len(cells), arrow_type), _none_fit(cells).misfits)
    if arrow_type == pa.string():
        return Fitted(to_text(cells))
    encoded = to_text(cells).dictionary_encode()
    typed = [pa.nulls(0, arrow_type)]
    is_misfit = np.zeros(len(encoded.dictionary), np.bool_)
    for at, name in enumerate(encoded.dictionary.to_pylist()):
        try:
            typed.append(to_text(spellings.narrowest(pa.array([name]), pa.null())).cast(arrow_type))
        except pa.ArrowException:
            typed.append(pa.nulls(1, arrow_type))
            is_misfit[at] = True
    return Fitted(pa.concat_arrays(typed).take(encoded.indices), _rows_where(pa.array(is_misfit), encoded))


def _fit_each(cells: pa.Array, kind: Kind) -> Fitted:
    encoded = cells.dictionary_encode()
    # In a column that is known to hold numbers, `007` is one.
    names = encoded.dictionary
    if kind.family is Kind.NUMBER:
        names = pc.replace_substring_regex(names, r"^(\s*[+-]?)0+([0-9])", r"\1\2")
    types = [arrow_type for arrow_type in _TYPES_OF_KIND[kind] if arrow_type != pa.int64()]
    common = pa.float64() if kind.family is Kind.NUMBER else _TIMES[0]
    typed, strays = pa.nulls(len(names), common), np.arange(len(names))
    for arrow_type in types:
        strays = np.intersect1d(strays, misfits := _strays(names, arrow_type, len(names)))
        converted = spellings.convert(_without(names, misfits), arrow_type)
        if converted is not None:
            typed = pc.coalesce(typed, converted.cast(common))
        # Only what has not fitted yet is tried again.
        names = pc.if_else(np.isin(np.arange(len(names)), strays), names, None)
    is_stray = pa.array(np.isin(np.arange(len(names)), strays))
    return Fitted(typed.take(encoded.indices), _rows_where(is_stray, encoded))


def _strays(cells: pa.Array, arrow_type: pa.DataType, most: int) -> Array:
    """The positions of cells that do not convert, by halving. It stops when it has found more than `most`."""
    found: list[int] = []
    pending = [(0, len(cells))]
    while pending and len(found) <= most:
        start, stop = pending.pop()
        if spellings.convert(cells[start:stop], arrow_type) is not None:
            continue
        if stop - start == 1:
            found.append(start)
        else:
            pending += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
    return np.array(found, np.int64)


def _without(cells: pa.Array, positions: Array) -> pa.Array:
    return pc.if_else(np.isin(np.arange(len(cells)), positions), None, cells)


def _rows_where(by_distinct: pa.Array, encoded: pa.DictionaryArray) -> Array:
    return np.flatnonzero(by_distinct.take(encoded.indices).fill_null(False).to_numpy(zero_copy_only=False))


def _none_fit(cells: pa.Array) -> Fitted:
    return Fitted(pa.nulls(len(cells)), np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False)))
