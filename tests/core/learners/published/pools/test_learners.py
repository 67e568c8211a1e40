"""The article's three learners, driven as the commands drive them."""

import numpy as np
import pyarrow as pa
import pytest

from incdt_core.learners.published.c45.fitting import C45Settings, grow_c45
from incdt_core.models.tree_model import TreeModel
from incdt_core.research.generators import make_generator
from incdt_core.training.in_order import schedule
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_schemas import InputError
from incdt_schemas.columns.label import Label
from support.command import refuse, succeed, train
from support.learning import learnt, online_for
from support.tables import generated, write

LEARNERS = ["sliding-box", "health-point", "window-c45"]
IMPROVED = {"aim_mutations": True, "merge_trees": True}
VARIANTS = {
    "sliding-box": ("sliding-box", {"pool_size": 20}),
    "sliding-box improved": ("sliding-box", {"pool_size": 20, **IMPROVED}),
    "health-point": ("health-point", {"pool_size": 20}),
    "health-point improved": ("health-point", {"pool_size": 20, **IMPROVED}),
    "boxed": ("window-c45", {}),
    "incremental": ("window-c45", {"mode": "incremental"}),
}
LABEL = Label.of("label", pa.string(), ["a", "b", "another", "z"])


@pytest.fixture
def short_warm_up(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_RECENT_ROWS", 150)
    monkeypatch.setattr(schedule, "_LEAST_REVISION_GAP", 128)


def messy_stream(rows=500):
    """With gaps, infinities, a column that starts empty, and late categories and classes that sort among the old."""
    random, position = np.random.default_rng(1), np.arange(rows)
    x = np.where(random.random(rows) < 0.1, random.choice([-np.inf, np.inf, np.nan], rows), random.random(rows))
    shop = np.where(position > 260, random.choice(list("apqs"), rows), random.choice(list("ps"), rows))
    shop = np.where(random.random(rows) < 0.15, None, shop)
    label = np.where((x > 0.4) | (shop == "s"), "a", "b").astype(object)
    label[(position > 70) & (np.isnan(x) | np.equal(shop, None))] = "z"
    label[(position > 300) & (shop == "q")] = "another"
    late = pa.array(random.choice(["u", "v"], rows), mask=position < 200)
    return pa.table({"label": label, "x": x, "shop": shop, "late": late})


@pytest.mark.usefixtures("short_warm_up")
@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.some_cases
def test_each_row_is_scored_as_the_exported_tree_of_the_rows_before_it_would(variant, delay):
    name, settings = VARIANTS[variant]
    table = messy_stream()
    rows, ahead = table[: table.num_rows - delay], table[delay:]
    online, plain = (online_for(table, name, window=48, **settings) for _ in range(2))
    parts = [online.score_then_learn(rows[at : at + 211], LABEL, ahead[at : at + 211]) for at in (0, 211, 422)]
    scores = np.concatenate([part.probabilities for part in parts])
    for row in [*range(1, 10), *range(10, rows.num_rows, 7)]:
        plain.learn(rows[plain.rows : row])
        model = plain.model()
        expected = dict(zip(model.classes, model.predict_proba(ahead[row : row + 1])[0], strict=True))
        assert scores[row] == pytest.approx([expected.get(name, 0) for name in LABEL.classes], abs=1e-9), row
    assert model.tree.node_count > 3


@pytest.mark.usefixtures("short_warm_up")
@pytest.mark.parametrize("variant", VARIANTS)
def test_stopping_and_resuming_again_and_again_gives_the_unbroken_state(variant):
    name, settings = VARIANTS[variant]
    table = messy_stream()
    online = online_for(table, name, window=48, **settings)
    for start in range(0, table.num_rows, 31):
        online.learn(table[start : start + 31])
        trained = online.trained()
        type(trained.model.tree).from_arrays(trained.model.tree.to_arrays(), trained.model.encoding)
        online = OnlineLearner.resume(trained)
    unbroken = learnt(table, name, window=48, **settings).trained()
    assert trained.model.fingerprint == unbroken.model.fingerprint
    np.testing.assert_equal(trained.state, unbroken.state)


@pytest.mark.parametrize(
    ("mode", "rows", "box"), [("boxed", 250, (100, 200)), ("boxed", 99, (0, 64)), ("incremental", 250, (150, 250))]
)
def test_window_c45_is_c45_on_its_window(mode, rows, box):
    table = generated("agrawal", rows, concepts="3").drop_columns("car")
    model = learnt(table, "window-c45", window=100, mode=mode, min_rows=3).model()
    window, encoding = table[slice(*box)], model.encoding
    tree = grow_c45(
        encoding, encoding.values(window), encoding.label.positions(window["label"]), C45Settings(min_rows=3)
    )
    assert tree.node_count > 3
    assert model.fingerprint == TreeModel(encoding, tree).fingerprint


@pytest.mark.parametrize("name", LEARNERS)
def test_labels_inverted_halfway_are_relearnt(name):
    random = np.random.default_rng(0)
    x, plan = random.random(6000), random.choice(["a", "b", "c"], 6000)
    concept = (x > 0.6) | (plan == "b")
    table = pa.table({"x": x, "noise": random.random(6000), "plan": plan, "label": concept ^ (np.arange(6000) >= 3000)})
    online = online_for(table, name)
    for half, truth in ((table[:3000], concept), (table[3000:], ~concept)):
        online.learn(half)
        assert (online.model().predict_proba(table).argmax(axis=1) == truth).mean() > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_a_threshold_that_moves_and_inverts_is_followed(name):
    table = generated("threshold", 500_000)
    scores = online_for(table, name).score_then_learn(table, Label.of("label", pa.int8(), "01"))
    assert (scores.probabilities.argmax(axis=1) == table["label"].to_numpy()).mean() >= 0.93


@pytest.mark.parametrize("name", LEARNERS[:2])
def test_categories_are_routed_by_value_and_an_unseen_one_fails_every_test(name):
    code = np.random.default_rng(0).choice([-1, 3, 51, 1243], 1000, p=[0.1, 0.7, 0.1, 0.1])
    model = learnt(pa.table({"code": code, "label": code == 3}), name, categorical="code").model()
    predictions = model.predict(pa.table({"code": [-1, 3, 51, 1243, 52, None]}))["prediction"]
    assert predictions.to_pylist() == [False, True, False, False, False, False]


@pytest.mark.parametrize("name", LEARNERS[:2])
def test_the_seed_decides_the_pool(name):
    table = generated("sea", 600)
    first, again, other = (learnt(table, name, seed=seed).model().fingerprint for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("name", LEARNERS)
def test_a_budget_shortens_the_window_or_is_refused(name):
    table = generated("random-tree", 400, binary_columns=300, max_prune_level=2)
    online = learnt(table, name, memory="300KB")
    training, (learner, _) = online.trained().training, online._up_to_date()
    assert 50 < training.learner_facts["rows in a window"] < 200
    held = learner.pool if name != "window-c45" else learner.state().values()
    assert sum(part.nbytes for part in held if isinstance(part, np.ndarray)) == training.memory_bytes <= 300_000
    with pytest.raises(InputError, match="Raise --memory"):
        learnt(table, name, memory="5KB").model()


@pytest.mark.parametrize("order", ["cycle", "random"])
def test_each_oracle_keeps_its_rule_for_its_quota_and_when_it_returns(order):
    settings = {"oracles": 4, "quota": 70, "classes": 5, "order": order}
    game, table = make_generator("oracle", 3, settings), generated("oracle", 51_100, 3, **settings)
    turns = game.speakers(range(table.num_rows)).reshape(-1, 70)
    assert (turns == turns[:, :1]).all()
    assert (turns[:, 0].tolist() == [turn % 4 for turn in range(730)]) == (order == "cycle")
    for oracle in range(4):
        spoken = table.filter(turns.ravel() == oracle)
        assert spoken.num_rows > 10_000
        expected = game.classes[oracle][np.searchsorted(game.cuts[oracle], spoken["x"])]
        assert np.array_equal(spoken["label"], expected)


def test_the_commands_generate_the_game_and_learn_its_last_oracle(tmp_path):
    succeed("generate", "oracle", "--rows", 900, "--output", tmp_path / "game", "--set", "quota=300")
    last = write(tmp_path / "last.parquet", generated("oracle", 900, seed=1, quota=300)[600:])
    train(tmp_path / "game", tmp_path / "model", learner="health-point", window=100, aim_mutations="true")
    assert succeed("evaluate", last, "--model", tmp_path / "model")["accuracy"] > 0.95
    arguments = ["train", last, "--label", "label", "--model", tmp_path / "other", "--learner"]
    assert "window" in refuse(*arguments, "sliding-box", "--set", "window=1")
    assert "boxed" in refuse(*arguments, "window-c45", "--set", "mode=box")
