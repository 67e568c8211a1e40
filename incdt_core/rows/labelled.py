"""Labelled rows as a learner takes them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from incdt_core.features.binning import encode_rows
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Batch, Encoding


@dataclass(frozen=True)
class Rows:
    """Labelled rows, in order."""

    encoding: Encoding
    values: Array  # float64 [columns, rows]
    labels: Array  # int32 [rows]
    # What `Label.outcomes` gives, unless the label is plain.
    outcomes: Array | None = None

    @classmethod
    def of(cls, encoding: Encoding, batch: Batch, labels: Array | None = None) -> Self:
        label = encoding.label
        labels = np.array(label.positions(batch[label.name]) if labels is None else labels)
        return cls(encoding, encoding.values(batch), labels, None if label.is_plain else label.outcomes(batch, labels))

    @property
    def targets(self) -> Array:
        """The labels as their target sums them."""
        return self.labels if self.outcomes is None else self.outcomes

    @property
    def strata(self) -> Array:
        """Positions among the classes of `Label.strata`."""
        return (self.targets[:, 0] > 0).astype(np.int32) if self.encoding.label.regression else self.labels

    @cached_property
    def codes(self) -> Array:
        """uint8 [rows, columns]."""
        return encode_rows(self.encoding, self.values)

    def __getitem__(self, part: slice) -> "Rows":
        outcomes = None if self.outcomes is None else self.outcomes[part]
        return Rows(self.encoding, np.ascontiguousarray(self.values[:, part]), self.labels[part], outcomes)
