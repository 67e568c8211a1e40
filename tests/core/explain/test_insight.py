import dataclasses

import numpy as np
import pytest
from sklearn.inspection import partial_dependence as sklearn_dependence
from sklearn.tree import DecisionTreeRegressor

from incdt_core.explain.partial_dependence import partial_dependence
from incdt_core.explain.segments import extreme_segments, learnt_stops
from incdt_core.explain.tree_changes import NO_TWIN, TreeChanges
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.columns.encoding import Column
from incdt_schemas.columns.values import Kind
from support.random_models import chain_model, model_of, random_model


def path_to(tree, node):
    return {0} if node == 0 else {node} | path_to(tree, tree.parent[node])


@pytest.mark.parametrize("seed", range(5))
def test_segments_are_the_highest_that_are_large_enough_and_share_no_rows(seed):
    tree = random_model(seed, 300).tree
    tree = dataclasses.replace(tree, counts=tree.counts * 10_000)
    scores, expected = np.append(0.5, np.random.default_rng(seed).random(tree.node_count - 1)), []
    for node in np.argsort(-scores):
        is_apart = all(node not in path_to(tree, other) and other not in path_to(tree, node) for other in expected)
        if tree.reach[node] >= 0.01 and scores[node] > 0.5 and is_apart:
            expected.append(node)
    assert len(expected) > 1
    assert extreme_segments(tree, scores, tree.reach, 0.01, 5) == expected[:5]


def test_stored_counts_are_put_back_to_the_population():
    split = {"column": 0, "child_count": 2}
    model = model_of(chain_model(1).encoding, [split, {}, {}], [1, 0.4, 0.6], [[60, 40], [10, 30], [50, 10]])
    passing = model.tree.summed_upward(learnt_stops(model, 1, {"0": 0.1}))
    np.testing.assert_allclose(passing, [[640, 130, 510], [40, 30, 10]])


def test_partial_dependence_matches_scikit_learn():
    random = np.random.default_rng(0)
    rows = random.integers(0, 6, (800, 3)).astype(float)
    fitted = DecisionTreeRegressor(max_depth=5, random_state=0).fit(
        rows, random.random(800) < rows[:, :2].prod(axis=1) / 30
    )
    theirs, order, shares = fitted.tree_, [0], [1.0]
    for node in order:
        children = [child for child in (theirs.children_left[node], theirs.children_right[node]) if child > 0]
        order += children
        shares += [theirs.n_node_samples[child] / theirs.n_node_samples[node] for child in children]
    tests = [
        {"column": theirs.feature[node], "child_count": 2, "threshold": theirs.threshold[node]}
        if theirs.feature[node] >= 0
        else {}
        for node in order
    ]
    positives = np.rint(theirs.value[order, 0, 0] * theirs.n_node_samples[order])
    columns = [Column(name=name, kind=Kind.NUMBER, source_kind=Kind.NUMBER) for name in "abc"]
    counts = np.column_stack([theirs.n_node_samples[order] - positives, positives])
    effects = partial_dependence(
        model_of(chain_model(1).encoding.replace(columns=columns), tests, shares, counts), 1, 1, 12
    )
    expected = sklearn_dependence(fitted, rows, [1], method="recursion")["average"][0]
    found = [score for value in range(6) for condition, score in effects if condition.holds(value)]
    np.testing.assert_allclose(found, expected)


def test_changes_name_where_trees_part():
    short, long = chain_model(2), chain_model(4)
    grown = TreeChanges.between(short, long)
    assert (grown.twin.tolist(), grown.partings) == ([0, 1, 2, 3, 4, *[NO_TWIN] * 4], [4])
    assert TreeChanges.between(long, short).partings == [4]
    moved = TreeModel(long.encoding, dataclasses.replace(long.tree, threshold=long.tree.threshold * 2))
    assert TreeChanges.between(long, moved).partings == [2]
    assert TreeChanges.between(long, long).partings == []
