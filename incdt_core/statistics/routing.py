"""Sends encoded rows down a growing tree. Codes pass only tests that their own encoding made."""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.row_layout import RowLayout
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.runtime.intrinsics import ROWS_AHEAD, prefetch
from incdt_core.runtime.threads import map_in_threads, weighted_ranges
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE

_BLOCK_ROWS = 128
_BYTES = np.arange(256)
# uint8 [masks, 32]: a bit for each byte that shares a bit with the mask.
_MEETS_MASK = np.packbits((_BYTES[:, np.newaxis] & _BYTES) != 0, axis=1, bitorder="little")


class CellTests(NamedTuple):
    """A tree's tests, on the bytes of a row."""

    cell: Array  # int32 [nodes], LEAF for a leaf
    right_bytes: Array  # uint8 [nodes, 32]: a bit for each byte that goes right

    @classmethod
    def of(cls, layout: RowLayout, column: Array, right_codes: Array) -> Self:
        """From each node's column and the codes that go right."""
        if not layout.packed_count:
            return cls(column, right_codes)
        place = np.argsort(layout.columns)[column]
        cell = np.where(column == LEAF, LEAF, layout.first_bit[place] // 8).astype(np.int32)
        (nodes,) = ((column != LEAF) & (place < layout.packed_count)).nonzero()
        # Missing sets no bit, so the test looks for the bits that go the other way.
        flip = ((right_codes[nodes, 0] >> MISSING_CODE) & 1) * np.uint8(255)
        own_bits = (1 << (np.diff(layout.offsets)[column[nodes]] - 1)) - 1
        masks = (((right_codes[nodes, 0] ^ flip) >> 1) & own_bits) << (layout.first_bit[place[nodes]] % 8)
        right_bytes = right_codes.copy()
        right_bytes[nodes] = _MEETS_MASK[masks] ^ flip[:, np.newaxis]
        return cls(cell, right_bytes)


@inlined_kernel
def goes_right(right_codes: Array, node: int | np.integer, code: int) -> int:
    return (right_codes[node, np.uint64(code >> 3)] >> (code & 7)) & 1


def route(rows: Array, tests: CellTests, left_child: Array, starts: Array | None = None) -> Array:
    """int32: each row's leaf, from the root or from `starts`."""
    leaves = np.zeros(len(rows), np.int32) if starts is None else starts.astype(np.int32)
    _route(rows, tests.cell, left_child, tests.right_bytes, leaves)
    return leaves


def partition(rows: Array, order: Array, starts: Array, stops: Array, tests: CellTests) -> Array:
    """Reorders each test's range of `order`, left rows first. Returns where the right rows start."""
    middles = np.empty_like(starts)
    map_in_threads(
        lambda part: _partition(
            rows, order, starts[part], stops[part], tests.cell[part], tests.right_bytes[part], middles[part]
        ),
        weighted_ranges((stops - starts) * 10),
    )
    return middles


@kernel
def _route(rows: Array, cell: Array, left_child: Array, right_bytes: Array, nodes: Array) -> None:
    """Moves `nodes` down to leaves. A block of rows descends together with no branch, so that their loads overlap."""
    moving = np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(rows), _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, len(rows) - start)
        for at in range(count):
            moving[at] = start + at
        while count:
            kept = np.uint64(0)
            for at in range(count):
                row = moving[at]
                moving[kept] = row
                kept += np.uint64(cell[np.uint32(nodes[row])] != LEAF)
            count = int(kept)
            for at in range(count):
                row = moving[at]
                node = np.uint32(nodes[row])
                nodes[row] = left_child[node] + goes_right(right_bytes, node, rows[row, np.uint32(cell[node])])


@kernel
def _partition(
    rows: Array, order: Array, starts: Array, stops: Array, cell: Array, right_bytes: Array, middles: Array
) -> None:
    for group in range(len(starts)):
        # Stable, so that later passes read the rows in the order of memory.
        right = np.empty(stops[group] - starts[group], np.int32)
        middle, right_count, last = starts[group], 0, stops[group] - 1
        for at in range(starts[group], stops[group]):
            prefetch(np.int64(rows.ctypes.data) + order[min(at + ROWS_AHEAD, last)] * rows.strides[0] + cell[group])
            row = order[at]
            side = goes_right(right_bytes, group, rows[row, cell[group]])
            order[middle], right[right_count] = row, row
            middle += 1 - side
            right_count += side
        for at in range(right_count):
            order[middle + at] = right[at]
        middles[group] = middle
