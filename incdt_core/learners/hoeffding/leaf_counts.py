"""The tree's side of a round: shards add their rows to the histograms of a frozen tree's leaves."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.features.binning import encode_rows
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.rounds import CodedRows, RowRun, Snapshot
from incdt_core.models.tree import LEAF
from incdt_core.rows.labelled import Rows
from incdt_core.runtime.threads import map_in_threads, read_ahead
from incdt_core.statistics.counting import GroupedRows
from incdt_core.statistics.grower import Grower
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.raw_routing import leaves_of_rows
from incdt_core.statistics.routing import CellTests, route
from incdt_core.statistics.rule import Phase
from incdt_core.statistics.shipments import COUNTED_BYTES_AT_ONCE, Packer, Shipment, slots_of, summed, unpack
from incdt_core.statistics.slots import Slots
from incdt_core.statistics.splits import Splits
from incdt_schemas.arrays import Array, Arrays, narrowed
from incdt_schemas.columns.encoding import Encoding

# From a local disk, rows are routed while the processor's cache still holds them.
_ROUTED_BYTES_AT_ONCE = 1_000_000
# Beside its cells, a row that waits to be counted has a target, a leaf and a place in their order.
_BYTES_BESIDE_A_ROW = 32
_MOST_BATCH_BYTES = 256_000_000


class Proposal(NamedTuple):
    """What one block of leaves tells the tree."""

    leaves: Array
    counts: Array
    tested: Array
    splits: Splits


class TreeSnapshot(Snapshot):
    """Leaf i belongs to block i % block_count."""

    def __init__(self, tree: GrowingTree, grower: Grower, layout: RowLayout) -> None:
        self._tree, self._grower, self._layout = tree, grower, layout

    @property
    def identity(self) -> Hashable:
        return self._tree.node_count, self._tree.active_leaves().tobytes()

    def to_arrays(self) -> Arrays:
        return self._tree.to_arrays()

    def coded(self, rows: Rows, position: int) -> CodedRows:
        nodes = self._leaves_of(rows.encoding, self._tree.column, rows.values, rows.codes)
        return CodedRows(rows.codes, rows.targets, position, nodes=nodes)

    def start_nodes(self, batch: pa.RecordBatch) -> Array:
        """Converts only the columns that the tree tests."""
        encoding, column = self._tested_columns
        values = encoding.values(batch)
        return self._leaves_of(encoding, column, values, encode_rows(encoding, values))

    def tally(self, shard_rows: int, block_count: int) -> Packer:
        return Packer(self._tree, self._layout, shard_rows, block_count)

    def count(self, rows: RowRun, tally: Packer) -> None:
        for batch in self._grouped(rows, tally.slot_of_node, tally.slot_count, tally.counts, COUNTED_BYTES_AT_ONCE):
            tally.add(batch)

    def merge(self, parts: Sequence[Shipment]) -> Shipment:
        return summed(parts, self._tree.target, self._layout)

    def propose(self, merged: Shipment, carried: Arrays, block: int, block_count: int) -> tuple[Proposal, Arrays]:
        """Adds all shards' counts to what the block's leaves carry, and tests the leaves that are due."""
        tree = self._tree
        active = leaves_of_block(tree, block, block_count)
        slots = Slots(active, *self._grower.blank_statistics(len(active)), tree.node_count)
        fill_slots(slots, carried)
        unpack([merged], tree.target, self._layout, slots_of(active, tree.node_count), slots.histograms)
        counts = np.zeros_like(tree.counts)
        counts[merged.leaves] = merged.counts
        return self._tested(active, counts, slots), carried_by(active, slots.histograms, slots.dropped)

    def count_in_place(self, rows: RowRun, slots: Slots) -> Proposal:
        """`count` and `propose` for a worker that holds every leaf's histogram, and so needs no second set."""
        tree = self._tree
        counts = np.zeros_like(tree.counts)
        active = tree.active_leaves()
        # Each batch brings every histogram from memory. Two batches may take the room that a second set would.
        room = min(len(active) * self._grower.budget.histogram_bytes // 2, _MOST_BATCH_BYTES)
        batch_bytes = max(room // (rows.row_bytes + _BYTES_BESIDE_A_ROW) * rows.row_bytes, COUNTED_BYTES_AT_ONCE)
        for batch in self._grouped(rows, slots.of_node, len(slots.histograms), counts, batch_bytes):
            tree.target.add_to_histograms(batch, self._layout, slots.histograms)
        return self._tested(active, counts, slots)

    def _tested(self, active: Array, counts: Array, slots: Slots) -> Proposal:
        """Tests those of the active leaves that the round's `counts` have made due."""
        tree = self._tree
        due = active[tree.target.rows(counts[active]) >= tree.rows_until_test[active]]
        splits = self._grower.test(Phase.ROUNDS, slots.histograms, slots.dropped, slots.of_node[due], due)
        leaves = np.flatnonzero(counts.any(axis=1))
        return Proposal(leaves, counts[leaves], due, splits)

    def _grouped(
        self, rows: RowRun, slot_of_node: Array, slot_count: int, counts: Array, batch_bytes: int
    ) -> Iterator[GroupedRows]:
        """Each batch holds until the next is taken. Adds all rows to `counts`, int64 [nodes, channels]."""
        tree = self._tree
        tests = CellTests.of(self._layout, tree.column, tree.right_codes)

        def grouped(batch: RowRun, following: RowRun | None, room: Array) -> GroupedRows:
            def routed(run: RowRun) -> tuple[Array, Array]:
                coded = run.read(room[run.position - batch.position :])
                return coded.targets, route(coded.cells, tests, tree.left_child, coded.nodes)

            if following:
                following.read_soon()
            runs = [batch] if batch.is_remote else batch.runs(_ROUTED_BYTES_AT_ONCE)
            targets, leaves = map(np.concatenate, zip(*map_in_threads(routed, runs), strict=True))
            tree.target.add_to_nodes(targets, leaves, counts)
            return GroupedRows.of(room[: batch.count], targets, leaves, slot_of_node, slot_count)

        batches = rows.runs(batch_bytes)
        # One is read and routed while the other is counted.
        rooms = np.empty((2, max(batch.count for batch in batches), rows.row_bytes), np.uint8)
        return read_ahead(map(grouped, batches, [*batches[1:], None], itertools.cycle(rooms)), len(rooms))

    def _leaves_of(self, encoding: Encoding, column: Array, values: Array, codes: Array) -> Array:
        """By raw values, since the tests may be older than the bins."""
        tree = self._tree
        tests = column, tree.left_child, tree.threshold, tree.right_codes
        return leaves_of_rows(values, codes, encoding.categorical, *tests)

    @cached_property
    def _tested_columns(self) -> tuple[Encoding, Array]:
        """An encoding of those columns alone, and each node's column in it."""
        column, encoding = self._tree.column, self._grower.encoding
        tested = np.unique(column[column != LEAF])
        narrow = encoding.replace(columns=tuple(encoding.columns[at] for at in tested))
        return narrow, np.where(column == LEAF, LEAF, np.searchsorted(tested, column)).astype(np.int32)


def leaves_of_block(tree: GrowingTree, block: int, block_count: int) -> Array:
    active = tree.active_leaves()
    return active[active % block_count == block]


def carried_by(leaves: Array, histograms: Array, dropped: Array) -> Arrays:
    return {"leaves": leaves, "histograms": narrowed(histograms), "dropped": dropped}


def fill_slots(slots: Slots, carried: Arrays) -> None:
    """From what a block has carried, for those of its leaves that have stayed active."""
    targets = slots.of_node[carried["leaves"]]
    (sources,) = (targets >= 0).nonzero()
    slots.histograms[targets[sources]] = carried["histograms"][sources]
    slots.dropped[targets[sources]] = carried["dropped"][sources]
