"""Times C4.5 against J48's buildClassifier in one run, with the rows in memory and our kernels already compiled.

    scripts/fetch_peers.sh
    python benchmarks/c45_speed.py [--tables binary covertype] [--rows N]

J48 uses one core, so our time is given for one thread as well as for all. It needs about ten minutes for covertype,
so it is stopped after --patience seconds, and the ratio is then a lower bound.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from incdt_core.learners.published.c45.fitting import C45Settings, grow_c45
from incdt_core.runtime.threads import thread_count
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind

REPOSITORY = Path(__file__).resolve().parents[1]
JAR = REPOSITORY / ".services/peers/moa.jar"
OUT_OF_PATIENCE = 124
COVERTYPE = REPOSITORY.parent / "shared/data/tables/covertype.parquet"


def binary_table(rows: int = 207_000, columns: int = 100, noise: float = 0.1) -> pa.Table:
    """Domingos and Hulten's concept: from level 3 a quarter of the nodes are leaves, and all at level 18."""
    random = np.random.default_rng(0)
    cells = random.integers(2, size=(columns + 1, rows), dtype=np.int8)
    pending = [(np.arange(rows), np.arange(columns))]
    while pending:
        reached, unused = pending.pop()
        level = columns - len(unused)
        if level == 18 or (level >= 3 and random.random() < 0.25):
            cells[-1, reached] = random.integers(2)
        else:
            column = random.choice(unused)
            pending += [(reached[cells[column, reached] == value], unused[unused != column]) for value in (0, 1)]
    cells ^= random.random(cells.shape) < noise / 2
    return pa.table(list(cells), names=[*(f"x{column}" for column in range(columns)), "label"])


def encoding_of(table: pa.Table, kind: Kind) -> Encoding:
    categories = ("0", "1") if kind is Kind.CATEGORY else ()
    columns = [Column(name=name, kind=kind, source_kind=kind, categories=categories) for name in table.column_names]
    label = Label.of("label", table["label"].type, map(str, table["label"].unique().to_pylist()))
    return Encoding(label=label, columns=tuple(columns[:-1]))


def time_j48(table: pa.Table, encoding: Encoding, patience: float) -> tuple[float, int | None]:
    """Seconds and nodes. There are no nodes if it was stopped."""
    header = ["@relation benchmark"]
    header += [f"@attribute {c.name} {'{0,1}' if c.is_categorical else 'numeric'}" for c in encoding.columns]
    header += [f"@attribute label {{{','.join(encoding.label.classes)}}}", "@data\n"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.arff")
        with path.open("wb") as file:
            file.write("\n".join(header).encode())
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))
        command = ["java", "-Xmx6g", "-Xss64m", f"-Dpatience={patience}", "-cp", str(JAR)]
        command.append(str(REPOSITORY / "benchmarks/peers/RunJ48.java"))
        finished = subprocess.run(command, input=f"{path}\n", text=True, capture_output=True)
        if finished.returncode == OUT_OF_PATIENCE:
            return patience, None
        if finished.returncode:
            sys.exit(f"J48 failed. Has scripts/fetch_peers.sh been run?\n{finished.stderr}")
        size = re.findall(r"Size of the tree\D+(\d+)", Path(f"{path}.tree").read_text())[0]
        return float(Path(f"{path}.seconds").read_text()), int(size)


def compare(name: str, table: pa.Table, kind: Kind, thread_counts: list[int], patience: float) -> None:
    encoding = encoding_of(table, kind)
    values, labels = encoding.values(table), encoding.label.positions(table["label"])
    grow_c45(encoding, values[:, :2000], labels[:2000], C45Settings())
    peer_seconds, peer_nodes = time_j48(table, encoding, patience)
    outcome, bound = (f"{peer_nodes:,} nodes", "") if peer_nodes else ("stopped", "over ")
    print(f"{name}, {table.num_rows:,} rows\n  J48: {peer_seconds:.2f} s, {outcome}")
    for threads in thread_counts:
        os.environ["INCDT_THREADS"] = str(threads)
        start = time.perf_counter()
        nodes = grow_c45(encoding, values, labels, C45Settings()).node_count
        seconds = time.perf_counter() - start
        ratio = f"{bound}{peer_seconds / seconds:.1f}x J48's speed"
        print(f"  incdt, threads={threads}: {seconds:.2f} s, {nodes:,} nodes, {ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=["binary", "covertype"], default=["binary", "covertype"])
    parser.add_argument("--rows", type=int, help="use only the first rows, for a quick run")
    parser.add_argument("--covertype", type=Path, default=COVERTYPE, help="Parquet, with `label` as its last column")
    parser.add_argument("--patience", type=float, default=75, help="seconds for J48 (default: 75)")
    arguments = parser.parse_args()
    how = sorted({1, thread_count()}), arguments.patience
    if "binary" in arguments.tables:
        compare("binary", binary_table()[: arguments.rows], Kind.CATEGORY, *how)
    if "covertype" in arguments.tables:
        compare("covertype", parquet.read_table(arguments.covertype)[: arguments.rows], Kind.NUMBER, *how)


if __name__ == "__main__":
    main()
