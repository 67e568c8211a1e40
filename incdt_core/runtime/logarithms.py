"""Logarithms and exponentials for numbers that decide a model.

numpy has its own for processors with AVX-512, which differ in the last bit and so would change the fingerprint.
Arrow calls the C library's, as `math` and the kernels do, and needs no numba.
"""

import numpy as np
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from incdt_schemas.arrays import Array


def stable_log(values: ArrayLike) -> Array:
    return _applied("ln", values)


def stable_exp(values: ArrayLike) -> Array:
    return _applied("exp", values)


def n_log_n_table(length: int) -> Array:
    """float64 [length]: n ln n at position n, from which entropies of counts are summed."""
    counts = np.arange(length)
    return counts * stable_log(np.maximum(counts, 1))


def _applied(function: str, values: ArrayLike) -> Array:
    numbers = np.asarray(values, np.float64)
    return np.array(pc.call_function(function, [numbers.ravel()])).reshape(numbers.shape)
