"""Derived features: what they are, when they are kept, and that no row's label reaches its own."""

import collections
import hashlib
import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from sklearn.utils import murmurhash3_32

from incdt_core import TreeClassifier, TreeRegressor, load_model
from incdt_core.features.derived.counting import Tally, counted_in, first_statistics, settled
from incdt_core.features.derived.learnt_values import Seen, with_learnt_values
from incdt_core.features.derived.onnx_keys import murmur_keys
from incdt_core.features.derived.ordering import Ordering
from incdt_core.runtime.hashing import row_hashes
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.derived.derivation import CALENDAR, Derivation, Transform
from incdt_schemas.columns.derived.keys import md5_keys
from incdt_schemas.columns.derived.label_statistics import ONE_ROW, Counts
from incdt_schemas.columns.derived.words import Terms
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import InputError
from support.days import replaced, with_shuffled_labels
from support.orders import derived_names, loss_of, orders

QUICK = {"learner": "boosted", "max_trees": 40, "learning_rate": 0.25}


def test_the_parts_of_a_date_are_those_of_the_calendar():
    seconds = np.random.default_rng(0).integers(-(6 * 10**10), 2 * 10**11, 3000)
    moments = [datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=each) for each in seconds.tolist()]
    expected = [(60 * each.hour + each.minute, each.weekday(), each.day, each.month - 1) for each in moments]
    found = [
        Derivation(transform=each, sources=("x",)).calculated([seconds * 1.0], np.floor, None) for each in CALENDAR
    ]
    np.testing.assert_array_equal(np.transpose(found), expected)


def test_keys_are_the_hashes_that_other_programs_give():
    names = ["", "a", "abcd", "abcde", "héllo wörld", "很好" * 9]
    assert md5_keys(pa.array(names)).tolist() == [
        int(hashlib.md5(each.encode()).hexdigest()[:14], 16) for each in names
    ]
    expected = [murmurhash3_32(each, 0, True) << 24 | murmurhash3_32(each, 1, True) >> 8 for each in names]
    assert murmur_keys(pa.array(names)).tolist() == expected


def test_text_in_any_script_is_cut_into_words_and_pairs():
    terms = Terms.of(pa.array(["Très BIEN, très!", None, "很好 ΚΑΛΆ", "नमस्ते।"]))
    found = collections.defaultdict(set)
    for row, name in zip(terms.rows, terms.names(np.arange(len(terms.rows))), strict=True):
        found[row].add(name)
    assert found == {
        0: {"très", "bien", "!", "très bien", "bien très", "très !"},
        2: {"很", "好", "καλά", "很 好", "好 καλά"},
        3: {"नमस्ते"},
    }
    assert terms.word_counts.tolist() == [4, 0, 3, 1]


def shop_encoding(rows):
    label, shop = (
        Label.of("label", pa.string(), ["no", "yes"]),
        Column(name="shop", kind="category", source_kind="category"),
    )
    derivation = Derivation(transform=Transform.MEAN, sources=("shop",), of_class="yes")
    mean = Column(name=derivation.name, kind=Kind.NUMBER, source_kind=Kind.NUMBER, derivation=derivation)
    statistics = first_statistics(label, rows, None).replace(counts=(Counts(sources=("shop",), smoothing=2),))
    return Encoding(label=label, columns=(shop, mean), statistics=statistics)


@pytest.mark.parametrize("way", ["folds", "time", "time and ids"])
def test_a_row_is_coded_from_the_rows_that_it_may_see_and_from_no_others(way):
    rows, random = orders(500, parts=("values",)), np.random.default_rng(0)
    encoding, times, is_judged = shop_encoding(rows), random.integers(0, 5, 500) * 1.0, random.random(500) < 0.2
    ordering = Ordering(by_fold=True) if way == "folds" else Ordering.of_times(times, has_ids=way != "time")
    places = ordering.places(row_hashes(0, 0, range(50)).repeat(10), times, is_judged)
    seen = Seen(encoding.statistics, counted_in(encoding, rows, places.parts))
    found = with_learnt_values(encoding, rows, seen.by(places)).columns[-1].to_numpy()
    shops, hits, folds = np.array(rows["shop"].fill_null("")), np.array(rows["label"]) == "yes", places.parts % 16
    for row in range(500):
        may_see = ~is_judged & ((way == "folds") | (times < times[row])) & ((way == "time") | (folds != folds[row]))
        usual, own = (hits[may_see].sum() + 0.5) / (may_see.sum() + 1), hits[may_see & (shops == shops[row])]
        assert found[row] == pytest.approx(hits.mean() + (own - usual).sum() / (len(own) + 2), abs=2e-5)


