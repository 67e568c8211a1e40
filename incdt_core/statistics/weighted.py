"""The target for rows that say more than a class: regression targets, or classes with weights.

Labels are float64 [rows, 2], as `Label.outcomes` gives them. The last three channels are the rows, their weights and
their squared weights. Before them stand each class's weight, or the weighted sums of the targets and of their squares.
Each of those two sums is kept in two channels, a coarse and a fine one, so that neither a huge target overflows nor a
small one is lost.

Under very uneven weights a few rows would decide every test, and hide what all the others show. Then the channels come
twice: first with damped weights, by which splits are chosen, and then with the true ones, from which scores are made.
"""

from dataclasses import dataclass

import numpy as np

from incdt_core.features.row_layout import RowLayout
from incdt_core.models.tree_builder import raked
from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.runtime.threads import map_in_threads, weighted_ranges
from incdt_core.statistics.counting import GroupedRows
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.outcomes import MOST_WEIGHT

ROWS, WEIGHT, SQUARED_WEIGHT = -3, -2, -1
REGRESSION_CHANNELS = 7
WEIGHT_UNIT = 2.0**-16
FINE_UNIT, COARSE_UNIT = 2.0**-24, 2.0**8
# A row adds 2^32 at most to a channel, and only the rarest rows come near that.
_LARGEST_PRODUCT = 2.0**40
_LARGEST_SQUARED_WEIGHT = 2.0**20


@dataclass(frozen=True)
class WeightedSums:
    label: Label

    @property
    def width(self) -> int:
        """The channels for one kind of weights."""
        return REGRESSION_CHANNELS if self.label.regression else len(self.label.classes) + 3

    @property
    def channel_count(self) -> int:
        return self.width * (1 + self.label.is_damped)

    def _by_weights(self, labels: Array, sums: Array) -> list[tuple[Array, Array]]:
        """The labels with each kind of weights, and a view of the channels for it."""
        if not self.label.is_damped:
            return [(labels, sums)]
        caps, means = self.label.damping_of(labels[:, 0])
        damped = np.column_stack([labels[:, 0], np.minimum(np.minimum(labels[:, 1], caps) / means, MOST_WEIGHT)])
        return [(damped, sums[..., : self.width]), (labels, sums[..., self.width :])]

    def add_to_nodes(self, labels: Array, nodes: Array, sums: Array) -> None:
        for weighted, channels in self._by_weights(labels, sums):
            _add_to_nodes(weighted, bool(self.label.regression), nodes, channels)

    def add_to_histograms(self, grouped: GroupedRows, layout: RowLayout, histograms: Array) -> None:
        """The layout must be plain."""
        rows, labels, order, starts, stops = grouped
        if self.label.is_damped:
            # A head counts a few leaves at a time, and must not damp the weights of all its rows for each.
            taken = np.concatenate([order[:0], *(order[start:stop] for start, stop in zip(starts, stops, strict=True))])
            rows, labels, order = rows[taken], labels[taken], np.arange(len(taken), dtype=np.int32)
            starts, stops = np.cumsum(stops - starts) - (stops - starts), np.cumsum(stops - starts)
        kinds, is_regression = self._by_weights(labels, histograms), bool(self.label.regression)

        def add(part: slice) -> None:
            groups = starts[part], stops[part]
            for weighted, channels in kinds:
                _add_to_histograms(rows, weighted, is_regression, order, *groups, layout.offsets, channels[part])

        map_in_threads(add, weighted_ranges((stops - starts) * 2 * len(layout.columns)))

    def rows(self, sums: Array) -> Array:
        return sums[:, ROWS].astype(np.int64)

    def weights(self, sums: Array) -> Array:
        return sums[:, WEIGHT] * WEIGHT_UNIT

    def totals(self, sums: Array) -> Array:
        """float64 [nodes, classes] of weights, or [nodes, 2] of the weighted targets and their squares."""
        sums = sums[:, -self.width :]
        if self.label.regression:
            return sums[:, 0:4:2] * COARSE_UNIT + sums[:, 1:4:2] * FINE_UNIT
        return sums[:, :ROWS] * WEIGHT_UNIT

    def errors(self, sums: Array) -> Array:
        """float64 [nodes]: the squared errors around the mean, or the weight of all classes but the heaviest."""
        totals, weights = self.totals(sums), self.weights(sums)
        if self.label.regression:
            return totals[:, 1] - totals[:, 0] ** 2 / np.maximum(weights, WEIGHT_UNIT)
        return weights - totals.max(axis=1)

    def is_mixed(self, sums: Array) -> Array:
        return self.errors(sums) > 0

    def promise(self, leaves: Array, sums: Array, counted_since: Array, rows_seen: int) -> Array:
        return self.errors(sums[leaves]) / np.maximum(rows_seen - counted_since[leaves], 1)

    def telling_rows(self, sums: Array) -> Array:
        rows = self.rows(sums)
        return rows if self.label.regression else rows * self.errors(sums) / np.maximum(self.weights(sums), WEIGHT_UNIT)

    def are_possible(self, sums: Array) -> bool:
        return bool((sums[..., ROWS if self.label.regression else 0 :] >= 0).all())

    def scored(self, parent: Array, sums: Array, smoothing: float, rakes: bool) -> tuple[Array, Array]:
        target, rows, totals = self.label.regression, self.rows(sums), self.totals(sums)
        scores = np.zeros((0, 0))
        for first in range(0, self.channel_count, self.width):
            scores = self._scores(parent, sums[:, first : first + self.width], smoothing, rakes, guide=scores)
        if target:
            return rows[:, np.newaxis], scores * target.scale + target.middle
        # The counts show the classes as the rows had them, before any class's weight.
        found = totals / np.where(self.label.class_weights > 0, self.label.class_weights, 1)
        running = np.cumsum(found, axis=1) / np.maximum(found.sum(axis=1, keepdims=True), 1e-300)
        running[:, -1] = 1
        return np.diff(np.rint(running * rows[:, np.newaxis]), axis=1, prepend=0).astype(np.int64), scores

    def _scores(self, parent: Array, sums: Array, smoothing: float, rakes: bool, guide: Array) -> Array:
        target, totals = self.label.regression, self.totals(sums)
        # The weight of a typical row among those that carry the weight.
        typical = np.maximum(sums[:, SQUARED_WEIGHT], 1) / np.maximum(sums[:, WEIGHT], 1)
        totals = np.ascontiguousarray(totals[:, :1]) if target else totals
        mixes = raked(parent, totals) if rakes and not target else totals
        return _smoothed(parent, mixes, self.weights(sums), typical, smoothing, 0.0 if target else 1.0, guide)


