"""What each step of training costs on one core, and what those costs come to on a cluster."""

import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy.optimize import nnls

from incdt_core.learners.registry import resolve_settings
from incdt_core.runtime.steps import Step
from incdt_core.runtime.threads import REQUESTS_IN_FLIGHT
from incdt_core.statistics import shipments
from incdt_core.statistics.budget import Budget
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.store.versions import ModelStore
from incdt_core.training.tables.checkpoints import MOST_BLOCKS_FOR_SHARDS, Checkpoint
from incdt_core.training.tables.encode import CHUNK_BYTES, EncodeStep
from incdt_core.training.tables.encoded_rows import row_bytes
from incdt_core.training.tables.head import learn_head
from incdt_core.training.tables.job import Plan, TrainingJob
from incdt_core.training.tables.profile import ProfileStep
from incdt_core.training.tables.result import collect
from incdt_core.training.tables.rounds import Portion, Round, is_small_round, worthwhile_shards
from incdt_core.training.tables.survey import SurveyStep
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.table import Table, rows_a_task
from incdt_transforms.stages.rounds import Counted, CountedCoder, MergeCounts

SETTINGS = resolve_settings({"label": "label"})
# The profile decodes up to its 64 windows: half a row group each, on average.
_MOST_PROFILED_ROWS = 32_000_000
_COLUMNS, _ROW_GROUP_ROWS = 50, 1_000_000


class Costs(NamedTuple):
    """Seconds and bytes. A *loose* row is shipped as it is. A *set* is the histograms of a full memory budget."""

    read_a_row: float
    profile_a_row: float
    head: float
    count_a_row: float
    ship_a_loose_row: float
    ship_a_histogram: float
    add_a_loose_row: float
    add_a_histogram: float
    test_a_set: float
    grow: float
    publish: float
    parquet_row_bytes: float
    encoded_row_bytes: float
    histogram_bytes: float
    carried_set_bytes: float
    # Each active leaf's share of the rows, in the last tree.
    leaf_shares: np.ndarray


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
    """Runs the real steps, each round in three ways so that the costs can be told apart."""
    os.environ["INCDT_THREADS"] = "1"
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        found, job = find_inputs([str(folder)]).files, TrainingJob(f"{scratch}/work")
        job.save(Plan.of(SETTINGS, Table.open(found)))
        survey, profile, encode = _timed(_run, SurveyStep(job, takes_checksums=False))[0], 0.0, 0.0
        for attempt in job.draft, job:
            profile += _timed(_run, ProfileStep(attempt))[0]
            encode += _timed(_run, EncodeStep(attempt))[0]
        head, _ = _timed(learn_head, job, 8)
        counting, merging, growing, carried = [], [], [], []
        for number in range(1, job.plan.rounds + 1):
            round_, tree = Round(job, number), Checkpoint.load(job, number - 1)[0].learner(with_blocks=False).growing
            sets = len(tree.active_leaves()) / Budget.of(SETTINGS.memory, job.encoding).active_leaves(1)
            # A cell's assumed size decides whether a leaf is shipped as a histogram or as rows.
            for shards, cell_bytes in (4, 0), (1, 0), (4, math.inf):
                shares = round_.deal(shards)
                with mock.patch.object(shipments, "SHIPPED_CELL_BYTES", cell_bytes):
                    counted = [_timed(_count, round_, portions) for portions in shares]
                    by_block = enumerate(zip(*(encoded for _, encoded in counted), strict=True))
                    merged = [_timed(_merge, round_, block, encoded) for block, encoded in by_block]
                shipped = np.array([_shipped(encoded) for _, encoded in counted])
                for portions, (loose, histograms), (took, _) in zip(shares, shipped, counted, strict=True):
                    counting.append((portions[0].shard_rows - loose, loose, histograms, took))
                merging.append((*shipped.sum(axis=0), sets, sum(took for took, _ in merged)))
            growing.append(_timed(round_.advance, [block for _, block in merged])[0])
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
            shipments.SHIPPED_CELL_BYTES * int(job.encoding.code_offsets[-1]) * job.encoding.class_count,
            max(carried),
            _leaf_shares(tree),
        )


