"""Derived features from night to night, and what a model's folder holds of their rows."""

import numpy as np
import pyarrow as pa
import pytest

from incdt_core import load_model
from incdt_core.store.versions import ModelStore
from incdt_core.training.tables.job import TrainingJob
from incdt_schemas.columns.derived.label_statistics import ALL_ROWS, ONE_ROW
from support.command import run, train
from support.days import replaced
from support.orders import derived_names, loss_of, orders
from support.tables import write

QUICK = {"learner": "boosted", "max_trees": 60, "learning_rate": 0.2}


def counted_rows(model):
    statistics = model.encoding.statistics
    entries = map(statistics.entries_of, statistics.counts)
    return {int(each.sums[each.keys == ALL_ROWS, 0].sum()) / ONE_ROW for each in entries}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, QUICK], ids=["hoeffding", "boosted"])
def test_nights_end_near_one_training_and_count_each_row_once(nights, settings, tmp_path):
    nights.start(orders(4500), **settings)
    for seed in range(1, 4):
        nights.add(orders(1200, seed))
        nights.retrain()
    train(nights.data, tmp_path / "once", **settings)
    fresh = orders(4000, 99)
    assert counted_rows(load_model(nights.model)) == {8100}
    assert loss_of(load_model(nights.model), fresh) < 1.06 * loss_of(load_model(tmp_path / "once"), fresh)


def test_the_gate_judges_a_candidate_whose_statistics_lack_the_judged_rows(nights, monkeypatch):
    """A fifth of the night's rows are judged."""
    nights.start(orders(4000, parts=("values",)), **QUICK)
    nights.add(orders(3000, 1, ("values",)))
    candidates = []
    load = TrainingJob.load_candidate
    monkeypatch.setattr(TrainingJob, "load_candidate", lambda job: candidates.append(load(job)) or candidates[-1])
    run(*nights.retrain_arguments())
    assert counted_rows(candidates[0]) <= set(range(6300, 6500))


@pytest.mark.slow
def test_a_feature_joins_a_model_that_goes_on_once_its_rows_confirm_it(nights):
    nights.start(orders(150, parts=("dates",)), **QUICK)
    assert not derived_names(load_model(nights.model))
    nights.add(orders(4000, 1, ("dates",)))
    nights.retrain()
    assert "weekday of placed" in derived_names(load_model(nights.model))
    assert loss_of(load_model(nights.model), orders(2000, 2, ("dates",))) < 0.5


@pytest.mark.slow
def test_statistics_fade_with_the_model_and_follow_a_renamed_column(nights):
    nights.start(orders(2000, parts=("words",)), half_life=1, **QUICK)
    night = orders(2000, 1, ("words",))
    nights.add(night.rename_columns(["amount", "comment", "label"]))
    nights.retrain("--rename", "note=comment")
    assert counted_rows(load_model(nights.model)) == {3000}
    assert "word score of comment for yes" in derived_names(load_model(nights.model))


@pytest.mark.slow
@pytest.mark.parametrize("options", [("--time", "placed"), ("--id", "customer")])
def test_any_shards_give_one_model(options, tmp_path):
    rows = orders(4000).append_column("customer", [np.arange(4000) // 2])
    table, fingerprints = write(tmp_path / "rows.parquet", rows), set()
    for shards in 1, 3:
        facts = train(table, tmp_path / f"model{shards}", *options, "--shards", shards, head_rows=2500)
        fingerprints.add(facts["fingerprint"])
    assert len(fingerprints) == 1
    assert "word score of note for yes" in facts["derived"]


@pytest.mark.parametrize(
    ("settings", "shards"),
    [
        pytest.param({}, 1, marks=pytest.mark.thorough),
        pytest.param({}, 2, marks=pytest.mark.slow),
        pytest.param(QUICK, 2, marks=pytest.mark.thorough),
    ],
)
def test_a_stream_derives_features_and_counts_each_row_once(nights, settings, shards):
    options = ["--label", "label", "--id", "customer", "--shards", shards, "--stop-after-idle", 0, "--gate", "off"]
    options += [f"--set={key}={value}" for key, value in settings.items()]
    for seeds in (0, 1, 2), (3, 4, 5, 6):
        for seed in seeds:
            nights.add(orders(3000, seed).append_column("customer", [3000 * seed + np.arange(3000)]))
        nights.run("stream", nights.data, *options)
    model = load_model(nights.model)
    assert derived_names(model) >= {"weekday of placed", "word score of note for yes", "share of yes by shop"}
    assert loss_of(model, orders(2000, 99)) < 0.63
    nights.add(orders(1000, 7).append_column("customer", [range(1000)]))
    nights.retrain("--set", "gate_metric=none")
    assert max(counted_rows(load_model(nights.model))) == 22_000


@pytest.mark.slow
def test_the_report_names_the_words_and_values_that_matter(nights, tmp_path):
    nights.start(orders(3000))
    nights.add(orders(1000, 1))
    nights.retrain()
    for inputs in [], [write(tmp_path / "later.parquet", orders(500, 2))]:
        nights.run("report", *inputs, "--output", tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        assert all(
            text in page for text in ("Words in note", ">broken<", "Values of shop", "word score of note for yes")
        )


def test_no_rare_word_or_value_is_in_the_folder(nights):
    def planted(seed):
        rows = orders(2500, seed)
        for name in "shop", "note":
            rows = replaced(rows, name, [f"a plantedsecret {seed}"] * 3 + rows[name].to_pylist()[3:])
        return rows

    nights.start(planted(0))
    nights.add(planted(1))
    nights.retrain()
    store = ModelStore(nights.model)
    for version in store.versions():
        trained = store.trained(store.manifest(version))
        assert {"shop", "note"} <= set(trained.model.encoding.inputs)
        tables = (pa.ipc.open_file(content).read_all() for content in trained.raw_rows.values())
        texts = [trained.model.encoding.model_dump_json(), trained.training.model_dump_json()]
        assert not any("planted" in text for text in [*texts, *(str(each.to_pydict()) for each in tables)])
