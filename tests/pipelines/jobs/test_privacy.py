"""What a model's folder gives away of the rows that it has learnt."""

import json
import shutil
import sqlite3
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest

from incdt_core import TreeClassifier, TreeRegressor, load_model
from incdt_core.rows.reservoir import RESERVOIR_FILE
from incdt_core.store.versions import ModelStore
from incdt_schemas import arrays
from incdt_schemas.storage.arrow_files import read_rows
from incdt_transforms import LearnStream, Train
from support import streams
from support.command import refuse, run, succeed, train

ROLES = ("--id", "customer", "--ignore", "phone")
IDLE = ("--stop-after-idle", 0, "--poll-every", 0.01)


def rows(first, count):
    chance, numbers = np.random.default_rng(first), range(first, first + count)
    salary, x = chance.lognormal(10, 0.5, count), chance.normal(size=count)
    return pa.table(
        {
            "customer": [f"SECRET-{number}" for number in numbers],
            "phone": [f"SECRET-{number % 7}" for number in numbers],
            "email": [f"{number}@SECRET.example" for number in numbers],
            "salary": salary,
            "x": x,
            "plan": chance.choice(["basic", "plus"], count),
            "label": np.where((salary > 25_000) & (x > -0.5), "yes", "no"),
        }
    )


def unpacked(content):
    """Every byte of a stored file, at each level of its packing."""
    yield content
    if content.startswith(b"\x28\xb5\x2f\xfd"):
        yield from unpacked(arrays.decompress(content, 10**9))
    elif content.startswith(b"PK"):
        yield from (array.tobytes() for array in arrays.unpack(content).values())
    elif content.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        table = read_rows(content)
        yield from (bytes(part) for cells in table for chunk in cells.chunks for part in chunk.buffers() if part)
        for value in (table.schema.metadata or {}).values():
            yield from unpacked(value)
    else:
        assert not content.startswith((b"PAR1", b"SQLite"))


