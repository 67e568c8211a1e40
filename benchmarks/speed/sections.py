"""The benchmark's sections. Each runs incdt and its peers one after another, and gives the lines of one table."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from incdt_core import load_model
from incdt_core.runtime.threads import thread_count

from . import peers, tables
from .timing import apart, incdt, settle_cache

TRAIN, DECODE, MOA, RIVER = "`incdt train`", "pyarrow, only decoding", "MOA", "River"
PREDICT, DECODE_AND_WRITE = "`incdt predict`", "pyarrow, decoding and writing"
SCIKIT_LEARN, FIRST_RUN = "scikit-learn", "`incdt train`, first run"
# At four bytes a cell, these and Python fill 2 GB. scikit-learn is not charged for what it takes while it fits.
_WIDE_SAMPLE_ROWS = 1_700_000_000 // (4 * 800)


class Run(NamedTuple):
    name: str
    cores: int
    rows: int
    seconds: float | None
    peak_bytes: float | None = None
    quality: float | None = None


@dataclass
class Bench:
    data: Path
    scratch: Path
    # Below 1, every table is that much shorter.
    scale: float
    repeats: int = 3

    def table(self, kind: str, rows: int, seed: int = 0) -> Path:
        return apart(tables.table, self.data, kind, self.rows(rows), seed)

    def rows(self, rows: int) -> int:
        return round(rows * self.scale)

    def holdout(self, kind: str) -> Path:
        return self.table(kind, 200_000, seed=1)

    def timed_table(self, kind: str, rows: int) -> Path:
        """The table, in the same state for every side."""
        settle_cache(folder := self.table(kind, rows))
        return folder

    @property
    def model(self) -> Path:
        return self.scratch / "model"

    def train(self, kind: str, rows: int, metric: str, cores: int | None = None, **environment: str) -> Run:
        shutil.rmtree(self.model, ignore_errors=True)
        arguments = ["train", self.timed_table(kind, rows), "--label", "label", "--model", self.model]
        _, seconds, peak = incdt(*arguments, cores=cores, **environment)
        quality = incdt("evaluate", self.holdout(kind), "--model", self.model)[0][metric]
        return Run(TRAIN, cores or thread_count(), self.rows(rows), seconds, peak, quality)

    def decode(self, kind: str, rows: int, cores: int | None = None) -> Run:
        cores = cores or thread_count()
        return Run(DECODE, cores, self.rows(rows), apart(peers.decoding, self.timed_table(kind, rows), cores))

    def predict(self, kind: str, rows: int) -> Iterator[Run]:
        table, output, cores = self.timed_table(kind, rows), self.scratch / "predictions", thread_count()
        _, seconds, peak = incdt("predict", table, "--model", self.model, "--output", output, "--overwrite")
        decoding = apart(peers.decoding, self.timed_table(kind, rows), cores, load_model(self.model).columns)
        yield Run(DECODE_AND_WRITE, cores, self.rows(rows), decoding + apart(peers.writing, output, cores))
        yield Run(PREDICT, cores, self.rows(rows), seconds, peak)

    def warm_up(self, kind: str) -> None:
        """Compiles the kernels, those of the rounds too."""
        table, model = self.holdout(kind), self.scratch / "warm-up"
        incdt("train", table, "--label", "label", "--model", model, "--set=head_rows=1000", "--set=round_growth=10")
        incdt("predict", table, "--model", model, "--output", self.scratch / "predictions", "--overwrite")


def _medians(runs: Callable[[], Iterable[Run]], count: int) -> Iterator[Run]:
    """The sides take turns, so that a slow spell of the machine meets them all."""
    for repeats in zip(*[list(runs()) for _ in range(count)], strict=True):
        print(repeats[0].name, *repeats[0][1:3], *(f"{run.seconds:.1f} s" for run in repeats), sep=", ", flush=True)
        yield sorted(repeats, key=lambda run: run.seconds)[count // 2]


def _beside_stream_learners(kind: str, bench: Bench) -> Iterator[Run]:
    bench.warm_up(kind)
    moa = partial(peers.moa, shape=tables.SHAPES[kind])

    def runs() -> Iterator[Run]:
        for name, learn, rows in (RIVER, peers.river, 200_000), (MOA, moa, 2_000_000):
            seconds, accuracy = apart(learn, bench.table(kind, rows), bench.holdout(kind))
            yield Run(name, 1, bench.rows(rows), seconds, None, accuracy)
            yield bench.train(kind, rows, "accuracy")
        for rows, cores in (10_000_000, None), (100_000_000, None), (100_000_000, 1):
            yield bench.train(kind, rows, "accuracy", cores)
            yield bench.decode(kind, rows, cores)
        yield from bench.predict(kind, 100_000_000)

    return _medians(runs, bench.repeats)


def _beside_batch_trees(bench: Bench) -> Iterator[Run]:
    rows, cores = 5_000_000, thread_count()
    table, holdout = bench.table("numeric", rows), bench.holdout("numeric")
    bench.warm_up("numeric")
    with tempfile.TemporaryDirectory() as empty_cache:
        yield bench.train("numeric", rows, "auc", NUMBA_CACHE_DIR=empty_cache)._replace(name=FIRST_RUN)
    yield bench.train("numeric", rows, "auc")
    leaves = incdt("describe", "--model", bench.model)[0]["leaves"]
    seconds, auc, peak = apart(peers.lightgbm, table, holdout, max(leaves, 2), cores)
    yield Run("LightGBM, one tree of as many leaves", cores, bench.rows(rows), seconds, peak, auc)
    seconds, auc, peak = apart(peers.scikit_learn, table, holdout, 200)
    yield Run(SCIKIT_LEARN, 1, bench.rows(rows), seconds, peak, auc)


def _wide(bench: Bench) -> Iterator[Run]:
    bench.warm_up("wide")
    yield from _medians(lambda: [bench.train("wide", 2_000_000, "auc"), bench.decode("wide", 2_000_000)], bench.repeats)


def _wide_sample(bench: Bench) -> Iterator[Run]:
    table, rows = bench.table("wide", 2_000_000), bench.rows(_WIDE_SAMPLE_ROWS)
    for leaf_rows in 400, 1600, 3200, 6400:
        _, auc, peak = apart(peers.scikit_learn, table, bench.holdout("wide"), leaf_rows, rows)
        yield Run(f"{SCIKIT_LEARN}, {leaf_rows:,} rows a leaf or more", 1, rows, None, peak, auc)


SECTIONS: dict[str, Callable[[Bench], Iterator[Run]]] = {
    "binary": partial(_beside_stream_learners, "binary"),
    "numeric": partial(_beside_stream_learners, "numeric"),
    "batch": _beside_batch_trees,
    "wide": _wide,
    "wide-sample": _wide_sample,
}
