"""How a model sees its label: the classes or the scale of the targets, and the weights of rows."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ConfigDict, Field, model_validator

from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch, cells_of
from incdt_schemas.columns.conforming import Fitted, fit_type
from incdt_schemas.columns.names import Classes, holds_values
from incdt_schemas.columns.outcomes import (
    MOST_TARGET,
    MOST_WEIGHT,
    Damping,
    Exposure,
    TargetScale,
    Weights,
    rates_of,
    targets_of,
    weights_of,
)
from incdt_schemas.columns.values import (
    Kind,
    by_name,
    has_names,
    kind_of,
    plain_type,
    positions_among,
    to_text,
)
from incdt_schemas.errors import InputError, listing, quoted, suggestion
from incdt_schemas.records.record import Record

NO_LABEL = -1
UNKNOWN_CLASS = -2
MOST_CLASSES = 1000
# A regression label has this one class, so that a model gives one number for each row.
REGRESSION_CLASS = "amount"


class Label(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str
    # The Arrow type that predictions take.
    type: str
    # Class names, sorted by their typed values.
    classes: Annotated[tuple[str, ...], Field(max_length=MOST_CLASSES)]
    regression: TargetScale | None = Field(default=None, alias="amount")
    weights: Weights | None = None
    # Its column is one of the encoding's, and has no edges, so no model tests it.
    exposure: Exposure | None = None

    @model_validator(mode="after")
    def _check_regression(self) -> Self:
        if self.regression and (self.type, self.classes) != ("double", (REGRESSION_CLASS,)):
            raise ValueError("a regression label has no classes")
        return self

    @property
    def is_plain(self) -> bool:
        """Whether a row says no more than its class."""
        return not (self.regression or self.weights)

    @property
    def columns(self) -> list[str]:
        """What `outcomes` reads, beside the exposure."""
        return [self.name, *([self.weights.column] if self.weights and self.weights.column is not None else [])]

    def outcomes(self, batch: Batch, positions: Array) -> Array:
        """float64 [rows, 2]: each row's class or target, and its weight. Targets and weights are on their scales."""
        values, weights = positions, self.row_weights(batch, positions)
        if self.regression:
            targets = targets_of(cells_of(batch, self.name), self.name)
            if exposure := self.exposure:
                targets, exposures = rates_of(targets, cells_of(batch, exposure.column), exposure.column)
                weights = weights * exposure.weights(exposures)
            scaled = np.nan_to_num((targets - self.regression.middle) / self.regression.scale)
            # The label of a row with no weight must reach no limit and no check.
            values = np.where(weights > 0, np.clip(scaled, -MOST_TARGET, MOST_TARGET), 0.0)
        return np.column_stack([values, np.minimum(weights, MOST_WEIGHT)])

    @property
    def is_damped(self) -> bool:
        return bool(self.weights and self.weights.damping)

    def damping_of(self, values: Array) -> tuple[Array, Array]:
        """For the classes or targets of `outcomes`: each row's cap, and the mean of its class's capped weights."""
        known = self.weights.damping if self.weights else {}
        found = (known.get(name, Damping(cap=MOST_WEIGHT, mean=1)) for name in self.classes)
        by_class = np.array([(each.cap, each.mean) for each in found])
        caps, means = by_class[np.zeros(len(values), np.int64) if self.regression else values.astype(np.int64)].T
        return caps, means

    def row_weights(self, batch: Batch, positions: Array) -> Array:
        """float64 [rows], which are about 1 on average."""
        if not self.weights:
            return np.ones(len(positions))
        weights = np.append(self.class_weights, [1.0, 1.0])[positions] / self.weights.scale
        if (name := self.weights.column) is None:
            return weights
        return weights * weights_of(cells_of(batch, name), name, positions != NO_LABEL)

    @property
    def class_weights(self) -> Array:
        by_position = {
            self.find(name): weight for name, weight in (self.weights.by_class if self.weights else {}).items()
        }
        return np.array([by_position.get(position, 1.0) for position in range(len(self.classes))])

    @property
    def strata(self) -> "Label":
        """Classes by which to tell whether rows are alike. For regression they are the low and the high ones."""
        if not self.regression:
            return self
        return _Halves(name=self.name, type="string", classes=_HALVES, middle=(self.exposure or self.regression).middle)

    @classmethod
    def of(cls, name: str, arrow_type: pa.DataType, classes: Iterable[str]) -> Self:
        names, type_name = pa.array(set(classes), pa.string()), str(plain_type(arrow_type))
        try:
            values = names.cast(_parse_type(type_name)).to_pylist()
        except (ValueError, OverflowError, pa.ArrowNotImplementedError):
            # The format has no name for the type, or a class is none of its values.
            type_name, values = "string", names.to_pylist()
        by_value = sorted(zip(values, names.to_pylist(), strict=True))
        return cls(name=name, type=type_name, classes=tuple(class_name for _, class_name in by_value))

    @property
    def arrow_type(self) -> pa.DataType:
        return _parse_type(self.type)

    @cached_property
    def typed_classes(self) -> pa.Array:
        return pa.array(() if self.regression else self.classes, pa.string()).cast(self.arrow_type)

    def json_classes(self) -> list[bool | int | float | str]:
        typed = self.typed_classes.to_pylist()
        return [
            value if isinstance(value, int | float) and np.isfinite(float(value)) else name
            for value, name in zip(typed, self.classes, strict=False)
        ]

    def positions(self, cells: pa.Array | pa.ChunkedArray) -> Array:
        """int32: each row's class, or NO_LABEL, or UNKNOWN_CLASS."""
        if self.regression:
            return np.where(np.isnan(targets_of(cells, self.name)), np.int32(NO_LABEL), np.int32(0))
        found = positions_among(cells, pa.array(self.classes, pa.string()), unknown=UNKNOWN_CLASS, missing=NO_LABEL)
        if found.min(initial=0) != UNKNOWN_CLASS:
            return found
        return positions_among(
            self.respelled(cells), pa.array(self.classes, pa.string()), unknown=UNKNOWN_CLASS, missing=NO_LABEL
        )

    def known(self) -> Classes:
        return Classes(self.name, self.classes, are_values=self.type != "string")

    def respelled(self, cells: pa.Array | pa.ChunkedArray) -> pa.Array:
        """Text: each row's class in the model's spelling, a new class in its own, and null for a missing label."""
        coded = by_name(cells)
        names = coded.dictionary.fill_null("")
        meant = pa.array(self.known().meant_by(names.to_pylist(), as_values=holds_values(cells.type)), pa.string())
        return pc.if_else(coded.dictionary.is_valid(), meant, None).take(coded.indices)

    def fit(self, cells: pa.Array | pa.ChunkedArray) -> Fitted:
        """Classes in this label's own spelling and type, which predictions keep."""
        may_differ = has_names(cells.type) and (cells.type == pa.string() or cells.type != self.arrow_type)
        return fit_type(self.respelled(cells) if may_differ else cells, self.arrow_type)

    def conformed(self, cells: pa.Array | pa.ChunkedArray) -> pa.Array:
        """As `fit`, where every cell must fit."""
        if self.regression:
            return pa.array(targets_of(cells, self.name), from_pandas=True)
        fitted = self.fit(cells)
        is_number = kind_of(cells.type) in (Kind.NUMBER, Kind.BOOLEAN)
        if self.type == "string" and is_number and (self.positions(fitted.cells) < 0).all():
            # Text would take any number for a new class, but these are a new coding.
            fitted = fitted._replace(misfits=np.flatnonzero(fitted.cells.is_valid()))
        if len(fitted.misfits):
            raise InputError(
                f"Column {quoted(self.name)} now holds {cells.type}, such as "
                f"{quoted(to_text(cells)[int(fitted.misfits[0])].as_py()[:60])}, but the model learnt the classes "
                f"{listing(self.classes, 6)}. Convert it, or train afresh, as `incdt retrain --full` does."
            )
        return fitted.cells

    def find(self, text: str) -> int | None:
        """The class that a user means by `text`, which may be `True` for `true` or `1.0` for `1`."""
        (meant,) = self.known().meant_by([text])
        return self.classes.index(meant) if meant in self.classes else None

    def require(self, text: str) -> int:
        position = self.find(text)
        if position is None:
            raise InputError(f"{quoted(self.name)} has no class {quoted(text)}. {suggestion(text, self.classes)}")
        return position


_HALVES = ("a low amount", "a high amount")


class _Halves(Label):
    middle: float

    def positions(self, cells: pa.Array | pa.ChunkedArray) -> Array:
        """Of targets, or of the halves' own names."""
        if cells.type == pa.string() and len(cells) and cells[0].as_py() in _HALVES:
            return super().positions(cells)
        targets = targets_of(cells, self.name)
        return np.where(np.isnan(targets), NO_LABEL, targets > self.middle).astype(np.int32)


def _parse_type(name: str) -> pa.DataType:
    if decimal := re.fullmatch(r"decimal128\((\d+), (\d+)\)", name):
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    return pa.type_for_alias(name)
