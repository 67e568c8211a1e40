"""The public tables, and generated ones that are written by pyarrow with its defaults and kept between runs."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from incdt_core.research.generators import make_generator
from incdt_core.runtime.threads import map_in_threads

PUBLIC_TABLES = Path(__file__).resolve().parents[3] / "shared/data/tables"
# Binary and numeric columns.
SHAPES = {"binary": (100, 0), "numeric": (0, 50)}
_FILE_ROWS = {"binary": 1_000_000, "numeric": 1_000_000, "wide": 200_000}
_WIDE_COLUMNS = {"amount": 300, "count": 200, "flag": 150, "category": 130, "date": 20}
_POSITIVE_SHARE = 0.015


def public(name: str) -> pa.Table:
    return pq.read_table(PUBLIC_TABLES / f"{name}.parquet")


def shuffled(name: str) -> pa.Table:
    rows = public(name)
    return rows.take(np.random.default_rng(0).permutation(len(rows)))


def table(data: Path, kind: str, rows: int, seed: int = 0) -> Path:
    """A folder of Parquet files. A shorter table of the same seed is the start of a longer one."""
    folder, file_rows = data / f"{kind}-{rows}-{seed}", _FILE_ROWS[kind]
    folder.mkdir(parents=True, exist_ok=True)

    def write(first: int) -> None:
        path, wanted = folder / f"part-{first // file_rows:05d}.parquet", range(rows)[first:][:file_rows]
        if not path.exists():
            unfinished = path.with_name(f".{path.name}")
            pq.write_table(_wide(wanted, seed) if kind == "wide" else random_tree(kind, wanted, seed), unfinished)
            unfinished.rename(path)

    map_in_threads(write, range(0, rows, file_rows), most=4)
    return folder


def random_tree(kind: str, rows: range, seed: int) -> pa.Table:
    binary, numeric = SHAPES[kind]
    settings = {"binary_columns": binary, "numeric_columns": numeric, "noise": 0.1, "noise_mode": "redraw"}
    return pa.Table.from_batches(make_generator("random-tree", seed, settings).batches(rows))


def _wide(rows: range, seed: int) -> pa.Table:
    """Customers with amounts, counts, flags, text and dates. Every third column has gaps, and 24 bear on the label."""
    random, count = np.random.default_rng([seed, rows.start]), len(rows)
    columns, signals = {}, []
    for kind, total in _WIDE_COLUMNS.items():
        for number in range(total):
            cells, is_high = _wide_column(kind, number, random.standard_normal(count, np.float32))
            is_missing = random.random(count, np.float32) < 0.2 if number % 3 == 0 else None
            cells = pa.array(cells, mask=is_missing)
            if kind == "category":
                cells = pa.array([f"group {name}" for name in range(256)]).take(cells)
            columns[f"{kind}_{number}"] = cells
            if number % (total // 6) == 1 and kind != "date" and number < 6 * (total // 6):
                signals.append(is_high)
    alone = sum(signal / (1 + at / 6) for at, signal in enumerate(signals))
    in_pairs = sum(first & second for first, second in zip(signals[:12], signals[12:], strict=True))
    risk = alone + in_pairs + random.logistic(size=count)
    return pa.table(columns | {"label": risk > np.quantile(risk, 1 - _POSITIVE_SHARE)})


def _wide_column(kind: str, number: int, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells, and which of them raise the risk if the column bears on it."""
    if kind == "amount":
        return np.round(np.exp(3 + normal.astype(np.float64)) * (normal > -1 + number % 4 / 2), 2), normal > 1
    if kind == "count":
        return np.exp(normal + number % 4 - 1).astype(np.int64), normal > 1
    if kind == "flag":
        return normal > number % 3, normal > max(number % 3, 0.5)
    if kind == "date":
        return np.datetime64("2020-01-01") + (normal * 500).astype("timedelta64[D]"), normal > 1
    values = (3, 5, 12, 50, 200)[number % 5]
    cells = np.minimum(np.abs(normal) * values / 3, values - 1).astype(np.int32)
    return cells, cells % 5 == 2
