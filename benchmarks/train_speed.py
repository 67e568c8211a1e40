"""Times `incdt train`, as a whole process, beside MOA's HoeffdingTree and beside decoding the same files.

    scripts/fetch_peers.sh
    python benchmarks/train_speed.py [--table binary|numeric] [--rows N] [--data DIR]

MOA gets its rows in memory, and only the first two million.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.dataset
import pyarrow.parquet as pq

from incdt_core.threads import thread_count

BENCHMARKS = Path(__file__).resolve().parent
JAR = BENCHMARKS.parent / ".services/peers/moa.jar"
TABLES = {"binary": (100, 0), "numeric": (0, 50)}
MOA_ROWS, TEST_ROWS = 2_000_000, 100_000


def incdt(*arguments: object) -> tuple[dict, float, float]:
    """The command's JSON, its seconds from start to exit, and its peak resident bytes."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "incdt_pipelines", *map(str, arguments), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"incdt {arguments[0]} failed")
    return (
        json.loads(output),
        time.perf_counter() - started,
        usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    )


def generated(data: Path, table: str, rows: int, seed: int) -> Path:
    folder, (binary, numeric) = data / f"{table}-{rows}-{seed}", TABLES[table]
    if not folder.exists():
        settings = [f"--set=binary_columns={binary}", f"--set=numeric_columns={numeric}"]
        noise = ["--set=noise=0.1", "--set=noise_mode=redraw"]
        incdt("generate", "random-tree", "--rows", rows, "--seed", seed, "--output", folder, *settings, *noise)
    return folder


def time_decoding(folder: Path) -> float:
    def decode(path: Path) -> None:
        for _ in pq.ParquetFile(path).iter_batches(use_threads=False):
            pass

    started = time.perf_counter()
    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(decode, sorted(folder.iterdir())))
    return time.perf_counter() - started


def time_moa(table: str, training: Path, test: Path, rows: int, scratch: Path) -> tuple[float, float]:
    paths = [scratch / "training.f32", scratch / "test.f32"]
    for folder, path in zip((training, test), paths, strict=True):
        with path.open("wb") as file:
            for batch in pyarrow.dataset.dataset(folder).head(rows).to_batches():
                np.column_stack(batch.columns).astype("<f4").tofile(file)
    source = BENCHMARKS / "peers/TimeHoeffdingTree.java"
    command = ["java", "-Xmx8g", "-cp", JAR, source, *TABLES[table], *paths]
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"MOA failed. Has scripts/fetch_peers.sh been run?\n{finished.stderr}")
    seconds, accuracy = map(float, finished.stdout.split()[-2:])
    return seconds, accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--table", choices=TABLES, default="binary")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--data", type=Path, help="a folder in which generated tables are kept between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch, rows, moa_rows = Path(temporary), options.rows, min(options.rows, MOA_ROWS)
        training, few, test = (
            generated(options.data or scratch, options.table, count, seed)
            for count, seed in [(rows, 0), (moa_rows, 0), (TEST_ROWS, 1)]
        )

        def train(folder: Path) -> tuple[float, float, float]:
            _, seconds, peak = incdt("train", folder, "--label", "label", "--model", scratch / "model")
            return seconds, peak, incdt("evaluate", test, "--model", scratch / "model")[0]["accuracy"]

        # The first run also fills the cache of compiled kernels.
        *_, accuracy_on_few = train(few)
        seconds, peak, accuracy = train(training)
        decoding = time_decoding(training)
        moa_seconds, moa_accuracy = time_moa(options.table, few, test, moa_rows, scratch)

    moa_rate, cores = moa_rows / moa_seconds, thread_count()
    print("| | Cores | Rows | Seconds | Rows a second | Against MOA | Peak memory | Holdout accuracy |")
    print("|---|---|---|---|---|---|---|---|")
    for name, used, count, took, memory, quality in [
        (
            "`incdt train`",
            cores,
            rows,
            seconds,
            f"{peak / 1e9:.2f} GB",
            f"{accuracy:.4f} ({accuracy_on_few:.4f} on MOA's rows)",
        ),
        ("MOA HoeffdingTree", 1, moa_rows, moa_seconds, "", f"{moa_accuracy:.4f}"),
        ("pyarrow, only decoding", cores, rows, decoding, "", ""),
    ]:
        speed = f"{took:.1f} | {count / took:,.0f} | {count / took / moa_rate:.1f}x"
        print(f"| {name} | {used} | {count:,} | {speed} | {memory} | {quality} |")


if __name__ == "__main__":
    main()
