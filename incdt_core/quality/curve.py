"""The learning curve: trees scored on rows that they have not learnt."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from incdt_core.features.row_layout import RowLayout
from incdt_core.models.intervals import errors_of_rates
from incdt_core.models.model import Model
from incdt_core.models.tree_model import TreeModel
from incdt_core.quality.losses import as_sampled, bounded_log_losses, judged_losses, log_losses
from incdt_core.runtime.hashing import row_hashes
from incdt_core.statistics.grower import Grower
from incdt_core.statistics.growing_tree import GrowingTree
from incdt_core.statistics.routing import CellTests, route
from incdt_core.statistics.weighted import WeightedSums
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.records.held_out import MOST_ERRORS, HeldOutErrors
from incdt_schemas.records.quality import CurvePoint

_MOST_POINTS = 300
_LEAST_TRIAL_ROWS = 50
# With these, trials add a few percent to the head of a large table.
_MOST_TRIAL_CELLS = 2_000_000
_MOST_SCORED_ROWS = 50_000
_TRIAL_GROWTH = 3
_MOST_ROWS_FOR_ERRORS = 250_000


def point_of(growing: GrowingTree, sums: Array, grower: Grower) -> CurvePoint:
    """`sums` is [nodes, channels]: the scored rows by the leaf that they reach."""
    shaped, label = grower.finished(growing), grower.encoding.label
    model = TreeModel(grower.encoding, shaped.tree)
    sums, scores = sums[: growing.node_count], shaped.tree.probabilities[shaped.node_of_grown]
    rows, totals = int(growing.target.rows(sums).sum()), sums if label.is_plain else WeightedSums(label).totals(sums)
    if label.regression:
        weights, (targets, squares) = WeightedSums(label).weights(sums), totals.T
        means = (
            (each - label.regression.middle) / label.regression.scale
            for each in (scores[:, 0], model.usual, scores[:, 0])
        )
        losses = [(squares - mean * (2 * targets - mean * weights)).sum() * label.regression.scale**2 for mean in means]
    else:
        by_class = log_losses(scores), log_losses(model.usual), bounded_log_losses(scores, model.usual)
        losses = [(totals * each).sum() for each in by_class]
    return point_from_losses(model, growing.rows_seen, np.array([losses]) / rows).replace(scored_rows=rows)


def trial_points(
    rows: Array,
    labels: Array,
    layout: RowLayout,
    grower: Grower,
    grow: Callable[[Array, Array], GrowingTree],
) -> Iterator[CurvePoint]:
    """The head is learnt at once, so trees are grown on parts of it for the curve, and scored on rows beside those."""
    if not (sizes := _trial_sizes(len(rows), len(layout.columns))):
        return
    size = sizes[-1]
    # The rows stand in the table's order, which may be sorted.
    hashes = row_hashes(0, 0, range(len(rows)))
    (drawn,) = (hashes / 2**64 < (size + _MOST_SCORED_ROWS) * 1.05 / len(rows)).nonzero()
    order = drawn[np.argsort(hashes[drawn])]
    scored_rows, scored_labels = rows[order[size:]], labels[order[size:]]
    for part in sizes:
        tree = grow(rows[order[:part]], labels[order[:part]])
        counts = np.zeros_like(tree.counts)
        leaves = route(scored_rows, CellTests.of(layout, tree.column, tree.right_codes), tree.left_child)
        tree.target.add_to_nodes(scored_labels, leaves, counts)
        yield point_of(tree, counts, grower).replace(method="trial")


def trial_errors(
    rows: Array, labels: Array, layout: RowLayout, grower: Grower, grow: Callable[[Array, Array], GrowingTree]
) -> HeldOutErrors | None:
    """Of a regression tree that is grown on most of the head, on its other rows."""
    label, order = grower.encoding.label, np.argsort(row_hashes(0, 1, range(len(rows))))
    scored, learnt = np.split(order[:_MOST_ROWS_FOR_ERRORS], [min(len(rows) // 5, MOST_ERRORS)])
    if not (label.regression and len(scored)):
        return None
    tree = grow(rows[learnt], labels[learnt])
    leaves = route(rows[scored], CellTests.of(layout, tree.column, tree.right_codes), tree.left_child)
    shaped, (targets, weights) = grower.finished(tree), labels[scored].T
    predictions = shaped.tree.probabilities[shaped.node_of_grown[leaves], 0]
    return errors_of_rates(label, predictions, targets * label.regression.scale + label.regression.middle, weights)


def sample_trial_points(
    sample: pa.Table, sampling_rates: dict[str, float], fit: Callable[[int], Model]
) -> Iterator[CurvePoint]:
    """The same for a learner of the reservoir. `fit` learns that many of the sample's first rows."""
    sizes = _trial_sizes(sample.num_rows, sample.num_columns)
    for part in sizes:
        model = fit(part)
        losses = row_losses(model, sample.slice(sizes[-1], _MOST_SCORED_ROWS), sampling_rates)
        yield point_from_losses(model, part, losses).replace(method="trial")


def _trial_sizes(rows: int, column_count: int) -> list[int]:
    size, sizes = min(rows // 2, _MOST_TRIAL_CELLS // max(column_count, 1)), []
    while size >= _LEAST_TRIAL_ROWS:
        sizes.append(size)
        size //= _TRIAL_GROWTH
    return sizes[::-1]


def row_losses(model: Model, batch: Batch, sampling_rates: dict[str, float]) -> Array:
    """`judged_losses` of the rows whose label the model knows."""
    label = model.encoding.label
    labels = label.positions(batch[label.name])
    truths, (known,) = (
        targets_of(batch[label.name], label.name) if label.regression else labels,
        (labels >= 0).nonzero(),
    )
    scores = as_sampled(model.scores(batch), label, sampling_rates)
    weights, exposures = label.row_weights(batch, labels), model.exposures(batch)
    return judged_losses(model, scores[known], truths[known], weights[known], exposures[known])


def point_from_losses(model: Model, learnt_rows: int, losses: Array) -> CurvePoint:
    log_loss, prior_log_loss, bounded_log_loss = losses.mean(axis=0)
    return CurvePoint(
        rows=learnt_rows,
        nodes=model.size.nodes,
        scored_rows=len(losses),
        log_loss=log_loss,
        prior_log_loss=prior_log_loss,
        bounded_log_loss=bounded_log_loss,
        method="next rows",
    )


def thinned(curve: Sequence[CurvePoint]) -> tuple[CurvePoint, ...]:
    """Keeps a curve short over years of retraining: of its older points, the one nearest its neighbours goes."""
    points = list(curve)
    while len(points) > _MOST_POINTS:
        older = range(1, _MOST_POINTS * 3 // 4)
        del points[min(older, key=lambda at: points[at + 1].rows / max(points[at - 1].rows, 1))]
    return tuple(points)
