"""`incdt stream` on a folder, through the command."""

import json
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from incdt_core import load_model
from incdt_core.learners.registry import LEARNERS
from incdt_core.store.versions import ModelStore
from incdt_core.training.streams.job import Notes
from incdt_core.training.streams.sources import folder
from support import command, tables
from support.streams import content, dead_letters, predictions, put, rows


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def arguments(*more, model="model", idle=0):
    return ["stream", "input", "--model", model, "--stop-after-idle", idle, "--poll-every", 0.01, *more]


def stream(*more, **options):
    return command.succeed(*arguments("--label", "label", "--id", "id", *more, **options))


def test_formats_agree_with_each_other_and_with_learning_in_order(place):
    table = rows(0, 9000)
    for at, suffix in enumerate(["csv", "jsonl", "parquet"]):
        put(f"input/{at}.{suffix}", table.slice(3000 * at, 3000))
    facts = stream("--output", "output", "--keep-versions", 100, "--window", 1)
    in_order = command.train(tables.write(place / "all.parquet", table), "other", "--id", "id", "--keep-order")
    assert (facts["rows"], facts["files"], facts["fingerprint"]) == (9000, 3, in_order["fingerprint"])
    output = pq.read_table("output").sort_by("id")
    assert output["id"].to_pylist() == list(range(9000))
    assert output["model_version"].null_count == output["prediction"].null_count == 250
    assert output[3001:3002].select(["source_name", "source_position"]).to_pylist() == [
        {"source_name": "1.jsonl", "source_position": 2}
    ]
    for version in output["model_version"].drop_null().unique().to_pylist():
        by_it = pa.compute.equal(output["model_version"], version)
        assert output.filter(by_it)["probability_yes"] == load_model("model", version).predict(table.filter(by_it))[2]
    last = slice(9000 - facts["window"]["rows"], None)
    truth = table["label"][last].to_numpy()
    assert facts["window"]["auc"] == pytest.approx(roc_auc_score(truth, output["probability_yes"][last]))
    assert facts["window"]["accuracy"] == pytest.approx((truth == output["prediction"][last].to_numpy()).mean())


def test_it_names_each_kind_of_text_file_once(place):
    for name in ("a.csv", "b.csv"):
        put(f"input/{name}", f"id;city;label\n1;Köln;yes\n2;{name};no\n".encode("cp1252"))
    put("input/c.jsonl", '{"id": 3, "city": "Köln", "label": "no"}\n'.encode("cp1252"))
    said = command.run(*arguments("--label", "label")).err
    assert [line for line in said.splitlines() if "detected in" in line] == [
        "detected in a.csv: Windows-1252; semicolons",
        "detected in c.jsonl: Windows-1252; JSON lines",
    ]


def test_adult_over_two_shards_reaches_auc_89(place):
    train, test = tables.holdout("adult")
    train = train.take(np.random.default_rng(0).permutation(train.num_rows))
    for start in range(0, train.num_rows, 4000):
        put(f"input/{start:06d}.parquet", train.slice(start, 4000))
    held_out = tables.write(place / "test.parquet", test)
    facts = command.succeed(*arguments("--label", "label", "--shards", 2, "--validation", held_out))
    auc = roc_auc_score(test["label"].to_numpy(), load_model("model").predict_proba(test)[:, 1])
    assert facts["rows"] == train.num_rows
    assert facts["validation"]["auc"] == pytest.approx(auc)
    assert auc >= 0.89


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_streams_and_goes_on(place, learner):
    put("input/a.jsonl", rows(0, 300))
    stream("--learner", learner, "--shards", 2)
    put("input/b.csv", rows(300, 200))
    facts = command.succeed(*arguments("--output", "output"))
    assert (facts["learner"], facts["rows"]) == (learner, 500)
    assert predictions("output").drop_null().num_rows == 200