def test_statistics_keep_to_the_budget_and_to_the_common_values_in_any_order():
    names = np.array([f"new {at}" if at % 10 else f"common {at % 70}" for at in range(60_000)])
    rows = pa.table({"shop": names, "label": ["no", "yes", "no"] * 20_000})
    encoding, results = shop_encoding(rows), []
    parts = [counted_in(encoding, rows.slice(at, 3000), np.zeros(3000, np.uint8)) for at in range(0, 60_000, 3000)]
    for order in parts, parts[::-1]:
        tally = Tally(encoding.statistics, 1_000_000, parts[0], 1)
        for part in order:
            tally.add(part)
        assert len(tally.counted()[("shop",), False].keys) < 12_000
        results.append(settled(encoding.statistics, tally.counted(), 1_000_000, has_ids=False))
    assert results[0] == results[1]
    entries = results[0].entries_of(results[0].counts[0])
    assert sum(array.nbytes for array in entries) <= 1_000_000 / 8
    assert entries.sums[entries.keys == md5_keys(pa.array(["common 10"])), 0] == (names == "common 10").sum() * ONE_ROW


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
def test_derived_features_are_on_by_default_and_lower_the_loss(learner):
    rows, fresh, settings = orders(5000), orders(3000, 1), QUICK if learner == "boosted" else {}
    model = TreeClassifier(**settings).fit(rows, "label").model_
    with pytest.warns(UserWarning, match="note"):
        plain = TreeClassifier(derive="off", **settings).fit(rows, "label").model_
    assert derived_names(model) >= {"weekday of placed", "days from placed to shipped", "share of yes by merchant_id"}
    assert not derived_names(plain)
    assert loss_of(model, fresh) < 0.93 * loss_of(plain, fresh)
    assert set(model.columns) <= set(model.importances) == set(rows.column_names) - {"label"}


@pytest.mark.filterwarnings("ignore:.*note")
@pytest.mark.parametrize("seed", range(3))
def test_random_labels_keep_no_feature(seed):
    rows = orders(4000, seed, strength=0).append_column("buyer", [[f"b{at * 2 // 3}" for at in range(4000)]])
    for model in (
        TreeClassifier(**QUICK).fit(rows, "label").model_,
        TreeClassifier().partial_fit(rows, "label").model_,
    ):
        assert not derived_names(model)
        assert loss_of(model, rows) > np.log(2) - 0.01


@pytest.mark.parametrize("way", ["id", "copies"])
def test_a_value_that_only_names_a_customer_or_a_copied_row_is_no_evidence(way):
    rows = with_shuffled_labels(orders(1000, parts=())).append_column("email", [[f"{at}@x" for at in range(1000)]])
    rows = rows.append_column("customer", [range(1000)]).take(np.random.default_rng(0).permutation(4000) % 1000)
    settings = {"id": "customer"} if way == "id" else {"ignore": ["customer"]}
    rows = replaced(rows, "amount", np.random.default_rng(1).random(4000)) if way == "id" else rows
    assert not derived_names(TreeClassifier(**settings).fit(rows, "label").model_)
    assert not derived_names(TreeClassifier(**settings).partial_fit(rows, "label").model_)


def test_rules_name_derived_features_and_contributions_add_up_by_input():
    rows = orders(5000)
    assert any(
        "weekday of placed is Saturday" in rule
        for rule in TreeClassifier().fit(orders(5000, parts=("dates",)), "label").rules()
    )
    estimator = TreeClassifier(**QUICK).fit(rows, "label")
    explained = estimator.explain(rows[:50])
    names = [name for name in explained.column_names if name.startswith("contribution_")]
    assert names == [f"contribution_{name}" for name in estimator.model_.columns]
    margins = sum(explained[name].to_numpy() for name in ["baseline", *names])
    np.testing.assert_allclose(1 / (1 + np.exp(-margins)), explained["probability_yes"], atol=1e-9)


