import json
import signal
import subprocess
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from incdt_core import load_model
from incdt_core.store.versions import ModelStore
from incdt_schemas.storage import files
from support.command import command_line, run, run_process, succeed, train
from support.tables import generated, write

ROUNDS = {"head_rows": 20_000, "round_growth": 1}


@pytest.mark.parametrize(
    "options",
    [["--learner", "hoeffding"], ["--learner", "vfdt", "--set", "leaves=naive-bayes"], ["--memory", "150KB"]],
    ids=["hoeffding", "vfdt", "tight budget"],
)
@pytest.mark.slow
def test_one_model_for_any_shards_threads_and_row_groups(tmp_path, monkeypatch, options):
    # More rows than the profile reads, so that its windows take part.
    table, versions = generated("customers", 160_000, churn_rate=0.2), []
    for shards, row_group_size in [(1, 10**6), (3, 3001), (5, 50_000)]:
        monkeypatch.setenv("INCDT_THREADS", str(shards))
        for number, part in enumerate([table[:100_000], table[100_000:]]):
            write(tmp_path / f"in-{shards}" / f"{number}.parquet", part, row_group_size=row_group_size)
        facts = train(tmp_path / f"in-{shards}", tmp_path / "m", "--shards", shards, *options, **ROUNDS)
        assert (facts["rows"], facts["rounds"]) == (160_000, 3)
        assert facts["class_rows"] == [table["label"].to_pylist().count(name) for name in facts["classes"]]
        versions.append(ModelStore(tmp_path / "m").trained(ModelStore(tmp_path / "m").manifest()))
    assert len({version.model.fingerprint for version in versions}) == 1
    assert versions[0].model.tree.node_count > 9
    for name, array in versions[0].state.items():
        assert all(np.array_equal(array, other.state[name]) for other in versions[1:]), name


def test_a_footers_statistics_spare_reading_and_change_nothing(tmp_path, monkeypatch):
    from incdt_core.training.tables.profile import ProfileStep

    random, rows = np.random.default_rng(0), 140_000
    flag, is_late = random.random(rows) < 0.5, np.arange(rows) > rows - 1000
    settled = {"flag": flag, "count": random.integers(-2, 5, rows), "constant": np.ones(rows, np.uint8)}
    read_in_full = {
        "late value": flag + 2 * is_late,
        "late middle": np.where(is_late, 1, 2 * flag),
        "late gap": pa.array(flag, mask=is_late),
        "many": random.integers(0, 300, rows),
    }
    table, profiles, profiled = pa.table({**settled, **read_in_full, "label": flag}), ProfileStep._samples, []
    monkeypatch.setattr(
        ProfileStep,
        "_samples",
        lambda step, names, windows: (
            profiled.extend(names * (len(windows) > 1 and step.job.is_draft)) or profiles(step, names, windows)
        ),
    )
    for has_statistics in True, False:
        path = write(tmp_path / "t.parquet", table, write_statistics=has_statistics, row_group_size=50_000)
        train(path, tmp_path / str(has_statistics), head_rows=70_000, round_growth=1)
    assert sorted(profiled) == sorted([*read_in_full, *read_in_full, *settled])
    assert load_model(tmp_path / "True").encoding.model_dump() == load_model(tmp_path / "False").encoding.model_dump()


def test_histograms_hold_every_row_of_every_round(tmp_path):
    random = np.random.default_rng(0)
    x, label = random.integers(0, 9, 50_000), random.integers(0, 3, 50_000)
    path = write(tmp_path / "t.parquet", {"x": x, "label": label})
    train(path, tmp_path / "m", "--shards", 4, head_rows=5000, round_growth=1, root_evidence=1000)
    store, expected = ModelStore(tmp_path / "m"), np.zeros((1, 10, 3), int)
    np.add.at(expected, (0, x + 1, label), 1)
    assert np.array_equal(store.trained(store.manifest()).state["histograms"], expected)


def test_the_seed_decides_the_rounds(customers, tmp_path):
    prints = [
        train(customers, tmp_path, "--seed", seed, head_rows=9000, round_growth=3)["fingerprint"] for seed in (1, 2, 1)
    ]
    assert prints[0] == prints[2] != prints[1]


def test_csv_gives_the_tree_of_its_parquet_twin(customers, customers_model, tmp_path):
    pyarrow.csv.write_csv(pq.read_table(customers), tmp_path / "t.csv")
    facts = train(tmp_path / "t.csv", tmp_path / "m", "--id", "customer_id")
    assert facts["fingerprint"] == load_model(customers_model).fingerprint
    kinds = {"signed_up": "date", "paid_late": "boolean", "age": "number", "month": "category"}
    assert kinds.items() <= facts["columns"].items()


