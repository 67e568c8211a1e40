"""What `--sampling-rate` says of each class."""

from collections.abc import Mapping

import numpy as np

from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import Label


def kept_shares(label: Label, sampling_rates: Mapping[str, float]) -> Array:
    """float64 [classes]: the share of each class that the input kept. A class not yet met is passed over."""
    rate_by_position = {label.find(name): rate for name, rate in sampling_rates.items()}
    return np.array([rate_by_position.get(position, 1.0) for position in range(len(label.classes))])
