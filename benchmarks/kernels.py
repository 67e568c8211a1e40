"""Times each specialised kernel beside the general one that could replace it: python benchmarks/kernels.py"""

import time
import timeit
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from incdt_core.features.batch_encoder import BatchEncoder
from incdt_core.features.binning import encode_rows, fill_row
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.adaptive.adaptive_learner import AdaptiveLearner
from incdt_core.learners.hoeffding.row_scoring import score_row, subtree_counts
from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.kept_rows import DEFAULT_WINDOW
from incdt_core.learners.published.pools.pool import BEST, judge
from incdt_core.learners.published.pools.pool_learners import SlidingBoxLearner
from incdt_core.learners.published.vfdt import VfdtLearner
from incdt_core.learners.registry import resolve_settings
from incdt_core.models.tree_model import TreeModel
from incdt_core.models.tree_predictor import score_rows
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.raw_routing import leaves_of_rows
from incdt_core.statistics.routing import CellTests, route
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label

ROWS, COLUMNS = 65_536, 40


def report(job: str, special: Callable[[], object], general: Callable[[], object], calls: int = 3) -> None:
    seconds = [min(timeit.repeat(run, timer=time.process_time, number=calls, repeat=7)) for run in (special, general)]
    print(f"{job}: {seconds[1] / seconds[0]:.1f} times as fast")


def encoding_of(edges: list[float]) -> Encoding:
    columns = [Column(name=f"x{at}", kind="number", source_kind="number", edges=edges) for at in range(COLUMNS)]
    return Encoding(label=Label.of("label", pa.int8(), ["0", "1"]), columns=columns)


def batch_of(values: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch({f"x{at}": cells for at, cells in enumerate(values)})


def time_encoding(name: str, encoding: Encoding, values: np.ndarray) -> None:
    batch, rows = batch_of(values), np.zeros((ROWS, COLUMNS), np.uint8)
    encoder = BatchEncoder(encoding, RowLayout.packed(encoding.code_offsets))
    job = f"Coding {name} from Arrow's buffers, against `Encoding.values` and `encode_rows`"
    report(job, lambda: encoder.encode(batch, rows), lambda: encode_rows(encoding, encoding.values(batch)))


def time_routing(encoding: Encoding, values: np.ndarray) -> None:
    rows = Rows(encoding, values, (values[:4].sum(axis=0) > 2).astype(np.int32))
    learner = VfdtLearner(Setup(encoding, resolve_settings({"label": "label", "learner": "vfdt", "tau": 0.2})))
    learner.learn(rows)
    tree, model = learner.growing, TreeModel(encoding, learner.tree())
    tests = (encoding.categorical, tree.column, tree.left_child, tree.threshold, tree.right_codes)
    on_bytes = CellTests.of(RowLayout.plain(encoding.code_offsets), tree.column, tree.right_codes)
    report(
        "Routing on bytes, against routing on values",
        lambda: route(rows.codes, on_bytes, tree.left_child),
        lambda: leaves_of_rows(values, rows.codes, *tests),
    )
    whole = batch_of(values)
    report(
        "Scoring a batch from Arrow's buffers, against the walk that can spread rows and explain them",
        lambda: model.predict_proba(whole),
        lambda: model.score_values(model.used_values(whole)),
    )
    row, totals = rows[:1], subtree_counts(tree.column, tree.left_child, tree.counts, tree.node_count)
    probabilities, batch = np.empty((1, 2)), batch_of(row.values)
    report(
        "Scoring one row on the growing tree, against finishing the tree first",
        lambda: score_row(row.values, row.codes, 0, *tests, totals, 1.0, probabilities),
        lambda: TreeModel(model.encoding, learner.tree()).predict_proba(batch),
        calls=100,
    )
    cells = (row.values[:, 0].copy(), np.arange(COLUMNS), encoding.code_offsets, encoding.categorical)
    report(
        "Coding one row with `fill_row`, against `encode_rows`",
        lambda: fill_row(*cells, encoding.edges_by_code, row.values, row.codes),
        lambda: encode_rows(encoding, row.values),
        calls=5000,
    )


def time_own_routing(encoding: Encoding, values: np.ndarray) -> None:
    """These learners change their tree with every row, so each routes rows on its own nodes."""
    rows = Rows(encoding, values, (values[:4].sum(axis=0) > 2).astype(np.int32))
    row = Rows(encoding, values[:, :1].copy(), rows.labels[:1])
    adaptive = AdaptiveLearner(Setup(encoding, resolve_settings({"label": "label", "learner": "adaptive"})))
    adaptive.learn(rows)
    report(
        "Scoring one row in the arena, against finishing the tree first",
        lambda: adaptive.score_row(row),
        lambda: score_rows(adaptive.tree(), row),
        calls=100,
    )
    evolving = SlidingBoxLearner(Setup(encoding, resolve_settings({"label": "label", "learner": "sliding-box"})))
    evolving.learn(window := rows[:DEFAULT_WINDOW])
    report(
        "Judging a tree of a pool on its own nodes, against finishing it first",
        lambda: judge(evolving.pool, evolving.pool.counters[BEST]),
        lambda: score_rows(evolving.tree(), window),
        calls=100,
    )


if __name__ == "__main__":
    numbers, fine = np.random.default_rng(0).random((COLUMNS, ROWS)), encoding_of(np.arange(1, 255) / 255)
    time_encoding("numbers", fine, numbers)
    time_encoding("flags", encoding_of([0.0]), (numbers > 0.5).astype(np.int8))
    time_routing(fine, numbers)
    time_own_routing(fine, numbers)
