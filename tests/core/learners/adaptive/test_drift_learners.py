"""What the four drift learners promise beyond the contract suite."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from incdt_core.learners.adaptive.arena import TOP
from incdt_core.learners.protocols import Setup
from incdt_core.learners.registry import learner_type, resolve_settings
from incdt_core.models.tree import LEAF, Tree
from incdt_core.models.tree_model import TreeModel
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.counting import NO_SLOT
from incdt_core.training.in_order.score_first import ScoringLearner
from incdt_schemas import InputError, arrays
from incdt_schemas.columns.label import Label
from support.shared_data import shared_file
from support.tables import generated

LEARNERS = ["cvfdt", "efdt", "hat", "adaptive"]
# A short window, so that small tables slide through it.
QUICK = {"cvfdt": {"window": 3000, "check": 1000, "test_rows": 200}}


def online_learner(name, table, **settings):
    resolved = resolve_settings({"label": "label", "learner": name, "reservoir": "off", **settings})
    return ScoringLearner(resolved, [column for column in table.column_names if column != "label"])


def plain_learner(name, table, **settings):
    """A learner without a warm-up, its setup, and the table as rows in one fixed encoding."""
    profiler = online_learner("hoeffding", table, memory=settings.get("memory", "256MB"))
    profiler.learn(table[:8000])
    encoding = profiler.model().encoding
    setup = Setup(encoding, online_learner(name, table, **settings).settings)
    rows = Rows(encoding, encoding.values(table), np.array(encoding.label.positions(table["label"])))
    return learner_type(name)(setup), setup, rows


def hits(name, table, **settings):
    """Whether each row was predicted right, the rows of alarms, and the learner."""
    learner, _, rows = plain_learner(name, table, **settings)
    scores = learner.score_then_learn(rows, rows)
    return scores.probabilities.argmax(axis=1) == rows.labels, np.flatnonzero(scores.alarms), learner


def messy_loans(rows, **settings):
    """Three classes, categories and gaps, with a concept that keeps changing."""
    table = generated("agrawal", rows, **{"drift": "recurring", "period": 3000, "concepts": "2,3,7"} | settings)
    label = table["label"].to_numpy() + 2 * (table["loan"].to_numpy() > 450e3) * (1 - table["label"].to_numpy())
    salary = pa.array(table["salary"].to_numpy(), mask=np.arange(rows) % 11 == 0)
    return table.set_column(0, "salary", salary).set_column(9, "label", pa.array(label))


def same_states(first, second):
    return first.keys() == second.keys() and all(
        np.array_equal(first[key], second[key], equal_nan=True) for key in first
    )


@pytest.mark.parametrize("change", ["labels inverted", "another column"])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_change_halfway_is_relearnt(name, change):
    # EFDT forgets nothing, so it needs the later rows to outweigh the earlier.
    x, y, z = np.random.default_rng(0).random((3, 120_000 if name == "efdt" else 60_000))
    early = (x > 0.3) & (y > 0.2)
    label = np.where(np.arange(len(x)) < 30_000, early, ~early if change == "labels inverted" else z > 0.5)
    right, drifts, learner = hits(name, pa.table({"x": x, "y": y, "z": z, "label": label}), **QUICK.get(name, {}))
    assert right[25_000:30_000].mean() > 0.97
    assert right[30_000:30_030].mean() < 0.8
    assert right[-3000:].mean() > 0.97
    if name in ("hat", "adaptive"):
        assert 30_000 <= drifts[0] < 30_200
    # Inverted labels leave the best tests as they were, and only those make CVFDT and EFDT replace anything.
    if name in ("hat", "adaptive") or change == "another column":
        assert learner.facts()["subtrees replaced"] >= 1
        assert (drifts >= 30_000).any()


@pytest.mark.parametrize(("name", "least"), [("adaptive", 0.97), ("hat", 0.93), ("cvfdt", 0.80)])
def test_a_threshold_that_moves_while_the_labels_invert(name, least):
    assert hits(name, generated("threshold", 500_000))[0].mean() >= least


def test_adaptive_finds_nothing_in_coin_flips():
    x = np.random.default_rng(0).random((6, 200_000))
    right, drifts, learner = hits("adaptive", pa.table({**{f"x{at}": x[at] for at in range(5)}, "label": x[5] > 0.5}))
    assert right.mean() == pytest.approx(0.5, abs=0.005)
    assert learner.tree().node_count <= 5
    assert len(drifts) <= 1


def test_adaptive_recalls_a_concept_that_returns():
    table = generated("agrawal", 80_000, drift="recurring", period=10_000, concepts="2,5", perturbation=0)
    (right, _, learner), (forgetful, _, _) = hits("adaptive", table), hits("adaptive", table, concepts=0)
    after_returns = (np.arange(80_000) >= 20_000) & (np.arange(80_000) % 10_000 < 1000)
    assert right[after_returns].mean() > forgetful[after_returns].mean() + 0.05
    assert learner.facts()["concepts recalled"] >= 4


def test_adaptive_beats_moas_best_tree_on_electricity():
    table = pq.read_table(shared_file("tables/electricity.parquet"))
    label = Label.of("label", pa.string(), ["DOWN", "UP"])
    predictions = online_learner("adaptive", table).score_then_learn(table, label).probabilities.argmax(axis=1)
    assert (predictions == label.positions(table["label"])).mean() > 0.834


@pytest.mark.parametrize("delay", [0, 25])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, QUICK.get(name, {})) for name in LEARNERS),
        ("hat", {"leaves": "majority"}),
        ("adaptive", {"leaves": "majority"}),
    ],
)
def test_the_exported_tree_scores_as_the_learner_does_at_that_moment(name, settings, delay):
    table = messy_loans(12_025)
    learner, setup, rows = plain_learner(name, table, **settings)
    silent = learner_type(name)(setup)
    for start in range(0, 12_000, 150):
        model = TreeModel(setup.encoding, Tree.from_arrays(learner.tree().to_arrays(), setup.encoding))
        learnt = rows[start : start + 150]
        scores = learner.score_then_learn(rows[start + delay : start + delay + 150] if delay else learnt, learnt)
        assert scores.probabilities[0] == pytest.approx(model.predict_proba(table[start + delay :][:1])[0], abs=1e-9)
    silent.learn(rows[:12_000])
    assert same_states(learner.state(), silent.state())
    assert learner.tree().node_count > 1


@pytest.mark.parametrize("memory", ["256MB", "150KB"])
@pytest.mark.parametrize("name", LEARNERS)
def test_stopping_anywhere_changes_nothing_and_the_budget_holds(name, memory):
    table = messy_loans(30_000)
    unbroken, setup, rows = plain_learner(name, table, memory=memory, **QUICK.get(name, {}))
    unbroken.learn(rows)
    learner = learner_type(name)(setup)
    for start in range(0, 30_000, 1777):
        learner.learn(rows[start : start + 1777])
        arena = learner.adapting.arena
        held = (
            arena.nodes,
            arena.counts,
            arena.models,
            arena.histograms,
            arena.trail,
            *getattr(learner, "_window", ()),
        )
        assert sum(array.nbytes for array in held) <= learner.memory_bytes <= setup.settings.memory
        in_use = learner.adapting.below(TOP)
        assert len(in_use) + learner.adapting.clock.free_nodes == len(arena.nodes)
        assert (arena.nodes["slot"][in_use] != NO_SLOT).sum() + learner.adapting.clock.free_slots == len(
            arena.histograms
        )
        learner = learner_type(name).restore(setup, arrays.unpack(arrays.pack(learner.state())), 1)
    assert same_states(learner.state(), unbroken.state())


@pytest.mark.parametrize("name", ["cvfdt", "hat", "adaptive"])
def test_a_full_budget_still_leaves_room_to_adapt(name):
    x, y = np.random.default_rng(0).random((2, 100_000))
    label = np.where(np.arange(len(x)) < 80_000, (x * 7 + y * y * 5) % 1 < 0.3 + 0.4 * x, y > 0.5)
    table = pa.table({"x": x, "y": y, "label": label})
    right, _, learner = hits(name, table, memory="20KB", n_min=50, **QUICK.get(name, {}))
    assert 15_000 < learner.memory_bytes <= 20_000
    assert right[-3000:].mean() > 0.95


@pytest.mark.slow
def test_cvfdt_counts_exactly_the_rows_of_its_window():
    learner, setup, rows = plain_learner("cvfdt", messy_loans(10_500), **QUICK["cvfdt"])
    learner.learn(rows)
    arena, offsets = learner.adapting.arena, setup.encoding.code_offsets
    pending, checked = [(learner.adapting.root, np.arange(7500, 10_500))], 0
    while pending:
        number, reached = pending.pop()
        node = arena.nodes[number]
        assert np.array_equal(
            arena.counts[number], np.bincount(rows.labels[reached[reached >= node.born]], minlength=3)
        )
        if node.slot != NO_SLOT:
            counted, expected = reached[reached >= node.slot_since], np.zeros_like(arena.histograms[0])
            np.add.at(expected, (offsets[:-1] + rows.codes[counted], rows.labels[counted, np.newaxis]), 1)
            assert np.array_equal(arena.histograms[node.slot], expected)
            checked += 1
        pending += [(node.links[2], reached)] if node.links[2] else []
        if node.column != LEAF:
            right = np.unpackbits(node.right_codes, bitorder="little")[rows.codes[reached, node.column]] == 1
            pending += [(node.links[0], reached[~right]), (node.links[1], reached[right])]
    assert checked > 5


@pytest.mark.slow
def test_efdt_splits_before_vfdt_would_and_corrects_its_root():
    x, y = np.random.default_rng(0).random((2, 40_000))
    # The two columns tie at first, which holds VFDT back, and then only one matters.
    table = pa.table({"x": x, "y": np.where(np.arange(len(x)) < 2000, x, y), "label": y > 0.5})
    table = table.set_column(2, "label", pa.array(table["y"].to_numpy() > 0.5))
    learner, _, rows = plain_learner("efdt", table)
    patient = plain_learner("vfdt", table)[0]
    learner.learn(rows[:400])
    patient.learn(rows[:400])
    assert (learner.tree().column[0], patient.tree().node_count) == (0, 1)
    learner.learn(rows[400:])
    assert learner.tree().column[0] == 1


@pytest.mark.slow
def test_a_histogram_is_halved_before_it_can_wrap_round():
    learner, setup, rows = plain_learner("hat", pa.table({"x": [0, 1] * 500, "label": [0, 0, 1, 1] * 250}))
    learner.learn(rows[:100])
    state = learner.state()
    state["histograms"] = (state["histograms"] > 0) * 2**30
    state["counts"] = state["counts"] + 2**40
    learner = learner_type("hat").restore(setup, state, 1)
    learner.learn(rows[100:])
    assert 2**29 < learner.state()["histograms"].max() < 2**29 + 1000
    assert learner.tree().counts.sum() == 2**41 + 1000


@pytest.mark.parametrize("name", LEARNERS)
def test_a_damaged_state_is_refused(name):
    learner, setup, rows = plain_learner(name, messy_loans(7000), **QUICK.get(name, {}))
    learner.learn(rows[:6100])
    state = learner.state()

    def restored(key, array):
        return learner_type(name).restore(setup, {**state, key: array}, 1)

    for key, array in state.items():
        with pytest.raises(ValueError, match=r"wrong"):
            restored(key, array[1:] if len(array) else np.zeros(1, array.dtype))
    must_refuse = {"node_column", "node_links", "node_slot", "node_bucket_count", "window_labels", "capacity"}
    for key in sorted(must_refuse & state.keys()):
        damaged = state[key].copy()
        damaged.flat[damaged.size // 2] = 200 if damaged.dtype == np.uint8 else 10**9
        with pytest.raises(ValueError):
            restored(key, damaged)
    with pytest.raises(ValueError, match="finite"):
        restored("models", state["models"] * np.nan)
    with pytest.raises(ValueError, match="negative"):
        restored("counts", state["counts"] - 10**6)


def test_a_budget_too_small_for_one_split_is_refused():
    table = messy_loans(100)
    with pytest.raises(InputError, match="Raise --memory"):
        online_learner("adaptive", table, memory="5KB").score_then_learn(table, Label.of("label", pa.int64(), "012"))
