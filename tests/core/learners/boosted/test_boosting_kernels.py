"""The kernels of boosting, against slow and obvious twins."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import expit, softmax

from incdt_core import TreeClassifier
from incdt_core.explain.explainer import EnsembleExplainer
from incdt_core.features.binning import encode_rows
from incdt_core.learners.boosted.gradient_sampling import GRADIENT, HESSIAN, draw
from incdt_core.learners.boosted.gradients import CLASSES, QUANTILE, TWEEDIE, Objective, fill_gradients
from incdt_core.learners.boosted.grower import grow
from incdt_core.learners.boosted.splitting import Columns, Limits
from incdt_core.models.ensemble import nodes_of
from support.mixed import mixed


def derivatives(kind, scores, labels):
    gradients, hessians = np.zeros((2, *scores.shape), np.float32)
    objective, weights = Objective(kind, 0.8, 0.1), np.full(len(labels), 2.0)
    fill_gradients(objective, scores, labels.astype(float), weights, 0, len(labels), gradients, hessians)
    return gradients / 2, hessians / 2


def test_gradients_follow_their_formulas():
    random = np.random.default_rng(0)
    scores, labels = random.normal(0, 4, (3, 500)), random.integers(0, 3, 500)
    chances, close = softmax(scores, axis=0), {"rtol": 1e-4, "atol": 1e-6}
    expected = chances - np.eye(3)[labels].T, chances * (1 - chances)
    np.testing.assert_allclose(derivatives(CLASSES, scores, labels), expected, **close)
    gradients, _ = derivatives(CLASSES, scores[:2].copy(), labels % 2)
    np.testing.assert_allclose(gradients[1], expit(scores[1] - scores[0]) - labels % 2, **close)
    one = scores[:1].copy()
    np.testing.assert_allclose(derivatives(TWEEDIE, one, labels), (np.exp(one) - labels, np.exp(one)), **close)
    np.testing.assert_allclose(derivatives(QUANTILE, one, labels)[0], (one > labels) - 0.8, **close)


def test_a_sample_of_a_fiftieth_stands_for_all_rows():
    random = np.random.default_rng(0)
    gradients = (random.standard_t(3, 200_000) + 0.5).astype(np.float32)
    sample = draw(
        np.zeros((1, 200_000), np.uint8),
        gradients,
        np.ones_like(gradients),
        np.arange(1),
        4000.0,
        np.float32(0),
        np.uint64(1),
    )
    assert 3500 < len(sample.lanes) < 4200
    np.testing.assert_allclose(
        (sample.lanes.sum(axis=0) * sample.units)[[GRADIENT, HESSIAN]], [gradients.sum(), 200_000], rtol=0.08
    )


@pytest.mark.parametrize("seed", range(5))
def test_each_split_is_the_best_of_any_leaf_column_and_test(seed):
    random = np.random.default_rng(seed)
    codes = np.column_stack([random.integers(0, 7, 400), random.integers(1, 5, 400), random.integers(0, 6, 400)])
    gradients = (random.normal(size=400) + np.sin(codes @ random.normal(size=3))).astype(np.float32)
    sample = draw(
        codes.T.astype(np.uint8, order="C"),
        gradients,
        np.ones_like(gradients),
        np.arange(3),
        1e9,
        np.float32(0),
        np.uint64(0),
    )
    columns = Columns(np.array([0, 7, 12, 18]), np.zeros(3, np.bool_), np.zeros(3, np.int8), np.ones(3))
    tree, _ = grow(sample, columns, Limits(8, 8, 99, 5, 1.0, math.inf, 0.0, 0.0, 0.0), np.empty((8, 18, 4), np.int32))

    def purity(is_in):
        return gradients[is_in].sum(dtype=float) ** 2 / (is_in.sum() + 1)

    leaves = np.zeros(400, int)
    for split in range(7):
        tests = [
            (cells > cut) | ((cells == 0) & gap) for cells in codes.T for cut in range(1, 7) for gap in (False, True)
        ]
        sides = [((leaves == leaf) & test, (leaves == leaf) & ~test) for leaf in range(split + 1) for test in tests]
        best = max(purity(a) + purity(b) - purity(a | b) for a, b in sides if min(a.sum(), b.sum()) >= 5)
        assert tree.gain[split] == pytest.approx(best, rel=1e-4)
        is_right = np.unpackbits(tree.right_codes[split], bitorder="little")[codes[:, tree.place[split]]]
        leaves[(leaves == tree.leaf[split]) & (is_right == 1)] = split + 1
    np.testing.assert_allclose(tree.value, -np.bincount(leaves, gradients) / (np.bincount(leaves) + 1), rtol=1e-4)


def expected_value(tree, codes, known):
    """Of one tree for one row, where a test of a column that is not known sends it down both branches."""
    splits, leaves = nodes_of(tree.leaf.tolist())
    children = {node: 2 * at + 1 for at, node in enumerate(np.flatnonzero(np.array(splits) >= 0))}

    def share(node):
        return (
            share(children[node]) + share(children[node] + 1) if node in children else float(tree.share[leaves[node]])
        )

    def value(node):
        if node not in children:
            return tree.value[leaves[node]]
        if (column := tree.column[splits[node]]) in known:
            return value(
                children[node] + int(np.unpackbits(tree.right_codes[splits[node]], bitorder="little")[codes[column]])
            )
        return sum(share(child) * value(child) for child in (children[node], children[node] + 1)) / share(node)

    return value(0)


@pytest.mark.parametrize(("label", "explained"), [("two", 0), ("two", 1), ("three", 2)])
def test_scores_and_shap_values_equal_those_of_walking_each_tree_for_every_set_of_columns(label, explained):
    model = TreeClassifier("boosted", max_trees=9, learning_rate=0.4).fit(mixed(6000, label=label), "label").model_
    rows, columns = mixed(8, seed=1), range(4)
    found = EnsembleExplainer(model, explained).predict(rows)
    signs = np.eye(3)[explained] if label == "three" else 2 * np.eye(2)[explained] - 1
    assert model.columns == ["x", "z", "plan", "town"]
    for at, codes in enumerate(encode_rows(model.encoding, model.encoding.values(rows))):
        margins = {}
        for known in (frozenset(each) for size in range(5) for each in itertools.combinations(columns, size)):
            values = [expected_value(tree, codes, known) for tree in model.trees.each()]
            margins[known] = model.baseline + np.bincount(model.trees.output, values, len(signs))
        np.testing.assert_allclose(model.predict_proba(rows)[at], softmax(margins[frozenset(columns)]), atol=1e-12)
        assert found["baseline"][at].as_py() == pytest.approx(signs @ margins[frozenset()], abs=1e-6)
        for column, name in enumerate(model.columns):
            without = [known for known in margins if column not in known]
            shapley = sum(
                signs @ (margins[known | {column}] - margins[known]) / 4 / math.comb(3, len(known)) for known in without
            )
            assert found[f"contribution_{name}"][at].as_py() == pytest.approx(shapley, abs=1e-9)
