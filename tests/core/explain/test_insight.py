import dataclasses

import numpy as np
import pytest
from sklearn.inspection import partial_dependence as sklearn_dependence
from sklearn.tree import DecisionTreeRegressor

from incdt_core.explain.effects import counted_shares, effects_of, estimated_shares
from incdt_core.explain.partial_dependence import Dependence, tree_dependence
from incdt_core.explain.score_moves import MoveSearch
from incdt_core.explain.segments import extreme_segments, learnt_stops
from incdt_core.explain.tree_changes import NO_TWIN, TreeChanges
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.values import Kind
from incdt_schemas.records.quality import Histogram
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
    found = tree_dependence(model_of(chain_model(1).encoding.replace(columns=columns), tests, shares, counts), 1)
    expected = sklearn_dependence(fitted, rows, [1], method="recursion")["average"][0]
    np.testing.assert_allclose(found.scores[np.searchsorted(found.values, range(6)), 1], expected)


NUMBER = Column(name="x", kind=Kind.NUMBER, source_kind=Kind.NUMBER, edges=tuple(range(99)))
LETTER = Column(name="letter", kind=Kind.CATEGORY, source_kind=Kind.CATEGORY, categories=tuple("abcdefghijkl"))


def test_ranges_cover_every_number_and_none_stands_for_a_few_rows():
    cells = np.concatenate([np.arange(97).repeat(20), [97, 98, 99], np.full(57, np.nan)])
    scores = np.select([np.arange(100) <= 29, np.arange(100) <= 96], [0.1, 0.3], 0.9)
    dependence = Dependence(np.array([*range(99), np.inf, np.nan]), np.append(scores, 0.5)[:, np.newaxis])
    effects = effects_of(NUMBER, dependence, 0, counted_shares(NUMBER, dependence, cells), len(cells))
    assert [" ".join(each.label.split()) for each in effects] == ["≤ 29", "> 29, ≤ 94", "> 94", "(missing)"]
    assert [each.share * 2000 for each in effects] == pytest.approx([600, 1300, 43, 57])
    assert [each.score for each in effects] == pytest.approx([0.1, 0.3, (40 * 0.3 + 3 * 0.9) / 43, 0.5])
    histogram = Histogram(name="x", edges=(49,), shares=(0.9, 0.08), missing=0.02)
    assert estimated_shares(NUMBER, dependence, histogram) == pytest.approx([0.018] * 50 + [0.0016] * 50 + [0.02])


def test_rare_categories_are_pooled():
    cells = np.arange(-1, 12).repeat([5, 500, 500, *[10] * 10]).astype(float)
    dependence = Dependence(np.array([*range(12), np.nan]), np.arange(13.0)[:, np.newaxis])
    effects = effects_of(LETTER, dependence, 0, counted_shares(LETTER, dependence, cells), len(cells))
    assert [each[:2] for each in effects] == [("b", 1), ("a", 0), ("(10 more)", pytest.approx(6.5))]


def test_the_groups_that_were_moved_are_found_with_their_weighted_means():
    random = np.random.default_rng(0)
    x, letter = random.integers(100, size=6000).astype(float), random.integers(-1, 12, size=6000).astype(float)
    x[:300] = np.nan
    weights, before = random.gamma(2, size=6000), random.random(6000)
    is_raised = (x > 59) & (letter == 3)
    after = before + 0.3 * is_raised - 0.1 * np.isnan(x)
    search = MoveSearch([NUMBER, LETTER], np.stack([x, letter]), weights)
    raised, lowered = search.largest(before, after, x > 80)
    assert sorted(raised.clauses) == [("letter", "is d"), ("x", "is over 59")]
    means = [np.average(each[is_raised], weights=weights[is_raised]) for each in (before, after, x > 80)]
    assert raised[1:] == pytest.approx([weights[is_raised].sum() / weights.sum(), *means])
    assert (lowered.clauses, lowered.after - lowered.before) == ([("x", "is missing")], pytest.approx(-0.1))
    assert search.largest(before, before, before) == []
    assert [move.clauses for move in search.largest(before, before + 0.1, before)] == [[]]


def test_a_trees_node_is_found_where_the_search_cannot_reach_it():
    model, x = chain_model(6), np.arange(7).repeat(100)[np.newaxis] - 0.5
    search = MoveSearch([], np.zeros((0, 700)), np.ones(700))
    search.add_nodes(model, model.stops(x))
    (move,) = search.largest(np.zeros(700), 1.0 * (x[0] > 3), np.zeros(700))
    assert move == ([("x", "is over 3")], pytest.approx(3 / 7), 0, 1, 0)


def test_changes_name_where_trees_part():
    short, long = chain_model(2), chain_model(4)
    grown = TreeChanges.between(short, long)
    assert (grown.twin.tolist(), grown.partings) == ([0, 1, 2, 3, 4, *[NO_TWIN] * 4], [4])
    assert TreeChanges.between(long, short).partings == [4]
    moved = TreeModel(long.encoding, dataclasses.replace(long.tree, threshold=long.tree.threshold * 2))
    assert TreeChanges.between(long, moved).partings == [2]
    assert TreeChanges.between(long, long).partings == []