@pytest.mark.parametrize("options", [[], ["--keep-order"]], ids=["rounds", "ordered"])
def test_rows_without_a_label_are_skipped_and_counted(tmp_path, options):
    x = np.arange(900.0) % 7
    label = [None if at % 9 == 0 else np.nan if at % 9 == 1 else float(value > 3) for at, value in enumerate(x)]
    facts = train(
        write(tmp_path / "t.parquet", {"x": x, "label": label}), tmp_path / "m", *options, head_rows=450, round_growth=1
    )
    assert (facts["rows"], facts["skipped_rows"], sum(facts["class_rows"])) == (700, 200, 700)
    assert facts["classes"] == [0, 1]


def test_the_summary_says_what_was_left_out_and_beam_stays_quiet(customers, tmp_path):
    table = pq.read_table(customers)[::6]
    table = table.append_column("tags", [[["a"]] * len(table)]).append_column("country", [["NL"] * len(table)])
    path = write(tmp_path / "shop=1" / "t.parquet", table)
    outcome = run_process("train", path, "--label", "label", "--model", tmp_path / "m", "--", "--runner=DirectRunner")
    assert outcome.status == 0
    for said in [
        "5,000 rows",
        "customer_id: nearly every row",
        "tags: it is nested",
        "country: it is constant",
        "shop: it is a partition key",
    ]:
        assert said in outcome.out
    assert {line.partition(":")[0] for line in outcome.err.splitlines()} == {"surveying", "reading", "learning"}
    assert "rows/s" in outcome.err
    assert not (tmp_path / "m.private").exists()


