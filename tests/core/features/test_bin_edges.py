import numpy as np
import pytest

from incdt_core.features.bin_edges import _stable_sort

_RANDOM = np.random.default_rng(0)
COLUMNS = {
    "distinct": _RANDOM.normal(size=3000),
    "tied": _RANDOM.normal(size=3000).round(1),
    "apart in the last bits only": -1 - _RANDOM.random(3000) * 1e-13,
    "extreme": _RANDOM.choice([-np.inf, -1e308, -5e-324, -0.0, 0.0, 5e-324, 1e308, np.inf], 3000),
}


@pytest.mark.parametrize("values", COLUMNS.values(), ids=COLUMNS)
def test_the_packed_sort_is_numpys_stable_one(values):
    order, ordered = _stable_sort(values)
    assert np.array_equal(order, np.argsort(values, kind="stable"))
    assert np.array_equal(ordered, np.sort(values))
