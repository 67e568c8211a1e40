"""The default tree: its size on noise and signal, its limits, and its monotone scores."""

import itertools
import warnings

import numpy as np
import pyarrow as pa
import pytest
from sklearn.isotonic import IsotonicRegression

from incdt_core import TreeClassifier, TreeRegressor, load_model
from incdt_core.models.tree_limits import Limits, limited
from incdt_core.store.versions import ModelStore
from incdt_schemas import InputError
from support import command
from support.tables import write

WAYS = {"head": {}, "rounds": {"head_rows": 2000, "round_growth": 1}, "in order": {"keep_order": True}}


def flags_and_numbers(random, rows):
    flags = {f"flag{at}": random.random(rows) < 0.5 for at in range(3)}
    return flags | {f"number{at}": random.random(rows) for at in range(3)}


def wavy(seed, rows):
    """The amount rises with x on the whole, and falls in places."""
    random = np.random.default_rng(seed)
    x, z, plan = random.integers(0, 30, rows) * 1.0, random.integers(0, 6, rows) * 1.0, random.choice([*"abc"], rows)
    amount = x / 10 + np.sin(x / 2 + z) - z / 3 + (plan == "a") * np.cos(x / 3) + random.normal(0, 0.5, rows)
    columns = {"x": x, "z": pa.array(z, mask=random.random(rows) < 0.1), "plan": plan}
    return pa.table(columns), amount


def on_grid(model):
    """[x, z, plan]. The last z is missing."""
    cells = itertools.product(np.arange(-1.0, 31), [*np.arange(-1.0, 7), None], [*"abc", "new"])
    grid = pa.table(list(map(list, zip(*cells, strict=True))), names=["x", "z", "plan"])
    return model.scores(grid)[:, -1].reshape(32, 9, 4)


def assert_monotone(model):
    scores = on_grid(model)
    assert np.diff(scores, axis=0).min() >= 0 >= np.diff(scores[:, :-1], axis=1).max()
    assert np.diff(scores, axis=0).max() > 0 > np.diff(scores[:, :-1], axis=1).min()


@pytest.mark.parametrize("way", WAYS)
def test_one_noisy_signal_gives_three_nodes_in_nine_runs_of_ten(way):
    def nodes(random):
        columns = flags_and_numbers(random, 12_000)
        labels = columns["flag0"] ^ (random.random(12_000) < 0.1)
        return TreeClassifier(**WAYS[way]).fit(pa.table(columns), labels).model_.size.nodes

    assert [nodes(np.random.default_rng(seed)) for seed in range(10)].count(3) >= 9


@pytest.mark.parametrize("estimator", [TreeClassifier, TreeRegressor])
@pytest.mark.parametrize("way", WAYS)
def test_xor_among_noise_is_learnt(way, estimator):
    columns = flags_and_numbers(np.random.default_rng(0), 12_000)
    table, labels = pa.table(columns), (columns["flag1"] ^ columns["flag2"]) * 1
    fitted = estimator(**WAYS[way]).fit(table, labels)
    assert fitted.model_.size.nodes == 7
    assert np.array_equal(np.rint(fitted.predict(table)), labels)


