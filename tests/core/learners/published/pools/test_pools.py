"""The pools' trees and rules, against naive twins."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.pools.mutation import breed, merge_into_best
from incdt_core.learners.published.pools.nodes import STEP, tidy
from incdt_core.learners.published.pools.pool import BEST, judge
from incdt_core.learners.published.pools.selection import evolve
from incdt_core.learners.registry import learner_type, resolve_settings
from incdt_core.rows.labelled import Rows
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind
from support.naive_pool import classify, flat, grid, has_redundant_node, inner_nodes, nested

POOLS = ["sliding-box", "health-point"]
A, B, C = range(3)


def cut(threshold, first, second, column=0):
    return column, threshold, False, first, second


def tidied(tree):
    nodes = flat(tree)
    tidy(nodes, np.zeros(len(nodes), STEP))
    return nested(nodes)


def random_tree(random, depth, column_count):
    """The third column has categories. Few values and classes make redundant nodes common."""
    if depth == 0 or random.random() < 0.15:
        return int(random.integers(2))
    column = int(random.integers(column_count))
    value = float(random.choice([0, 1, np.inf]) if column == 2 else random.integers(7))
    return column, value, column == 2, *(random_tree(random, depth - 1, column_count) for _ in range(2))


def taught(name, values, labels, **settings):
    """A learner of three classes that has learnt these rows, and the rows. A third column has categories."""
    kinds = [Kind.NUMBER, Kind.NUMBER, Kind.CATEGORY][: len(values)]
    columns = [
        Column(name=f"x{at}", kind=kind, source_kind=kind, categories=tuple("pqr") if at == 2 else ())
        for at, kind in enumerate(kinds)
    ]
    encoding = Encoding(label=Label.of("label", pa.string(), "ABC"), columns=tuple(columns))
    learner = learner_type(name)(Setup(encoding, resolve_settings({"label": "label", "learner": name, **settings})))
    learner.learn(Rows(encoding, np.array(values, np.float64), np.array(labels, np.int32)))
    return learner, encoding


def noisy_rows(random, count):
    values = np.array([random.random(count), random.integers(5, size=count), random.integers(3, size=count)])
    labels = np.where(random.random(count) < 0.2, 2, (values[0] > 0.4) ^ (values[2] == 1)).astype(np.int32)
    values[random.random(values.shape) < 0.1] = np.nan
    return values, labels


def plant_by_hand(pool, trees):
    for member, tree in enumerate(trees):
        pool.trees[member] = flat(tree, pool.trees.shape[1])
        judge(pool, member)
    pool.counters[BEST] = 0


@pytest.mark.parametrize(
    ("mutated", "expected"),
    [
        (cut(0.5, A, cut(0.75, B, B)), cut(0.5, A, B)),
        (cut(0.5, cut(0.25, A, B), B), cut(0.25, A, B)),
        (cut(0.5, A, cut(0.75, B, C)), cut(0.5, A, cut(0.75, B, C))),
        (cut(0.5, cut(0.25, A, B), cut(0.75, B, C)), cut(0.25, A, cut(0.75, B, C))),
    ],
    ids=["no information", "a point moves", "a new node", "neighbours under different parents"],
)
def test_the_articles_cases(mutated, expected):
    assert tidied(mutated) == expected


@pytest.mark.parametrize("column_count", [1, 2, 3])
def test_tidying_keeps_every_class_and_leaves_no_redundant_node(column_count):
    random, redundant = np.random.default_rng(column_count), 0
    for _ in range(250):
        tree = random_tree(random, 4, column_count)
        after, points = tidied(tree), grid(tree, column_count)
        assert np.array_equal(classify(tree, points), classify(after, points))
        assert not has_redundant_node(after, column_count)
        assert (after != tree) == has_redundant_node(tree, column_count)
        redundant += after != tree
        if column_count == 1:
            in_order = classify(after, np.sort(grid(tree, 1)))
            assert np.count_nonzero(np.diff(in_order)) == len(list(inner_nodes(after)))
    assert 100 < redundant < 250


@pytest.mark.parametrize("is_improved", [False, True])
@pytest.mark.parametrize("name", POOLS)
def test_no_tree_of_a_living_pool_has_a_redundant_node_and_its_hits_are_true(name, is_improved):
    values, labels = noisy_rows(np.random.default_rng(0), 480)
    settings = {
        "window": 60,
        "pool_size": 12,
        "max_leaves": 9,
        "aim_mutations": is_improved,
        "merge_trees": is_improved,
    }
    learner, encoding = taught(name, values[:, :0], labels[:0], **settings)
    sizes = set()
    for start in range(0, 480, 60):
        box = slice(start, start + 60)
        learner.learn(Rows(encoding, values[:, box], labels[box]))
        trees = [nested(nodes) for nodes in learner.pool.trees]
        assert not any(has_redundant_node(tree, 3) for tree in trees)
        points = np.where(np.isnan(values[:, box]), np.inf, values[:, box])
        hits = [(classify(tree, points) == labels[box]).sum() for tree in trees]
        assert hits == learner.pool.hits.tolist()
        assert hits[learner.pool.counters[BEST]] == max(hits)
        sizes |= {len(list(inner_nodes(tree))) + 1 for tree in trees}
    assert 5 <= max(sizes) <= 9


def test_a_generation_keeps_the_better_half_and_replaces_the_rest():
    x = np.arange(40.0)
    learner, _ = taught("sliding-box", [x], x >= 20, window=40, pool_size=6)
    trees = [C, cut(17.0, A, B), cut(19.0, B, A), cut(19.0, A, B), cut(5.0, C, A), cut(25.0, A, B)]
    plant_by_hand(learner.pool, trees)
    evolve(learner.pool, 1)
    assert [nested(nodes) == tree for nodes, tree in zip(learner.pool.trees, trees, strict=True)] == [False, True] * 3
    assert learner.pool.counters[BEST] == 3


def test_health_is_shared_by_accuracy_and_a_tree_without_any_is_replaced():
    x = np.arange(10.0)
    learner, encoding = taught("health-point", [x], x >= 5, window=10, pool_size=4, newborn_health=2, max_health=9)
    pool, trees = learner.pool, [cut(4.0, A, B), cut(6.0, A, B), B, cut(1.0, A, C)]
    plant_by_hand(pool, trees)
    pool.health[:] = [8.9, 3, 3, 0.5]
    learner.learn(Rows(encoding, np.zeros((1, 1)), np.zeros(1, np.int32)))
    # The four trees have 10, 8, 5 and 2 hits, and share four points.
    assert pool.health == pytest.approx([9, 3 + 4 * 8 / 25 - 1, 3 + 4 * 5 / 25 - 1, 2])
    assert [nested(nodes) == tree for nodes, tree in zip(pool.trees, trees, strict=True)] == [True, True, True, False]


def test_a_healthy_tree_waits_in_the_pool_and_takes_over_when_its_concept_returns():
    x = np.tile(np.arange(10.0), 2)
    learner, encoding = taught("health-point", [x], x >= 5, window=10, pool_size=30)
    old_concept = cut(1.0, C, cut(3.0, A, cut(7.0, C, A)))
    plant_by_hand(learner.pool, [cut(4.0, A, B), old_concept])
    learner.pool.health[1] = 100
    learner.learn(Rows(encoding, x[np.newaxis], (x >= 5).astype(np.int32)))
    assert nested(learner.pool.trees[1]) == old_concept
    learner.learn(Rows(encoding, x[np.newaxis, :10], classify(old_concept, x[np.newaxis, :10]).astype(np.int32)))
    assert nested(learner.pool.trees[learner.pool.counters[BEST]]) == old_concept


def test_merging_averages_the_articles_two_trees_and_adds_their_health():
    learner, _ = taught("health-point", [[0.1, 0.7, 0.3]], [A, B, A], window=3, pool_size=4, merge_trees=True)
    pool = learner.pool
    plant_by_hand(pool, [cut(0.4, A, B), cut(0.6, A, B), cut(0.2, A, B), cut(0.4, A, C)])
    pool.health[:] = [3, 4, 5, 6]
    assert merge_into_best(pool, 1.0)
    assert [nested(pool.trees[member]) for member in (0, 2, 3)] == [cut(0.5, A, B), cut(0.2, A, B), cut(0.4, A, C)]
    assert pool.health.tolist() == [7, 1, 5, 6]


def test_aimed_mutations_mend_the_leaf_that_errs_more_often():
    x = np.arange(100.0)
    mended = {}
    for aims in (False, True):
        learner, _ = taught("sliding-box", [x], np.digitize(x, [50, 96]), window=100, pool_size=2, aim_mutations=aims)
        plant_by_hand(learner.pool, [cut(49.0, A, B)])
        mended[aims] = 0
        for _ in range(2000):
            breed(learner.pool, 0, 1)
            mended[aims] += learner.pool.hits[1] > learner.pool.hits[0]
    assert mended[True] > 4 * mended[False] > 0


@pytest.mark.parametrize("name", [*POOLS, "window-c45"])
def test_a_damaged_state_is_refused(name):
    learner, encoding = taught(name, *noisy_rows(np.random.default_rng(0), 150), window=40)
    setup = Setup(encoding, resolve_settings({"label": "label", "learner": name, "window": 40}))
    state = learner.state()
    damaged = [{key: array for key, array in state.items() if key != lost} for lost in state]
    damaged += [state | {key: np.zeros(array.shape, np.float32)} for key, array in state.items()]
    damaged += [state | {key: array[..., :-1]} for key, array in state.items() if array.ndim]
    for key, shift in itertools.product(sorted(state.keys() - {"random", "health", "rows_seen"}), (-1000, 1000)):
        damaged.append(state | {key: np.array(state[key] + shift)})
    damaged += [state | {"rows_seen": np.array(seen)} for seen in (-1, 7)]
    if name in POOLS:
        damaged += [state | {key: state[key] * np.nan} for key in ("health", "node_value")]
        damaged.append(state | {key: state[key][::-1] for key in ("node_column", "node_value")})
    for arrays in damaged:
        with pytest.raises(ValueError):
            type(learner).restore(setup, arrays, 1)
    np.testing.assert_equal(type(learner).restore(setup, state, 1).state(), state)
