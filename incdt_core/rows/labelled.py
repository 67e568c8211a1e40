"""Labelled rows as a learner takes them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from incdt_core.features.binning import encode_rows
from incdt_core.rows.id_correlation import known_id_hashes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import TrainSettings

ID_HASH_COLUMN = "_incdt_id_hash"


@dataclass(frozen=True)
class Rows:
    """Labelled rows, in order."""

    encoding: Encoding
    values: Array  # float64 [columns, rows]
    labels: Array  # int32 [rows]
    # What `Label.outcomes` gives, unless the label is plain.
    outcomes: Array | None = None
    # uint64: the hash of each row's id, or 0 where it is unknown. None without --id.
    ids: Array | None = None

    @classmethod
    def of(cls, encoding: Encoding, batch: Batch, labels: Array | None = None) -> Self:
        label = encoding.label
        labels = np.array(label.positions(batch[label.name]) if labels is None else labels)
        outcomes = None if label.is_plain else label.outcomes(batch, labels)
        return cls(encoding, encoding.values(batch), labels, outcomes, ids_in(batch))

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
        optional = (None if each is None else each[part] for each in (self.outcomes, self.ids))
        return Rows(self.encoding, np.ascontiguousarray(self.values[:, part]), self.labels[part], *optional)


def with_id_hashes(table: pa.Table, settings: TrainSettings) -> pa.Table:
    """In place of the ids themselves, if the table has them."""
    if settings.id not in table.schema.names:
        return table
    hashes = known_id_hashes(settings.seed, table[settings.id])
    return table.drop_columns(settings.id).append_column(ID_HASH_COLUMN, pa.array(hashes))


def ids_in(batch: Batch) -> Array | None:
    """`Rows.ids`. Rows that a version has stored may have lost theirs."""
    if ID_HASH_COLUMN not in batch.schema.names:
        return None
    return np.asarray(batch[ID_HASH_COLUMN].cast(pa.uint64()).fill_null(0))