@pytest.mark.parametrize("estimator", [TreeClassifier, TreeRegressor])
def test_leaves_of_noise_give_up_their_histograms_to_a_smaller_leaf_with_a_signal(estimator, tmp_path):
    random, rows = np.random.default_rng(0), 500_000
    segment = random.choice(13, rows, p=[0.08] * 12 + [0.04])
    flags = {f"flag{at}": random.random(rows) < 0.5 for at in range(20)}
    # The flag begins to matter once the last segment has a leaf of its own.
    rate = np.where(segment < 12, 0.4 + 0.2 * (segment % 2), 0.1 + 0.2 * flags["flag0"] * (np.arange(rows) > rows // 5))
    table, labels = pa.table({"segment": segment, **flags}), (random.random(rows) < rate) * 1
    settings = {"memory": "12KB" if estimator is TreeClassifier else "36KB", "reservoir": "off"}
    whole = estimator(**settings).partial_fit(table, labels)
    assert "flag0" in whole.model_.columns

    estimator(**settings).partial_fit(table[: rows // 2], labels[: rows // 2]).save(tmp_path)
    resumed = estimator.load(tmp_path).partial_fit(table[rows // 2 :], labels[rows // 2 :])
    assert resumed.model_.fingerprint == whole.model_.fingerprint


def test_rounds_keep_up_with_the_head_where_depth_pays_and_shards_change_nothing(tmp_path):
    values = np.random.default_rng(0).random((50_000, 4))
    labels = np.sin(9 * values[:, 0]) + np.sin(7 * values[:, 1] + 5 * values[:, 2]) > 2 * values[:, 3] - 1
    table = pa.table({**{f"x{at}": values[:, at] for at in range(4)}, "label": labels})
    path, models = write(tmp_path / "t.parquet", table[:40_000]), []
    for name, shards, head_rows in ("head", 1, 40_000), ("alone", 1, 8000), ("shards", 3, 8000):
        command.train(path, tmp_path / name, "--shards", shards, head_rows=head_rows, round_growth=1)
        models.append((store := ModelStore(tmp_path / name)).model(store.manifest()))
    head, rounds = (np.mean((each.scores(table[40_000:])[:, 1] > 0.5) == labels[40_000:]) for each in models[:2])
    assert rounds > head - 0.01
    assert models[1].fingerprint == models[2].fingerprint


@pytest.mark.parametrize("estimator", [TreeClassifier, TreeRegressor])
def test_a_head_that_draws_no_row_leaves_all_to_the_rounds(estimator):
    x = np.random.default_rng(0).random((9000, 1))
    tree = estimator(head_rows=1, round_growth=1).fit(x, (x[:, 0] > 0.5) * 1).model_.tree
    assert (tree.counts[0].sum(), tree.threshold[0]) == (9000, pytest.approx(0.5, abs=0.1))


@pytest.mark.parametrize("estimator", [TreeClassifier, TreeRegressor])
@pytest.mark.parametrize("way", WAYS)
def test_limits_hold_and_go_on_holding(way, estimator):
    table, amount = wavy(0, 14_000)
    labels = amount if estimator is TreeRegressor else amount > 1
    fitted = estimator(max_leaves=7, max_depth=4, min_leaf_rows=300, **WAYS[way]).fit(table[:10_000], labels[:10_000])
    for _ in range(2):
        tree = fitted.model_.tree
        assert (tree.is_leaf.sum(), tree.depth <= 4) == (7, True)
        assert tree.counts[tree.is_leaf].sum(axis=1).min() >= 300
        fitted.partial_fit(table[10_000:], labels[10_000:])


@pytest.mark.parametrize("estimator", [TreeClassifier, TreeRegressor])
def test_a_small_side_does_not_stop_other_splits(estimator):
    x, z = np.random.default_rng(0).random((2, 5000))
    labels = ((x > 0.98) | ((z > 0.5) & (np.arange(5000) % 30 == 0))) * 1
    tree = estimator(min_leaf_rows=500).fit(np.column_stack([x, z]), labels).model_.tree
    assert set(tree.column[~tree.is_leaf]) == {0, 1}
    assert tree.counts.sum(axis=1).min() >= 500


def test_the_leaves_that_are_kept_are_the_best_that_any_pruning_gives():
    table, amount = wavy(1, 1500)
    tree = TreeRegressor(smoothing=1e-9, max_depth=4).fit(table, amount).model_.tree

    def explained(of, leaves):
        return (of.counts[leaves, 0] * of.probabilities[leaves, 0] ** 2).sum()

    def prunings(node):
        below = itertools.product(*map(prunings, tree.children(node))) if tree.child_count[node] else []
        return [[node], *(left + right for left, right in below)]

    for most in range(2, 10):
        cut = limited(tree, Limits(max_leaves=most))
        best = max(explained(tree, leaves) for leaves in prunings(0) if len(leaves) <= most)
        assert explained(cut, cut.is_leaf) == pytest.approx(best)


@pytest.mark.parametrize(
    "settings",
    [{"learner": name} for name in ("c45", "cart", "iti")]
    + [{"learner": "vfdt", "tau": 0.5, **more} for more in ({"leaves": "naive-bayes"}, {"drift": True})],
    ids=str,
)
def test_other_single_trees_are_cut_back(settings, tmp_path):
    table, amount = wavy(0, 3000)
    TreeClassifier(max_leaves=5, max_depth=3, **settings).fit(table, amount > 1).save(tmp_path / "m")
    fitted = TreeClassifier.load(tmp_path / "m")
    assert 3 <= fitted.model_.size.leaves <= 5
    assert fitted.model_.size.depth <= 3
    assert fitted.score(table, amount > 1) > 0.7


def test_a_learner_without_limits_names_those_that_have_them():
    with pytest.raises(InputError, match="These have it: hoeffding, boosted, vfdt"):
        TreeClassifier("hat", min_leaf_rows=5).fit([[0], [1]], [0, 1])


def test_on_one_column_monotone_scores_are_the_isotonic_regression():
    table, amount = wavy(0, 20_000)
    x = table["x"].to_numpy()[:, None]
    amount += np.sin(x[:, 0])
    free, bound = (TreeRegressor(monotone=way).fit(x, amount).predict(x) for way in (None, {0: "up"}))
    assert np.diff(free[np.argsort(x[:, 0])]).min() < 0
    assert np.allclose(bound, IsotonicRegression().fit_transform(x[:, 0], free))


@pytest.mark.parametrize(
    "options", [{"task": "regression"}, {}, {"max_leaves": 12, "class_weight": "balanced"}], ids=str
)
def test_monotone_holds_in_every_bin_through_rounds_and_retraining(options, tmp_path):
    def add_day(day):
        table, amount = wavy(day, 8000)
        labels = amount if "task" in options else amount > 1.2 - day
        write(tmp_path / "days" / f"{day}.parquet", table.append_column("label", pa.array(labels)))

    add_day(0)
    store, ways = ModelStore(tmp_path / "m"), ["--monotone", "x=up", "--monotone", "z=down"]
    command.train(
        tmp_path / "days", store.folder, *ways, reservoir="off", gate_metric="none", **WAYS["rounds"], **options
    )
    assert_monotone(store.model(store.manifest()))
    # On the second day the positive class becomes the commoner one.
    add_day(2)
    command.succeed("retrain", tmp_path / "days", "--model", store.folder)
    assert store.manifest().training.rows == 16_000
    assert_monotone(store.model(store.manifest()))


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (TreeRegressor(root_evidence=1e6), "no column explains the target"),
        (TreeRegressor(monotone={"x": "down"}), "against --monotone"),
        (TreeClassifier(monotone={"x": "down"}), "against --monotone"),
        (TreeClassifier(min_leaf_rows=300), "min_leaf_rows = 300"),
    ],
    ids=["amount", "monotone amount", "monotone classes", "least rows"],
)
def test_a_tree_of_one_leaf_names_what_kept_it_so(estimator, reason):
    x = np.random.default_rng(0).random(500)
    assert reason in estimator.fit({"x": x}, (x > 0.7) * 1).notices_[-1]


def after_a_day_of_one_class(folder, *options, rows=2000, names=("no", "yes"), **settings):
    """The outcome of retraining on a day in which "yes" is the rarer class, and rises with x."""
    random = np.random.default_rng(0)
    x = random.random(rows)
    write(folder / "days" / "0.parquet", pa.table({"x": x[:60], "label": [names[0]] * 60}))
    command.train(folder / "days", folder / "m", *options, gate_metric="none", **settings)
    labels = np.where(random.random(rows) < x / 2, names[1], names[0])
    write(folder / "days" / "1.parquet", pa.table({"x": x, "label": labels}))
    return command.run("retrain", folder / "days", "--model", folder / "m")


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
def test_a_first_day_of_one_class_does_not_make_that_the_positive_one(learner, tmp_path):
    assert not after_a_day_of_one_class(tmp_path, "--monotone", "x=up", "--threshold", 0.3, learner=learner).status
    assert load_model(tmp_path / "m").predict(pa.table({"x": [0.05, 0.95]}))["prediction"].to_pylist() == ["no", "yes"]


def test_boosting_that_cannot_start_again_asks_for_the_positive_class(tmp_path):
    settings = {"learner": "boosted", "memory": "100KB", "reservoir": "off"}
    outcome = after_a_day_of_one_class(
        tmp_path, "--monotone", "x=up", rows=20_000, names=("stays", "leaves"), **settings
    )
    assert (outcome.status, "--set positive" in outcome.err) == (2, True)


def test_monotone_holds_for_rows_that_come_one_by_one():
    table, amount = wavy(0, 12_000)
    estimator = TreeClassifier(monotone={"x": "up", "z": "down"}, positive=True)
    for row, label in zip(table[:20].to_pylist(), (amount > 1).tolist(), strict=False):
        estimator.learn_one(row, label)
        estimator.predict_proba_one(row)
    estimator.partial_fit(table[20:], amount[20:] > 1)
    assert_monotone(estimator.model_)
    with pytest.raises(InputError, match="--set positive"):
        TreeClassifier(monotone={"x": "up"}).partial_fit(table, np.where(amount > 1, "high", "low")).predict(table)


@pytest.mark.parametrize(
    ("settings", "idle"),
    [
        ({}, []),
        ({"evidence": 50, "round_growth": 1, "head_evidence": 3, "n_min": 9}, ["round_growth", "n_min", "evidence"]),
        ({"evidence": 50, "head_rows": 1000, "round_growth": 1}, []),
        ({"evidence": 3, "head_evidence": 3, "head_rows": 9, "keep_order": True}, ["head_rows", "head_evidence"]),
        ({"max_leaves": 5000, "delimiter": ";"}, ["delimiter", "max_leaves"]),
        ({"max_leaves": 4}, []),
        ({"learner": "c45", "prune": False, "confidence": 0.1}, ["confidence"]),
        ({"learner": "iti", "bins": 9}, ["bins"]),
        ({"learner": "vfdt", "drift_window": 10}, ["drift_window"]),
    ],
    ids=str,
)
def test_a_setting_that_had_no_effect_says_so_and_truly_had_none(settings, idle):
    table, amount = wavy(0, 2000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = TreeClassifier(**settings).fit(table, amount > 1)
    assert [str(each.message).split()[2] for each in caught if "had no effect" in str(each.message)] == idle
    without = TreeClassifier(**{key: value for key, value in settings.items() if key not in idle})
    assert without.fit(table, amount > 1).model_.fingerprint == fitted.model_.fingerprint
