import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from incdt_core.learners.published.olin.layers import Ground, offer
from incdt_core.learners.registry import resolve_settings
from incdt_core.runtime.logarithms import n_log_n_table
from incdt_schemas import InputError
from support.learning import facts_of, hits_ahead, learnt, online_for
from support.tables import generated


def significant_gain(branches, labels):
    table = stats.contingency.crosstab(branches, labels).count
    result = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
    return result.statistic / 2 * (result.pvalue < 0.001)


def offered(cells, labels, nodes, is_category):
    ground = Ground(labels.astype(np.int32), nodes, 3, 3, n_log_n_table(4096), np.log(0.001))
    return offer(cells, np.argsort(cells), np.bool_(is_category), ground)


@pytest.fixture
def layer():
    """Only node 0 depends on the column, and some rows have stopped above the layer."""
    random = np.random.default_rng(0)
    cells, nodes = random.choice([0, 1, 2, np.nan], 2000), random.integers(-1, 3, 2000)
    follows = (nodes <= 0) & (random.random(2000) < 0.5)
    return cells, np.where(follows, np.nan_to_num(cells, nan=1), random.integers(0, 3, 2000)), nodes


@pytest.mark.parametrize("is_category", [True, False])
def test_a_layers_gain_is_scipys_likelihood_ratio(layer, is_category):
    cells, labels, nodes = layer
    gain, branches = offered(cells, labels, nodes, is_category)
    expected = sum(
        significant_gain(np.nan_to_num(cells[nodes == node], nan=9), labels[nodes == node]) for node in range(3)
    )
    assert gain == pytest.approx(expected)
    assert branches[:, 0].tolist() == [0] * 4


def test_each_layer_reads_one_column_and_no_column_returns():
    online = learnt(generated("agrawal", 6000, drift="none", concepts="3"), "olin")
    state = online.live()[0].state()
    is_inner = state["node_child_count"] > 0
    pairs = set(zip(state["node_layer"][is_inner], state["node_column"][is_inner], strict=True))
    assert len(pairs) == len(dict(pairs)) == len({column for _, column in pairs}) >= 2


@pytest.mark.parametrize("learner", ["olin", "iolin"])
def test_the_window_grows_while_the_concept_is_stable_and_shrinks_on_drift(learner):
    table = generated("stagger", 7500, period=2500)
    online, windows = online_for(table, learner), []
    for start in range(0, 7500, 250):
        online.learn(table[start : start + 250])
        windows.append(facts_of(online)["rows in the window"])
    for concept in np.reshape(windows, (3, 10)):
        assert concept[0] < 300 and concept[-1] == 2000
        assert (np.diff(concept) >= 0).all()


@pytest.mark.slow
def test_iolin_is_within_a_point_and_builds_far_fewer_networks():
    """On average: one chance alarm moves either learner by a point on a short stream."""
    accuracy, builds = {"olin": [], "iolin": []}, {"olin": 0, "iolin": 0}
    for kind in ("sea", "agrawal", "hyperplane"):
        table = generated(kind, 40_000, period=10_000)
        for learner in builds:
            online = learnt(table[:8192], learner)
            accuracy[learner].append(hits_ahead(online, table[8192:]).mean())
            builds[learner] += facts_of(online)["networks built"]
    assert np.mean(accuracy["iolin"]) > np.mean(accuracy["olin"]) - 0.01
    assert builds["iolin"] < builds["olin"] / 2


def test_a_number_is_cut_into_several_intervals_in_one_layer():
    x = np.random.default_rng(0).random(1500)
    online = learnt(pa.table({"x": x, "label": (x * 5).astype(int) % 2}), "olin")
    assert (online.model().size.leaves, facts_of(online)["layers"]) == (5, 1)


def test_steps_out_of_order_are_refused():
    with pytest.raises(InputError, match="min_step is 200, above max_step of 100"):
        resolve_settings({"label": "label", "learner": "olin", "min_step": 200})
