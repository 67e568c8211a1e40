"""ADWIN (Bifet and Gavaldà, 2007) over a node's mistakes: a window that sheds its past when the rate has changed.

Rows come in blocks of 32, which is also how often it looks. Level i holds up to five buckets of 2^i blocks, oldest
first, and higher levels are older. Mistakes are 0 or 1, so their sum gives their variance too.
"""

import math

import numpy as np

from incdt_core.learners.adaptive.arena import Fields, Record
from incdt_core.runtime.compilation import as_int64, hot_helper
from incdt_schemas.arrays import Array, require

BLOCK_ROWS = 32
BUCKETS_A_LEVEL = 5
# The window stops growing at about 170 million rows.
_LEVELS = 20
STEADY, ROSE, FELL = 0, 1, -1

ADWIN_FIELDS: Fields = [
    ("block_rows", np.int32),
    ("block_errors", np.int32),
    # int blocks only.
    ("window_rows", np.int64),
    ("window_errors", np.int64),
    ("bucket_count", np.uint8, (_LEVELS,)),
    ("bucket_errors", np.int32, (_LEVELS, BUCKETS_A_LEVEL + 1)),
]


def check_windows(nodes: Array) -> None:
    require(nodes["bucket_count"] <= BUCKETS_A_LEVEL, "a window has too many buckets")
    require((nodes["block_rows"] >= 0) & (nodes["block_rows"] < BLOCK_ROWS), "a window's block is too long")
    require(nodes["window_rows"] == nodes["bucket_count"] @ (BLOCK_ROWS << np.arange(_LEVELS)), "a window is torn")


@hot_helper
def watch(node: Record, is_wrong: bool, delta: float) -> int:
    """Adds a row. Returns STEADY, or whether the rate ROSE or FELL if the window has shed rows."""
    node.block_rows += 1
    node.block_errors += is_wrong
    if node.block_rows < BLOCK_ROWS:
        return STEADY
    _close_block(node)
    rate_before, has_shed = node.window_errors / node.window_rows, False
    while _has_changed(node, delta):
        level = _LEVELS - 1
        while not node.bucket_count[level]:
            level -= 1
        node.window_rows -= BLOCK_ROWS << level
        node.window_errors -= _pop_oldest(node, level)
        has_shed = True
    if not has_shed:
        return STEADY
    return ROSE if node.window_errors / node.window_rows > rate_before else FELL


@hot_helper
def _pop_oldest(node: Record, level: int) -> int:
    errors = node.bucket_errors[level, 0]
    for at in range(BUCKETS_A_LEVEL):
        node.bucket_errors[level, at] = node.bucket_errors[level, at + 1]
    node.bucket_count[level] -= 1
    return errors


@hot_helper
def _close_block(node: Record) -> None:
    errors = as_int64(node.block_errors)
    node.window_rows += BLOCK_ROWS
    node.window_errors += errors
    node.block_rows = node.block_errors = 0
    for level in range(_LEVELS):
        node.bucket_errors[level, node.bucket_count[level]] = errors
        node.bucket_count[level] += 1
        if node.bucket_count[level] <= BUCKETS_A_LEVEL:
            return
        errors = _pop_oldest(node, level) + _pop_oldest(node, level)
    node.window_rows -= BLOCK_ROWS << _LEVELS
    node.window_errors -= errors


@hot_helper
def _has_changed(node: Record, delta: float) -> bool:
    """Whether any cut between buckets parts two rates by more than the paper's bound with the variance in it."""
    rows, errors = float(node.window_rows), float(node.window_errors)
    variance, surprise = errors / rows * (1 - errors / rows), math.log(2 * math.log(rows) / delta)
    newer_rows = newer_errors = 0.0
    for level in range(_LEVELS):
        for at in range(as_int64(node.bucket_count[level]) - 1, -1, -1):
            newer_rows += BLOCK_ROWS << level
            newer_errors += node.bucket_errors[level, at]
            if newer_rows >= rows:
                return False
            # The bound is sqrt(2vs/m) + 2s/3m, where 1/m = 1/older + 1/newer. Both sides are times m·rows here.
            excess = abs(newer_errors * rows - errors * newer_rows) - 2 / 3 * surprise * rows
            if excess > 0 and excess**2 > 2 * variance * surprise * newer_rows * (rows - newer_rows) * rows:
                return True
    return False