def leaks(model, table):
    """The files that hold a planted text, or more salaries than a range's ends."""
    found = set()
    for path in filter(Path.is_file, model.rglob("*")):
        for content in unpacked(path.read_bytes()):
            words = [np.frombuffer(content[at:], np.uint64, max(len(content) - at, 0) // 8) for at in range(8)]
            salaries = np.intersect1d(np.concatenate(words), table["salary"].to_numpy().view(np.uint64))
            if b"SECRET" in content or len(salaries) > 2:
                found.add(path.name)
    return found


@pytest.mark.parametrize("learner", ["hoeffding", "boosted", "adaptive"])
def test_no_row_is_in_the_folder_after_train_retrain_and_a_stream(tmp_path, learner):
    days, model = [rows(0, 200), rows(200, 1500), rows(2000, 600)], tmp_path / "model"
    streams.put(tmp_path / "days/0.csv", days[0])
    assert not train(tmp_path / "days", model, "--learner", learner, *ROLES)["has_raw_rows"]
    streams.put(tmp_path / "days/1.parquet", days[1])
    facts = succeed("retrain", tmp_path / "days", "--model", model, "--set", "gate_metric=none")
    assert {notice["column"] for notice in facts["notices"] if notice["topic"] == "left_out"} == {"customer", "email"}
    assert not (tmp_path / "model.private").exists()
    streams.put(tmp_path / "new/2.csv", streams.content(days[2], "csv") + b"SECRET-0,cut off\n")
    assert succeed("stream", tmp_path / "new", "--model", model, *IDLE)["rows"] == 2300
    assert not leaks(model, pa.concat_tables(days))
    (letter,) = streams.dead_letters(model)
    assert letter["record"] == "SECRET-0,cut off"
    assert [json.loads(path.read_text()) for path in model.glob("dead-letters/*")] == [letter | {"record": None}]


def test_a_streams_first_few_rows_and_its_waiting_ones_stay_out(tmp_path):
    table, model = rows(0, 400), tmp_path / "model"
    (tmp_path / "labels").mkdir()
    stream = ("stream", tmp_path / "in", "--label", "label", "--model", model, "--labels", tmp_path / "labels")
    for name, part in {"a": table[:5], "b": table[5:300], "c": table[300:].drop_columns("label")}.items():
        streams.put(tmp_path / f"in/{name}.jsonl", part)
    assert succeed(*stream, *ROLES, *IDLE)["joins"]["waiting_rows"] == 100
    assert not leaks(model, table)
    # As an earlier release left it.
    (waiting,) = tmp_path.glob("model.private/*/waiting.sqlite")
    with sqlite3.connect(waiting) as database:
        database.execute("VACUUM INTO ?", [str(model / "stream/waiting.sqlite")])
    shutil.rmtree(tmp_path / "model.private")
    streams.put(tmp_path / "labels/c.jsonl", table[300:].select(["customer", "label"]))
    facts = succeed(*stream, *IDLE)
    assert (facts["rows"], list(facts["columns"])) == (400, ["salary", "x", "plan"])
    assert not leaks(model, table)


def test_the_library_and_the_transforms_store_no_rows(tmp_path):
    table = rows(0, 500)
    with pytest.warns(UserWarning, match="left out"):
        TreeClassifier("adaptive").fit(table.drop_columns(["label", "phone"]), table["label"]).save(tmp_path / "a")
    TreeRegressor().fit(table.select(["x", "plan"]), table["salary"]).save(tmp_path / "b")
    for transform, name in ((Train, "c"), (LearnStream, "d")):
        with beam.Pipeline("FnApiRunner") as pipeline:
            _ = pipeline | beam.Create([table]) | transform(tmp_path / name, label="label", ignore=["phone"])
    assert not any(leaks(tmp_path / name, table) for name in "abcd")


@pytest.mark.parametrize("setting", ["learner=c45", "learner=iti", "reservoir=16MB"])
def test_raw_rows_that_are_needed_or_asked_for_are_announced(tmp_path, setting):
    streams.put(tmp_path / "in/0.parquet", table := rows(0, 200))
    outcome = run("train", tmp_path / "in", "--label", "label", "--model", tmp_path / "m", *ROLES, "--set", setting)
    assert "holds raw rows" in outcome.out
    assert RESERVOIR_FILE in leaks(tmp_path / "m", table)


def test_an_earlier_formats_rows_are_carried_forward_only_on_request(tmp_path):
    streams.put(tmp_path / "in/0.parquet", table := rows(0, 300))
    train(tmp_path / "in", tmp_path / "m", *ROLES, reservoir="16MB")
    manifest = tmp_path / "m/versions/000001/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    shutil.copytree(tmp_path / "m", tmp_path / "asked")
    streams.put(tmp_path / "in/1.parquet", rows(300, 50))
    assert not succeed("retrain", tmp_path / "in", "--model", tmp_path / "m")["has_raw_rows"]
    assert not leaks(tmp_path / "m/versions/000002", table)
    succeed("retrain", tmp_path / "in", "--model", tmp_path / "asked", "--set", "reservoir=16MB")
    assert leaks(tmp_path / "asked/versions/000002", table) == {RESERVOIR_FILE}


@pytest.mark.slow
def test_a_small_table_regrows_from_codes_as_well_as_from_raw_rows(tmp_path):
    fresh, errors = rows(10**6, 20_000), {}
    for reservoir in ("auto", "16MB"):
        model = tmp_path / reservoir
        for night in range(5):
            streams.put(path := tmp_path / f"{night}.parquet", rows(1000 * night, 1000 if night < 4 else 20))
            if night:
                succeed("retrain", path, "--model", model, "--set", "gate_metric=none")
            else:
                train(path, model, *ROLES, reservoir=reservoir)
            path.unlink()
        errors[reservoir] = np.mean(np.array(load_model(model).predict(fresh)["prediction"]) != fresh["label"])
    assert errors["auto"] <= errors["16MB"] + 0.002 < 0.01


def test_binned_rows_of_every_type_keep_their_codes(tmp_path):
    chance, count = np.random.default_rng(0), 700
    gaps, whole = chance.random(count) < 0.1, chance.integers(0, 10**6, count)
    table = pa.table(
        {
            "float": pa.array(np.where(whole % 50 == 0, np.inf, chance.normal(size=count)), pa.float32(), mask=gaps),
            "whole": pa.array(whole, mask=gaps),
            "decimal": pa.array(whole, pa.int32()).cast(pa.decimal128(12, 2)),
            "date": pa.array(whole // 100, pa.int32()).cast(pa.date32()),
            "time": pa.array(whole, pa.timestamp("s", "UTC"), mask=gaps),
            "duration": pa.array(whole, pa.duration("ms")),
            "flag": pa.array(whole % 2 == 0, mask=gaps),
            "name": pa.array((whole % 9).astype(str), mask=gaps),
            "empty": pa.nulls(count),
        }
    )
    codes = []
    for reservoir in ("auto", "16MB"):
        with pytest.warns(UserWarning, match="left out"):
            TreeClassifier(reservoir=reservoir).fit(table, whole > 400_000).save(tmp_path / reservoir)
        store = ModelStore(tmp_path / reservoir)
        stored = store.trained(store.manifest())
        encoding = stored.model.encoding
        values = encoding.values(read_rows(stored.raw_rows[RESERVOIR_FILE]))
        pairs = zip(encoding.columns, values, strict=True)
        codes.append([own if column.is_categorical else np.searchsorted(column.edges, own) for column, own in pairs])
    np.testing.assert_array_equal(*codes)


def test_bins_follow_a_moving_column_through_many_small_saves(tmp_path):
    chance = np.random.default_rng(0)
    x = chance.random(8300)
    TreeClassifier("adaptive").partial_fit({"x": x}, x > 0.5).save(tmp_path)
    for _ in range(14):
        x = 5 + chance.random(300)
        TreeClassifier.load(tmp_path).partial_fit({"x": x}, x > 5.5).save(tmp_path)
    assert sum(edge > 5 for edge in load_model(tmp_path).encoding.columns[0].edges) > 20


def test_a_stream_needs_a_place_for_raw_rows(tmp_path, monkeypatch):
    assert ModelStore("s3://bucket/").private_folder is None
    assert ModelStore("s3://bucket/model/").private_folder == "s3://bucket/model.private"
    monkeypatch.setattr(Path, "is_mount", lambda _: True)
    streams.put(tmp_path / "in/0.parquet", rows(0, 100))
    stream = ("stream", tmp_path / "in", "--label", "label", "--model", tmp_path / "m", *IDLE)
    assert "--private-dir" in refuse(*stream)
    assert "inside the watched folder" in refuse(*stream, "--private-dir", tmp_path / "in")
    assert succeed(*stream, "--private-dir", tmp_path / "raw")["rows"] == 100
