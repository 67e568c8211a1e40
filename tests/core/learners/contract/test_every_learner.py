"""Inputs that break other incremental trees. Every learner must get them right."""

import numpy as np
import pyarrow as pa
import pytest

from incdt_core.learners.registry import resolve_settings
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_schemas import InputError, arrays
from support.exemptions import TWO_CLASS_LEARNERS
from support.tables import generated


@pytest.fixture
def random():
    return np.random.default_rng(0)


def predictions(trained, columns):
    return np.array(trained.model.predict(pa.table(columns))["prediction"].to_pylist())


def accuracy(trained, columns):
    return (predictions(trained, columns) == np.array(pa.table(columns)["label"].to_pylist())).mean()


def threshold_table(random, rows, cut):
    x = random.random(rows)
    return pa.table({"x": x, "noise": random.random(rows), "label": x > cut})


def test_a_rare_class_in_a_tail_is_found(subject, random):
    trained = subject.learn(threshold_table(random, 60_000, 0.995))
    test = threshold_table(random, 100_000, 0.995)
    predicted, actual = predictions(trained, test), test["label"].to_numpy()
    assert (predicted & actual).sum() > 0.9 * max(predicted.sum(), actual.sum())


def test_a_class_that_starts_rare_is_learnt_when_it_becomes_common(subject, random):
    early = random.random(10_000) * 0.6
    early[[1234, 7777]] = 0.8
    x = np.concatenate([early, random.random(20_000)])
    trained = subject.learn({"x": x, "noise": random.random(len(x)), "label": x > 0.6})
    assert accuracy(trained, threshold_table(random, 5000, 0.6)) > 0.97


def test_classes_in_sorted_blocks_are_all_predicted(subject, random):
    label = np.repeat([0, 1, 2], 9000)
    table = {"x": label + random.random(len(label)), "label": label}
    assert predictions(subject.learn(table), {"x": [0.5, 1.5, 2.5]}).tolist() == [0, 1, 2]


def test_a_deep_tree_is_stored_scored_and_printed(subject):
    x = np.arange(22_000)
    trained = subject.learn({"x": x, "label": x // 20 % 2})
    assert np.allclose(trained.model.predict_proba(pa.table({"x": x})).sum(axis=1), 1)
    model = trained.model
    lines = (
        1 + len(model.rules)
        if model.kind == "rules"
        else model.size.nodes + bool(model.kind == "ensemble" and model.size.depth)
    )
    assert len(list(model.outline(trained.training.positive))) == lines


def test_a_column_that_is_missing_at_first_is_learnt_once_it_appears(subject, random):
    x = random.random(50_000)
    never = pa.nulls(len(x), pa.float64())
    table = {"never": never, "late": pa.array(x, mask=np.arange(len(x)) < 10_000), "label": x > 0.5}
    assert accuracy(subject.learn(table), {"never": never, "late": x, "label": x > 0.5}) > 0.95


def test_a_column_that_is_constant_at_first_is_learnt_once_it_moves(subject, random):
    x = random.random(50_000)
    table = {"late": np.where(np.arange(len(x)) < 17_000, 0.25, x), "label": x > 0.5}
    table["label"][:17_000] = False
    assert accuracy(subject.learn(table), {"late": x, "label": x > 0.5}) > 0.95


@pytest.mark.parametrize("missing_class", [False, True])
def test_missing_values_take_the_side_that_was_learnt(subject, random, missing_class):
    x, is_missing = random.random(15_000), random.random(15_000) < 0.1
    trained = subject.learn({"x": pa.array(x, mask=is_missing), "label": np.where(is_missing, missing_class, x > 0.7)})
    assert predictions(trained, {"x": [None, np.nan, 0.1, 0.9]}).tolist() == [missing_class, missing_class, False, True]


def test_category_codes_are_routed_by_value(subject, random):
    code = random.choice([-1, 3, 51, 1243], 15_000, p=[0.1, 0.3, 0.1, 0.5])
    trained = subject.learn({"code": code, "label": np.isin(code, [-1, 51])}, categorical="code")
    # A code that came after the split goes with most of the rows.
    assert predictions(trained, {"code": [-1, 3, 51, 1243, 52]}).tolist() == [True, False, True, False, False]


def test_the_next_days_category_and_class_are_learnt(subject, random):
    def day(rows, label_by_plan):
        plan = random.choice(list(label_by_plan), rows)
        return pa.table({"plan": plan, "label": [label_by_plan[name] for name in plan]})

    online = OnlineLearner.resume(subject.learn(day(10_000, {"a": "stay", "b": "leave"})))
    online.learn(day(30_000, {"a": "stay", "b": "leave", "c": "pause"}))
    trained = subject.stored(online.trained())
    assert trained.model.classes == ["leave", "pause", "stay"]
    assert predictions(trained, {"plan": ["a", "b", "c"]}).tolist() == ["stay", "leave", "pause"]
    assert trained.training.rows == 40_000


def test_scoring_unseen_values_leaves_the_model_as_it_was(subject, random):
    plan = random.choice(["a", "b"], 2000)
    model = subject.learn({"plan": plan, "label": plan == "a"}).model

    def content():
        return model.encoding.model_dump_json(), arrays.pack(model.to_arrays())

    before = content()
    probabilities = model.predict_proba(pa.table({"plan": ["never seen", None]}))
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert content() == before


def mixed_table(random, rows, learner):
    """Has a class, a category and a range of values that only come after the warm-up."""
    x, is_late = random.random(rows), np.arange(rows) > 0.7 * rows
    plan = np.where(is_late & (x < 0.2), "new", random.choice(["a", "b"], rows))
    label = np.where(
        plan == "new",
        1 if learner in TWO_CLASS_LEARNERS else 2,
        (x > 0.5) ^ (plan == "a") ^ (random.random(rows) < 0.3 * (plan == "b")),
    )
    return pa.table(
        {"x": pa.array(x + is_late * (x > 0.9), mask=random.random(rows) < 0.05), "plan": plan, "label": label}
    )


def test_batch_sizes_never_change_the_tree(subject, random):
    if subject.in_rounds:
        pytest.skip("rounds keep no order")
    table = mixed_table(random, 13_000, subject.learner)
    fingerprints = set()
    # Single rows around the start, the end of the warm-up and the first late class.
    singles = [*range(40), *range(8170, 8220), *range(9090, 9140)]
    for cuts in (singles, range(0, table.num_rows, 199), [0, 10_000]):
        online = subject.online(table)
        for start, stop in zip(cuts, [*cuts[1:], table.num_rows], strict=True):
            online.learn(table[start:stop])
            if start in (20, 199, 8180):
                online.model()
        fingerprints.add(online.model().fingerprint)
    assert len(fingerprints) == 1
    assert online.model().size.nodes > 1


@pytest.mark.parametrize("stop", [3000, 10_001])
def test_stopping_and_resuming_gives_the_unbroken_model(subject, random, stop):
    if subject.in_rounds:
        pytest.skip("a killed run in rounds has a test of its own")
    table = mixed_table(random, 14_000, subject.learner)
    # The warm-up is replayed, which codes can do only to within a bin.
    settings = {"reservoir": "16MB"} if stop < 8192 else {}
    online = OnlineLearner.resume(subject.learn(table[:stop], **settings))
    online.learn(table[stop:])
    assert online.model().fingerprint == subject.learn(table, **settings).model.fingerprint


def test_two_identical_columns_do_not_tie_for_ever(subject, random):
    x = random.random(10_000)
    table = {"first": x, "second": x, "label": x > 0.5}
    assert accuracy(subject.learn(table), table) > 0.97


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"x": [1.5], "label": ["a"]}, "only one row"),
        ({"x": np.arange(500.0), "label": ["a"] * 500}, 'every row has the class "a"'),
        ({"x": [7] * 500, "plan": ["p"] * 500, "label": ["a", "a", "a", "b"] * 125}, "every column is constant"),
        ({"label": ["a", "a", "a", "b"] * 125}, "every column is constant or left out"),
    ],
    ids=["one row", "one class", "constants", "no columns"],
)
def test_nothing_to_learn_gives_one_leaf_and_says_why(subject, columns, reason):
    trained = subject.learn(columns)
    assert trained.model.size.nodes == 1
    assert set(predictions(trained, columns)) == {"a"}
    assert any(reason in notice.text for notice in trained.training.notices)


