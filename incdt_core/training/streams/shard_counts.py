"""Sharded learning: the merger hands out its tree, and shards hand back what they counted on it."""

import json
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from incdt_core.features.row_layout import RowLayout
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.shipments import Shipment, shipment_of, summed
from incdt_core.training.in_order.history import Trace, has_new_values
from incdt_schemas import arrays
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import UNKNOWN_CLASS, Encoding

ROUTING = "routing.npz"


class Share(NamedTuple):
    """One unit's part in the model."""

    incarnation: str
    epoch: int
    rows: int
    # None where another unit's share holds these rows' statistics.
    shipment: Shipment | None
    trace: Trace
    # Some of the rows, from which the merger revises the encoding.
    sample: pa.Table
    # The rows that may enter the reservoir, and their hashes.
    candidates: pa.Table
    hashes: Array


@dataclass(frozen=True)
class Routing:
    # A merger that starts again from a version may give the same node numbers to other tests.
    incarnation: str
    # Numbers the encoding.
    epoch: int
    encoding: Encoding
    tree: GrowingTree
    sample_stride: int
    # The highest hash that can still enter the reservoir.
    ceiling: int
    bins: int

    def to_bytes(self) -> bytes:
        facts = json.dumps([self.incarnation, self.epoch, self.sample_stride, self.ceiling, self.bins])
        texts = {"facts": facts, "encoding": self.encoding.model_dump_json()}
        return arrays.pack(
            self.tree.to_arrays() | {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes, earlier: "Routing | None" = None) -> Self:
        stored = arrays.unpack(content)
        incarnation, epoch, stride, ceiling, bins = json.loads(stored["facts"].tobytes())
        if earlier and (earlier.incarnation, earlier.epoch) == (incarnation, epoch):
            encoding = earlier.encoding
        else:
            encoding = Encoding.model_validate_json(stored["encoding"].tobytes())
        return cls(incarnation, epoch, encoding, GrowingTree.from_arrays(stored, encoding), stride, ceiling, bins)

    def count(self, table: pa.Table, hashes: Array) -> tuple[Share, Array]:
        """For labelled rows, label first. Also returns the rows of new classes or values, for the merger to learn."""
        labels = np.array(self.encoding.label.positions(table.column(0)))
        values = self.encoding.values(table)
        is_new = (labels == UNKNOWN_CLASS) | has_new_values(self.encoding, values, self.bins)
        if is_new.any():
            table, hashes, labels = table.filter(~is_new), hashes[~is_new], labels[~is_new]
            values = np.ascontiguousarray(values[:, ~is_new])
        rows = Rows(self.encoding, values, labels)
        shipment, trace = shipment_of(self.tree, rows), Trace.of(table, rows, self.bins, self.tree.rows_seen)
        # By hash, since every n-th row could fall in step with a pattern in the rows.
        sample = table.take(np.flatnonzero(hashes % np.uint64(self.sample_stride) == 0))
        (taken,) = (hashes <= np.uint64(self.ceiling)).nonzero()
        share = Share(
            self.incarnation, self.epoch, len(labels), shipment, trace, sample, table.take(taken), hashes[taken]
        )
        return share, np.flatnonzero(is_new)

    def summed(self, shipments: list[Shipment]) -> Shipment:
        return summed(shipments, self.tree.target, RowLayout.plain(self.encoding.code_offsets))
