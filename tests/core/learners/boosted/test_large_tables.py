"""Capacity, further passes and splits by all rows, on tables that are large for their pool."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from incdt_core import TreeClassifier, TreeRegressor
from incdt_core.learners.boosted import passes, snapshot, state
from incdt_core.learners.boosted.gradient_sums import GradientSums, Units
from incdt_core.learners.boosted.leaf_histograms import histograms_of
from incdt_core.learners.boosted.new_trees import NewTrees
from incdt_core.learners.boosted.pool import PoolRows
from incdt_core.models import ensemble_predictor
from incdt_core.models.ensemble import Ensemble
from incdt_core.training.tables import rounds
from incdt_core.training.tables.encoded_rows import StoredRows
from support import command
from support.mixed import mixed
from support.tables import write

PAIRS = (20, 20)
IN_PASSES = {"learner": "boosted", "head_rows": 6000, "passes": 3, "round_growth": 2, "learning_rate": 0.3}


def cells(rows, seed=0, sizes=(12, 12, 12)):
    """Every combination of the columns has a rate of its own."""
    random = np.random.default_rng(seed)
    columns = random.integers(0, sizes, (rows, len(sizes))).T
    chances = expit(np.random.default_rng(99).normal(0, 1.2, sizes)[tuple(columns)])
    return pa.table([*columns, random.random(rows) < chances], [*"abc"[: len(sizes)], "label"]), chances


def excess_loss(estimator, **sizes):
    table, chances = cells(20_000, seed=1, **sizes)
    return log_loss(table["label"], estimator.predict_proba(table)) - log_loss(table["label"], chances)


@pytest.fixture(scope="module", autouse=True)
def short_passes():
    """A small pool would be used up in one of the usual length."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "_BOOSTING_A_PASS", 3.0)
        yield


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write(tmp_path_factory.mktemp("cells") / "rows.parquet", cells(40_000, sizes=PAIRS)[0])


@pytest.fixture(scope="module")
def unbroken(table, tmp_path_factory):
    return command.train(table, tmp_path_factory.mktemp("model"), **IN_PASSES)


@pytest.mark.slow
def test_held_out_rows_give_deep_structure_large_trees_and_noise_small_ones():
    deep = TreeClassifier("boosted").fit(cells(110_000)[0], "label")
    assert np.median(deep.model_.trees.leaf_count) > 100
    # 1,728 rates from 100,000 rows leave about 0.009.
    assert excess_loss(deep) < 0.015
    random = np.random.default_rng(0)
    X = random.normal(size=(110_000, 3))
    noisy = TreeClassifier("boosted").fit(X, random.random(110_000) < expit(0.3 * X[:, 0]))
    assert np.median(noisy.model_.trees.leaf_count) < 12


def test_a_further_pass_lowers_the_loss_and_counts_each_row_once():
    learnt = cells(40_000, sizes=PAIRS)[0]
    twice, thrice = (TreeClassifier(**IN_PASSES | {"passes": most}).fit(learnt, "label") for most in (2, 3))
    assert excess_loss(thrice, sizes=PAIRS) < 0.95 * excess_loss(twice, sizes=PAIRS)
    assert (twice.facts_["passes"], thrice.facts_["passes"]) == (2, 3)
    assert thrice.model_.class_rows.tolist() == np.bincount(learnt["label"].to_numpy()).tolist()
    assert thrice._fitted.trained().state["pool_weights"].sum() == pytest.approx(40_000, rel=0.05)


