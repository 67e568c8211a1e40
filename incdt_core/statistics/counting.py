"""Adds encoded rows to their leaves' histograms.

Rows are uint8 [rows, at least the layout's cells], with int32 labels beside them.
"""

from typing import NamedTuple, Self

import numpy as np

from incdt_core.features.row_layout import WORD_BYTES, RowLayout
from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.runtime.intrinsics import ROWS_AHEAD, WORD_BITS, add_bits, prefetch
from incdt_core.runtime.threads import map_in_threads, thread_count, weighted_ranges
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE

NO_SLOT = -1
_CACHE_LINE_BYTES = 64
# Plain columns are counted in passes whose cells the processor's second cache can hold.
_PASS_BYTES = 256_000
_MOST_IN_A_COUNTER = 2**16 - 1


class GroupedRows(NamedTuple):
    """Encoded rows, of which `order[starts[i]:stops[i]]` belong to the histogram in slot i."""

    rows: Array
    labels: Array
    order: Array
    starts: Array
    stops: Array

    @classmethod
    def of(cls, rows: Array, labels: Array, leaves: Array, slot_of_node: Array, slot_count: int) -> Self:
        """Leaves out the rows whose leaf has no slot."""
        order, bounds = _group_by_slot(leaves, slot_of_node, slot_count)
        return cls(rows, labels, order, bounds[:-1], bounds[1:])


