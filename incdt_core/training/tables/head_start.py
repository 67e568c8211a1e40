"""Round 0: the first tree, grown in memory from the rows with the lowest hashes."""

import numpy as np

from incdt_core.features.batch_encoder import BatchEncoder
from incdt_core.quality.curve import trial_points
from incdt_core.statistics.growing_tree import GrowingTree, Tuning
from incdt_core.statistics.head import Head
from incdt_core.statistics.tuning import deep_grower, tuned
from incdt_core.store.publishing import scoring_model
from incdt_core.training.tables.checkpoints import LEARNING, START, Carried, Checkpoint, block_count, is_round_done
from incdt_core.training.tables.encoded_rows import pieces_of_round, read_pieces
from incdt_core.training.tables.job import Curve, TrainingJob
from incdt_core.training.tables.whole_columns import Folding, regrown_folds
from incdt_schemas.arrays import Array


def grow_head(job: TrainingJob, shards: int) -> None:
    if is_round_done(job, 0):
        return
    plan = job.plan
    if plan.continues:
        job.save(Curve(points=job.current.manifest.training.curve), "-0")
        Checkpoint.load(job, START).save(job, 0)
        return
    if plan.judged_share and not plan.rounds:
        # A head learns better than a round, so it is grown for the gate, and then again with the judged rows.
        rows, labels = _head_rows(job, [0])
        unjudged = _grow(job, rows, labels, tuned(rows, labels, job.layout, job.grower), shards)
        job.save_candidate(scoring_model(unjudged.learner(job, 0), job.setup))
    rows, labels = _head_rows(job, [0] if plan.rounds else [0, plan.judged_round])
    tuning = tuned(rows, labels, job.layout, job.grower)

    def grow_trial(rows: Array, labels: Array) -> GrowingTree:
        return _head(job, rows, labels, tuning).tree

    job.save(Curve(points=tuple(trial_points(rows, labels, job.layout, job.grower, grow_trial))), "-0")
    checkpoint = _grow(job, rows, labels, tuning, shards)
    job.progress.mark(LEARNING, 0, len(rows) - plan.rows_before)
    checkpoint.save(job, 0)


def _head_rows(job: TrainingJob, rounds: list[int]) -> tuple[Array, Array]:
    return with_regrown_rows(
        job, *read_pieces(job, (piece for number in rounds for piece in pieces_of_round(job, number)))
    )


def with_regrown_rows(job: TrainingJob, rows: Array, labels: Array) -> tuple[Array, Array]:
    """Puts first the rows that were learnt before, where the tree is grown again."""
    if (regrown := job.regrown_rows) is None:
        return rows, labels
    encoding, earlier = job.encoding, np.zeros((regrown.num_rows, rows.shape[1]), np.uint8)
    encoder, filled = BatchEncoder(encoding, job.layout), 0
    folding, folds = Folding.load(job), regrown_folds(job, job.profile.fold_key)
    for batch in regrown.select([column.name for column in encoding.columns]).to_batches():
        part = slice(filled, filled + batch.num_rows)
        encoder.encode(folding.applied(batch, folds[part]), earlier[part])
        filled += batch.num_rows
    earlier_labels = encoding.label.positions(regrown[encoding.label.name])
    if not encoding.label.is_plain:
        earlier_labels = encoding.label.outcomes(regrown, earlier_labels)
    return np.concatenate([earlier, rows]), np.concatenate([earlier_labels, labels])


def _head(job: TrainingJob, rows: Array, labels: Array, tuning: Tuning) -> Head:
    # Weak splits wait for the last round, by when more rows can choose them.
    deep = deep_grower(job.grower) if tuning.is_deep and not job.plan.rounds else None
    head = Head(rows, labels, job.layout, deep or job.grower)
    head.tree.tuning = tuning
    return head


def _grow(job: TrainingJob, rows: Array, labels: Array, tuning: Tuning, shards: int) -> Checkpoint:
    """Also leaves the histograms for the next round."""
    head, columns = _head(job, rows, labels, tuning), len(job.encoding.columns)
    checkpoint = Checkpoint(head.tree, block_count(job, head.tree, shards), np.zeros(columns, np.int64))
    for block in range(checkpoint.block_count):
        leaves = checkpoint.active_leaves(block)
        Carried(leaves, *head.statistics(leaves)).save(job, 0, block)
    return checkpoint