def project(costs: Costs, rows: int, cluster: Cluster) -> Projection:
    cores, request = cluster.cores, cluster.request_seconds / REQUESTS_IN_FLIGHT
    rounds = min(math.ceil(math.log(rows / SETTINGS.head_rows, 1 + SETTINGS.round_growth)), SETTINGS.max_rounds)
    chunks, cores_a_shard = math.ceil(rows * costs.encoded_row_bytes / CHUNK_BYTES), cores // cluster.shards
    blocks = MOST_BLOCKS_FOR_SHARDS
    # The checksum reads the files, and so does encoding.
    read = costs.read_a_row + (2 * costs.parquet_row_bytes + costs.encoded_row_bytes) / cluster.bytes_a_second
    tasks = math.ceil(rows / _ROW_GROUP_ROWS / math.ceil(rows_a_task(rows, _COLUMNS) / _ROW_GROUP_ROWS))
    seconds = Counter(
        {
            "reading": read * rows / tasks * math.ceil(tasks / cores),
            "runner": cluster.start_seconds,
            "serial": costs.head + costs.publish + (chunks + tasks) * request + rounds * costs.grow,
        }
    )
    profile = costs.profile_a_row + costs.parquet_row_bytes / cluster.bytes_a_second
    seconds["serial"] += profile * min(rows, _MOST_PROFILED_ROWS) / min(cores, _COLUMNS)
    shuffled = 0.0
    for new_rows in np.diff(np.geomspace(SETTINGS.head_rows, rows, rounds + 1)):
        if cluster.shards == 1 or is_small_round(new_rows * _COLUMNS, rows * _COLUMNS):
            seconds["serial"] += (new_rows * costs.count_a_row + costs.test_a_set) / cores_a_shard
            continue
        row_bytes_in_all = int(new_rows * costs.encoded_row_bytes)
        shards = min(cluster.shards, worthwhile_shards(row_bytes_in_all, chunks))
        by_leaf = costs.leaf_shares * new_rows / shards
        is_loose = by_leaf * costs.encoded_row_bytes <= costs.histogram_bytes
        loose, histograms = shards * by_leaf[is_loose].sum(), shards * np.count_nonzero(~is_loose)
        shipped = loose * costs.encoded_row_bytes + histograms * costs.histogram_bytes
        counting = (new_rows - loose) * costs.count_a_row + loose * costs.ship_a_loose_row
        counting += histograms * costs.ship_a_histogram + (row_bytes_in_all + shipped) / cluster.bytes_a_second
        seconds["counting"] += (counting / cores_a_shard + chunks * request) / shards
        # A slot merges its blocks one after another.
        merging = loose * costs.add_a_loose_row + histograms * costs.add_a_histogram + costs.test_a_set
        merging += (shipped + 2 * costs.carried_set_bytes) / cluster.bytes_a_second
        seconds["merging"] += merging / min(blocks, cluster.shards) + 2 * cluster.request_seconds
        seconds["runner"] += cluster.round_seconds
        shuffled += shipped
    # Spent files are deleted after each pipeline of 25 rounds.
    return Projection(
        rounds, shuffled, rows * costs.encoded_row_bytes + min(rounds, 25) * costs.carried_set_bytes, seconds
    )


def _run(step: Step[Any, Any]) -> None:
    if not step.is_done():
        step.finish([step.run(task) for task in step.tasks()])


def _count(round_: Round, portions: list[Portion]) -> list[bytes]:
    """What one shard hands to the shuffle."""
    statistics = None
    for portion in portions:
        statistics = round_.count(portion, statistics)
    return [CountedCoder().encode(Counted(shipment)) for shipment in round_.shipments(statistics)]


def _merge(round_: Round, block: int, encoded: Sequence[bytes]) -> Any:
    total = MergeCounts(round_).merge_accumulators(map(CountedCoder().decode, encoded))
    return round_.propose(block, total.shipment)


def _shipped(encoded: list[bytes]) -> tuple[int, int]:
    """One shard's loose rows and histograms."""
    parts = [CountedCoder().decode(each).shipment for each in encoded]
    return sum(len(part.rows) for part in parts), sum(len(part.dense_leaves) for part in parts)


def _leaf_shares(tree: GrowingTree) -> np.ndarray:
    """As if every row reached an active leaf, which overstates what a long table ships."""
    active = tree.active_leaves()
    rates = tree.counts[active].sum(axis=1) / (tree.rows_seen - tree.counted_since[active])
    return rates / rates.sum()


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


def _fitted(observed: list[tuple[float, ...]]) -> list[float]:
    """The costs that best explain the last number of each line from the others."""
    table = np.array(observed)
    return nnls(table[:, :-1], table[:, -1])[0].tolist()


def _bytes_in(folder: str) -> int:
    return sum(path.stat().st_size for path in Path(folder).iterdir())
