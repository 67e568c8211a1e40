"""Calls that are short, so that what each costs before it reads a row matters."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from boosting import tables as customers
from boosting.peers import frame_of

from incdt_core import TreeClassifier
from incdt_core.runtime.threads import thread_count

from . import peers, tables
from .bench import COMMAND, ESTIMATORS, Bench, Line
from .timing import incdt, python

_EMPTY_PIPELINE = """
import apache_beam as beam
with beam.Pipeline(runner="FnApiRunner") as pipeline:
    pipeline | beam.Create([])
"""
_LOOP_ROWS = 200_000


def fitting(_: Bench) -> Iterator[Line]:
    """On a noisy table, and on one that bears many trees."""
    warnings.simplefilter("ignore", UserWarning)
    mixed = {"generated": customers.rows_of(70_000, 1), "of hotel_bookings": tables.shuffled("hotel_bookings")}
    for name, table in mixed.items():
        for rows, repeats in (1000, 5), (70_000, 1):
            frame, labels = frame_of(table[:rows])
            sides = TreeClassifier("boosted", derive="off"), _lightgbm()
            for side in sides:
                side.fit(frame[:1000], labels[:1000])
            seconds = _in_turns([partial(side.fit, frame, labels) for side in sides], repeats)
            yield Line("Fit `boosted`, `derive=off`", f"{rows:,} {name}", "LightGBM", ESTIMATORS, *seconds, 1)


def scoring_frames(_: Bench) -> Iterator[Line]:
    warnings.simplefilter("ignore", UserWarning)
    frame, labels = frame_of(tables.shuffled("hotel_bookings")[:20_000])
    sides = [side.fit(frame, labels) for side in (TreeClassifier("boosted"), _lightgbm())]
    for rows in 1, 100:
        seconds = _in_turns([partial(side.predict_proba, frame[:rows]) for side in sides], 200)
        yield Line("`predict_proba` of a frame", f"{rows} of hotel_bookings", "LightGBM", ESTIMATORS, *seconds, 3)


def looping(_: Bench) -> Iterator[Line]:
    streams = {"200,000 numeric": tables.random_tree("numeric", range(_LOOP_ROWS), 0)}
    streams |= {name: tables.public(name) for name in ("electricity", "adult")}
    for name, table in streams.items():
        peers.score_then_learn(TreeClassifier(), table[:10_000])
        seconds = peers.score_then_learn(TreeClassifier(), table), peers.river(table)
        yield Line("`predict_one` and `learn_one`", name, "River", ESTIMATORS, *seconds, 1)


def starting(bench: Bench) -> Iterator[Line]:
    """A first run has an empty cache of kernels, as after an install."""
    incdt("generate", "customers", "--rows", 30_000, "--output", table := bench.scratch / "table")
    training, cache = ["train", table, "--label", "label", "--id", "customer_id"], str(bench.scratch / "cache")
    for run, aim in ("first", 1 / 6), ("later", 1 / 1.5):
        seconds = incdt(*training, "--model", bench.scratch / run, NUMBA_CACHE_DIR=cache)[1]
        floor = python("-c", _EMPTY_PIPELINE)[1]
        yield Line(f"A {run} `train`", "30,000 generated", "An empty Beam pipeline", COMMAND, seconds, floor, aim)


def _lightgbm() -> Any:
    import lightgbm

    return lightgbm.LGBMClassifier(n_jobs=thread_count(), verbose=-1)


def _in_turns(sides: list[Callable[[], object]], repeats: int) -> list[float]:
    """Each one's median seconds. They take turns, so that a slow spell of the machine meets them all."""
    seconds: list[list[float]] = [[] for _ in sides]
    for _ in range(repeats):
        for side, own in zip(sides, seconds, strict=True):
            started = time.perf_counter()
            side()
            own.append(time.perf_counter() - started)
    return list(map(statistics.median, seconds))
