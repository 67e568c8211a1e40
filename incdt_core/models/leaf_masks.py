"""Finds rows' leaves in a large tree with one look-up for each column, as QuickScorer does (Lucchese and others, 2015).

A *mask* has a bit for each of a tree's leaves. For each column and code, a table holds the mask of the leaves that a
row with that code can reach. The masks of a row's codes have one bit in common, which is its leaf.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from incdt_core.models.ensemble import MOST_LEAVES
from incdt_core.runtime.compilation import hot_kernel, kernel_intrinsic
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MOST_CODES

MASK_BYTES = MOST_LEAVES // 8
MASK_WORDS = MOST_LEAVES // 64
TABLE_BYTES = MOST_CODES * MASK_BYTES
# Their masks stay in the processor's registers.
MASKED_ROWS = 8
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_MASK = ir.VectorType(_BYTE, MASK_BYTES)


def _pointer(builder: Any, address: Any, kind: Any, index: Any, size: int) -> Any:
    return builder.inttoptr(builder.add(address, builder.mul(index, _WORD(size))), kind.as_pointer())


@kernel_intrinsic
def _rule_out(_: Any, target: Any, source: Any) -> Any:
    """Clears, in the mask at one address, the bits of the mask at another."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        kept, lost = (builder.inttoptr(each, _MASK.as_pointer()) for each in arguments)
        others = builder.xor(builder.load(lost, align=1), _MASK([255] * MASK_BYTES))
        builder.store(builder.and_(builder.load(kept, align=1), others), kept, align=1)

    return types.void(types.int64, types.int64), emit


@kernel_intrinsic
def look_up_leaves(_: Any, leaves: Any, tables: Any, cells: Any, count: Any, row: Any) -> Any:
    """For `MASKED_ROWS` rows from `row` on. `cells` is the address of `count` addresses, each of one column's codes."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        leaves, tables, cells, count, row = arguments
        masks = [cgutils.alloca_once_value(builder, _MASK([255] * MASK_BYTES)) for _ in range(MASKED_ROWS)]
        with cgutils.for_range(builder, count) as loop:
            codes = builder.add(builder.load(_pointer(builder, cells, _WORD, loop.index, 8)), row)
            table = builder.add(tables, builder.mul(loop.index, _WORD(TABLE_BYTES)))
            for at, mask in enumerate(masks):
                code = builder.zext(builder.load(_pointer(builder, codes, _BYTE, _WORD(at), 1)), _WORD)
                reached = builder.load(_pointer(builder, table, _MASK, code, MASK_BYTES), align=1)
                builder.store(builder.and_(builder.load(mask), reached), mask)
        is_never_zero = ir.IntType(1)(1)
        for at, mask in enumerate(masks):
            bits = builder.load(mask)
            is_set = builder.bitcast(builder.icmp_unsigned("!=", bits, _MASK(None)), ir.IntType(MASK_BYTES))
            byte = builder.cttz(is_set, is_never_zero)
            bit = builder.cttz(builder.extract_element(bits, byte), is_never_zero)
            leaf = builder.add(builder.shl(builder.trunc(byte, _BYTE), _BYTE(3)), bit)
            builder.store(leaf, _pointer(builder, leaves, _BYTE, builder.add(row, _WORD(at)), 1))

    return types.void(*[types.int64] * 5), emit


@hot_kernel
def fill_tables(leaf: Array, places: Array, right_codes: Array, sides: Array, tables: Array) -> None:
    """From one tree's splits, with the place of each one's column among uint64 `tables` [columns, codes, words].

    `sides` is room for uint64 [leaves + 2, words].
    """
    words = tables.reshape(-1)
    for word in range(len(words)):
        words[word] = ~np.uint64(0)
    below, pair = sides[2:], np.int64(sides.ctypes.data)
    for each in range(MOST_LEAVES):
        for word in range(MASK_WORDS):
            below[each, word] = np.uint64(word == each >> 6) << np.uint64(each & 63)
    # From the last split back, `below` holds the leaves that have come of each.
    for split in range(len(leaf) - 1, -1, -1):
        for word in range(MASK_WORDS):
            sides[0, word] = below[split + 1, word]
            sides[1, word] = below[leaf[split], word]
            below[leaf[split], word] |= below[split + 1, word]
        table = np.int64(tables.ctypes.data) + places[split] * TABLE_BYTES
        for byte in range(MOST_CODES // 8):
            goes_right = np.int64(right_codes[split, byte])
            for bit in range(8):
                _rule_out(table + (8 * byte + bit) * MASK_BYTES, pair + (goes_right >> bit & 1) * MASK_BYTES)
