"""What a tree predicts, as far as growing it is concerned.

A target turns each row's label into int64 *channels*, which are summed by node and by code. Sums of integers merge
exactly in any order. The code that grows a tree, ships its histograms and keeps it in its budget reads those sums only
through a `Target`.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from incdt_core.features.row_layout import RowLayout
from incdt_core.models.tree_builder import raked, smoothed
from incdt_core.runtime.compilation import kernel
from incdt_core.statistics.counting import GroupedRows, count_classes, count_groups
from incdt_core.statistics.splits import SQUARED_ERROR, WEIGHTED_ENTROPY, ColumnGains, Splits, column_gains, fill_splits
from incdt_core.statistics.weighted import WeightedSums
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding


class Target(Protocol):
    """`sums` are int64 [nodes, channels], and `histograms` are int64 [slots, codes, channels]."""

    channel_count: Any
    # On each side of a split.
    least_rows: int

    def add_to_nodes(self, labels: Array, nodes: Array, sums: Array) -> None:
        """Adds each row to the sums of its node."""

    def add_to_histograms(self, grouped: GroupedRows, layout: RowLayout, histograms: Array) -> None: ...

    def rows(self, sums: Array) -> Array:
        """int64 [nodes]: how many rows were added."""

    def is_mixed(self, sums: Array) -> Array:
        """bool [nodes]: whether the rows differ in their labels, so that a split could gain anything."""

    def promise(self, leaves: Array, sums: Array, counted_since: Array, rows_seen: int) -> Array:
        """float64 [leaves]: each leaf's share of the rows times its error. The highest keep their histograms."""

    def telling_rows(self, sums: Array) -> Array:
        """[nodes]: the rows that tell where a split would gain. Of classes, those that the node gets wrong."""

    def are_possible(self, sums: Array) -> bool:
        """Whether rows could have given these stored sums."""

    def scored(self, parent: Array, sums: Array, smoothing: float, rakes: bool) -> tuple[Array, Array]:
        """A finished tree's counts and scores. Each node's sums include those of the nodes below it.

        With `rakes`, the scores of classes allow for the rows that stand above a node.
        """

    def gains(self, histograms: Array, slots: Array, dropped: Array, encoding: Encoding, criterion: int) -> ColumnGains:
        """The best split of every column that is not dropped, for the histograms in `slots`."""
        return column_gains(histograms, slots, dropped, *self._search(encoding, criterion))

    def fill_splits(self, histograms: Array, slots: Array, encoding: Encoding, criterion: int, splits: Splits) -> None:
        """Completes `splits`, whose columns are chosen, with each test and its children's sums."""
        fill_splits(histograms, slots, *self._search(encoding, criterion), splits)

    def _search(self, encoding: Encoding, criterion: int) -> tuple[Array, Array, int, int]:
        """A rule chooses the criterion only for plain counts."""
        if not encoding.label.is_plain:
            criterion = SQUARED_ERROR if encoding.label.regression else WEIGHTED_ENTROPY
        return encoding.code_offsets, encoding.categorical, criterion, self.least_rows


@dataclass(frozen=True)
class Weighted(WeightedSums, Target):
    least_rows: int = 1


@dataclass(frozen=True)
class Damped(Weighted):
    """Searches the channels of the damped weights alone, a leaf at a time so that it copies little."""

    def gains(self, histograms: Array, slots: Array, dropped: Array, encoding: Encoding, criterion: int) -> ColumnGains:
        parts = (
            Weighted.gains(self, self._damped(histograms[at]), np.arange(len(at)), dropped[at], encoding, criterion)
            for at in np.split(slots, max(len(slots), 1))
        )
        return ColumnGains(*map(np.concatenate, zip(*parts, strict=True)))

    def fill_splits(self, histograms: Array, slots: Array, encoding: Encoding, criterion: int, splits: Splits) -> None:
        for at, (slot, column) in enumerate(zip(slots, splits.column, strict=True)):
            own = Splits(*(array[at : at + 1] for array in splits))
            own = own._replace(child_counts=np.zeros((1, 2, self.width), np.int64))
            super().fill_splits(self._damped(histograms[[slot]]), np.arange(1), encoding, criterion, own)
            cells = histograms[slot, encoding.code_offsets[column] : encoding.code_offsets[column + 1]]
            is_right = np.unpackbits(splits.right_codes[at], bitorder="little")[: len(cells)] > 0
            splits.child_counts[at] = cells[~is_right].sum(axis=0), cells[is_right].sum(axis=0)

    def _damped(self, histograms: Array) -> Array:
        return np.ascontiguousarray(histograms[..., : self.width])


@dataclass(frozen=True)
class Classes(Target):
    """A channel for each class, which counts the class's rows. Labels are int32 positions of classes."""

    channel_count: int
    least_rows: int = 1

    def add_to_nodes(self, labels: Array, nodes: Array, sums: Array) -> None:
        count_classes(labels, nodes, sums)

    def add_to_histograms(self, grouped: GroupedRows, layout: RowLayout, histograms: Array) -> None:
        count_groups(grouped, layout, histograms)

    def rows(self, sums: Array) -> Array:
        return sums.sum(axis=1, dtype=np.int64)

    def is_mixed(self, sums: Array) -> Array:
        return np.count_nonzero(sums, axis=1) > 1

    def promise(self, leaves: Array, sums: Array, counted_since: Array, rows_seen: int) -> Array:
        return _promise(leaves, sums, counted_since, rows_seen)

    def telling_rows(self, sums: Array) -> Array:
        return self.rows(sums) - sums.max(axis=1)

    def are_possible(self, sums: Array) -> bool:
        return bool(sums.min(initial=0) >= 0)

    def scored(self, parent: Array, sums: Array, smoothing: float, rakes: bool) -> tuple[Array, Array]:
        return sums, smoothed(parent, raked(parent, sums) if rakes else sums, smoothing)


def target_of(encoding: Encoding, least_rows: int = 1) -> Target:
    """Its splits leave at least `least_rows` on each side."""
    label = encoding.label
    if label.is_plain:
        return Classes(encoding.class_count, least_rows)
    return (Damped if label.is_damped else Weighted)(label, least_rows)


@kernel
def _promise(leaves: Array, counts: Array, counted_since: Array, rows_seen: int) -> Array:
    promise = np.empty(len(leaves))
    for at in range(len(leaves)):
        rows, majority = 0, 0
        for label in range(counts.shape[1]):
            rows += counts[leaves[at], label]
            majority = max(majority, counts[leaves[at], label])
        promise[at] = (rows - majority) / max(rows_seen - counted_since[leaves[at]], 1)
    return promise
