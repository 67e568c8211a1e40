"""Drives the rounds after the head, over Beam's shards or on one worker. Both give the same model."""

import itertools
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from incdt_core.learners.rounds import RoundContext, RoundsLearner, Snapshot, Statistics, Tally
from incdt_core.runtime.steps import release_freed_memory
from incdt_core.store.publishing import scoring_model
from incdt_core.training.tables.checkpoints import LEARNING, Checkpoint, rounds_done
from incdt_core.training.tables.encoded_rows import Piece, StoredRows
from incdt_core.training.tables.job import Plan, RoundRecord, TrainingJob
from incdt_schemas.records.quality import CurvePoint
from incdt_schemas.storage import files

# Every shard ships to every block, so it must have work that is worth that.
_BYTES_WORTH_A_SHARD = 16_000_000
_PIECES_WORTH_A_SHARD = 250
_CHEAP_SHARDS = 16
# Enough for one batch to be read while another is counted.
_PORTION_BYTES = 256_000_000
# A killed run on one worker loses this much work, and the rest of a round.
_SECONDS_BETWEEN_SAVES = 60
# One core counts this many in about the time that a cluster needs for a round with no rows.
_CELLS_WORTH_A_CLUSTER = 150_000_000
# A longer table has a piece of each round in so many files that one worker would wait for its requests.
_MOST_TABLE_CELLS = 30_000_000_000

# A worker gets a copy of the job with every stage, and would read its records again for each.
_jobs_by_pipeline: weakref.WeakValueDictionary[str, TrainingJob] = weakref.WeakValueDictionary()


class Portion(NamedTuple):
    """Some of a shard's encoded rows, by their place in the work folder and in the round."""

    pieces: list[Piece]
    position: int
    shard_rows: int


class ShardState(NamedTuple):
    tally: Tally
    rows_left: int


