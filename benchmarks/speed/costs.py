"""What each step of training costs on one core, and what those costs come to on a cluster."""

import itertools
import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from incdt_core.learners import resolve_settings
from incdt_core.steps import Step
from incdt_core.store import ModelStore
from incdt_core.threads import REQUESTS_IN_FLIGHT
from incdt_core.training.checkpoints import MOST_BLOCKS_FOR_SHARDS, Checkpoint
from incdt_core.training.encode import CHUNK_BYTES, EncodeStep
from incdt_core.training.encoded_rows import row_bytes, row_count
from incdt_core.training.head_start import grow_head
from incdt_core.training.job import Plan, TrainingJob
from incdt_core.training.profile import ProfileStep
from incdt_core.training.result import collect
from incdt_core.training.rounds import Round, worthwhile_shards
from incdt_core.training.survey import SurveyStep
from incdt_schemas.reading.inputs import find_inputs
from incdt_schemas.reading.table import Table

SETTINGS = resolve_settings({"label": "label"})
# The profile decodes up to its 64 windows: half a row group each, on average, in 8 tasks.
_MOST_PROFILED_ROWS, _PROFILE_TASKS = 32_000_000, 8
_TASK_ROWS = 5_000_000


class Costs(NamedTuple):
    """Seconds and bytes. A *set* is the histograms of all active leaves, with the memory budget full."""

    read_a_row: float
    profile_a_row: float
    head: float
    count_a_row: float
    ship_a_set: float
    add_a_set: float
    test_a_set: float
    grow: float
    publish: float
    parquet_row_bytes: float
    encoded_row_bytes: float
    shipped_set_bytes: float
    carried_set_bytes: float


class Cluster(NamedTuple):
    cores: int
    shards: int
    # What the runner takes for a table with next to no rows.
    start_seconds: float
    round_seconds: float
    request_seconds: float = 0.0
    bytes_a_second: float = math.inf


class Projection(NamedTuple):
    rounds: int
    shuffled_bytes: float
    folder_bytes: float
    seconds: Counter[str]


def measure(folder: Path) -> Costs:
    """Runs the real steps, with 1 to 8 shards in turn so that a row's cost and a set's can be told apart."""
    os.environ["INCDT_THREADS"] = "1"
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        found, job = find_inputs([str(folder)]).files, TrainingJob(f"{scratch}/work")
        job.save(Plan.of(SETTINGS, Table.open(found, [file.path for file in found])))
        survey, profile, encode = (_timed(_run, step(job))[0] for step in (SurveyStep, ProfileStep, EncodeStep))
        head, _ = _timed(grow_head, job, 8)
        counting, merging, growing, shipped, carried = [], [], [], [], []
        for number, shards in zip(range(1, job.plan.rounds + 1), itertools.cycle([1, 8, 2, 4])):
            round_ = Round(job, number)
            sets = len(Checkpoint.load(job, number - 1).tree.active_leaves()) / job.budget.active_leaves(1)
            shares = round_.deal(shards)
            counted = [_timed(round_.count, shard, pieces) for shard, pieces in enumerate(shares)]
            counting += [(row_count(pieces), sets, took) for pieces, (took, _) in zip(shares, counted, strict=True)]
            by_block = list(zip(*(entries for _, entries in counted), strict=True))
            merged = [_timed(round_.merge, block, list(entries)) for block, entries in enumerate(by_block)]
            merging.append((len(shares) * sets, sets, sum(took for took, _ in merged)))
            growing.append(_timed(round_.grow, [block for _, block in merged])[0])
            shipped.append(_bytes_in(job.path("counted", number)) / len(shares) / sets)
            carried.append(_bytes_in(job.path("carried", number)) / sets)
        publish, _ = _timed(lambda: ModelStore(f"{scratch}/model").publish(collect(job)))
        rows = job.plan.table.rows
        return Costs(
            (survey + encode) / rows,
            profile / min(rows, _MOST_PROFILED_ROWS),
            head,
            *_fitted(counting),
            *_fitted(merging),
            float(np.mean(growing)),
            publish,
            sum(file.size for file in found) / rows,
            row_bytes(job),
            max(shipped),
            max(carried),
        )


def project(costs: Costs, rows: int, cluster: Cluster) -> Projection:
    cores, request = cluster.cores, cluster.request_seconds / REQUESTS_IN_FLIGHT
    rounds = min(math.ceil(math.log(rows / SETTINGS.head_rows, 1 + SETTINGS.round_growth)), SETTINGS.max_rounds)
    chunks, blocks = (
        math.ceil(rows * costs.encoded_row_bytes / CHUNK_BYTES),
        min(cluster.shards, MOST_BLOCKS_FOR_SHARDS),
    )
    # The checksum reads the files, and so does encoding.
    read = costs.read_a_row + (2 * costs.parquet_row_bytes + costs.encoded_row_bytes) / cluster.bytes_a_second
    tasks = max(rows // _TASK_ROWS, min(64, rows // 1_000_000))
    seconds = Counter(
        {
            "reading": read * rows / tasks * math.ceil(tasks / cores),
            "runner": cluster.start_seconds + rounds * cluster.round_seconds,
            "serial": costs.head + costs.publish + (chunks + tasks) * request + rounds * costs.grow,
        }
    )
    profile = costs.profile_a_row + costs.parquet_row_bytes / cluster.bytes_a_second
    seconds["serial"] += profile * min(rows, _MOST_PROFILED_ROWS) / min(cores, _PROFILE_TASKS)
    moved = []
    for new_rows in np.diff(np.geomspace(SETTINGS.head_rows, rows, rounds + 1)):
        row_bytes_in_all = int(new_rows * costs.encoded_row_bytes)
        shards = min(cluster.shards, worthwhile_shards(row_bytes_in_all, chunks, SETTINGS.memory))
        turns, shipping = math.ceil(shards / cores), costs.shipped_set_bytes / cluster.bytes_a_second
        counting = new_rows * costs.count_a_row + row_bytes_in_all / cluster.bytes_a_second + chunks * request
        seconds["counting"] += turns * counting / shards
        merging = shards * (costs.add_a_set + shipping + blocks * request) + costs.test_a_set
        merging += 2 * costs.carried_set_bytes / cluster.bytes_a_second
        seconds["histograms"] += turns * (costs.ship_a_set + shipping) + merging / min(blocks, cores)
        moved.append(shards * costs.shipped_set_bytes + costs.carried_set_bytes)
    # Spent histograms are deleted after each pipeline of 25 rounds.
    kept = max(sum(moved[first : first + 25]) for first in range(0, rounds, 25))
    return Projection(rounds, sum(moved), rows * costs.encoded_row_bytes + kept, seconds)


def _run(step: Step[Any, Any]) -> None:
    step.finish([step.run(task) for task in step.tasks()])


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


def _fitted(observed: list[tuple[float, float, float]]) -> list[float]:
    """The two costs that best explain the last number of each line from the first two."""
    table = np.array(observed)
    return nnls(table[:, :2], table[:, 2])[0].tolist()


def _bytes_in(folder: str) -> int:
    return sum(path.stat().st_size for path in Path(folder).iterdir())
