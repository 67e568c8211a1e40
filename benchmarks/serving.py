"""Times a default boosted model outside `incdt predict`: for one row, from a cold start, and in each export.

    python benchmarks/serving.py TABLE.parquet [one-row|cold|onnx|duckdb|postgresql|spark|read]... [--rows N]

The table has two classes in its column `label`. The parts need lightgbm, onnxruntime, a PostgreSQL
(scripts/install_services.sh postgresql) and pyspark. Each engine keeps its default settings. `read` copies generated
tables out of both databases, as the commands do.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from incdt_core import TreeClassifier, load_model
from incdt_core.exports.dialects import DIALECTS
from incdt_core.exports.mlflow_model import SCORING_PACKAGES
from incdt_core.exports.onnx_graph import to_onnx
from incdt_core.exports.sql import to_sql

sys.path += [str(Path(__file__).parents[1] / name) for name in ("scripts", "tests")]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

COLD = "import json, sys, incdt_core; incdt_core.load_model(sys.argv[1]).predict_one(json.loads(sys.argv[2]))"
ONNX_MEMORY = """
import pickle, sys, onnxruntime
def status(key):
    return 1024 * int(next(line for line in open("/proc/self/status") if line.startswith(key)).split()[1])
content, inputs = pickle.load(sys.stdin.buffer)
session = onnxruntime.InferenceSession(content)
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
session.run(None, inputs)
print(status("VmHWM") - before)
"""


READ = """
import sys, time
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.databases.connections import address_of
from incdt_schemas.sources.databases.source import Read
started = time.perf_counter()
Read(address_of(sys.stdin.read()), TrainSettings(label="label", time="t")).copy(sys.argv[1])
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(f"{time.perf_counter() - started:.0f} s, {int(peak) // 1000} MB")
"""


def as_json(table: pa.Table) -> list[dict[str, Any]]:
    return json.loads(json.dumps(table.to_pylist(), default=lambda moment: moment.isoformat()))


def microseconds(score: Callable[[Any], Any], rows: Sequence[Any]) -> float:
    """CPU time a row, in the best of five passes. Each has other rows, since a model remembers values."""
    passes = []
    for some in (rows[first::5] for first in range(5)):
        started = time.process_time()
        for row in some:
            score(row)
        passes.append(time.process_time() - started)
    return min(passes) / (len(rows) / 5) * 1e6


def one_row(folder: str, table: pa.Table) -> None:
    import lightgbm
    import onnxruntime

    model: Any = load_model(folder)
    trees = model.trees.tree_count if model.kind == "ensemble" else 1
    values = model.used_values(table).T.copy()
    settings = {"objective": "binary", "num_leaves": round(model.size.leaves / trees), "num_threads": 1, "verbose": -1}
    categories = np.flatnonzero(model.encoding.categorical[model.used_columns]).tolist()
    data = lightgbm.Dataset(values, model.encoding.label.positions(table["label"]), categorical_feature=categories)
    peer = lightgbm.train(settings | {"learning_rate": 0.03, "min_data_in_leaf": 5}, data, trees)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(to_onnx(model, "", 1), options)
    chosen = np.random.default_rng(0).integers(table.num_rows, size=2500)
    rows, following = table.take(chosen), load_model(folder, refresh_seconds=60)
    leaves = sum(tree["num_leaves"] for tree in peer.dump_model()["tree_info"])
    feeds = [model.onnx_inputs(rows.slice(at, 1)) for at in range(len(rows))]
    for name, score, prepared in [
        ("`predict_proba_one`, a dictionary", model.predict_proba_one, as_json(rows)),
        ("The same with `refresh_seconds`", following.predict_proba_one, as_json(rows)),
        (f"LightGBM, {leaves:,} leaves", lambda row: peer.predict(row, num_threads=1), values[chosen, np.newaxis]),
        ("ONNX Runtime", lambda feed: session.run(None, feed), feeds),
    ]:
        print(f"{name}: {microseconds(score, prepared):.1f} µs", flush=True)


def cold(folder: str, table: pa.Table) -> None:
    from support.bare import bare_python, linked_code

    with tempfile.TemporaryDirectory() as scratch:
        bare = bare_python(Path(scratch, "bare"), SCORING_PACKAGES, linked_code(Path(scratch, "code")))
        for name, python in (("short", bare), ("full", sys.executable)):
            runs = []
            for _ in range(5):
                started, before = time.perf_counter(), os.times()
                subprocess.run([python, "-I", "-c", COLD, folder, json.dumps(as_json(table[:1])[0])], check=True)
                runs.append((time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])))
            print("To a new process's first score, {} install: {:.2f} s, {:.2f} s of CPU".format(name, *min(runs)))


def onnx(folder: str, table: pa.Table) -> None:
    model = load_model(folder)
    given = pickle.dumps((to_onnx(model, "", 1), model.onnx_inputs(table)))
    taken = int(subprocess.check_output([sys.executable, "-c", ONNX_MEMORY], input=given))
    print(f"ONNX Runtime: {taken // table.num_rows:,} bytes a row")


def in_database(engine: str, folder: str, table: pa.Table) -> None:
    import services
    from support import engines

    model = load_model(folder)
    rows = table.select(model.columns).add_column(0, "row", [np.arange(table.num_rows)])
    query = to_sql(model, DIALECTS.get(engine, DIALECTS["ansi"]), engines.TABLE)
    started = time.perf_counter()
    if engine == "duckdb":
        found = engines.in_duckdb(query, rows)
    elif engine == "postgresql":
        with services.postgresql_server() as server:
            found = engines.in_postgresql(server, query, rows)
    else:
        with tempfile.TemporaryDirectory() as scratch, engines.spark_session(Path(scratch)) as session:
            found = engines.in_spark(session, Path(scratch), query, rows)
    seconds = time.perf_counter() - started
    engines.assert_agrees(found, model.predict(rows))
    print(f"{engine}: {len(query):,} characters; {rows.num_rows:,} rows in {seconds:.0f} s, equal to predict")


def read() -> None:
    import duckdb
    import psycopg

    import services

    cells = ", ".join(
        ["i AS t", "i % 2 AS label", "'plan ' || i % 9 AS plan", *(f"random() AS x{at}" for at in range(7))]
    )
    with tempfile.TemporaryDirectory() as scratch, services.postgresql_server() as server:
        url = "postgresql://{user}:{password}@{host}:{port}/{dbname}".format(
            **psycopg.conninfo.conninfo_to_dict(server)
        )
        for name, connect, place in (
            ("DuckDB", duckdb.connect, f"{scratch}/w.duckdb"),
            ("PostgreSQL", psycopg.connect, url),
        ):
            for rows in (2_000_000, 8_000_000):
                with connect(place) as connection:
                    connection.execute(f"CREATE TABLE t{rows} AS SELECT {cells} FROM generate_series(1, {rows}) s (i)")
                    connection.execute(f"CREATE INDEX i{rows} ON t{rows} (t)" if name == "PostgreSQL" else "SELECT 1")
                command = [sys.executable, "-c", READ, f"{scratch}/rows.parquet"]
                taken = subprocess.check_output(command, input=f"{place}?table=t{rows}", text=True)
                print(f"{rows:,} rows from {name}: {taken.strip()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table")
    parser.add_argument(
        "parts", nargs="*", default=["one-row", "cold", "onnx", "duckdb", "postgresql", "spark", "read"]
    )
    parser.add_argument("--model", help="A model of the table, in place of a new one.")
    parser.add_argument("--rows", type=int, default=100_000, help="For the exports. The table is repeated.")
    arguments = parser.parse_intermixed_args()
    table = pq.read_table(arguments.table)
    many = table.take(np.arange(arguments.rows) % table.num_rows)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.model or scratch
        if not arguments.model:
            TreeClassifier("boosted").fit(table, "label").save(folder)
        model = load_model(folder)
        print(f"{model.size}; {len(to_sql(model, DIALECTS['bigquery'], 't')):,} characters for BigQuery", flush=True)
        for part in arguments.parts:
            if part in ("one-row", "cold"):
                (one_row if part == "one-row" else cold)(folder, table)
            elif part == "read":
                read()
            elif part == "onnx":
                onnx(folder, many)
            else:
                in_database(part, folder, many)


if __name__ == "__main__":
    main()
