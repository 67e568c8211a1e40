"""The stages without Beam, behind a runner that repeats, reorders and loses what it carries."""

import itertools
import random
import time
import uuid

import numpy as np
import pyarrow as pa
import pytest

from incdt_core.features.revision import Revision
from incdt_core.learners.registry import resolve_settings
from incdt_core.rows.labelled import Rows
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.streams import planner
from incdt_core.training.streams.inbox_learner import InboxLearner
from incdt_core.training.streams.job import PCOLLECTION, StreamJob
from incdt_core.training.streams.merger import Merger
from incdt_core.training.streams.messages import Assignment, Pooled, Tick
from incdt_core.training.streams.planner import Planner
from incdt_core.training.streams.shard import Shard
from incdt_core.training.streams.sources.inbox import write_to_inbox
from incdt_core.training.streams.stream_learner import StreamLearner
from incdt_schemas.errors import InputError
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.storage import files, local_disk
from support.streams import predictions, put, rows


class KilledError(Exception):
    pass


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(planner, "_TICK_SECONDS", 0.002)
    # Or a slow machine would publish less often.
    monkeypatch.setattr("incdt_core.training.streams.merger._WORKING_TIME_A_PUBLISH", 0)


def new_run(folder, name="model", settings=None, **options):
    job = StreamJob(
        run=uuid.uuid4().hex,
        source=str(folder / "input"),
        model=str(folder / name),
        settings=resolve_settings({"label": "label", "id": "id"} | (settings or {})),
        private=str(folder / f"{name}.private" / "stream"),
        dead_letters=str(folder / name / "dead-letters"),
        dead_records=str(folder / f"{name}.private" / "stream" / "dead-letters"),
        output=str(folder / f"{name}-output"),
        keep=("id",),
        **{"idle_seconds": 0, "poll_seconds": 0} | options,
    )
    job.take_over()
    return job


def drive(job, chance=None, pools=None):
    """With `chance`, messages are shuffled and repeated, and each stage now and then loses its memory.

    The shards' state then goes back to a checkpoint. `pools` is given the number of units in each pool.
    """
    pools = [] if pools is None else pools
    plan, shard, merger, carried = Planner(job), Shard(job), Merger(job), []
    held = checkpoint = dict.fromkeys(range(job.shards))
    while not plan.is_finished:
        while message := plan.step():
            carried.append(message)
            if isinstance(message, Tick):
                break
        works, held = [], dict(held)
        for message in carried:
            for key in held if isinstance(message, Tick) else [message.unit.shard]:
                outgoing, held[key] = shard.take(message, held[key])
                works += outgoing
            if chance and chance.random() < 0.2:
                checkpoint = dict(held)
        pools.extend(len(work.works) for work in works if isinstance(work, Pooled))
        carried = [message for message in carried if chance and chance.random() < 0.2]
        for work in chance.sample(works, len(works)) if chance else works:
            if chance and not job.status().is_finished and not isinstance(work, Tick) and chance.random() < 0.06:
                merger = Merger(job)
            merger.receive(work)
        if chance and chance.random() < 0.05:
            plan, shard, held = Planner(job), Shard(job), checkpoint
    return job.store.manifest()


def fill(folder, table, files_count):
    size = table.num_rows // files_count
    for at in range(files_count):
        put(folder / "input" / f"{at:03d}.parquet", table.slice(at * size, size))


def unbroken(job, table):
    online = OnlineLearner(job.settings, table.schema.names[1:-1])
    online.learn(table)
    return online.model()


def assert_predicted_once_and_before_learning(job, count):
    output = predictions(job.output).sort_by("id")
    assert output["id"].to_pylist() == list(range(count))
    for group in output.drop_null().group_by("model_version").aggregate([("id", "min")]).to_pylist():
        assert job.store.manifest(group["model_version"]).training.rows <= group["id_min"]


def test_one_shard_gives_the_model_of_an_unbroken_run_whatever_the_runner_does(tmp_path):
    table = rows(0, 12_000)
    fill(tmp_path, table, 6)
    job = new_run(tmp_path, keep_versions=1000)
    manifest = drive(job, random.Random(0))
    assert manifest.training.rows == 12_000
    assert manifest.fingerprint == unbroken(job, table).fingerprint
    assert [entry.rows for entry in manifest.training.ledger] == [2000] * 6
    assert_predicted_once_and_before_learning(job, 12_000)


