"""The split search and the evidence rule, against brute force and SciPy."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

from incdt_core import TreeClassifier
from incdt_core.learners.hoeffding.hoeffding_learner import EvidenceRule, HoeffdingSettings
from incdt_core.statistics.rule import Phase
from incdt_core.statistics.split_tests import log_gamma_tail
from incdt_core.statistics.splits import ENTROPY, GINI, NO_SPLIT, Splits, column_gains, fill_splits


def impurity(counts, criterion):
    rows = counts.sum()
    return rows * (stats.entropy(counts) if criterion == ENTROPY else 1 - ((counts / rows) ** 2).sum())


def candidates(cells, is_categorical):
    """Each way to cut the occupied codes in two, as the set on one side. Code 0 is missing."""
    occupied = np.flatnonzero(cells.sum(axis=1)).tolist()
    if is_categorical:
        return [set(side) for size in range(1, len(occupied)) for side in itertools.combinations(occupied[1:], size)]
    present = [code for code in occupied if code]
    prefixes = [set(present[:size]) for size in range(1, len(present))]
    return prefixes + ([side | {0} for side in [set(), *prefixes]] if 0 in occupied and present else [])


def gain_of(cells, side, criterion):
    total, left = cells.sum(axis=0), cells[sorted(side)].sum(axis=0)
    return impurity(total, criterion) - impurity(left, criterion) - impurity(total - left, criterion)


def search(histogram, offsets, categorical, criterion):
    dropped = np.zeros((1, len(categorical)), bool)
    return column_gains(
        histogram[np.newaxis], np.array([0]), dropped, np.array(offsets), np.array(categorical), criterion, 1
    )


@pytest.mark.parametrize("criterion", [ENTROPY, GINI])
@pytest.mark.parametrize(("is_categorical", "classes"), [(False, 2), (False, 4), (True, 2)])
def test_the_search_finds_what_brute_force_finds(is_categorical, classes, criterion):
    random = np.random.default_rng(0)
    for scale in [3, 50, 10**5, 2**33] * 8:
        cells = random.integers(0, scale, (7, classes)) * (random.random((7, 1)) < 0.7)
        sides = candidates(cells, is_categorical)
        gains = search(cells, [0, 7], [is_categorical], criterion)
        if not sides or np.count_nonzero(cells.sum(axis=0)) < 2:
            assert gains.gain[0, 0] < 0
            continue
        best = pytest.approx(max(gain_of(cells, side, criterion) for side in sides), rel=1e-7, abs=1e-9 * scale)
        assert gains.gain[0, 0] == best
        assert gains.log_candidates[0, 0] == pytest.approx(math.log(len(sides)))

        split = Splits.blank(1, classes)
        fill_splits(cells[np.newaxis], np.array([0]), np.array([0, 7]), np.array([is_categorical]), criterion, 1, split)
        goes_right = np.unpackbits(split.right_codes[0], bitorder="little")[:7].astype(bool)
        assert gain_of(cells, np.flatnonzero(goes_right), criterion) == best
        assert split.child_counts[0].tolist() == [
            cells[side].sum(axis=0).tolist() for side in (~goes_right, goes_right)
        ]
        if not is_categorical:
            assert (goes_right[1:] == (np.arange(1, 7) > split.last_left_code[0])).all()


@pytest.mark.parametrize("degrees", [1, 2, 3, 6, 99])
def test_the_gamma_tail_equals_scipys(degrees):
    for x in [1e-6, 0.3, 2, 40, 499, 501, 650]:
        assert log_gamma_tail(degrees, x) == pytest.approx(math.log(special.gammaincc(degrees / 2, x)), abs=1e-6)
    assert log_gamma_tail(degrees, 1e12) == pytest.approx(-1e12, rel=1e-8)


@pytest.mark.parametrize("design_effect", [1.0, 3.0])
def test_evidence_is_a_g_test_corrected_for_the_candidates_and_columns(design_effect):
    signal, noise, constant = [[0, 0], [60, 20], [25, 55], [30, 50]], [[0, 0], [57, 62], [58, 63]], [[0, 0], [115, 125]]
    gains = search(np.array(signal + noise + constant), [0, 4, 7, 9], [False] * 3, ENTROPY)
    g = stats.chi2_contingency([[60, 20], [55, 105]], correction=False, lambda_="log-likelihood").statistic
    expected = -stats.chi2.logsf(g / design_effect, df=1) - math.log(2) - math.log(2)

    def choice(leaf, phase, **settings):
        rule = EvidenceRule(HoeffdingSettings(**settings), design_effect)
        columns, merits = rule.choose(gains, np.array([leaf]), np.zeros((1, 3), bool), phase)
        assert merits[0] == pytest.approx(expected)
        return columns[0]

    assert choice(0, Phase.HEAD, root_evidence=expected - 0.01) == 0
    assert choice(0, Phase.HEAD, root_evidence=expected + 0.01) == NO_SPLIT


@pytest.mark.parametrize("keep_order", [False, True])
@pytest.mark.parametrize("classes", [30, 900])
def test_many_classes_of_noise_grow_nothing(classes, keep_order):
    random = np.random.default_rng(classes)
    estimator = TreeClassifier(keep_order=keep_order).fit(
        random.random((40_000, 2)), random.integers(0, classes, 40_000)
    )
    assert estimator.model_.tree.node_count == 1