def worthwhile_shards(encoded_bytes: int, piece_count: int) -> int:
    """For one round. An early round of a long table has few rows in very many pieces, and then requests cost most."""
    return max(encoded_bytes // _BYTES_WORTH_A_SHARD, piece_count // _PIECES_WORTH_A_SHARD, _CHEAP_SHARDS)


def small_rounds(plan: Plan) -> int:
    """How many of the first rounds one worker learns sooner than a cluster would."""
    cells = plan.table.rows * len(plan.features)
    work = cells + plan.table.rows * (plan.rounds_learner.cells_to_score_a_row if plan.rounds_learner else 0)
    shares: Iterator[float] = (later - earlier for earlier, later in itertools.pairwise(plan.shares))
    shares = itertools.chain(shares, (1.0 for _ in plan.passes))
    return len(list(itertools.takewhile(lambda share: is_small_round(share * work, cells), shares)))


def is_small_round(cells: float, table_cells: int) -> bool:
    return cells < _CELLS_WORTH_A_CLUSTER and table_cells <= _MOST_TABLE_CELLS


@dataclass
class Round:
    """A round that is past the table's last, done or skipped goes through every stage with nothing to do."""

    job: TrainingJob
    number: int
    # Names the pipeline, whose stages share one job in each worker.
    pipeline: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return _round_in_worker, (self.job, self.number, self.pipeline)

    @cached_property
    def rows(self) -> StoredRows:
        return StoredRows.of_round(self.job, self.number)

    def deal(self, most_shards: int) -> list[list[Portion]]:
        """Equal shares of the round's rows, one for each shard. Empty where there is nothing to do."""
        if self.number > self.job.plan.rounds or rounds_done(self.job) > self.number:
            return []
        rows = self.rows
        worthwhile = worthwhile_shards(rows.count * rows.row_bytes, len(rows.pieces))
        shares = rows.cut(max(min(most_shards, worthwhile, rows.count), 1))
        return [[Portion(run.pieces, run.position, each.count) for run in each.runs(_PORTION_BYTES)] for each in shares]

    def count(self, portion: Portion, state: ShardState | None) -> ShardState:
        checkpoint, snapshot = self._start
        state = state or ShardState(snapshot.tally(portion.shard_rows, checkpoint.block_count), portion.shard_rows)
        rows = replace(self.rows, pieces=portion.pieces, position=portion.position)
        snapshot.count(rows, state.tally)
        return state._replace(rows_left=state.rows_left - rows.count)

    def shipments(self, state: ShardState) -> Iterator[Statistics]:
        """One for each block."""
        return map(state.tally.shipment, range(self._start[0].block_count))

    def merge(self, parts: Sequence[Statistics]) -> Statistics:
        return self._start[1].merge(parts)

    def propose(self, block: int, merged: Statistics) -> Any:
        checkpoint, snapshot = self._start
        proposal, carried = snapshot.propose(merged, checkpoint.carried(block), block, checkpoint.block_count)
        checkpoint.following().carry(block, carried)
        return proposal

    def advance(self, proposals: Sequence[Any]) -> None:
        before, snapshot = self._start
        learner = before.learner(with_blocks=False)
        size = learner.rows_seen, learner.split_count
        self.note(learner, learner.advance(snapshot, proposals, self.context), *size)
        checkpoint = before._replace(number=self.last_done(learner))
        # Only a learner whose blocks carry nothing skips passes.
        checkpoint.save(learner, with_blocks=checkpoint.number > self.number)
        if _ends_candidate(self.job.plan, checkpoint.number):
            self.job.save_candidate(scoring_model(checkpoint.learner(), self.job.setup))
        checkpoint.mark_done(learner)
        self.release()

    def release(self) -> None:
        """Frees the snapshot, since a worker keeps the stages of past rounds."""
        vars(self).pop("_start", None)

    @property
    def context(self) -> RoundContext:
        plan = self.job.plan
        is_last = self.number == len(plan.shares) - 1 and not plan.continues
        return RoundContext(
            is_small_addition=2 * plan.table.rows < plan.settings.round_growth * plan.rows_before,
            all_rows=StoredRows.of(self.job, range(self.number + 1)) if is_last else None,
            passes_left=plan.passes.stop - 1 - self.number if self._ends_pass else None,
        )

    @property
    def _ends_pass(self) -> bool:
        passes = self.job.plan.passes
        return bool(passes) and passes.start - 1 <= self.number < passes.stop

    def last_done(self, learner: RoundsLearner) -> int:
        """This round's number, or the last pass's once the learner wants no more."""
        return self.job.plan.passes.stop - 1 if self._ends_pass and not learner.wants_pass else self.number

    def note(self, learner: RoundsLearner, points: Iterable[CurvePoint], rows_before: int, splits_before: int) -> None:
        fresh_rows = 0 if self.number in self.job.plan.passes else self.rows.count
        if learner.rows_seen - rows_before != fresh_rows:
            raise RuntimeError(f"The runner lost or repeated rows in round {self.number}.")
        record = RoundRecord(points=tuple(points), rows=fresh_rows, splits=learner.split_count - splits_before)
        self.job.progress.mark(LEARNING, self.number, fresh_rows)
        for skipped in range(self.number + 1, self.last_done(learner) + 1):
            self.job.save(RoundRecord(), f"-{skipped}")
        self.job.save(record.replace(errors=learner.held_out_errors()), f"-{self.number}")

    @cached_property
    def _start(self) -> tuple[Checkpoint, Snapshot]:
        checkpoint, snapshot = Checkpoint.load(self.job, self.number - 1)
        assert snapshot
        return checkpoint, snapshot


def _ends_candidate(plan: Plan, number: int) -> bool:
    """Whether only the rows that the gate judges on are left after that round."""
    return bool(plan.judged_share) and number + 1 == plan.rounds


def _round_in_worker(job: TrainingJob, number: int, pipeline: str) -> Round:
    return Round(_jobs_by_pipeline.setdefault(pipeline, job) if pipeline else job, number, pipeline)


def learn_rounds_alone(job: TrainingJob, last: int) -> None:
    """From the last round that was saved to that one, or to the table's last. The learner stays in memory."""
    last = min(last, job.plan.rounds)
    if rounds_done(job) > last:
        return
    saved, _ = Checkpoint.load(job, rounds_done(job) - 1)
    saved_at = time.monotonic()
    learner = saved.learner()
    number = saved.number
    while number < last:
        round_ = Round(job, number + 1)
        size = learner.rows_seen, learner.split_count
        round_.note(learner, learner.learn_round(round_.rows, round_.context), *size)
        release_freed_memory()
        number = round_.last_done(learner)
        if _ends_candidate(job.plan, number):
            job.save_candidate(scoring_model(learner, job.setup))
        if number >= last or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
            spent, saved = saved.number, saved._replace(number=number)
            saved.save(learner)
            saved.mark_done(learner)
            files.remove_folder(job.path("carried", spent))
            saved_at = time.monotonic()
