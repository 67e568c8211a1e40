"""AQ11's rules and kept rows in flat arrays, and the small operations on them.

Each kept row belongs to one rule of its class. A rule's *box* is the smallest that holds its rows. No rule covers a
kept row of another class.

A value has a *cell*: a category's is its code, and a number's says only whether it is missing, which is the first.
"""

import math
from typing import NamedTuple

import numpy as np

from incdt_core.features.binning import category_code
from incdt_core.runtime.compilation import as_int64, hot_kernel, inlined_kernel, kernel
from incdt_schemas.arrays import Array

# As a row's owner. A rule that has gone has this as its class.
GONE, UNCOVERED = -1, -2
LOW, HIGH = 0, 1
ROW = np.dtype([("owner", np.int64), ("label", np.int64), ("born", np.int64), ("is_confirmed", np.bool_)], align=True)
RULE = np.dtype([("label", np.int64), ("born", np.int64)])
CLOCK = np.dtype([(name, np.int64) for name in ("rows_seen", "rows", "rules")])


class Shapes(NamedTuple):
    """Rules or boxes. After the places of those in use come some for scratch."""

    # float64 [shapes, columns, LOW or HIGH], NaN for none. A box holds both its bounds, and a rule only the high one.
    bounds: Array
    cells: Array  # bool [shapes, cells of all columns]


class Memory(NamedTuple):
    categorical: Array  # bool [columns]
    offsets: Array  # int64 [columns + 1], of the cells
    clock: Array  # CLOCK [1]
    values: Array  # float64 [row room, columns]
    rows: Array  # ROW [row room]
    rules: Array  # RULE [rule room]
    # The places in use, oldest first, and then the free ones.
    row_order: Array
    rule_order: Array
    counts: Array  # int64 [rule room, classes]: the rows that a rule covered when they came
    tested: Array  # bool [shapes, columns]
    reach: Shapes
    boxes: Shapes


@inlined_kernel
def cell_of(categorical: Array, offsets: Array, column: int, value: float) -> int:
    if categorical[column]:
        return offsets[column] + category_code(value, offsets[column + 1] - offsets[column])
    return offsets[column] + (not math.isnan(value))


@kernel
def matches(memory: Memory, shapes: Array, values: Array, is_partial: np.bool_) -> Array:
    """float64 [shapes]: the share of each rule's conditions that a row passes. Unless `is_partial`, just 0 or 1."""
    shares, tested, (bounds, cells) = np.zeros(len(shapes)), memory.tested, memory.reach
    categorical, offsets = memory.categorical, memory.offsets
    for at, rule in enumerate(shapes):
        failed = conditions = 0
        for column in range(len(values)):
            if tested[rule, column]:
                value, conditions = values[column], conditions + 1
                is_out = value <= bounds[rule, column, LOW] or value > bounds[rule, column, HIGH]
                failed += is_out or not cells[rule, cell_of(categorical, offsets, column, value)]
                if failed and not is_partial:
                    break
        shares[at] = 1.0 if not failed else (conditions - failed) / conditions * is_partial
    return shares


@kernel
def rows_with(memory: Memory, owner: int, label: int) -> Array:
    """The kept rows of a rule, or with GONE those of a class, newest first."""
    found, count, rows = np.empty(memory.clock[0].rows, np.int64), 0, memory.rows
    for row in memory.row_order[: len(found)][::-1]:
        if rows[row].owner != GONE and (rows[row].label == label if owner == GONE else rows[row].owner == owner):
            found[count] = row
            count += 1
    return found[:count]


@hot_kernel
def enclose(memory: Memory, box: int, rows: Array) -> None:
    values, categorical, offsets = memory.values, memory.categorical, memory.offsets
    bounds, cells = memory.boxes.bounds[box], memory.boxes.cells[box]
    for cell in range(len(cells)):
        cells[cell] = False
    for column in range(len(categorical)):
        low = high = math.nan
        for row in rows:
            value = values[row, column]
            cells[cell_of(categorical, offsets, column, value)] = True
            if not categorical[column] and not math.isnan(value):
                low, high = (low if low <= value else value), (high if high >= value else value)
        bounds[column, LOW], bounds[column, HIGH] = low, high


@kernel
def keep_extremes(memory: Memory, rule: int) -> None:
    """Tightens a rule's box, and keeps only the newest row on each of its faces. A rule without rows goes."""
    values, categorical, offsets = memory.values, memory.categorical, memory.offsets
    rows = rows_with(memory, rule, rule)
    if not len(rows):
        memory.rules[rule].label = GONE
        return
    enclose(memory, rule, rows)
    bounds, is_extreme = memory.boxes.bounds[rule], np.zeros(len(rows), np.bool_)
    has_cell, is_extreme[0] = np.zeros(offsets[-1], np.bool_), True
    for column in range(len(categorical)):
        has_low = has_high = False
        for at, row in enumerate(rows):
            value = values[row, column]
            cell = cell_of(categorical, offsets, column, value)
            is_low, is_high = value == bounds[column, LOW], value == bounds[column, HIGH]
            is_extreme[at] |= (is_low and not has_low) or (is_high and not has_high) or not has_cell[cell]
            has_low, has_high, has_cell[cell] = has_low or is_low, has_high or is_high, True
    for at, row in enumerate(rows):
        memory.rows[row].owner = rule if is_extreme[at] else GONE


@hot_kernel
def close_gaps(memory: Memory) -> None:
    """Frees the places of the rows and rules that have gone."""
    clock = memory.clock[0]
    rows, rules, row_order, rule_order = memory.rows, memory.rules, memory.row_order, memory.rule_order
    kept = as_int64(0)
    for at in range(clock.rows):
        if rows[row_order[at]].owner != GONE:
            row_order[kept], row_order[at] = row_order[at], row_order[kept]
            kept += 1
    clock.rows, kept = kept, 0
    for at in range(clock.rules):
        if rules[rule_order[at]].label != GONE:
            rule_order[kept], rule_order[at] = rule_order[at], rule_order[kept]
            kept += 1
    clock.rules = kept
