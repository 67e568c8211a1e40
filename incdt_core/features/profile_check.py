"""Finds out whether the rows that an encoding was made from were like all the others.

A *outlier* is a cell unlike any that was profiled: a category with no code, or a number outside the span of the
profiled numbers in its bin. A fair sample leaves few outliers. Many mean that the sample missed a part of the table.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MOST_CODES, RARE_CODE, Column

# Every so many rows are checked: a prime, so as not to fall in step with days, weeks or months.
CHECK_STRIDE = 11
# A fair sample of n rows leaves a gap of this many times 1/n of the table about once in 25 billion gaps.
_FAIR_GAPS = 24
# Where every profiled value came this often, the sample suggests that there are no others, and fewer outliers count.
_ROWS_OF_A_COMMON_VALUE = 30
_LEAST_SHARE_BESIDE_COMMON_VALUES = 1e-5
_LEAST_STRAYS = 100


class Spans(NamedTuple):
    """By column. A value is an outlier if it lies below `low` or above `high` at its code."""

    low: Array  # float64 [columns, codes], with no more codes than a column has, since a table may have 20,000
    high: Array
    # float64 [columns]: the share of rows that a fair sample may leave astray at one code. Infinite where unchecked.
    fair_share: Array

    @classmethod
    def unchecked(cls, column_count: int = 1, code_count: int = MOST_CODES) -> Self:
        low = np.full((column_count, code_count), -np.inf)
        return cls(low, -low, np.full(column_count, np.inf))

    @classmethod
    def of(cls, column: Column, cells: pa.Array | pa.ChunkedArray, *, is_settled: bool = False) -> Self:
        """For one column, from its profiled cells. It `is_settled` if more rows are known to hold no other value."""
        values = column.values(cells)
        distinct, rows = np.unique(values[~np.isnan(values)], return_counts=True)
        low, high, fair_share = cls.unchecked(1, column.code_count)
        is_settled |= rows.min(initial=_ROWS_OF_A_COMMON_VALUE) >= _ROWS_OF_A_COMMON_VALUE
        fair_share[0] = _LEAST_SHARE_BESIDE_COMMON_VALUES if is_settled else _FAIR_GAPS / len(values)
        if column.is_categorical:
            low[0, RARE_CODE] = np.inf
        else:
            bounds = np.concatenate([[0], distinct.searchsorted(column.edges, side="right"), [len(distinct)]])
            (filled,) = np.diff(bounds).nonzero()
            low[0, 1:] = np.inf
            low[0, 1 + filled], high[0, 1 + filled] = distinct[bounds[filled]], distinct[bounds[filled + 1] - 1]
        return cls(low, high, fair_share)

    @classmethod
    def joined(cls, parts: list[Self | None], code_count: int = 0) -> Self:
        """From one for each column, or None where it is unchecked. It has room for `code_count` codes or more."""
        spans = cls.unchecked(len(parts), max([code_count, *(part.low.shape[1] for part in parts if part)]))
        for column, part in enumerate(parts):
            if part is not None:
                codes = slice(part.low.shape[1])
                spans.low[column, codes], spans.high[column, codes] = part.low, part.high
                spans.fair_share[column] = part.fair_share[0]
        return spans

    def is_misled(self, outliers: Array, rows: int) -> Array:
        """bool [columns], from int64 [columns, 256]: the outliers among the checked ones of `rows` rows."""
        return outliers.max(axis=1, initial=0) * CHECK_STRIDE >= np.maximum(self.fair_share * rows, _LEAST_STRAYS)
