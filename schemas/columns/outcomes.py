"""Targets and weights: the rules for their cells, and the scales on which they are summed."""

import math
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from incdt_schemas.arrays import Array
from incdt_schemas.columns.conforming import fit
from incdt_schemas.columns.values import Kind, kind_of, plain, to_numbers, to_text
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.record import Record

# Beyond this, a sum of squared errors could pass the largest float.
LARGEST_NUMBER = 1e100
# In units of their scales. Fixed-point sums have room for these, and a larger value counts as the limit.
MOST_TARGET, MOST_WEIGHT = 2.0**20, 2.0**16
# The first rows leave later ones this much room below a limit.
_HEADROOM = 16
Scale = Annotated[float, Field(ge=1e-300, le=2 * LARGEST_NUMBER)]


class TargetScale(Record):
    """A target is learnt as its distance from the middle, over the scale."""

    middle: Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
    scale: Scale
    # For a quantile: whether many targets are exactly 0.
    has_tied_zeros: bool = False

    @classmethod
    def of(cls, sample: Array, extremes: Array) -> "TargetScale":
        ordered = np.sort(sample if len(sample) else extremes)
        # Some rows lie above the middle, so that it parts high targets from low ones.
        below_highest = np.searchsorted(ordered, ordered[-1]) - 1
        middle = float(ordered[max(min(len(ordered) // 2, below_highest), 0)])
        distances = np.sort(np.abs(ordered[ordered != middle] - middle))
        usual = float(distances[len(distances) * 3 // 4]) if len(distances) else 0.0
        least = np.abs(extremes - middle).max(initial=0) * _HEADROOM / MOST_TARGET
        # A power of two, so that dividing by it loses nothing.
        return cls(middle=middle, scale=math.ldexp(1, max(math.frexp(max(usual, least) or 0.5)[1], -900)))


def weight_scale(sample: Array, highest: float) -> float:
    """The mean weight, unless the highest would then have no room."""
    mean = float(f"{sample.mean():.6e}") if len(sample) else 0.0
    return max(mean, highest * _HEADROOM / MOST_WEIGHT, 1e-300) if highest else 1.0


class Damping(Record):
    """A class's weights as tests of significance take them: no higher than the cap, and over their mean."""

    cap: Scale
    mean: Scale


class Weights(Record):
    """A row's weight is its cell in `column` times its class's, over the scale."""

    column: str | None
    by_class: dict[str, Annotated[float, Field(ge=0, le=LARGEST_NUMBER)]]
    scale: Scale
    # By class. Empty unless the weights are so uneven that a few rows would decide every test.
    damping: dict[str, Damping] = Field(default_factory=dict)


class Exposure(Record):
    """An offset. A row is learnt as a rate, with its exposure to the `power`, over the scale, as a further weight."""

    column: str
    power: Annotated[float, Field(ge=0, le=1)]
    scale: Scale
    # Of the labels themselves, since the label's own middle is that of the rates.
    middle: float

    def weights(self, exposures: Array) -> Array:
        # Arrow's power is the same on every processor.
        return np.where(exposures > 0, pc.power(exposures, self.power).to_numpy(), 0.0) / self.scale


def numbers_in(cells: pa.Array | pa.ChunkedArray) -> tuple[Array, Array]:
    """float64 [rows], NaN where missing, and bool [rows]: whether a cell holds something other than a number."""
    cells, is_other = plain(cells), np.zeros(len(cells), np.bool_)
    if (kind_of(cells.type) or Kind.CATEGORY).family not in (Kind.NUMBER, Kind.EMPTY):
        cells, misfits = fit(cells, Kind.NUMBER)
        is_other[misfits] = True
    numbers = to_numbers(cells)
    return numbers, is_other | (np.abs(numbers) > LARGEST_NUMBER)


def targets_of(cells: pa.Array | pa.ChunkedArray, name: str) -> Array:
    """float64 [rows], NaN where missing."""
    targets, is_other = numbers_in(cells)
    if is_other.any():
        raise InputError(
            f"The label {quoted(name)} holds {_shown(cells, is_other)}, which is no regression target. That is a "
            f"number below {LARGEST_NUMBER:g} in size. Correct that cell, or leave out --task regression for classes."
        )
    return targets


def bad_weights(cells: pa.Array | pa.ChunkedArray) -> Array:
    weights, is_other = numbers_in(cells)
    return is_other | ~(weights >= 0)


def weights_of(cells: pa.Array | pa.ChunkedArray, name: str, is_labelled: Array, role: str = "weight") -> Array:
    """float64 [rows], and 0 where a row has no label."""
    if (is_bad := bad_weights(cells) & is_labelled).any():
        raise InputError(
            f"The {role} {quoted(name)} is missing, negative or not a number in some labelled rows: one holds "
            f"{_shown(cells, is_bad)}. Give each a finite {role} of 0 or more."
        )
    return np.where(is_labelled, numbers_in(cells)[0], 0.0)


def rates_of(targets: Array, cells: pa.Array | pa.ChunkedArray, name: str) -> tuple[Array, Array]:
    """The targets over their exposures, and those. A row with no exposure has no rate."""
    exposures = weights_of(cells, name, ~np.isnan(targets), "exposure")
    if (is_impossible := np.abs(targets) > exposures * LARGEST_NUMBER).any():
        raise InputError(
            f"A row has the label {targets[is_impossible][0]:g} although its exposure {quoted(name)} is 0, which no "
            "rate can give. Correct its exposure, or leave the row out."
        )
    return targets / np.where(exposures > 0, exposures, np.nan), exposures


def outside_loss(targets: Array, variance_power: float | None) -> Array:
    """bool [rows]: the targets that the Poisson, Tweedie or gamma loss cannot learn."""
    if variance_power is None:
        return np.zeros(len(targets), np.bool_)
    return targets <= 0 if variance_power == 2 else targets < 0


def _shown(cells: pa.Array | pa.ChunkedArray, is_shown: Array) -> str:
    cell = plain(cells).slice(int(is_shown.argmax()), 1)
    text = to_text(cell)[0].as_py() if kind_of(cell.type) else str(cell.type)
    return "nothing" if text is None else quoted(text[:60])
