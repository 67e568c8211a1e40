"""`load_model` with `refresh_seconds`."""

import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

from incdt_core import Model, TreeClassifier, TreeRegressor, load_model
from incdt_core.store import following
from incdt_core.store.versions import ModelStore, ModelVersion
from incdt_schemas import InputError
from support.mixed import mixed

ROW = {"plan": "a"}


def publish(folder, answer):
    return TreeClassifier().fit({"plan": ["a", "b"] * 50}, [answer, not answer] * 50).save(folder)


def test_it_follows_promotions_rollbacks_and_a_replaced_folder(tmp_path):
    publish(tmp_path, True)
    model, patient = load_model(tmp_path, refresh_seconds=0), load_model(tmp_path, refresh_seconds=1000)
    predict_one, first, copy = model.predict_one, model.current(), pickle.loads(pickle.dumps(model))
    publish(tmp_path, False)
    assert (predict_one(ROW), model.version, copy.version, isinstance(model, Model)) == (False, 2, 2, True)
    assert (first.predict_one(ROW), first.version, patient.version) == (True, 1, 1)
    ModelStore(tmp_path).promote(1)
    assert predict_one(ROW) is True
    shutil.rmtree(tmp_path)
    assert publish(tmp_path, False) == 1
    assert predict_one(ROW) is False


def test_it_keeps_its_version_while_the_current_one_cannot_be_read(tmp_path, caplog):
    publish(tmp_path, True)
    model = load_model(tmp_path, refresh_seconds=0)
    path = Path(ModelStore(tmp_path).path(publish(tmp_path, False), "tree.npz"))
    whole = path.read_bytes()
    path.write_bytes(b"cut")
    assert model.predict_one(ROW) is True
    assert "Still scoring with version 1" in caplog.text
    path.write_bytes(whole)
    assert model.predict_one(ROW) is False
    shutil.rmtree(tmp_path)
    assert model.predict_one(ROW) is False


def test_a_store_that_hangs_holds_up_no_request(tmp_path, monkeypatch):
    publish(tmp_path, True)
    model, is_back = load_model(tmp_path, refresh_seconds=0), threading.Event()
    publish(tmp_path, False)
    monkeypatch.setattr(following, "_MOST_WAITING_SECONDS", 0)
    monkeypatch.setattr(following, "ModelVersion", lambda folder: is_back.wait(60) and ModelVersion(folder))
    assert [model.predict_one(ROW) for _ in range(3)] == [True] * 3
    is_back.set()


def test_through_twenty_promotions_every_score_is_that_of_one_whole_version(tmp_path):
    for seed, settings in enumerate([{}, {"learner": "boosted", "max_trees": 10}, {"columns": ["town", "x"]}]):
        TreeClassifier(**settings).fit(mixed(1500, seed, ["two", "three"][seed % 2]), "label").save(tmp_path)
    rows = mixed(20, 9).to_pylist()
    expected = {number: list(map(load_model(tmp_path, number).predict_proba_one, rows)) for number in (1, 2, 3)}
    model, seen, is_over = load_model(tmp_path, refresh_seconds=0), threading.Condition(), threading.Event()
    latest = [0]

    def serve():
        while not is_over.is_set():
            for at, row in enumerate(rows):
                score = model.predict_proba_one(row)
                (version,) = [number for number, scores in expected.items() if scores[at] == score]
                with seen:
                    latest[0] = version
                    seen.notify()
            is_over.wait(0.001)

    with ThreadPoolExecutor(4) as threads:
        servers = [threads.submit(serve) for _ in range(4)]
        try:
            for version in ([1, 2, 3] * 7)[:20]:
                ModelStore(tmp_path).promote(version)
                with seen:
                    assert seen.wait_for(lambda version=version: latest[0] == version, 60)
        finally:
            is_over.set()
            for server in servers:
                server.result()


@pytest.mark.parametrize("options", [{"refresh_seconds": -1}, {"refresh_seconds": "1"}, {"version": 1}])
def test_bad_arguments_are_refused(tmp_path, options):
    with pytest.raises(InputError, match="refresh_seconds"):
        load_model(tmp_path, **{"refresh_seconds": 1} | options)


def test_a_followed_regression_honours_exposures_and_intervals(tmp_path):
    table = mixed(3000, label="count").append_column("years", [[0.5, 1.0, 2.0] * 1000])
    TreeRegressor("boosted", loss="tweedie", exposure="years", max_trees=20).fit(table, "label").save(tmp_path)
    model, rows = load_model(tmp_path, refresh_seconds=60), table[:9].to_pylist()
    rows[0]["years"] = None
    expected = model.predict(pa.Table.from_pylist(rows), interval=0.8)
    assert expected.column_names == ["prediction", "lower", "upper"]
    assert list(map(model.predict_one, rows)) == pytest.approx(expected["prediction"].to_pylist(), abs=1e-13)
