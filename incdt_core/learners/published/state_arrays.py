"""Records and counts as the arrays of a learner's state, and back. Reading raises ValueError for what is amiss."""

import numpy as np

from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.limits import MOST_ROWS


def record_arrays(prefix: str, records: Array) -> Arrays:
    return {f"{prefix}_{name}": records[name].copy() for name in records.dtype.names or ()}


def stored_records(state: Arrays, prefix: str, dtype: np.dtype) -> Array:
    names = dtype.names or ()
    records = np.zeros(len(stored_array(state, f"{prefix}_{names[0]}", dtype[0].type, (None,))), dtype)
    for name in names:
        records[name] = stored_array(state, f"{prefix}_{name}", records[name].dtype.type, records[name].shape)
    return records


def stored_counts(state: Arrays, name: str, shape: tuple[int, ...], dtype: type = np.int64) -> Array:
    counts = stored_array(state, name, dtype, shape)
    require(within(counts, 0, MOST_ROWS), "a count is out of range")
    return counts
