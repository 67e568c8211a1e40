"""The stages of a round, each on its own, against a count of every row."""

import numpy as np

from incdt_core.learners.registry import resolve_settings
from incdt_core.statistics.counting import GroupedRows
from incdt_core.statistics.routing import CellTests, route
from incdt_core.statistics.shipments import slots_of, unpack
from incdt_core.training.tables import rounds
from incdt_core.training.tables.checkpoints import Checkpoint
from incdt_core.training.tables.job import Plan
from incdt_pipelines.jobs import train as train_job
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.table import Table
from incdt_transforms.stages.placement import Placement, place_of
from incdt_transforms.stages.rounds import CountedCoder, CountRows, MergeCounts
from support.command import train

SETTINGS = {"head_rows": 8000, "round_growth": 1}


class StoredCell:
    """State on a runner that ends a bundle after every element."""

    def __init__(self):
        self.stored, self.writes = None, 0

    def read(self):
        return self.stored and CountRows.STATISTICS.coder.decode(self.stored)

    def write(self, value):
        self.stored, self.writes = CountRows.STATISTICS.coder.encode(value), self.writes + 1

    def clear(self):
        self.stored = None


def check_round(round_, monkeypatch):
    job, (checkpoint, _) = round_.job, Checkpoint.load(round_.job, round_.number - 1)
    tree, block_count, rows = checkpoint.learner().growing, checkpoint.block_count, round_.rows.read()
    active, counts = tree.active_leaves(), np.zeros_like(tree.counts)
    slot_of_node = slots_of(active, tree.node_count)
    expected = np.zeros((len(active), job.encoding.code_offsets[-1], 2), np.int64)
    leaves = route(rows.cells, CellTests.of(job.layout, tree.column, tree.right_codes), tree.left_child)
    np.add.at(counts, (leaves, rows.targets), 1)
    grouped = GroupedRows.of(rows.cells, rows.targets, leaves, slot_of_node, len(active))
    tree.target.add_to_histograms(grouped, job.layout, expected)

    monkeypatch.setattr(rounds, "rounds_done", lambda _: 0)
    monkeypatch.setattr(rounds, "_PORTION_BYTES", 4000)
    counter, merger, coder, cell = CountRows(round_, Placement(3)), MergeCounts(round_), CountedCoder(), StoredCell()
    by_block = [[] for _ in range(block_count)]
    for portions in round_.deal(7):
        for portion in reversed(portions):
            for key, counted in counter.process((0, portion), cell):
                by_block[place_of(key)].append(coder.decode(coder.encode(counted)))
        assert cell.stored is None
    assert cell.writes > 7
    totals = [
        merger.merge_accumulators(
            [merger.merge_accumulators(parts[:3]), merger.add_input(parts[3], parts[4]), *parts[5:]]
        ).shipment
        for parts in by_block
    ]
    found, found_counts = np.zeros_like(expected), np.zeros_like(counts)
    unpack(totals, tree.target, job.layout, slot_of_node, found)
    for total in totals:
        found_counts[total.leaves] = total.counts
    assert np.array_equal(found, expected) and np.array_equal(found_counts, counts)
    # Some leaves came as rows, and have been given histograms on the way.
    loose_before = sum(len(part.shipment.rows) for parts in by_block for part in parts)
    assert loose_before > sum(len(total.rows) for total in totals) > 0


def test_stored_state_and_any_grouping_of_the_shards_give_the_counts_of_all_rows(customers, tmp_path, monkeypatch):
    checked = []

    def check_first(job):
        with monkeypatch.context() as patch:
            checked.append(check_round(rounds.Round(job, 1), patch))

    monkeypatch.setattr(train_job, "remove_spent_files", check_first)
    train(customers, tmp_path, "--id", "customer_id", "--shards", 3, **SETTINGS)
    assert checked


def test_small_rounds_on_one_worker_and_large_ones_in_shards_give_the_same_tree(customers, tmp_path, monkeypatch):
    alone, spread, deal = train(customers, tmp_path, **SETTINGS), [], rounds.Round.deal
    monkeypatch.setattr(rounds, "_CELLS_WORTH_A_CLUSTER", 150_000)
    monkeypatch.setattr("incdt_pipelines.jobs.runner.Runner._default_shards", lambda _: 2)
    monkeypatch.setattr(rounds.Round, "deal", lambda self, shards: spread.append(self.number) or deal(self, shards))
    assert train(customers, tmp_path, **SETTINGS)["fingerprint"] == alone["fingerprint"]
    assert (alone["rounds"], spread) == (2, [2])


def test_boosting_passes_through_stored_state_and_the_shuffle_in_any_order(customers, tmp_path, monkeypatch):
    checked = []

    def check_first(job):
        round_, cell, coder = rounds.Round(job, 2), StoredCell(), CountedCoder()
        checkpoint, snapshot = Checkpoint.load(job, 1)
        by_block = [[] for _ in range(checkpoint.block_count)]
        with monkeypatch.context() as patch:
            patch.setattr(rounds, "rounds_done", lambda _: 0)
            patch.setattr(rounds, "_PORTION_BYTES", 20_000)
            for portion in (portion for portions in reversed(round_.deal(5)) for portion in reversed(portions)):
                for key, counted in CountRows(round_, Placement(1)).process((0, portion), cell):
                    by_block[key].append(coder.decode(coder.encode(counted)))
        totals = [MergeCounts(round_).merge_accumulators(parts).shipment for parts in by_block]
        whole = snapshot.counted(round_.rows)
        found = type(whole).merged(totals[::-1], whole.most_rows).in_order()
        assert cell.writes and len(totals) == 3 and whole.sums.by_leaf.any() and whole.ceiling < np.inf
        assert whole.sums.histograms.any()
        np.testing.assert_equal(found, whole)
        checked.append(job)

    monkeypatch.setattr(train_job, "remove_spent_files", check_first)
    settings = {"learner": "boosted", "learning_rate": 0.4, "head_rows": 4000, "round_growth": 2}
    train(customers, tmp_path, "--id", "customer_id", "--shards", 3, **settings)
    assert checked


def test_boosted_shares_rounds_that_would_be_too_small_for_one_tree(customers, monkeypatch):
    monkeypatch.setattr(rounds, "_CELLS_WORTH_A_CLUSTER", 500_000)
    table = Table.open(find_inputs([str(customers)]).files)
    plans = (
        Plan.of(resolve_settings({"label": "label", "learner": name, "head_rows": 15_000, "round_growth": 1}), table)
        for name in ("hoeffding", "boosted")
    )
    assert list(map(rounds.small_rounds, plans)) == [1, 0]
