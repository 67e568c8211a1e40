"""ADWIN against a twin that keeps its buckets in a list and uses the paper's formula as written."""

import math

import numpy as np
import pytest

from incdt_core.learners.adaptive.adwin import (
    ADWIN_FIELDS,
    BLOCK_ROWS,
    BUCKETS_A_LEVEL,
    FELL,
    ROSE,
    STEADY,
    check_windows,
    watch,
)


def naive_windows(errors, delta):
    """The rows and errors in the window after each block."""
    buckets = []
    for block in errors.reshape(-1, BLOCK_ROWS):
        buckets.append((BLOCK_ROWS, int(block.sum())))
        for size in (BLOCK_ROWS << level for level in range(20)):
            same = [at for at, (rows, _) in enumerate(buckets) if rows == size]
            if len(same) > BUCKETS_A_LEVEL:
                buckets[same[0] : same[0] + 2] = [tuple(np.add(*buckets[same[0] : same[0] + 2]))]
        while any(differ(buckets[:cut], buckets[cut:], delta) for cut in range(1, len(buckets))):
            del buckets[0]
        yield tuple(map(sum, zip(*buckets, strict=True)))


def differ(older, newer, delta):
    (n0, e0), (n1, e1) = (map(sum, zip(*part, strict=True)) for part in (older, newer))
    rate, m, log = (e0 + e1) / (n0 + n1), 1 / (1 / n0 + 1 / n1), math.log(2 * math.log(n0 + n1) / delta)
    return abs(e0 / n0 - e1 / n1) > math.sqrt(2 / m * rate * (1 - rate) * log) + 2 / (3 * m) * log


@pytest.mark.parametrize("seed", range(3))
def test_the_window_follows_the_naive_one_and_says_which_way_the_rate_went(seed):
    errors = np.random.default_rng(seed).random(9600) < np.repeat([0.1, 0.35, 0.05], 3200)
    nodes = np.zeros(1, np.dtype((np.record, ADWIN_FIELDS)))
    windows, changes = [], {}
    for row, is_wrong in enumerate(errors):
        if (change := watch(nodes[0], bool(is_wrong), 0.002)) != STEADY:
            changes.setdefault(change, row)
        if row % BLOCK_ROWS == BLOCK_ROWS - 1:
            windows.append((nodes[0].window_rows, nodes[0].window_errors))
    assert windows == list(naive_windows(errors, 0.002))
    assert 3200 < changes[ROSE] < 3450
    assert 6400 < changes[FELL] < 6650
    check_windows(nodes)
