import json
import pickle

import numpy as np
import pytest
from sklearn import metrics as reference

from incdt_core.quality.metrics import Tally
from incdt_schemas.columns.label import NO_LABEL, UNKNOWN_CLASS


def scored_rows(rows, classes, leaves):
    random = np.random.default_rng(0)
    probabilities = random.dirichlet(np.ones(classes), leaves)[random.integers(0, leaves, rows)]
    labels = (probabilities.cumsum(axis=1) < random.random((rows, 1))).sum(axis=1)
    return probabilities, labels, random.random(rows) * 3


@pytest.mark.parametrize("classes", [2, 5])
def test_merged_tallies_equal_scikit_learn(classes):
    probabilities, labels, weights = scored_rows(5000, classes, leaves=30)
    parts = [
        Tally.of(probabilities[part], labels[part], weights[part], 1)
        for part in np.split(np.arange(5000), [0, 7, 3000])
    ]
    merged = Tally.merged([Tally.merged(parts[2:]), *pickle.loads(pickle.dumps(parts[:2]))])
    report, predicted = merged.report(list(range(classes)), ranks=True), probabilities.argmax(axis=1)
    weighted = {"sample_weight": weights}
    assert report["rows"] == 5000
    assert report["accuracy"] == pytest.approx(reference.accuracy_score(labels, predicted, **weighted))
    assert report["log_loss"] == pytest.approx(reference.log_loss(labels, probabilities, **weighted))
    ranking = (labels == 1, probabilities[:, 1])
    assert report["auc"] == pytest.approx(reference.roc_auc_score(*ranking, **weighted))
    assert report["average_precision"] == pytest.approx(reference.average_precision_score(*ranking, **weighted))
    assert np.allclose(report["confusion_matrix"], reference.confusion_matrix(labels, predicted, **weighted))
    recalls = reference.recall_score(labels, predicted, average=None, **weighted)
    assert np.allclose([row["recall"] for row in report["by_class"]], recalls)


def test_a_decile_shares_a_tie_in_proportion():
    # 15 rows tie at the top with 6 positives, and the other 85 hold 4.
    scores = np.repeat([0.9, 0.1], [15, 85])
    labels = np.repeat([1, 0, 1, 0], [6, 9, 4, 81])
    deciles = Tally.of(np.column_stack([1 - scores, scores]), labels, np.ones(100), 1).ranking.deciles()
    assert [row["lift"] for row in deciles] == pytest.approx([4, 2 + 5 * 4 / 85, *[10 * 4 / 85] * 8])
    assert deciles[-1]["captured"] == 1


def test_very_many_scores_stay_bounded_and_barely_move_the_auc():
    probabilities, labels, weights = scored_rows(600_000, 2, leaves=2_000_000)
    parts = [Tally.of(probabilities[at::3], labels[at::3], weights[at::3], 1) for at in range(3)]
    ranking = Tally.merged([Tally.merged(parts[:2]), parts[2]]).ranking
    assert len(ranking.scores) < 60_000
    assert ranking.auc() == pytest.approx(
        reference.roc_auc_score(labels, probabilities[:, 1], sample_weight=weights), abs=1e-5
    )


def test_undefined_measures_are_null():
    labels = np.array([0, 0, NO_LABEL, UNKNOWN_CLASS])
    report = Tally.of(np.array([[1.0, 0.0]] * 4), labels, np.ones(4), 1).report(["a", "b"], ranks=True)
    json.dumps(report, allow_nan=False)
    assert (report["rows"], report["skipped_rows"], report["accuracy"]) == (3, 1, pytest.approx(2 / 3))
    assert report["auc"] is report["average_precision"] is report["lift"] is None
    assert report["by_class"][1] == {"class": "b", "precision": None, "recall": None}
    assert report["unknown_classes"] == [1, 0]
