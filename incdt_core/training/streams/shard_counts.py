"""Sharded learning: the merger hands out a snapshot of its model, and shards hand back what they counted on it."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import numpy as np
import pyarrow as pa

from incdt_core.features.derived.counting import Counted
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.protocols import Setup
from incdt_core.learners.registry import learner_type
from incdt_core.learners.rounds import RoundsLearner, Snapshot, Statistics
from incdt_core.rows.labelled import Rows, ids_in, with_id_hashes
from incdt_core.training.in_order.deriving import Deriver
from incdt_core.training.in_order.history import Trace, has_new_values
from incdt_schemas import arrays
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import UNKNOWN_CLASS
from incdt_schemas.records.settings import TrainSettings

ROUTING = "routing.npz"


class Share(NamedTuple):
    """One unit's part in the model."""

    incarnation: str
    epoch: int
    # Of the snapshot that it was counted on.
    identity: Hashable
    rows: int
    # None where another unit's share holds these rows' statistics.
    shipment: Statistics | None
    trace: Trace
    counted: Counted
    # Some of the rows, from which the merger revises the encoding.
    sample: pa.Table
    # The rows that may enter the reservoir, and their hashes.
    candidates: pa.Table
    hashes: Array

    @property
    def origin(self) -> Hashable:
        """Equal for shares that can be added up."""
        return self.incarnation, self.epoch, self.identity


@dataclass(frozen=True)
class Routing:
    # A merger that starts again from a version may give the same node numbers to other tests.
    incarnation: str
    # Numbers the encoding.
    epoch: int
    encoding: Encoding
    snapshot: Snapshot
    rows_seen: int
    design_effect: float
    sample_stride: int
    # The highest hash that can still enter the reservoir.
    ceiling: int
    bins: int

    def to_bytes(self) -> bytes:
        facts = json.dumps({name: value for name, value in vars(self).items() if name not in ("encoding", "snapshot")})
        texts = {"facts": facts, "encoding": self.encoding.model_dump_json()}
        return arrays.pack(
            self.snapshot.to_arrays() | {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes, settings: TrainSettings, earlier: "Routing | None") -> Self:
        stored = arrays.unpack(content)
        facts = json.loads(stored["facts"].tobytes())
        if earlier and (earlier.incarnation, earlier.epoch) == (facts["incarnation"], facts["epoch"]):
            encoding = earlier.encoding
        else:
            encoding = Encoding.model_validate_json(stored["encoding"].tobytes())
        learner = cast(type[RoundsLearner], learner_type(settings.learner))
        setup, layout = Setup(encoding, settings, facts["design_effect"]), RowLayout.plain(encoding.code_offsets)
        return cls(encoding=encoding, snapshot=learner.restore_snapshot(setup, layout, stored), **facts)

    def count(self, table: pa.Table, hashes: Array, settings: TrainSettings) -> tuple[Share, Array]:
        """For labelled rows, label first. Also returns the rows of new classes or values, for the merger to learn."""
        labels = np.array(self.encoding.label.positions(table.column(0)))
        deriver = Deriver(settings, self.encoding.statistics)
        values = self.encoding.values(deriver.learnt(self.encoding, with_id_hashes(table, settings)))
        is_new = (labels == UNKNOWN_CLASS) | has_new_values(self.encoding, table, values, self.bins)
        if is_new.any():
            table, hashes, labels = table.filter(~is_new), hashes[~is_new], labels[~is_new]
            values = np.ascontiguousarray(values[:, ~is_new])
        hashed = with_id_hashes(table, settings)
        rows, counted = Rows(self.encoding, values, labels, ids=ids_in(hashed)), deriver.counted(self.encoding, hashed)
        shipment = self.snapshot.counted(self.snapshot.coded(rows, self.rows_seen))
        trace = Trace.of(table, rows, None if settings.derives else self.bins, self.rows_seen)
        # By hash, since every n-th row could fall in step with a pattern in the rows.
        sample = table.take(np.flatnonzero(hashes % np.uint64(self.sample_stride) == 0))
        (taken,) = (hashes <= np.uint64(self.ceiling)).nonzero()
        origin = self.incarnation, self.epoch, self.snapshot.identity
        share = Share(*origin, len(labels), shipment, trace, counted, sample, table.take(taken), hashes[taken])
        return share, np.flatnonzero(is_new)