def count_groups(grouped: GroupedRows, layout: RowLayout, histograms: Array) -> None:
    """Adds each row to its class's cells. Threads share no cell, so they need no copies."""
    rows, labels, order, starts, stops = grouped
    column_count, packed_count = len(layout.columns), layout.packed_count
    sizes = stops - starts
    tasks = []
    for groups in weighted_ranges(sizes * column_count):
        # A leaf that holds most of the rows is shared out by columns.
        ways = max(round(thread_count() * sizes[groups].sum() / max(sizes.sum(), 1)), 1)
        for first, last in (0, packed_count), (packed_count, column_count):
            cuts = [first + (last - first) * way // ways for way in range(ways + 1)]
            tasks += [(groups, slice(cuts[way], cuts[way + 1])) for way in range(ways) if cuts[way] < cuts[way + 1]]

    def count(task: tuple[slice, slice]) -> None:
        groups, places = task
        columns = (layout.offsets, layout.columns[places], layout.first_bit[places], histograms[groups])
        if places.start < packed_count:
            _count_packed(rows.view(np.uint64), labels, order, starts[groups], stops[groups], *columns)
        else:
            _count_plain(rows, labels, order, starts[groups], stops[groups], *columns)

    map_in_threads(count, tasks)


@kernel
def count_classes(labels: Array, nodes: Array, counts: Array) -> None:
    for row in range(len(nodes)):
        counts[np.uint32(nodes[row]), np.uint32(labels[row])] += 1


@kernel
def _group_by_slot(leaves: Array, slot_of_node: Array, slot_count: int) -> tuple[Array, Array]:
    """A counting sort, so that one leaf's histogram stays in cache while its rows are added."""
    bounds = np.zeros(slot_count + 2, np.int64)
    for row in range(len(leaves)):
        if slot_of_node[leaves[row]] != NO_SLOT:
            bounds[slot_of_node[leaves[row]] + 2] += 1
    for slot in range(slot_count):
        bounds[slot + 2] += bounds[slot + 1]
    order = np.empty(bounds[-1], np.int32)
    for row in range(len(leaves)):
        slot = slot_of_node[leaves[row]]
        if slot != NO_SLOT:
            order[bounds[slot + 1]] = row
            bounds[slot + 1] += 1
    return order, bounds[:-1]


@inlined_kernel
def _fetch_ahead(rows: Array, labels: Array, order: Array, at: int, first_byte: int, last_byte: int) -> None:
    row = order[min(at + ROWS_AHEAD, len(order) - 1)]
    address = np.int64(rows.ctypes.data) + row * rows.strides[0]
    for byte in range(first_byte, last_byte, _CACHE_LINE_BYTES):
        prefetch(address + byte)
    prefetch(address + last_byte)
    prefetch(np.int64(labels.ctypes.data) + row * labels.strides[0])


@kernel
def _count_plain(
    rows: Array,
    labels: Array,
    order: Array,
    starts: Array,
    stops: Array,
    offsets: Array,
    columns: Array,
    first_bit: Array,
    histograms: Array,
) -> None:
    # Unsigned indices spare numba's check for negative ones.
    class_count, first_byte = np.uint64(histograms.shape[2]), first_bit[0] // 8
    first_cell = np.empty(len(columns), np.uint64)
    for place in range(len(columns)):
        first_cell[place] = offsets[columns[place]] * histograms.shape[2]
    passes = 1 + (offsets[columns[-1] + 1] - offsets[columns[0]]) * histograms.shape[2] * 8 // _PASS_BYTES
    # A pass over fewer columns than this would spend its time on fetching rows.
    pass_columns = max(-(-len(columns) // passes), _CACHE_LINE_BYTES)
    for group in range(len(starts)):
        cells = histograms[group].reshape(-1)
        for first in range(0, len(columns), pass_columns):
            last = min(first + pass_columns, len(columns))
            counted = histograms[group, offsets[columns[first]] : offsets[columns[last - 1] + 1]]
            if (stops[group] - starts[group]) * (last - first) * _CACHE_LINE_BYTES > counted.nbytes:
                # The rows will touch most of these cells, which memory gives faster in order.
                for byte in range(0, counted.nbytes, _CACHE_LINE_BYTES):
                    prefetch(np.int64(counted.ctypes.data) + byte)
            for at in range(starts[group], stops[group]):
                _fetch_ahead(rows, labels, order, at, first_byte + first, first_byte + last - 1)
                row = np.uint64(order[at])
                label = np.uint64(labels[row])
                for place in range(np.uint64(first), np.uint64(last)):
                    cells[first_cell[place] + rows[row, np.uint64(first_byte) + place] * class_count + label] += 1


@kernel
def _count_packed(
    words: Array,
    labels: Array,
    order: Array,
    starts: Array,
    stops: Array,
    offsets: Array,
    columns: Array,
    first_bit: Array,
    histograms: Array,
) -> None:
    """Keeps a counter for each class and bit, and empties the counters into the histogram after each group."""
    first_word, last_word = first_bit[0] // WORD_BITS, first_bit[-1] // WORD_BITS
    counters = np.zeros((histograms.shape[2], (last_word + 1) * WORD_BITS), np.uint16)
    class_rows = np.zeros(histograms.shape[2], np.int64)
    for group in range(len(starts)):
        for start in range(starts[group], stops[group], _MOST_IN_A_COUNTER):
            for at in range(start, min(start + _MOST_IN_A_COUNTER, stops[group])):
                _fetch_ahead(words, labels, order, at, first_word * WORD_BYTES, last_word * WORD_BYTES)
                row = np.uint64(order[at])
                class_rows[labels[row]] += 1
                address = np.int64(counters.ctypes.data) + labels[row] * counters.strides[0]
                for word in range(first_word, last_word + 1):
                    add_bits(address + word * WORD_BITS * counters.itemsize, words[row, np.uint64(word)])
            for label in range(len(class_rows)):
                if not class_rows[label]:
                    continue
                for place in range(len(columns)):
                    first_code, missing = offsets[columns[place]], class_rows[label]
                    for code in range(1, offsets[columns[place] + 1] - first_code):
                        found = counters[label, np.uint64(first_bit[place] + code - 1)]
                        histograms[group, np.uint64(first_code + code), label] += found
                        missing -= found
                    histograms[group, np.uint64(first_code + MISSING_CODE), label] += missing
                class_rows[label] = 0
                for bit in range(first_word * WORD_BITS, counters.shape[1]):
                    counters[label, np.uint64(bit)] = 0
