"""The column that orders a table's rows in time, as numbers: UTC microseconds for dates, and otherwise its own."""

import numpy as np
import pyarrow as pa

from incdt_schemas.arrays import Array
from incdt_schemas.columns.conforming import fit
from incdt_schemas.columns.values import Kind, kind_of, plain, to_numbers
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.durations import seconds_of


def times_of(cells: pa.Array | pa.ChunkedArray, name: str) -> Array:
    """float64 [rows]. A row with no time counts as the oldest."""
    kind = kind_of(cells.type)
    dated, misfits = fit(plain(cells), Kind.TIMESTAMP) if kind is Kind.CATEGORY else (cells, np.zeros(0))
    if kind in (None, Kind.BOOLEAN) or len(misfits):
        held = quoted(plain(cells)[int(misfits[0])].as_py()[:60]) if len(misfits) else cells.type
        raise InputError(f"The time {quoted(name)} holds {held}. Pass dates, timestamps or numbers in --time.")
    times = to_numbers(dated)
    return np.where(np.isfinite(times), times, -np.inf)


def length_of(text: str, time_type: pa.DataType, option: str) -> float:
    """A length of time, as `option` spells it, on the scale of `times_of`."""
    if kind_of(time_type) is not Kind.NUMBER:
        return 1e6 * seconds_of(text, option)
    try:
        if 0 < float(text) < np.inf:
            return float(text)
    except ValueError:
        pass
    raise InputError(f"--time holds numbers, so {option} must be a number above 0 in their unit, not {quoted(text)}.")


def latest_of(times: Array) -> float:
    """A few rows may hold a date such as 9999-12-31 for "unknown", and must not make all the others old."""
    known = np.sort(times[np.isfinite(times)])
    if not len(known):
        return 0.0
    usual = known[len(known) * 99 // 100]
    return float(known[known <= 2 * usual - known[0]].max()) if usual > known[0] else float(usual)
