"""Growing, shipping and the budget read a label's sums only through its target. A target for amounts shows that."""

import numpy as np
import pyarrow as pa
from sklearn.tree import DecisionTreeRegressor

from incdt_core.features.binning import encode_rows
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.hoeffding.leaf_counts import TreeSnapshot
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.budget import Budget
from incdt_core.statistics.grower import Grower
from incdt_core.statistics.head import Head
from incdt_core.statistics.routing import CellTests, route
from incdt_core.statistics.shipments import slots_of, unpack
from incdt_core.statistics.slots import Slots
from incdt_core.statistics.splits import NO_SPLIT, ColumnGains
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label

COLUMNS = [Column(name=name, kind="number", source_kind="number", edges=np.arange(0.5, 9).tolist()) for name in "abc"]
ENCODING = Encoding(label=Label.of("label", pa.int8(), []), columns=COLUMNS)
LAYOUT = RowLayout.plain(ENCODING.code_offsets)


class Amounts:
    """The channels are rows and the sum of their whole amounts."""

    channel_count = 2

    def add_to_nodes(self, labels, nodes, sums):
        np.add.at(sums, nodes, np.column_stack([np.ones_like(labels), labels]))

    def add_to_histograms(self, grouped, layout, histograms):
        for histogram, start, stop in zip(histograms, grouped.starts, grouped.stops, strict=True):
            for row in grouped.order[start:stop]:
                histogram[layout.offsets[:-1] + grouped.rows[row]] += [1, grouped.labels[row]]

    def rows(self, sums):
        return sums[:, 0].astype(np.int64)

    def is_mixed(self, sums):
        return sums[:, 0] > 1

    def gains(self, histograms, slots, dropped, encoding, criterion):
        best = [[self._search(histograms[slot], column)[0] for column in range(len(COLUMNS))] for slot in slots]
        return ColumnGains(np.array(best), None, None, None, None, None)

    def fill_splits(self, histograms, slots, encoding, criterion, splits):
        for at, slot in enumerate(slots):
            _, code, splits.child_counts[at] = self._search(histograms[slot], splits.column[at])
            splits.last_left_code[at] = code
            splits.right_codes[at] = np.packbits(np.arange(256) > code, bitorder="little")

    def _search(self, histogram, column):
        left = histogram[LAYOUT.offsets[column] : LAYOUT.offsets[column + 1]].cumsum(axis=0)
        sides = np.stack([left, left[-1] - left], axis=1)
        explained = (sides[..., 1] ** 2 / np.maximum(sides[..., 0], 1)).sum(axis=1)
        code = explained.argmax()
        return explained[code] - explained[-1], code, sides[code]


class SplitsFromRows:
    criterion = 0

    def rows_until_test(self, rows, phase):
        return 200

    def choose(self, gains, leaves, dropped, phase):
        return np.where(gains.gain.max(axis=1) > 0, gains.gain.argmax(axis=1), NO_SPLIT), gains.gain.max(axis=1)


def test_a_target_of_amounts_grows_the_regression_tree_of_scikit_learn_and_ships_its_negative_sums():
    random = np.random.default_rng(0)
    values = random.integers(0, 10, (3, 2000)).astype(np.float64)
    amounts = (100 * values[0] * (values[1] - 6) + random.normal(0, 200, 2000)).astype(np.int64)
    codes = encode_rows(ENCODING, values)
    grower = Grower(ENCODING, Amounts(), SplitsFromRows(), Budget(10**6, 100, 600))
    head = Head(codes, amounts, LAYOUT, grower)

    tree = head.tree
    rows, sums = tree.counts[route(codes, CellTests.of(LAYOUT, tree.column, tree.right_codes), tree.left_child)].T
    peer = DecisionTreeRegressor(min_samples_split=200, random_state=0).fit(values.T, amounts)
    assert tree.node_count == peer.tree_.node_count > 15
    assert np.allclose(sums / rows, peer.predict(values.T))

    leaves = tree.active_leaves()
    expected, _ = head.statistics(leaves)
    merged = np.zeros_like(expected)
    snapshot, rows = TreeSnapshot(tree, grower, LAYOUT), Rows(ENCODING, values, amounts)
    shipments = [snapshot.counted(snapshot.coded(rows[part], 0)) for part in np.s_[:100, 100:]]
    unpack(shipments, tree.target, LAYOUT, slots_of(leaves, tree.node_count), merged)
    assert len(shipments[0].rows) and len(shipments[1].dense_leaves) and expected.min() < 0
    assert np.array_equal(merged, expected)


def test_slots_grow_without_harm_to_whoever_holds_their_histograms():
    slots = Slots(np.array([0]), np.full((1, 4, 2), 7), np.zeros((1, 2), np.bool_), node_count=1000)
    held = slots.histograms[0]
    slots.give(np.arange(1, 1000), most=1000)
    assert (held == 7).all()
    assert slots.histograms.sum(axis=(1, 2))[slots.of_node].tolist() == [56] + [0] * 999