def test_extreme_numbers_give_finite_probabilities(subject, random):
    extremes = np.array([-np.inf, -1e308, -0.0, 0.0, 5e-324, 1e308, np.inf])
    table = {
        "float": random.choice(extremes, 12_000),
        "huge": 2**62 + random.integers(0, 2**20, 12_000),
        "unsigned": np.uint64(2**64 - 1) - random.integers(0, 2**20, 12_000).astype(np.uint64),
        "byte": random.integers(250, 256, 12_000).astype(np.uint8),
    }
    table["label"] = (table["float"] > 1) | (table["byte"] == 255)
    trained = subject.learn(table)
    probabilities = trained.model.predict_proba(pa.table(table))
    assert np.isfinite(probabilities).all()
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert accuracy(trained, table) > 0.95


def test_every_probability_row_has_every_class(subject, random):
    x = random.integers(0, 4, 12_000)
    output = subject.learn({"x": x, "label": x * 10}).model.predict(pa.table({"x": [0, 3]}))
    assert output.column_names == ["prediction", *(f"probability_{name}" for name in (0, 10, 20, 30))]
    assert output["prediction"].to_pylist() == [0, 30]


@pytest.mark.slow
def test_fifteen_thousand_columns_train_within_the_budget(subject):
    table = generated("random-tree", 700, binary_columns=15_000, max_prune_level=0)
    table = table.set_column(15_000, "label", table["x7777"])
    trained = subject.learn(table, memory="32MB")
    assert trained.training.memory_bytes <= 32_000_000
    assert accuracy(trained, table) > 0.95


def test_a_small_budget_holds_from_the_first_row(subject):
    table = generated("random-tree", 30_000, binary_columns=40, numeric_columns=20, noise=0.2, max_prune_level=6)
    if subject.in_rounds:
        versions = [subject.learn(table, memory="200KB")]
    else:
        online, versions = subject.online(table, memory="200KB"), []
        for start, stop in [(0, 1), (1, 500), (500, 9000), (9000, 20_000), (20_000, 30_000)]:
            online.learn(table[start:stop])
            versions.append(online.trained())
    for trained in versions:
        assert sum(array.nbytes for array in trained.state.values()) <= 200_000
        assert trained.training.memory_bytes <= 200_000


def test_the_signal_ranks_first_in_importance(subject, random):
    table = {f"noise{at}": random.random(10_000) for at in range(4)} | {"signal": random.random(10_000)}
    table["label"] = (table["signal"] > 0.5) ^ (random.random(10_000) < 0.05)
    assert next(iter(subject.learn(table).model.importances)) == "signal"


@pytest.mark.parametrize("setting", [{"memory": "-1"}, {"bins": 1}, {"no_such_setting": 1}])
def test_a_setting_out_of_range_is_refused(subject, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        resolve_settings({"label": "label", "learner": subject.learner, **setting})
