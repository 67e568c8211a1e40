"""Trains on a usual table, and on tables with ten times its rows, columns, classes, categories or files.

    python benchmarks/scaling.py [--rows N] [--format parquet|csv]

Each run is a whole process. A run on a hundred rows gives the cost of starting, which the ratios leave out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq


def write_table(folder: Path, suffix: str, rows: int, columns: int, classes: int, categories: int, files: int) -> None:
    """A fifth of the columns are text. The label follows two numbers and a category, under noise."""
    folder.mkdir()
    names = pa.array([f"name {number}" for number in range(categories)])
    for file in range(files):
        chance, count = np.random.default_rng(file), rows // files
        numbers = chance.random((columns - columns // 5, count)).round(4)
        levels = chance.integers(0, categories, (columns // 5, count))
        score = (numbers[0] + numbers[1] + levels[0] % 2 + chance.random(count)) / 4
        table = pa.table(
            {f"x{at}": cells for at, cells in enumerate(numbers)}
            | {f"c{at}": names.take(cells) for at, cells in enumerate(levels)}
            | {"label": (score * classes).astype(np.int64)}
        )
        (pq.write_table if suffix == "parquet" else pyarrow.csv.write_csv)(table, folder / f"{file:05d}.{suffix}")


def measure(suffix: str, shape: dict[str, int]) -> tuple[float, float]:
    """CPU seconds and peak resident bytes."""
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "table"), suffix, **shape)
        train = ["train", f"{folder}/table", "--label", "label", "--model", f"{folder}/model"]
        process = subprocess.Popen([sys.executable, "-m", "incdt_pipelines", *train], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"incdt train failed on {shape}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    options = parser.parse_args()
    usual = {"rows": options.rows, "columns": 20, "classes": 2, "categories": 100, "files": 100}
    # The first run compiles the kernels.
    measure(options.format, usual)
    start_seconds, start_bytes = measure(options.format, usual | {"rows": 100, "files": 1})
    usual_seconds, usual_bytes = measure(options.format, usual)
    print("| Table | CPU seconds | Peak MB | Time, to the usual | Memory, to the usual |\n|---|---|---|---|---|")
    print(f"| 100 rows | {start_seconds:.1f} | {start_bytes / 1e6:.0f} | | |")
    print(f"| Usual | {usual_seconds:.1f} | {usual_bytes / 1e6:.0f} | 1 | 1 |")
    for name, size in usual.items():
        seconds, peak = measure(options.format, usual | {name: 10 * size})
        time_ratio = (seconds - start_seconds) / (usual_seconds - start_seconds)
        memory_ratio = (peak - start_bytes) / (usual_bytes - start_bytes)
        print(f"| {10 * size:,} {name} | {seconds:.1f} | {peak / 1e6:.0f} | {time_ratio:.1f} | {memory_ratio:.1f} |")


if __name__ == "__main__":
    main()
