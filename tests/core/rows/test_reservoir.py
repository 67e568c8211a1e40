import itertools
import math
import pickle

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest

from incdt_core import TreeClassifier
from incdt_core.learners.registry import resolve_settings
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir
from incdt_core.runtime.hashing import row_hashes
from incdt_core.store.versions import ModelStore
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_schemas.errors import InputError
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_transforms import Sample
from support.command import refuse, succeed, train
from support.learning import learnt
from support.tables import write


def numbered(rows):
    return pa.table({"row": np.arange(rows)})


def is_uniform(times_chosen, seeds, sample_rows):
    """A two-sided chi-square test at 0.1%, by Wilson and Hilferty's cube root. Draws are without replacement."""
    rows = len(times_chosen)
    share, degrees = sample_rows / rows, rows - 1
    statistic = ((times_chosen - seeds * share) ** 2).sum() / (seeds * share * (1 - share)) * degrees / rows
    return abs((statistic / degrees) ** (1 / 3) - 1 + 2 / (9 * degrees)) / math.sqrt(2 / (9 * degrees)) < 3.29


def sharded(table, size, seed, bounds, files=False):
    merged = Reservoir(size)
    for number, (start, stop) in enumerate(itertools.pairwise(bounds)):
        shard = Reservoir(size)
        shard.expect(table.num_rows, table.schema)
        place = (number, range(stop - start)) if files else (0, range(start, stop))
        shard.offer(table[start:stop], row_hashes(seed, *place))
        merged.merge(shard)
    return merged


@pytest.mark.parametrize("bounds", [(0, 200), (0, 1, 4, 20, 190, 200)])
def test_every_row_of_a_sorted_table_is_equally_likely(bounds):
    table, size = numbered(200), ReservoirSize(rows=20)
    samples = [sharded(table, size, seed, bounds, files=True).table["row"].to_numpy() for seed in range(600)]
    assert is_uniform(np.bincount(np.concatenate(samples), minlength=200), 600, 20)


def test_the_test_of_uniformity_sees_equal_shares_from_unequal_shards():
    random = np.random.default_rng(0)
    samples = [[*random.choice(80, 10, False), *(80 + random.choice(120, 10, False))] for _ in range(600)]
    assert not is_uniform(np.bincount(np.concatenate(samples)), 600, 20)


@pytest.mark.parametrize("size", ["0", "1", "70", "900", "5000", "10B", "2KB", "20KB", "1MB"])
def test_any_cut_and_order_gives_the_lowest_hashes_that_fit(size):
    random, size = np.random.default_rng(1), ReservoirSize.parse(size)
    texts = ["é" * length if length else None for length in random.integers(0, 30, 1000)]
    table, hashes = pa.table({"row": np.arange(1000), "text": texts}), row_hashes(3, 0, range(1000))
    expected, spent = [], 0
    for row in np.argsort(hashes):
        spent += 8 + 8 + 4 + len((texts[row] or "").encode())
        if spent <= size.bytes and len(expected) < size.rows:
            expected.append({"row": row, "text": texts[row]})

    assert sharded(table, size, 3, (0, 1000)).table.to_pylist() == expected
    assert sharded(table, size, 3, (0, 3, 50, 51, 700, 1000)).table.to_pylist() == expected
    one_by_one = Reservoir(size)
    for count, row in enumerate(random.permutation(1000)):
        one_by_one.offer(table[row : row + 1], hashes[row : row + 1])
        if count == 300:
            one_by_one = Reservoir.from_bytes(size, pickle.loads(pickle.dumps(one_by_one)).to_bytes())
    assert (one_by_one.table.to_pylist(), one_by_one.offered) == (expected, 1000)


def test_a_column_may_widen():
    reservoir = Reservoir(ReservoirSize(rows=9))
    for at, (number, name) in enumerate([(None, 1), (True, "a"), (2.5, None)]):
        reservoir.offer(pa.table({"number": [number], "name": [name]}), np.array([at], np.uint64))
    assert reservoir.table.to_pydict() == {"number": [None, 1.0, 2.5], "name": ["1", "a", None]}


def test_a_damaged_file_is_refused():
    with pytest.raises(InputError, match="damaged"):
        Reservoir.from_bytes(ReservoirSize(rows=9), b"ARROW1")


def customers(rows):
    random = np.random.default_rng(2)
    label = pa.array(random.integers(2, size=rows), mask=random.random(rows) < 0.1)
    email = [f"{row}@example.org" for row in range(rows)]
    return pa.table({"id": np.arange(rows), "email": email, "x": random.random(rows), "secret": label, "label": label})


def stored_sample(model):
    store = ModelStore(model)
    return pyarrow.feather.read_table(store.path(store.current_version(), RESERVOIR_FILE))


