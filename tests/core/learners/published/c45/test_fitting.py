import numpy as np
import pyarrow as pa
import pytest

from incdt_core.learners.published.c45.fitting import C45Settings, grow_c45
from incdt_core.models.tree import Tree
from incdt_core.runtime import threads
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label


def fit(values, labels, categories=None, **settings):
    columns = []
    for position in range(len(values)):
        names = [str(name) for name in range((categories or {}).get(position, 0))]
        kind = "category" if names else "number"
        columns.append(Column(name=f"x{position}", kind=kind, source_kind=kind, categories=names))
    encoding = Encoding(label=Label.of("y", pa.string(), "ab"), columns=columns)
    tree = grow_c45(encoding, np.array(values, float), np.array(labels, np.int32), C45Settings(**settings))
    return Tree.from_arrays(tree.to_arrays(), encoding)


def test_threads_change_nothing(monkeypatch):
    random = np.random.default_rng(0)
    values = np.vstack([random.normal(size=(3, 5000)), random.integers(4, size=(3, 5000))])
    labels = np.sin(values[:5].sum(axis=0)) + random.normal(size=5000) * 0.4 > 0
    values[random.random(values.shape) < 0.05] = np.nan
    alone = fit(values, labels, {4: 4, 5: 4})
    assert alone.node_count > 100
    monkeypatch.setattr(threads, "_WORK_WORTH_A_THREAD", 100)
    for count in "125":
        monkeypatch.setenv("INCDT_THREADS", count)
        np.testing.assert_equal(fit(values, labels, {4: 4, 5: 4}).to_arrays(), alone.to_arrays())


def test_a_tree_deeper_than_pythons_stack():
    rows = np.arange(1100 * 30)
    tree = fit([rows // 30], rows // 30 % 2)
    assert tree.depth > 1000
    assert tree.counts[tree.is_leaf].min(axis=1).sum() == 0


def test_infinities_are_cut_like_numbers():
    tree = fit([np.repeat([-np.inf, 1.0, np.inf], 10)], np.repeat([0, 1, 0], 10))
    assert sorted(tree.threshold[~tree.is_leaf]) == [-np.inf, 1.0]


def test_thousands_of_categories_and_an_empty_branch():
    cells = np.arange(30_000) % 3000
    tree = fit([cells], cells % 3 == 0, {0: 3001})
    assert tree.node_count == 3002
    np.testing.assert_allclose(tree.probabilities[-1], [2 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [([[]], [], [0.5, 0.5]), ([[1, 2]], [-1, 1], [0, 1]), ([[np.nan] * 8], [0, 1, 1, 1] * 2, [0.25, 0.75])],
)
def test_nothing_to_split_on(values, labels, expected):
    assert fit(values, labels).probabilities.tolist() == [expected]


def test_indices_out_of_range_are_refused():
    with pytest.raises(ValueError, match="no category"):
        fit([[0, 2]], [0, 1], {0: 2})
    with pytest.raises(ValueError, match="no class"):
        fit([[0, 1]], [0, 2])