def test_options_override_set_which_overrides_the_config_file(customers, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(
        'label = "label"\nlearner = "vfdt"\ncolumns = ["age", "plan"]\ntau = 0.2\ndelta = 0.1\nseed = 1\n'
    )
    arguments = ["--config", config, "--set", "tau=0.3", "--set", "seed=2", "--seed", 3, "--categorical", "age"]
    facts = succeed("train", customers, "--model", tmp_path / "m", *arguments)
    assert facts["columns"] == {"plan": "category", "age": "category"}
    assert facts["settings"]["seed"] == 3
    assert {"tau": 0.3, "delta": 0.1, "n_min": 300}.items() <= facts["settings"]["learner_settings"].items()


def test_a_config_file_names_a_class_in_its_own_type(tmp_path):
    (tmp_path / "run.toml").write_text("positive = false\n")
    path = write(tmp_path / "t.parquet", {"x": np.arange(100), "label": np.arange(100) > 80})
    assert train(path, tmp_path / "m", "--config", tmp_path / "run.toml")["positive"] is False


def test_where_limits_the_partitions_and_the_ledger_lists_their_files(customers, tmp_path):
    pq.write_to_dataset(pq.read_table(customers), tmp_path / "t", partition_cols=["month"])
    facts = train(
        tmp_path / "t",
        tmp_path / "m",
        "--where",
        "month>=2026-05",
        "--categorical",
        "month",
        "--work-dir",
        tmp_path / "w",
    )
    assert (facts["rows"], facts["columns"]["month"]) == (10_000, "category")
    ledger = ModelStore(tmp_path / "m").manifest().training.ledger
    assert [(entry.number, entry.rows, entry.checksum) for entry in ledger] == [
        (at, 5000, files.checksum(str(path))) for at, path in enumerate(sorted((tmp_path / "t").glob("*-0[56]/*")))
    ]
    assert not list((tmp_path / "w").iterdir())


def test_a_sampling_rate_restores_the_populations_probabilities(tmp_path):
    table = generated("customers", 150_000)
    is_kept = pc.or_(pc.equal(table["label"], "churned"), np.random.default_rng(0).random(len(table)) < 0.02)
    facts = train(
        write(tmp_path / "t.parquet", table.filter(is_kept)), tmp_path / "m", "--sampling-rate", "stayed=0.02"
    )
    # Churners are the commoner class of the sample, but the rarer one of the population.
    assert facts["positive"] == "churned"
    assert load_model(tmp_path / "m").predict_proba(table)[:, 0].mean() == pytest.approx(0.03, abs=0.005)


def test_validation_is_stored_and_equals_evaluate(customers, tmp_path):
    held_out = write(tmp_path / "v.parquet", generated("customers", 5000, seed=1))
    train(customers, tmp_path / "m", "--validation", held_out)
    evaluated = succeed("evaluate", held_out, "--model", tmp_path / "m")
    stored = succeed("describe", "--model", tmp_path / "m")["metrics"]["validation"]
    assert [stored[key] for key in ("rows", "auc", "log_loss")] == [
        evaluated[key] for key in ("rows", "auc", "log_loss")
    ]


def kill_when(process, folder, pattern):
    while not list(folder.glob(pattern)):
        assert process.poll() is None, "the run ended before it could be killed"
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL


@pytest.mark.slow
def test_a_killed_run_resumes_and_ends_with_the_same_tree(customers, tmp_path):
    options = [customers, "--label", "label", "--set", "head_rows=3000", "--set", "round_growth=0.3"]
    unbroken = succeed("train", *options, "--model", tmp_path / "unbroken")
    model = tmp_path / "killed"
    for shards, moment in [(1, "records/profile.json"), (2, "carried/2/0"), (3, "snapshots/5")]:
        command = command_line("train", *options, "--model", model, "--shards", shards)
        kill_when(
            subprocess.Popen(command, stderr=subprocess.DEVNULL), model.with_suffix(".private"), f"_work/*/{moment}"
        )
    # The encoded rows of the head are wiped, so only a run that goes on from its last round can succeed.
    (work,) = model.with_suffix(".private").glob("_work/*")
    (chunk,) = json.loads((work / "records" / "chunks.json").read_text())["chunks"]
    content = (work / "rows" / chunk["name"]).read_bytes()
    head_bytes = len(content) // 30_000 * chunk["rows_by_round"][0]
    (work / "rows" / chunk["name"]).write_bytes(bytes(head_bytes) + content[head_bytes:])

    outcome = run("train", *options, "--model", model, "--json")
    assert "Resuming" in outcome.err
    resumed = json.loads(outcome.out)
    assert [resumed[key] for key in ("fingerprint", "rows", "version")] == [unbroken["fingerprint"], 30_000, 1]


@pytest.mark.parametrize("shards", [1, 2])
def test_one_shard_resumes_from_its_last_saved_round(customers, tmp_path, monkeypatch, shards):
    from incdt_core.training.tables import rounds
    from incdt_core.training.tables.rounds import Round

    options = [
        customers,
        "--label",
        "label",
        "--memory",
        "100KB",
        "--set",
        "head_rows=3000",
        "--set",
        "round_growth=0.6",
    ]
    succeed("train", *options, "--model", tmp_path / "unbroken")
    advance, started = Round.note, []

    def fail_once(self, *arguments):
        started.append(self.number)
        if started == [1, 2, 3]:
            raise OSError("the worker died")
        advance(self, *arguments)

    monkeypatch.setattr(rounds, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(Round, "note", fail_once)
    assert run("train", *options, "--model", tmp_path / "m").status == 1
    succeed("train", *options, "--model", tmp_path / "m", "--shards", shards)
    assert started == [1, 2, 3, 3, 4, 5]
    resumed, unbroken = (
        store.trained(store.manifest()) for store in map(ModelStore, [tmp_path / "m", tmp_path / "unbroken"])
    )
    assert resumed.training.curve == unbroken.training.curve
    assert all(np.array_equal(array, unbroken.state[name]) for name, array in resumed.state.items())


@pytest.mark.slow
def test_a_run_in_order_resumes_from_its_last_save(tmp_path, monkeypatch):
    from incdt_core.training.in_order.online_learner import OnlineLearner
    from incdt_core.training.tables import in_order

    path = write(tmp_path / "t.parquet", generated("customers", 170_000), row_group_size=60_000)
    unbroken = train(path, tmp_path / "unbroken", "--keep-order")
    learn, learnt, failures = OnlineLearner.learn, [], []

    def fail_once(self, batch, hashes):
        if self.rows >= 100_000 and not failures:
            failures.append(self.rows)
            raise OSError("the worker died")
        learn(self, batch, hashes)
        learnt.append(batch.num_rows)

    monkeypatch.setattr(in_order, "_LEAST_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(in_order, "_LEARNING_TIME_A_SAVE", 0)
    monkeypatch.setattr(OnlineLearner, "learn", fail_once)
    failed = run("train", path, "--label", "label", "--model", tmp_path / "m", "--keep-order")
    assert (failed.status, "the worker died" in failed.err) == (1, True)
    resumed = train(path, tmp_path / "m", "--keep-order")
    assert (resumed["fingerprint"], resumed["rows"]) == (unbroken["fingerprint"], 170_000)
    # Nothing is saved within one of the learning curve's windows.
    assert 170_000 <= sum(learnt) <= 172_000
    curves = [ModelStore(tmp_path / name).manifest().training.curve for name in ("m", "unbroken")]
    assert curves[0] == curves[1]
