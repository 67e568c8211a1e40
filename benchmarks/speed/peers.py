"""Each peer's seconds of learning with its rows already in memory, and the time that decoding alone takes."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from incdt_core.runtime.threads import thread_count

_BENCHMARKS = Path(__file__).resolve().parents[1]


def decoding(folder: Path) -> float:
    def decode(path: Path) -> None:
        for _ in pq.ParquetFile(path).iter_batches(use_threads=False):
            pass

    started = time.perf_counter()
    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(decode, sorted(folder.iterdir())))
    return time.perf_counter() - started


def moa(training: Path, test: Path, shape: tuple[int, int]) -> tuple[float, float]:
    """Its seconds, and its accuracy on the test rows."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, "training.f32"), Path(scratch, "test.f32")]
        for folder, path in zip((training, test), paths, strict=True):
            np.column_stack([cells.to_numpy() for cells in pq.read_table(folder).columns]).astype("<f4").tofile(path)
        jar, source = _BENCHMARKS.parent / ".services/peers/moa.jar", _BENCHMARKS / "peers/TimeHoeffdingTree.java"
        command = ["java", "-Xmx8g", "-cp", jar, source, *shape, *paths]
        finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"MOA failed. Has scripts/fetch_peers.sh been run?\n{finished.stderr}")
    seconds, accuracy = map(float, finished.stdout.split()[-2:])
    return seconds, accuracy


def river(table: pa.Table) -> float:
    """It takes no dates and no None, so those keys are left out. Only text is nominal, which it is slower on."""
    from river.tree import HoeffdingTreeClassifier

    table = table.select([field.name for field in table.schema if not pa.types.is_temporal(field.type)])
    text = [field.name for field in table.schema if field.type == pa.string() and field.name != "label"]
    return score_then_learn(HoeffdingTreeClassifier(nominal_attributes=text or None), table)


def score_then_learn(model: Any, table: pa.Table) -> float:
    rows = [{name: cell for name, cell in row.items() if cell is not None} for row in table.to_pylist()]
    labels = [row.pop("label") for row in rows]
    started = time.perf_counter()
    for row, label in zip(rows, labels, strict=True):
        model.predict_one(row)
        model.learn_one(row, label)
    return time.perf_counter() - started
