"""What learners that keep raw rows have in common."""

from typing import Annotated

import numpy as np
from pydantic import Field

from incdt_core.features.bin_edges import readable_thresholds
from incdt_schemas.arrays import Array, Arrays, require, within
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind

DEFAULT_WINDOW = 200
Window = Annotated[int, Field(ge=2, le=10**7)]


def checked_rows(state: Arrays, encoding: Encoding) -> tuple[Array, Array]:
    """A state's `values`, float64 [columns, rows], and `labels`, int32 [rows]. Raises ValueError if they are amiss."""
    require({"values", "labels"} <= state.keys(), "an array is lost")
    values, labels = state["values"], state["labels"]
    require((values.dtype, labels.dtype) == (np.float64, np.int32), "its rows are mistyped")
    require(labels.ndim == 1 and values.shape == (len(encoding.columns), len(labels)), "its rows are misshapen")
    require(within(labels, 0, encoding.class_count), "a label names no class")
    for cells, column in zip(values, encoding.columns, strict=True):
        if column.is_categorical:
            require(np.isnan(cells) | np.isin(cells, range(len(column.categories))), "a value names no category")
    return values, labels


def checked_rows_seen(state: Arrays) -> int:
    seen = state.get("rows_seen", np.zeros(0))
    require((seen.dtype, seen.shape) == (np.int64, ()) and 0 <= seen < 2**62, "its count of rows is wrong")
    return int(seen)


def thresholds_between(encoding: Encoding, column: Array, cut: Array, above_cut: Array) -> Array:
    """For tests whose rows lie up to `cut` and from `above_cut` on. `column` may be LEAF."""
    is_date = np.array([*(each.kind.family is Kind.TIMESTAMP for each in encoding.columns), False])[column]
    # A date reads best as one that occurs, and an infinite cut asks whether the value is present.
    return np.where(is_date | (cut == np.inf), cut, readable_thresholds(cut, above_cut)) + 0.0
