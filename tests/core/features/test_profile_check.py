"""Values that the profile's windows miss, and signal in a column's tails."""

import numpy as np
import pyarrow as pa
import pytest

from incdt_core import TreeClassifier
from incdt_core.features.bin_edges import cuts
from incdt_core.training.tables.encode import EncodeStep
from support import command
from support.tables import write
from support.ways import as_sharded_stream, in_order, in_rounds, night_by_night, positive_scores

ROWS = 600_000
# Between two windows, also when the table is learnt in two nights.
RUN = slice(402_900, 405_900)


def with_a_run(kind, run=RUN):
    random = np.random.default_rng(0)
    labels, inside = random.random(ROWS) < 0.1, random.random(run.stop - run.start)
    labels[run] = inside > 0.5
    outside, values = {
        "text": (np.full(ROWS, "web", object), np.where(inside > 0.5, "fraud", "fine")),
        "many names": (random.choice(["web", "shop"], ROWS).astype(object), (inside * 300).astype(int).astype(str)),
        "missing elsewhere": (np.full(ROWS, np.nan), inside),
        "beyond a flag": (random.integers(0, 2, ROWS), 2 + (inside > 0.5)),
        "between two values": (random.choice([0.0, 1000.0], ROWS), 400 + inside),
        "beyond the range": (random.random(ROWS), 5 + inside),
    }[kind]
    outside[run] = values
    return pa.table({"c": outside, "x": random.integers(0, 3, ROWS), "label": labels})


def accuracy(estimator, table):
    return ((positive_scores(estimator, table) > 0.5) == table["label"].to_numpy()).mean()


@pytest.mark.parametrize(
    "kind", ["text", "many names", "missing elsewhere", "beyond a flag", "between two values", "beyond the range"]
)
@pytest.mark.some_cases
def test_values_of_one_run_of_rows_are_learnt(kind, tmp_path):
    table = with_a_run(kind)
    estimator = in_rounds(table, tmp_path)
    assert accuracy(estimator, table[RUN]) > 0.85
    assert not any("left out" in notice for notice in estimator.notices_)


@pytest.mark.parametrize("kind", ["text", "missing elsewhere"])
@pytest.mark.parametrize("learn", [in_order, as_sharded_stream])
@pytest.mark.slow
def test_a_run_between_two_revisions_is_learnt(kind, learn, tmp_path):
    run = slice(270_000, 310_000)
    table = with_a_run(kind, run)
    assert accuracy(learn(table, tmp_path), table[run]) > 0.85


def test_a_retraining_learns_a_run_among_its_new_rows(tmp_path):
    table = with_a_run("text", run := slice(402_500, 404_700))
    assert accuracy(night_by_night(table, tmp_path, nights=2), table[run]) > 0.95


def test_every_day_of_a_sorted_table_gets_a_bin_in_one_pass_and_a_fair_sample_needs_no_second(monkeypatch, tmp_path):
    random, day, passes = np.random.default_rng(0), np.arange(ROWS) // 3000, []
    columns = {"amount": random.lognormal(0, 2, ROWS), "visits": random.poisson(3, ROWS), "day": day}
    columns |= {"shop": random.zipf(3, ROWS).astype(str), "label": (day == 134) | (random.random(ROWS) < 0.1)}
    tasks = EncodeStep.tasks
    monkeypatch.setattr(EncodeStep, "tasks", lambda step: passes.append(step.name) or tasks(step))
    estimator, table = in_rounds(pa.table(columns), tmp_path), pa.table(columns)
    assert passes == ["DraftEncode"]
    assert positive_scores(estimator, table.filter(day == 134)).mean() > 0.95


@pytest.mark.slow
def test_a_second_pass_gives_one_fingerprint_for_any_shards_and_row_groups(tmp_path):
    table, found = with_a_run("beyond a flag"), set()
    for shards, row_group in (1, ROWS), (3, 9001):
        path = write(tmp_path / f"{shards}/rows.parquet", table, row_group_size=row_group)
        facts = command.train(path, tmp_path / "model", "--shards", shards, head_rows=400_000)
        found.add(facts["fingerprint"])
        assert facts["rows"] == ROWS
    assert found == {TreeClassifier(head_rows=400_000).fit(table, "label").model_.fingerprint}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("learn", [in_rounds, in_order])
def test_one_row_in_a_thousand_at_either_end_gets_its_own_score(sign, learn, tmp_path):
    random = np.random.default_rng(0)
    amount = random.lognormal(0, 2, 300_000)
    in_tail = amount > np.quantile(amount, 0.999)
    table = pa.table({"amount": sign * amount, "label": random.random(len(amount)) < np.where(in_tail, 0.9, 0.2)})
    assert positive_scores(learn(table, tmp_path), table.filter(in_tail)).mean() > 0.7


@pytest.mark.parametrize("seed", range(20))
def test_cuts_never_pass_the_number_of_bins(seed):
    random = np.random.default_rng(seed)
    values, bins = random.lognormal(0, 2, random.integers(10, 30_000)).round(seed % 4), random.integers(2, 256)
    lower, upper = cuts(values, np.ones(len(values)), bins)
    assert len(lower) < bins
    assert (lower < upper).all() and (upper[:-1] <= lower[1:]).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_rows_from_before_a_column_filled_count_as_missing(sign):
    table = with_a_run("missing elsewhere", slice(50_000, 70_000))[:70_000]
    table = table.set_column(0, "c", pa.array(sign * table["c"].to_numpy()))
    scores = positive_scores(in_order(table, None), table)
    assert scores[:50_000].mean() == pytest.approx(0.1, abs=0.05)
    assert ((scores > 0.5) == table["label"].to_numpy())[50_000:].mean() > 0.95