def test_text_that_gives_the_label_away_draws_the_warning_and_a_huge_cell_does_no_harm():
    rows = orders(2000, parts=("words",))
    notes = [
        f"{note} answer {label}"
        for note, label in zip(rows["note"].to_pylist(), rows["label"].to_pylist(), strict=True)
    ]
    notes[700] = "very long " * 500_000
    estimator = TreeClassifier().fit(replaced(rows, "note", notes), "label")
    assert any("note" in notice and "gives the label away" in notice for notice in estimator.notices_)


def test_text_of_one_word_is_an_identifier_unless_it_is_named():
    rows = orders(2000, parts=("words",))
    rows = replaced(rows, "note", [note and note.replace(" ", "-") for note in rows["note"].to_pylist()])
    rows = rows.filter([note is not None and note.isascii() for note in rows["note"].to_pylist()])
    with pytest.warns(UserWarning, match="identifier"):
        assert not derived_names(TreeClassifier().fit(rows, "label").model_)
    assert "word score of note for yes" in derived_names(TreeClassifier(text=["note"]).fit(rows, "label").model_)
    with pytest.raises(InputError, match="derive"):
        TreeClassifier(text=["note"], derive="off").fit(rows, "label")


def test_nothing_is_derived_from_a_monotone_column():
    rows = orders(4000, parts=("dates",))
    model = TreeClassifier(monotone={"shipped": "up"}).fit(rows, "label").model_
    assert {name for column in model.encoding.derived for name in column.sources} == {"placed"}


def test_a_far_target_or_a_row_with_no_weight_moves_no_mean():
    random = np.random.default_rng(0)
    shop = random.integers(0, 400, 6000)
    truth = 10 + random.normal(0, 3, 400)[shop]
    targets, weights = truth + random.normal(0, 1, 6000), np.ones(6000)
    targets[0], targets[1:1000], weights[1:1000] = 1e7, 500, 0
    rows = {"shop": [f"s{at}" for at in shop]}
    estimator = TreeRegressor(loss="quantile", **QUICK).fit(rows, targets, weights)
    assert "mean target by shop" in derived_names(estimator.model_)
    assert np.sqrt(np.mean((estimator.predict(rows) - truth) ** 2)) < 0.8


def test_each_of_many_classes_gets_a_word_score():
    random = np.random.default_rng(0)
    kinds = random.integers(0, 5, 2000)
    names = [f"item{kind}x{random.integers(20)} size {at}" for at, kind in enumerate(kinds)]
    estimator = TreeClassifier().fit({"name": names[:1500]}, kinds[:1500])
    assert estimator.score({"name": names[1500:]}, kinds[1500:]) > 0.98


def test_other_spellings_of_a_hashed_value_score_alike():
    rows = orders(4000, parts=("values",))
    model = TreeClassifier(**QUICK).fit(rows, "label").model_
    padded = replaced(rows, "shop", [name and f" {name} " for name in rows["shop"].to_pylist()])
    np.testing.assert_array_equal(model.predict_proba(padded), model.predict_proba(rows))


@pytest.mark.parametrize(
    "settings", [{}, pytest.param(QUICK, marks=pytest.mark.thorough)], ids=["hoeffding", "boosted"]
)
def test_learning_by_parts_derives_the_same_whatever_the_batches(settings, tmp_path):
    rows, fresh = orders(17_000), orders(2000, 1)
    whole, in_parts = TreeClassifier(**settings).partial_fit(rows, "label"), TreeClassifier(**settings)
    for start, stop in (0, 3000), (3000, 9001), (9001, 17_000):
        in_parts = pickle.loads(pickle.dumps(in_parts.partial_fit(rows[start:stop], "label")))
    assert in_parts.model_.fingerprint == whole.model_.fingerprint
    assert derived_names(whole.model_) >= {"weekday of placed", "word score of note for yes", "share of yes by shop"}
    assert loss_of(whole.model_, fresh) < 0.63
    whole.save(tmp_path)
    assert load_model(tmp_path).fingerprint == whole.model_.fingerprint


def test_a_model_that_is_saved_in_its_warm_up_keeps_its_words(tmp_path):
    rows = orders(5000, parts=("words",))
    TreeClassifier().partial_fit(rows[:2000], "label").save(tmp_path)
    model = TreeClassifier.load(tmp_path).partial_fit(rows[2000:2100], "label").model_
    assert loss_of(model, rows[2100:]) < 0.55
