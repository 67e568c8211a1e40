"""Times the conversion of one large CSV file, which every job on it starts with, beside `pyarrow.csv` reading it.

    python benchmarks/csv_speed.py [--data DIR] [--repeats N]

Each side runs in a process of its own, on all cores, with the file in the system's cache. incdt's time includes
finding each column's type and writing a Parquet copy. Two sizes show whether memory grows with the file.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
from speed.timing import apart, own_peak_bytes, settle_cache

from incdt_core.research.generators import make_generator
from incdt_core.runtime.steps import MOST_READING_THREADS
from incdt_core.runtime.threads import thread_count
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.text.conversion import convert

# The generator, its settings, and the rows of about 250 MB.
TABLES = {
    "customers": ("customers", {}, 2_500_000),
    "50 numeric columns": ("random-tree", {"binary_columns": 0, "numeric_columns": 50}, 500_000),
}


def written(data: Path, name: str, scale: int) -> Path:
    kind, settings, rows = TABLES[name]
    path = data / f"csv-{kind}-{scale}" / "rows.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        batches, unfinished = iter(make_generator(kind, 0, settings).batches(range(rows * scale))), path.with_suffix("")
        first = next(batches)
        with pyarrow.csv.CSVWriter(unfinished, first.schema) as writer:
            writer.write(first)
            for batch in batches:
                writer.write(batch)
        unfinished.rename(path)
    return path


def reading(path: Path) -> tuple[float, int]:
    pa.set_cpu_count(thread_count())
    started = time.perf_counter()
    pyarrow.csv.read_csv(path)
    return time.perf_counter() - started, own_peak_bytes()


def converting(path: Path, threads: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory(dir=path.parents[1]) as scratch:
        (file,), started = find_inputs([str(path)]).files, time.perf_counter()
        convert(file, f"{scratch}/copy.parquet", Expected(), threads)
        return time.perf_counter() - started, own_peak_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder in which the files are kept between runs")
    parser.add_argument("--repeats", type=int, default=3)
    options, cores = parser.parse_args(), min(thread_count(), MOST_READING_THREADS)
    sides = {"`pyarrow.csv`": (reading,), "incdt": (converting, cores), "incdt, one thread": (converting, 1)}
    print("| Table | MB | Reader | Seconds | Time, pyarrow = 1 | Peak GB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for name, scale in ((name, scale) for name in TABLES for scale in (1, 4)):
            path = apart(written, options.data or Path(temporary), name, scale)
            settle_cache(path.parent)
            runs = [[apart(side, path, *rest) for side, *rest in sides.values()] for _ in range(options.repeats)]
            medians = [sorted(repeats)[len(repeats) // 2] for repeats in zip(*runs, strict=True)]
            for side, (seconds, peak) in zip(sides, medians, strict=True):
                figures = f"{seconds:.1f} | {seconds / medians[0][0]:.2f} | {peak / 1e9:.2f}"
                print(f"| {name} | {path.stat().st_size / 1e6:,.0f} | {side} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