@pytest.mark.parametrize("rows", [600, 30_000])
def test_training_keeps_one_sample_for_any_shards_row_groups_or_order(tmp_path, monkeypatch, rows):
    monkeypatch.setattr("incdt_schemas.sources.table._LEAST_TASK_CELLS", rows // 5)
    table, samples = customers(rows), []
    for number, options in enumerate([("--shards", 1), ("--shards", 5), ("--keep-order",), ("--learner", "c45")]):
        for name, part in (("a", table[:100]), ("b", table[100:])):
            write(tmp_path / f"data{number}/{name}.parquet", part, row_group_size=rows // (1 + 6 * number))
        model = tmp_path / f"model{number}"
        train(tmp_path / f"data{number}", model, "--id", "id", "--ignore", "secret", *options, reservoir=200)
        samples.append(stored_sample(model))
    assert samples[0].column_names == ["label", "x", "_row_hash"]
    assert (samples[0].num_rows, samples[0]["label"].null_count) == (200, 0)
    assert all(sample.equals(samples[0]) for sample in samples)


@pytest.mark.parametrize("stop", [40, 9500])
def test_the_sample_goes_on_from_a_stored_version(tmp_path, stop):
    table = customers(12_000).select(["label", "x", "email"])
    train(write(tmp_path / "all.parquet", table), tmp_path / "whole", reservoir="3KB")
    for options in ((), ("--keep-order",)):
        train(write(tmp_path / "first.parquet", table[:stop]), tmp_path / "part", *options, reservoir="3KB")
        store = ModelStore(tmp_path / "part")
        online = OnlineLearner.resume(store.trained(store.manifest()))
        for batch in table[stop:].to_batches(700):
            online.learn(batch)
        assert online.reservoir().table.equals(stored_sample(tmp_path / "whole").drop_columns("_row_hash"))


def test_the_sample_can_be_switched_off_or_deleted(tmp_path):
    data = write(tmp_path / "data.parquet", customers(500))
    train(data, tmp_path / "off", reservoir="off")
    train(data, tmp_path / "off", "--keep-order", reservoir="off")
    TreeClassifier(reservoir="off").partial_fit(customers(500), "label").save(tmp_path / "off")
    succeed("retrain", write(tmp_path / "later.parquet", customers(400)), "--model", tmp_path / "off", "--no-promote")
    assert not list((tmp_path / "off").rglob("*.arrow"))
    train(data, tmp_path / "model")
    (file,) = (tmp_path / "model").rglob(f"binned-{RESERVOIR_FILE}")
    file.unlink()
    succeed("evaluate", data, "--model", tmp_path / "model")
    store = ModelStore(tmp_path / "model")
    online = OnlineLearner.resume(store.trained(store.manifest()))
    online.learn(customers(50).drop_null())
    assert online.reservoir().table.num_rows == customers(50).drop_null().num_rows
    assert not online.reservoir().holds_all(online.rows)


def test_the_latest_rows_lose_their_identifiers_after_the_warm_up():
    table = customers(14_000).select(["label", "x", "email"])
    stored = learnt(table[:10_000], "hoeffding").trained()
    recent = pa.ipc.open_stream(stored.raw_rows[RECENT_ROWS_FILE]).read_all()
    assert recent["email"].null_count == recent.num_rows == 8192
    resumed = OnlineLearner.resume(stored)
    resumed.learn(table[10_000:])
    assert resumed.trained().raw_rows == learnt(table, "hoeffding").trained().raw_rows


@pytest.mark.parametrize("size", ["-1", "many", "5XB", "1.5", ""])
def test_a_bad_size_is_refused(tmp_path, size):
    assert "5MB" in refuse("train", "x", "--label", "y", "--model", tmp_path, "--set", f"reservoir={size}")
    assert resolve_settings({"label": "y", "reservoir": 0}).reservoir == "off"


def sampled_by_beam(path, batches, size, seed=0):
    with beam.Pipeline("FnApiRunner") as pipeline:
        sample = pipeline | beam.Create(batches) | Sample(size, seed=seed)
        sample | beam.Map(lambda table: pyarrow.feather.write_feather(table, path))
    return pyarrow.feather.read_table(path)["row"].to_pylist()


def test_the_transform_ignores_order_and_tells_equal_batches_apart(tmp_path):
    path, batches = str(tmp_path / "sample"), numbered(1000).to_batches(90)
    sample = sampled_by_beam(path, batches, 100)
    assert len(set(sample)) == 100
    assert 400 < np.mean(sample) < 600
    assert sampled_by_beam(path, [pa.concat_batches([batch]) for batch in reversed(batches)], "1600B") == sample
    assert sampled_by_beam(path, batches, 100, seed=1) != sample
    assert len(set(sampled_by_beam(path, [numbered(1000)] * 10, 100))) > 80
