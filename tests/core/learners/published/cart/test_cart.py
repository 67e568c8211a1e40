import numpy as np
import pyarrow as pa
import pytest
from sklearn.tree import DecisionTreeClassifier

from incdt_core.learners.published.cart.splitting import lead_in_standard_errors
from support import naive_cart
from support.learning import facts_of, learnt
from support.tables import generated


def messy(seed, rows, classes):
    random = np.random.default_rng(seed)
    x, count, plan = random.normal(size=rows).round(1), random.integers(0, 5, rows), random.choice(list("abcde"), rows)
    label = ((x > 0) + (count > 2) + np.isin(plan, ["a", "d"]) + (random.random(rows) < 0.15)) % classes
    gappy = {name: pa.array(cells, mask=random.random(rows) < 0.1) for name, cells in {"x": x, "plan": plan}.items()}
    return pa.table({**gappy, "count": count, "label": label})


def records(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def leaves_of(model, table):
    stops, rows = model.stops(model.used_values(table)), records(table)
    return [[rows[at] for at in np.flatnonzero(stops == leaf)] for leaf in np.unique(stops)]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_without_its_test_it_is_batch_cart_after_any_order(seed, classes):
    table, fingerprints = messy(seed, 200, classes), set()
    expected = set(map(frozenset, naive_cart.leaves(records(table))))
    orders = [np.arange(200), np.argsort(table["label"].to_numpy()), np.random.default_rng(seed).permutation(200)]
    for order, recheck in zip(orders, (0, 0.25, 10), strict=True):
        model = learnt(table.take(order), "cart", regrow="always", prune=False, recheck=recheck).model()
        assert set(map(frozenset, leaves_of(model, table))) == expected
        fingerprints.add(model.fingerprint)
    assert len(fingerprints) == 1


@pytest.mark.parametrize("seed", range(3))
def test_with_two_classes_it_finds_the_best_of_all_subsets(seed):
    table = messy(seed, 300, 2).select(["plan", "label"])
    counts = learnt(table, "cart", regrow="always", prune=False).model().tree.counts[1:3]
    found = ((counts**2).sum(axis=1) / counts.sum(axis=1)).sum()
    assert found == pytest.approx(float(naive_cart.best_purity_of_any_subset(records(table), 0)))


def test_its_test_spares_most_regrowing_and_costs_little():
    table, test = generated("sea", 4000, drift="none", noise=0.1), generated("sea", 5000, 1, drift="none", noise=0)
    regrown, accuracy = {}, {}
    for regrow in ("always", "significant"):
        online = learnt(table, "cart", regrow=regrow)
        accuracy[regrow] = np.mean(online.model().predict_proba(test).argmax(axis=1) == test["label"].to_numpy())
        regrown[regrow] = facts_of(online)["subtrees regrown"]
    assert 0 < regrown["significant"] < regrown["always"] / 2
    assert accuracy["significant"] > accuracy["always"] - 0.02 > 0.9


def test_the_standard_error_is_the_bootstraps():
    crossed = np.array([[[300, 60], [40, 70]], [[80, 30], [90, 330]]])

    def lead(cells):
        old, new = (((sides**2).sum(axis=1) / sides.sum(axis=1)).sum() for sides in (cells.sum(1), cells.sum(0)))
        return new - old

    samples = np.random.default_rng(0).multinomial(1000, crossed.ravel() / 1000, 2000).reshape(-1, 2, 2, 2)
    assert lead_in_standard_errors(crossed) == pytest.approx(lead(crossed) / np.std([*map(lead, samples)]), rel=0.05)


@pytest.mark.parametrize("complexity", [1.5, 6])
def test_pruning_gives_the_cheapest_subtree(complexity):
    table = messy(0, 600, 3)
    full = learnt(table, "cart", prune=False).model().tree
    pruned = learnt(table, "cart", complexity=complexity).model().tree

    def cheapest(node):
        as_leaf = full.counts[node].sum() - full.counts[node].max() + complexity
        return as_leaf if full.is_leaf[node] else min(as_leaf, sum(map(cheapest, full.children(node))))

    leaves = pruned.counts[pruned.is_leaf]
    assert (leaves.sum(axis=1) - leaves.max(axis=1) + complexity).sum() == pytest.approx(cheapest(0))
    assert 1 < pruned.node_count < full.node_count


def test_its_first_levels_are_those_of_scikit_learn():
    table = generated("sea", 1500, drift="none", noise=0.1)
    cells = np.column_stack(table.drop_columns("label").columns)
    peer = DecisionTreeClassifier(max_depth=2).fit(cells, table["label"]).tree_
    ours = learnt(table, "cart", regrow="always", prune=False).model().tree
    assert sorted(ours.counts[:7].sum(axis=1)) == sorted(peer.n_node_samples)


def test_a_full_budget_stops_it_and_says_so():
    online = learnt(messy(0, 500, 2), "cart", memory="50KB")
    assert online.model().class_rows.sum() == facts_of(online)["rows kept"] < 500
    assert "cart keeps its rows" in online.stop_reason
