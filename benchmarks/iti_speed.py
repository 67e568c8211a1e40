"""Times adding one row to an ITI tree of 10,000 against building that tree afresh, in CPU time.

    python benchmarks/iti_speed.py [--rows N] [--added N]

Both sides are the same compiled code on rows in memory. Each added row is followed by a full repair, and the last tree
is checked against the rebuilt one.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.iti.iti_learner import ItiLearner
from incdt_core.learners.registry import resolve_settings
from incdt_core.models.tree_model import TreeModel
from incdt_core.research.generators import make_generator
from incdt_core.rows.labelled import Rows
from incdt_core.training.in_order.online_learner import OnlineLearner

TABLES = Path(__file__).resolve().parents[2] / "shared/data/tables"


def tables(rows: int) -> dict[str, pa.Table]:
    numeric = make_generator("random-tree", 0, {"binary_columns": 0, "numeric_columns": 10, "noise": 0.05})
    found = {"random-tree, 10 numbers": pa.Table.from_batches(numeric.batches(range(rows)))}
    for name in ("adult", "bank", "covertype"):
        if (path := TABLES / f"{name}.parquet").exists():
            table = parquet.read_table(path)
            found[name] = table.take(np.random.default_rng(0).permutation(table.num_rows)[:rows])
    return found


def measure(table: pa.Table, added: int) -> tuple[float, float]:
    """Seconds to rebuild, at best, and to add a row, on average."""
    features = [name for name in table.schema.names if name != "label"]
    online = OnlineLearner(resolve_settings({"label": "label", "learner": "iti"}), features)
    online.learn(table)
    encoding = online.model().encoding
    rows = Rows(encoding, encoding.values(table), encoding.label.positions(table["label"]))

    def setup(mode: str) -> Setup:
        return Setup(encoding, resolve_settings({"label": "label", "learner": "iti", "mode": mode}))

    batch, rebuilds = ItiLearner(setup("batch")), []
    batch.learn(rows[: -added - 5])
    for row in range(-added - 5, -added):
        batch.learn(rows[row : row + 1])
        started = time.process_time()
        batch.tree()
        rebuilds.append(time.process_time() - started)
    normal = ItiLearner.restore(setup("normal"), batch.state(), batch.state_format)
    normal.tree()
    started = time.process_time()
    for row in range(table.num_rows - added, table.num_rows):
        normal.learn(rows[row : row + 1])
    adding = (time.process_time() - started) / added
    assert TreeModel(encoding, normal.tree()).fingerprint == online.model().fingerprint
    return min(rebuilds), adding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--added", type=int, default=1000)
    arguments = parser.parse_args()
    print("| Table | Rebuild, ms | Add a row, ms | Share of a rebuild |\n|---|---|---|---|")
    for name, table in tables(arguments.rows + arguments.added).items():
        rebuild, adding = measure(table, arguments.added)
        print(f"| {name} | {rebuild * 1000:.1f} | {adding * 1000:.2f} | {adding / rebuild:.3f} |", flush=True)


if __name__ == "__main__":
    main()