@pytest.mark.parametrize("shards", [3, pytest.param(5, marks=pytest.mark.thorough)])
def test_passes_give_one_model_for_any_shards(shards, table, unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("INCDT_THREADS", str(shards))
    assert command.train(table, tmp_path, "--shards", shards, **IN_PASSES)["fingerprint"] == unbroken["fingerprint"]


def test_a_pass_scores_only_further_trees_and_needs_no_cached_score(table, unbroken, tmp_path, monkeypatch):
    work, add_scores_of = [], snapshot.add_scores_of

    def noting(tests, codes, *arguments):
        work.append(len(tests.output) * codes.shape[1])
        add_scores_of(tests, codes, *arguments)

    monkeypatch.setattr(snapshot, "add_scores_of", noting)
    monkeypatch.setattr(snapshot, "_COUNTED_BYTES_AT_ONCE", 400_000)
    found, totals = [], []
    for name in "cached", "lost":
        found.append(command.train(table, tmp_path / name, **IN_PASSES)["fingerprint"])
        totals.append(sum(work))
        work.clear()
        monkeypatch.setattr(StoredRows, "cached", lambda _: {})
    assert found == [unbroken["fingerprint"]] * 2
    assert totals[0] < 0.7 * totals[1]


def test_a_killed_run_resumes_after_its_last_pass_and_shows_each(table, unbroken, tmp_path, monkeypatch):
    note, noted = rounds.Round.note, []

    def fail_once(self, *arguments):
        noted.append(self.number)
        if noted == [1, 2, 3, 4]:
            raise OSError("the worker died")
        note(self, *arguments)

    monkeypatch.setattr(rounds, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(rounds.Round, "note", fail_once)
    settings = [part for key, value in IN_PASSES.items() for part in ("--set", f"{key}={value}")]
    failed = command.run("train", table, "--label", "label", "--model", tmp_path, *settings)
    assert failed.status == 1
    assert "pass 2: 40,000 rows" in failed.err
    assert command.train(table, tmp_path, **IN_PASSES)["fingerprint"] == unbroken["fingerprint"]
    assert noted == [1, 2, 3, 4, 4]


@pytest.mark.parametrize("shards", [1, 2])
def test_passes_that_would_not_pay_are_skipped_before_the_gate_judges(shards, tmp_path):
    write(tmp_path / "days/0.parquet", mixed(9000))
    facts = command.train(tmp_path / "days", tmp_path / "model", **IN_PASSES | {"passes": 30})
    assert facts["learner_facts"].get("passes", 1) < 10
    write(tmp_path / "days/1.parquet", mixed(5000, seed=1))
    again = command.succeed("retrain", tmp_path / "days", "--model", tmp_path / "model", "--full", "--shards", shards)
    assert (again["rows"], again["gate"]["passed"]) == (14_000, True)
    assert again["gate"]["comparison"]


def test_all_rows_find_an_effect_that_the_pool_is_too_small_to_show_and_none_in_noise():
    random = np.random.default_rng(0)
    X = random.random((100_000, 8)) < [0.5, 0.1, *[0.05] * 6]
    y = 2 * X[:, 0] + X[:, 1] + random.normal(size=100_000)
    # The pool has too few rows with any flag but the first to make a leaf of them.
    estimator = TreeRegressor("boosted", head_rows=1500, min_leaf_rows=300, learning_rate=0.5).fit(X, y)
    plain, flagged = estimator.predict(np.eye(8, dtype=bool)[[2, 1]])
    assert flagged - plain == pytest.approx(1, abs=0.15)
    assert estimator.model_.used_columns.tolist() == [0, 1]


def test_histograms_equal_sums_over_each_leafs_rows():
    model = TreeClassifier("boosted", max_trees=1, learning_rate=0.2).fit(mixed(3000), "label").model_
    encoding, values = model.encoding, model.encoding.values(mixed(500, seed=1))
    codes = model.codes_of(values[model.used_columns])
    rows = np.zeros((500, 4), np.uint8)
    rows[:, model.used_columns] = codes.T
    gradients, hessians = np.random.default_rng(0).integers(1, 9, (2, 2, 500)).astype(np.float32)
    tests = ensemble_predictor.Tests.of(model.trees, encoding)
    found = histograms_of(tests, encoding, Units(1.0, 1.0, 1.0, 1.0), rows, rows.T.copy(), gradients, hessians)
    expected, lanes = np.zeros_like(found), np.stack([gradients[1], hessians[1], np.ones(500), gradients[1] ** 2], 1)
    places = model.leaves(values[model.used_columns]), rows + np.array(encoding.code_offsets[:-1])
    np.add.at(expected, places, lanes[:, np.newaxis].astype(np.int64))
    assert len(found) > 3 and np.array_equal(found, expected)


def test_trees_that_share_an_error_correct_it_once_between_them():
    model = TreeRegressor("boosted", max_trees=1, max_leaves=2).fit(mixed(3000, label="amount"), "label").model_
    trees = Ensemble.joined([model.trees._replace(value=np.zeros(2))] * 20)
    limit = np.full(40, np.inf)
    new = NewTrees(trees, np.arange(20), np.ones(40), -limit, limit, np.full(20, 0.5), np.full(20, 1e-9))
    # In each leaf, the summed rows lie 1 above their scores.
    sums = GradientSums(np.array([200]), np.tile([-100, 100, 100], (40, 1)), np.zeros((20, 2)), np.zeros(0))
    codes = np.tile(np.arange(1, 201, dtype=np.uint8)[:, np.newaxis], 4)
    rows = PoolRows(codes, np.zeros(200), np.ones(200), np.zeros(200, np.uint8))
    corrected = sums.corrected(new, Units(1.0, 1.0, 1.0, 1.0), 0.0, model.encoding, rows, np.ones((1, 200), np.float32))
    assert corrected.value.reshape(20, 2).sum(axis=0) == pytest.approx([1, 1], abs=1e-4)


def test_a_night_with_stored_scores_gives_the_model_of_one_without(tmp_path, monkeypatch):
    found = []
    for name, least_work in ("stored", 1), ("scored", 10**15):
        monkeypatch.setattr(state, "_WORK_WORTH_STORING_SCORES", least_work)
        estimator = TreeClassifier("boosted", head_rows=3000, max_trees=40, half_life="none").fit(
            cells(9000)[0], "label"
        )
        estimator.save(tmp_path / name)
        assert ("pool_scores" in estimator._fitted.trained().state) == (name == "stored")
        found.append(TreeClassifier.load(tmp_path / name).partial_fit(cells(9000, 2)[0], "label").model_.fingerprint)
    assert found[0] == found[1]


def test_large_trees_score_as_each_rows_walk_does():
    settings = {"max_trees": 3, "evidence": 0, "learning_rate": 1, "l2": 1e-6}
    table = mixed(9000, label="amount")
    table = table.set_column(4, "label", pa.array(np.nan_to_num(table["x"].to_numpy()) * table["z"].to_numpy()))
    model = TreeRegressor("boosted", **settings).fit(table, "label").model_
    rows = mixed(20_011, seed=1)
    leaves = model.leaves(model.used_values(rows))
    assert ensemble_predictor._is_large(model._tests, 2, 4, len(rows)) and leaves.max() == 255
    walked = model.baseline + model.trees.value[model.trees.first_leaves[:-1] + leaves].sum(axis=1)
    np.testing.assert_allclose(model.scores(rows)[:, 0], walked, atol=1e-9)
