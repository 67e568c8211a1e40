"""Times `incdt train` on a large table, and `incdt retrain` once a day has added 1% to it. Both are whole processes.

    python benchmarks/retrain_speed.py [--table random-tree|customers] [--rows N] [--data DIR]

random-tree has 10 binary and 10 numeric columns. It grows a large tree, and the fixed cost of a retrain grows with the
tree's histograms. customers has text, dates, nulls and an id.
"""

import argparse
import tempfile
from pathlib import Path

from speed.timing import incdt

GENERATING = {
    "random-tree": ["--set=binary_columns=10", "--set=numeric_columns=10", "--set=noise=0.1"],
    "customers": [],
}
TRAINING = {"random-tree": [], "customers": ["--id", "customer_id"]}
WARM_UP_ROWS, TEST_ROWS = 20_000, 200_000


def generated(data: Path, table: str, rows: int, seed: int) -> Path:
    folder = data / f"retrain-{table}-{rows}-{seed}"
    if not folder.exists():
        unfinished = Path(tempfile.mkdtemp(dir=data))
        incdt("generate", table, "--rows", rows, "--seed", seed, "--output", unfinished, *GENERATING[table])
        unfinished.rename(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--table", choices=GENERATING, default="random-tree")
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--data", type=Path, help="a folder in which generated tables are kept between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch, data = Path(temporary), options.data or Path(temporary)
        data.mkdir(parents=True, exist_ok=True)
        sizes = [options.rows, options.rows // 100, TEST_ROWS, WARM_UP_ROWS]
        history, day, test, few = (generated(data, options.table, rows, seed) for seed, rows in enumerate(sizes))
        training = ["--label", "label", *TRAINING[options.table]]

        # Fills the cache of compiled kernels.
        incdt("train", few, *training, "--model", scratch / "warm-up", f"--set=head_rows={WARM_UP_ROWS // 2}")
        incdt("retrain", test, "--model", scratch / "warm-up", "--set=gate_tolerance=10")

        model, runs = ["--model", scratch / "model"], {}
        for name, arguments in [
            ("`incdt train`", ["train", history, *training]),
            ("`incdt retrain`, 1% more", ["retrain", history, day]),
            ("`incdt retrain`, nothing new", ["retrain", history, day]),
        ]:
            runs[name] = (*incdt(*arguments, *model), incdt("evaluate", test, *model)[0]["log_loss"])

    full_seconds = runs["`incdt train`"][1]
    print("| | Rows in the model | Nodes | Seconds | Share of training | Peak memory | Holdout log loss |")
    print("|---|---|---|---|---|---|---|")
    for name, (facts, seconds, peak, loss) in runs.items():
        timing = f"{seconds:.1f} | {seconds / full_seconds:.1%} | {peak / 1e9:.2f} GB"
        print(f"| {name} | {facts['rows']:,} | {facts['nodes']:,} | {timing} | {loss:.4f} |")


if __name__ == "__main__":
    main()
