"""Random tables through many days, in which all that can change does, by every way of training in any mix."""

import numpy as np
import pyarrow as pa
import pytest

from incdt_core import TreeClassifier, load_model
from incdt_core.store.versions import ModelStore
from support.command import succeed, train
from support.days import Nights, day, replaced
from support.streams import put
from support.tables import write

PRODUCTS = 600
RISKS = np.random.default_rng(0).beta(1, 2, PRODUCTS)


def changing_day(random, rows):
    """The label follows `signal` and `product`. All else comes and goes."""
    product = random.integers(random.choice([30, PRODUCTS]), size=rows)
    product[random.random(rows) < random.choice([0, 0.3])] = random.integers(PRODUCTS)
    signal = random.normal(size=rows)
    label = np.where(signal + 4 * (RISKS[product] - 0.3) + random.logistic(size=rows) / 2 > 0, "yes", "no").astype(
        object
    )
    label[random.random(rows) < random.choice([0, 0.02])] = random.choice(["maybe", "later", None])
    empty = pa.nulls(rows, pa.float64())
    plans = random.choice(list("abcdefgh"), random.integers(1, 5))
    columns = {
        "signal": signal,
        "product": [f"p{each}" for each in product],
        "plan": empty if random.random() < 0.2 else random.choice(plans, rows),
        "level": empty if random.random() < 0.2 else random.normal(random.choice([0, 50, -1e6]), 1, rows),
        "count": random.integers(random.choice([1, 5, 1000]), size=rows),
        "label": pa.array(label, pa.string()),
    }
    return pa.table(columns | ({"extra": random.random(rows)} if random.random() < 0.3 else {}))


def by_retrain(table, path, model):
    succeed("retrain", write(path, table), "--model", model)


def by_partial_fit(table, path, model):
    estimator = TreeClassifier.load(model)
    estimator.partial_fit(
        table.select([name for name in table.schema.names if name in (*estimator.feature_names_in_, "label")]), "label"
    ).save(model)


def by_stream(table, path, model, shards=1):
    put(path.parent / "arrivals" / path.name, table)
    options = "--shards", shards, "--stop-after-idle", 0, "--poll-every", 0.01
    succeed("stream", path.parent / "arrivals", "--model", model, *options)


def by_sharded_stream(table, path, model):
    by_stream(table, path, model, shards=2)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("learner", "seed"),
    [
        pytest.param(learner, seed, marks=[pytest.mark.slow] * bool(seed))
        for learner in ("hoeffding", "boosted", "adaptive")
        for seed in range(4)
    ],
)
@pytest.mark.slow
def test_every_row_counts_once_and_the_signal_is_kept(learner, seed, tmp_path):
    random, model = np.random.default_rng([seed, len(learner)]), tmp_path / "model"
    table = changing_day(random, 9000).select(["signal", "product", "plan", "level", "count", "label"])
    settings = {"learning_rate": 0.4} if learner == "boosted" else {}
    settings |= {"head_rows": random.choice([3000, 100_000]), "gate_metric": "none"}
    train(write(tmp_path / "0.parquet", table), model, learner=learner, **settings)
    labels = table["label"].drop_null().to_pylist()
    ways = [by_retrain, by_partial_fit, by_stream, by_sharded_stream]
    for number, learn in enumerate(random.permutation(2 * ways), 1):
        table = changing_day(random, random.choice([40, 1500, 5000]))
        learn(table, tmp_path / f"{number}.parquet", model)
        labels += table["label"].drop_null().to_pylist()
        assert ModelStore(model).manifest().training.rows == len(labels), learn.__name__
    stored, later = load_model(model), changing_day(random, 2000)
    later = later if "extra" in later.schema.names else later.append_column("extra", pa.nulls(2000))
    if learner == "adaptive":
        # Its leaves follow the latest day, with slopes that are not made for a level a million away.
        later = replaced(later, "level", table["level"].combine_chunks().take(np.arange(2000) % len(table)))
    assert set(stored.classes) == set(labels)
    assert np.allclose(stored.predict_proba(later).sum(axis=1), 1)
    assert np.mean(np.array(stored.predict(later)["prediction"]) == np.array(later["label"])) > 0.7


@pytest.mark.parametrize("learner", ["hoeffding", "boosted"])
@pytest.mark.slow
def test_a_grouped_value_that_becomes_common_gets_its_own_rate(learner, tmp_path):
    def sales(seed, popular):
        random = np.random.default_rng(seed)
        product = np.append(random.integers(PRODUCTS, size=12_000), np.full(popular, RISKS.argmax()))
        return pa.table({"product": [f"p{p}" for p in product], "label": random.random(len(product)) < RISKS[product]})

    nights = Nights(tmp_path)
    nights.start(sales(0, 0), learner=learner, reservoir=100)
    nights.add(sales(1, 3000))
    nights.retrain()
    scores = load_model(nights.model).predict_proba(pa.table({"product": [f"p{RISKS.argmax()}"]}))
    assert scores[0, 1] == pytest.approx(RISKS.max(), abs=0.07)


@pytest.mark.parametrize("learn", [by_partial_fit, by_stream])
def test_the_gate_still_knows_a_boosted_models_lead_after_more_learning(learn, tmp_path):
    nights = Nights(tmp_path)
    nights.start(day(0, 4000), learner="boosted", learning_rate=0.4)
    learn(day(1, 100), tmp_path / "1.parquet", nights.model)
    flipped = day(2, 4000)
    nights.add(replaced(flipped, "label", np.where(np.array(flipped["label"]) == "yes", "no", "yes")))
    nights.held_back()


def test_partial_fit_keeps_all_that_it_does_not_change(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for seed in range(2):
        deltalake.write_deltalake(tmp_path / "lake", day(seed), mode="append")
    train(tmp_path / "lake", tmp_path / "model")
    by_partial_fit(day(2, 100), None, tmp_path / "model")
    parent, child = (ModelStore(tmp_path / "model").manifest(version).training for version in (1, 2))
    for name in "ledger", "snapshots", "curve", "reference", "positive":
        assert getattr(child, name) == getattr(parent, name) and getattr(child, name)
    deltalake.DeltaTable(tmp_path / "lake").optimize.compact()
    assert succeed("retrain", tmp_path / "lake", "--model", tmp_path / "model")["rows"] == 4100
