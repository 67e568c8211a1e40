"""Columns with more values than codes, against the mean label of each value."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from incdt_core import TreeClassifier, load_model
from incdt_core.exports.dialects import DIALECTS
from incdt_core.exports.onnx_graph import to_onnx
from incdt_core.exports.sql import to_sql
from incdt_core.features import category_counts
from incdt_core.features.category_counts import CategoryCounts
from incdt_core.features.category_groups import coded_by_counts
from incdt_core.store.versions import ModelStore
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.label import Label
from support import command, engines
from support.tables import write
from support.ways import WAYS, in_order, night_by_night, positive_scores

ZIPS = 3000
NAMES = np.array([f"{number:05}" for number in range(ZIPS)])
RISK = np.where(np.random.default_rng(0).random(ZIPS) < 0.3, 0.6, 0.05)


def customers(rows, seed, zip_matters=True):
    random = np.random.default_rng(seed)
    zips, x = random.integers(0, ZIPS, rows), random.normal(size=rows)
    risk = RISK[zips] if zip_matters else 1 / (1 + np.exp(1 - x))
    names = pa.array(NAMES[zips], mask=random.random(rows) < 0.01)
    return pa.table({"zip": names, "x": x, "label": random.random(rows) < risk})


def auc(estimator, table):
    return roc_auc_score(table["label"], positive_scores(estimator, table))


@pytest.mark.parametrize("derive", ["auto", "off"])
@pytest.mark.parametrize("learn", WAYS)
@pytest.mark.some_cases
def test_the_tree_ranks_nearly_as_well_as_the_mean_label_of_each_value(learn, derive, tmp_path):
    learnt, held_out = customers(90_000, 1), customers(20_000, 2)
    means = learnt.to_pandas().groupby("zip")["label"].mean()
    by_mean = roc_auc_score(held_out["label"], held_out["zip"].to_pandas().map(means).fillna(0.2))
    estimator = learn(learnt, tmp_path, derive=derive)
    assert auc(estimator, held_out) > by_mean - 0.015 > 0.8
    assert [notice for notice in estimator.notices_ if "zip" in notice and "are grouped" not in notice] == []


@pytest.mark.parametrize("learner", ["vfdt", "adaptive", "hat", "efdt", "cvfdt", "iadem"])
def test_every_learner_of_codes_learns_from_groups(learner, tmp_path):
    assert auc(in_order(customers(90_000, 1), tmp_path, learner=learner), customers(20_000, 2)) > 0.78


@pytest.mark.parametrize(("copies", "derive"), [(1, "auto"), (4, "auto"), (4, "off")])
def test_values_that_are_noise_cost_nothing(copies, derive):
    held_out, losses = customers(30_000, 9, zip_matters=False), []
    # One tree's AUC varies by more than the margin, so several tables are averaged.
    for seed in range(1, 6):
        learnt = pa.concat_tables([customers(15_000, seed, zip_matters=False)] * copies)
        with_zip, without = (
            TreeClassifier(ignore=ignored, derive=derive).fit(learnt, "label") for ignored in ([], ["zip"])
        )
        assert with_zip.model_.encoding.columns[0].groups == () and not with_zip.model_.encoding.derived
        losses.append(auc(without, held_out) - auc(with_zip, held_out))
    assert np.mean(losses) < 0.002


def test_scores_are_calibrated_with_two_rows_a_value():
    learnt, held_out = customers(2 * ZIPS, 1), customers(30_000, 2)
    scores = positive_scores(TreeClassifier(categorical=["zip"]).fit(learnt, "label"), held_out)
    labels = held_out["label"].to_numpy()
    assert log_loss(labels, scores) < log_loss(labels, np.full(len(labels), labels.mean())) - 0.03
    assert abs(labels[scores > 0.4].mean() - scores[scores > 0.4].mean()) < 0.06


def test_a_rows_own_fold_has_no_say_in_its_group():
    table, label = customers(30_000, 1), Label.of("label", pa.bool_(), ["false", "true"])
    labels, folds = label.positions(table["label"]), np.arange(30_000) % 5
    column = Column(name="zip", kind="category", source_kind="category")

    def groups(labels):
        counts = CategoryCounts()
        counts.add(table["zip"], label, labels, folds)
        coding = coded_by_counts(column, counts, label, 255, is_new=True)
        return coding.folded.categories_of(coding.column, table["zip"].combine_chunks(), folds).to_pylist()

    rows = np.flatnonzero(table["zip"].to_numpy() == NAMES[np.argmin(RISK)])
    own = rows[folds[rows] == folds[rows[0]]]
    flipped = labels.copy()
    flipped[own] = 1 - flipped[own]
    before, after = groups(labels), groups(flipped)
    assert [row for row in rows if before[row] != after[row]] == [row for row in rows if row not in own]


def test_counts_keep_the_same_values_in_any_order_when_they_are_capped(monkeypatch):
    monkeypatch.setattr(category_counts, "MOST_COUNTED_VALUES", 500)
    monkeypatch.setattr(category_counts, "_MOST_LOOSE_LINES", 100)
    table, label, found = customers(10_000, 1), Label.of("label", pa.bool_(), ["false", "true"]), []
    for batches in table.to_batches(700), table.to_batches(4000)[::-1]:
        counts = CategoryCounts()
        for batch in batches:
            counts.add(batch["zip"], label, label.positions(batch["label"]), np.zeros(len(batch), np.int64))
        found.append(counts.settled().to_pandas().set_index(["value", "class"])["rows"].to_dict())
    expected = table.to_pandas().groupby(["zip", "label"]).size()
    assert len({name for name, _ in found[0]}) == 500
    assert found[0] == found[1] == {(name, kind): expected[name, kind == "true"] for name, kind in found[0]}


@pytest.mark.parametrize("derive", ["auto", "off"])
def test_many_classes_are_told_apart(derive):
    random = np.random.default_rng(0)
    zips = random.integers(0, ZIPS, 60_000)
    labels = np.where(random.random(len(zips)) < 0.8, zips % 5, random.integers(0, 5, len(zips)))
    table = pa.table({"zip": zips, "label": labels})
    estimator = TreeClassifier(categorical=["zip"], derive=derive).fit(table[:50_000], "label")
    assert (estimator.predict(table[50_000:]) == labels[50_000:]).mean() > 0.82


def test_one_fingerprint_for_any_shards_and_row_groups_and_exports_agree(tmp_path):
    table, found = customers(40_000, 1), set()
    for shards, row_group in (1, 40_000), (3, 1700):
        path = write(tmp_path / f"{shards}/rows.parquet", table, row_group_size=row_group)
        found.add(
            command.train(path, tmp_path / "model", "--shards", shards, head_rows=20_000, derive="off")["fingerprint"]
        )
    assert len(found) == 1
    assert ModelStore(tmp_path / "model").manifest().format == 3
    model, rows = load_model(tmp_path / "model"), customers(500, 2).append_column("row", [range(500)])
    rows = pa.concat_tables([rows, pa.table({"zip": ["new"], "x": [0.0], "label": [True], "row": [500]})])
    expected, query = model.predict(rows), to_sql(model, DIALECTS["ansi"], engines.TABLE)
    assert query.count(f"'{NAMES[7]}'") == 1
    engines.assert_agrees(engines.in_duckdb(query, rows), expected)
    engines.assert_agrees(engines.in_sqlite(query, rows), expected)
    engines.assert_agrees(engines.in_onnxruntime(to_onnx(model, "1", 1), rows, model.output_names), expected)
    estimator = TreeClassifier.load(tmp_path / "model")
    one_by_one = [estimator.predict_proba_one(row)[True] for row in rows.select(["zip", "x"]).to_pylist()]
    assert one_by_one == expected["probability_true"].to_pylist()


def test_groups_stay_as_they_are_without_their_counts(tmp_path):
    night_by_night(customers(60_000, 1), tmp_path, nights=2, reservoir="off", derive="off")
    first, second = (load_model(tmp_path / "model", version) for version in (1, 2))
    assert first.encoding.columns[0].groups == second.encoding.columns[0].groups != ()


def test_learning_in_order_depends_on_no_cut_and_no_restart(tmp_path):
    table = customers(30_000, 1)
    whole, estimator = (
        TreeClassifier(derive="off").partial_fit(table, "label"),
        TreeClassifier(reservoir="16MB", derive="off"),
    )
    for start in range(0, table.num_rows, 7001):
        estimator.partial_fit(table.slice(start, 7001), "label").save(tmp_path)
        estimator = TreeClassifier.load(tmp_path)
    assert estimator.model_.fingerprint == whole.model_.fingerprint
    assert whole.model_.encoding.columns[0].groups
