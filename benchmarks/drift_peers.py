"""Test-then-train runs of our drift learners and of MOA's trees on the same rows."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from incdt_core.learners.protocols import Setup
from incdt_core.learners.registry import learner_type, resolve_settings
from incdt_core.research.generators import make_generator
from incdt_core.rows.labelled import Rows
from incdt_core.training.in_order.one_pass import OnePassLearner
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import to_text

REPOSITORY = Path(__file__).resolve().parents[1]
JAR = REPOSITORY / ".services/peers/moa.jar"
TABLES = REPOSITORY.parent / "shared/data/tables"
MOA_TREES = {"tree": "trees.HoeffdingTree", "efdt": "trees.EFDT", "hat": "trees.HoeffdingAdaptiveTree"}
BATCH_ROWS = 50_000


class Run(NamedTuple):
    accuracy: float
    cpu_seconds: float
    # The most that `memory_bytes` was after any batch. Not measured for MOA.
    memory_bytes: int = 0


def generated(kind: str, rows: int, seed: int = 0, **settings: Any) -> pa.Table:
    return pa.Table.from_batches(make_generator(kind, seed, settings).batches(range(rows)))


def public_table(name: str, folder: Path = TABLES) -> pa.Table:
    if not (folder / f"{name}.parquet").exists():
        sys.exit(f"There is no {name}.parquet in {folder}. Pass --tables.")
    return parquet.read_table(folder / f"{name}.parquet")


def run_ours(table: pa.Table, learner: str, **settings: Any) -> Run:
    """From Arrow batches to probabilities, so profiling, the warm-up's replays and encoding all count."""
    label, online = _label(table), _online(table, learner, settings)
    hits, seconds, memory_bytes = 0, 0.0, 0
    for start in range(0, table.num_rows, BATCH_ROWS):
        batch, started = table.slice(start, BATCH_ROWS), time.process_time()
        predictions = online.score_then_learn(batch, label).probabilities.argmax(axis=1)
        seconds += time.process_time() - started
        hits += int((predictions == label.positions(batch["label"])).sum())
        memory_bytes = max(memory_bytes, online.memory_bytes)
    return Run(hits / table.num_rows, seconds, memory_bytes)


def run_learner_alone(table: pa.Table, learner: str) -> Run:
    """From numbers in memory, as MOA's rows are, with bins that were settled beforehand. Binning the rows counts."""
    profiler = _online(table, learner, {})
    profiler.learn(table.take(np.linspace(0, table.num_rows - 1, 8000).astype(np.int64)))
    encoding = profiler.model().encoding.replace(label=_label(table))
    alone, hits, seconds = learner_type(learner)(Setup(encoding, profiler.settings)), 0, 0.0
    for start in range(0, table.num_rows, BATCH_ROWS):
        batch = table.slice(start, BATCH_ROWS)
        rows = Rows(encoding, encoding.values(batch), np.array(encoding.label.positions(batch["label"])))
        started = time.process_time()
        hits += int((alone.score_then_learn(rows, rows).probabilities.argmax(axis=1) == rows.labels).sum())
        seconds += time.process_time() - started
    return Run(hits / table.num_rows, seconds, alone.memory_bytes)


def _label(table: pa.Table) -> Label:
    return Label.of("label", table["label"].type, to_text(pc.unique(table["label"])).to_pylist())


def _online(table: pa.Table, learner: str, settings: dict[str, Any]) -> OnePassLearner:
    resolved = resolve_settings({"label": "label", "learner": learner, "reservoir": "off", **settings})
    return OnePassLearner(resolved, [name for name in table.column_names if name != "label"])


def run_moa(
    tables: Iterable[pa.Table], trees: Sequence[str] = tuple(MOA_TREES), delay: int = 0
) -> list[dict[str, Run]]:
    """`trees` are keys of MOA_TREES, or classes below moa.classifiers. One JVM runs all, and so warms up."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [_write_arff(table, Path(folder, f"{number}.arff")) for number, table in enumerate(tables)]
        jobs = "".join("\t".join([str(path), *(MOA_TREES.get(tree, tree) for tree in trees)]) + "\n" for path in paths)
        command = ["java", "-Xmx3g", "-Xss64m", "-cp", str(JAR), str(REPOSITORY / "benchmarks/peers/RunMoa.java")]
        finished = subprocess.run([*command, str(delay)], input=jobs, text=True, capture_output=True)
    if finished.returncode:
        sys.exit(f"MOA failed. Has scripts/fetch_peers.sh been run?\n{finished.stderr}")
    results = (line.split()[1:] for line in finished.stdout.splitlines() if line.startswith("result "))
    runs = (Run(float(accuracy), float(seconds)) for accuracy, seconds in results)
    return [{tree: next(runs) for tree in trees} for _ in paths]


def _write_arff(table: pa.Table, path: Path) -> Path:
    header, columns = ["@relation stream"], {}
    for name in [*(name for name in table.column_names if name != "label"), "label"]:
        cells, kind = table[name], "numeric"
        if name == "label" or pa.types.is_string(cells.type):
            values = pc.unique(cells).sort()
            cells, kind = pc.index_in(cells, values), f"{{{','.join(map(str, range(len(values))))}}}"
        header.append(f"@attribute {name} {kind}")
        columns[name] = cells
    with path.open("wb") as file:
        file.write("\n".join([*header, "@data\n"]).encode())
        csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=False))
    return path


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
