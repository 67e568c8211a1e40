"""One tree on long and on wide generated tables, as whole processes."""

import shutil
from collections.abc import Iterator

from . import peers, tables
from .bench import COMMAND, Bench, Line
from .timing import apart, incdt

_DECODING = "pyarrow, only decoding"
_MOA_ROWS = 2_000_000


def binary(bench: Bench) -> Iterator[Line]:
    bench.warm_up("binary")
    moa, accuracy = apart(peers.moa, bench.table("binary", _MOA_ROWS), bench.holdout("binary"), tables.SHAPES["binary"])
    print(f"MOA: accuracy {accuracy:.4f}")
    seconds = _train(bench, "binary", 10_000_000)
    yield Line("Train one tree", "10M binary", "MOA", COMMAND, seconds, moa * 10_000_000 / _MOA_ROWS, 20)
    yield from (lines := list(_long(bench, "binary", 1 / 2)))
    inputs = bench.table("binary", 100_000_000), bench.table("binary", 1_000_000, seed=2)
    seconds = incdt("retrain", *inputs, "--model", bench.scratch / "model")[1]
    yield Line("Retrain one tree", "1% more", "Training afresh", COMMAND, seconds, lines[0].seconds, 1 / 0.15)


def numeric(bench: Bench) -> Iterator[Line]:
    bench.warm_up("numeric")
    return _long(bench, "numeric", 1 / 2.5)


def wide(bench: Bench) -> Iterator[Line]:
    bench.warm_up("wide")
    seconds, floor = _train(bench, "wide", 2_000_000), apart(peers.decoding, bench.table("wide", 2_000_000))
    yield Line("Train one tree", "2M of 800 columns", _DECODING, COMMAND, seconds, floor)


def _long(bench: Bench, kind: str, aim: float) -> Iterator[Line]:
    rows, name = 100_000_000, f"100M {kind}"
    on_one_core, on_two = (_train(bench, kind, rows, cores) for cores in (1, 2))
    yield Line("Train one tree", name, _DECODING, COMMAND, on_two, apart(peers.decoding, bench.table(kind, rows)), aim)
    yield Line("Train one tree", name, "incdt on one core", COMMAND, on_two, on_one_core, 1.75)


def _train(bench: Bench, kind: str, rows: int, cores: int | None = None) -> float:
    shutil.rmtree(model := bench.scratch / "model", ignore_errors=True)
    _, seconds, peak = incdt("train", bench.table(kind, rows), "--label", "label", "--model", model, cores=cores)
    accuracy = incdt("evaluate", bench.holdout(kind), "--model", model)[0]["accuracy"]
    print(f"{rows:,} {kind} rows: {seconds:.1f} s, {peak / 1e9:.2f} GB, accuracy {accuracy:.4f}", flush=True)
    return seconds
