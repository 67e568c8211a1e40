"""What a shard sends to be merged: for each active leaf its histogram or its rows, whichever is smaller.

So shards ship little more than their rows, however many of them there are.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.features.row_layout import RowLayout
from incdt_core.statistics.counting import NO_SLOT, GroupedRows
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.targets import Target, target_of
from incdt_schemas.arrays import Array, narrowed

# Counts are shipped in the narrowest integers that fit, and those are seldom narrower than this.
SHIPPED_CELL_BYTES = 2
COUNTED_BYTES_AT_ONCE = 32_000_000


class Shipment(NamedTuple):
    """A node's number never changes, so these stay true of their nodes however the tree has grown since."""

    # Every leaf that rows reached, and their sums.
    leaves: Array
    counts: Array
    # Active leaves whose rows outweigh a histogram.
    dense_leaves: Array
    histograms: Array
    # The encoded rows of the other active leaves, with the leaf and the label of each.
    row_leaves: Array
    rows: Array
    labels: Array

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(array.nbytes for array in self)

    def revised(self, revision: Revision) -> "Shipment":
        """For plain rows that were encoded before a revision. Columns whose bins it moved lose them."""
        if not revision.changes_codes:
            return self
        active = np.union1d(self.dense_leaves, self.row_leaves)
        histograms = np.zeros((len(active), *self.histograms.shape[1:]), np.int64)
        slot_of_node, layout = (
            slots_of(active, self.leaves.max(initial=0) + 1),
            RowLayout.plain(revision.old.code_offsets),
        )
        unpack([self], target_of(revision.old), layout, slot_of_node, histograms)
        no_rows = self.row_leaves[:0], self.rows[:0], self.labels[:0]
        return Shipment(self.leaves, revision.by_class(self.counts), active, revision.histograms(histograms), *no_rows)


def slots_of(leaves: Array, node_count: int) -> Array:
    """int64 [nodes]: each node's place among `leaves`, or NO_SLOT."""
    slot_of_node = np.full(node_count, NO_SLOT)
    slot_of_node[leaves] = np.arange(len(leaves))
    return slot_of_node


