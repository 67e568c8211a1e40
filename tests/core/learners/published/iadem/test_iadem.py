import dataclasses
import itertools
import math

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binom, entropy
from sklearn.metrics import roc_auc_score

from incdt_core.learners.published.iadem.intervals import impurity_interval, interval
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.in_order.score_first import ScoringLearner
from incdt_schemas import InputError
from support.learning import learnt, online_for
from support.tables import holdout


@pytest.mark.parametrize(("rows", "rate"), [(20, 0.5), (400, 0.3), (400, 0.02), (20_000, 0.001)])
def test_an_interval_covers_the_true_rate_as_often_as_it_says(rows, rate):
    counts = np.arange(rows + 1)
    lowest, highest = np.array([interval(count, rows, math.log(2 / 0.1)) for count in counts]).T
    assert binom.pmf(counts, rows, rate)[(lowest <= rate) & (rate <= highest)].sum() >= 0.9
    assert highest[0] <= 3 * math.log(2 / 0.1) / rows * 1.0001


@pytest.mark.parametrize("counts", [(50, 50), (900, 100), (3, 0), (500, 300, 200), (700, 300, 0), (40, 35, 30)])
def test_the_impurity_interval_is_that_of_a_search_over_all_shares(counts):
    spread = math.log(2 / 0.01)
    *free, last = [interval(count, sum(counts), spread) for count in counts]
    shares = np.array(list(itertools.product(*(np.linspace(*limits, 201) for limits in free))))
    shares = np.column_stack([shares, (1 - shares.sum(axis=1)).round(12)])
    entropies = entropy(shares[(shares[:, -1] >= last[0] - 1e-9) & (shares[:, -1] <= last[1] + 1e-9)], axis=1)
    expected = np.array([entropies.min(), entropies.max()]) / math.log(len(counts))
    assert impurity_interval(np.array(counts), spread) == pytest.approx(expected, abs=2e-3)


def concept(seed):
    """Every cell of a small grid, with its chance and its classes' chances, so that a tree's true error is a sum."""
    random = np.random.default_rng(seed)
    cells = np.array(list(itertools.product(*(range(size) for size in random.integers(2, 7, random.integers(2, 6))))))
    classes, noise = random.choice([2, 2, 3, 5]), random.choice([0, 0.05, 0.2, 0.5])
    leaf = np.zeros(len(cells), int)
    for _ in range(random.integers(2, 6)):
        columns = random.integers(cells.shape[1], size=leaf.max() + 1)
        cuts = random.integers(cells.max(axis=0)[columns])
        leaf = 2 * leaf + (cells[np.arange(len(cells)), columns[leaf]] > cuts[leaf])
    answers = random.integers(classes, size=leaf.max() + 1)[leaf]
    grid = pa.table({f"x{at}": column.astype(str if at % 2 else float) for at, column in enumerate(cells.T)})
    return grid, random.dirichlet(np.full(len(cells), 2.0)), (1 - noise) * np.eye(classes)[answers] + noise / classes


@pytest.mark.slow
def test_the_true_error_lies_within_the_bound_as_often_as_the_confidence_says():
    within, widths, nodes = [], [], []
    for seed in range(200):
        grid, chances, class_chances = concept(seed)
        random = np.random.default_rng([seed, 1])
        drawn = random.choice(len(chances), random.choice([500, 3000, 20_000]), p=chances)
        labels = (random.random((len(drawn), 1)) > class_chances[drawn].cumsum(axis=1)[:, :-1]).sum(axis=1)
        table = grid.take(drawn).append_column("label", pa.array(labels))
        # A third stop as soon as the bound allows, which is when it is most likely to be wrong.
        trained = learnt(table, "iadem", confidence=0.9, target_error=0.3 * (seed % 3 == 0), reservoir="off").trained()
        predicted, facts = trained.model.predict(grid)["prediction"].to_numpy(), trained.training.learner_facts
        error = 1 - chances @ class_chances[np.arange(len(chances)), predicted]
        within.append(facts["error at least"] - 1e-12 <= error <= facts["error at most"])
        widths.append(facts["error at most"] - error)
        nodes.append(trained.model.tree.node_count)
    print(f"within {sum(within)} of 200, median slack {np.median(widths):.3f}, median nodes {np.median(nodes)}")
    assert np.mean(within) >= 0.9
    # A bound of 1, or a tree that never grew, would pass for nothing.
    assert np.median(widths) < 0.1
    assert np.mean(np.array(nodes) > 1) > 0.5


