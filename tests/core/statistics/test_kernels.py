"""Coding, counting, hashing and scoring, against their plain twins."""

import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

from incdt_core import load_model
from incdt_core.features.binning import encode_rows
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.registry import resolve_settings
from incdt_core.runtime.hashing import id_hashes, row_hashes
from incdt_core.statistics.counting import NO_SLOT, GroupedRows, count_classes, count_groups
from incdt_core.store.versions import ModelStore, Trained
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from support.command import train


@pytest.mark.parametrize("edge_count", [0, 1, 12, 13, 128, 254])
def test_a_numbers_code_counts_the_edges_below_it(edge_count):
    random = np.random.default_rng(0)
    edges = np.sort(random.normal(size=edge_count))
    column = Column(name="x", kind="number", source_kind="number", edges=edges.tolist())
    encoding = Encoding(label=Label.of("label", pa.int8(), ["0"]), columns=[column])
    values = np.concatenate([edges, random.normal(size=700), [np.inf, -np.inf, np.nan]])
    expected = [0 if math.isnan(value) else 1 + sum(edges < value) for value in values]
    assert encode_rows(encoding, values[np.newaxis])[:, 0].tolist() == expected


@pytest.mark.parametrize("threads", ["1", "3", "16"])
@pytest.mark.parametrize("leaf_count", [1, 40])
def test_counts_equal_numpys_on_any_number_of_threads(monkeypatch, threads, leaf_count):
    monkeypatch.setenv("INCDT_THREADS", threads)
    random, offsets = np.random.default_rng(0), np.arange(0, 41 * 5, 5)
    rows = random.integers(0, 5, (60_000, 42), dtype=np.uint8)
    labels, leaves = (random.integers(0, limit, len(rows), dtype=np.int32) for limit in (3, leaf_count))
    slot_of_node = np.where(np.arange(leaf_count) % 7 == 6, NO_SLOT, np.arange(leaf_count)[::-1])
    histograms, counts = np.zeros((leaf_count, offsets[-1], 3), np.int64), np.zeros((leaf_count, 3), np.int64)
    count_classes(labels, leaves, counts)
    count_groups(GroupedRows.of(rows, labels, leaves, slot_of_node, leaf_count), RowLayout.plain(offsets), histograms)

    expected, active = np.zeros_like(histograms), slot_of_node[leaves] != NO_SLOT
    np.add.at(expected, (slot_of_node[leaves[active], None], offsets[:-1] + rows[active, :40], labels[active, None]), 1)
    assert np.array_equal(histograms, expected)
    assert dict(np.ndenumerate(counts)) == Counter(zip(leaves.tolist(), labels.tolist(), strict=True))


def test_the_row_hash_is_the_one_that_the_format_states():
    def mix(state):
        state %= 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    golden, positions = 0x9E3779B97F4A7C15, range(2**33, 2**33 + 5)
    # SplitMix64's first output for seed 0.
    assert mix(golden) == 0xE220A8397B1DCDAF
    assert row_hashes(7, 3, positions).tolist() == [
        mix(mix(mix(7 + golden) + 4 * golden) + (at + 1) * golden) for at in positions
    ]


def test_ids_hash_evenly_and_by_their_text():
    numbers = pa.array(range(20_000))
    hashes = id_hashes(0, numbers)
    assert np.array_equal(hashes[5:], id_hashes(0, numbers.cast(pa.string())[5:]))
    assert len(set(hashes.tolist())) == len(hashes)
    assert stats.kstest(hashes / 2.0**64, "uniform").pvalue > 0.001


def leaf_by_hand(model, row):
    tree, node = model.tree, 0
    while not tree.is_leaf[node]:
        column = model.encoding.columns[tree.column[node]]
        value = row[column.name]
        if value is None:
            branch = tree.missing_branch[node]
        elif column.is_categorical:
            listed = {column.categories[at]: to for at, to in zip(*tree.listed_categories(node), strict=True)}
            branch = listed.get(value, tree.unseen_branch[node])
        else:
            number = (value.toordinal() - 719_163) * 86_400e6 if column.kind == "date" else value
            branch = int(number > tree.threshold[node])
        node = tree.first_child[node] + branch
    return node


def test_raw_values_reach_the_leaves_that_their_codes_were_counted_in(customers, tmp_path):
    train(customers, tmp_path, "--id", "customer_id", head_evidence=0)
    model, table = load_model(tmp_path), pq.read_table(customers)
    leaves = [leaf_by_hand(model, row) for row in table.to_pylist()]
    counts = np.zeros_like(model.tree.counts)
    np.add.at(counts, (leaves, model.encoding.label.positions(table["label"])), 1)
    assert model.tree.node_count > 50
    assert np.array_equal(counts[model.tree.is_leaf], model.tree.counts[model.tree.is_leaf])
    assert np.array_equal(model.predict_proba(table), model.tree.probabilities[leaves])


@pytest.mark.parametrize("learner", ["hoeffding", "vfdt"])
def test_counts_beyond_32_bits_do_not_wrap(tmp_path, learner):
    x = np.arange(8192) % 2
    table = pa.table({"x": x, "label": np.arange(8192) // 2 % 2})
    online = OnlineLearner(resolve_settings({"label": "label", "learner": learner}), ["x"])
    online.learn(table)
    small, scale = online.trained(), 2**22
    state = small.state | {name: small.state[name].astype(np.int64) * scale for name in ("counts", "histograms")}
    store = ModelStore(tmp_path)
    online = OnlineLearner.resume(
        store.trained(store.publish(Trained(small.model, small.training.replace(rows=8192 * scale), state)))
    )
    online.learn(table)
    stored = store.trained(store.publish(online.trained()))
    assert stored.model.tree.counts.tolist() == [[4096 * (scale + 1)] * 2]
    assert stored.state["histograms"].max() == 2048 * (scale + 1) > 2**32
