"""What `retrain` learns, and from which files."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from incdt_core import TreeClassifier, load_model
from incdt_core.learners.registry import LEARNERS
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.store.versions import ModelStore
from incdt_schemas.records.reservoir_size import ReservoirSize
from support.command import refuse, run, succeed, train
from support.days import Nights, day, replaced
from support.exemptions import TWO_CLASS_LEARNERS
from support.streams import put
from support.tables import write

IN_ROUNDS = {"head_rows": 2000}


def stored(folder, version=None):
    store = ModelStore(folder)
    return store.trained(store.manifest(version))


def reservoir_of(folder):
    return Reservoir.from_bytes(ReservoirSize(), stored(folder).raw_rows[RESERVOIR_FILE])


def test_only_new_files_are_learnt_also_after_a_move(nights, tmp_path, monkeypatch):
    monkeypatch.setattr("incdt_pipelines.jobs.checksums._BYTES_WORTH_A_PIPELINE", 0)
    nights.start()
    assert (nights.retrain()["status"], ModelStore(nights.model).versions()) == ("nothing new", [1])
    nights.data = nights.data.rename(tmp_path / "moved")
    assert nights.retrain()["status"] == "nothing new"

    new = nights.add(replaced(day(1, 500), "label", [None] * 20 + day(1, 500)["label"].to_pylist()[20:]))
    shutil.copy(new, nights.data / "z-copy.parquet")
    result = nights.retrain()
    assert (result["rows"], result["skipped_rows"], result["new_files"]) == (2480, 20, [str(new)])
    ledger = stored(nights.model).training.ledger
    assert [(entry.number, entry.path) for entry in ledger] == [
        (0, str(nights.data / "day-001.parquet")),
        (1, str(new)),
    ]

    nights.add(day(2).slice(0, 0))
    assert nights.retrain()["status"] == "nothing new"
    (nights.data / "day-004.csv").write_text("amount,plan,noise,label\n")
    assert nights.retrain()["status"] == "nothing new"


def test_new_content_at_a_learnt_path_is_refused_unless_its_rows_are_new(nights):
    nights.start()
    write(nights.data / "day-001.parquet", day(1))
    assert "--rows-are-new" in refuse(*nights.retrain_arguments())
    assert nights.retrain("--rows-are-new")["rows"] == 4000
    assert nights.retrain()["status"] == "nothing new"


def test_a_young_tree_is_regrown_from_raw_rows_into_the_tree_of_one_training(nights, tmp_path):
    nights.start(day(0, 60), reservoir="16MB")
    for seed in (1, 2):
        nights.add(day(seed))
        retrained = nights.retrain()
    assert retrained["fingerprint"] == train(nights.data, tmp_path / "at-once", reservoir="16MB")["fingerprint"]
    assert reservoir_of(nights.model).table == reservoir_of(tmp_path / "at-once").table


@pytest.mark.parametrize("head_rows", [2000, 4000], ids=["going on", "regrowing, then rounds"])
@pytest.mark.slow
def test_one_result_for_any_shards_and_row_groups(tmp_path, head_rows):
    results = []
    for shards, row_group_size in ((1, None), (3, 700)):
        nights = Nights(tmp_path / str(shards))
        nights.start(head_rows=head_rows, round_growth=0.8, reservoir=2500)
        write(nights.data / "next.parquet", day(1, 5000), row_group_size=row_group_size)
        results.append(nights.retrain("--shards", shards))
    first, second = results
    assert first["rounds"] > 1
    assert (first["rows"], sum(first["class_rows"])) == (7000, 7000)
    assert (first["fingerprint"], first["drift"]) == (second["fingerprint"], second["drift"])
    assert first["gate"]["comparison"] == pytest.approx(second["gate"]["comparison"])
    train(nights.data, tmp_path / "at-once", reservoir=2500)
    assert reservoir_of(nights.model).table == reservoir_of(tmp_path / "at-once").table


def test_rows_reach_the_leaf_that_scores_them_although_the_bins_moved(nights):
    nights.start(**IN_ROUNDS)
    before = stored(nights.model)
    new = day(1, 3000)
    new = replaced(new, "amount", np.where(np.arange(3000) % 2, new["amount"].to_numpy(), -new["amount"].to_numpy()))
    nights.add(new)
    nights.retrain("--set", "gate_metric=none")
    after = stored(nights.model)
    assert after.model.encoding.columns[0].edges[0] < 0 < before.model.encoding.columns[0].edges[0]
    assert after.state["revised_at"][0] == 2000

    old, grown = (GrowingTree.from_arrays(each.state, each.model.encoding) for each in (before, after))

    def rows_below(node):
        children = () if grown.column[node] < 0 else (grown.left_child[node], grown.left_child[node] + 1)
        return grown.counts[node].sum() + sum(map(rows_below, children))

    scores, tree = before.model.predict_proba(new)[:, 0], before.model.tree
    numbers = np.concatenate(old.breadth_first_levels())
    assert tree.is_leaf.sum() > 2
    for leaf in np.flatnonzero(tree.is_leaf):
        gained = rows_below(numbers[leaf]) - old.counts[numbers[leaf]].sum()
        assert gained == np.count_nonzero(scores == tree.probabilities[leaf, 0])


@pytest.mark.parametrize("learner", [name for name in LEARNERS if name not in TWO_CLASS_LEARNERS])
@pytest.mark.some_cases
def test_every_learner_learns_a_new_category_and_class(nights, learner):
    nights.start(learner=learner, **IN_ROUNDS)
    new = day(1, 4000)
    is_new = np.arange(4000) % 2 == 0
    new = replaced(new, "plan", np.where(is_new, "gold", new["plan"].to_pylist()))
    new = replaced(new, "label", np.where(is_new, "maybe", new["label"].to_pylist()))
    nights.add(new)
    result = nights.retrain()
    assert (result["status"], result["rows"], result["classes"]) == ("promoted", 6000, ["maybe", "no", "yes"])
    predicted = np.array(load_model(nights.model).predict(new)["prediction"].to_pylist())
    assert np.mean((predicted == "maybe") == is_new) > 0.95


@pytest.mark.parametrize("command", [["retrain"], ["stream", "--stop-after-idle", 0]], ids=["retrain", "stream"])
def test_an_estimator_takes_the_same_arrays_after_more_learning(nights, command):
    cells = np.random.default_rng(0).random((2000, 3))
    labels = cells[:, 2] > 0.5
    TreeClassifier(ignore=[0]).fit(cells[:1000], labels[:1000]).save(nights.model)
    label = nights.run("describe")["label"]
    nights.add({f"x{at}": cells[1000:, at] for at in range(3)} | {label: labels[1000:]})
    assert nights.run(*command, nights.data)["rows"] == 2000
    assert TreeClassifier.load(nights.model).score(cells, labels) > 0.95


def test_learning_in_order_goes_on_as_if_it_had_never_stopped(nights, tmp_path):
    nights.start(day(0, 9000), keep_order=True)
    nights.add(day(1, 4000))
    assert nights.retrain()["fingerprint"] == train(nights.data, tmp_path / "at-once", keep_order=True)["fingerprint"]


@pytest.mark.parametrize("options", [["--shards", 2], ["--keep-order"]], ids=["sharded", "in order"])
def test_a_version_that_a_stream_made_is_retrained(nights, options):
    put(nights.data / "first.parquet", day(0, 12_000))
    streaming = ["--label", "label", "--set", "head_rows=2000", "--stop-after-idle", 0.2, *options]
    streamed = nights.run("stream", nights.data, *streaming)["version"]
    nights.add(day(1))
    result = nights.retrain("--set", "keep_versions=1")
    assert (result["rows"], result["files"], result["drift"]["rows"]) == (14_000, 2, 2000)
    assert result["gate"]["collapse"]["passed"]
    nights.add(day(2))
    nights.retrain()
    assert streamed in ModelStore(nights.model).versions()


def test_columns_that_were_empty_or_constant_are_learnt_once_they_move(nights):
    flat = day(0).append_column("late", pa.nulls(2000)).append_column("level", pa.array([1.0] * 2000))
    nights.start(replaced(flat, "label", np.random.default_rng(0).choice(["no", "yes"], 2000)), **IN_ROUNDS)
    random = np.random.default_rng(1)
    late, level = random.choice(["a", "b"], 6000), random.random(6000)
    moved = day(1, 6000).append_column("late", pa.array(late)).append_column("level", pa.array(level))
    nights.add(replaced(moved, "label", np.where((late == "a") & (level > 0.5), "yes", "no")))
    result = nights.retrain()
    assert {"late", "level"} <= set(load_model(nights.model).columns)
    assert result["notices"] == []
    assert {shift["before"]["name"] for shift in result["drift"]["columns"] if shift["level"] == "large"} == {
        "late",
        "level",
    }


def test_a_new_column_is_learnt_and_a_lost_or_retyped_one_refused(nights):
    nights.start()
    for table, words in [
        (day(1).drop_columns("noise"), 'lost column "noise"'),
        (day(1).drop_columns("label"), 'lost column "label"'),
        (replaced(day(1), "amount", ["high"] * 2000), '"amount" now holds string'),
        (replaced(day(1), "plan", range(2000)), '"plan" now holds int64'),
        (replaced(day(1), "label", [3, 4] * 1000), '"label" now holds int64'),
    ]:
        write(nights.data / "next.parquet", table)
        assert words in refuse(*nights.retrain_arguments())
    assert sorted(path.name for path in nights.model.iterdir()) == [".lock", "current.json", "versions"]
    write(nights.data / "next.parquet", day(1).append_column("age", pa.array(np.arange(2000) % 70)))
    assert "age" in nights.retrain()["columns"]
    nights.add(day(2))
    assert nights.retrain()["rows"] == 6000


def test_text_stays_text_in_a_csv_file_that_looks_like_numbers(nights):
    nights.start(replaced(day(0), "plan", ["01", "x"] * 1000))
    pyarrow.csv.write_csv(replaced(day(1), "plan", ["01"] * 2000), nights.data / "next.csv")
    assert nights.retrain()["rows"] == 4000
    assert load_model(nights.model).encoding.columns[1].categories == ("01", "x")


def test_a_deleted_reservoir_and_a_day_of_one_row_do_no_harm(nights):
    nights.start()
    (nights.model / "versions/000001" / f"binned-{RESERVOIR_FILE}").unlink()
    edges = load_model(nights.model).encoding.columns[0].edges
    nights.add(day(1, 1))
    assert nights.retrain()["rows"] == 2001
    assert load_model(nights.model).encoding.columns[0].edges == edges
    nights.add(day(2))
    assert sum(nights.retrain()["class_rows"]) == 4001


def test_customers_who_return_each_day_do_not_pass_for_evidence(nights):
    random = np.random.default_rng(0)
    columns = {f"x{at}": random.random(3000) for at in range(5)}
    snapshot = pa.table({"id": range(3000), **columns, "label": random.choice(["no", "yes"], 3000)})
    nights.start(snapshot, id="id")
    for month in range(1, 4):
        nights.add(snapshot.take(np.roll(np.arange(3000), month)))
        result = nights.retrain()
    assert (stored(nights.model).training.design_effect, result["nodes"]) == (4, 1)
    assert len([notice for notice in result["notices"] if "rows per id" in notice["text"]]) == 1


def test_full_with_where_makes_a_rolling_window(nights, tmp_path):
    for month in (1, 2):
        write(nights.data / f"month={month}" / "rows.parquet", day(month))
    train(nights.data, nights.model)
    write(nights.data / "month=3" / "rows.parquet", day(3))
    result = nights.retrain("--full", "--where", "month>=2")
    assert (result["rows"], result["files"], result["parent"]) == (4000, 2, 1)
    assert result["drift"]["rows"] == 2000
    assert result["fingerprint"] == train(nights.data, tmp_path / "window", "--where", "month>=2")["fingerprint"]
    assert nights.retrain()["status"] == "nothing new"


def test_evaluate_warns_of_learnt_files_wherever_they_stand(nights, tmp_path):
    nights.start()
    copy, fresh = shutil.copy(nights.data / "day-001.parquet", tmp_path), write(tmp_path / "fresh.parquet", day(1))
    assert succeed("evaluate", copy, fresh, "--model", nights.model)["learnt_files"] == [copy]
    assert "has learnt from" in run("evaluate", nights.data, "--model", nights.model).err
    assert "has learnt from" not in run("evaluate", fresh, "--model", nights.model).err


def test_bad_requests_are_refused_before_any_work(nights):
    nights.add(day(0))
    assert "There is no model" in refuse(*nights.retrain_arguments())
    assert not nights.model.exists()
    train(nights.data, nights.model)
    assert "--full" in refuse(*nights.retrain_arguments("--set", "bins=3"))
    assert "gate_tolerance" in refuse(*nights.retrain_arguments("--set", "gate_tolerance=-1"))
    assert "No file was found" in refuse(*nights.retrain_arguments("--validation", "absent"))