@pytest.mark.parametrize("leaves", ["majority", "naive-bayes"])
def test_adult_reaches_its_auc(leaves):
    training, test = holdout("adult")
    model = learnt(training, "iadem", leaves=leaves).model()
    assert roc_auc_score(model.encoding.label.positions(test["label"]), model.predict_proba(test)[:, 1]) >= 0.85


def test_coin_flips_grow_almost_no_tree():
    random = np.random.default_rng(0)
    table = pa.table({"x": random.random(50_000), "y": random.random(50_000), "label": random.random(50_000) < 0.5})
    assert learnt(table, "iadem").model().tree.node_count <= 5


def stairs(rows, noise=0.0):
    random = np.random.default_rng(0)
    x = random.integers(0, 8, rows)
    return pa.table({"x": x, "label": np.isin(x, [2, 3, 7]) ^ (random.random(rows) < noise)})


def stop_notices(trained):
    return [notice.text for notice in trained.training.notices if notice.text.startswith("Learning has stopped")]


def test_a_looser_target_stops_sooner_with_a_smaller_tree():
    loose, strict, endless = (learnt(stairs(30_000), "iadem", target_error=e).trained() for e in (0.4, 0.02, 0))
    assert loose.model.tree.node_count < strict.model.tree.node_count
    assert loose.model.tree.counts[0].sum() < strict.model.tree.counts[0].sum() < 30_000
    assert strict.training.learner_facts["error at most"] <= 0.02
    assert "within target_error" in stop_notices(strict)[0]
    assert endless.model.tree.counts[0].sum() == 30_000
    assert not stop_notices(endless)


def test_more_confidence_takes_more_rows():
    models = (learnt(stairs(30_000), "iadem", target_error=0.02, confidence=c).model() for c in (0.9, 0.9999))
    sure_enough, very_sure = (model.tree.counts[0].sum() for model in models)
    assert sure_enough < very_sure


def test_noise_of_twice_the_target_stops_it():
    rows = np.random.default_rng(0).random(30_000)
    table = pa.table({"x": rows < 0.5, "label": (rows < 0.4) | (rows > 0.9)})
    assert "noise that no column explains" in stop_notices(learnt(table, "iadem", target_error=0.05).trained())[0]
    assert not stop_notices(learnt(table, "iadem", target_error=0.15).trained())


def test_a_stopped_model_stays_stopped_and_still_scores():
    table = stairs(24_000)
    trained = learnt(table[:20_000], "iadem", target_error=0.02).trained()
    resumed = ScoringLearner.resume(trained)
    scores = resumed.score_then_learn(table[20_000:], trained.model.encoding.label)
    assert scores.probabilities == pytest.approx(trained.model.predict_proba(table[20_000:]))
    assert resumed.model().fingerprint == trained.model.fingerprint
    assert stop_notices(resumed.trained()) == stop_notices(trained) != []


def test_scoring_as_it_learns_gives_the_same_tree():
    table = stairs(12_000, noise=0.1)
    model, online = learnt(table, "iadem").model(), online_for(table, "iadem")
    online.score_then_learn(table, model.encoding.label)
    assert online.model().fingerprint == model.fingerprint


@pytest.mark.parametrize(
    "damage", [{"noisy_leaves": np.array([0])}, {"noisy_leaves": np.array([1.0])}, {"histograms": np.zeros((1, 1, 1))}]
)
def test_a_damaged_state_is_refused(damage):
    trained = learnt(stairs(9000), "iadem").trained()
    with pytest.raises(InputError, match="damaged"):
        OnlineLearner.resume(dataclasses.replace(trained, state=trained.state | damage))