@inlined_kernel
def _fill_parts(value: float, weight: float, is_regression: bool, parts: Array) -> None:
    """What a row adds to each of a target's channels. For a class, its weight stands just before the last three."""
    whole_weight = np.rint(weight / WEIGHT_UNIT)
    parts[ROWS], parts[WEIGHT] = 1, whole_weight
    parts[SQUARED_WEIGHT] = np.rint(min(weight * weight, _LARGEST_SQUARED_WEIGHT) / WEIGHT_UNIT)
    parts[ROWS - 1], product = whole_weight, whole_weight * WEIGHT_UNIT
    for power in range(2 if is_regression else 0):
        product = min(product * value, _LARGEST_PRODUCT)
        coarse = np.rint(product / COARSE_UNIT)
        parts[2 * power], parts[2 * power + 1] = coarse, np.rint((product - coarse * COARSE_UNIT) / FINE_UNIT)


@inlined_kernel
def _add_parts(parts: Array, value: float, is_regression: bool, sums: Array, place: int) -> None:
    if is_regression:
        for channel in range(REGRESSION_CHANNELS):
            sums[place, channel] += parts[channel]
    else:
        sums[place, int(value)] += parts[ROWS - 1]
        for channel in range(ROWS, 0):
            sums[place, channel] += parts[channel]


@kernel
def _add_to_nodes(labels: Array, is_regression: bool, nodes: Array, sums: Array) -> None:
    parts = np.zeros(REGRESSION_CHANNELS, np.int64)
    for row in range(len(nodes)):
        _fill_parts(labels[row, 0], labels[row, 1], is_regression, parts)
        _add_parts(parts, labels[row, 0], is_regression, sums, nodes[row])


@kernel
def _add_to_histograms(
    rows: Array,
    labels: Array,
    is_regression: bool,
    order: Array,
    starts: Array,
    stops: Array,
    offsets: Array,
    histograms: Array,
) -> None:
    parts = np.zeros(REGRESSION_CHANNELS, np.int64)
    for group in range(len(starts)):
        cells = histograms[group]
        for row in order[starts[group] : stops[group]]:
            _fill_parts(labels[row, 0], labels[row, 1], is_regression, parts)
            for column in range(len(offsets) - 1):
                _add_parts(parts, labels[row, 0], is_regression, cells, offsets[column] + rows[row, column])


@kernel
def _smoothed(
    parent: Array, totals: Array, weights: Array, typical: Array, smoothing: float, at_root: float, guide: Array
) -> Array:
    """Means that add `smoothing` typical rows which follow the parent's. The root adds `at_root` even rows.

    A `guide`, unless it is empty, holds the scores under damped weights. The added rows then step as those do.
    """
    scores, prior = np.full(totals.shape, at_root / totals.shape[1]), np.empty(totals.shape[1])
    for node in range(len(parent)):
        added, above, total = (smoothing if node else at_root) * typical[node], parent[node], 0.0
        is_guided = node > 0 and len(guide) > 0
        for channel in range(len(prior)):
            prior[channel] = scores[above, channel]
            if is_guided and at_root:
                prior[channel] *= guide[node, channel] / max(guide[above, channel], 1e-300)
            elif is_guided:
                prior[channel] += guide[node, channel] - guide[above, channel]
            total += prior[channel]
        for channel in range(len(prior) if weights[node] + added else 0):
            of_prior = added * (prior[channel] / total if is_guided and at_root else prior[channel])
            scores[node, channel] = (totals[node, channel] + of_prior) / (weights[node] + added)
    return scores
