"""Measures each step's costs, checks them against Flink, and writes the tables of docs/sizing.md.

scripts/install_services.sh
PYTHONPATH=scripts python -m benchmarks.speed.sizing --data DIR
"""

import argparse
import os
import tempfile
from pathlib import Path

from incdt_pipelines.console import size_text
from services.flink import flink_job_server

from . import costs as model
from .pages import DOCS, markdown, put
from .sections import Bench
from .timing import apart, incdt

_MEASURED_ROWS, _CHECKED_ROWS = 10_000_000, 20_000_000
_CORES_A_WORKER = 4
# Assumed of an object store, for each core.
_REQUEST_SECONDS, _BYTES_A_SECOND = 0.03, 100e6
_PARTS = ["reading", "counting", "merging", "serial", "runner"]


def on_flink(bench: Bench, parallelism: int) -> tuple[model.Cluster, float]:
    """The runner's own costs, from two runs on next to no rows, and the seconds for the long table."""
    os.environ["INCDT_THREADS"] = "1"
    with flink_job_server(parallelism) as flags:

        def train(rows: int, *settings: str) -> tuple[int, float]:
            with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
                arguments = [bench.table("numeric", rows), "--label=label", f"--model={folder}", *settings]
                facts, seconds, _ = incdt("train", *arguments, "--", *flags)
            return facts["rounds"], seconds

        # The first job also warms the server up.
        _, (few, short), (many, long) = (train(5_000, f"--set=head_rows={head}") for head in (4_500, 4_500, 500))
        a_round = (long - short) / (many - few)
        return model.Cluster(parallelism, 4 * parallelism, short - few * a_round, a_round), train(_CHECKED_ROWS)[1]


def costs_table(costs: model.Costs, cluster: model.Cluster) -> str:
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
        "Flink's own: to start, and for each round": f"{cluster.start_seconds:.1f} s, {cluster.round_seconds:.1f} s",
    }
    return markdown(["On one core", "Cost"], list(lines.items()))


def projection_table(costs: model.Costs, flink: model.Cluster) -> str:
    lines = []
    for rows in 10**9, 10**10:
        for workers in 10, 50, 100, 200:
            cores = workers * _CORES_A_WORKER
            cluster = model.Cluster(cores, cores, *flink[2:4], _REQUEST_SECONDS, _BYTES_A_SECOND)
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
        bench = Bench(data, Path(scratch), 1)
        bench.warm_up("numeric")
        costs, checks = apart(model.measure, bench.table("numeric", _MEASURED_ROWS)), []
        for parallelism in 1, 2:
            cluster, seconds = on_flink(bench, parallelism)
            projected = model.project(costs, _CHECKED_ROWS, cluster).seconds.total()
            checks.append([str(parallelism), f"{projected:.0f}", f"{seconds:.0f}", f"{seconds / projected:.2f}"])
    tables = {
        "costs": costs_table(costs, cluster),
        "check": markdown(["Parallelism", "Projected seconds", "Measured seconds", "Ratio"], checks),
        "projection": projection_table(costs, cluster),
    }
    for name, table in tables.items():
        print(table, end="\n\n")
        put(DOCS / "sizing.md", name, table)


if __name__ == "__main__":
    main()
