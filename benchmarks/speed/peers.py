"""Each peer's seconds of learning, with its rows already in memory, and its quality on the holdout."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .timing import own_peak_bytes

_BENCHMARKS = Path(__file__).resolve().parents[1]


def decoding(folder: Path, cores: int, columns: Sequence[str] | None = None) -> float:
    def decode(path: Path) -> None:
        for _ in pq.ParquetFile(path).iter_batches(columns=columns, use_threads=False):
            pass

    started = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(decode, sorted(folder.iterdir())))
    return time.perf_counter() - started


def writing(folder: Path, cores: int) -> float:
    """What writing the folder's Parquet files again takes on that many cores, without reading them."""
    seconds = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(folder.glob("*.parquet")):
            table = pq.read_table(path)
            started = time.perf_counter()
            pq.write_table(table, Path(scratch, path.name))
            seconds += time.perf_counter() - started
    return seconds / cores


def moa(training: Path, test: Path, shape: tuple[int, int]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, "training.f32"), Path(scratch, "test.f32")]
        for folder, path in zip((training, test), paths, strict=True):
            np.column_stack(_matrix(folder)).astype("<f4").tofile(path)
        jar, source = _BENCHMARKS.parent / ".services/peers/moa.jar", _BENCHMARKS / "peers/TimeHoeffdingTree.java"
        command = ["java", "-Xmx8g", "-cp", jar, source, *shape, *paths]
        finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"MOA failed. Has scripts/fetch_peers.sh been run?\n{finished.stderr}")
    seconds, accuracy = map(float, finished.stdout.split()[-2:])
    return seconds, accuracy


def river(training: Path, test: Path) -> tuple[float, float]:
    """Its tree has no method for batches. Binary columns stay numbers, since it is far slower on nominal ones."""
    from river.tree import HoeffdingTreeClassifier

    def records(folder: Path) -> list[tuple[dict, int]]:
        return [(row, row.pop("label")) for row in pq.read_table(folder).to_pylist()]

    rows = records(training)
    tree = HoeffdingTreeClassifier()
    started = time.perf_counter()
    for row, label in rows:
        tree.learn_one(row, label)
    seconds = time.perf_counter() - started
    return seconds, float(np.mean([tree.predict_one(row) == label for row, label in records(test)]))


def scikit_learn(training: Path, test: Path, leaf_rows: int, most_rows: int | None = None) -> tuple[float, float, int]:
    """Seconds, AUC and peak bytes."""
    from sklearn.metrics import roc_auc_score
    from sklearn.tree import DecisionTreeClassifier

    values, labels = _matrix(training, most_rows)
    started = time.perf_counter()
    tree = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=leaf_rows, random_state=0).fit(values, labels)
    seconds, peak = time.perf_counter() - started, own_peak_bytes()
    values, labels = _matrix(test)
    return seconds, roc_auc_score(labels, tree.predict_proba(values)[:, 1]), peak


def lightgbm(training: Path, test: Path, leaves: int, cores: int) -> tuple[float, float, int]:
    """One tree. Its time includes putting the rows in bins."""
    import lightgbm
    from sklearn.metrics import roc_auc_score

    values, labels = _matrix(training)
    settings = {"objective": "binary", "num_leaves": leaves, "learning_rate": 1, "num_threads": cores, "verbose": -1}
    started = time.perf_counter()
    tree = lightgbm.train(settings, lightgbm.Dataset(values, labels), num_boost_round=1)
    seconds, peak = time.perf_counter() - started, own_peak_bytes()
    values, labels = _matrix(test)
    return seconds, roc_auc_score(labels, tree.predict(values)), peak


def _matrix(folder: Path, most_rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """float32, a column at a time so that little else is held. Text becomes the number in its name."""
    files = [pq.ParquetFile(path) for path in sorted(folder.iterdir())]
    rows = min(sum(file.metadata.num_rows for file in files), most_rows or sys.maxsize)
    names = [name for name in files[0].schema_arrow.names if name != "label"]
    matrix = np.empty((rows, len(names) + 1), np.float32, order="F")
    for position, name in enumerate([*names, "label"]):
        filled = 0
        for file in files:
            if filled < rows:
                cells = file.read([name])[name][: rows - filled]
                if cells.type == pa.string():
                    cells = pc.utf8_ltrim(cells, "group ")
                cells = cells.cast(pa.int32()) if cells.type == pa.date32() else cells
                matrix[filled : filled + len(cells), position] = cells.cast(pa.float32(), safe=False).to_numpy()
                filled += len(cells)
    return matrix[:, :-1], matrix[:, -1].astype(np.int8)
