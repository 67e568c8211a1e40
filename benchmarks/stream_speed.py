"""A local stream's rows a second and its delay, beside River's Hoeffding tree on the same messages.

    scripts/install_services.sh kafka
    pip install river==0.27.0
    python benchmarks/stream_speed.py [--file-rows 5000000] [--messages 1000000] [--river-messages 30000]

Rows have 15 numeric and 5 text columns. Each side scores a row and then learns it. Ours also writes the predictions
and publishes versions, and is timed from its first file of predictions to its last, with kernels already compiled.
River gets the first messages from memory, and writes nothing. The delay is from just before a row is handed to the
producer, or its file is written, until its predictions are on disk, while 10,000 rows arrive each second.
"""

import argparse
import contextlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path += [str(REPOSITORY / "scripts"), str(REPOSITORY / "tests")]

import services  # noqa: E402
from support import streams  # noqa: E402

FILE_ROWS = 100_000
DELAY_BATCH_ROWS = 1000
DELAY_BATCH_SECONDS = 0.1

Target = streams.Folder | streams.Topic


def table(first: int, count: int) -> pa.Table:
    return streams.rows(first, count, numbers=15, names=5)


def arguments(target: Target, folder: Path) -> list[object]:
    return [target.source, "--label", "label", "--id", "id", "--model", folder / "model", "--output", folder / "output"]


def drain(target: Target, folder: Path, rows: int) -> tuple[float, float, float]:
    """Rows a second, rows a second of the whole process's CPU time, and the accuracy on the last rows."""
    for first in range(0, rows, FILE_ROWS):
        target.send(table(first, min(FILE_ROWS, rows - first)))
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with streams.started(*arguments(target, folder), "--stop-after-idle", 0, "--json", **pipes) as process:
        facts = json.loads(process.stdout.read())
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    assert facts["rows"] == facts["scored_rows"] == rows
    written = [path.stat().st_mtime for path in (folder / "output").glob("*.parquet")]
    return rows / (max(written) - min(written)), rows / cpu_seconds, facts["window"]["accuracy"]


def delays(target: Target, folder: Path, first: int, seconds: float) -> np.ndarray:
    """Goes on with the model that `drain` left."""
    batches = [
        table(first + at * DELAY_BATCH_ROWS, DELAY_BATCH_ROWS) for at in range(1 + int(seconds / DELAY_BATCH_SECONDS))
    ]
    earlier, sent_at = set((folder / "output").glob("*.parquet")), []
    with streams.started(*arguments(target, folder), stderr=subprocess.DEVNULL) as process:
        for at, batch in enumerate(batches):
            sent_at.append(time.time())
            target.send(batch)
            if at in (0, len(batches) - 1):
                goal = first + (at + 1) * DELAY_BATCH_ROWS
                streams.wait_for(lambda goal=goal: streams.live_status(folder / "model").get("rows") == goal, process)
            time.sleep(max(sent_at[-1] + DELAY_BATCH_SECONDS - time.time(), 0))
    found = []
    for path in set((folder / "output").glob("*.parquet")) - earlier:
        batch_of_row = (pq.read_table(path)["id"].to_numpy() - first) // DELAY_BATCH_ROWS
        # The first batch waited for the process to start.
        found.append(path.stat().st_mtime - np.array(sent_at)[batch_of_row[batch_of_row > 0]])
    return np.concatenate(found)


def river_rate(count: int) -> tuple[float, float]:
    from river import tree

    messages = streams.messages(table(0, max(count, FILE_ROWS)))[:count]
    names = [name for name, cell in json.loads(messages[0]).items() if isinstance(cell, str) and name != "label"]
    model, hits = tree.HoeffdingTreeClassifier(nominal_attributes=names), []
    started = time.perf_counter()
    for message in messages:
        row = json.loads(message)
        label, _ = row.pop("label"), row.pop("id")
        hits.append(model.predict_one(row) == label)
        model.learn_one(row, label)
    return count / (time.perf_counter() - started), float(np.mean(hits[-10_000:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--file-rows", type=int, default=5_000_000)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--river-messages", type=int, default=30_000)
    parser.add_argument("--delay-seconds", type=float, default=12)
    options = parser.parse_args()
    river, river_accuracy = river_rate(options.river_messages)
    print("| | rows | rows/s | times River | rows a CPU second, with start-up | last accuracy | delay: median | 99% |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    print(f"| River | {options.river_messages:,} | {river:,.0f} | 1 | | {river_accuracy:.3f} | | |")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="incdt-speed-")))
        drain(streams.Folder(folder / "compiling-input", ["parquet"]), folder / "compiling", 20_000)
        for name, rows in (("Parquet files", options.file_rows), ("Kafka", options.messages)):
            is_kafka = name == "Kafka"
            target = (
                streams.Topic(stack.enter_context(services.kafka_broker()))
                if is_kafka
                else streams.Folder(folder / "input", ["parquet"])
            )
            rate, by_cpu, accuracy = drain(target, folder / name, rows)
            median, slow = np.quantile(delays(target, folder / name, rows, options.delay_seconds), [0.5, 0.99])
            cells = [name, f"{rows:,}", f"{rate:,.0f}", f"{rate / river:.0f}", f"{by_cpu:,.0f}", f"{accuracy:.3f}"]
            print(f"| {' | '.join(cells)} | {median:.2f} s | {slow:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