def test_a_stream_and_retrain_share_one_ledger(place):
    put("input/a.parquet", rows(0, 2000))
    command.train("input", "model", "--id", "id")
    put("input/b.csv", rows(2000, 1000))
    put("input/copy-of-a.parquet", (place / "input/a.parquet").read_bytes())
    assert stream("--output", "output", "--keep-versions", 1)["rows"] == 3000
    assert predictions("output")["id"].to_pylist() == list(range(2000, 3000))
    assert 1 in ModelStore("model").versions()
    put("input/c.parquet", rows(3000, 1000))
    command.succeed("retrain", "input", "--model", "model")
    assert command.succeed("describe", "--model", "model")["rows"] == 4000
    put("input/d.jsonl", rows(4000, 500))
    (place / "input").rename(place / "moved")
    assert command.succeed("stream", "moved", *arguments()[2:])["rows"] == 4500


def test_no_promote_leaves_the_current_version_and_a_rollback_is_followed(place):
    put("input/a.parquet", rows(0, 1000))
    first = stream()["version"]
    for at in (1, 2):
        put(f"input/b{at}.parquet", rows(1000 * at, 1000))
        assert stream("--no-promote")["rows"] == 1000 * (at + 1)
    assert ModelStore("model").current_version() == first
    assert stream()["version"] == ModelStore("model").current_version() > first
    command.succeed("rollback", "--model", "model", "--version", first)
    put("input/c.parquet", rows(3000, 100))
    assert stream()["rows"] == 1100


def test_rows_without_a_label_are_only_scored(place):
    put("input/a.parquet", rows(0, 1000))
    before = stream()
    put("input/b.parquet", rows(1000, 300).drop_columns("label"))
    put("input/c.jsonl", b'{"id": 1300, "x0": 1.5}\n{"id": 1301, "label": null}\n')
    facts = stream("--output", "output")
    assert (facts["rows"], facts["skipped_rows"], facts["fingerprint"]) == (1000, 302, before["fingerprint"])
    assert predictions("output").drop_null().num_rows == 302


def test_unreadable_records_become_dead_letters(place):
    put("input/a.parquet", rows(0, 300))
    put(
        "input/b.csv",
        b"id,x0,x1,x2,c0,label\n1,2\n300,007,?,,east,no\n9,abc,0,0,east,no\n1,2,3,4,5,6,7\n",
    )
    put("input/c.jsonl", b'{"id": 301, "x0": "1.5", "label": "no"}\n\n[1]\n{"x0": \n{"id": 9, "x1": [1]}\n')
    put("input/d.parquet", b"PAR1 not a table PAR1")
    put("input/e.parquet", rows(0, 10).drop_columns("x1"))
    put("input/f.parquet", rows(302, 8))
    put("input/g.csv", b"\xff\xfe\0\0\n")
    facts = stream("--output", "output")
    assert (facts["rows"], facts["dead_letters"]) == (310, 9)
    assert predictions("output")["id"].to_pylist() == list(range(310))
    letters = dead_letters("model")
    expected = [
        ("b.csv", 2, "6 cells"),
        ("b.csv", 4, '"x0" holds "abc"'),
        ("b.csv", 5, "6 cells"),
        ("c.jsonl", 3, "not an object"),
        ("c.jsonl", 4, "not JSON"),
        ("c.jsonl", 5, '"x1" holds'),
        ("d.parquet", None, "damaged"),
        ("e.parquet", None, 'no column "x1"'),
        ("g.csv", None, "damaged"),
    ]
    for letter, (name, position, reason) in zip(letters, expected, strict=True):
        assert (letter["source"], letter["position"]) == (name, position)
        assert reason in letter["reason"]
    assert [letters[at]["record"] for at in (0, 3)] == ["1,2", "[1]"]
    put("input/d.parquet", rows(310, 5))
    put("input/f.parquet", rows(315, 5))
    assert stream()["rows"] == 315
    assert "new name" in dead_letters("model")[-1]["reason"]


