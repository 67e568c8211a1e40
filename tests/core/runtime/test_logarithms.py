"""The logarithms that decide a model are the C library's, to the last bit."""

import math

import numpy as np
import pytest

from incdt_core.runtime.logarithms import n_log_n_table, stable_exp, stable_log


@pytest.mark.parametrize(("stable", "plain"), [(stable_log, math.log), (stable_exp, math.exp)])
def test_they_equal_pythons_in_any_shape(stable, plain):
    values = np.random.default_rng(0).lognormal(0, 1, (300, 200)).T
    assert stable(values).tolist() == [[plain(value) for value in row] for row in values.tolist()]
    assert stable(3).tolist() == plain(3)
    assert stable(values[:0]).shape == (0, 300)


def test_the_table_of_n_log_n_starts_at_zero():
    assert n_log_n_table(5000).tolist() == [0, *(count * math.log(count) for count in range(1, 5000))]
