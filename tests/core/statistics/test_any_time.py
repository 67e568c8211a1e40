"""The confidence sequence, against its own guarantee and against numerical integration."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

from incdt_core.models.tree_builder import raked
from incdt_core.statistics.split_tests import log_e_value


def test_the_evidence_is_a_mixture_of_likelihood_ratios_over_normal_effects():
    rows, z = 300, 3.5

    def mixed(prior_rows):
        def ratio(draw):
            effect = draw / math.sqrt(prior_rows)
            return math.exp(effect * z * math.sqrt(rows) - effect**2 * rows / 2) * stats.norm.pdf(draw)

        return integrate.quad(ratio, -10, 10, points=[0, 1])[0]

    expected = sum(mixed(8 * 12**step) / 2 ** (step + 1) for step in range(8))
    assert log_e_value(z**2 / 2, 1, float(rows)) == pytest.approx(math.log(expected))


def test_looking_after_every_row_stays_within_the_bound_that_a_g_test_breaks():
    random, runs, rows, bar = np.random.default_rng(0), 300, 2000, 3.0
    cells = np.eye(4)[random.integers(0, 4, (runs, rows))].cumsum(axis=1).reshape(runs, rows, 2, 2)[:, 20:]
    seen = np.arange(21.0, rows + 1)
    expected = cells.sum(axis=2, keepdims=True) * cells.sum(axis=3, keepdims=True) / seen[:, None, None]
    gains = (cells * np.log(np.maximum(cells, 1e-9) / expected)).sum(axis=(2, 3))
    passes = [any(log_e_value(gain[at], 1, seen[at]) > bar for at in np.flatnonzero(gain > bar)) for gain in gains]
    assert 0 < np.mean(passes) <= math.exp(-bar)
    assert np.mean(2 * gains.max(axis=1) > stats.chi2.isf(math.exp(-bar), 1)) > 4 * math.exp(-bar)


def test_rows_from_before_a_split_are_shared_out_by_class():
    # 900 rows of the first class came before the split. They go 3 to 1, as that class's later rows did.
    mixes = raked(np.zeros(3, np.int64), np.array([[1000, 100], [75, 20], [25, 80]]))
    assert np.allclose(mixes, [[1000, 100], np.array([750, 20]) * 95 / 770, np.array([250, 80]) * 105 / 330])