def test_a_stray_cell_among_the_first_does_not_decide_a_kind_and_late_keys_count(place):
    records = rows(0, 1000).to_pylist()
    records[3]["x0"] = "oops"
    for record in records[:400]:
        del record["x1"]
    put("input/a.jsonl", "".join(json.dumps(record) + "\n" for record in records).encode())
    facts = stream()
    assert (facts["rows"], facts["dead_letters"]) == (999, 1)
    assert facts["columns"] == {"x0": "number", "x2": "number", "c0": "category", "x1": "number"}


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_a_half_written_file_is_waited_for(place, monkeypatch, suffix):
    monkeypatch.setattr(folder, "SETTLE_SECONDS", 0.05)
    whole, path = content(rows(0, 200), suffix), place / f"input/a.{suffix}"
    path.parent.mkdir()
    path.write_bytes(whole[: whole.index(b"\n", 1000) - 3] if suffix != "parquet" else whole[:1000])
    seen, say = [], Notes.once

    def finish_writing(notes, text, topic=None):
        say(notes, text, topic)
        if "half written" in text:
            seen.append(text)
            path.write_bytes(whole)

    monkeypatch.setattr(Notes, "once", finish_writing)
    facts = stream(idle=1)
    assert (facts["rows"], facts["dead_letters"]) == (200, 0)
    assert "half written" in seen[0]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_rows_that_are_appended_are_learnt_once(place, suffix):
    table = rows(0, 500)
    for count in (300, 500):
        put(f"input/a.{suffix}", table[:count])
        facts = stream("--output", "output")
        assert (facts["rows"], facts["files"]) == (count, 1)
    assert predictions("output")["id"].to_pylist() == list(range(500))


def test_partitions_are_selected_and_hidden_files_passed_over(place):
    put("input/day=1/a.parquet", rows(0, 100))
    put("input/day=2/a.parquet", rows(100, 50))
    put("input/day=2/_temporary/b.parquet", rows(150, 50))
    facts = stream("--where", "day>=2", "--output", "output", "--keep", "day")
    assert (facts["rows"], "day" in facts["columns"]) == (50, False)
    assert predictions("output").num_rows == 50


def test_a_filter_that_can_select_nothing_says_so(place):
    put("input/day=1/a.parquet", rows(0, 100))
    options = ["--label", "label", "--where", "dya=1"]
    assert 'no partition key "dya"' in command.run(*arguments(*options)).err
    messages = "pubsub://projects/example/subscriptions/s"
    assert "cannot filter messages" in command.refuse("stream", messages, "--model", "model", *options)


def test_a_damaged_old_version_stops_no_stream(place):
    put("input/a.parquet", rows(0, 600))
    assert stream()["version"] > 1
    (place / "model/versions/000001/manifest.json").write_text("{")
    put("input/b.parquet", rows(600, 100))
    assert stream()["rows"] == 700


def test_a_mistyped_label_consumes_nothing(place):
    put("input/a.csv", rows(0, 300))
    outcome = command.run(*arguments("--label", "lable"))
    assert outcome.status == 2
    assert 'Did you mean "label"' in outcome.err
    assert stream()["rows"] == 300


def test_bad_usage_is_refused(place):
    put("input/a.parquet", rows(0, 300))
    put("taken/part-000000000001.parquet", b"")
    label = ["--label", "label"]
    assert "--label" in command.refuse(*arguments())
    assert '"x9" named in --ignore' in command.refuse(*arguments(*label, "--ignore", "x9"))
    assert "did not write" in command.refuse(*arguments(*label, "--output", "taken"))
    assert "inside the watched folder" in command.refuse(*arguments(*label, "--output", "input/out"))
    assert "two columns" in command.refuse(*arguments(*label, "--output", "out", "--keep", "model_version"))
    assert "no folder" in command.refuse("stream", "absent", "--model", "model", *label)
    assert "is a file" in command.refuse("stream", "input/a.parquet", "--model", "model", *label)
    assert "Dataflow" in command.refuse(
        "stream", "pubsub://projects/example/subscriptions/s", "--model", "model", *label
    )
    stream()
    assert "cannot change" in command.refuse(*arguments("--learner", "vfdt"))
    assert "cannot change" in command.refuse(*arguments("--label", "c0"))
    assert not [thread for thread in threading.enumerate() if "_run" in thread.name]