class Packer:
    """Takes a shard's `row_count` rows batch by batch, and ships them in blocks.

    Block i is for the leaves whose number leaves i when it is divided by `block_count`.
    """

    def __init__(self, tree: GrowingTree, layout: RowLayout, row_count: int, block_count: int = 1) -> None:
        self._target, self._layout, self._row_count, self._block_count = tree.target, layout, row_count, block_count
        # Each block's leaves have neighbouring slots.
        active = tree.active_leaves()
        self._leaf_of_slot = active[np.argsort(active % block_count, kind="stable")]
        self.slot_of_node, self.slot_count = slots_of(self._leaf_of_slot, tree.node_count), len(active)
        # For the caller to add every row to, whether its leaf is active or not.
        self.counts = np.zeros_like(tree.counts)
        # The system commits memory only to the histograms that are used.
        self._histograms = np.zeros((len(active), layout.offsets[-1], tree.target.channel_count), np.int64)
        self._rows_by_slot, self._has_histogram = np.zeros(len(active), np.int64), np.zeros(len(active), np.bool_)
        self._rows_taken = 0
        # For each batch, the rows that are in no histogram: their rising slots, their cells and their labels.
        self._loose: list[tuple[Array, Array, Array]] = []

    def __getstate__(self) -> dict[str, Any]:
        """For a runner that stores a shard's state. The unused histograms are left out."""
        return vars(self) | {"_histograms": narrowed(self._histograms[self._has_histogram])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._histograms = np.zeros((self.slot_count, *state["_histograms"].shape[1:]), np.int64)
        self._histograms[self._has_histogram] = state["_histograms"]

    def add(self, batch: GroupedRows) -> None:
        sizes = batch.stops - batch.starts
        self._rows_by_slot += sizes
        self._rows_taken += len(batch.rows)
        # Never below a leaf's rows so far, so its loose rows cannot outweigh a histogram, even in a sorted table.
        expected = self._rows_by_slot * (self._row_count / max(self._rows_taken, 1))
        histogram_bytes = SHIPPED_CELL_BYTES * np.prod(self._histograms.shape[1:])
        self._has_histogram |= expected * batch.rows.shape[1] > histogram_bytes
        dense = batch._replace(stops=np.where(self._has_histogram, batch.stops, batch.starts))
        self._target.add_to_histograms(dense, self._layout, self._histograms)
        (loose,), taken = (~self._has_histogram).nonzero(), batch.order[~self._has_histogram.repeat(sizes)]
        self._loose.append((loose.repeat(sizes[loose]), batch.rows.take(taken, axis=0), batch.labels[taken]))

    def shipment(self, block: int = 0) -> Shipment:
        first, stop = np.searchsorted(self._leaf_of_slot % self._block_count, [block, block + 1])
        leaves = block + self._block_count * np.flatnonzero(self.counts[block :: self._block_count].any(axis=1))
        dense = first + np.flatnonzero(self._has_histogram[first:stop])
        histograms = self._histograms[slice(first, stop) if len(dense) == stop - first else dense]
        parts = ([part[slice(*np.searchsorted(batch[0], [first, stop]))] for part in batch] for batch in self._loose)
        slots, rows, labels = map(np.concatenate, zip(*parts, strict=True))
        return Shipment(
            leaves,
            narrowed(self.counts[leaves]),
            self._leaf_of_slot[dense],
            narrowed(histograms),
            narrowed(self._leaf_of_slot[slots]),
            rows,
            labels,
        )


def summed(shipments: Sequence[Shipment], target: Target, layout: RowLayout) -> Shipment:
    """One shipment that stands for several. A leaf whose rows have come to outweigh a histogram gets one."""
    if len(shipments) == 1:
        return shipments[0]
    by_field = Shipment(*zip(*shipments, strict=True))  # type: ignore[arg-type]
    leaves, shape = np.unique(np.concatenate(by_field.leaves)), shipments[0].histograms.shape[1:]
    counts = np.zeros((len(leaves), target.channel_count), np.int64)
    for each in shipments:
        counts[np.searchsorted(leaves, each.leaves)] += each.counts
    row_leaves, rows, labels = map(np.concatenate, (by_field.row_leaves, by_field.rows, by_field.labels))
    loose, sizes = np.unique(row_leaves, return_counts=True)
    heavy = loose[sizes * rows.shape[1] > SHIPPED_CELL_BYTES * np.prod(shape)]
    dense = np.unique(np.concatenate([*by_field.dense_leaves, heavy]).astype(np.int64))
    parts = [(each.dense_leaves, each.histograms) for each in shipments]
    if (is_counted := np.isin(row_leaves, dense)).any():
        counted = np.unique(row_leaves[is_counted]).astype(np.int64)
        slot_of_node, added = slots_of(counted, counted[-1] + 1), np.zeros((len(counted), *shape), np.int64)
        taken = rows[is_counted], labels[is_counted], row_leaves[is_counted].astype(np.int32)
        target.add_to_histograms(GroupedRows.of(*taken, slot_of_node, len(counted)), layout, added)
        parts.append((counted, narrowed(added)))
        row_leaves, rows, labels = row_leaves[~is_counted], rows[~is_counted], labels[~is_counted]
    # As narrow as the sums allow, since the time goes into moving memory.
    histograms = np.zeros((len(dense), *shape), _type_of_sum([part for _, part in parts]))
    for own_leaves, part in parts:
        for slot, histogram in zip(np.searchsorted(dense, own_leaves), part, strict=True):
            np.add(histograms[slot], histogram, out=histograms[slot], casting="unsafe")
    return Shipment(leaves, narrowed(counts), dense, histograms, row_leaves, rows, labels)


def _type_of_sum(parts: list[Array]) -> np.dtype[Any]:
    if any(part.dtype.kind == "i" for part in parts):
        return np.dtype(np.int64)
    return narrowed(np.array([sum(int(part.max(initial=0)) for part in parts)], np.int64)).dtype


def unpack(
    shipments: Iterable[Shipment], target: Target, layout: RowLayout, slot_of_node: Array, histograms: Array
) -> None:
    """Adds to the histograms of the leaves that have a slot. Rows wait for more, since many count faster than few."""
    waiting: list[tuple[Array, Array, Array]] = []

    def count_waiting() -> None:
        rows, labels, leaves = map(np.concatenate, zip(*waiting, strict=True))
        grouped = GroupedRows.of(rows, labels, leaves.astype(np.int32), slot_of_node, len(histograms))
        target.add_to_histograms(grouped, layout, histograms)
        waiting.clear()

    for shipment in shipments:
        slots = slot_of_node[shipment.dense_leaves]
        if np.array_equal(slots, np.arange(len(histograms))):
            # Spares two copies.
            histograms += shipment.histograms
        else:
            histograms[slots[slots != NO_SLOT]] += shipment.histograms[slots != NO_SLOT]
        if len(shipment.rows):
            waiting.append((shipment.rows, shipment.labels, shipment.row_leaves))
        if sum(rows.nbytes for rows, _, _ in waiting) >= COUNTED_BYTES_AT_ONCE:
            count_waiting()
    if waiting:
        count_waiting()
