"""Scores each row of a real stream, and learns it only after a delay, beside MOA's adaptive random forest.

    python benchmarks/delayed_labels.py [--delay 10000] [--forest-trees 100] electricity flights_3m

The accuracy leaves out the first rows, which come before any label. MOA gives no probabilities.
"""

import argparse
import math
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
from drift_peers import markdown, public_table, run_moa
from nightly import incdt

MOST_ROWS = 500_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--delay", type=int, default=10_000, help="a multiple of 1,000")
    parser.add_argument("--forest-trees", type=int, default=100, help="0 leaves MOA out")
    options, lines = parser.parse_args(), []
    for name in options.tables:
        table = public_table(name)[:MOST_ROWS]
        for learner in ("boosted", "adaptive"):
            arguments = "--label", "label", "--learner", learner, "--delay", options.delay, "--window", 1000
            with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
                pq.write_table(table, file.name)
                windows = incdt("prequential", file.name, *arguments)[1]["windows"][options.delay // 1000 :]
            rows = sum(window["rows"] for window in windows)
            means = (math.fsum(each["rows"] * each[key] for each in windows) / rows for key in ("accuracy", "log_loss"))
            lines.append([name, learner, *(f"{mean:.4f}" for mean in means)])
        if options.forest_trees:
            as_numbers = [
                cells.cast(pa.int64()) if pa.types.is_timestamp(cells.type) else cells for cells in table.columns
            ]
            forest = f"meta.AdaptiveRandomForest -s {options.forest_trees}"
            (runs,) = run_moa([pa.table(as_numbers, table.schema.names)], [forest], options.delay)
            lines.append([name, f"MOA's forest of {options.forest_trees}", f"{runs[forest].accuracy:.4f}", ""])
    print(markdown(["Stream", "Learner", "Accuracy", "Log loss"], lines))


if __name__ == "__main__":
    main()
