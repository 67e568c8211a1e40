"""The head and the rounds of a learner whose shards vote."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.protocols import Poll, VotingLearner
from incdt_core.runtime.hashing import value_hashes
from incdt_core.runtime.steps import Step, release_freed_memory
from incdt_core.runtime.threads import map_in_threads, thread_count
from incdt_core.store.publishing import scoring_model
from incdt_core.training.tables.checkpoints import LEARNING, is_round_done, rounds_done
from incdt_core.training.tables.encoded_rows import (
    Piece,
    dealt,
    outcomes_in,
    pieces_of_round,
    read_pieces,
    row_bytes,
    row_count,
    tail_cells,
)
from incdt_core.training.tables.job import Curve, TrainingJob
from incdt_schemas import arrays
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.errors import InputError
from incdt_schemas.storage import files

_VOTED_BYTES_AT_ONCE = 4_000_000
# A killed run loses this much work, and the rest of a round.
_SECONDS_BETWEEN_SAVES = 60


def _learner_type(job: TrainingJob) -> type[VotingLearner]:
    return cast(type[VotingLearner], job.plan.learner_type)


def saved_learner(job: TrainingJob, number: int) -> VotingLearner:
    state = arrays.unpack(files.read(job.path("carried", number, "state")))
    return _learner_type(job).restore(job.setup, state, _learner_type(job).state_format)


def _save(job: TrainingJob, learner: VotingLearner, number: int) -> None:
    """The next round's poll is written last, and marks this round as done."""
    files.write(job.path("carried", number, "state"), arrays.pack(learner.state()))
    is_last = number >= job.plan.rounds
    poll = {} if is_last else learner.poll(row_count(pieces_of_round(job, number + 1))).to_arrays()
    files.write(job.path("trees", number), arrays.pack(poll))


def _read(job: TrainingJob, pieces: list[Piece]) -> tuple[Array, Array, Array]:
    """The codes, the outcomes and the folds."""
    rows, _ = read_pieces(job, pieces)
    codes, folds = rows[:, : len(job.encoding.columns)], tail_cells(job, rows)["fold"]
    if job.inspection.copies > 1 and job.plan.settings.id is None:
        # The copies of a row must share a fold.
        parts = (codes[start : start + 4096].T for start in range(0, len(codes) or 1, 4096))
        folds = np.concatenate([value_hashes(part.astype(np.float64), np.arange(len(part))) for part in parts]).astype(
            np.uint8
        )
    return codes, outcomes_in(job, rows), folds


def _starting_learner(job: TrainingJob) -> VotingLearner:
    if not job.plan.continues:
        return _learner_type(job)(job.setup)
    trained = job.current.store.trained(job.current.manifest)
    revision = Revision(trained.model.encoding, job.encoding)
    try:
        learner = _learner_type(job).restore(
            job.setup._replace(encoding=revision.old), trained.state, trained.training.state_format
        )
    except ValueError as error:
        raise InputError(f"The model's learning state is damaged ({error}). Pass --full to start afresh.") from error
    learner.revise(revision)
    return learner


def learn_head(job: TrainingJob) -> None:
    if is_round_done(job, 0):
        return
    plan, pieces = job.plan, pieces_of_round(job, 0)
    if plan.judged_share and not plan.rounds:
        # The head is learnt for the gate, and then again with the judged rows.
        unjudged = _starting_learner(job)
        unjudged.learn_head(*_read(job, pieces), is_followed=False)
        job.save_candidate(scoring_model(unjudged, job.setup))
        pieces += pieces_of_round(job, plan.judged_round)
    learner = _starting_learner(job)
    learner.learn_head(*_read(job, pieces), is_followed=plan.rounds > 0)
    _note(job, learner, 0, row_count(pieces))
    _save(job, learner, 0)


def _note(job: TrainingJob, learner: VotingLearner, number: int, rows: int) -> None:
    earlier = job.current.manifest.training.curve if job.plan.continues and not number else ()
    job.save(Curve(points=(*earlier, *filter(None, [learner.point if rows else None]))), f"-{number}")
    job.progress.mark(LEARNING, number, rows)
    if job.plan.judged_share and job.plan.rounds and number + 1 == job.plan.judged_round:
        job.save_candidate(scoring_model(learner, job.setup))


def _voted(job: TrainingJob, poll: Poll, pieces: list[Piece], first_position: int) -> Arrays:
    runs = dealt(pieces, 1 + row_count(pieces) * row_bytes(job) // _VOTED_BYTES_AT_ONCE)
    placed = list(zip(runs, itertools.accumulate(map(row_count, runs), initial=first_position), strict=False))

    def votes() -> Iterator[Arrays]:
        # A few at a time, so that the rows which they offer stay within the budget.
        for start in range(0, len(placed), step := 8 * thread_count()):
            yield from map_in_threads(lambda run: poll.vote(*_read(job, run[0]), run[1]), placed[start : start + step])

    return poll.merged(votes())


def _advance(job: TrainingJob, learner: VotingLearner, poll: Poll, vote: Arrays, number: int) -> None:
    if (rows := learner.advance(poll, vote)) != row_count(pieces_of_round(job, number)):
        raise RuntimeError(f"The runner lost or repeated rows in round {number}.")
    _note(job, learner, number, rows)


def vote_alone(job: TrainingJob) -> None:
    """The rounds of one shard, between which the learner stays in memory."""
    saved, saved_at = rounds_done(job) - 1, time.monotonic()
    learner = saved_learner(job, saved) if saved < job.plan.rounds else None
    for number in range(saved + 1, job.plan.rounds + 1):
        assert learner
        poll = learner.poll(row_count(pieces := pieces_of_round(job, number)))
        _advance(job, learner, poll, _voted(job, poll, pieces, 0), number)
        release_freed_memory()
        if number == job.plan.rounds or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
            _save(job, learner, number)
            files.remove_folder(job.path("carried", saved))
            saved, saved_at = number, time.monotonic()


@dataclass
class VoteStep(Step[tuple[int, list[Piece]], str]):
    """One round over several shards."""

    job: TrainingJob
    number: int
    shards: int

    def __reduce__(self) -> tuple[Any, ...]:
        return VoteStep, (self.job, self.number, self.shards)

    @property
    def name(self) -> str:
        return f"Round{self.number}"

    def is_done(self) -> bool:
        return self.number > self.job.plan.rounds or is_round_done(self.job, self.number)

    @cached_property
    def _poll(self) -> Poll:
        stored = arrays.unpack(files.read(self.job.path("trees", self.number - 1)))
        return _learner_type(self.job).stored_poll(self.job.setup, stored)

    def tasks(self) -> list[tuple[int, list[Piece]]]:
        pieces = pieces_of_round(self.job, self.number)
        shares = dealt(pieces, max(min(self.shards, row_count(pieces)), 1))
        return list(zip(itertools.accumulate(map(row_count, shares), initial=0), shares, strict=False))

    def run(self, task: tuple[int, list[Piece]]) -> str:
        first_position, pieces = task
        path = self.job.path("counted", self.number, f"{first_position}-{row_count(pieces)}")
        files.write(path, arrays.pack(_voted(self.job, self._poll, pieces, first_position)))
        return path

    def finish(self, results: list[str]) -> None:
        learner, votes = (
            saved_learner(self.job, self.number - 1),
            map(arrays.unpack, self.job.fetched(files.read, results)),
        )
        _advance(self.job, learner, self._poll, self._poll.merged(votes), self.number)
        _save(self.job, learner, self.number)
