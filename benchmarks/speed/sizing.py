"""Measures each step's costs, checks them on a standalone Flink, and projects them to large clusters. Linux only.

../scripts/install_services.sh cluster
PYTHONPATH=../scripts python -m speed.sizing --data DIR
"""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from incdt_pipelines.console import size_text
from services import flink_cluster
from services.hosts import Host

from . import costs as model
from .bench import Bench
from .pages import markdown
from .tables import table
from .timing import apart, incdt, settle_cache

_MEASURED_ROWS, _CHECKED_ROWS = 10_000_000, 50_000_000
_CORES_A_WORKER = 4
# Assumed of an object store, for each core.
_REQUEST_SECONDS, _BYTES_A_SECOND = 0.03, 100e6
_PARTS = ["reading", "counting", "merging", "serial", "runner"]


class Run(NamedTuple):
    fingerprint: str
    rounds: int
    seconds: float
    # Of each task manager, with its workers.
    cpu_seconds: list[float]


@contextlib.contextmanager
def on_flink(data: Path, task_managers: int) -> Iterator[Callable[..., Run]]:
    """Yields a function that trains on a cluster which has run one small job. Each task manager has a core."""
    hosts = [Host().on_core(core) for core in sorted(os.sched_getaffinity(0))[:task_managers]]
    with flink_cluster(hosts) as cluster:

        def train(rows: int, *options: str) -> Run:
            before = np.array([manager.cpu_seconds() for manager in cluster.task_managers])
            with tempfile.TemporaryDirectory(dir=data) as folder:
                arguments = [table(data, "numeric", rows), "--label=label", f"--model={folder}", *options]
                facts, seconds, _ = incdt("train", *arguments, "--", *cluster.flags)
            used = [manager.cpu_seconds() for manager in cluster.task_managers] - before
            return Run(facts["fingerprint"], facts["rounds"], seconds, used.tolist())

        train(5_000)
        yield train


def runners_costs(train: Callable[..., Run]) -> tuple[float, float]:
    """To start, and for each round: from two runs on next to no rows."""
    few, many = (train(5_000, f"--set=head_rows={head}", "--shards=2") for head in (4_500, 1_000))
    a_round = (many.seconds - few.seconds) / (many.rounds - few.rounds)
    return few.seconds - few.rounds * a_round, a_round


def check_table(costs: model.Costs, flink: tuple[float, float], runs: list[Run]) -> str:
    assert len({run.fingerprint for run in runs}) == 1
    lines = []
    for run in runs:
        count, cpu = len(run.cpu_seconds), run.cpu_seconds
        projected = model.project(costs, _CHECKED_ROWS, model.Cluster(count, count, *flink)).seconds.total()
        seconds = [f"{projected:.0f}", f"{run.seconds:.0f}", f"{runs[0].seconds / run.seconds:.2f}"]
        shares = ":".join(f"{100 * each / sum(cpu):.0f}" for each in cpu)
        lines.append([str(count), *seconds, " and ".join(f"{each:.0f}" for each in cpu), shares])
    return markdown(["Task managers", "Projected seconds", "Measured seconds", "Speed", "CPU seconds", "Split"], lines)


def costs_table(costs: model.Costs, flink: tuple[float, float]) -> str:
    histograms, thousand = costs.ship_a_histogram + costs.add_a_histogram, size_text(1000 * costs.histogram_bytes)
    lines = {
        "Checksum, survey, decode, encode and write a million rows": f"{costs.read_a_row * 1e6:.2f} s",
        "Read, route and count a million rows": f"{costs.count_a_row * 1e6:.2f} s",
        "Read, route and ship them instead": f"{costs.ship_a_loose_row * 1e6:.2f} s",
        "Count them where they arrive": f"{costs.add_a_loose_row * 1e6:.2f} s",
        "Ship a thousand histograms, and add them up": f"{histograms * 1e3:.2f} s, {thousand}",
        "Test the leaves, and carry them on": f"{costs.test_a_set:.2f} s, {size_text(round(costs.carried_set_bytes))}",
        "Grow the head": f"{costs.head:.1f} s",
        "Publish": f"{costs.publish:.1f} s",
        "Flink's own: to start, and for each round": f"{flink[0]:.1f} s, {flink[1]:.1f} s",
    }
    return markdown(["On one core", "Cost"], list(lines.items()))


def projection_table(costs: model.Costs, flink: tuple[float, float]) -> str:
    lines = []
    for rows in 10**9, 10**10:
        for workers in 10, 50, 100, 200:
            cores = workers * _CORES_A_WORKER
            cluster = model.Cluster(cores, workers, *flink, _REQUEST_SECONDS, _BYTES_A_SECOND)
            rounds, shuffled, folder, seconds = model.project(costs, rows, cluster)
            minutes = [f"{part / 60:.1f}" for part in (seconds.total(), *map(seconds.get, _PARTS))]
            sizes = [f"{size / 1e9:,.0f} GB" for size in (shuffled, folder)]
            lines.append([f"{rows // 10**9}B", str(workers), str(rounds), *sizes, *minutes])
    return markdown(["Rows", "Workers", "Rounds", "Shuffled", "Work folder", "Minutes", *_PARTS], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        Bench(data, Path(scratch), 1).warm_up("numeric")
    costs = apart(model.measure, table(data, "numeric", _MEASURED_ROWS))
    settle_cache(table(data, "numeric", _CHECKED_ROWS))
    with on_flink(data, 1) as train:
        one = train(_CHECKED_ROWS)
    with on_flink(data, 2) as train:
        two, flink = train(_CHECKED_ROWS), runners_costs(train)
    tables = costs_table(costs, flink), check_table(costs, flink, [one, two]), projection_table(costs, flink)
    print(*tables, sep="\n\n")


if __name__ == "__main__":
    main()
