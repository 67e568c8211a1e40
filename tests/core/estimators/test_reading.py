"""`explain`, `apply`, `rules`, `to_sql` and `n_leaves_`."""

import re

import numpy as np
import pyarrow as pa
import pytest

from incdt_core import TreeClassifier, TreeRegressor
from incdt_core.explain.partial_dependence import EnsembleDependence
from incdt_core.models.ensemble import nodes_of
from incdt_core.quality.errors import ErrorCounts
from incdt_schemas.columns.outcomes import TargetScale
from support import engines

RANDOM = np.random.default_rng(0)
X = pa.table({"x": RANDOM.random(2000), "plan": RANDOM.choice(["monthly", "one year", "two years"], 2000)})
AMOUNTS = X["x"].to_numpy() + (X["plan"].to_numpy() == "monthly") + RANDOM.normal(0, 0.3, 2000)


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
@pytest.mark.parametrize("kind", [TreeClassifier, TreeRegressor])
def test_explanations_leaves_rules_and_sql_agree_with_predictions(kind, learner):
    estimator = kind(learner).fit(X, AMOUNTS if kind is TreeRegressor else AMOUNTS > 1.3)
    explained, leaves, rules = estimator.explain(X), estimator.apply(X), estimator.rules()
    np.testing.assert_array_equal(explained["prediction"], estimator.predict(X))
    assert len(rules) == estimator.n_leaves_ > 2
    assert not any("missing" in rule or " in {" in rule for rule in rules)
    total = sum(explained[name].to_numpy() for name in ("baseline", "contribution_x", "contribution_plan"))
    if learner == "boosted":
        trees = estimator.model_.trees
        added = trees.value[trees.first_leaves[:-1] + leaves].sum(axis=1)
        assert np.ptp(total - added) < 1e-9
    else:
        scores = dict(zip(leaves.tolist(), total.round(9), strict=True))
        assert leaves.tolist() == explained["leaf"].to_pylist()
        in_order = [scores[int(re.match(r"Leaf (\d+)", rule)[1])] for rule in rules]
        assert in_order == sorted(in_order, reverse=True)
    found = engines.in_duckdb(estimator.to_sql(engines.TABLE), X.append_column("row", [np.arange(2000)]))
    np.testing.assert_allclose(found["prediction"].to_numpy() * 1.0, estimator.predict(X) * 1.0)
    with pytest.raises(ValueError, match="postgresql"):
        estimator.to_sql(dialect="postgres")


def test_an_ensembles_effects_match_a_naive_weighted_walk():
    model = TreeRegressor("boosted").fit(X, AMOUNTS).model_

    def walked(tree, position, value):
        """The tree's mean, with the column fixed at the value unless the position is None."""
        splits, leaves = nodes_of(tree.leaf.tolist())
        below = []
        for split, leaf in zip(reversed(splits), reversed(leaves), strict=True):
            if split < 0:
                below.append((float(tree.share[leaf]), tree.value[leaf]))
                continue
            (right_share, right), (left_share, left) = below.pop(0), below.pop(0)
            mean = (left_share * left + right_share * right) / (left_share + right_share)
            if tree.column[split] == position:
                code = model.codes_of(np.full((2, 1), value))[position, 0]
                mean = right if np.unpackbits(tree.right_codes[split], bitorder="little")[code] else left
            below.append((left_share + right_share, mean))
        return below[0][1]

    for position, values in enumerate(([0.1, 0.9, np.nan], [0.0, 2.0])):
        naive = [
            sum(walked(tree, position, value) - walked(tree, None, 0) for tree in model.trees.each())
            for value in values
        ]
        np.testing.assert_allclose(
            EnsembleDependence(model).margin_shifts(position, np.array(values))[0], naive, atol=1e-9
        )


def test_an_ensembles_effects_are_the_mean_scores_with_the_column_set():
    """A strong column makes the mean probability differ from that of the mean margin."""
    labels = np.random.default_rng(1).random(2000) < np.where(
        X["plan"].to_numpy() == "monthly", 0.01, 0.2 + X["x"].to_numpy() / 2
    )
    estimator = TreeClassifier("boosted").fit(X, labels)
    values, scores = EnsembleDependence(estimator.model_).among_rows([1], X, np.ones(2000))[1]
    for name, score in zip(estimator.model_.encoding.columns[1].categories, scores[: len(values) - 1], strict=True):
        with_value = X.set_column(1, "plan", pa.repeat(name, 2000))
        np.testing.assert_allclose(score, estimator.predict_proba(with_value).mean(axis=0), atol=0.015)


def test_counts_of_errors_give_their_quantiles_and_the_groups_means():
    amounts, weights = 1e6 + 1000 * AMOUNTS, np.ones(2000)
    errors, amount = 30 * np.random.default_rng(1).normal(size=2000), TargetScale.of(amounts, amounts)
    halves = (ErrorCounts.of(amount, (amounts + errors)[at::2], amounts[at::2], weights[at::2]) for at in (0, 1))
    counts = next(halves) + next(halves)
    np.testing.assert_allclose(counts.share_below(np.quantile(errors, [0.1, 0.5, 0.9])), [0.1, 0.5, 0.9], atol=0.005)
    expected = [(amounts + errors).mean(), amounts.mean(), np.sqrt((errors**2).mean())]
    np.testing.assert_allclose(np.ravel(counts.groups(1)), expected)
