"""A stream must not ruin its own model, and a person can steer it while it runs."""

import json
import re
import subprocess
import urllib.request

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from incdt_core.store.versions import ModelStore
from support import streams
from support.command import refuse, run, succeed
from support.days import replaced, with_shuffled_labels
from support.service_fixtures import require_extra
from support.tables import write


def flipped(table):
    return replaced(table, "label", np.where(pc.equal(table["label"], "yes"), "no", "yes"))


class Stream:
    def __init__(self, folder):
        self.folder, self.model, self._sent = folder, folder / "model", 0
        self.arguments = [folder / "in", "--label", "label", "--id", "id", "--model", self.model]

    def send(self, count, change=lambda table: table):
        streams.put(self.folder / f"in/{self._sent:09d}.parquet", change(streams.rows(self._sent, count)))
        self._sent += count

    def run(self, *arguments, status=0):
        outcome = run("stream", *self.arguments, "--stop-after-idle", 0, "--json", *arguments)
        assert outcome.status == status, outcome.err
        return json.loads(outcome.out) | {"err": outcome.err}

    def auc(self):
        holdout = write(self.folder / "holdout.parquet", streams.rows(10**7, 3000))
        return succeed("evaluate", holdout, "--model", self.model)["auc"]

    def log(self):
        return succeed("versions", "--model", self.model)["log"]


@pytest.fixture
def stream(tmp_path):
    return Stream(tmp_path)


def test_flipped_labels_are_held_through_restarts_and_dropped_once_they_end(stream):
    stream.send(10_000)
    good = stream.run()
    auc = stream.auc()
    stream.send(15_000, flipped)
    held = stream.run("--keep-versions", 1, status=3)
    assert (held["current"], held["rows"], held["positive"]) == (good["version"], 25_000, good["positive"])
    assert "is held back" in held["err"] and stream.auc() == auc > 0.8
    assert [event["action"] for event in stream.log()][-2:] == ["promote", "hold"]
    assert "collapsed" in stream.log()[-1]["reason"]
    assert stream.run(status=3)["current"] == good["version"]
    stream.send(3000)
    calm = stream.run("--output", stream.folder / "out")
    assert (calm["rows"], calm["is_held"], stream.log()[-1]["action"]) == (13_000, False, "promote")
    assert min(streams.predictions(stream.folder / "out")["model_version"].to_pylist()) == good["version"]
    assert "resume" in [event["action"] for event in stream.log()]
    (file,) = succeed("versions", "--model", stream.model)["quarantined"]
    assert (file["path"], file["fault"]) == (str(stream.folder / "in/000010000.parquet"), "flipped")
    stream.send(2000)
    assert stream.run()["rows"] == 15_000 and stream.auc() > 0.8


