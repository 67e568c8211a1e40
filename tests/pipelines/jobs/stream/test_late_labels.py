"""Labels that come apart from their rows."""

import datetime
import decimal
import time

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

from incdt_core.store.stream_units import JoinCounts
from incdt_core.training.streams.label_join_store import Arrivals, LabelJoinStore
from support import streams
from support.command import refuse, succeed, train
from support.tables import write


def features(table):
    return table.drop_columns(["label"])


def labels(table):
    return table.select(["id", "label"]).take(np.random.default_rng(0).permutation(len(table)))


def arguments(folder, *more):
    for name in ("rows", "labels"):
        (folder / name).mkdir(exist_ok=True)
    places = ["--labels", folder / "labels", "--model", folder / "model", "--output", folder / "output"]
    return ["stream", folder / "rows", "--label", "label", "--id", "id", *places, "--stop-after-idle", 0, *more]


def test_rows_and_labels_meet_in_either_order_through_restarts(tmp_path):
    table = streams.rows(0, 3000)
    streams.put(tmp_path / "rows/1.csv", features(table[:2000]))
    facts = succeed(*arguments(tmp_path))
    assert (facts["version"], facts["joins"]["waiting_rows"]) == (None, 2000)
    # What waits no longer needs its file.
    (tmp_path / "rows/1.csv").unlink()
    streams.put(tmp_path / "labels/1.jsonl", labels(table[500:]))
    facts = succeed(*arguments(tmp_path))
    assert (facts["rows"], facts["joins"]["waiting_rows"], facts["joins"]["waiting_labels"]) == (1500, 500, 1000)
    streams.put(tmp_path / "rows/2.parquet", features(table[2000:]))
    # Whole rows serve as labels too, and some of these have come before.
    streams.put(tmp_path / "labels/2.csv", streams.content(table[:600], "csv") + b',1,1,1,"north","no"\n')
    facts = succeed(*arguments(tmp_path))
    assert (facts["rows"], facts["skipped_rows"], facts["dead_letters"]) == (3000, 0, 1)
    assert {name: count for name, count in facts["joins"].items() if count} == {
        "joined_rows": 3000,
        "repeated_labels": 100,
    }
    assert sorted(streams.predictions(tmp_path / "output")["id"].to_pylist()) == list(range(3000))
    assert (
        succeed("evaluate", write(tmp_path / "t.parquet", streams.rows(5000, 2000)), "--model", tmp_path / "model")[
            "auc"
        ]
        > 0.75
    )


def test_measures_judge_the_prediction_that_was_written(tmp_path):
    train(write(tmp_path / "first.parquet", streams.rows(0, 300)), tmp_path / "model", "--id", "id")
    late = streams.rows(1000, 1000)
    streams.put(tmp_path / "rows/1.parquet", features(late))
    succeed(*arguments(tmp_path))
    # A far better version is current by the time that the labels come.
    streams.put(tmp_path / "rows/2.parquet", streams.rows(2000, 5000))
    assert succeed(*arguments(tmp_path))["rows"] == 5300
    streams.put(tmp_path / "labels/1.parquet", labels(late))
    window = succeed(*arguments(tmp_path))["window"]
    written = streams.predictions(tmp_path / "output").sort_by("id")[:1000]
    assert window["rows"] == 1000
    assert window["log_loss"] == pytest.approx(
        log_loss(late["label"].to_pylist(), written["probability_yes"].to_numpy())
    )


@pytest.mark.slow
def test_what_waits_too_long_is_counted_and_dropped(tmp_path):
    table = streams.rows(0, 1000)
    streams.put(tmp_path / "rows/1.parquet", features(pa.concat_tables([table[:600], table[:10]])))
    streams.put(tmp_path / "labels/1.parquet", labels(table[200:700]))
    succeed(*arguments(tmp_path))
    time.sleep(2)
    streams.put(tmp_path / "rows/2.parquet", table[900:])
    facts = succeed(*arguments(tmp_path, "--label-wait", "1s"))
    counts = {name: count for name, count in facts["joins"].items() if count}
    assert counts == {"joined_rows": 400, "repeated_rows": 10, "expired_rows": 200, "unmatched_labels": 100}
    assert facts["rows"] == 500


@pytest.mark.slow
def test_late_amounts_with_weights_reach_boosted_trees(tmp_path):
    table = streams.rows(0, 2000)
    table = features(table).append_column("label", table["x0"]).append_column("w", pa.array(np.arange(2000) % 3 + 1))
    more = ["--task", "regression", "--weight", "w", "--learner", "boosted"]
    for at, part in enumerate([table[:1000], table[1000:]]):
        streams.put(tmp_path / f"rows/{at}.parquet", features(part))
        streams.put(tmp_path / f"labels/{at}.csv", labels(part))
        facts = succeed(*arguments(tmp_path, *more))
    assert facts["rows"] == 2000 and facts["window"]["r2"] > 0.8


def test_a_join_that_was_not_committed_is_undone_and_cells_wait_unchanged(tmp_path):
    cells = {
        "time": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "UTC")),
        "day": [datetime.date(2024, 2, 29), None],
        "price": [decimal.Decimal("0.10"), None],
        "small": pa.array([0.1, np.inf], pa.float32()),
        "hash": pa.array([2**64 - 1, 0], pa.uint64()),
        "text": ['"é"\n', ""],
        "flag": [True, None],
        "empty": pa.nulls(2),
    }
    ids, path = pa.array(["a", "b"]), str(tmp_path / "waiting")
    rows, answers = Arrivals(False, ids, pa.table(cells)), Arrivals(True, ids, pa.table({"label": [1, 2]}))
    room = LabelJoinStore(path, 0, JoinCounts())
    assert not list(room.join(rows, 1))
    committed = room.counts.model_copy()
    for _ in range(2):
        assert list(room.join(answers, 2)) == [(rows.table, answers.table)]
        room.close()
        room = LabelJoinStore(path, 1, committed)
    room.close()


def test_bad_uses_are_refused(tmp_path):
    given = arguments(tmp_path)
    assert "--id" in refuse(*given[:4], *given[6:])
    assert "overlaps" in refuse(*given, "--labels", tmp_path / "rows")
    assert "cannot be read" in refuse(*given, "--label-wait", "soon")
    streams.put(tmp_path / "labels/1.parquet", labels(streams.rows(0, 10)))
    assert '"lable"' in refuse(*given, "--label", "lable")
    assert succeed(*given)["joins"]["waiting_labels"] == 10


@pytest.mark.kafka
def test_rows_from_a_folder_and_labels_from_kafka_survive_kills(kafka, tmp_path):
    sources = streams.Folder(tmp_path / "rows"), streams.Topic(kafka)
    assert len(streams.survive_kills_with_late_labels(*sources, tmp_path, count=10_000, kills=2)) == 2
