"""Logarithms and exponentials for numbers that a model stores.

numpy has its own for processors with AVX-512, which differ in the last bit and so would change the fingerprint.
"""

import math

import numpy as np

from incdt_core.runtime.compilation import kernel
from incdt_schemas.arrays import Array


def stable_log(values: Array) -> Array:
    return _mapped(np.array(values, np.float64).ravel(), False).reshape(values.shape)


def stable_exp(values: Array) -> Array:
    return _mapped(np.array(values, np.float64).ravel(), True).reshape(values.shape)


@kernel
def _mapped(values: Array, is_exponential: bool) -> Array:
    for at in range(len(values)):
        values[at] = math.exp(values[at]) if is_exponential else math.log(values[at])
    return values
