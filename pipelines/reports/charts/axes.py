"""An axis's range, its ticks and their labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from incdt_schemas.arrays import Array

Unit = Literal["number", "percent", "bytes", "seconds", "times"]
_PREFIXES = ((1e12, "T", "TB"), (1e9, "B", "GB"), (1e6, "M", "MB"), (1e3, "k", "KB"))
# The room between the data and an end of the axis, as a share of its length.
_PADDING = 0.04


@dataclass(frozen=True)
class Axis:
    """`low` and `high` fix an end of the range, and `ticks` replaces the round numbers with labelled positions."""

    title: str = ""
    log: bool = False
    unit: Unit = "number"
    low: float | None = None
    high: float | None = None
    ticks: Mapping[float, str] | None = None

    def can_show(self, values: Array) -> Array:
        return np.isfinite(values) & (values > 0) if self.log else np.isfinite(values)

    def text(self, value: float, digits: int = 6) -> str:
        if self.unit == "percent":
            digits = digits if value >= 1 or f"{value:.{digits}g}" != "1" else 12
            return f"{100 * value:.{digits}g}%"
        for size, count_prefix, byte_prefix in _PREFIXES:
            if size <= abs(value) < 1000 * size and self.unit == "bytes":
                return f"{value / size:.{digits}g} {byte_prefix}"
            if size <= abs(value) < 1000 * size and self.unit == "number":
                return f"{value / size:.{digits}g}{count_prefix}"
        suffix = {"bytes": " B", "seconds": " s", "times": "\N{MULTIPLICATION SIGN}"}.get(self.unit, "")
        return f"{value + 0.0:,.{digits}g}{suffix}"


class Scale:
    """An axis fitted to its data."""

    def __init__(self, axis: Axis, values: Array, most_ticks: int) -> None:
        self.axis = axis
        fixed = [end for end in (axis.low, axis.high) if end is not None]
        values = np.concatenate([values, fixed, list(axis.ticks or ())])
        shown = values[axis.can_show(values)]
        low, high = self._linear(np.array([shown.min(), shown.max()])) if len(shown) else (0.0, 1.0)
        is_flat = high - low <= 1e-9 * max(abs(low), abs(high))
        padding = (0.5 if axis.log else abs(high) / 10 or 1.0) if is_flat else (high - low) * _PADDING
        lowest = 0.0 if not axis.log and low >= 0 else -math.inf
        self._low = max(low - padding, lowest) if axis.low is None else self._linear(np.array(axis.low))
        self._high = high + padding if axis.high is None else self._linear(np.array(axis.high))
        if not self._low < self._high:
            self._low, self._high = low - padding, high + padding
        self.ticks = {at: text for at, text in self._ticks(shown, most_ticks).items() if self.holds(np.array(at))}

    def share(self, values: Array) -> Array:
        """0 at the low end and 1 at the high end. NaN for what the axis cannot show."""
        showable = np.where(self.axis.can_show(values), values, np.nan)
        return (self._linear(showable) - self._low) / (self._high - self._low)

    def holds(self, values: Array) -> Array:
        return np.abs(self.share(values) - 0.5) <= 0.5 + 1e-9

    def _linear(self, values: Array) -> Array:
        return np.log10(values) if self.axis.log else values

    def _ticks(self, values: Array, most: int) -> Mapping[float, str]:
        if self.axis.ticks is not None:
            return self.axis.ticks
        low, high = float(self._low), float(self._high)
        if self.axis.log and high - low >= 0.9:
            ticks = _log_ticks(low, high, most)
        elif self.axis.log:
            ticks = _round_ticks(10**low, 10**high, most, least_step=0)
        else:
            counts_things = self.axis.unit != "percent" and high - low >= 2 and (values == np.round(values)).all()
            ticks = _round_ticks(low, high, most, least_step=int(counts_things))
        return {at: self.axis.text(at, digits=10) for at in ticks}


def _round_ticks(low: float, high: float, most: int, least_step: float) -> list[float]:
    roughly = max((high - low) / most, least_step)
    power = 10.0 ** math.floor(math.log10(roughly))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= roughly * (1 - 1e-9))
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _log_ticks(low: float, high: float, most: int) -> list[float]:
    decades = high - low
    factors = (1, 2, 5) if 3 * decades <= most else (1, 3) if 2 * decades <= most else (1,)
    stride = math.ceil(decades / most)
    powers = (power for power in range(math.floor(low), math.ceil(high) + 1) if power % stride == 0)
    return [factor * 10.0**power for power in powers for factor in factors]
