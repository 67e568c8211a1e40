"""Each column's rows in order of value: sorted once, then kept in order as nodes split.

An *entry* is an int64 with the value's rank in its high half and the row in its low half. A node owns the same span
of entries in every column. A column that has one rank all through a span can decide nothing below it, so it is left
as it is, and its rows there are never read again.
"""

import math

import numpy as np

from incdt_core.learners.published.c45.branching import Groups, branch_size
from incdt_core.runtime.compilation import kernel
from incdt_core.runtime.threads import even_ranges, map_in_threads
from incdt_schemas.arrays import Array

RANK_SHIFT = 32
ROW_MASK = (1 << RANK_SHIFT) - 1
MISSING_RANK = (1 << 31) - 1


def sort_columns(values: Array) -> Array:
    """int64 [columns, rows]: rising entries, the missing last."""
    entries = np.empty(values.shape, np.int64)

    def sort(columns: slice) -> None:
        for column in columns.start + np.flatnonzero(~_count_sort(values[columns], entries[columns])):
            _rank(values[column], np.argsort(values[column], kind="stable"), entries[column])

    map_in_threads(sort, even_ranges(len(values), values.shape[1]))
    return entries


@kernel
def _count_sort(values: Array, entries: Array) -> Array:
    """Fills `entries` for columns of small whole numbers, which serve as their own ranks. Says which those are."""
    row_count = values.shape[1]
    is_sorted = np.zeros(len(values), np.bool_)
    for column in range(len(values)):
        cells, highest, is_small = values[column], 0, True
        for value in cells:
            if 0 <= value < row_count and value == int(value):
                highest = max(highest, int(value))
            elif not math.isnan(value):
                is_small = False
                break
        if not is_small:
            continue
        cursors = np.zeros(highest + 2, np.int64)
        for value in cells:
            if not math.isnan(value):
                cursors[int(value) + 1] += 1
        for rank in range(highest + 1):
            cursors[rank + 1] += cursors[rank]
        for row in range(row_count):
            rank = MISSING_RANK if math.isnan(cells[row]) else int(cells[row])
            bucket = min(rank, highest + 1)
            entries[column, cursors[bucket]] = rank << RANK_SHIFT | row
            cursors[bucket] += 1
        is_sorted[column] = True
    return is_sorted


@kernel
def _rank(cells: Array, order: Array, entries: Array) -> None:
    rank = 0
    for at in range(len(order)):
        if math.isnan(cells[order[at]]):
            rank = MISSING_RANK
        elif at and cells[order[at]] != cells[order[at - 1]]:
            rank += 1
        entries[at] = rank << RANK_SHIFT | order[at]


@kernel
def _group_in_two(span: Array, group_of_row: Array, spare: Array) -> None:
    """The usual case. Writing each entry to both sides leaves no jump to mispredict."""
    seconds = 0
    for at in range(len(span)):
        entry = span[at]
        span[np.uint64(at - seconds)] = entry
        spare[np.uint64(seconds)] = entry
        seconds += group_of_row[entry & ROW_MASK]
    tail = span[len(span) - seconds :]
    for at in range(seconds):
        tail[at] = spare[at]


@kernel
def group_entries(entries: Array, start: int, groups: Groups, group_of_row: Array) -> None:
    """Rearranges a node's span into one sorted span for each group. `group_of_row` is scratch."""
    size, bounds = len(groups.rows), groups.bounds
    for group in range(len(bounds) - 1):
        for at in range(bounds[group], bounds[group + 1]):
            group_of_row[groups.rows[at]] = group
    grouped, cursors = np.empty(size, np.int64), np.empty(len(bounds), np.int64)
    for column in range(len(entries)):
        span = entries[column, start : start + size]
        if span[0] >> RANK_SHIFT == span[-1] >> RANK_SHIFT:
            continue
        if bounds[2] == size:
            _group_in_two(span, group_of_row, grouped)
            continue
        for group in range(len(bounds)):
            cursors[group] = bounds[group]
        for at in range(size):
            # Unsigned indices spare numba's handling of negative ones.
            target = np.uint32(group_of_row[span[at] & ROW_MASK])
            grouped[np.uint64(cursors[target])] = span[at]
            cursors[target] += 1
        for at in range(size):
            span[at] = grouped[at]


@kernel
def branch_entries(entries: Array, start: int, groups: Groups, branch: int) -> tuple[Array, int]:
    """A branch's entries and where its span starts, after `group_entries`. New ones if it takes fractional rows."""
    own_start, own_stop = start + groups.bounds[branch], start + groups.bounds[branch + 1]
    size, stop = branch_size(groups, branch), start + len(groups.rows)
    if size == own_stop - own_start:
        return entries, own_start
    merged = np.empty((len(entries), size), np.int64)
    for column in range(len(entries)):
        source, own, spread = entries[column], own_start, start + groups.bounds[-2]
        for at in range(size):
            if spread == stop or (own < own_stop and source[own] < source[spread]):
                merged[column, at] = source[own]
                own += 1
            else:
                merged[column, at] = source[spread]
                spread += 1
    return merged, 0