@pytest.mark.parametrize("shards", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_every_row_around_a_broken_stretch_is_learnt_or_set_aside(stream, shards):
    def partly_flipped(table):
        return pa.concat_tables([table[:2000], flipped(table[2000:4000]), table[4000:]])

    stream.send(64_000)
    stream.run()
    stream.send(3000)
    stream.send(8000, partly_flipped)
    stream.send(3000)
    learnt = stream.run("--shards", shards)["rows"]
    set_aside = pa.concat_tables(map(pq.read_table, stream.folder.glob("model.private/**/quarantine/*.parquet")))
    assert learnt + set_aside.num_rows == 78_000
    assert 2000 <= set_aside.num_rows <= (2000 if shards == 1 else 4100)


@pytest.mark.parametrize("learner", ["hoeffding", pytest.param("boosted", marks=pytest.mark.slow)])
def test_a_column_that_filled_late_may_be_empty_again_and_another_may_not(stream, learner):
    def without(name):
        return lambda table: replaced(table, name, pa.nulls(len(table), pa.float64()))

    stream.send(10_000, without("x0"))
    stream.run("--learner", learner)
    for _ in range(2):
        stream.send(12_000)
        assert "x0" in stream.run()["importances"]
    stream.send(6000, without("x0"))
    stream.send(6000)
    after = stream.run()
    assert (after["rows"], after["holds"]) == (46_000, 0)
    stream.send(3000, without("x1"))
    stream.run(status=3)
    assert '"x1" is 100.0% missing' in stream.log()[-1]["reason"]


@pytest.mark.slow
def test_a_hold_ends_for_a_real_change_and_not_for_noise(stream):
    def by_another_rule(table):
        return replaced(table, "label", np.where(np.abs(table["x1"].to_numpy() - middle) > spread, "yes", "no"))

    sample = streams.rows(0, 2000)["x1"].to_numpy()
    middle, spread = np.median(sample), np.median(np.abs(sample - np.median(sample)))
    stream.send(10_000)
    stream.run()
    for _ in range(2):
        stream.send(10_000, with_shuffled_labels)
        stream.run(status=3)
    stream.send(3000)
    stream.run()
    stream.send(20_000, by_another_rule)
    run("stream", *stream.arguments, "--stop-after-idle", 0)
    stream.send(5000, by_another_rule)
    assert stream.run()["rows"] == 38_000
    assert any("The change is real" in event["reason"] for event in stream.log())


@pytest.mark.slow
def test_a_learner_for_drift_warns_and_follows_and_the_last_good_version_stays(stream):
    stream.send(10_000)
    good = stream.run("--learner", "adaptive")
    stream.send(15_000, flipped)
    after = stream.run("--keep-versions", 1)
    assert after["current"] == after["version"] and "collapsed" in after["err"] and stream.auc() < 0.25
    assert any("with a warning" in event["reason"] for event in stream.log())
    succeed("rollback", "--model", stream.model, "--version", good["version"])
    assert stream.auc() > 0.8


@pytest.mark.slow
def test_a_change_of_units_holds_a_weighted_model_of_amounts(stream):
    def amounts(scale):
        return lambda table: replaced(table, "label", scale * table["x0"].to_numpy()).append_column(
            "w", pc.abs(table["x1"])
        )

    stream.send(10_000, amounts(1))
    good = stream.run("--task", "regression", "--weight", "w")
    stream.send(3000, amounts(100))
    assert stream.run(status=3)["current"] == good["version"]
    assert "its unit may have changed" in stream.log()[-1]["reason"]


def test_the_positive_class_stays_when_the_other_becomes_the_rarer(stream):
    def mostly(name):
        return lambda table: table.filter(pc.equal(table["label"], name).to_numpy() | (np.arange(len(table)) % 5 == 0))

    stream.send(1000, mostly("no"))
    assert stream.run()["positive"] == "yes"
    stream.send(5000, mostly("yes"))
    facts = stream.run("--gate", "off")
    assert facts["class_rows"][1] > facts["class_rows"][0] and facts["positive"] == "yes"


@pytest.mark.slow
def test_a_running_stream_follows_rollback_and_promote_and_shows_its_state(stream):
    require_extra("prometheus_client", "prometheus")
    store, sent = ModelStore(stream.model), 10_000
    stream.send(sent)
    first = stream.run()["version"]
    more = ["--publish-every", 0.2, "--shards", 2, "--prometheus", 0, "--json-lines"]
    with streams.started(
        *stream.arguments, *more, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:

        def reach(**wanted):
            return streams.wait_for(
                lambda: (now := streams.live_status(stream.model)).items() >= wanted.items() and now, process
            )

        def stored_rows(count):
            streams.wait_for(
                lambda: store.manifest(streams.live_status(stream.model)["version"]).training.rows == count
            )

        page = re.search(r"http://127\.0\.0\.1:\d+/metrics", process.stderr.readline())[0]
        stream.send(2000)
        reach(rows=12_000)
        streams.wait_for(lambda: store.manifest().training.rows == 12_000)
        assert "Another job" in refuse("retrain", stream.folder / "in", "--model", stream.model)
        succeed("rollback", "--model", stream.model, "--version", first)
        reach(rows=10_000, current=first)
        stream.send(2000, flipped)
        reach(rows=12_000, is_held=True)
        stored_rows(12_000)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(page) as answer:
            metrics = dict(line.split() for line in answer.read().decode().splitlines() if line[0] != "#")
        assert float(metrics["incdt_scored_rows_total"]) == 14_000 and float(metrics["incdt_holds_total"]) >= 1
        assert (float(metrics["incdt_is_held"]), float(metrics["incdt_current_version"])) == (1, first)
        succeed("promote", reach()["version"], "--model", stream.model)
        reach(is_held=False)
        stream.send(1000, flipped)
        reach(rows=13_000)
        process.terminate()
        readings = [json.loads(line) for line in process.stdout]
        assert process.wait(streams.PATIENCE_SECONDS) == 0
    assert store.manifest().training.rows == readings[-1]["rows"] == 13_000
    assert readings[-1].keys() >= {"time", "lag_files", "lag_seconds", "auc", "holds", "dead_letters"}
