"""Holdout AUC of `iadem` and `iti` beside MOA's IADEM trees. All see the same shuffled rows once, with their defaults.

    scripts/fetch_peers.sh
    python benchmarks/iadem_quality.py

Every fifth row of a table is a test row.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from sklearn.metrics import roc_auc_score

from incdt_core import TreeClassifier

BENCHMARKS = Path(__file__).resolve().parent
JAR = BENCHMARKS.parent / ".services/peers/moa.jar"
TABLES = BENCHMARKS.parents[1] / "shared/data/tables"
OURS = {
    "`iadem`": {"learner": "iadem"},
    "`iadem`, naive Bayes": {"learner": "iadem", "leaves": "naive-bayes"},
    "`iadem`, `overlap=0.1`": {"learner": "iadem", "overlap": 0.1},
    "`iti`": {"learner": "iti"},
}
PEERS = {"MOA Iadem2": "iadem.Iadem2", "MOA Iadem3": "iadem.Iadem3"}


def moa_scores(training: pa.Table, test: pa.Table, learner: str) -> list[float]:
    table, header, columns = pa.concat_tables([training, test]), ["@relation holdout"], []
    for position, name in enumerate([*(name for name in table.column_names if name != "label"), "label"]):
        cells, kind = table[name], "numeric"
        if name == "label" or pa.types.is_string(cells.type):
            values = pc.unique(cells).drop_null().sort()
            cells, kind = pc.index_in(cells, values), f"{{{','.join(map(str, range(len(values))))}}}"
        header.append(f"@attribute x{position} {kind}")
        columns.append(cells.cast(pa.string()).fill_null("?").to_pylist())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.arff")
        path.write_text("\n".join([*header, "@data", *map(",".join, zip(*columns, strict=True)), ""]))
        command = ["java", "-cp", JAR, BENCHMARKS / "peers/ScoreWithMoa.java", path, str(training.num_rows), learner]
        lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [float(line.split()[1]) for line in lines if line.startswith("score ")]


def main() -> None:
    print(f"| Table | {' | '.join([*OURS, *PEERS])} |\n|{'---|' * (1 + len(OURS) + len(PEERS))}")
    for name in ("adult", "bank", "telco"):
        table = parquet.read_table(TABLES / f"{name}.parquet")
        is_test = np.arange(table.num_rows) % 5 == 4
        training, test = (
            table.take(np.random.default_rng(0).permutation(np.flatnonzero(~is_test))),
            table.filter(is_test),
        )
        fits = [TreeClassifier(**settings).fit(training, "label") for settings in OURS.values()]
        # MOA would learn an identifier as a category.
        used = [*(column.name for column in fits[0].model_.encoding.columns), "label"]
        scores = [fit.predict_proba(test)[:, 1] for fit in fits]
        scores += [moa_scores(training.select(used), test.select(used), learner) for learner in PEERS.values()]
        aucs = (f"{roc_auc_score(test['label'].to_pylist(), each):.3f}" for each in scores)
        print(f"| {name} | {' | '.join(aucs)} |", flush=True)


if __name__ == "__main__":
    main()