@pytest.mark.slow
def test_a_kill_at_any_write_loses_and_repeats_nothing(tmp_path, monkeypatch):
    table = rows(0, 600, numbers=2)
    put(tmp_path / "input/a.csv", table[:300])
    put(tmp_path / "input/b.parquet", table[300:])
    write, expected = local_disk.writing, None
    for fatal_write in itertools.count():
        job, writes = new_run(tmp_path, f"model-{fatal_write}", keep_versions=1000), itertools.count()

        def writing(*arguments, writes=writes, fatal_write=fatal_write, **options):
            if next(writes) == fatal_write:
                raise KilledError
            return write(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(local_disk, "writing", writing)
            try:
                drive(job)
                break
            except KilledError:
                pass
        manifest = drive(new_run(tmp_path, f"model-{fatal_write}", keep_versions=1000))
        expected = expected or unbroken(job, table).fingerprint
        assert (manifest.training.rows, manifest.fingerprint) == (600, expected)
        assert_predicted_once_and_before_learning(job, 600)
    assert fatal_write > 20


def test_shards_count_every_row_once_through_revisions_and_new_classes(tmp_path, monkeypatch):
    # A pool needs two of a shard's units between ticks, on a slow machine too.
    monkeypatch.setattr(planner, "_TICK_SECONDS", 0.1)
    table = rows(0, 40_000)
    late = np.arange(40_000) >= 14_000
    # Constant during the warm-up, and then the only sign of a class that the warm-up never saw.
    moving = np.where(late, np.random.default_rng(1).random(40_000), 0)
    label = np.where(moving > 0.8, "late", table["label"].to_numpy())
    table = table.drop_columns("label").append_column("moving", [moving]).append_column("label", [label])
    fill(tmp_path, table, 8)
    raw = {"reservoir": "20KB"}
    sharded, single = new_run(tmp_path, "sharded", raw, shards=3, keep_versions=1000), new_run(tmp_path, "single", raw)
    manifest, reference = drive(sharded, random.Random(0), pools := []), drive(single)
    assert 2 in pools
    model = sharded.store.model(manifest)
    assert manifest.fingerprint != reference.fingerprint
    assert model.tree.counts[0].tolist() == np.unique(label, return_counts=True)[1].tolist()
    assert (model.predict(table.filter(moving > 0.81))["prediction"].to_numpy() == "late").mean() > 0.95
    assert_predicted_once_and_before_learning(sharded, 40_000)
    ours, theirs = (
        Reservoir.from_bytes(ReservoirSize.parse("20KB"), job.store.read(stored, RESERVOIR_FILE))
        for job, stored in ((sharded, manifest), (single, reference))
    )
    assert ours.offered == theirs.offered == 40_000
    assert ours.table.num_rows > 100
    assert ours.table == theirs.table


@pytest.mark.parametrize("is_revised", [False, True])
def test_merged_counts_equal_a_count_of_each_row(is_revised):
    table = rows(0, 20_000).drop_columns("id")
    online = OnlineLearner(resolve_settings({"label": "label", "bins": 64}), table.schema.names[:-1])
    online.learn(table[:9000])
    learner, (encoding, *_) = online._learning
    tree, new = learner.growing, table[9000:]
    new_rows = Rows(encoding, encoding.values(new), np.array(encoding.label.positions(new["label"])))
    expected = np.zeros((tree.node_count, encoding.code_offsets[-1], 2), np.int64)
    for values, codes, label in zip(new_rows.values.T, new_rows.codes, new_rows.labels, strict=True):
        node = 0
        while (column := tree.column[node]) >= 0:
            by_code = np.unpackbits(tree.right_codes[node], bitorder="little")[codes[column]]
            node = tree.left_child[node] + (
                by_code if encoding.categorical[column] else values[column] > tree.threshold[node]
            )
        expected[node, encoding.code_offsets[:-1] + codes, label] += 1
    snapshot, revision = learner.open_snapshot(), Revision(encoding, encoding)
    counted = snapshot.counted(snapshot.coded(new_rows, 0))
    assert len(counted.dense_leaves) and len(counted.row_leaves)
    if is_revised:
        moved = encoding.columns[0].replace(edges=(0.5,))
        revision = Revision(encoding, encoding.replace(columns=(moved, *encoding.columns[1:])))
        learner.revise(revision)
        expected = revision.histograms(expected)
    leaves, before, learner.test_leaves = tree.active_leaves(), learner.state()["histograms"], lambda *_: None
    learner.take(counted, revision)
    assert np.array_equal(learner.state()["histograms"] - before, expected[leaves])
    assert tree.rows_seen == 20_000


def test_a_column_may_change_its_type_at_any_row():
    stamp = pa.array([1], pa.timestamp("s"))
    samples = [
        *(pa.array([value]) for value in (2**60 + 1, 1.5, True, "x", None)),
        *(pa.array([1], each) for each in (pa.date32(), pa.time32("s"), pa.decimal128(5, 2))),
        stamp,
        stamp.cast(pa.timestamp("ns", "Europe/Paris")),
    ]
    for pair in itertools.permutations(samples, 2):
        learner = StreamLearner(resolve_settings({"label": "label"}), [])
        for at, cells in enumerate(pair):
            learner.take(pa.table({"label": [at], "a": cells}), np.array([at], np.uint64), [])
        assert learner.model().tree.counts[0].tolist() == [1, 1]


def test_a_stream_that_was_taken_over_stops_before_it_publishes(tmp_path):
    fill(tmp_path, rows(0, 1000), 1)
    first = new_run(tmp_path)
    plan, shard, merger = Planner(first), Shard(first), Merger(first)
    work = shard.work(next(message for message in iter(plan.step, 0) if message and not isinstance(message, Tick)))
    second = new_run(tmp_path)
    with pytest.raises(InputError, match="Another job"):
        merger.receive(work)
    assert drive(second).training.rows == 1000
    assert predictions(second.output).num_rows == 1000


def test_old_versions_are_pruned_but_not_one_that_an_open_unit_names(tmp_path):
    fill(tmp_path, rows(0, 4000), 1)
    job = new_run(tmp_path, keep_versions=1, publish_seconds=0)
    plan, shard, merger = Planner(job), Shard(job), Merger(job)
    while not plan.is_finished:
        messages = [message for message in (plan.step() for _ in range(3)) if message]
        for message in messages:
            if not isinstance(message, Tick):
                assert message.unit.version in (None, *job.store.versions())
                message = shard.work(message)
            merger.receive(message)
    # The one before stays for a rollback.
    assert job.store.versions() == [job.store.current_version() - 1, job.store.current_version()]
    assert job.store.current_version() > 3
    assert job.log.unit(1) is None


def test_units_shrink_to_fit_large_records(tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "_MOST_UNIT_BYTES", 100_000)
    table = rows(0, 1000)
    put(tmp_path / "input/a.jsonl", table.append_column("note", pa.array(["x" * 1000] * 1000)))
    job = new_run(tmp_path)
    assert drive(job).training.rows == 1000
    assert len(files.list_files(job.output)) >= 1 + 750 * 1000 // 100_000


def test_a_pool_that_overlaps_what_was_learnt_is_dropped_and_its_other_unit_comes_again(tmp_path, monkeypatch):
    fill(tmp_path, rows(0, 10_000), 1)
    drive(new_run(tmp_path, shards=2))
    put(tmp_path / "input/later.parquet", rows(10_000, 4000))
    monkeypatch.setattr(planner, "_MOST_UNIT_BYTES", 20_000)
    job = new_run(tmp_path, shards=2)
    plan, shard, merger = Planner(job), Shard(job), Merger(job)
    first, second, third, fourth = (plan.assign(merger.status) for _ in range(4))
    (pool,), _ = shard.take(third, shard.take(first, None)[1])
    for message in (shard.work(first), pool, shard.work(second), shard.work(fourth)):
        merger.receive(message)
    assert merger.status.unit == second.unit.number
    again = plan.assign(merger.status)
    assert (again.unit, again.is_repeat) == (third.unit, True)
    while again:
        merger.receive(shard.work(again))
        again = plan.assign(merger.status)
    merger.flush()
    model, state = job.store.model(job.store.manifest()), job.store.trained(job.store.manifest()).state
    assert model.tree.counts[0].sum() == 14_000
    assert state["histograms"].any()


def test_a_slow_store_still_gets_units_between_the_ticks(tmp_path, monkeypatch):
    fill(tmp_path, rows(0, 1000), 1)
    job, read = new_run(tmp_path), local_disk.read
    plan, _ = Planner(job), Merger(job)
    monkeypatch.setattr(
        local_disk, "read", lambda *arguments: time.sleep(5 * planner._TICK_SECONDS) or read(*arguments)
    )
    assert any(isinstance(plan.step(), Assignment) for _ in range(2))


def test_an_inbox_file_is_learnt_once_however_often_it_is_offered_and_only_if_it_is(tmp_path):
    job = new_run(tmp_path).replace(source=PCOLLECTION, idle_seconds=None)
    first, second, _ = (next(write_to_inbox(job, [rows(start, 1000)])) for start in (0, 1000, 2000))
    for names in ([first, first], [second, first], [first, second]):
        # Each learner is lost with rows that it has not published.
        learner = InboxLearner(job)
        for name in names:
            learner.learn(name)
    learner.merger.flush()
    assert job.store.manifest().training.rows == 2000
    assert len(files.list_files(job.watched_folder)) == 1
    assert predictions(job.output)["id"].to_pylist() == list(range(2000))


def test_a_wide_streams_warm_up_is_as_short_as_a_tables(monkeypatch):
    monkeypatch.setattr("incdt_core.training.in_order.schedule._RECENT_CELLS", 1500)
    table = rows(0, 400).select(["label", "x0", "x1", "x2", "c0"])
    learner = StreamLearner(resolve_settings({"label": "label"}), [])
    learner.take(table, np.arange(400, dtype=np.uint64), [])
    assert not learner.is_warming_up
