import numpy as np
import pyarrow as pa
import pytest

from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.vfdt import VfdtLearner
from incdt_core.learners.registry import resolve_settings
from incdt_core.research.generators.random_tree import RandomTree, RandomTreeSettings
from incdt_core.research.races.caching_vfdt import CachingVfdt
from incdt_core.research.races.learning_curves import difference, judge, measures
from incdt_core.research.races.race import EncodedEntrant, Race, TableEntrant
from incdt_core.research.races.random_trees import binary_encoding, binary_rows
from incdt_core.statistics.routing import CellTests, route
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label

CONCEPT = RandomTreeSettings(binary_columns=12, max_prune_level=5, noise=0.05)
ENCODING = binary_encoding(CONCEPT)


def stream(rows):
    return list(RandomTree(1, CONCEPT).batches(range(rows)))


@pytest.mark.parametrize("learner", ["vfdt", "hoeffding", "c45"])
def test_encoding_once_gives_the_models_of_training_in_order(learner):
    settings = resolve_settings({"label": "label", "learner": learner, "memory": "20KB"})
    entrants = [
        EncodedEntrant("encoded", Setup(ENCODING, settings)),
        TableEntrant("table", settings, [column.name for column in ENCODING.columns]),
    ]
    checkpoints = Race(entrants, 10_000, lambda batch: binary_rows(ENCODING, batch)).run(stream(55_000))
    assert [checkpoint.rows for checkpoint in checkpoints] == [10_000, 20_000, 40_000, 55_000]
    for rows, rows_by_class, standings in checkpoints:
        encoded, table = standings.values()
        assert (encoded.model.fingerprint, encoded.memory_bytes) == (table.model.fingerprint, table.memory_bytes)
        assert encoded.model.tree.node_count > 3
        assert sum(rows_by_class.values()) == rows


def test_rows_without_an_id_are_judged_as_customers_of_their_own():
    setups = {name: Setup(ENCODING, resolve_settings({"label": "label", "learner": name})) for name in ("vfdt", "c45")}
    entrants = [EncodedEntrant(name, setup) for name, setup in setups.items()]
    checkpoints = Race(entrants, 2000, lambda batch: binary_rows(ENCODING, batch)).run(stream(2000))
    held_out = pa.table(next(iter(RandomTree(2, CONCEPT).batches(range(500)))))
    with_ids = held_out.append_column("id", [[row if row % 2 else None for row in range(500)]])
    grouped, apart = (
        judged["differences"][0]["curve"][-1]["log_loss"]
        for judged in (judge(checkpoints, with_ids, id_column="id"), judge(checkpoints, held_out))
    )
    assert grouped == pytest.approx(apart)


def vfdt(kind, memory, rows):
    learner = kind(Setup(ENCODING, resolve_settings({"label": "label", "learner": "vfdt", "memory": memory})))
    learner.learn(rows)
    return learner


def test_with_cached_rows_each_leaf_has_counted_every_row_that_reaches_it():
    rows = binary_rows(ENCODING, stream(30_000)[0])
    cached = vfdt(CachingVfdt, "1MB", rows)
    tree = cached.growing
    leaves = route(rows.codes, CellTests(tree.column, tree.right_codes), tree.left_child)
    for leaf, histogram in zip(tree.active_leaves(), cached.state()["histograms"], strict=True):
        expected = np.zeros(histogram.shape)
        np.add.at(
            expected, (ENCODING.code_offsets[:-1] + rows.codes[leaves == leaf], rows.labels[leaves == leaf, None]), 1
        )
        np.testing.assert_array_equal(histogram, expected)
    assert tree.node_count > vfdt(VfdtLearner, "1MB", rows).growing.node_count
    assert vfdt(CachingVfdt, "100KB", rows).memory_bytes <= 100_000


class Scorer:
    """A model whose probability of `true` is a column."""

    encoding = Encoding(label=Label.of("label", pa.bool_(), ["false", "true"]), columns=())

    def __init__(self, column):
        self.column = column

    def predict_proba(self, rows):
        scores = rows[self.column].to_numpy()
        return np.stack([1 - scores, scores], axis=1)


def scored(random, rows):
    label, shared = random.random(rows) < 0.3, random.normal(size=rows)
    logits = {name: signal * label + shared + random.normal(size=rows) for name, signal in (("a", 2), ("b", 1))}
    return pa.table(
        {
            "label": label,
            **{name: (0.05 + 0.9 / (1 + np.exp(1 - x))).round(1) * 0.9 + 0.05 for name, x in logits.items()},
        }
    )


def differences(table, groups=None):
    first, second = (measures(Scorer(name), table, "true") for name in "ab")
    return {key: difference(first[key], second[key], groups) for key in first}


def test_measures_match_their_definitions():
    table = scored(np.random.default_rng(0), 300)
    label, scores = np.asarray(table["label"]), table["a"].to_numpy()
    expected = {
        "accuracy": ((scores > 0.5) == label).mean(),
        "log_loss": -np.log(np.where(label, scores, 1 - scores)).mean(),
        "auc": (np.sign(scores[label, None] - scores[~label]) + 1).mean() / 2,
    }
    assert {key: found.value for key, found in measures(Scorer("a"), table, "true").items()} == pytest.approx(expected)


@pytest.mark.parametrize("rows_an_id", [1, 4])
def test_the_intervals_cover_the_true_difference_95_times_in_100(rows_an_id):
    random = np.random.default_rng(1)
    truth, groups = differences(scored(random, 400_000)), np.arange(400).repeat(rows_an_id)
    trials = [differences(scored(random, 400).take(groups), groups) for _ in range(500)]
    for key, true in truth.items():
        assert (
            0.92 <= np.mean([trial[key]["low"] <= true["difference"] <= trial[key]["high"] for trial in trials]) <= 0.98
        )
