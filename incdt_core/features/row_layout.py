"""Where each column's code stands in an encoded row.

A *plain* column takes one byte. A *packed* column takes one bit for each code but missing, inside one byte, so that a
whole word of such columns is counted at once. Packed columns come first.
"""

from typing import NamedTuple, Self

import numpy as np

from incdt_schemas.arrays import Array

WORD_BYTES = 8
_MOST_PACKED_BITS = 4
# Fewer are counted faster one by one.
_LEAST_PACKED_COLUMNS = 8


class RowLayout(NamedTuple):
    offsets: Array  # int64 [columns + 1]: the encoding's `code_offsets`
    columns: Array  # int64 [columns], in the order that the row holds them
    first_bit: Array  # int64 [columns], in the same order
    packed_count: int

    @classmethod
    def plain(cls, offsets: Array) -> Self:
        """Byte j is the code of column j."""
        columns = np.arange(len(offsets) - 1)
        return cls(offsets, columns, 8 * columns, 0)

    @classmethod
    def packed(cls, offsets: Array) -> Self:
        """Rows in this layout must be whole words long."""
        bits = np.diff(offsets) - 1
        (packed,), (plain,) = (bits <= _MOST_PACKED_BITS).nonzero(), (bits > _MOST_PACKED_BITS).nonzero()
        if len(packed) < _LEAST_PACKED_COLUMNS:
            return cls.plain(offsets)
        first_bit, free = [], 0
        for length in [*bits[packed].tolist(), *[8] * len(plain)]:
            first_bit.append(free if free % 8 + length <= 8 else free + -free % 8)
            free = first_bit[-1] + length
        return cls(offsets, np.concatenate([packed, plain]), np.array(first_bit), len(packed))

    @property
    def cell_count(self) -> int:
        return int(self.first_bit[-1]) // 8 + 1 if len(self.first_bit) else 0
